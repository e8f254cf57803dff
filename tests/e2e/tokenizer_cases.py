# ruff: noqa: RUF001
"""The texts and checkpoints whose ids are in tests/fixtures/tokenizers.npz.

After a change here, run tests/fixtures/record_tokenizers.py again.
"""

from import_cases import CASES
from import_tokenizers import O200K, added_token, byte_level, split

from bench.models import Spec
from bench.models.files import write_header

SCRIPTS = {
    "Latin": "IT'S Élodie's turbineHall: 1234567 m³/s, naïve ÉCOLE. <s>Straße</s>\n\n",
    "Vietnamese": "Nước chảy qua đường ống xuống tuabin.",
    "Cyrillic": "Вода течёт по трубам на ГЭС «СаяноШушенская».",
    "Greek": "Το νερό κινεί τους στροβίλους της ΔΕΗ.",
    "Arabic": "يَتَدَفَّقُ الماءُ إلى ٣ توربينات، ثم يعود.",
    "Hebrew": "הַמַּיִם זורמים אל הטורבינות.",
    "Hindi": "पानी लंबी नलियों से टर्बाइनों पर गिरता है और बिजली बनती है।",
    "Bengali": "জল পাইপের মধ্য দিয়ে নেমে বিদ্যুৎ তৈরি করে।",
    "Tamil": "தண்ணீர் குழாய்கள் வழியாகப் பாய்ந்து மின்சாரம் தருகிறது.",
    "Thai": "น้ำไหลผ่านท่อลงสู่กังหันเพื่อผลิตไฟฟ้า",
    "Chinese": "水流经钢管，推动２台涡轮机。\u3000发电！",
    "Japanese": "水が鉄管を通ってタービンを回します。",
    "Korean": "물이 관을 따라 터빈으로 떨어집니다.",
    "decomposed": "Cafe\u0301 Vie\u0302\u0323t \u1106\u116e\u11af か\u3099 \u212b \u0958",
    "symbols": "👩🏽\u200d🔧 ❤\ufe0f x+=~y; // ½\r\n\t a\u00a0b  ",
}

# Each vocabulary is cut down to the tokens that occur in those texts.
VOCABULARIES = [
    "llama-bpe",
    "llama4",
    "tekken",
    "qwen2",
    "qwen35",
    "smollm",
    "gpt-2",
    "falcon",
    "mistral",
    "granite",
    "deepseek-v3",
]

AROUND_ADDED = [
    "the water",
    " the water",
    "the<|end|>water <tool> falls",
    "<|end|> the \u2003\n<tool>\u00a0 water <|end|>\t<tool>  ",
    "<tool> é<tool> <tool>1 _<tool> (<tool>) 🌊<tool>",
]


def write_vocabulary(path, **keys):
    keys = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    write_header(path, Spec(), {"general.architecture": "llama"} | keys, [])
    return path


def with_metaspace(scheme):
    checkpoint = CASES["mistral"].build()
    step = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}
    checkpoint.files["tokenizer.json"] |= {"normalizer": None, "pre_tokenizer": step}
    return checkpoint


def as_gemma():
    """No space is put first, and a run of spaces is an added token."""
    checkpoint = CASES["mistral"].build()
    file, space = checkpoint.files["tokenizer.json"], {"pattern": {"String": " "}}
    file["normalizer"] = {"type": "Replace", "content": "▁"} | space
    file["pre_tokenizer"] = split("") | space | {"behavior": "MergedWithPrevious"}
    file["added_tokens"].append(added_token(file["model"]["vocab"]["▁▁"], "▁▁", special=False))
    return checkpoint


def as_minimax():
    checkpoint = CASES["qwen2"].build()
    steps = [split(O200K) | {"behavior": "Removed", "invert": True}, byte_level(False)]
    checkpoint.files["tokenizer.json"]["pre_tokenizer"]["pretokenizers"] = steps
    return checkpoint


def with_flags(name, **contents):
    checkpoint = CASES[name].build()
    for token in checkpoint.files["tokenizer.json"]["added_tokens"]:
        token |= {flag: token["content"] == content for flag, content in contents.items()}
    return checkpoint


CHECKPOINTS = {
    "Metaspace first": lambda: with_metaspace("first"),
    "Metaspace always": lambda: with_metaspace("always"),
    "Metaspace never": lambda: with_metaspace("never"),
    "Gemma's steps": as_gemma,
    "MiniMax's steps": as_minimax,
    "single_word": lambda: with_flags("llama3", single_word="<tool>"),
    "stripping, byte-level": lambda: with_flags("llama3", lstrip="<tool>", rstrip="<tool>"),
    "stripping, SentencePiece": lambda: with_flags("mistral", lstrip="<tool>", rstrip="<|end|>"),
}
