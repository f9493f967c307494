"""NumPy's functions of sampled curves: interpolation, polynomials, integrals and convolution."""

from typing import Any

import numpy as np

from tinygrad_bp.engine import apply
from tinygrad_bp.errors import RangeError, ShapeError
from tinygrad_bp.functions.dispatch import (
    array_of,
    detached,
    float_array,
    implements,
    in_common_dtype,
    in_dtype,
    one_axis,
    with_numbers,
)
from tinygrad_bp.functions.shapes import concatenate, ravel, reshape
from tinygrad_bp.ops import linalg, structure

# Up to this many products, a convolution is written out: that compiles, and follows discards.
_FEW_PRODUCTS = 2**12


def _pick(x: Any, positions: Any) -> Any:
    return apply(structure.gather, x, positions)


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    """At a knot the slope is that of the piece to its right; at the last, to its left."""
    x, xp, fp = in_common_dtype(*(float_array(operand, "interp") for operand in (x, xp, fp)))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ShapeError(
            f"interp needs xp and fp of one length, at least 1, but got {xp.shape} and {fp.shape}."
        )
    if period is not None:
        if isinstance(period, int | float) and period == 0:
            raise RangeError("interp needs a period that is not 0.")
        period, left, right = abs(period), None, None
        x, xp = x % period, xp % period
        order = np.argsort(xp)
        xp, fp = _pick(xp, order), _pick(fp, order)
        xp = concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = concatenate([fp[-1:], fp, fp[:1]])
    inside = fp[0]
    if xp.size > 1:
        piece = np.searchsorted(xp[1:-1], x, side="right")
        start, width, height = _pick(xp, piece), xp[1:] - xp[:-1], fp[1:] - fp[:-1]
        slope = height / np.where(width == 0, np.inf, width)
        # A last piece of no width is a step, which x has already taken.
        base = _pick(np.where(width == 0, fp[1:], fp[:-1]), piece)
        with np.errstate(invalid="ignore"):  # An infinite x is discarded below.
            inside = base + _pick(slope, piece) * (x - start)
        # A knot has its own value, even beside one that is NaN or infinite.
        exact = np.where(x == xp[-1], detached(fp)[-1], detached(inside))
        inside = with_numbers(inside, np.where(x == start, detached(base), exact)[()])
    inside = np.where(x < xp[0], fp[0] if left is None else left, inside)
    return np.where(x > xp[-1], fp[-1] if right is None else right, inside)


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    p, x = array_of(p, "polyval"), array_of(x, "polyval")
    if not p.ndim:
        raise ShapeError("polyval needs a sequence of coefficients, highest power first.")
    total = np.zeros(x.shape, x.dtype)
    for coefficient in p:
        total = total * x + coefficient
    return total


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    def ends(a: Any, axis: int) -> tuple[Any, Any]:
        axis = one_axis("trapezoid", axis, a.shape)
        return a[structure.along(axis, slice(1, None))], a[structure.along(axis, slice(-1))]

    y = array_of(y, "trapezoid")
    after, before = ends(y, axis)
    if x is not None:
        x = array_of(x, "trapezoid")
        if x.ndim == 1:
            x = reshape(x, [x.size if i == axis % y.ndim else 1 for i in range(y.ndim)])
        dx = np.subtract(*ends(x, axis))
    return np.sum(dx * (after + before) / 2.0, axis=axis)


def _signals(name: str, a: Any, v: Any) -> tuple[Any, Any]:
    a, v = array_of(a, name), array_of(v, name)
    if a.ndim > 1 or v.ndim > 1 or not a.size or not v.size:
        raise ShapeError(f"{name} needs vectors that aren't empty, not {a.shape} and {v.shape}.")
    return a if a.ndim else ravel(a), v if v.ndim else ravel(v)


def _window(name: str, a: Any, v: Any, mode: str, late: bool = False) -> Any:
    """The part of the full convolution that the mode names. `late` rounds its centre up."""
    a, v = (a, v) if a.size >= v.size else (v, a)
    reach = v.size - 1
    windows = {
        "full": (0, a.size + reach),
        "same": ((reach + late) // 2, a.size),
        "valid": (reach, a.size - reach),
    }
    if mode not in windows:
        raise RangeError(f"{name} needs the mode 'full', 'same' or 'valid', but got {mode!r}.")
    start, length = windows[mode]
    if length * v.size > _FEW_PRODUCTS:
        return apply(linalg.convolve, a, v, start=start, length=length)
    positions = np.arange(start, start + length)[:, None] - np.arange(v.size)
    products = _pick(a, positions % a.size) * v
    if mode != "valid":
        products = np.where((positions >= 0) & (positions < a.size), products, 0)
    return in_dtype(np.sum(products, axis=1), np.result_type(a.dtype, v.dtype))


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    return _window("convolve", *_signals("convolve", a, v), mode)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = _signals("correlate", a, v)
    return _window("correlate", a, v[::-1], mode, late=a.size < v.size)
