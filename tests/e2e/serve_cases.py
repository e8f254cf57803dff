"""What the tests of `serve` share: a model, a template, and a disk whose reads can be held up."""

import re

from support import awkward

from bench.models import Spec

SPEC = Spec(type="F32", width=64, ffn_width=128, n_heads=2, n_kv_heads=1, n_layers=3)
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content | trim }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
MIB = 1 << 20


def template_flags(program):
    path = program.home / "template.jinja"
    path.write_text(TEMPLATE)
    return "--chat-template-file", path


def greedy(prompt="abc", n=4, **fields):
    return {"prompt": prompt, "max_tokens": n, "temperature": 0, "ignore_eos": True} | fields


def refused(reply, status, code):
    """The message of an error, which must have OpenAI's shape."""
    assert (reply.status, reply.headers["Content-Type"]) == (status, "application/json"), reply.body
    error = reply.json["error"]
    assert error.keys() == {"message", "type", "param", "code"} and error["message"]
    assert error["type"] == ("server_error" if status >= 500 else "invalid_request_error")
    assert error["code"] == code, error
    return error["message"]


def await_metrics(server, **wanted):
    server.until(lambda: wanted.items() <= server.metrics().items())


def settled_metrics(server, n_ended):
    """A request's line is logged once its last pass has been counted."""
    server.until(lambda: len(re.findall("^/v1/", server.log, re.MULTILINE)) == n_ended)
    return server.metrics()


def least_budget(program, model, *flags, env=None):
    """The bytes that `serve` asks for, and its whole message, when the flags give it too few."""
    done = program("serve", "-m", model, "--port", 0, "--device", program.device, *flags, env=env)
    advice = re.search(r"the least that works is \S+ (\d+)([KM]).*", done.stderr)
    assert done.returncode == 1 and advice, done.stderr
    return int(advice[1]) << {"K": 10, "M": 20}[advice[2]], advice[0]


def from_disk(program, model, *flags):
    """Adds the flags with which every pass reads all the layers, and guesses nothing."""
    flags = (*flags, "--no-draft", "--ram-budget")
    return (*flags, least_budget(program, model, *flags, 1)[0])


class Gate:
    """Stands before the reads of a program that has its `env`. It starts open."""

    def __init__(self, folder):
        self.folder = folder
        self.env = awkward(uring=1, gate=folder)

    def shut(self):
        (self.folder / "shut").touch()

    def open(self):
        (self.folder / "shut").unlink()

    def trickle(self, server, condition):
        """Lets one read through at a time, until the condition holds."""
        ticket = self.folder / "ticket"
        server.until(lambda: condition() or ticket.touch())
        ticket.unlink(missing_ok=True)
