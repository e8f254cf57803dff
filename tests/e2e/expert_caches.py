"""Sizes and empties the caches of a mixture's experts."""

import re

TIERS = ("vram", "ram", "disk")


def budget_for(program, model, prompt, share, tier, *flags, n=1):
    """The flags with which that tier has room for about `share` of the experts."""
    flag = f"--{tier}-budget"
    least = program.least_budget(model, prompt, *flags, flag, n=n)
    done = program(*program.greedy_run(model, prompt, flags, n), flag, "1G")
    forget(program)
    sizes = re.search(r"^  experts +(-|[\d.]+ \w+) +(-|[\d.]+ \w+)", done.stderr, re.M)
    number, unit = sizes[1 + TIERS.index(tier)].split()
    return flag, least + int(share * float(number) * {"KiB": 2**10, "MiB": 2**20}[unit])


def stored(program):
    return list(program.home.glob(".cache/penstock/experts/*"))


def forget(program):
    for path in stored(program):
        path.unlink()


def same_results(one, other):
    return one.logits.tobytes() == other.logits.tobytes() and one.tokens == other.tokens
