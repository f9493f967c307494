"""Hypothesis strategies for shapes, arrays and Values.

Hypothesis shrinks numbers towards 0 and towards each other, which is where derivatives don't
exist. So it chooses only shapes and a seed here, and the numbers that the seed gives are generic.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument
from hypothesis.extra import numpy as hnp

from tinygrad_bp.engine import Value
from tinygrad_bp.errors import InputError, RangeError

Shape = tuple[int, ...]
# An interval (low, high), or a function that maps generic numbers into the domain.
Domain = tuple[float, float] | Callable[[Any], Any] | None
seeds = st.integers(0, 2**32 - 1)


def shapes(min_dims: int = 0, max_dims: int = 3, max_side: int = 3) -> st.SearchStrategy[Shape]:
    """Shapes of scalars and small tensors.

    >>> from hypothesis import find
    >>> find(shapes(), lambda shape: len(shape) == 2)
    (1, 1)
    """
    return hnp.array_shapes(min_dims=min_dims, max_dims=max_dims, max_side=max_side)


def broadcastable_shapes(
    count: int = 2, *, signature: str | None = None, max_dims: int = 3, max_side: int = 3
) -> st.SearchStrategy[tuple[Shape, ...]]:
    """`count` shapes that broadcast together, or the input shapes of a gufunc `signature`.

    With a signature such as "(m,k),(k,n)->(m,n)", `max_dims` limits the leading, broadcast axes.

    >>> from hypothesis import find
    >>> find(broadcastable_shapes(signature="(m,k),(k)->(m)"), lambda shapes: shapes[1] == (2,))
    ((1, 2), (2,))
    """
    if signature is None:
        return _broadcast_axes(count, max_dims, max_side)
    # Only the inputs matter, and Hypothesis takes no new axes or second result on the right.
    inputs = "".join(signature.split()).partition("->")[0]
    try:
        cores = hnp.mutually_broadcastable_shapes(
            signature=f"{inputs}->()", max_dims=0, max_side=max_side
        )
        cores.validate()
    except InvalidArgument as error:
        raise InputError(f'Expected a signature such as "(m,k),(k,n)->(m,n)": {error}') from None
    return st.builds(
        lambda core, batch: tuple(b + c for b, c in zip(batch, core.input_shapes, strict=True)),
        cores,
        _broadcast_axes(inputs.count("("), max_dims, max_side),
    )


def _broadcast_axes(count: int, max_dims: int, max_side: int) -> st.SearchStrategy[Any]:
    """Drawn axis by axis, so that shrinking can drop any one of them from all the shapes."""

    def build(ranks: Any, axes: Any) -> tuple[Shape, ...]:
        return tuple(
            tuple(1 if stretched[i] else side for side, stretched in axes[:rank])[::-1]
            for i, rank in enumerate(ranks)
        )

    # Most inputs have every axis at its full length.
    rank = st.integers(0, 2 * max_dims)
    stretched = st.tuples(*[st.sampled_from([False, False, True])] * count)
    axis = st.tuples(st.integers(1, max_side), stretched)
    return st.builds(build, st.tuples(*[rank] * count), st.lists(axis, max_size=max_dims))


def generic(rng: np.random.Generator, shape: Shape, domain: Domain = None) -> Any:
    """Random numbers in the domain, clear of its ends and of 0. An open end reaches about 2."""
    if domain is None or callable(domain):
        x = np.asarray(rng.uniform(0.1, 2, shape) * rng.choice([-1, 1], shape))
        return x if domain is None else np.asarray(domain(x))
    low, high = interval(domain)
    if np.isinf(low):
        low = -2.0 if np.isinf(high) else high - 2 * max(1, abs(high))
    if np.isinf(high):
        high = low + 2 * max(1, abs(low)) + 2 * (low < 0)
    fraction = rng.uniform(0.05, 0.95, shape)
    if low < 0 < high:
        return np.where(rng.random(shape) < high / (high - low), high, low) * fraction
    return np.asarray(low + (high - low) * fraction)


def interval(domain: Any) -> tuple[float, float]:
    """The ends of a domain, where None stands for no bound."""
    try:
        low, high = domain
        low, high = float(-np.inf if low is None else low), float(np.inf if high is None else high)
    except (TypeError, ValueError):
        raise InputError(f"A domain is (low, high) or a function, but got {domain!r}.") from None
    if not low < high:
        raise RangeError(f"A domain is (low, high) with low < high, but got {domain!r}.")
    return low, high


def _strategy(x: Any) -> st.SearchStrategy[Any]:
    return x if isinstance(x, st.SearchStrategy) else st.just(x)


def arrays(shape: Any = None, domain: Domain = None, dtype: Any = float) -> st.SearchStrategy[Any]:
    """Plain arrays of generic numbers. `shape` and `dtype` may be strategies themselves.

    >>> from hypothesis import find
    >>> bool(find(arrays((2,), domain=(0, 1)), lambda x: True).min() > 0)
    True
    """

    def build(shape: Shape, dtype: Any, seed: int) -> Any:
        return np.asarray(generic(np.random.default_rng(seed), shape, domain), dtype)

    return st.builds(
        build, shapes() if shape is None else _strategy(shape), _strategy(dtype), seeds
    )


def values(shape: Any = None, domain: Domain = None, dtype: Any = float) -> st.SearchStrategy[Any]:
    """Leaf Values, with the numbers of `arrays`.

    >>> from hypothesis import find
    >>> find(values(), lambda v: v.size > 2).shape
    (3,)
    """
    return arrays(shape, domain, dtype).map(Value)
