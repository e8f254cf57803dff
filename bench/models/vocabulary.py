"""Small working vocabularies: every byte, a few merges of lower-case letters, then filler."""

from collections.abc import Callable
from dataclasses import dataclass

from gguf import TokenType

PAIRS = ("th", "he", "in", "er", "an", "re", "on", "at", "en", "or", "es", "st")
UNMERGED = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"


def filled(tokens: list[str], size: int) -> list[str]:
    if size < len(tokens):
        raise ValueError(f"this vocabulary needs n_vocab of at least {len(tokens)}")
    return tokens + [f"w{i}" for i in range(len(tokens), size)]


def sentencepiece(size: int) -> dict[str, object]:
    kinds = [TokenType.UNKNOWN, TokenType.CONTROL, TokenType.CONTROL] + [TokenType.BYTE] * 256
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokens += [*PAIRS, "the", "▁the", "▁a", "▁", *UNMERGED.lower()]
    return {
        "model": "llama",
        "tokens": filled(tokens, size),
        "scores": [-float(i) for i in range(size)],
        "token_type": [int(kind) for kind in kinds + [TokenType.NORMAL] * (size - len(kinds))],
        "unknown_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "add_bos_token": True,
    }


def byte_pairs(size: int) -> dict[str, object]:
    # Byte-level BPE spells printable bytes as themselves and the others from U+0100 on.
    hidden = [*range(33), *range(127, 161), 173]
    letters = [chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in range(256)]
    merges = [*(" ".join(pair) for pair in PAIRS), "th e", "Ġ the", "Ġ a"]
    tokens = ["<|endoftext|>", *letters, *(merge.replace(" ", "") for merge in merges)]
    return {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": filled(tokens, size),
        "merges": merges,
        "token_type": [int(TokenType.CONTROL)] + [int(TokenType.NORMAL)] * (size - 1),
        "bos_token_id": 0,
        "eos_token_id": 0,
        "add_bos_token": False,
    }


@dataclass(frozen=True)
class Vocabulary:
    metadata: Callable[[int], dict[str, object]]  # by size; the keys go under tokenizer.ggml
    n_added: int  # tokens that the tokenizer puts before any text


VOCABULARIES = {"spm": Vocabulary(sentencepiece, 2), "bpe": Vocabulary(byte_pairs, 0)}
