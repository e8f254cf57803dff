"""Both renderers: Jinja2 as transformers sets it up, and ours through tests/jinja/render.c."""

import json
import re
import subprocess
import warnings
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment

from bench.common import BUILD

DRIVER = BUILD / "tests" / "jinja" / "render-templates"


@dataclass
class Case:
    template: str | bytes
    foreign: dict = field(default_factory=dict)
    own: dict = field(default_factory=dict)


@dataclass
class Outcome:
    text: str | None = None
    foreign: list = field(default_factory=list)  # spans of bytes
    status: str = "ok"  # or "bad input", "unsupported"; from Jinja2, "raised" or "bad input"
    message: str = ""

    def marked(self):
        """The text, with « and » around what is foreign."""
        data = self.text.encode()
        for begin, end in reversed(self.foreign):
            data = data[:begin] + "«".encode() + data[begin:end] + "»".encode() + data[end:]
        return data.decode()


class Raised(TemplateError):
    pass


class Generation(Extension):
    tags = {"generation"}

    def parse(self, parser):
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("body"), [], [], body).set_lineno(line)

    def body(self, caller):
        return caller()


def raise_exception(message):
    raise Raised(str(message))


def tojson(x, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(
        x, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


ENVIRONMENT = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols]
)
ENVIRONMENT.filters["tojson"] = tojson
ENVIRONMENT.globals["raise_exception"] = raise_exception
ENVIRONMENT.globals["strftime_now"] = lambda format: datetime.now().strftime(format)

compiled = lru_cache(maxsize=4)(ENVIRONMENT.from_string)


def jinja2(case):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about odd escapes and operands, which are the point
            return Outcome(compiled(case.template).render(case.foreign | case.own))
    except Raised as error:
        return Outcome(status="raised", message=str(error))
    except Exception as error:  # a template can cause any of Python's
        return Outcome(status="bad input", message=repr(error))


def ours(cases, threads=1):
    lines, last = [], None
    for case in cases:
        request = {"own": case.own, "foreign": case.foreign, "threads": threads}
        if isinstance(case.template, bytes):
            request["hex"] = case.template.hex()
        elif case.template != last:
            request["template"] = case.template
        last = case.template
        lines.append(json.dumps(request) + "\n")
    done = subprocess.run([DRIVER], input="".join(lines).encode(), capture_output=True, timeout=300)
    replies = done.stdout.splitlines()
    culprit = lines[len(replies) :][:1]
    assert done.returncode == 0 and not done.stderr, (done.stderr.decode(), str(culprit)[:2000])
    return [Outcome(**json.loads(reply)) for reply in replies]


def agree(actual, expected):
    """The same text; or a failure of both, with the template's message if it gave one."""
    if expected.status == "raised":
        printable = "".join("?" if c < " " else c for c in expected.message)
        return (actual.status, actual.message) == ("bad input", printable)
    if re.search("No (filter|test) named", expected.message):
        return actual.status == "unsupported"
    return (actual.status, actual.text) == (expected.status, expected.text)


def compare(cases):
    """A triple of the case, our outcome and Jinja2's, for each case."""
    before = [jinja2(case) for case in cases]
    triples = zip(cases, ours(cases), before, strict=True)
    # A template may print the time, which moves on: then ours matches the one before or after.
    return [(case, a, b if agree(a, b) else jinja2(case)) for case, a, b in triples]


def differences(cases):
    return [(case.template, a, b) for case, a, b in compare(cases) if not agree(a, b)]
