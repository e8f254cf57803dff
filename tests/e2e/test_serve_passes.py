"""The server at work: clients that share passes, wait or leave; signals; failures; its memory."""

import json
import os
import re
import shutil
import signal
import socket
from contextlib import closing
from dataclasses import replace

import pytest
from serve_cases import (
    CHAT,
    COMPLETIONS,
    MIB,
    SPEC,
    Gate,
    await_metrics,
    from_disk,
    greedy,
    least_budget,
    refused,
    settled_metrics,
    template_flags,
)
from server import PATIENCE, serving, start

DEEP = replace(SPEC, n_layers=8, context=4096)  # more layers than are read ahead


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)


def text_of(answer):
    return answer["choices"][0]["text"]


def ask_together(server, bodies):
    replies = map(server.finish, [server.begin(COMPLETIONS, body) for body in bodies])
    return [text_of(reply.json) for reply in replies]


def test_clients_share_passes(penstock, make_model, gate):
    model, n_clients, n_tokens = make_model(DEEP), 8, 12
    bodies = [greedy(SPEC.prompt(3 + i), n_tokens) for i in range(n_clients)]
    with serving(penstock, model, *from_disk(penstock, model, "-c", 1024), env=gate.env) as server:
        gate.shut()
        waiting = [server.begin(COMPLETIONS, body) for body in bodies]
        server.until(
            lambda: (m := server.metrics())["requests_running"] + m["requests_waiting"] == n_clients
        )
        gate.open()
        together = [text_of(server.finish(connection).json) for connection in waiting]
        metrics = settled_metrics(server, n_clients)
        assert n_tokens <= metrics["passes_total"] <= n_tokens + 1
        assert metrics["generated_tokens_total"] == n_clients * n_tokens
        assert metrics["disk_bytes_total"] > metrics["passes_total"] * DEEP.n_bytes / 2
        assert metrics["disk_utilisation"] > 0 == metrics["link_utilisation"]
        assert server.ask("/props")["plan"]["layers"]["disk"] > 0
        assert together == [text_of(server.ask(COMPLETIONS, body)) for body in bodies]
        assert len(set(together)) > 1


@pytest.mark.sanitized
def test_guesses_crowding_and_departures_change_no_answer(penstock, make_model):
    """The sequences outgrow their KV, so that some start again."""
    model = make_model(SPEC)
    bodies = [greedy(SPEC.prompt(20 + i), 200, temperature=0.8, seed=i) for i in range(6)]
    with serving(penstock, model, "--no-draft") as server:
        alone = [text_of(server.ask(COMPLETIONS, body)) for body in bodies]
    draft = ("-md", make_model(SPEC, type="Q8_0"), "--draft-nodes", 12)
    with serving(penstock, model, *draft, "-c", 256, "--kv-tokens", 256) as server:
        connections = [
            server.begin(COMPLETIONS, body | {"stream": True, "n": n})
            for body in bodies
            for n in (1, 128)
        ]
        for leaving in connections[1::2]:
            with closing(leaving), closing(leaving.getresponse()) as response:
                next(line for line in response if line.startswith(b"data:"))
        streams = [server.finish(staying).events for staying in connections[::2]]
        assert ["".join(map(text_of, events)) for events in streams] == alone
        metrics = settled_metrics(server, len(connections))
        assert metrics["guesses_total"] > 0 and metrics["requests_abandoned_total"] == len(bodies)
        assert ask_together(server, bodies) == alone


def test_a_mixture(penstock, make_model):
    model = make_model(SPEC, n_experts=4, n_used=2)
    with serving(penstock, model) as server:
        bodies = [greedy(SPEC.prompt(n), 8) for n in (5, 40, 300)]
        assert ask_together(server, bodies) == [ask_together(server, [b])[0] for b in bodies]
        metrics = server.metrics()
        assert metrics["experts_total"] == metrics["expert_hits_total"] > 0


def test_a_side_request_leaves_a_long_chat_cached(penstock, make_model):
    def usage(*contents):
        roles = ["user", "assistant", "user"]
        turns = [{"role": role, "content": c} for role, c in zip(roles, contents, strict=False)]
        return server.ask(CHAT, {"messages": turns, "max_tokens": 4})["usage"]

    with serving(penstock, make_model(SPEC), "-np", 1, *template_flags(penstock)) as server:
        history = SPEC.prompt(440)
        first = usage(history)
        assert usage("A title for " + history)["prompt_tokens_details"]["cached_tokens"] < 40
        assert usage(history, "b", "c")["prompt_tokens_details"]["cached_tokens"] > 400
        assert first["prompt_tokens"] > SPEC.context * 3 // 4


def test_a_resident_model_takes_a_long_prompt_a_tile_at_a_time(penstock, make_model):
    with serving(penstock, make_model(SPEC), "-ub", 64, "--no-draft") as server:
        server.ask(COMPLETIONS, greedy(SPEC.prompt(5 * 64), 1))
        assert settled_metrics(server, 1)["passes_total"] == 5


@pytest.mark.parametrize("stream", [True, False])
def test_clients_that_leave_in_a_long_prefill(penstock, make_model, gate, stream):
    model = make_model(DEEP)
    flags = from_disk(penstock, model, "-np", 1, "-ub", 64, "--max-queue", 1)
    with serving(penstock, model, *flags, env=gate.env) as server:
        gate.shut()
        a = server.begin(COMPLETIONS, greedy(SPEC.prompt(4000), stream=stream))
        await_metrics(server, requests_running=1)
        if stream:
            response = a.getresponse()
            assert response.headers["Content-Type"] == "text/event-stream"
            assert [response.readline() for _ in range(4)] == [b": working\n", b"\n"] * 2

        b = server.begin(COMPLETIONS, greedy(stream=stream))
        await_metrics(server, requests_waiting=1)
        turned_away = server.request(COMPLETIONS, greedy(stream=stream))
        assert "2 requests" in refused(turned_away, 429, "queue_full")
        b.close()
        c = server.begin(COMPLETIONS, greedy(n=3))
        gate.trickle(server, lambda: server.metrics()["passes_total"] >= 2)
        await_metrics(server, requests_running=1, requests_waiting=1, requests_abandoned_total=1)

        a.close()
        n_passes = server.metrics()["passes_total"]
        gate.open()
        assert server.finish(c).json["usage"]["completion_tokens"] == 3
        metrics = settled_metrics(server, 3)
        assert metrics["passes_total"] <= n_passes + 1 + 3
        assert (metrics["requests_abandoned_total"], metrics["requests_failed_total"]) == (2, 0)


@pytest.mark.parametrize("stream", [True, False])
def test_a_reader_that_stalls_holds_only_its_memory(penstock, make_model, stream):
    """The answer is more than a socket takes, and so large that two do not fit."""
    huge = {"prompt": SPEC.prompt(600), "echo": True, "n": 20, "logprobs": 20}
    huge |= {"max_tokens": 8000, "logit_bias": {"2": 100}}
    body = json.dumps(huge | {"stream": stream})
    with serving(penstock, make_model(SPEC, context=8192), "--request-memory", "8M") as server:
        with socket.socket() as stalled:
            stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            stalled.connect(("127.0.0.1", server.port))
            head = f"POST {COMPLETIONS} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
            stalled.sendall(f"{head}\r\n\r\n{body}".encode())
            assert settled_metrics(server, 1)["requests_answered_total"] == 1
            server.ask(COMPLETIONS, greedy())
            refused(server.request(COMPLETIONS, huge), 429, "queue_full")
        server.until(lambda: server.request(COMPLETIONS, huge).status == 200)


def test_it_answers_while_it_loads(penstock, make_model, gate):
    gate.shut()
    with start(penstock, make_model(SPEC), env=gate.env) as server:
        for path, body in [("/health", None), (COMPLETIONS, greedy())]:
            reply = server.request(path, body)
            refused(reply, 503, "loading")
            assert reply.headers["Retry-After"]
        gate.open()
        server.until(lambda: server.request("/health").status == 200)


@pytest.fixture
def busy(penstock, make_model, gate, tmp_path):
    """A server at a shut gate, with a stream running and a plain request waiting."""
    model = shutil.copy(make_model(DEEP), tmp_path / "model.gguf")
    flags = from_disk(penstock, model, "-np", 1, "-c", 64)
    with start(penstock, model, *flags, env=gate.env) as server:
        server.said("ready:")
        gate.shut()
        running = server.begin(COMPLETIONS, greedy(n=30, stream=True))
        await_metrics(server, requests_running=1)
        waiting = server.begin(COMPLETIONS, greedy(n=30))
        await_metrics(server, requests_waiting=1)
        yield server, running, waiting


def drain(server, gate):
    server.process.terminate()
    gate.trickle(server, lambda: "finishing the requests" in server.log)


def assert_both_fail(server, running, waiting, words):
    assert words in server.finish(running).events[-1]["error"]["message"]
    assert words in refused(server.finish(waiting), 500, "generation_failed")


@pytest.mark.sanitized
def test_sigterm_lets_accepted_requests_finish(busy, gate):
    server, running, waiting = busy
    with closing(server.begin("/tokenize", b"{", {"Content-Length": 2})):  # it is not waited for
        drain(server, gate)
        refused(server.request("/health"), 503, "shutting_down")
        refused(server.request(COMPLETIONS, greedy()), 503, "shutting_down")
        gate.open()
        events, answer = server.finish(running).events, server.finish(waiting).json
        assert answer["usage"]["completion_tokens"] == 30
        assert "".join(map(text_of, events)) == text_of(answer)
        assert server.process.wait(PATIENCE) == 0, server.log


def test_a_second_sigterm_does_not_wait(busy, gate):
    server = busy[0]
    drain(server, gate)
    server.process.terminate()
    assert server.process.wait(PATIENCE) == -signal.SIGTERM


@pytest.mark.parametrize("is_draining", [False, True])
def test_ctrl_c_fails_them(busy, gate, is_draining):
    server = busy[0]
    if is_draining:
        drain(server, gate)
    server.process.send_signal(signal.SIGINT)
    gate.open()
    assert_both_fail(*busy, "interrupted")
    assert server.process.wait(PATIENCE) == 130, server.log


@pytest.mark.sanitized
@pytest.mark.parametrize("is_draining", [False, True])
def test_a_model_cut_short_fails_them(busy, gate, tmp_path, is_draining):
    server = busy[0]
    if is_draining:
        drain(server, gate)
    os.truncate(tmp_path / "model.gguf", DEEP.n_bytes // 2)
    gate.open()
    assert_both_fail(*busy, "model.gguf")
    assert server.process.wait(PATIENCE) == 1, server.log
    assert "model.gguf" in server.log.splitlines()[-1]


def test_a_cold_prompt_of_the_whole_context_keeps_to_the_plan(emulated, make_model, home):
    context = 8192
    spec = replace(
        SPEC, width=32, ffn_width=32, n_heads=1, n_kv_heads=1, n_layers=1, context=context
    )
    model, report = make_model(spec), home / "report"
    flags = ("--mode", "stream", "-c", context, "-ub", context // 4)
    least, advice = least_budget(emulated, model, *flags, "--vram-budget", 1)
    assert "-c or -ub" in advice
    env = {"PENSTOCK_EMU_VRAM": least + MIB, "PENSTOCK_EMU_REPORT": report}
    with serving(emulated, model, *flags, env=env) as server:
        props = server.ask("/props")
        usage = server.ask(COMPLETIONS, greedy(spec.prompt(context - 1), 1))["usage"]
        assert (usage["prompt_tokens"], usage["completion_tokens"]) == (context - 1, 1)
    assert json.loads(report.read_text())["peak_device_bytes"] <= props["plan"]["vram_bytes"]


def test_a_refusal_gives_the_largest_context_that_fits(penstock, make_model):
    model = make_model(SPEC, context=8192)
    least, _ = least_budget(penstock, model, "--ram-budget", 1)
    budget = ("--ram-budget", least // 2)
    context = int(re.search(r"-c (\d+) fits", least_budget(penstock, model, *budget)[1])[1])
    assert f"-c {context} fits" in least_budget(penstock, model, "-c", context + 1, *budget)[1]
    with serving(penstock, model, "-c", context, *budget) as server:
        assert server.ask("/props")["plan"]["context"] == context > 1


def test_the_placement_and_the_link_are_reported(emulated, make_model):
    with serving(emulated, make_model(SPEC), "--mode", "stream", "-ngl", 1, "-c", 64) as server:
        props = server.ask("/props")
        assert props["simulated"] and props["plan"]["layers"] == {"vram": 1, "ram": 2, "disk": 0}
        server.ask(COMPLETIONS, greedy())
        metrics = settled_metrics(server, 1)
        assert metrics["link_bytes_total"] > 0
        assert metrics["link_utilisation"] > 0 == metrics["disk_utilisation"]
