"""Clients learn nothing of each other's prompts, and web pages cannot pose as local clients."""

import pytest
from serve_cases import COMPLETIONS, SPEC, Gate, from_disk, greedy, refused
from server import serving

from bench.models import TINY_SHAPES

PAGE_TOKENS = 32
SECRET = list(range(10, 10 + 3 * PAGE_TOKENS + 12))
KEYS = ("--api-key", "first,second")


def cached_tokens(reply):
    assert reply.status == 200, reply.body
    return reply.json["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize(
    ("spec", "fields"),
    [(SPEC, {}), (SPEC, {"echo": True, "logprobs": 2}), (TINY_SHAPES["tiny-qwen35"], {})],
    ids=["pages", "scores", "checkpoints"],
)
def test_keys_and_salts_share_no_prefix(penstock, make_model, spec, fields):
    def cached(key, **more):
        body = greedy(SECRET, 2, **fields) | more
        return cached_tokens(server.request(COMPLETIONS, body, {"X-Api-Key": key}))

    whole = 3 * PAGE_TOKENS
    with serving(penstock, make_model(spec), "-c", 128, "-np", 16, *KEYS) as server:
        for salt in (None, "a", "b"):
            for key in ("first", "second"):
                assert [cached(key, cache_salt=salt) for _ in range(2)] == [0, whole]
        assert cached("first") == whole
        assert cached("first", cache_prompt=False, prompt=[SECRET, SECRET]) == 0
        assert cached("first", cache_prompt=False, cache_salt="c") == 0
        assert cached("first", cache_salt="c") == 0


def test_keys_share_nothing_within_a_pass(penstock, make_model, tmp_path):
    model, gate = make_model(SPEC, n_layers=8), Gate(tmp_path)
    flags = from_disk(penstock, model, "-c", 512, "-np", 4, *KEYS)
    with serving(penstock, model, *flags, env=gate.env) as server:

        def begin(key, prompt):
            return server.begin(COMPLETIONS, greedy(prompt, 2), {"X-Api-Key": key})

        def shows(line):
            return line in server.request("/metrics", None, {"X-Api-Key": "first"}).body

        gate.shut()
        asked = [begin("first", "a")]
        server.until(lambda: shows(b"requests_running 1"))
        asked += [begin(key, SECRET) for key in ("first", "second", "first")]
        server.until(lambda: shows(b"requests_waiting 3"))
        gate.open()
        _, first, second, again = (cached_tokens(server.finish(one)) for one in asked)
    assert (first + again, second) == (3 * PAGE_TOKENS, 0)


def test_a_loopback_server_answers_only_to_its_names(penstock, make_model):
    with serving(penstock, make_model(SPEC), "--allow-host", "llm.example") as server:
        for host in ("localhost", "LocalHost.:80", "app.localhost", "[::1]:80", "llm.example:443"):
            assert server.request("/props", None, {"Host": host}).status == 200
        for host in ("host.docker", "gateway.docker", "host.containers"):
            assert server.request("/props", None, {"Host": f"{host}.internal:8080"}).status == 200
        longer = server.request("/props", None, {"Host": "host.docker.internal.example"})
        refused(longer, 403, "host_not_allowed")
        for host in ("evil.example", "localhost.evil.example", "127.0.0.1.evil.example:80", ""):
            for path in ("/props", "/health"):
                reply = server.request(path, None, {"Host": host})
                assert "--allow-host" in refused(reply, 403, "host_not_allowed")


@pytest.mark.parametrize(("flags", "status"), [((), 403), (("--allow-host", "*"), 200)])
def test_a_foreign_name_needs_the_flag(penstock, make_model, flags, status):
    with serving(penstock, make_model(SPEC), *flags) as server:
        assert server.request("/props", None, {"Host": "evil.example"}).status == status
