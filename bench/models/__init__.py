"""Seeded random GGUF models, from a million weights to real shapes.

A Spec fixes every byte of its file, on any processor and under any numpy.
"""

from .architectures import ARCHITECTURES, GLM_FLASH, V2_LITE
from .files import cached_model, cached_path, write_model
from .guessable import GUESSABLE, continuation, write_guessable
from .real import REAL_SHAPES
from .spec import Spec
from .tensors import Tensor, list_tensors
from .tiny import GROUPS, LOW_CAP, SHORT_ORIGINAL, TINY_SHAPES, WHOLE_RAMP
from .values import MIXES, RECENT_TYPES, TYPES

__all__ = [
    "ARCHITECTURES",
    "GLM_FLASH",
    "GROUPS",
    "GUESSABLE",
    "LOW_CAP",
    "MIXES",
    "REAL_SHAPES",
    "RECENT_TYPES",
    "SHORT_ORIGINAL",
    "TINY_SHAPES",
    "TYPES",
    "V2_LITE",
    "WHOLE_RAMP",
    "Spec",
    "Tensor",
    "cached_model",
    "cached_path",
    "continuation",
    "list_tensors",
    "write_guessable",
    "write_model",
]
