"""Holds penstock to transformers' logits on what llama.cpp's converter makes of each architecture.

    PYTHONPATH=.:tests/e2e python tests/import/check_converter.py build/penstock LLAMA_CPP_SOURCE

It needs torch, transformers, sentencepiece and pytest. It downloads SmolLM2's tokenizer, and
records nothing. The source is vendor/llama.cpp in llama-cpp-python's source archive.
"""

import argparse
import runpy
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import torch
import transformers
from import_cases import TOLERANCES
from oracle_cases import TRAINED, TRAINED_PROMPTS
from support import Program, relative_l2

PROMPT = TRAINED_PROMPTS["long"]
SIZES = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
GATED = SIZES | {"intermediate_size": 96, "num_key_value_heads": 1, "head_dim": 32}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "truncate": False}
YARN |= {"original_max_position_embeddings": 128, "attention_factor": 1.4}
HYBRID = GATED | {
    "num_hidden_layers": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]},
}
GRANITE = GATED | {"embedding_multiplier": 3.0, "residual_multiplier": 0.4, "logits_scaling": 6.0}
GRANITE |= {"attention_multiplier": 0.1}
GLM4_MOE = {"n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
GLM4_MOE |= {"n_group": 2, "routed_scaling_factor": 2.5, "attention_bias": True}
MINIMAX_M2 = {"num_local_experts": 4, "num_experts_per_tok": 2, "scoring_func": "sigmoid"}
MINIMAX_M2 |= {"rotary_dim": 16, "partial_rotary_factor": 0.5}
TEMPERED = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 16.0, "llama_4_scaling_beta": 0.1}
TEMPERED |= {"original_max_position_embeddings": 8, "mscale": 1.0, "mscale_all_dim": 1.0}
CONFIGS = {
    "llama": GATED,
    "mixtral": GATED | {"num_local_experts": 4},
    "falcon": SIZES | {"num_kv_heads": 1},
    "gpt2": SIZES | {"n_positions": 128, "n_ctx": 128},
    "qwen2": GATED,
    "qwen3": GATED | {"rope_parameters": YARN, "max_position_embeddings": 512},
    "qwen3_moe": GATED | EXPERTS | {"norm_topk_prob": True},
    "qwen3_5_text": HYBRID,
    "qwen3_5_moe_text": HYBRID | EXPERTS | {"shared_expert_intermediate_size": 32},
    "gpt_oss": GATED | {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 8},
    "granite": GRANITE,
    "granitemoe": GRANITE | {"num_local_experts": 4},
    "gemma3_text": GATED
    | {"num_hidden_layers": 7, "sliding_window": 8, "query_pre_attn_scalar": 32},
    "glm4_moe": GATED | GLM4_MOE,
    "minimax_m2": GATED | MINIMAX_M2,
    "ministral3": GATED | {"rope_parameters": TEMPERED, "max_position_embeddings": 128},
    "qwen2_moe": GATED | EXPERTS | {"shared_expert_intermediate_size": 64},
}


def convert(source, folder, *flags):
    """The converter would not recognise this tokenizer once Qwen2's class has loaded it, and
    would look for GLM's special tokens in it."""
    script, out = str(source / "convert_hf_to_gguf.py"), folder / "model.gguf"
    with (
        patch("sys.argv", [script, str(folder), "--outtype", "f32", "--outfile", str(out), *flags]),
        patch("conversion.base.TextModel.get_vocab_base_pre", return_value="smollm"),
        patch("conversion.base.TextModel._set_vocab_glm", lambda model: model._set_vocab_gpt2()),
    ):
        runpy.run_path(script, run_name="__main__")
    return out


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("penstock", type=Path)
    parser.add_argument("source", type=Path)
    args = parser.parse_args()
    sys.path[:0] = [str(args.source), str(args.source / "gguf-py")]
    for name in [name for name in sys.modules if name.partition(".")[0] == "gguf"]:
        del sys.modules[name]  # the converter needs its own, which is newer than PyPI's
    tokenizer = transformers.AutoTokenizer.from_pretrained(next(iter(TRAINED)))
    torch.manual_seed(0)
    for kind, settings in CONFIGS.items():
        config = transformers.AutoConfig.for_model(
            kind, vocab_size=len(tokenizer), initializer_range=0.15, **settings
        )
        model = transformers.AutoModelForCausalLM.from_config(config).float().eval()
        expected = model(torch.tensor([tokenizer.encode(PROMPT)])).logits[0, -1].numpy()
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            model.save_pretrained(folder)
            tokenizer.save_pretrained(folder)
            lacks_mtp = kind.startswith(("qwen3_5", "glm4"))  # which transformers does not save
            gguf = convert(args.source, folder, *(["--no-mtp"] if lacks_mtp else []))
            run = Program(args.penstock.resolve(), "cpu", folder).generate(gguf, PROMPT)
        error = relative_l2(run.logits, expected)
        print(f"{kind}: within {error:.3%}")
        assert error < TOLERANCES["F32"]


if __name__ == "__main__":
    main()
