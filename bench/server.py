"""Starting `penstock serve` on a free port of loopback, and speaking to it."""

import http.client
import json
import re
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PATIENCE = 120  # seconds; only a hang should reach it


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def events(self) -> list[Any]:
        """The chunks of a stream, which must have ended properly."""
        *chunks, last = re.findall(rb"^data: (.*)\n\n", self.body, re.MULTILINE)
        assert last == b"[DONE]", self.body
        return [json.loads(chunk) for chunk in chunks]


class Server:
    """`command` lacks only --port. Leaving the `with` block kills it, if it is still running."""

    def __init__(self, command: list[Any], env: dict[str, str], log_path: Path):
        self.log_path = log_path
        with log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, "--port", "0"], env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def until(self, condition: Callable[[], Any]) -> Any:
        """Waits for a true value, and gives it."""
        deadline = time.monotonic() + PATIENCE
        while True:
            is_over = self.process.poll() is not None or time.monotonic() > deadline
            if value := condition():
                return value
            assert not is_over, self.log
            time.sleep(0.005)

    def said(self, pattern: str) -> re.Match[str]:
        match: re.Match[str] = self.until(lambda: re.search(pattern, self.log))
        return match

    @property
    def port(self) -> int:
        return int(self.said(r"listening on http://\S+:(\d+)\n")[1])

    @property
    def url(self) -> str:
        """OpenAI's clients want /v1 after it."""
        return f"http://127.0.0.1:{self.port}"

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)

    def begin(
        self, path: str, body: Any = None, headers: dict[str, str] | None = None, method: str = ""
    ) -> http.client.HTTPConnection:
        """Sends a GET, or a POST if there is a body: a dict as JSON, and anything else as it is."""
        connection = self.connect()
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    @staticmethod
    def finish(connection: http.client.HTTPConnection) -> Reply:
        try:
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def request(self, *args: Any, **options: Any) -> Reply:
        return self.finish(self.begin(*args, **options))

    def ask(self, path: str, body: Any = None) -> Any:
        """The JSON of a request that must succeed."""
        reply = self.request(path, body)
        assert reply.status == 200, reply.body
        return reply.json

    def metrics(self) -> dict[str, float]:
        text = self.request("/metrics").body.decode()
        return {name: float(n) for name, n in re.findall(r"^penstock_(\w+) (.*)$", text, re.M)}
