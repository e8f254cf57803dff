"""Runs the kernel cases so that one family's fault or hang hides no other's result."""

from subprocess import TimeoutExpired

WHOLE_SECONDS, FAMILY_SECONDS = 60, 30


def passes(check_kernels, options, wanted, seconds):
    """Prints at once what went wrong, since the step may be stopped before pytest reports."""
    try:
        done = check_kernels(*options, "--", wanted, text=False, timeout=seconds)
        ending, output = done.returncode, done.stdout + done.stderr
    except TimeoutExpired as late:
        ending, output = f"no end in {seconds} s", late.stdout or b""
    if ending:
        lines = output.decode(errors="replace").splitlines()
        faults = [line for line in lines if not line.startswith("ok ")]
        print(f"\n{wanted or 'every case'}: {ending}", *faults[:40], "...", *lines[-1:], sep="\n")
    return not ending


def failing_families(check_kernels, options, wanted):
    """A fault spoils its process's context, so after a failure each family runs again alone."""
    if passes(check_kernels, options, wanted, WHOLE_SECONDS):
        return []
    names = check_kernels(*options, "--list", "--", wanted).stdout.split()
    families = dict.fromkeys(name.partition("/")[0] + "/" for name in names)
    failing = [
        name for name in families if not passes(check_kernels, options, name, FAMILY_SECONDS)
    ]
    return failing or ["none alone, but all together"]
