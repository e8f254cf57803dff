"""`plan` with a draft: the same one for every strategy, and its acceptance plainly assumed."""

import json
import re

import pytest

from bench.models import Spec

pytestmark = pytest.mark.sanitized

LARGE = ("--params", 70, "--gpu", 4090, "--ram", 64)
DRAFTED = (*LARGE, "--draft-params", 1)


def plan(program, *words):
    done = program("plan", *words, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_every_strategy_speculates_with_the_same_draft(penstock):
    plain, drafted = plan(penstock, *LARGE), plan(penstock, *DRAFTED)
    assert plain["draft"] is None
    for name, strategy in drafted["strategies"].items():
        guessing = strategy["speculation"]
        assert plain["strategies"][name]["speculation"] is None
        assert guessing["tg_tok_s_without"] == plain["strategies"][name]["tg_tok_s"]
        seconds = guessing["pass_s"] + guessing["guessing_s"]
        assert strategy["tg_tok_s"] == pytest.approx(guessing["tokens_per_pass"] / seconds, 1e-3)
        assert strategy["tg_tok_s"] > guessing["tg_tok_s_without"]

    stream, peer = drafted["strategies"]["stream"], drafted["strategies"]["llama.cpp"]
    assert stream["speculation"]["nodes"] >= 128 and peer["speculation"]["nodes"] <= 16
    assert 6 < stream["tg_tok_s"] < 10  # UMbreLLa reports 7.2 to 8.6 for this case
    assert drafted["pcie_ceiling"]["bytes_per_token"] > plain["pcie_ceiling"]["bytes_per_token"]
    chain = f"--spec-type draft-simple --spec-draft-n-max {peer['speculation']['nodes']}"
    assert chain in peer["command"]


def test_the_curve_is_stated_and_can_be_changed(penstock):
    screen = penstock("plan", *DRAFTED).stdout
    assert "assumed, not measured (--draft-yield 6.5)" in screen
    assert max(map(len, screen.splitlines())) <= 100
    rates = []
    for tokens in (1.5, 6.5, 20):
        result = plan(penstock, *DRAFTED, "--draft-yield", tokens, "--draft-nodes", 256)
        curve = {point["nodes"]: point["tokens_per_pass"] for point in result["draft"]["curve"]}
        stream = result["strategies"]["stream"]
        assert curve[256] == pytest.approx(tokens, 1e-3) == stream["speculation"]["tokens_per_pass"]
        rates.append(stream["tg_tok_s"])
    assert rates == sorted(set(rates))


def test_the_yield_that_a_target_asks_for_reaches_it(penstock):
    change = plan(penstock, *DRAFTED, "--target", 20)["target"]["changes"]["speculation"]
    assert change["within_reach"]
    for less, reaches in [(0, True), (1, False)]:
        result = plan(penstock, *DRAFTED, "--draft-yield", change["tokens_per_pass"] - less)
        assert (result["strategies"][change["strategy"]]["tg_tok_s"] >= 20) == reaches


def test_a_draft_that_would_lose_is_pointed_out(penstock):
    words = ("--params", 8, "--gpu", 4090, "--draft-params", 7, "--draft-yield", 1.5)
    assert any("faster without this draft" in note for note in plan(penstock, *words)["notes"])
    assert not any("without this draft" in note for note in plan(penstock, *DRAFTED)["notes"])


def test_it_streams_the_bytes_that_run_does(emulated, make_model):
    spec = Spec(type="Q8_0", n_layers=4)
    model = make_model(spec)
    flags = ("-md", make_model(spec, n_layers=1), "-ngl", 1, "--draft-nodes")
    for nodes in (4, 40):
        decode = emulated.generate(model, spec.prompt(8), *flags, nodes, n=2).stats["decode"]
        result = plan(emulated, "-m", model, "-p", 8, "-n", 2, *flags, nodes)
        assert result["pcie_ceiling"]["bytes_per_token"] == decode["link_bytes"] > 0


def test_the_printed_command_runs(penstock, make_model):
    draft = penstock.home / "a $(draft).gguf"
    draft.symlink_to(make_model(type="Q8_0"))
    (penstock.home / "prompt.txt").write_text("hi")
    words = ("-m", make_model(), "-md", draft, "--device", "cpu", "-n", 4, "--draft-nodes", 3)
    command = plan(penstock, *words)["strategies"]["auto"]["command"]
    done = penstock.shell(command)
    assert done.returncode == 0 and re.search(rb"\n  draft ", done.stderr), done.stderr


def test_another_vocabulary_is_refused(penstock, make_model):
    done = penstock("plan", "-m", make_model(), "-md", make_model(vocabulary="bpe"))
    assert done.returncode == 1 and "vocabular" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--draft-nodes 8", "needs a draft"),
        ("--draft-yield 8", "needs a draft"),
        ("--draft-params 1 --draft-yield 1", "above 1"),
        ("--draft-params 1 --draft-yield 65", "at most 64"),
        ("--draft-params 0", "above 0"),
        ("--draft-params 1 -n 0", "-n 2 or more"),
        ("--draft-params 1 -md a.gguf", "either -md"),
    ],
)
def test_wrong_usage(penstock, words, message):
    done = penstock("plan", *LARGE, *words.split())
    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr
