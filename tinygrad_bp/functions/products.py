"""NumPy's matrix products."""

from typing import Any

import numpy as np

from tinygrad_bp.engine import FUNCTIONS, apply
from tinygrad_bp.errors import ShapeError
from tinygrad_bp.functions.dispatch import array_of, composite
from tinygrad_bp.functions.shapes import reshape
from tinygrad_bp.ops import reductions


def matmul(a: Any, b: Any) -> Any:
    """`a @ b`."""
    a, b = array_of(a, "matmul"), array_of(b, "matmul")
    if a.ndim == 2 == b.ndim:
        return apply(reductions.matmul, a, b)
    return _any_rank(a, b)


def _matmul_of_any_rank(a: Any, b: Any) -> Any:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ShapeError(
            f"matmul got shapes {a.shape} and {b.shape}: the left's columns must match the "
            "right's rows. To scale by a number, use *."
        )
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    right = b if b.ndim > 1 else reshape(b, (b.size, 1))
    if right.ndim == 2 and a.size:
        # One large product is much faster than a batch of small ones, above all backward.
        product = apply(reductions.matmul, reshape(a, (-1, a.shape[-1])), right)
        return reshape(product, a.shape[:-1] + columns)
    product = apply(reductions.matmul, a if a.ndim > 1 else reshape(a, (1, a.size)), right)
    return product if rows and columns else reshape(product, product.shape[:-2] + rows + columns)


_any_rank = composite(_matmul_of_any_rank, "matmul")
FUNCTIONS[np.matmul] = matmul
