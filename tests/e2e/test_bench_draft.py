"""penstock bench with a draft: its text, its figures and its refusals."""

import csv
import io
import json

import pytest
from browser import render
from pytest import approx
from test_bench import rows_of, table_of

from bench.models import Spec

SPEC = Spec(type="F32", width=64, ffn_width=128, n_layers=4)
KEYS = ("draft", "draft_nodes", "guesses_per_pass", "tokens_per_pass", "draft_seconds", "text")

pytestmark = pytest.mark.sanitized


@pytest.fixture
def model(make_model):
    return make_model(SPEC)


@pytest.fixture
def bench(penstock, model):
    def call(*flags, **options):
        return penstock("bench", "-m", model, "--device", "cpu", "-r", 2, *flags, **options)

    return call


def test_it_drafts_only_when_asked_and_never_for_prompts(bench, model):
    flags = ("-p", 8, "-n", 13, "-o", "json")
    plain = rows_of(bench(*flags))
    prompt, drafted = rows_of(bench(*flags, "-md", model, "--draft-nodes", 1, "--no-draft"))
    assert all(row[key] is None for row in (*plain, prompt) for key in KEYS)
    assert (plain[1]["passes"], prompt["test"]) == (2 * 13, "pp8")
    assert prompt["ram_bytes"] < plain[0]["ram_bytes"] + SPEC.n_bytes / 2
    assert drafted["ram_bytes"] > plain[0]["ram_bytes"] + SPEC.n_bytes / 2

    # The model's own first guess is always right. The prompt's last row has none.
    assert [drafted[key] for key in KEYS[:4]] == [str(model), 1, approx(6 / 7), approx(13 / 7)]
    assert (drafted["test"], drafted["text"], drafted["passes"]) == ("tg13 @ d64", "built-in", 14)
    assert drafted["samples_ts"] == approx([13e9 / t for t in drafted["samples_ns"]], 1e-3)


def test_every_format_has_the_draft(bench, model, tmp_path):
    flags = ("-p", 4, "-n", 3, "-md", model, "--draft-nodes", 1, "--no-draft")
    records = list(csv.DictReader(io.StringIO(bench(*flags, "-o", "csv").stdout)))
    assert [(row["draft"], row["tokens_per_pass"]) for row in records] == [
        *(("", ""), (str(model), "1.5"))
    ]
    done = bench(*flags, "--html", tmp_path / "bench.html")
    for rows in (table_of(done.stdout), render(tmp_path / "bench.html").find("table")[0].rows()):
        cells = [(row["draft"], row["nodes"], row["t/pass"]) for row in rows]
        assert cells == [("-", "-", "-"), (model.name, "0.5", "1.50")]
    assert "draft" not in table_of(bench("-p", 4, "-n", 0).stdout)[0]


def test_it_continues_the_text_as_run_does_and_owns_up_to_a_loop(bench, penstock, model):
    tokens = penstock.generate(model, SPEC.prompt(10), n=400).tokens
    runs = [tuple(tokens[at : at + 8]) for at in range(len(tokens) - 7)]
    start = next(at for at, run in enumerate(runs) if run in runs[:at])

    flags = ("-p", 0, "-n", f"{start + 7},{start + 8}", "--draft-nodes", 4, "-f", "-", "-o", "json")
    done = bench(*flags, input=SPEC.prompt(10))
    before, after = rows_of(done)
    assert (before["n_depth"], before["draft"]) == (9, "repeats")
    assert (before["loops_after"], before["note"], after["loops_after"]) == (None, None, start)
    assert "loops" in after["note"] and after["note"] in done.stderr


def test_sequences_share_the_guesses(bench, model, tmp_path):
    flags = ("-p", 0, "-n", 9, "-d", 5, "-np", 3, "-md", model, "--draft-nodes", 6, "-o", "json")
    (row,) = rows_of(bench(*flags, "--stats", tmp_path / "stats"))
    stats = json.loads((tmp_path / "stats").read_text())
    assert (row["n_depth"], stats["decode"]["tokens"]) == (5, 2 * 3 * 9)
    assert row["tokens_per_pass"] == approx(2 * 3 * 9 / row["passes"])
    assert row["tokens_per_pass"] > 3 and row["guesses_per_pass"] <= 6


def test_the_peer_gets_the_depth_and_is_said_not_to_draft(bench, model, tmp_path):
    peer = tmp_path / "peer"
    result = json.dumps({"n_prompt": 0, "n_gen": 4, "avg_ts": 1, "stddev_ts": 0})
    peer.write_text(f"#!/bin/sh\necho \"$@\" > {tmp_path}/args\necho '{result}'\n")
    peer.chmod(0o755)
    ours, theirs = rows_of(bench("-p", 0, "-n", 4, "-md", model, "--peer", peer, "-o", "json"))
    assert theirs["test"] == ours["test"] and " -d 64" in (tmp_path / "args").read_text()
    assert theirs["draft"] is None and "did not draft" in theirs["note"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-f -", "give -md or --draft-nodes"),
        ("--draft-nodes 4 -n 0", "apply to generation"),
        ("--draft-nodes 4 --no-draft", "nothing to fill it"),
        ("--draft-nodes 4 --stats /dev/null", "give -p 0"),
        ("--draft-nodes 4 -f - -d 10", "has 10 tokens, and 11 are needed"),
        ("--draft-nodes 4 -f - -np 10", "has 10 tokens, and 11 are needed"),
        ("--draft-nodes 4 -p 0 -n 500", "a test has 564 tokens"),
    ],
)
def test_refusals(bench, flags, words):
    done = bench(*flags.split(), input=SPEC.prompt(10))
    assert (done.returncode, done.stdout) == (2, "") and words in done.stderr
