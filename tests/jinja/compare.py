"""Compares our rendering of template files with Jinja2's, on the chats of chats.py.

    .venv/bin/python -m tests.jinja.compare FILE...

A file is a template, or a tokenizer_config.json. The status is 1 if any chat differs.
"""

import json
import os
import sys
from pathlib import Path

from tests.jinja.chats import cases_for
from tests.jinja.reference import agree, compare


def describe(actual, expected):
    if actual.text is None or expected.text is None:
        return f"ours: {actual.message or 'renders'}; Jinja2: {expected.message or 'renders'}"
    at = len(os.path.commonprefix([actual.text, expected.text]))
    window = slice(max(at - 30, 0), at + 50)
    return f"at {at}, ours: {actual.text[window]!r}; Jinja2: {expected.text[window]!r}"


def check(path):
    template = path.read_bytes().decode()
    cases = cases_for(json.loads(template)["chat_template"] if path.suffix == ".json" else template)
    results = dict(zip(cases, compare(list(cases.values())), strict=True))
    wrong = {name: describe(a, b) for name, (_, a, b) in results.items() if not agree(a, b)}
    n_equal = sum(a.text is not None and agree(a, b) for _, a, b in results.values())
    n_refused = len(cases) - n_equal - len(wrong)
    print(f"{path.name}: {n_equal} equal, {n_refused} refused by both, {len(wrong)} different")
    for name, how in wrong.items():
        print(f"  {name}: {how}")
    return not wrong


if __name__ == "__main__":
    results = [check(Path(name)) for name in sys.argv[1:]]
    sys.exit(int(not all(results)) if results else __doc__)
