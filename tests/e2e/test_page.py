"""src/tools/html, through a sample that has every element."""

import os
import re
from xml.etree import ElementTree

import pytest
from browser import render
from support import BUILD, Program

pytestmark = pytest.mark.sanitized

MARKUP = "</title><script>a</script>\"'&lt;"


@pytest.fixture
def sample(home):
    return Program(BUILD / "tests" / "page" / "sample-page", "cpu", home)


def test_any_string_stays_text(sample, tmp_path):
    path = tmp_path / "page.html"
    assert sample(path, MARKUP.encode() + b"\x1b\xff\xc3\xa9%s").returncode == 0
    shown = MARKUP + "\ufffd\ufffdé%s"
    page = render(path)
    for tag in ("title", "h1", "h2", "p", "pre"):
        assert page.find(tag)[0].text == shown
    assert page.find("table")[0].rows() == [{shown: shown, "tok/s": n} for n in ("7", "14")]
    lines, _, bars = page.find("svg")
    assert shown in [label.text for label in lines.find("text")]
    assert "10.5 of 12 GiB" in [label.text for label in bars.find("text")]
    assert len(lines.find("path", "mark", "k0")) == 6 + 1  # one is missing; the legend has one
    assert lines.find("path", "dashed")[0].attributes["d"].count("M") == 2  # the gap


def test_each_chart_is_an_image_by_itself(sample, tmp_path):
    path = tmp_path / "page.html"
    assert sample(path, MARKUP.encode() + b"\x01\xef\xbf\xbf]]>" * 40).returncode == 0
    charts = re.findall(r"<svg .*?</svg>", path.read_text(), re.DOTALL)
    assert len(charts) == 3
    for chart in map(ElementTree.fromstring, charts):
        assert chart.tag == "{http://www.w3.org/2000/svg}svg"
        assert "prefers-color-scheme" in chart.find("{*}style").text
        for label in chart.findall("{*}text"):
            assert 0 < float(label.get("x")) < float(chart.get("width"))
            assert 0 < float(label.get("y")) < float(chart.get("height"))
            assert len(label.text) < 64


def test_a_page_replaces_a_file_whole_and_keeps_links_and_pipes(sample, tmp_path):
    old, link = tmp_path / "old.html", tmp_path / "link.html"
    old.write_text("old")
    link.symlink_to(old)
    with old.open() as reader:
        assert sample(link, "new").returncode == 0
        assert reader.read() == "old"
    assert link.is_symlink() and old.read_text() == sample("/dev/stdout", "new").stdout
    assert sorted(tmp_path.iterdir()) == [link, old]

    for path, cause in ((tmp_path, "Is a directory"), (tmp_path / "no" / "x", "No such file")):
        done = sample(path, "new")
        assert done.returncode == 1 and f"cannot write {path}: {cause}" in done.stderr


def test_a_page_keeps_dangling_and_hard_links(sample, tmp_path):
    target, link, twin = (tmp_path / name for name in ("target", "link", "twin"))
    link.symlink_to(target)
    assert sample(link, "first").returncode == 0
    assert link.is_symlink() and "first" in target.read_text()
    twin.hardlink_to(target)
    assert sample(twin, "second").returncode == 0
    assert twin.samefile(target) and "second" in target.read_text()


def test_a_page_keeps_the_mode_and_owner(sample, tmp_path):
    path = tmp_path / "page.html"
    owner = (os.getuid(), os.getgid()) if os.getuid() else (1234, 5678)
    path.touch(0o600)
    os.chown(path, *owner)
    assert sample(path, "new").returncode == 0
    found = path.stat()
    assert (found.st_uid, found.st_gid, found.st_mode & 0o777) == (*owner, 0o600)
