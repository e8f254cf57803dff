"""Records where each pre-tokenizer that penstock names cuts words.

    PYTHONPATH=.:tests/e2e:tests/fixtures python tests/tokenizer/record.py \
        > tests/tokenizer/words.json

It needs the packages tokenizers<1, gguf and llama-cpp-python. tokenizers cuts the words, by the
steps that each model publishes. llama.cpp says which names add a BOS, and take a word that is a
token without merging. An argument asks for more random texts.
"""

import json
import random
import re
import sys
import tempfile
from pathlib import Path

import llama_oracle
from import_tokenizers import O200K, PRE_TOKENIZERS, QWEN35, SPACES, WORDS, byte_level, split
from tokenizer_cases import SCRIPTS, write_vocabulary
from tokenizers import Tokenizer

TABLE = Path(__file__).parents[2] / "src/text/tokenizer/pre_table.c"

TEXTS = [
    "He's I'LL we'Ve x'\u017f 'd'rE",
    "camelCaseHTTPUrl \u00c9t\u00e9\u00c9A don't",
    "1 12 1234 1234567 a1 \u0663\u0664\u0665\u0666\u00bd",
    "a  b   \n\n  c\r\n\t\td \n  ",
    "x+=`y`~z; a|b^$ </p>\n/\n",
    "(\u4e2d\u6587)\u3002\u304b\u306a\u30ab \ud55c\uae00\uff01\u3000\u3000\u4e00",
    "\u0928\u092e\u0938\u094d\u0924\u0947\u0964 e\u0301e \u0e19\u0e49\u0e33 \u0645\u060c\u0627",
    "a\u00a0\u00a0b\u180e\u180ec\u0085\u0085\u2003\u2028d\x1c\x1ce\x0b\x0b!",
    "\U0001f30a\u200d\u2642\ufe0f \U0001d400b \u201cq\u201d\u2026 \u10d0\u1c90 ~~a ~\u00e9",
]
PARTS = [
    *"aZs'/.,~`$(|-_\n\r\t\x00\x7f",
    *"\u00e9\u00c9\u01c5\u02b0\u0301\u0416\u05d0\u0663\u00b2\u2167\u0915\u093f\u4e2d\u3042\ud55c",
    *"\u00a0\u2009\u3000\u200b\u20ac\u2019\u3001\uff0c\ue000\U0001f600\U00020000",
    *[" "] * 8,
    *["  ", "'ll", "'T", "7", "42", "2024", "the", "Up", "ABC"],
]


def splits(*patterns):
    return [*map(split, patterns), byte_level(False)]


def cased_letters():
    """deepseek-llm lists them, as pre_table.c does."""
    lines = re.search(r"define DEEPSEEK_LETTERS(.*?)\n\n", TABLE.read_text(), re.S)[1]
    return "".join(re.findall('"(.*)"', lines)).replace("\\\\", "\\")


GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
BLOOM = " ?[^(\\s|.,!?\u2026\u3002\uff0c\u3001\u0964\u06d4\u060c)]+"
ASIAN = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
UPPER, LOWER = (
    rf"[{cased}\p{{Lm}}\p{{Lo}}\p{{M}}&&[^\p{{Han}}]]" for cased in (r"\p{Lu}\p{Lt}", r"\p{Ll}")
)
KIMI = (
    rf"\p{{Han}}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    rf"|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
)
# By the first name of each row.
STEPS = PRE_TOKENIZERS | {
    "default": splits(r"[\p{P}\$\+<=>\^~\|]+", GPT2, r"\p{N}+", "[0-9][0-9][0-9]"),
    # Its Digits step sees bytes, and cuts within characters, where no merge of its own crosses.
    "falcon": [step for step in PRE_TOKENIZERS["falcon"] if step["type"] != "Digits"],
    "starcoder": PRE_TOKENIZERS["smollm"],
    **dict.fromkeys(["llama3", "glm4", "dbrx"], PRE_TOKENIZERS["llama-bpe"]),
    "stablelm2": PRE_TOKENIZERS["qwen2"],
    "qwen35": splits(QWEN35),
    "seed-coder": splits(WORDS + r"\p{N}{1}| ?[^\s\p{L}\p{N}\r\n]+" + SPACES),
    **dict.fromkeys(["gpt-4o", "kanana2"], splits(O200K)),
    "kimi-k2": splits(KIMI),
    "bloom": splits(BLOOM),
    "viking": splits(BLOOM, r"\p{N}"),
    "deepseek-coder": splits("[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", ASIAN, r"\p{N}"),
    "deepseek-llm": splits(
        "[\r\n]",
        rf"\s?[{cased_letters()}]+",
        "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+",
        r"\s+$",
        ASIAN,
        r"\p{N}+",
    ),
    "deepseek-v3": splits(
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*"
        + SPACES,
    ),
}
# tiktoken is these models' own tokenizer. It takes whole words, though llama.cpp does not.
TIKTOKEN = ("gpt-4o", "llama4", "kimi-k2")


def word_bytes(steps, texts):
    description = {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "model": {"type": "BPE", "vocab": {}, "merges": []},
    }
    cut = Tokenizer.from_str(json.dumps(description)).pre_tokenizer.pre_tokenize_str
    return [" ".join(str(len(word)) for word, _ in cut(text)) for text in texts]


def customs(name, path):
    keys = {"tokens": ["<|bos|>", "ab", "a", "b", "c", "cc"], "merges": ["c c"], "bos_token_id": 0}
    ids = llama_oracle.tokenize(write_vocabulary(path, model="gpt2", pre=name, **keys), "ab")
    return {"adds_bos": ids[0] == 0, "whole_words": ids[-1] == 1 or name in TIKTOKEN}


def main(n_random="24"):
    rng = random.Random(1)
    texts = TEXTS + list(SCRIPTS.values())
    texts += ["".join(rng.choices(PARTS, k=12)) for _ in range(int(n_random))]
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for names in map(str.split, re.findall(r'\.names = "(.*?)"', TABLE.read_text())):
            first, *others = (customs(name, Path(folder, "vocabulary.gguf")) for name in names)
            if any(other != first for other in others):
                sys.exit(f"llama.cpp does not treat these alike: {names}")
            words = word_bytes(STEPS[names[0]], texts)
            rows.append(json.dumps({"names": names, **first, "word_bytes": words}))
    print('{"texts": ' + json.dumps(texts) + ',\n"rows": [\n' + ",\n".join(rows) + "\n]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
