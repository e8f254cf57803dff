"""A small F16 model of each architecture, with every kind of block that it has."""

from dataclasses import replace

from .spec import ARCHITECTURES, Spec

# llama.cpp rounds the ends of YaRN's ramp outwards, and gpt-oss as published does not. With these
# they are 8.0002 and 17.9993 for heads of 64, so that it makes no difference.
WHOLE_RAMP: dict[str, object] = {
    ".rope.freq_base": 65600.0,
    ".rope.scaling.original_context_length": 3218,
}


def tiny(arch: str) -> Spec:
    spec = Spec(arch=arch, n_layers=4, context=4096)
    if ARCHITECTURES[arch].sparse:
        return replace(spec, ffn_width=256, n_experts=8, n_used=2)
    return spec


TINY_SHAPES = {f"tiny-{arch}": tiny(arch) for arch in ARCHITECTURES} | {
    "tiny-falcon": replace(tiny("falcon"), second_norm=True),
    "tiny-gpt-oss": replace(tiny("gpt-oss"), metadata=WHOLE_RAMP),
}
