"""NumPy's products of vectors, matrices and tensors."""

import operator
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tinygrad_bp.engine import FUNCTIONS, apply
from tinygrad_bp.errors import ShapeError
from tinygrad_bp.functions import curves  # noqa: F401 - registers its functions
from tinygrad_bp.functions.dispatch import array_of, composite, implements, many_axes, one_axis
from tinygrad_bp.functions.einsum import Term, contract
from tinygrad_bp.functions.shapes import moveaxis, ravel, reshape, stack
from tinygrad_bp.ops import reductions

_SHORT = (
    4096  # Up to this length, two small ops multiply vectors sooner than BLAS and its reshapes.
)


def matmul(a: Any, b: Any) -> Any:
    """`a @ b`."""
    a, b = array_of(a, "matmul"), array_of(b, "matmul")
    if a.ndim == 2 == b.ndim:
        return apply(reductions.matmul, a, b)
    return _any_rank(a, b)


def _matmul_of_any_rank(a: Any, b: Any) -> Any:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ShapeError(
            f"matmul got shapes {a.shape} and {b.shape}: the left's columns must match the "
            "right's rows. To scale by a number, use *."
        )
    if a.ndim == 1 == b.ndim and a.size <= _SHORT and "f" in (a.dtype.kind, b.dtype.kind):
        return apply(reductions.sum_, a * b, axis=(0,), keepdims=False)
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    right = b if b.ndim > 1 else reshape(b, (b.size, 1))
    if right.ndim == 2 and a.size:
        # One large product is much faster than a batch of small ones, above all backward.
        product = apply(reductions.matmul, reshape(a, (-1, a.shape[-1])), right)
        return reshape(product, a.shape[:-1] + columns)
    product = apply(reductions.matmul, a if a.ndim > 1 else reshape(a, (1, a.size)), right)
    return product if rows and columns else reshape(product, product.shape[:-2] + rows + columns)


_any_rank = composite(_matmul_of_any_rank, "matmul")
FUNCTIONS[np.matmul] = FUNCTIONS[np.linalg.matmul] = matmul


def _paired(name: str, a: Any, b: Any, left: Sequence[int], right: Sequence[int]) -> Any:
    """Sum the products along these axes of `a` and `b`. The other axes keep their order."""
    if [a.shape[i] for i in left] != [b.shape[i] for i in right]:
        raise ShapeError(
            f"{name} got shapes {a.shape} and {b.shape}: axes {list(left)} of the first must "
            f"match axes {list(right)} of the second."
        )
    partners = dict(zip(right, left, strict=True))
    first = tuple(range(a.ndim))
    second = tuple(partners.get(i, a.ndim + i) for i in range(b.ndim))
    result = tuple(label for label in first + second if label not in left)
    return contract(name, [Term(a, first), Term(b, second)], result)


@implements(np.dot)
def dot(a: Any, b: Any) -> Any:
    a, b = array_of(a, "dot"), array_of(b, "dot")
    if not a.ndim or not b.ndim:
        return a * b
    if b.ndim <= 2 and a.shape[-1] == b.shape[0]:
        return matmul(a, b)
    return _paired("dot", a, b, [a.ndim - 1], [max(0, b.ndim - 2)])


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    a, b = array_of(a, "inner"), array_of(b, "inner")
    return _paired("inner", a, b, [a.ndim - 1], [b.ndim - 1]) if a.ndim and b.ndim else a * b


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return _paired("vdot", ravel(a), ravel(b), [0], [0])


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = array_of(a, "tensordot"), array_of(b, "tensordot")
    left, right = axes if np.iterable(axes) else (range(-operator.index(axes), 0), range(axes))
    left, right = many_axes("tensordot", left, a.shape), many_axes("tensordot", right, b.shape)
    return _paired("tensordot", a, b, left, right)


def _vectors(name: str, x: Any, axis: int) -> Any:
    x = array_of(x, name)
    return moveaxis(x, one_axis(name, axis, x.shape), -1)


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    x1, x2 = _vectors("vecdot", x1, axis), _vectors("vecdot", x2, axis)
    if x1.shape[-1] != x2.shape[-1]:
        raise ShapeError(f"vecdot got vectors of lengths {x1.shape[-1]} and {x2.shape[-1]}.")
    terms = [Term(x, tuple(range(-x.ndim, 0))) for x in (x1, x2)]
    return contract("vecdot", terms, tuple(range(-max(x1.ndim, x2.ndim), -1)))


def _matrix_and_vector(name: str, matrix: Any, vector: Any, axis: int) -> Any:
    matrix, vector = array_of(matrix, name), array_of(vector, name)
    if matrix.ndim < 2 or vector.shape[-1:] != (matrix.shape[axis],):
        raise ShapeError(
            f"{name} got a matrix of shape {matrix.shape} and a vector of shape {vector.shape}."
        )
    terms = [
        Term(matrix, tuple(range(-matrix.ndim, 0))),
        Term(vector, (*range(-vector.ndim - 1, -2), axis)),
    ]
    every = range(-max(matrix.ndim, vector.ndim + 1), 0)
    return contract(name, terms, tuple(label for label in every if label != axis))


if hasattr(np, "matvec"):  # From NumPy 2.2.
    implements(np.matvec)(lambda x1, x2: _matrix_and_vector("matvec", x1, x2, -1))
    implements(np.vecmat)(lambda x1, x2: _matrix_and_vector("vecmat", x2, x1, -2))


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Any:
    arrays = [array_of(a, "multi_dot") for a in arrays]
    if len(arrays) == 2:
        return dot(*arrays)
    shapes, count = [a.shape for a in arrays], len(arrays)
    if (
        count < 2
        or {len(shapes[0]), len(shapes[-1])} - {1, 2}
        or any(len(shape) != 2 for shape in shapes[1:-1])
        or any(left[-1] != right[0] for left, right in pairwise(shapes))
    ):
        raise ShapeError(f"multi_dot needs two or more matrices that fit, but got shapes {shapes}.")
    labels: list[tuple[int, ...]] = [(i, i + 1) for i in range(count)]
    labels[0], labels[-1] = labels[0][-len(shapes[0]) :], labels[-1][: len(shapes[-1])]
    return contract("multi_dot", list(map(Term, arrays, labels)), labels[0][:-1] + labels[-1][1:])


@implements(np.outer)
def outer(a: Any, b: Any) -> Any:
    a = array_of(a, "outer")
    return reshape(a, (a.size, 1)) * ravel(b)


@implements(np.linalg.outer)
def outer_of_vectors(x1: Any, x2: Any, /) -> Any:
    x1, x2 = array_of(x1, "outer"), array_of(x2, "outer")
    if x1.ndim != 1 or x2.ndim != 1:
        raise ShapeError(f"linalg.outer needs vectors, but got shapes {x1.shape} and {x2.shape}.")
    return outer(x1, x2)


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = array_of(a, "kron"), array_of(b, "kron")
    left, right = ((1,) * (max(a.ndim, b.ndim) - x.ndim) + x.shape for x in (a, b))
    blocks = reshape(a, [n for length in left for n in (length, 1)])
    within = reshape(b, [n for length in right for n in (1, length)])
    return reshape(blocks * within, list(map(operator.mul, left, right)))


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = _vectors("cross", a, axisa), _vectors("cross", b, axisb)
    if not {a.shape[-1], b.shape[-1]} <= {2, 3}:
        raise ShapeError(f"cross needs vectors of length 3, not {a.shape[-1]} and {b.shape[-1]}.")
    u, v = ([x[..., i] if i < x.shape[-1] else 0 for i in range(3)] for x in (a, b))

    def component(i: int, j: int) -> Any:
        return u[i] * v[j] - u[j] * v[i]

    if a.shape[-1] == b.shape[-1] == 2:
        return component(0, 1)
    return stack([component(1, 2), component(2, 0), component(0, 1)], axisc)


@implements(np.linalg.cross)
def cross_in_space(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    lengths = [_vectors("cross", x, axis).shape[-1] for x in (x1, x2)]
    if lengths != [3, 3]:
        raise ShapeError(f"linalg.cross needs vectors of length 3, but got lengths {lengths}.")
    return cross(x1, x2, axis=axis)


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return np.sum(np.diagonal(a, offset, axis1, axis2), axis=-1, dtype=dtype)


@implements(np.linalg.trace)
def trace_of_last_axes(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    return trace(x, offset, -2, -1, dtype)
