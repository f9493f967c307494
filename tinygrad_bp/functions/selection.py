"""NumPy's functions that pick elements: by position, by condition, and by diagonal."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view as _windows

from tinygrad_bp.engine import Value, apply
from tinygrad_bp.errors import RangeError, ShapeError
from tinygrad_bp.functions.dispatch import (
    array_of,
    concrete,
    implements,
    in_common_dtype,
    many_axes,
    within,
)
from tinygrad_bp.functions.indexing import Elements, getitem, storable
from tinygrad_bp.functions.shapes import (
    axis_or_flat,
    broadcast_arrays,
    concatenate,
    moveaxis,
    ravel,
    reshape,
    stack,
    with_length,
)
from tinygrad_bp.ops import structure


def _in_range(name: str, indices: Any, length: int, mode: str) -> Any:
    indices = array_of(indices, name)
    if indices.dtype == bool or not (indices.size or isinstance(indices, Value)):
        indices = indices.astype(np.intp)
    if mode == "wrap":
        return indices % length
    if mode == "clip":
        return np.clip(indices, 0, length - 1)
    if mode != "raise":
        raise RangeError(f"{name} needs mode='raise', 'wrap' or 'clip', but got {mode!r}.")
    return indices


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    a, axis = axis_or_flat("take", a, axis)
    return getitem(a, structure.along(axis, _in_range("take", indices, a.shape[axis], mode)))


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    arr, axis = axis_or_flat("take_along_axis", arr, axis)
    indices = array_of(indices, "take_along_axis")
    if indices.ndim != arr.ndim or indices.dtype == bool:
        raise ShapeError(
            f"take_along_axis needs integer indices with as many axes as shape {arr.shape}, but "
            f"got {indices.dtype} of shape {indices.shape}."
        )
    grid = np.indices(with_length(arr.shape, axis, 1), sparse=True)
    return getitem(arr, (*grid[:axis], indices, *grid[axis + 1 :]))


@implements(np.choose)
def choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    a, *choices = broadcast_arrays(_in_range("choose", a, len(choices), mode), *choices)
    a = within(a, 0, len(choices) - 1, "The index of a choice")
    return take_along_axis(stack(choices), a[None], 0)[0]


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ShapeError(
            f"select needs one choice for each condition, but got {len(condlist)} conditions and "
            f"{len(choicelist)} choices."
        )
    result, *choices = in_common_dtype(default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = np.where(condition, choice, result)
    return result


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x, masks = array_of(x, "piecewise"), np.asarray(concrete(condlist, "piecewise"), bool)
    masks = masks if masks.ndim > x.ndim else masks[None]
    if len(funclist) == len(masks) + 1:
        masks = np.concatenate([masks, ~masks.any(axis=0, keepdims=True)])
    if len(funclist) != len(masks):
        raise ShapeError(f"piecewise needs {len(masks)} functions, or one more for the rest.")
    result = np.zeros(x.shape, x.dtype)
    for mask, piece in zip(masks, funclist, strict=True):
        if mask.any():
            new = piece(x[mask], *args, **kw) if callable(piece) else piece
            result = Elements(result, mask).set(new)
    return result


@implements(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    if np.ndim(condition) != 1:
        raise ShapeError(f"compress needs a vector of conditions, not shape {np.shape(condition)}.")
    return take(a, np.flatnonzero(concrete(condition, "compress")), axis)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return take(arr, np.flatnonzero(concrete(condition, "extract")))


def _rearranged(function: Callable[..., Any], *arrays: Any) -> Any:
    """What a NumPy function that only moves elements gives: it is run on their positions."""
    positions, count = [], 0
    for a in arrays:
        positions.append(np.arange(count, count + a.size).reshape(a.shape))
        count += a.size
    elements = concatenate(arrays, None) if len(arrays) > 1 else ravel(arrays[0])
    return apply(structure.gather, elements, function(*positions))


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    arr, axis = axis_or_flat("delete", arr, axis)
    return take(arr, np.delete(np.arange(arr.shape[axis]), concrete(obj, "delete")), axis)


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    arr, obj = array_of(arr, "insert"), concrete(obj, "insert")
    values = storable(values, arr)
    return _rearranged(lambda old, new: np.insert(old, obj, new, axis), arr, values)


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    if not a.size:
        return np.zeros(new_shape, a.dtype)
    return _rearranged(lambda positions: np.resize(positions, new_shape), a)


@implements(_windows)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False) -> Any:
    return _rearranged(lambda positions: _windows(positions, window_shape, axis), x)


def _diagonal_slice(rows: int, columns: int, offset: int) -> slice:
    """Where a diagonal lies in a flattened matrix."""
    row, column = max(-offset, 0), max(offset, 0)
    start, count = row * columns + column, max(min(rows - row, columns - column), 0)
    return slice(start, start + count * (columns + 1), columns + 1)


@implements(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    a = array_of(a, "diagonal")
    if (a.ndim, axis1, axis2) != (2, 0, 1):
        a = moveaxis(a, many_axes("diagonal", (axis1, axis2), a.shape), (-2, -1))
    *batch, rows, columns = a.shape
    key = structure.along(len(batch), _diagonal_slice(rows, columns, operator.index(offset)))
    return apply(structure.slice_, reshape(a, (*batch, rows * columns)), key=key)


implements(np.linalg.diagonal)(lambda x, *, offset=0: diagonal(x, offset, -2, -1))


@implements(np.diagflat)
def diagflat(v: Any, k: int = 0) -> Any:
    v, k = ravel(v), operator.index(k)
    n = v.size + abs(k)
    keys = ((_diagonal_slice(n, n, k),),)
    return reshape(apply(structure.unslice, v, keys=keys, shape=(n * n,)), (n, n))


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Any:
    v = array_of(v, "diag")
    if v.ndim not in (1, 2):
        raise ShapeError(f"diag needs a vector or a matrix, not shape {v.shape}. Use np.diagonal.")
    return diagflat(v, k) if v.ndim == 1 else diagonal(v, k)


def _on_or_below(m: Any, k: int) -> Any:
    rows, columns = (m.shape * 2)[-2:]  # A vector counts as each row of a square.
    return np.tri(rows, columns, k, dtype=bool)


@implements(np.tril)
def tril(m: Any, k: int = 0) -> Any:
    m = array_of(m, "tril")
    return np.where(_on_or_below(m, k), m, m.dtype.type(0))


@implements(np.triu)
def triu(m: Any, k: int = 0) -> Any:
    m = array_of(m, "triu")
    return np.where(_on_or_below(m, k - 1), m.dtype.type(0), m)
