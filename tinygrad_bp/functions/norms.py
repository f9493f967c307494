"""The vector and matrix norms of numpy.linalg."""

import math
from typing import Any

import numpy as np

from tinygrad_bp.engine import apply
from tinygrad_bp.errors import RangeError, ShapeError
from tinygrad_bp.functions.dispatch import float_array, implements, many_axes
from tinygrad_bp.functions.factorizations import matrices, svdvals
from tinygrad_bp.functions.reductions import max_, min_, sum_
from tinygrad_bp.functions.shapes import expand_dims, moveaxis, reshape
from tinygrad_bp.ops import linalg


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = float_array(x, "norm")
    axes = many_axes("norm", axis, x.shape)
    if len(axes) == 1 or (ord is None and axis is None):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ShapeError(f"norm works along one axis or two, but got {len(axes)}. Pass axis=.")
    result = matrix_norm(moveaxis(x, axes, (-2, -1)), ord=ord)
    return expand_dims(result, axes) if keepdims else result


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x = float_array(x, "vector_norm")
    axes = many_axes("vector_norm", axis, x.shape)
    if isinstance(ord, str):
        raise RangeError(f"The norm of a vector needs a number for ord, but got {ord!r}.")
    x = moveaxis(x, axes, range(-len(axes), 0))
    if len(axes) != 1:
        kept = x.ndim - len(axes)
        x = reshape(x, (*x.shape[:kept], math.prod(x.shape[kept:])))
    result = _along_last_axis(x, 2.0 if ord is None else float(ord))
    return expand_dims(result, axes) if keepdims else result


def _along_last_axis(x: Any, p: float) -> Any:
    if p == 0:
        return sum_(x != 0, -1).astype(x.dtype)
    if p == 1 or (p == np.inf and not x.shape[-1]):
        return sum_(abs(x), -1)
    if math.isinf(p):
        return (max_ if p > 0 else min_)(abs(x), -1)
    return apply(linalg.norm, x, p=p)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    x = matrices("matrix_norm", x)
    if ord in (None, "fro", "f"):
        result = vector_norm(x, axis=(-2, -1))
    elif ord == "nuc":
        result = _along_last_axis(svdvals(x), 1)
    elif ord in (1, -1, 2, -2, np.inf, -np.inf):
        sizes = svdvals(x) if abs(ord) == 2 else sum_(abs(x), -2 if abs(ord) == 1 else -1)
        result = _along_last_axis(sizes, math.copysign(np.inf, ord))
    else:
        raise RangeError(
            f"The norm of a matrix needs ord 'fro', 'nuc', ±1, ±2 or ±inf, but got {ord!r}."
        )
    return result[..., None, None] if keepdims else result
