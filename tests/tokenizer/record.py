"""Record where llama.cpp cuts words, for every pre-tokenizer that penstock names.

    python tests/tokenizer/record.py LLAMA_TOKENIZE > tests/tokenizer/words.json

It needs the gguf package. The file was last recorded with llama.cpp b9222. llama.cpp does not show
its words, so it gets a vocabulary in which any part of a text merges into one token: each token
that comes back is then one word. A further argument asks for more random texts.
"""

import json
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf

TABLE = Path(__file__).parents[2] / "src/tokenizer/pre_table.c"
BOS, SEPARATOR, UNMERGED = "<|bos|>", "<|next|>", "zqj"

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


def spell(text):
    hidden = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    return "".join(chr(256 + hidden.index(b) if b in hidden else b) for b in text.encode())


def vocabulary(texts):
    """Bytes merge into characters first, and then any two neighbours can merge."""
    tokens = {spell(c): None for c in UNMERGED}
    merges = {}
    for character in map(spell, sorted(set("".join(texts)))):
        tokens.update(dict.fromkeys(character))
        for n in range(1, len(character)):
            merges[f"{character[:n]} {character[n]}"] = tokens[character[: n + 1]] = None
    for text in texts:
        characters = [spell(c) for c in text]
        for end in range(len(text) + 1):
            for start in range(end):
                for middle in range(start + 1, end):
                    left, right = "".join(characters[start:middle]), "".join(characters[middle:end])
                    merges[f"{left} {right}"] = tokens[left + right] = None
    return [BOS, SEPARATOR, UNMERGED, *tokens], list(merges)


def record(program, model, name, texts, tokens, merges):
    writer = gguf.GGUFWriter(model, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(name)
    writer.add_token_list(tokens)
    writer.add_token_types([3, 3] + [1] * (len(tokens) - 2))
    writer.add_token_merges(merges)
    writer.add_bos_token_id(0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()

    prompt = SEPARATOR.join([UNMERGED, *texts]).encode()
    command = [program, "-m", model, "--stdin", "--ids", "--no-escape", "--log-disable"]
    ids = json.loads(subprocess.run(command, input=prompt, capture_output=True, check=True).stdout)
    lengths = " ".join(str(len(tokens[i])) if i > 1 else "|" for i in ids if i != 0)
    words = [part.strip() for part in lengths.split("|")]
    return {"adds_bos": ids[0] == 0, "whole_words": words[0] == "3", "word_bytes": words[1:]}


def main(program, n_random="24"):
    rng = random.Random(1)
    texts = TEXTS + ["".join(rng.choices(PARTS, k=12)) for _ in range(int(n_random))]
    tokens, merges = vocabulary(texts)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "vocabulary.gguf"
        for names in re.findall(r'\.names = "(.*?)"', TABLE.read_text()):
            first, *others = (
                record(program, model, n, texts, tokens, merges) for n in names.split()
            )
            if any(other != first for other in others):
                sys.exit(f"llama.cpp does not treat these alike: {names}")
            rows.append(json.dumps({"names": names.split(), **first}))
    print('{"texts": ' + json.dumps(texts) + ',\n"rows": [\n' + ",\n".join(rows) + "\n]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
