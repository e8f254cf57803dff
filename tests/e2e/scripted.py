"""A model that says what a test wants, and chat templates for it.

Its next token depends on the last alone. A script is cued by the control token <|NAME|>, which the
templates give when the last message starts with that name. After a token of no script, all tokens
are equally likely.
"""

import json
import math

import numpy as np
from gguf import GGUFReader, TokenType

from bench.models import Spec, write_model
from bench.models.vocabulary import sentencepiece

END = "</s>"
SCRIPTS = {
    "hello": ["Hello", " wor", "ld.", END],
    "think": ["<think>", "\nWater", " falls.\n</th", "ink>\n", "\nIt does.", END],
    "wave": ["<0xF0>", "<0x9F>", "<0x8C>", "<0x8A>", "<0xC3>", "<0x28>", END],
    "qwen": [
        *("On it.\n<tool", '_call>\n{"name": "open_', 'gate", "arguments": {"gate": "ö'),
        *('vre"}}\n</tool_call', '>\n<tool_call>\n{"name": "open_gate", '),
        *('"arguments": {"gate": "lower"}}\n</', "tool_call>", END),
    ],
    "xml": [
        *("On it.\n\n<tool_call>\n<func", "tion=open_gate>\n<parameter=gate>\növre\n</param"),
        "eter>\n</function>\n</tool_call>\n<tool_call>\n<function=open_gate>\n",
        *("<parameter=gate>\nlower\n</parameter>\n</function>\n</tool_call>", END),
    ],
    "llama": ['{"name": "op', 'en_gate", "parameters"', ': {"gate": "övre"}}', END],
    "endless": [" the", " the"],
}
CONTROLS = [f"<|{name}|>" for name in (*SCRIPTS, "system", "user", "assistant", "tool")]
WIDTH, SCRIPTED_LOGIT, N_USUAL_TOKENS = 64, 30, 301

CALLS = {
    "qwen": '<tool_call>\n{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}\n'
    "</tool_call>",
    "xml": "<tool_call>\n<function={{ f.name }}>\n{% for key, value in f.arguments.items() %}"
    "<parameter={{ key }}>\n{{ value }}\n</parameter>\n{% endfor %}</function>\n</tool_call>",
    "llama": '{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}',
}


def template(calls="qwen"):
    """To a last message that starts with "?" it objects, and lists how each message starts."""
    return (
        "{% set last = messages[-1].content %}{% if last.startswith('?') %}"
        "{% set heard = namespace(all=[]) %}{% for m in messages %}"
        "{% set heard.all = heard.all + [m.content[:12]] %}{% endfor %}"
        "{{ raise_exception('heard [' ~ heard.all | join('|') ~ ']') }}"
        "{% endif %}{{ bos_token }}{% if tools %}<|system|>{{ tools | tojson }}{% endif %}"
        "{% for m in messages %}<|{{ m.role }}|>{{ m.tool_call_id }}{{ m.content }}"
        "{% for call in m.tool_calls %}{% set f = call.function %}" + CALLS[calls] + "{% endfor %}"
        "{{ eos_token }}{% endfor %}<|assistant|>"
        "{% set cues = " + json.dumps({name: f"<|{name}|>" for name in SCRIPTS}) + " %}"
        "{{ cues.get(last.split(' ')[0], '<|hello|>') }}"
    )


def vocabulary():
    usual = sentencepiece(N_USUAL_TOKENS)
    pieces = dict.fromkeys(p.replace(" ", "▁") for script in SCRIPTS.values() for p in script)
    added = [piece for piece in pieces if piece not in usual["tokens"]]
    kinds = [TokenType.CONTROL] * len(CONTROLS) + [TokenType.NORMAL] * len(added)
    return {
        "tokenizer.ggml.tokens": usual["tokens"] + CONTROLS + added,
        "tokenizer.ggml.token_type": usual["token_type"] + list(map(int, kinds)),
        "tokenizer.ggml.scores": usual["scores"] + [-1000.0] * len(kinds),
    }


TOKENS = vocabulary()["tokenizer.ggml.tokens"]

# With the same vocabulary and template, but random weights: its replies depend on the whole chat.
RANDOM = Spec(
    type="F32",
    width=WIDTH,
    ffn_width=WIDTH,
    n_vocab=len(TOKENS),
    context=1024,
    metadata=vocabulary() | {"tokenizer.chat_template": template()},
)


def token_id(piece):
    return TOKENS.index(piece.replace(" ", "▁"))


def successors():
    table = {}
    for name, script in SCRIPTS.items():
        for piece, following in zip([f"<|{name}|>", *script], script, strict=False):
            assert table.setdefault(token_id(piece), token_id(following)) == token_id(following)
    return table


def write_successors(spec, path, table):
    """The layers add nothing. Each scripted token's embedding is an axis of its own, which the
    output matrix turns into its successor's logit."""
    (path,) = write_model(spec, path)
    weights = {tensor.name: tensor.data for tensor in GGUFReader(path, "r+").tensors}
    for values in weights.values():
        values[:] = 0
    weights["output_norm.weight"][:] = 1
    axes = np.eye(spec.width)
    weights["token_embd.weight"][:] = axes[0]
    for axis, (token, following) in enumerate(table.items(), 1):
        weights["token_embd.weight"][token] = axes[axis]
        weights["output.weight"][following, axis] = SCRIPTED_LOGIT / math.sqrt(spec.width)
    return path


def write_scripted(folder):
    return write_successors(RANDOM, folder / "scripted.gguf", successors())
