"""Keeps discarded elements out of the gradient.

`where`, indexing and `maximum` throw elements away. Their gradient is zero, but zero times an
infinite or undefined derivative further back is NaN. So a careful sweep carries a mask of the
elements that still matter beside each gradient. A gradient that merely happens to be zero is not
masked: that would lose the curvature at a minimum, and hide an honest NaN.
"""

from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp.engine.node import Node
from tinygrad_bp.ops import Op
from tinygrad_bp.ops.elementwise import where
from tinygrad_bp.ops.reductions import matmul, restore_axes
from tinygrad_bp.ops.structure import Shape, gather


class Live(NamedTuple):
    """The elements of a node that reach the result. None in its place means all of them."""

    mask: Any
    # False if only kinks discarded. Such a mask ends at a matrix product, or every ReLU layer
    # would pay for it.
    firm: bool = True


def live_where(mask: Any, firm: bool = True) -> Live | None:
    """`Live(mask)`, or None if the mask is known to keep everything."""
    return None if not isinstance(mask, Node) and np.all(mask) else Live(mask, firm)


def either(m: Any, first: Live | None, second: Live | None) -> Live | None:
    """What is live where two paths meet."""
    if first is None or second is None:
        return None
    return live_where(m.logical_or(first.mask, second.mask), first.firm or second.firm)


def sum_to_shape(m: Any, x: Any, shape: Shape, reduction: str = "sum") -> Any:
    """Undo broadcasting: reduce `x` over the axes along which `shape` was stretched."""
    reduce, extra = getattr(m, reduction), x.ndim - len(shape)
    if extra:
        x = reduce(x, axis=tuple(range(extra)), keepdims=False)
    if x.shape != shape:
        x = reduce(x, axis=tuple(i for i, n in enumerate(shape) if n != x.shape[i]), keepdims=True)
    return x


def pull_live(
    op: Op, position: int, m: Any, g: Any, out: Any, operands: Any, params: Any, live: Live | None
) -> tuple[Any, Live | None]:
    """`op.pull` with exact zeros for discarded elements, and what is live in the operand."""
    keeps = op.keeps[position] if op.keeps else None
    operand = operands[position]
    if op.kind in ("matrix", "opaque") and live and not live.firm:
        live = None
    if op is matmul and live:
        # Rows of the result need one row of the left operand, but all of the right; and vice versa.
        unused = _reaches(m, live.mask, (out.ndim - 2 + position,))
        operands = list(operands)
        operands[1 - position] = _zero_outside(m, live_where(unused), operands[1 - position])
    pulled = op.pull(position, m, g, out, operands, params)
    if live is None and keeps is None and op is not gather:
        return pulled, None

    firm = op is gather or op is where or bool(live and live.firm)
    mask: Any = live.mask if live else None
    if op.linear and op.kind != "elementwise":
        # The rule itself shows where each element goes.
        marks = m.cast(mask, dtype=out.dtype) if live else np.ones(out.shape, out.dtype)
        mask = op.pull(position, m, marks, out, operands, params) != 0
    elif live and op.kind == "axis":
        mask = restore_axes(m, mask, operand, **params) if keeps else _reaches(m, mask, None)
    elif op is matmul:
        mask = _reaches(m, mask, (out.ndim - 1 - position,))
    elif live and op.kind == "matrix":
        batch = out.shape[: out.ndim - op.core[-1]]
        mask = _reaches(m, mask, tuple(range(len(batch), out.ndim)))
        mask = m.reshape(mask, shape=batch + (1,) * op.core[position])
    elif live and op.kind == "opaque":
        mask = _reaches(m, mask, None)
    if keeps:
        kept = keeps(m, out, *operands, **params)
        mask = kept if mask is None else m.logical_and(mask, kept)

    if not op.linear:
        pulled = _zero_outside(m, live_where(mask), pulled)
    if np.shape(mask) != pulled.shape:
        mask = m.broadcast(mask, shape=pulled.shape)
    return pulled, live_where(sum_to_shape(m, mask, operand.shape, "any"), firm)


def _reaches(m: Any, mask: Any, axis: Shape | None) -> Any:
    every_axis = tuple(range(mask.ndim))
    return m.any(mask, axis=every_axis if axis is None else axis, keepdims=axis is not None)


def _zero_outside(m: Any, live: Live | None, x: Any) -> Any:
    return x if live is None else m.where(live.mask, x, 0)
