"""The keys of a Spec."""

import numpy as np

from .architectures import ARCHITECTURES
from .spec import Spec
from .values import random_bytes
from .vocabulary import VOCABULARIES


def hybrid_metadata(spec: Spec) -> dict[str, object]:
    n_pairs = spec.rope_size // 2
    # The pairs are dealt in turn to an image's time, height and width. In text all are equal.
    sections = [(n_pairs + 2) // 3, (n_pairs + 1) // 3, n_pairs // 3, 0]
    return {
        ".rope.dimension_count": spec.rope_size,
        ".rope.dimension_sections": sections if ARCHITECTURES[spec.arch].sections else None,
        ".ssm.conv_kernel": spec.n_taps,
        ".ssm.state_size": spec.delta_head,
        ".ssm.group_count": spec.n_key_heads,
        ".ssm.time_step_rank": spec.n_value_heads,
        ".ssm.inner_size": spec.n_value_heads * spec.delta_head,
        ".full_attention_interval": spec.attention_interval,
    }


def indexer_metadata(spec: Spec) -> dict[str, object]:
    is_delta = [spec.is_delta(layer) for layer in range(spec.n_layers + spec.mtp)]
    return {
        ".attention.recurrent_layers": is_delta,
        ".attention.indexer.head_count": spec.n_index_heads,
        ".attention.indexer.key_length": spec.index_head,
        ".attention.indexer.top_k": spec.n_picked,
        ".attention.compress_ratios": [0 if each else spec.index_ratio for each in is_delta],
    }


def ngram_metadata(spec: Spec) -> dict[str, object]:
    n_rows = np.array(spec.ngram_head_rows, np.uint64)
    # Odd numbers whose product with any token's id fits a signed 64-bit integer.
    words = next(random_bytes(f"{spec.seed} multipliers", spec.ngram_size, 8)).view("<u8")
    multipliers = np.array(
        [int(w) % (2**63 // spec.n_vocab - 1) | 1 for w in words.flat], np.uint64
    )
    return {
        ".ple.layers": [spec.ngram_layer],
        ".ple.ngram_size": spec.ngram_size,
        ".ple.heads_per_ngram": spec.heads_per_ngram,
        ".ple.conv_kernel": spec.n_taps,
        ".ple.eos_token_id": spec.ngram_eos,
        ".embedding_length_per_layer_input": spec.width // spec.n_ngram_heads,
        ".ple.layer_multipliers": multipliers,
        ".ple.head_offsets": n_rows.cumsum() - n_rows,
        ".ple.head_vocab_sizes": n_rows,
    }


def latent_metadata(spec: Spec) -> dict[str, object]:
    """The usual keys describe the cache: one head, whose value is the start of its key."""
    return {
        ".attention.head_count_kv": 1,
        ".attention.key_length": spec.latent + spec.rope_head,
        ".attention.value_length": spec.latent,
        ".attention.q_lora_rank": spec.query_rank or None,
        ".attention.kv_lora_rank": spec.latent,
        ".attention.key_length_mla": spec.head,
        ".attention.value_length_mla": spec.value_head,
    }


def global_head_metadata(spec: Spec) -> dict[str, object]:
    kv_heads = [
        spec.n_global_kv_heads if spec.is_global(layer) else spec.kv_heads
        for layer in range(spec.n_layers)
    ]
    keys: dict[str, object] = {".attention.head_count_kv": kv_heads}
    for key in (".attention.key_length", ".attention.value_length", ".rope.dimension_count"):
        keys |= {key: spec.global_head, f"{key}_swa": spec.head}
    return keys


def size_metadata(spec: Spec) -> dict[str, object]:
    sizes = {
        ".attention.key_length": spec.head,
        ".attention.value_length": spec.head,
        ".expert_feed_forward_length": spec.ffn_width,
        ".rope.dimension_count": spec.rope_size,
        ".vocab_size": spec.n_vocab,
    }
    return {key: sizes[key] for key in ARCHITECTURES[spec.arch].size_keys}


def list_metadata(spec: Spec) -> dict[str, object]:
    arch = ARCHITECTURES[spec.arch]
    keys: dict[str, object] = {
        "general.architecture": spec.arch,
        "general.name": f"random {spec.arch} {spec.type}",
        ".context_length": spec.context,
        ".embedding_length": spec.width,
        ".block_count": spec.n_layers + spec.mtp,
        ".feed_forward_length": spec.ffn_width,
        ".attention.head_count": spec.n_heads,
        ".attention.head_count_kv": spec.kv_heads,
        ".attention.key_length": spec.head_size,
        ".attention.value_length": spec.head_size,
        f".attention.layer_norm_{'' if arch.layer_norm else 'rms_'}epsilon": 1e-5,
    }
    if spec.n_experts:
        keys |= {".expert_count": spec.n_experts, ".expert_used_count": spec.n_used}
    keys |= size_metadata(spec)
    if spec.arch == "qwen3moe":
        keys[".feed_forward_length"] = spec.ffn_width * spec.n_used  # as in Qwen's files
    if arch.shared_expert:
        keys[".expert_shared_feed_forward_length"] = spec.shared_width
        keys[".feed_forward_length"] = None if arch.sections else spec.dense_width
    if arch.plain_shared_experts:
        keys[".expert_shared_count"] = spec.n_shared
    if arch.leading_dense:
        keys[".leading_dense_block_count"] = spec.n_dense
        keys[".feed_forward_length"] = spec.dense_width
    if arch.parallel_ffn and spec.n_experts:
        keys[".feed_forward_length"] = spec.dense_width
        keys[".expert_feed_forward_length"] = spec.ffn_width
    if arch.hybrid:
        keys |= hybrid_metadata(spec)
    if arch.streams:
        keys[".hyper_connection.count"] = spec.n_streams
        keys[".hyper_connection.low_rank"] = spec.stream_rank
    if arch.indexer:
        keys |= indexer_metadata(spec)
    if spec.has_table:
        keys |= ngram_metadata(spec)
    if arch.latent:
        keys |= latent_metadata(spec)
    if arch.global_heads:
        keys |= global_head_metadata(spec)
    if arch.mtp:
        keys[".nextn_predict_layers"] = 1 if spec.mtp else None
    if arch.window:
        keys[".attention.sliding_window"] = spec.window
    if arch.lists_windows:
        pattern = [not spec.is_global(layer) for layer in range(spec.n_layers)]
        keys[".attention.sliding_window_pattern"] = pattern
    for key, value in VOCABULARIES[spec.vocabulary_name].metadata(spec.n_vocab).items():
        keys[f"tokenizer.ggml.{key}"] = value
    return {
        spec.arch + key if key.startswith(".") else key: value
        for key, value in (keys | arch.metadata | spec.metadata).items()
        if value is not None
    }
