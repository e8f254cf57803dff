"""A stand-in for huggingface.co on loopback, with one repository and faults to order."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

REPO = "owner/repo"
PAGE_ENTRIES = 3


def describe(path, data):
    git_id = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    entry = {"type": "file", "path": path, "size": len(data), "oid": git_id}
    if path.endswith((".gguf", ".safetensors")):
        entry["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data)}
    return entry


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.n_connections += 1
        self.protocol_version = "HTTP/1.1" if self.server.keeps_alive else "HTTP/1.0"

    def log_message(self, *_):
        pass

    def reply(self, code, body=b"", headers=None, cut=None):
        self.send_response(code)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[:cut])

    def send_file(self, cut=None):
        asked, size = self.headers.get("Range"), len(self.data)
        first, last = (asked or "0-").removeprefix("bytes=").split("-")
        first, last = int(first), min(int(last or size), size - 1)
        headers = {"Content-Range": f"bytes {first}-{last}/{size}"} if asked else {}
        self.reply(206 if asked else 200, self.data[first : last + 1], headers, cut)

    def send_page(self, query):
        hub = self.server
        entries = [{"type": "directory", "path": "folder"}]
        entries += [describe(*file) | hub.lies for file in hub.files.items()]
        assert query["recursive"] == ["true"]
        start = int(query.get("cursor", [0])[0])
        end = start + PAGE_ENTRIES
        link = f'<{hub.url}{urlsplit(self.path).path}?recursive=true&cursor={end}>; rel="next"'
        headers = {"Link": link} if end < len(entries) else {}
        self.reply(200, json.dumps(entries[start:end]).encode(), headers)

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        hub.tokens.append(self.headers.get("Authorization"))
        name = unquote(url.path).removeprefix(f"/{REPO}/resolve/{hub.commit}/")
        if hub.answer:
            hub.answer(self)
        elif url.path == f"/api/models/{REPO}/revision/main":
            self.reply(200, json.dumps({"sha": hub.commit}).encode())
        elif url.path == f"/api/models/{REPO}/tree/{hub.commit}":
            self.send_page(parse_qs(url.query))
        elif name in hub.files:
            hub.downloads.append((name, self.headers.get("Range")))
            self.data = hub.files[name]
            (hub.faults.pop(0) if hub.faults else Handler.send_file)(self)
        else:
            self.reply(404)


class MockHub(ThreadingHTTPServer):
    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = dict(files)
        self.commit = "a" * 40
        self.lies = {}  # replace fields of every file's entry in the listing
        self.faults = []  # functions of a Handler that answer the next downloads
        self.answer = None  # one that answers every request
        self.tokens = []  # each request's Authorization header
        self.downloads = []  # (file, Range header)
        self.keeps_alive = False
        self.n_connections = 0
        self.stalled, self.released = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()
