"""Models with recurrent states or windows on the GPU, against the CPU back end."""

from full_passes import follows_the_cpu


def speculation_follows_the_cpu(subject, n_rows, *flags):
    """A random draft layer is always wrong, so its trees are dropped; the model as its own draft is
    right, so paths are kept."""
    prompt, n = subject.spec.prompt(n_rows), 6
    for draft in [("-md", subject.model), *([()] if subject.spec.mtp else [])]:
        tree = (*flags, *draft, "--draft-nodes", 33 if draft else 4)
        run = subject.gpu.generate(subject.model, prompt, *tree, n=n, timeout=240)
        assert run.stats["decode"]["passes"] < n - 1 if draft else "draft layer and" in run.stderr
        follows_the_cpu(subject, prompt, run.tokens)
