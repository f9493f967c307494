"""NumPy's functions and the activations, composed from primitives. Importing fills the table."""

from tinygrad_bp.functions import (
    activations,
    indexing,
    linalg,
    products,
    reductions,
    shapes,
    ufuncs,
)

__all__ = ["activations", "indexing", "linalg", "products", "reductions", "shapes", "ufuncs"]
