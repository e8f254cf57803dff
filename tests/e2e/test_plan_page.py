"""`plan --html` in a browser, and the examples in the README and the guide."""

import json
import os
import re
import shlex
import shutil

import pytest
from browser import render
from mock_hub import REPO, MockHub
from support import ROOT


def example_in(page):
    """The arguments of the page's `plan` command, and the lines that it shows of the output."""
    pattern = r"^\$ penstock (plan (?:.*\\\n)*.*)\n([^`]*)```"
    command, output = re.search(pattern, (ROOT / page).read_text(), re.M).groups()
    shown = [line for line in output.splitlines() if line != "..."]
    return shlex.split(command.replace("\\", "")), shown


FALCON_PAGE = "docs/guide/large-models.md"
FALCON = example_in(FALCON_PAGE)[0]


def charts(page):
    return {svg.find("title")[0].text: svg for svg in page.find("svg")}


@pytest.mark.sanitized
def test_the_page_shows_the_json(penstock, tmp_path):
    done = penstock(*FALCON, "--json", "--html", tmp_path / "plan.html")
    plan, page = json.loads(done.stdout), render(tmp_path / "plan.html")
    rows = page.find("table")[0].rows()
    assert [row["strategy"] for row in rows] == ["stream", "offload", "auto", "llama.cpp"]
    for row in rows:
        strategy = plan["strategies"][row["strategy"]]
        assert float(row["prompt tok/s"]) == pytest.approx(strategy["pp_tok_s"], rel=0.005)
        assert float(row["generation tok/s"]) == pytest.approx(strategy["tg_tok_s"], rel=0.005)
    assert [title.split(" for ")[0] for title in charts(page)] == [
        *("Rate against rows per pass", "Prompt rate by link", "Generation rate by link", "Memory")
    ]
    assert page.find("pre")[0].text == plan["strategies"]["auto"]["command"]


@pytest.mark.sanitized
def test_names_stay_text(penstock, make_model, tmp_path):
    name = "<script>alert('x')<img src=x>&amp;\".gguf"
    shutil.copy(make_model(), tmp_path / name)
    flags = ("--gpu", "<b>mine</b>", "--vram", 8, "--html", tmp_path / "plan.html")
    assert penstock("plan", "-m", tmp_path / name, *flags).returncode == 0
    page = render(tmp_path / "plan.html")
    assert page.find("h1")[0].text == f"{name} on <b>mine</b>"
    assert str(tmp_path / name) in shlex.split(page.find("pre")[0].text)


def test_a_repository_without_a_gpu(penstock, make_model, tmp_path):
    quants = ["Q4_0", "Q8_0", "F16"]
    with MockHub({f"m-{name}.gguf": make_model(type=name).read_bytes() for name in quants}) as hub:
        env = {"HF_ENDPOINT": hub.url, "no_proxy": "*"}
        done = penstock("plan", REPO, "--gpu", "none", "--html", tmp_path / "plan.html", env=env)
    assert done.returncode == 0, done.stderr
    page = render(tmp_path / "plan.html")
    rows = page.find("table")[0].rows()
    assert [(row["quant"], row["stream"]) for row in rows] == [(name, "-") for name in quants]
    assert not any("link" in title for title in charts(page))


def test_the_page_never_replaces_a_model(penstock, make_model, tmp_path):
    model = shutil.copy(make_model(), tmp_path)
    done = penstock("plan", "-m", model, "--gpu", 4070, "--html", model)
    assert (done.returncode, done.stdout) == (2, "")
    assert (tmp_path / model).read_bytes() == make_model().read_bytes()


@pytest.mark.parametrize("page", ["README.md", FALCON_PAGE])
def test_the_example_is_current(penstock, page):
    arguments, shown = example_in(page)
    screen = penstock(*arguments).stdout.splitlines()
    assert len(shown) > 10 and [line for line in shown if line not in screen] == []


def test_the_guides_picture_is_current(penstock, tmp_path):
    """With PENSTOCK_REDRAW=1, this draws the picture again."""
    penstock(*FALCON, "--html", tmp_path / "plan.html")
    picture = ROOT / "docs/guide/falcon.svg"
    drawn = re.search(r"<svg.*?</svg>", (tmp_path / "plan.html").read_text(), re.S)[0] + "\n"
    if os.environ.get("PENSTOCK_REDRAW"):
        picture.write_text(drawn)
    assert picture.read_text() == drawn
