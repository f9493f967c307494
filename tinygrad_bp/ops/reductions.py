"""Operations that combine many elements: sums, extremes and the matrix product.

Axes are counted from the front: a tuple for the reductions, and one integer for `cumsum`.
"""

from typing import Any

import numpy as np

from tinygrad_bp.ops.op import WORDS, Op, Word, define
from tinygrad_bp.ops.structure import Shape, along


def restore_axes(m: Any, reduced: Any, x: Any, axis: Shape, keepdims: bool) -> Any:
    """A reduction's result, shaped so that it broadcasts against the operand `x`."""
    if keepdims or len(axis) == x.ndim:
        return reduced
    return m.reshape(reduced, shape=tuple(1 if i in axis else n for i, n in enumerate(x.shape)))


def _sum_rule(m: Any, g: Any, out: Any, x: Any, axis: Shape, keepdims: bool) -> Any:
    return m.broadcast(restore_axes(m, g, x, axis, keepdims), shape=x.shape)


def _extreme_rule(m: Any, g: Any, out: Any, x: Any, axis: Shape, keepdims: bool) -> Any:
    winners = m.cast(x == restore_axes(m, out, x, axis, keepdims), dtype=x.dtype)
    ties = m.sum(winners, axis=axis, keepdims=True)
    return winners * (restore_axes(m, g, x, axis, keepdims) / ties)


def _extreme_keeps(m: Any, out: Any, x: Any, axis: Shape, keepdims: bool) -> Any:
    out = restore_axes(m, out, x, axis, keepdims)
    return m.logical_or(x == out, out != out)


def _extreme(name: str, ufunc: np.ufunc) -> Op:
    return define(name, "axis", ufunc.reduce, _extreme_rule, keeps=(_extreme_keeps,))


def _cumsum_rule(m: Any, g: Any, out: Any, x: Any, axis: int) -> Any:
    backwards = along(axis, slice(None, None, -1))
    return m.slice(m.cumsum(m.slice(g, key=backwards), axis=axis), key=backwards)


def _matmul(x: Any, y: Any) -> Any:
    # `dot` starts sooner, but passes over a large result twice. And it takes a lone element for a
    # scale factor, where 0 times NaN or infinity comes out as 0.
    if x.ndim == 2 == y.ndim and x.size > 1 and 1 < y.size < 2**18 / len(x):
        return x.dot(y)
    return x @ y


def _transposed(m: Any, x: Any) -> Any:
    if type(x) is np.ndarray:
        return x.mT
    return m.transpose(x, axes=(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


WORDS["transposed"] = Word(_transposed, lambda m, x: x.T)

sum_ = define("sum", "axis", np.add.reduce, _sum_rule, linear=True)
max_ = _extreme("max", np.maximum)
min_ = _extreme("min", np.minimum)
cumsum = define("cumsum", "axis", np.cumsum, _cumsum_rule, linear=True)
# Both operands have two axes or more.
matmul = define(
    "matmul",
    "matrix",
    _matmul,
    lambda m, g, out, x, y: m.matmul(g, m.transposed(y)),
    lambda m, g, out, x, y: m.matmul(m.transposed(x), g),
    symbol="@",
    core=(2, 2, 2),
)
