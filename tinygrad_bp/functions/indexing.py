"""All of NumPy's indexing, reduced to a slice followed by a gather along the leading axes.

Also `v.at[index]`, which stands in for assignment.
"""

import operator
from functools import partial
from typing import Any, NoReturn

import numpy as np

from tinygrad_bp.engine import FUNCTIONS, Node, Value, apply
from tinygrad_bp.errors import InputError, RangeError, UnsupportedError
from tinygrad_bp.functions.dispatch import array_of, composite, concrete, in_dtype, name_of
from tinygrad_bp.functions.shapes import broadcast_to, moveaxis, ravel, reshape
from tinygrad_bp.ops import lookups, structure

_BASIC = frozenset({int, slice, type(None), type(...)})


def getitem(a: Any, index: Any) -> Any:
    """`a[index]`."""
    if type(index) is int:
        return apply(structure.slice_, a, key=(index,))
    parts = _index_parts(index)
    return _advanced(a, parts) if _has_arrays(parts) else apply(structure.slice_, a, key=parts)


FUNCTIONS[operator.getitem] = getitem


def _index_parts(index: Any) -> tuple[Any, ...]:
    return tuple(map(_index_part, index if isinstance(index, tuple) else (index,)))


def _has_arrays(parts: tuple[Any, ...]) -> bool:
    return not _BASIC.issuperset(map(type, parts))


def _index_part(part: Any) -> Any:
    """An integer, a slice of integers, None, `...`, or an integer or boolean array."""
    if part is None or part is Ellipsis or type(part) is int:
        return part
    if isinstance(part, slice):
        bounds = (part.start, part.stop, part.step)
        return slice(*[None if bound is None else operator.index(bound) for bound in bounds])
    if isinstance(part, np.integer):
        return int(part)
    part = array_of(part, "An index")
    if not isinstance(part, Node) and not part.size and part.dtype != bool:
        return part.astype(np.intp)
    if isinstance(part, Value) or part.dtype.kind not in "iub":
        raise InputError(
            f"An index needs integers or booleans, not {part.dtype}. Use .astype(int)."
        )
    return part


def _index_with_arrays(a: Any, parts: tuple[Any, ...]) -> Any:
    """Indexing with at least one array."""
    arrays = [hasattr(part, "shape") or type(part) is int for part in parts]
    widths = [_axes_used(part) for part in parts]
    spare = a.ndim - sum(widths)
    if spare < 0 or sum(part is Ellipsis for part in parts) > 1:
        raise RangeError(f"The index has too many parts for shape {a.shape}.")

    key: list[Any] = []
    indices: dict[int, Any] = {}  # By axis of the sliced array.
    source_axis = 0
    for part, is_array, width in zip(parts, arrays, widths, strict=True):
        if part is Ellipsis:
            key += [slice(None)] * spare
            source_axis += spare
        elif not is_array:
            key.append(part)
        else:
            for positions in _positions(part, a.shape[source_axis : source_axis + width]):
                indices[len(key)] = positions
                key.append(slice(None) if width else None)
        source_axis += width

    if any(part != slice(None) for part in key):
        a = apply(structure.slice_, a, key=tuple(key))
    picked = apply(
        structure.gather, moveaxis(a, [*indices], range(len(indices))), *indices.values()
    )
    # NumPy puts the arrays' axes where the arrays stood, unless something stands between them.
    first = arrays.index(True)
    if not all(arrays[first : first + sum(arrays)]):
        return picked
    count, place = picked.ndim - a.ndim + len(indices), min(indices)
    return moveaxis(picked, range(count), range(place, place + count))


_advanced = composite(_index_with_arrays, "index")


def _is_mask(part: Any) -> bool:
    return hasattr(part, "dtype") and part.dtype == bool


def _axes_used(part: Any) -> int:
    return 0 if part is None or part is Ellipsis else part.ndim if _is_mask(part) else 1


def _positions(part: Any, lengths: tuple[int, ...]) -> Any:
    if not _is_mask(part):
        return [part if isinstance(part, Node) else np.asarray(part)]
    mask = concrete(part, "a boolean index")
    if np.shape(mask) != lengths:
        raise RangeError(
            f"A mask of shape {np.shape(mask)} cannot index axes of lengths {lengths}."
        )
    return np.nonzero(np.atleast_1d(mask))


class At:
    """What `v.at` is: indexing it chooses the elements to change."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __getitem__(self, index: Any) -> "Elements":
        return Elements(self._array, index)


FUNCTIONS["at"] = At


class Elements:
    """Some elements of an array. Its methods return a changed copy of the whole."""

    def __init__(self, array: Any, index: Any) -> None:
        self._array, self._parts = array, _index_parts(index)

    @composite
    def set(self, values: Any) -> Any:
        """As `a[index] = values`. Where the index repeats an element, the last value wins.

        >>> Value([1.0, 2.0, 3.0]).at[1:].set(0.0).data
        array([1., 0., 0.])
        """
        array, values = self._array, storable(values, self._array)
        if (mask := self._mask_for(values)) is not None:
            return np.where(mask, values, array)
        if not _has_arrays(self._parts):
            spread, chosen = self._spread(values), np.zeros(array.shape, bool)
            chosen[self._parts] = True
            return np.where(chosen, spread, array)
        positions, values = self._flattened(values)
        if not values.size:
            return array.copy()
        source = apply(lookups.last_occurrence, positions, length=array.size)
        source = reshape(source, array.shape)
        return np.where(source >= 0, apply(structure.gather, values, source), array)

    @composite
    def add(self, values: Any) -> Any:
        """As `np.add.at(a, index, values)`: an element that the index repeats gets every value.

        >>> Value([1.0, 2.0, 3.0]).at[[0, 0, 2]].add(10.0).data
        array([21.,  2., 13.])
        """
        array, values = self._array, storable(values, self._array)
        if (mask := self._mask_for(values)) is not None:
            return np.where(mask, array + values, array)
        if not _has_arrays(self._parts):
            return array + self._spread(values)
        positions, values = self._flattened(values)
        added = apply(structure.scatter, values, positions, shape=(array.size,))
        return array + reshape(added, array.shape)

    def _mask_for(self, values: Any) -> Any:
        """The index, if it is one mask whose elements all get one value: a trace can follow it."""
        if len(self._parts) != 1 or not _is_mask(mask := self._parts[0]) or values.ndim:
            return None
        if mask.shape != self._array.shape[: mask.ndim]:
            return None
        return reshape(mask, mask.shape + (1,) * (self._array.ndim - mask.ndim))

    def _spread(self, values: Any) -> Any:
        """Zeros, with the values at the slice."""
        shape = self._array.shape
        chosen = apply(structure.slice_, np.broadcast_to(0, shape), key=self._parts)
        values = _fitted(values, chosen.shape)
        return apply(structure.unslice, values, keys=(self._parts,), shape=shape)

    def _flattened(self, values: Any) -> tuple[Any, Any]:
        """Where each value goes in the flattened array, and the values, as two vectors."""
        positions = getitem(np.arange(self._array.size).reshape(self._array.shape), self._parts)
        return ravel(positions), ravel(_fitted(values, positions.shape))


def _refuse_to_write(name: str, rewrite: str, *_: Any, **__: Any) -> NoReturn:
    raise UnsupportedError(
        f"{name} writes into an existing array, which the graph would not see. Write {rewrite}."
    )


# NumPy's functions that work in place, and what to write instead.
REWRITES: dict[Any, str] = {
    np.copyto: "np.broadcast_to(v, a.shape) in place of np.full_like(a, v) or np.copyto(a, v)",
    np.fill_diagonal: "a = np.where(np.eye(len(a), dtype=bool), v, a)",
    np.putmask: "a = np.where(mask, v, a)",
    **dict.fromkeys(
        [np.put, np.place, np.put_along_axis], "a = a.at[index].set(v), where a is a Value"
    ),
    (np.add, "at"): "a = a.at[index].add(v), where a is a Value",
}
for _key, _rewrite in REWRITES.items():
    FUNCTIONS[_key] = partial(_refuse_to_write, name_of(_key), _rewrite)


def storable(values: Any, array: Any) -> Any:
    """`values` in the array's type, unless that would round a gradient away."""
    values = array_of(values, "A new element")
    keeps_gradient = isinstance(values, Value) and array.dtype.kind != "f"
    return values if keeps_gradient else in_dtype(values, array.dtype)


def _fitted(values: Any, shape: tuple[int, ...]) -> Any:
    while values.ndim > len(shape) and len(values) == 1:
        values = values[0]
    return values if values.shape == shape else broadcast_to(values, shape)
