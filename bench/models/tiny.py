"""A small F16 model of each architecture, with every kind of block that it has."""

from dataclasses import replace

from .architectures import ARCHITECTURES
from .spec import Spec

# llama.cpp rounds the ends of YaRN's ramp outwards, and gpt-oss as published does not. With these
# they are 8.0002 and 17.9993 for heads of 64, so that it makes no difference.
WHOLE_RAMP: dict[str, object] = {
    ".rope.freq_base": 65600.0,
    ".rope.scaling.original_context_length": 3218,
}
# mistral3's queries grow with each multiple of this that their position has passed.
SHORT_ORIGINAL: dict[str, object] = {".rope.scaling.original_context_length": 16}
# The published caps would hardly bend a random model's logits.
LOW_CAP: dict[str, object] = {".final_logit_softcapping": 5.0}
GROUPS: dict[str, object] = {".expert_group_count": 4, ".expert_group_used_count": 2}


def tiny(arch: str) -> Spec:
    spec = Spec(arch=arch, n_layers=4, context=4096)
    if ARCHITECTURES[arch].sparse:
        return replace(spec, ffn_width=256, n_experts=8, n_used=2)
    return spec


TINY_SHAPES = {f"tiny-{arch}": tiny(arch) for arch in ARCHITECTURES} | {
    "tiny-falcon": replace(tiny("falcon"), second_norm=True),
    "tiny-gpt-oss": replace(tiny("gpt-oss"), metadata=WHOLE_RAMP),
    "tiny-gemma3": replace(tiny("gemma3"), n_layers=7, tied=True),
    "tiny-glm4moe": replace(
        tiny("glm4moe"), head_norms=True, mtp=True, mtp_vocabulary=True, metadata=GROUPS
    ),
    "tiny-mistral3": replace(tiny("mistral3"), metadata=SHORT_ORIGINAL),
    "tiny-qwen4exp": replace(tiny("qwen4exp"), ngram_layer=2, merged=True, mtp=True),
    "tiny-gemma4": replace(
        tiny("gemma4"),
        global_head=512,
        ffn_width=256,
        n_experts=8,
        n_used=2,
        fused_gate_up=True,
        tied=True,
        metadata=LOW_CAP,
    ),
    "tiny-deepseek2": replace(tiny("deepseek2"), mtp=True, mtp_vocabulary=True, metadata=GROUPS),
    "tiny-qwen3next": replace(tiny("qwen3next"), mtp=True),
    "tiny-muse-glimmer": replace(tiny("muse-glimmer"), attention_interval=4, metadata=LOW_CAP),
}
