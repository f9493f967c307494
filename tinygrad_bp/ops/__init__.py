"""The primitives, each with its derivative rules. Nothing here knows about `Value`."""

from tinygrad_bp.ops import (
    constant,
    elementwise,
    factorizations,
    identity,
    linalg,
    reductions,
    special,
    structure,
)
from tinygrad_bp.ops.op import ARRAYS, FLOATS, REGISTRY, WORDS, Namespace, Op

__all__ = [
    "ARRAYS",
    "FLOATS",
    "REGISTRY",
    "WORDS",
    "Namespace",
    "Op",
    "constant",
    "elementwise",
    "factorizations",
    "identity",
    "linalg",
    "reductions",
    "special",
    "structure",
]
