"""All of NumPy's indexing, reduced to a slice followed by a gather along the leading axes."""

import operator
from typing import Any

import numpy as np

from tinygrad_bp.engine import FUNCTIONS, Node, Value, apply
from tinygrad_bp.errors import InputError, RangeError
from tinygrad_bp.functions.dispatch import array_of, composite, concrete
from tinygrad_bp.functions.shapes import moveaxis
from tinygrad_bp.ops import structure


def getitem(a: Any, index: Any) -> Any:
    """`a[index]`."""
    if type(index) is int:
        return apply(structure.slice_, a, key=(index,))
    parts = [_index_part(part) for part in (index if isinstance(index, tuple) else (index,))]
    if any(hasattr(part, "shape") for part in parts):
        return _advanced(a, parts)
    return apply(structure.slice_, a, key=tuple(parts))


FUNCTIONS[operator.getitem] = getitem


def _index_part(part: Any) -> Any:
    """An integer, a slice of integers, None, `...`, or an integer or boolean array."""
    if part is None or part is Ellipsis or type(part) is int:
        return part
    if isinstance(part, slice):
        bounds = (part.start, part.stop, part.step)
        return slice(*(None if bound is None else operator.index(bound) for bound in bounds))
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


def _index_with_arrays(a: Any, parts: list[Any]) -> Any:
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
