"""NumPy's sums, means and extremes."""

import math
from typing import Any

import numpy as np

from tinygrad_bp.engine import apply
from tinygrad_bp.functions.dispatch import array_of, implements, many_axes, one_axis
from tinygrad_bp.functions.shapes import ravel
from tinygrad_bp.ops import Op, constant, reductions


def reduce(op: Op, a: Any, axis: Any, keepdims: bool) -> Any:
    """Apply a reduction, given NumPy's `axis` and `keepdims`."""
    a = array_of(a, op.name)
    return apply(op, a, axis=many_axes(op.name, axis, a.shape), keepdims=bool(keepdims))


@implements(np.sum)
def sum_(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(reductions.sum_, a if dtype is None else a.astype(dtype), axis, keepdims)


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    count = math.prod([a.shape[i] for i in many_axes("mean", axis, a.shape)])
    return sum_(a, axis, dtype, keepdims=keepdims) / count


@implements(np.max, np.amax)
def max_(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(reductions.max_, a, axis, keepdims)


@implements(np.min, np.amin)
def min_(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(reductions.min_, a, axis, keepdims)


def _position(op: Op, a: Any, axis: int | None, keepdims: bool) -> Any:
    if axis is not None:
        return apply(op, a, axis=one_axis(op.name, axis, a.shape), keepdims=bool(keepdims))
    position = apply(op, ravel(a), axis=0, keepdims=False)
    return position.reshape((1,) * a.ndim) if keepdims else position


@implements(np.argmax)
def argmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    return _position(constant.argmax, a, axis, keepdims)


@implements(np.argmin)
def argmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    return _position(constant.argmin, a, axis, keepdims)
