"""What the samples in tests/fixtures/stored were made from. None of it may change."""

import json

from import_cases import CASES

PROMPT = "In the hall the water turns a wheel"
GREEDY = {"max_tokens": 6, "temperature": 0, "ignore_eos": True}
CHAT = {"messages": [{"role": "user", "content": "the wheel"}]}
REQUESTS = [
    json.dumps({"custom_id": name, "method": "POST", "url": f"/v1/{route}", "body": GREEDY | body})
    for name, route, body in [
        ("text", "completions", {"prompt": "the water"}),
        ("bad", "completions", {"prompt": "a shaft", "n": 0}),
        ("chat", "chat/completions", CHAT),
        ("torn", "completions", {"prompt": "a long steel shaft"}),
        ("last", "completions", {"prompt": "the hall"}),
    ]
]


def write_checkpoint(parent):
    heads = {"head_dim": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
    experts = {"num_experts": 4, "num_experts_per_tok": 2}
    built = CASES["qwen3-moe"].build(hidden_size=32, tie_word_embeddings=True, **heads, **experts)
    return built.write(parent / "sample")


def answers(job):
    choices = {name: body["choices"][0] for name, body in job.bodies().items()}
    return {name: c["text"] if "text" in c else c["message"] for name, c in choices.items()}


def mix(state):
    """SplitMix64."""
    z = (state + 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def cache_name_1(folder):
    """What the importer's version 1 names it. That depends on inodes, so it cannot be stored."""
    identity = 0
    for path in folder.iterdir():
        info, digest = path.stat(), 1
        times = (*divmod(info.st_mtime_ns, 10**9), *divmod(info.st_ctime_ns, 10**9))
        for value in (*path.name.encode(), info.st_ino, info.st_size, *times):
            digest = mix(digest ^ value)
        identity += digest
    return f"{folder.name}-{identity % 2**64:016x}.gguf"
