"""The keys of a Spec."""

from .spec import ARCHITECTURES, Spec
from .vocabulary import VOCABULARIES


def list_metadata(spec: Spec) -> dict[str, object]:
    arch = ARCHITECTURES[spec.arch]
    keys: dict[str, object] = {
        "general.architecture": spec.arch,
        "general.name": f"random {spec.arch} {spec.type}",
        ".context_length": spec.context,
        ".embedding_length": spec.width,
        ".block_count": spec.n_layers,
        ".feed_forward_length": spec.ffn_width,
        ".attention.head_count": spec.n_heads,
        ".attention.head_count_kv": spec.kv_heads,
        ".attention.key_length": spec.head_size,
        ".attention.value_length": spec.head_size,
        f".attention.layer_norm_{'' if arch.layer_norm else 'rms_'}epsilon": 1e-5,
    }
    if spec.n_experts:
        keys |= {".expert_count": spec.n_experts, ".expert_used_count": spec.n_used}
    if arch.sparse:
        keys[".expert_feed_forward_length"] = spec.ffn_width
        keys[".feed_forward_length"] = spec.ffn_width * spec.n_used  # as in Qwen's files
    for key, value in VOCABULARIES[spec.vocabulary_name].metadata(spec.n_vocab).items():
        keys[f"tokenizer.ggml.{key}"] = value
    return {
        spec.arch + key if key.startswith(".") else key: value
        for key, value in (keys | spec.metadata).items()
        if value is not None
    }
