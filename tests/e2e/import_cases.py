"""Tiny Hugging Face checkpoints, the same on every machine.

tests/import/record.py stores what transformers makes of each one in CASES.
"""

import json
import struct
import zlib
from dataclasses import dataclass, field
from math import prod

import numpy as np
from import_tokenizers import PRE_TOKENIZERS, byte_level_files, sentencepiece_files

N_VOCAB = 448  # more than any tokenizer here has, so that padding is needed
PROMPT = "In the hall the water turns a wheel at 428 rpm, and the wheel drives a long steel shaft."
ITEM_BYTES = {"F32": 4, "F16": 2, "BF16": 2}
PROJECTIONS = ("gate_proj", "up_proj", "down_proj")
# The module of a layer's experts, their matrices, and the keys of their number and their width.
MIXTURES = {
    "mixtral": ("block_sparse_moe", ("w1", "w3", "w2"), "num_local_experts", "intermediate_size"),
    "qwen3_moe": ("mlp", PROJECTIONS, "num_experts", "moe_intermediate_size"),
}


def module(name, *shape, bias=None):
    return {f"{name}.weight": shape} | ({f"{name}.bias": (bias,)} if bias else {})


def ffn_shapes(at, names, width, ffn, biased=False):
    shapes = {}
    for name, shape in zip(names, ((ffn, width), (ffn, width), (width, ffn)), strict=True):
        shapes |= module(at + name, *shape, bias=biased and shape[0])
    return shapes


def mixture_shapes(at, c):
    block, names, count_key, width_key = MIXTURES[c["model_type"]]
    shapes = module(f"{at}{block}.gate", c[count_key], c["hidden_size"])
    for expert in range(c[count_key]):
        shapes |= ffn_shapes(
            f"{at}{block}.experts.{expert}.", names, c["hidden_size"], c[width_key]
        )
    return shapes


def granite_expert_shapes(at, c):
    """Each expert's gate is the first half of its input_linear."""
    n, width, ffn = c["num_local_experts"], c["hidden_size"], c["intermediate_size"]
    shapes = module(at + "router.layer", n, width) | module(at + "output_linear", n, width, ffn)
    return shapes | module(at + "input_linear", n, 2 * ffn, width)


def llama_shapes(c):
    width, ffn, kind = c["hidden_size"], c["intermediate_size"], c["model_type"]
    head = c.get("head_dim", width // c["num_attention_heads"])
    q, kv = head * c["num_attention_heads"], head * c["num_key_value_heads"]
    biased, ffn_biased = c.get("attention_bias"), c.get("mlp_bias")
    shapes = module("model.embed_tokens", c["vocab_size"], width) | module("model.norm", width)
    for at in (f"model.layers.{i}." for i in range(c["num_hidden_layers"])):
        shapes |= module(at + "input_layernorm", width)
        shapes |= module(at + "post_attention_layernorm", width)
        for name, n in (("q", q), ("k", kv), ("v", kv)):
            bias = (biased or kind == "qwen2") and n
            shapes |= module(f"{at}self_attn.{name}_proj", n, width, bias=bias)
            if kind.startswith("qwen3") and name != "v":
                shapes |= module(f"{at}self_attn.{name}_norm", head)
        shapes |= module(at + "self_attn.o_proj", width, q, bias=biased and width)
        if kind in MIXTURES:
            shapes |= mixture_shapes(at, c)
        elif kind == "granitemoe":
            shapes |= granite_expert_shapes(at + "block_sparse_moe.", c)
        else:
            shapes |= ffn_shapes(at + "mlp.", PROJECTIONS, width, ffn, ffn_biased)
    return shapes


def falcon_shapes(c):
    width, heads, newer = c["hidden_size"], c["num_attention_heads"], c["new_decoder_architecture"]
    kv_heads = c["num_kv_heads"] if newer else 1 if c["multi_query"] else heads
    two_norms = newer and c.get("num_ln_in_parallel_attn") != 1
    shapes = module("transformer.word_embeddings", c["vocab_size"], width)
    for at in (f"transformer.h.{i}." for i in range(c["num_hidden_layers"])):
        for name in ("ln_attn", "ln_mlp") if two_norms else ("input_layernorm",):
            shapes |= module(at + name, width, bias=width)
        qkv = width // heads * (heads + 2 * kv_heads)
        shapes |= module(at + "self_attention.query_key_value", qkv, width)
        shapes |= module(at + "self_attention.dense", width, width)
        shapes |= module(at + "mlp.dense_h_to_4h", 4 * width, width)
        shapes |= module(at + "mlp.dense_4h_to_h", width, 4 * width)
    return shapes | module("transformer.ln_f", width, bias=width)


def gpt2_shapes(c):
    width = c["n_embd"]
    ffn = c["n_inner"] or 4 * width
    shapes = module("transformer.wte", c["vocab_size"], width)
    shapes |= module("transformer.wpe", c["n_positions"], width)
    for at in (f"transformer.h.{i}." for i in range(c["n_layer"])):
        shapes |= module(at + "ln_1", width, bias=width) | module(at + "ln_2", width, bias=width)
        shapes |= module(at + "attn.c_attn", width, 3 * width, bias=3 * width)
        shapes |= module(at + "attn.c_proj", width, width, bias=width)
        shapes |= module(at + "mlp.c_fc", width, ffn, bias=ffn)
        shapes |= module(at + "mlp.c_proj", ffn, width, bias=width)
    return shapes | module("transformer.ln_f", width, bias=width)


def random_values(name, shape):
    stream = np.random.RandomState(zlib.crc32(name.encode()))  # numpy never changes this one
    values = stream.uniform(-1, 1, shape)
    if len(shape) > 1:
        return (values * np.sqrt(3 / shape[-1])).astype(np.float32)
    return (values / 2 + name.endswith("weight")).astype(np.float32)


def encode(values, dtype):
    if dtype == "BF16":
        return (values.view(np.uint32) >> 16).astype("<u2").tobytes()
    return values.astype(f"<f{ITEM_BYTES[dtype]}").tobytes()


@dataclass
class Tensor:
    dtype: str
    shape: tuple
    data: bytes | None  # None leaves a hole in the file: zeros that cost nothing

    def size(self):
        return prod(self.shape) * ITEM_BYTES[self.dtype] if self.data is None else len(self.data)


def write_safetensors(path, tensors, misalign=0):
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, tensor in tensors.items():
        extent = [end, end := end + tensor.size()]
        header[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": extent}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8 + misalign)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for tensor in tensors.values():
            if tensor.data is None:
                file.seek(tensor.size(), 1)
            else:
                file.write(tensor.data)
        file.truncate()


@dataclass
class Checkpoint:
    """Change it freely before writing it."""

    files: dict  # bytes, or what to write as JSON
    tensors: dict
    n_shards: int = 1
    misalign: int = 0

    @property
    def config(self):
        return self.files["config.json"]

    def write(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        files, places = dict(self.files), {}
        for i in range(self.n_shards):
            name = f"model-{i + 1:05}-of-{self.n_shards:05}.safetensors"
            share = dict(sorted(self.tensors.items())[i :: self.n_shards])
            path = folder / (name if self.n_shards > 1 else "model.safetensors")
            write_safetensors(path, share, self.misalign)
            places |= dict.fromkeys(share, name)
        if self.n_shards > 1:
            files["model.safetensors.index.json"] = {"metadata": {}, "weight_map": places}
        for name, content in files.items():
            if not isinstance(content, bytes):
                content = json.dumps(content, indent=2, ensure_ascii=False).encode()
            (folder / name).write_bytes(content)
        return folder


GRANITE_FUSED_NAMES = {
    "router.layer.weight": "router.weight",
    "input_linear.weight": "experts.gate_up_proj",
    "output_linear.weight": "experts.down_proj",
}


def fuse_experts(c):
    """As transformers 5 saves a mixture with save_original_format=False."""
    if c.config["model_type"] == "granitemoe":  # whose experts need only other names
        for old, new in GRANITE_FUSED_NAMES.items():
            c.tensors = {name.replace(old, new): tensor for name, tensor in c.tensors.items()}
        return
    block, names, count_key, _ = MIXTURES[c.config["model_type"]]
    n = c.config["num_local_experts"] = c.config.pop(count_key)
    for at in (f"model.layers.{i}." for i in range(c.config["num_hidden_layers"])):
        c.tensors[at + "mlp.gate.weight"] = c.tensors.pop(f"{at}{block}.gate.weight")
        for fused, sources in (("gate_up_proj", names[:2]), ("down_proj", names[2:])):
            keys = (f"{at}{block}.experts.{e}.{name}.weight" for e in range(n) for name in sources)
            parts = [c.tensors.pop(key) for key in keys]
            n_rows, n_columns = parts[0].shape
            shape = (n, len(sources) * n_rows, n_columns)
            data = parts[0].data and b"".join(part.data for part in parts)
            c.tensors[f"{at}mlp.experts.{fused}"] = Tensor(parts[0].dtype, shape, data)


LLAMA = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
    "hidden_act": "silu",
    "tie_word_embeddings": False,
}
FALCON = {"hidden_size": 96, "num_hidden_layers": 2, "num_attention_heads": 6, "num_kv_heads": 6}
FALCON |= {"multi_query": True, "new_decoder_architecture": False}
GPT2 = {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 128, "n_inner": None}
FAMILIES = {"falcon": (FALCON, falcon_shapes), "gpt2": (GPT2, gpt2_shapes)}


@dataclass
class Case:
    model_type: str
    tokenizer: str
    dtype: str
    settings: dict = field(default_factory=dict)

    def build(self, hollow=False, **settings):
        base, shapes_of = FAMILIES.get(self.model_type, (LLAMA, llama_shapes))
        config = {"model_type": self.model_type, "vocab_size": N_VOCAB} | base
        config = json.loads(json.dumps(config | self.settings | settings))
        shapes = shapes_of(config)
        if config.get("tie_word_embeddings") is False:
            shapes |= module("lm_head", config["vocab_size"], config["hidden_size"])
        tensors = {
            name: Tensor(
                self.dtype,
                shape,
                None if hollow else encode(random_values(name, shape), self.dtype),
            )
            for name, shape in shapes.items()
        }
        make = byte_level_files if self.tokenizer in PRE_TOKENIZERS else sentencepiece_files
        files = {"config.json": config} | make(self.tokenizer)
        return Checkpoint(files, tensors)


SHORT = {"original_max_position_embeddings": 32}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LINEAR = {"type": "linear", "factor": 4}
YARN = {"type": "yarn", "factor": 8.0} | SHORT
FALCON_40B = {"new_decoder_architecture": True, "num_kv_heads": 2}
MIXTRAL = {"num_local_experts": 4, "num_experts_per_tok": 2}
QWEN3_MOE = {"num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
QWEN3_MOE |= {"head_dim": 32, "decoder_sparse_step": 1, "mlp_only_layers": []}
GRANITE = {"embedding_multiplier": 3.0, "residual_multiplier": 0.4, "logits_scaling": 6.0}
GRANITE |= {"attention_multiplier": 0.125, "rope_theta": 1.5e6, "rope_scaling": None}
GRANITE_MOE = GRANITE | {"num_local_experts": 6, "num_experts_per_tok": 3, "intermediate_size": 32}
CASES = {
    "llama2": Case("llama", "spm-both", "F16", {"num_key_value_heads": 4}),
    "llama3": Case(
        "llama", "llama-bpe", "BF16", {"rope_theta": 500, "rope_scaling": LLAMA3 | SHORT}
    ),
    "llama-linear": Case("llama", "spm-model", "F32", {"rope_scaling": LINEAR}),
    "llama-biases": Case("llama", "gpt-2", "F32", {"attention_bias": True, "mlp_bias": True}),
    "smollm2": Case("llama", "smollm", "BF16", {"tie_word_embeddings": True}),
    "mistral": Case("mistral", "spm-json", "F16", {"sliding_window": 128}),
    "mistral-nemo": Case("mistral", "tekken", "F32", {"head_dim": 32, "sliding_window": None}),
    "mixtral": Case("mixtral", "spm-json", "F16", MIXTRAL),
    "falcon-7b": Case("falcon", "falcon", "BF16"),
    "falcon-40b": Case("falcon", "falcon", "F32", FALCON_40B),
    "falcon-11b": Case("falcon", "falcon", "F16", FALCON_40B | {"num_ln_in_parallel_attn": 1}),
    "falcon-multi-head": Case("falcon", "falcon", "F32", {"multi_query": False}),
    "qwen2": Case("qwen2", "qwen2", "F16", {"sliding_window": 8, "use_sliding_window": False}),
    "qwen2-yarn": Case("qwen2", "qwen2", "F32", {"rope_scaling": YARN}),
    "qwen3": Case("qwen3", "qwen2", "F32", {"head_dim": 32, "rope_theta": 1e6}),
    "qwen3-moe": Case("qwen3_moe", "qwen2", "BF16", QWEN3_MOE | {"norm_topk_prob": True}),
    "qwen3-moe-unscaled": Case("qwen3_moe", "qwen2", "F32", QWEN3_MOE),
    "gpt2": Case("gpt2", "gpt-2", "F32"),
    "gpt2-half": Case("gpt2", "gpt-2", "F16", {"n_inner": 96}),
    "granite": Case("granite", "gpt-2", "F16", GRANITE),
    # A config without the four factors means 1 for each, even for the attention's.
    "granite-plain": Case("granite", "gpt-2", "F32", {"attention_bias": True, "mlp_bias": True}),
    "granitemoe": Case("granitemoe", "gpt-2", "F32", GRANITE_MOE),
    "granitemoe-tied": Case(
        "granitemoe", "smollm", "BF16", GRANITE_MOE | {"tie_word_embeddings": True}
    ),
}
# penstock keeps KV in F16, and activations may be rounded to the type of the weights.
TOLERANCES = {"F32": 0.005, "F16": 0.005, "BF16": 0.02}
