"""`np.pad`, one axis at a time."""

from typing import Any

import numpy as np

from tinygrad_bp.errors import RangeError, ShapeError, UnsupportedError
from tinygrad_bp.functions.dispatch import array_of, concrete, implements, in_dtype, one_axis
from tinygrad_bp.functions.joining import linspace
from tinygrad_bp.functions.selection import take
from tinygrad_bp.functions.shapes import broadcast_to, concatenate, flip, slice_along, with_length

_STATISTICS: dict[str, Any] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
# Each mode's one keyword, and its default.
_SETTINGS: dict[str, tuple[str, Any]] = {
    "constant": ("constant_values", 0),
    "linear_ramp": ("end_values", 0),
    **dict.fromkeys(["edge", "wrap", "empty"], ("", 0)),
    **dict.fromkeys(["reflect", "symmetric"], ("reflect_type", "even")),
    **dict.fromkeys(_STATISTICS, ("stat_length", None)),
}


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Any:
    array = array_of(array, "pad")
    if mode not in _SETTINGS:
        raise UnsupportedError(f"pad has no derivative rule for mode={mode!r}.")
    setting = kwargs.pop(*_SETTINGS[mode])
    if kwargs:
        raise UnsupportedError(f"pad with mode={mode!r} takes no {', '.join(kwargs)}=.")
    array = array.copy()
    for axis, widths in enumerate(_widths(pad_width, array.shape)):
        if not any(widths):
            continue
        if mode in ("edge", "wrap", "reflect", "symmetric") and setting != "odd":
            array = take(array, np.pad(np.arange(array.shape[axis]), widths, mode), axis)
        elif mode in ("reflect", "symmetric"):
            array = _odd_reflection(array, axis, widths, skip=int(mode == "reflect"))
        else:
            pair = [None] * 2 if setting is None else broadcast_to(setting, (array.ndim, 2))[axis]
            before, after = (_margin(array, axis, i, widths[i], mode, pair[i]) for i in (0, 1))
            array = concatenate([before, array, after], axis)
    return array


def _widths(pad_width: Any, shape: tuple[int, ...]) -> Any:
    if isinstance(pad_width, dict):
        given = {one_axis("pad", axis, shape): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(given.get(axis, 0), 2) for axis in range(len(shape))]
    widths = broadcast_to(concrete(pad_width, "pad"), (len(shape), 2))
    if widths.dtype.kind not in "iu" or np.any(widths < 0):
        raise RangeError(f"pad needs whole widths of 0 or more, but got {pad_width}.")
    return widths.tolist()


def _end(array: Any, axis: int, side: int, length: int | None) -> Any:
    """The first (side 0) or last (side 1) elements along the axis."""
    if not array.shape[axis] or length == 0:
        raise ShapeError(f"pad has no elements to extend along axis {axis} of {array.shape}.")
    if side and length:
        return slice_along(array, axis, -length)
    return slice_along(array, axis, 0, length)


def _margin(array: Any, axis: int, side: int, width: int, mode: str, setting: Any) -> Any:
    if mode == "linear_ramp":
        edge = _end(array, axis, side, 1).squeeze(axis)
        ramp = linspace(setting, edge, width, endpoint=False, dtype=array.dtype, axis=axis)
        return flip(ramp, axis) if side else ramp
    if mode in _STATISTICS:
        sample = _end(array, axis, side, None if setting is None else int(setting))
        setting = _STATISTICS[mode](sample, axis=axis, keepdims=True)
        setting = np.rint(setting) if array.dtype.kind in "iu" else setting
    return broadcast_to(in_dtype(setting, array.dtype), with_length(array.shape, axis, width))


def _odd_reflection(array: Any, axis: int, widths: list[int], skip: int) -> Any:
    """Reflect through each end point, again and again if the margin is longer than the array."""
    period = array.shape[axis] - skip
    if array.shape[axis] < 2:
        return take(array, np.pad(np.arange(array.shape[axis]), widths, "edge"), axis)
    while any(widths):
        reach = (array.shape[axis] - skip) // period * period
        steps = [min(width, reach) for width in widths]
        before, after = (
            2 * slice_along(a, axis, 0, 1) - slice_along(a, axis, skip, skip + step)
            for a, step in zip((array, flip(array, axis)), steps, strict=True)
        )
        array = concatenate([flip(before, axis), array, after], axis)
        widths = [width - step for width, step in zip(widths, steps, strict=True)]
    return array
