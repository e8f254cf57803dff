"""The tokenizer files of import_cases.py's checkpoints."""

import struct
from collections import Counter
from functools import cache
from itertools import pairwise

TEXTS = [
    "Water falls 1234567 metres, and IT'S fast; we'll see.\nThe turbineHall hums...\n\n",
    "x =  (12345 + y)/2;\tcafé 🌊 the water's end   ",
    "the <tool>falls<|end|>the water",
]
TEMPLATE = "{% for m in messages %}\n{{ m.content }}<|end|>\n{% endfor %}"
SPECIALS = ["<|begin|>", "<|end|>", "<|stop|>", "<|halt|>"]


def split(regex):
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": False}


def byte_level(use_regex=True):
    flags = {"add_prefix_space": False, "trim_offsets": True, "use_regex": use_regex}
    return {"type": "ByteLevel"} | flags


LEAD, MARKS = r"[^\r\n\p{L}\p{N}]?", r"| ?[^\s\p{L}\p{N}]+"
CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
WORDS, SPACES = CONTRACTION + "|" + LEAD + r"\p{L}+|", r"|\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
CAMEL = f"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|"
O200K = CAMEL.replace("|", f"{CONTRACTION}?|") + r"\p{N}{1,3}" + MARKS + r"[\r\n/]*" + SPACES
QWEN35 = CONTRACTION + "|" + LEAD + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*" + SPACES
PRE_TOKENIZERS = {
    "gpt-2": [byte_level()],
    "smollm": [{"type": "Digits", "individual_digits": True}, byte_level()],
    "falcon": [
        {"type": "Punctuation", "behavior": "Contiguous"},
        byte_level(),
        {"type": "Digits", "individual_digits": False},
        split("[0-9][0-9][0-9]"),
    ],
    "llama-bpe": [split(WORDS + r"\p{N}{1,3}" + MARKS + r"[\r\n]*" + SPACES), byte_level(False)],
    "qwen2": [split(WORDS + r"\p{N}" + MARKS + r"[\r\n]*" + SPACES), byte_level(False)],
    "tekken": [split(CAMEL + r"\p{N}" + MARKS + r"[\r\n/]*" + SPACES), byte_level(False)],
}


@cache
def learn_merges(text):
    """The merges cross words, so the ids show where a pre-tokenizer has cut."""
    symbols, merges = list(text), []
    while len(merges) < 80:
        counts = Counter(pairwise(symbols))
        left, right = min(counts, key=lambda pair: (-counts[pair], len("".join(pair))))
        merges.append((left, right))
        symbols = f" {' '.join(symbols)} ".replace(f" {left} {right} ", f" {left}{right} ")
        symbols = symbols.split(" ")[1:-1]
    return list(dict.fromkeys(merges))


def added_token(index, content, special=True):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": index, "content": content, "special": special} | flags


def tokenizer_json(tokens, merges, added, bos, **model):
    tokens = tokens + [text for text in added if text not in tokens]
    ids = {text: index for index, text in enumerate(tokens)}
    first = {"SpecialToken": {"id": bos, "type_id": 0}}
    texts = [{"Sequence": {"id": name, "type_id": 0}} for name in "AB"]
    template = {
        "type": "TemplateProcessing",
        "single": [first, texts[0]],
        "pair": [first, *texts],
        "special_tokens": {bos: {"id": bos, "ids": [ids.get(bos)], "tokens": [bos]}},
    }
    return {
        "version": "1.0",
        "added_tokens": [added_token(ids[text], text, text != "<tool>") for text in added],
        "normalizer": None,
        "pre_tokenizer": None,
        "post_processor": {"type": "Sequence", "processors": [template]} if bos else None,
        "model": {
            "type": "BPE",
            "vocab": {text: ids[text] for text in tokens if text not in [*SPECIALS, "<tool>"]},
            "merges": merges,
        }
        | model,
    }


@cache
def byte_alphabet():
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    rest = [byte for byte in range(256) if byte not in plain]
    return {byte: chr(byte) for byte in plain} | {b: chr(256 + i) for i, b in enumerate(rest)}


def byte_level_files(pre):
    alphabet = byte_alphabet()
    merges = learn_merges("".join(alphabet[byte] for byte in "".join(TEXTS[:2]).encode()))
    tokens = list(dict.fromkeys([*alphabet.values(), *map("".join, merges)]))
    newer = pre in ("llama-bpe", "tekken")
    tokenizer = tokenizer_json(
        tokens,
        [list(pair) if newer else " ".join(pair) for pair in merges],
        [*SPECIALS, "<tool>"],
        bos="<|begin|>" if newer else None,
        ignore_merges=newer,
    )
    tokenizer["normalizer"] = {"type": "NFC"} if pre == "qwen2" else None
    tokenizer["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": PRE_TOKENIZERS[pre]}
    settings = {"bos_token": "<|begin|>", "eos_token": "<|end|>", "chat_template": TEMPLATE}
    settings |= {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": int(1e30)}
    return {"tokenizer.json": tokenizer, "tokenizer_config.json": settings}


def varint(n):
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)


def protobuf(*fields):
    out = b""
    for number, value in fields:
        if isinstance(value, bytes):
            out += varint(number << 3 | 2) + varint(len(value)) + value
        elif isinstance(value, float):
            out += varint(number << 3 | 5) + struct.pack("<f", value)
        else:
            out += varint(number << 3) + varint(value)
    return out


def sentencepiece_scores():
    """In alphabetical order, so that an id says nothing of a score."""
    text = "".join(c for c in "".join(TEXTS[:2]).replace(" ", "▁") if c not in "\n\t🌊")
    pieces = dict.fromkeys([*map("".join, learn_merges(text)), *text])
    return dict(sorted((piece, -0.5 * rank) for rank, piece in enumerate(pieces)))


def sentencepiece_files(kind):
    scores = sentencepiece_scores()
    types = {"<unk>": 2, "<s>": 3, "</s>": 3} | {f"<0x{byte:02X}>": 6 for byte in range(256)}
    tokens = [*types, *scores]
    added = ["<unk>", "<s>", "</s>", "<|end|>", "<tool>"]
    merges = [
        f"{piece[:cut]} {piece[cut:]}"
        for piece in sorted(scores, key=scores.get, reverse=True)
        for cut in range(1, len(piece))
        if piece[:cut] in scores and piece[cut:] in scores
    ]
    tokenizer = tokenizer_json(tokens, merges, added, "<s>", byte_fallback=True, unk_token="<unk>")
    steps = [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]
    tokenizer["normalizer"] = {"type": "Sequence", "normalizers": steps}
    pieces = [
        protobuf((1, t.encode()), (2, scores.get(t, 0.0)), (3, types.get(t, 1))) for t in tokens
    ]
    proto = protobuf(
        *((1, piece) for piece in pieces),
        (2, protobuf((3, 2), (35, 1))),
        (3, protobuf((1, b"identity"), (3, 1), (4, 0))),
    )
    settings = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "legacy": True}
    settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    if kind == "spm-model":
        decoder = {entry.pop("id"): entry for entry in tokenizer["added_tokens"]}
        settings |= {"tokenizer_class": "LlamaTokenizer", "added_tokens_decoder": decoder}
        settings["add_bos_token"] = True
    files = {"tokenizer.json": tokenizer, "tokenizer.model": proto}
    files.pop({"spm-json": "tokenizer.model", "spm-model": "tokenizer.json"}.get(kind), None)
    return files | {"tokenizer_config.json": settings}
