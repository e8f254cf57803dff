"""Writing batch jobs, running them, and reading their results."""

import json
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support import Program

from bench.models import Spec

SPEC = Spec(width=64, ffn_width=128)


def request(custom_id, prompt="hi", url="/v1/completions", **fields):
    body = {"prompt": prompt, "max_tokens": 4, "seed": 1, "ignore_eos": True} | fields
    return json.dumps({"custom_id": str(custom_id), "method": "POST", "url": url, "body": body})


def requests(count, **fields):
    return [request(i, f"request {i}", seed=i, **fields) for i in range(count)]


def parse_records(data):
    """Checks that the output is whole lines, each a record with an id of its own."""
    *lines, rest = data.split(b"\n")
    assert rest == b""
    records = [json.loads(line) for line in lines]
    for record in records:
        assert list(record) == ["id", "custom_id", "response", "error"]
        assert (record["response"] is None) != (record["error"] is None)
    assert len({record["id"] for record in records}) == len(records)
    return records


@dataclass
class Job:
    program: Program
    model: Path
    input: Path
    output: Path

    def write(self, lines):
        self.input.write_text("".join(f"{line}\n" for line in lines))
        return self

    def arguments(self, *flags):
        """Later flags override these."""
        model = () if "-m" in flags else ("-m", self.model)
        files = (*model, "-i", self.input, "-o", self.output)
        return ("batch", *files, "--device", self.program.device, "-t", 1, *flags)

    def run(self, *flags, status=0, **options):
        done = self.program(*self.arguments(*flags), **options)
        assert done.returncode == status, done.stderr
        return done

    @contextmanager
    def start(self, *flags, **options):
        command, env = self.program.command(*self.arguments(*flags)), self.program.environment()
        with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, **options) as process:
            try:
                yield process
            finally:
                process.kill()

    def wait_for(self, process, n_records):
        deadline = time.monotonic() + self.program.timeout
        while not self.output.exists() or self.output.read_bytes().count(b"\n") < n_records:
            assert process.poll() is None, process.stderr.read()
            assert time.monotonic() < deadline
            time.sleep(0.001)

    def records(self):
        return parse_records(self.output.read_bytes())

    def bodies(self):
        answers = [record for record in self.records() if record["response"]]
        assert all(answer["response"]["status_code"] == 200 for answer in answers)
        bodies = {answer["custom_id"]: answer["response"]["body"] for answer in answers}
        assert len(bodies) == len(answers), "a request is answered twice"
        return bodies

    def texts(self):
        return {
            custom_id: [choice["text"] for choice in body["choices"]]
            for custom_id, body in self.bodies().items()
        }

    def errors(self):
        found = [record["error"] for record in self.records() if record["error"]]
        assert all(error["message"].startswith(f"line {error['line']}: ") for error in found)
        errors = {error["line"]: error for error in found}
        assert len(errors) == len(found), "a line has two errors"
        return errors

    def answer(self, lines, *flags, **options):
        """The texts of a job that starts from nothing."""
        self.output.unlink(missing_ok=True)
        self.write(lines).run(*flags, **options)
        return self.texts()
