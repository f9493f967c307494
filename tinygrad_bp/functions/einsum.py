"""Einstein summation, as one matrix product for each pair of operands."""

import math
import operator
import string
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp.engine import apply
from tinygrad_bp.errors import InputError, ShapeError, UnsupportedError
from tinygrad_bp.functions.dispatch import array_of, implements, in_dtype
from tinygrad_bp.ops import reductions, structure

Labels = tuple[Hashable, ...]
Sizes = dict[Hashable, int]
_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # In the order of NumPy's sublists.


class Term(NamedTuple):
    """An operand with a label for each axis."""

    array: Any
    labels: Labels


@implements(np.einsum)
def einsum(
    *operands: Any,
    out: Any = None,
    optimize: Any = False,
    dtype: Any = None,
    order: str = "K",
    casting: str = "safe",
) -> Any:
    """The products' order and the memory layout are chosen here, whatever the keywords say."""
    if out is not None:
        raise UnsupportedError("einsum has no derivative rule for out=. Leave it out.")
    subscripts, *arrays = operands if isinstance(operands[0], str) else _from_sublists(operands)
    arrays = [array_of(x, "einsum") for x in arrays]
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    parts = inputs.split(",")
    if len(parts) != len(arrays):
        raise ShapeError(f"einsum {subscripts!r} needs {len(parts)} operands, not {len(arrays)}.")
    terms = [Term(x, _labels(part, x.shape)) for part, x in zip(parts, arrays, strict=True)]
    counts = Counter(label for term in terms for label in term.labels)
    unnamed = sum(isinstance(label, int) for label in counts)
    if not arrow:
        output = "..." + "".join(
            sorted(c for c, n in counts.items() if isinstance(c, str) and n == 1)
        )
    result = _labels(output, (1,) * (len(output.replace("...", "")) + unnamed))
    if len(set(result)) < len(result) or not counts.keys() >= set(result):
        raise ShapeError(
            f"einsum {subscripts!r}: each output letter must be an input's, used once."
        )
    return contract("einsum", terms, result, dtype)


def _from_sublists(operands: Sequence[Any]) -> list[Any]:
    def spelled(sublist: Any) -> str:
        if not all(i is ... or 0 <= operator.index(i) < len(_LETTERS) for i in sublist):
            raise InputError(f"einsum needs axis numbers from 0 to 51, but got {sublist}.")
        return "".join("..." if i is ... else _LETTERS[i] for i in sublist)

    output = f"->{spelled(operands[-1])}" if len(operands) % 2 else ""
    return [",".join(map(spelled, operands[1::2])) + output, *operands[:-1:2]]


def _labels(part: str, shape: tuple[int, ...]) -> Labels:
    """Letters, and for the axes of an ellipsis their places counted from its end."""
    before, ellipsis, after = part.partition("...")
    if not all(letter in _LETTERS for letter in before + after):
        raise InputError(f"einsum needs letters and at most one '...', but got {part!r}.")
    spare = len(shape) - len(before + after)
    if spare < 0 or (spare and not ellipsis):
        raise ShapeError(f"einsum got the subscripts {part!r} for {len(shape)} axes.")
    return (*before, *range(-spare, 0), *after)


def contract(name: str, terms: list[Term], result: Labels, dtype: Any = None) -> Any:
    """Multiply the terms, and sum over each label that the result lacks."""
    sizes = _sizes(name, terms)
    dtype = dtype or np.result_type(*[term.array.dtype for term in terms])
    terms = [_simplified(term, sizes, dtype) for term in terms]
    while len(terms) > 1:
        first, second = _cheapest_pair(terms, result, sizes)
        right, left = terms.pop(second), terms.pop(first)
        needed = set(result).union(*[term.labels for term in terms])
        terms.append(_product(left, right, needed, sizes))
    last = _summed(terms[0], set(result))
    return _arranged(last, result, tuple(sizes[label] for label in result))


def _sizes(name: str, terms: list[Term]) -> Sizes:
    sizes: Sizes = {}
    for array, labels in terms:
        own: Sizes = {}
        for label, length in zip(labels, array.shape, strict=True):
            known = sizes.get(label, 1)
            if own.setdefault(label, length) != length or len({1, known, length}) > 2:
                shapes = " and ".join(str(term.array.shape) for term in terms)
                raise ShapeError(f"{name} got shapes {shapes}, whose paired axes differ in length.")
            sizes[label] = length if known == 1 else known
    return sizes


def _simplified(term: Term, sizes: Sizes, dtype: Any) -> Term:
    """The term with diagonals taken for repeated labels, and without axes that are broadcast."""
    array, labels = in_dtype(term.array, dtype), term.labels
    lengths = dict(zip(labels, array.shape, strict=True))
    if len(lengths) < len(labels):
        grids = dict(zip(lengths, np.indices(tuple(lengths.values()), sparse=True), strict=True))
        array = apply(structure.gather, array, *[grids[label] for label in labels])
    kept = {label: length for label, length in lengths.items() if length == sizes[label]}
    return Term(_shaped(array, tuple(kept.values())), tuple(kept))


def _cheapest_pair(terms: list[Term], result: Labels, sizes: Sizes) -> tuple[int, int]:
    """The two terms to multiply next: those whose product frees the most memory."""
    if len(terms) == 2:
        return 0, 1
    uses = Counter(label for labels in (result, *[t.labels for t in terms]) for label in labels)

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        left, right = terms[pair[0]], terms[pair[1]]
        own = Counter(left.labels + right.labels)
        size = math.prod(sizes[label] for label in own if own[label] < uses[label])
        return 2 not in own.values(), size - left.array.size - right.array.size

    return min(combinations(range(len(terms)), 2), key=cost)


def _product(left: Term, right: Term, needed: set[Hashable], sizes: Sizes) -> Term:
    left = _summed(left, needed.union(right.labels))
    right = _summed(right, needed.union(left.labels))
    shared = [label for label in left.labels if label in right.labels]
    batch = [label for label in shared if label in needed]
    inner = [label for label in shared if label not in needed]
    rows, columns = ([x for x in term.labels if x not in shared] for term in (left, right))
    if not inner or (batch and not rows and not columns):
        labels = (*left.labels, *columns)
        first, second = (
            _arranged(term, labels, tuple(sizes[x] if x in term.labels else 1 for x in labels))
            for term in (left, right)
        )
        return _summed(Term(first * second, labels), needed)

    def matrices(term: Term, down: list[Hashable], across: list[Hashable]) -> Any:
        groups = [*([label] for label in batch), down, across]
        shape = tuple(math.prod([sizes[label] for label in group]) for group in groups)
        return _arranged(term, (*batch, *down, *across), shape)

    product = apply(reductions.matmul, matrices(left, rows, inner), matrices(right, inner, columns))
    labels = (*batch, *rows, *columns)
    return Term(_shaped(product, tuple(sizes[label] for label in labels)), labels)


def _summed(term: Term, needed: set[Hashable]) -> Term:
    axis = tuple(i for i, label in enumerate(term.labels) if label not in needed)
    if not axis:
        return term
    total = apply(reductions.sum_, term.array, axis=axis, keepdims=False)
    total = in_dtype(total, term.array.dtype)  # A sum widens booleans and small integers.
    return Term(total, tuple(label for label in term.labels if label in needed))


def _arranged(term: Term, order: Labels, shape: tuple[int, ...]) -> Any:
    array, labels = term
    axes = tuple(labels.index(label) for label in order if label in labels)
    if axes != tuple(range(len(axes))):
        array = apply(structure.transpose, array, axes=axes)
    return _shaped(array, shape)


def _shaped(array: Any, shape: tuple[int, ...]) -> Any:
    return array if array.shape == shape else apply(structure.reshape, array, shape=shape)
