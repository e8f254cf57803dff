"""A small F16 model of each architecture, with every kind of block that it has."""

from dataclasses import replace

from .spec import ARCHITECTURES, Spec

# llama.cpp rounds the ends of YaRN's ramp outwards, and gpt-oss as published does not. With these
# they are 8.0002 and 17.9993 for heads of 64, so that it makes no difference.
WHOLE_RAMP: dict[str, object] = {
    ".rope.freq_base": 65600.0,
    ".rope.scaling.original_context_length": 3218,
}
# mistral3's queries grow with each multiple of this that their position has passed.
SHORT_ORIGINAL: dict[str, object] = {".rope.scaling.original_context_length": 16}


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
        tiny("glm4moe"),
        head_norms=True,
        mtp=True,
        mtp_vocabulary=True,
        metadata={".expert_group_count": 4, ".expert_group_used_count": 2},
    ),
    "tiny-mistral3": replace(tiny("mistral3"), metadata=SHORT_ORIGINAL),
}
