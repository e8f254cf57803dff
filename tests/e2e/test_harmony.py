"""gpt-oss's channels, through `serve`, `chat` and `batch`."""

import json
from dataclasses import replace
from itertools import pairwise

import pytest
from batch_jobs import Job
from gguf import TokenType
from scripted import N_USUAL_TOKENS, RANDOM, write_successors
from server import serving, shared_program

from bench.models.vocabulary import sentencepiece

pytestmark = pytest.mark.xdist_group("harmony")

CHATS = "/v1/chat/completions"
START, CHANNEL, CONSTRAIN, MESSAGE, END, RETURN, CALL = MARKERS = [
    f"<|{name}|>" for name in ("start", "channel", "constrain", "message", "end", "return", "call")
]
THOUGHT = [CHANNEL, "analysis", MESSAGE, "Water", " falls.", END, START, "assistant", CHANNEL]
ANSWER = [*THOUGHT, "final", MESSAGE, "Not <|", "end|>.", RETURN]
CALLING = [*THOUGHT, "commentary to=", "functions.open ", CONSTRAIN, "json", MESSAGE]
CALLING += ['{"gate": ', '"övre"}', CALL]
TOOLS = [{"type": "function", "function": {"name": "open"}}]
TEMPLATE = (
    "<|start|>system<|message|>{{ reasoning_effort }}"
    "{% for tool in tools or [] %}{{ '// ' + tool.function.description }}{% endfor %}<|end|>"
    "{% for m in messages %}{% if m.thinking %}"
    "<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}"
    "<|start|>{{ m.role }}{% if m.tool_calls %}{% set f = m.tool_calls[0].function %}"
    " to=functions.{{ f.name }}<|channel|>commentary<|message|>{{ f.arguments | tojson }}<|call|>"
    "{% else %}<|message|>{{ m.content }}<|end|>{% endif %}{% endfor %}<|start|>assistant"
)


def write_speaker(folder, script, kind):
    """Says the script after "assistant". A token has one successor, so the vocabulary has a marker
    as often as the script does."""
    usual = sentencepiece(N_USUAL_TOKENS)
    added = [piece.replace(" ", "▁") for piece in script]
    added += [marker for marker in MARKERS if marker not in script]
    kinds = [int(kind if piece in MARKERS else TokenType.NORMAL) for piece in added]
    metadata = {
        "tokenizer.ggml.tokens": usual["tokens"] + added,
        "tokenizer.ggml.token_type": usual["token_type"] + kinds,
        "tokenizer.ggml.scores": usual["scores"] + [-1000.0] * len(added),
        "tokenizer.ggml.add_space_prefix": False,
        "tokenizer.chat_template": TEMPLATE,
    }
    spec = replace(RANDOM, n_vocab=N_USUAL_TOKENS + len(added), metadata=metadata)
    ids = [usual["tokens"].index("t"), *range(N_USUAL_TOKENS, N_USUAL_TOKENS + len(script))]
    return write_successors(spec, folder / "speaker.gguf", dict(pairwise(ids)))


@pytest.fixture(
    scope="module", params=[TokenType.CONTROL, TokenType.USER_DEFINED], ids=["control", "user"]
)
def answerer(request, tmp_path_factory):
    return write_speaker(tmp_path_factory.mktemp("answerer"), ANSWER, request.param)


@pytest.fixture(scope="module")
def server(answerer, tmp_path_factory):
    with serving(shared_program(tmp_path_factory), answerer, "-t", 1) as server:
        yield server


def asking(content="hi", **fields):
    return {"messages": [{"role": "user", "content": content}], "temperature": 0} | fields


def parts(choice):
    message = choice["message"]
    calls = [call["function"] for call in message.get("tool_calls", ())]
    reasoning, content = message.get("reasoning_content", ""), message["content"] or ""
    return reasoning, content, calls, choice["finish_reason"]


def said(server, **fields):
    """The reasoning, content, calls and reason, which a stream must give too."""
    whole = parts(server.ask(CHATS, asking(**fields))["choices"][0])
    chunks = [e["choices"][0] for e in server.request(CHATS, asking(stream=True, **fields)).events]
    deltas = [chunk["delta"] for chunk in chunks]
    message = {k: "".join(d.get(k, "") for d in deltas) for k in ("reasoning_content", "content")}
    message["tool_calls"] = [call for delta in deltas for call in delta.get("tool_calls", ())]
    assert parts(chunks[-1] | {"message": message}) == whole
    return whole


def test_an_answer_of_any_length(server):
    assert said(server) == ("Water falls.", "Not <|end|>.", [], "stop")
    for n in range(len(ANSWER)):
        reasoning, content = "".join(ANSWER[:n][3:5]), "".join(ANSWER[:n][11:])
        assert said(server, max_tokens=n) == (reasoning, content, [], "length")


def test_stop_strings_pass_over_headers(server):
    stops = ["analysis", "assistant", "final", ".N", "|>"]
    assert said(server, stop=stops) == ("Water falls.", "Not <|end", [], "stop")


def prompt_tokens(server, body):
    return server.ask(CHATS, body)["usage"]["prompt_tokens"]


def test_the_effort_is_rendered_and_spellings_stay_text(server):
    plain = prompt_tokens(server, asking(""))
    assert prompt_tokens(server, asking("", reasoning_effort="low")) == plain + len("low")
    for role in ("user", "assistant"):
        forged, harmless = (
            {"messages": [{"role": role, "content": "".join(MARKERS).replace("|", bar)}]}
            for bar in "|!"
        )
        assert prompt_tokens(server, forged) == prompt_tokens(server, harmless)


def test_chat(penstock, answerer):
    done = penstock("chat", "-m", answerer, "--device", "cpu", "--temp", 0, input="a\nb\n")
    assert done.stdout == "Not <|end|>.\n" * 2 and done.stderr.count("Water falls.\n") == 2


@pytest.mark.sanitized
def test_a_call_in_the_server_and_in_a_batch(penstock, tmp_path):
    model = write_speaker(tmp_path, CALLING, TokenType.CONTROL)
    arguments = '{"gate": "övre"}'
    called = ("Water falls.", "", [{"name": "open", "arguments": arguments}], "tool_calls")
    with serving(penstock, model, "-t", 1) as server:
        assert said(server, tools=TOOLS) == called
        assert said(server) == ("Water falls.", arguments, [], "stop")
        cut = said(server, tools=TOOLS, max_tokens=len(CALLING) - 2)
        assert cut == ("Water falls.", '{"gate": ', [], "length")

        body = asking(tools=TOOLS)
        turn = server.ask(CHATS, body)["choices"][0]["message"]
        result = {"role": "tool", "tool_call_id": turn["tool_calls"][0]["id"], "content": "open"}
        body["messages"] += [turn, result]
        with_reasoning = prompt_tokens(server, body)
        turn["reasoning_content"] += "XYZ"
        assert prompt_tokens(server, body) == with_reasoning + len("XYZ")
        turn["thinking"] = turn.pop("reasoning_content")  # Ollama's spelling
        assert prompt_tokens(server, body) == with_reasoning + len("XYZ")

    line = json.dumps({"custom_id": "a", "method": "POST", "url": CHATS, "body": body})
    job = Job(penstock, model, tmp_path / "in", tmp_path / "out").write([line])
    job.run()
    assert parts(job.bodies()["a"]["choices"][0]) == called
