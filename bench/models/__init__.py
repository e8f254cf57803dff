"""Seeded random GGUF models, from a million weights to real shapes.

A Spec fixes every byte of its file, on any processor and under any numpy.
"""

from .files import cached_model, write_model
from .real import REAL_SHAPES
from .spec import Spec
from .tensors import Tensor, list_tensors
from .values import MIXES, TYPES

__all__ = [
    "MIXES",
    "REAL_SHAPES",
    "TYPES",
    "Spec",
    "Tensor",
    "cached_model",
    "list_tensors",
    "write_model",
]
