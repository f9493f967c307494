"""Random indices of every kind, read and written, against NumPy."""

import numpy as np
import pytest
from case_table import changed
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_bp as bp
from tinygrad_bp import Value, errors
from tinygrad_bp.testing import shapes
from tinygrad_bp.testing.strategies import seeds

many = settings(max_examples=8 * settings().max_examples)
KINDS = ["int", "slice", "array", "list", "column", "0-d", "mask", "mask2", "new", "...", "bool"]


@st.composite
def indexed(draw):
    """An array and an index, which NumPy may refuse."""
    rng = np.random.default_rng(draw(seeds))
    x = rng.normal(size=draw(shapes(max_dims=4)))
    parts, axis = [], 0
    for kind in draw(st.lists(st.sampled_from(KINDS), max_size=4)):
        n, *rest = x.shape[axis:] or (1,)
        places = rng.integers(-n, n, 2)
        parts.append(
            {
                "int": int(places[0]),
                "slice": slice(*rng.choice([None, *places], 2), rng.choice([None, -1, 2])),
                "array": places.astype(np.int8),
                "list": places.tolist(),
                "column": places[:, None],
                "0-d": np.array(places[0]),
                "mask": rng.random(n) < 0.6,
                "mask2": rng.random((n, *rest[:1])) < 0.6,
                "new": None,
                "...": ...,
                "bool": bool(rng.random() < 0.8),
            }[kind]
        )
        axis += {"mask2": 2, "new": 0, "bool": 0, "...": len(rest) // 2}.get(kind, 1)
    return x, tuple(parts), rng


@many
@given(indexed())
def test_reading(drawn):
    x, index, rng = drawn
    try:
        expected = x[index]
    except IndexError:
        with pytest.raises(IndexError):
            Value(x)[index]
        return
    got, pullback = bp.vjp(lambda x: x[index], x)
    np.testing.assert_array_equal(got, expected, strict=True)
    seed = rng.normal(size=expected.shape)
    np.testing.assert_allclose(pullback(seed)[0], changed(0 * x, index, seed, "add"), atol=1e-14)
    batch = bp.vmap(lambda x: x[index])(np.stack([x, 2 * x]))
    np.testing.assert_array_equal(batch, np.stack([expected, 2 * expected]), strict=True)


@many
@given(indexed(), st.sampled_from(["set", "add"]), st.booleans())
def test_writing(drawn, how, one_value):
    x, index, rng = drawn
    try:
        values = rng.normal(size=() if one_value else x[index].shape)
        expected = changed(x, index, values, how)
    except IndexError:
        with pytest.raises(IndexError):
            changed(Value(x), index, 1.0, how)
        return
    got, pullback = bp.vjp(lambda x, values: changed(x, index, values, how), x, values)
    np.testing.assert_allclose(got, expected, atol=1e-14, strict=True)
    # The function is linear, so its pullback is its transpose.
    seed, dx, dvalues = (rng.normal(size=a.shape) for a in (x, x, values))
    to_x, to_values = pullback(seed)
    moved = np.sum(seed * changed(dx, index, dvalues, how))
    assert np.sum(to_x * dx) + np.sum(to_values * dvalues) == pytest.approx(moved)


def test_each_example_may_have_its_own_indices():
    x, rows = np.arange(24.0).reshape(2, 3, 4), np.array([[2, 2], [0, 1]])
    for f in (
        lambda x, i: x[i, 1:],
        lambda x, i: x[i[0], i],
        lambda x, i: changed(x, (slice(None), i), x[:, :2] ** 2, "set"),
        lambda x, i: changed(x, i, x[0], "add"),
    ):
        np.testing.assert_array_equal(bp.vmap(f)(x, rows), [f(x[0], rows[0]), f(x[1], rows[1])])


def test_at_leaves_the_original_and_keeps_its_type():
    v = Value(np.ones(3, np.float32))
    assert v.at[0].set(np.float64(2)).dtype == np.float32
    assert v.data.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("act", "error", "words"),
    [
        (lambda v: v[1.0], errors.InputError, "integers or booleans"),
        (lambda v: v[v], errors.InputError, "astype"),
        (lambda v: v[3], errors.RangeError, "out of bounds"),
        (lambda v: v[[0, 3]], errors.RangeError, "out of bounds"),
        (lambda v: v[[True, False]], errors.RangeError, "mask of shape"),
        (lambda v: v.at[3].set(0), errors.RangeError, "out of bounds"),
        (lambda v: v.at[:2].set(v), errors.ShapeError, r"\(3,\).*\(2,\)"),
        (lambda v: bp.vmap(lambda x: x[x > 0])(v[None]), errors.TraceError, "np.where"),
    ],
)
def test_bad_indices(act, error, words):
    with pytest.raises(error, match=words):
        act(Value([1.0, 2.0, 3.0]))
