"""The keys of a Spec."""

from .spec import ARCHITECTURES, Spec
from .vocabulary import VOCABULARIES


def hybrid_metadata(spec: Spec) -> dict[str, object]:
    n_pairs = spec.rope_size // 2
    return {
        ".rope.dimension_count": spec.rope_size,
        # The pairs are dealt in turn to an image's time, height and width. In text all are equal.
        ".rope.dimension_sections": [(n_pairs + 2) // 3, (n_pairs + 1) // 3, n_pairs // 3, 0],
        ".ssm.conv_kernel": spec.n_taps,
        ".ssm.state_size": spec.delta_head,
        ".ssm.group_count": spec.n_key_heads,
        ".ssm.time_step_rank": spec.n_value_heads,
        ".ssm.inner_size": spec.n_value_heads * spec.delta_head,
        ".full_attention_interval": spec.attention_interval,
    }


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
        keys[".feed_forward_length"] = None if arch.hybrid else spec.dense_width
    if arch.plain_shared_experts:
        keys[".expert_shared_count"] = spec.n_shared
    if arch.leading_dense:
        keys[".leading_dense_block_count"] = spec.n_dense
        keys[".feed_forward_length"] = spec.dense_width
    if arch.hybrid:
        keys |= hybrid_metadata(spec)
    if arch.mtp:
        keys[".nextn_predict_layers"] = 1 if spec.mtp else None
    if arch.window:
        keys[".attention.sliding_window"] = spec.window
    for key, value in VOCABULARIES[spec.vocabulary_name].metadata(spec.n_vocab).items():
        keys[f"tokenizer.ggml.{key}"] = value
    return {
        spec.arch + key if key.startswith(".") else key: value
        for key, value in (keys | arch.metadata | spec.metadata).items()
        if value is not None
    }
