"""The build asks no more of its libraries than meson.build says, and it says so of each."""

import json
import re
import subprocess

from support import BUILD, FIXTURES, ROOT

LEAST = dict(re.findall(r"'([\w-]+)': '([\d.]+)'", (ROOT / "meson.build").read_text()))


def test_every_library_has_a_least_version():
    used = json.loads((BUILD / "meson-info/intro-dependencies.json").read_text())
    names = {library["name"] for library in used if not re.fullmatch(r"dep\d+", library["name"])}
    assert names - {"threads", "cmocka"} == set(LEAST)


def test_only_functions_of_the_least_jansson_are_called():
    _, *lines = (FIXTURES / f"jansson_{LEAST['jansson']}.txt").read_text().splitlines()
    programs = [BUILD / "penstock", *(p for p in BUILD.glob("tests/test-*") if p.is_file())]
    listed = subprocess.check_output(["nm", "--dynamic", "--undefined-only", *programs], text=True)
    called = set(re.findall(r"\bU ((?:json|jansson)_\w+)", listed))
    assert "json_object_get" in called and not called - set(" ".join(lines).split())
