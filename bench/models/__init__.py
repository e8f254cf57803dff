"""Seeded random GGUF models, from a million weights to real shapes.

A Spec fixes every byte of its file, on any processor and under any numpy.
"""

from .files import cached_model, write_model
from .guessable import GUESSABLE, continuation, write_guessable
from .real import REAL_SHAPES
from .spec import Spec
from .tensors import Tensor, list_tensors
from .values import MIXES, TYPES

__all__ = [
    "GUESSABLE",
    "MIXES",
    "REAL_SHAPES",
    "TYPES",
    "Spec",
    "Tensor",
    "cached_model",
    "continuation",
    "list_tensors",
    "write_guessable",
    "write_model",
]
