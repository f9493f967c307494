"""Discarded branches, tails and small integer constants."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp as bp
from tinygrad_bp import Value, nn

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# Each is the sum of sqrt(x) over the positive elements of [-1, 0, 4].
DISCARDING = {
    "where": lambda x: np.where(x > 0, np.sqrt(x), 0).sum(),
    "where, other branch": lambda x: np.where(x <= 0, 0, np.exp(np.log(x) / 2)).sum(),
    "nested where": lambda x: np.where(x >= 0, np.where(x != 0, x / np.sqrt(x), 0), 0).sum(),
    "mask": lambda x: np.sqrt(x)[x > 0].sum(),
    "integer": lambda x: np.sqrt(x)[2],
    "slice": lambda x: (x**0.5)[2:].sum(),
    "index array": lambda x: np.sqrt(x)[[2]].sum(),
    "after moving": lambda x: np.sqrt(x).reshape(3, 1).T[0, 2],
    "after a sum": lambda x: np.sqrt(x[:, None] * np.ones(2)).mean(axis=1)[2],
    "after a product": lambda x: (np.sqrt(x)[:, None] @ np.ones((1, 2)))[2, 0],
    "scalars": lambda x: sum(np.where(item > 0, np.sqrt(item), 0) for item in x),
}


@pytest.mark.parametrize("function", DISCARDING.values(), ids=DISCARDING)
def test_discarded_elements_contribute_exactly_zero_at_every_order(function):
    data = np.array([-1.0, 0.0, 4.0])
    x = Value(data)
    function(x).backward()
    assert_allclose(x.grad, [0, 0, 1 / 4])
    assert_allclose(bp.hessian(function)(data), np.diag([0, 0, -1 / 32]))
    third = bp.grad(lambda x: bp.grad(lambda x: bp.grad(function)(x).sum())(x).sum())
    assert_allclose(third(data), [0, 0, 3 / 256])


def test_an_inner_gradient_is_clean_too():
    x = Value([-1.0, 4.0])
    positive = np.where(x > 0, x, 0)
    np.where(x > 0, np.log(positive), 0).sum().backward()
    assert_array_equal([x.grad, positive.grad], [[0, 0.25], [0, 0.25]])


@pytest.mark.parametrize("zero", [0.0, [0.0]])
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: np.sqrt(x) ** 2, np.nan),
        (lambda x: np.sqrt(x) * 0, np.nan),
        (lambda x: np.where(x > 0, np.sqrt(x), 0) + np.sqrt(x), np.inf),
        (lambda x: np.maximum(np.log(x), -5), 0),
        (lambda x: np.log(x).relu(), 0),
        (lambda x: x**0, 0),
        (lambda x: 0 ** (x + 2), 0),
    ],
)
def test_only_what_was_discarded_is_zeroed(function, expected, zero):
    x = Value(zero)
    function(x).sum().backward()
    assert_array_equal(x.grad, expected)


def test_curvature_survives_at_a_minimum():
    assert bp.grad(bp.grad(lambda x: np.where(x > -1, np.sin(x) ** 2, np.log(x))))(0.0) == 2


@pytest.mark.parametrize("wrap", [float, np.atleast_1d])
@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (bp.sigmoid, 40, math.exp(-40)),
        (bp.sigmoid, -40, math.exp(-40)),
        (bp.sigmoid, 800, 0),
        (bp.sigmoid, -800, 0),
        (np.tanh, 30, 4 * math.exp(-60)),
        (np.tanh, -800, 0),
        (bp.softplus, -40, math.exp(-40)),
        (bp.softplus, 800, 1),
        (np.expm1, -50, math.exp(-50)),
        (lambda x: 1e200 / x, 1e200, -1e-200),
        (lambda x: 1e-200 / x, 1e-200, -1e200),
        (lambda x: 1 / x, 0, -np.inf),
        (np.exp, 1000, np.inf),
        (np.sqrt, 0, np.inf),
        (np.log, 0, np.inf),
    ],
)
def test_tails(function, at, expected, wrap):
    x = Value(wrap(at))
    function(x).sum().backward()
    assert_allclose(x.grad, expected, rtol=1e-14)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("function", "value", "gradient"),
    [
        (bp.logsumexp, 2000, [1, 0, 0]),
        (lambda z: bp.softmax(z)[0], 1, [0, 0, 0]),
        (lambda z: bp.log_softmax(z)[1], -2000, [-1, 1, 0]),
        (lambda z: nn.cross_entropy(z[None], [1]), 2000, [1, -1, 0]),
    ],
)
def test_extreme_logits(function, value, gradient):
    logits = Value([2000, 0, -np.inf])
    result = function(logits)
    result.backward()
    assert result.data == value
    assert_array_equal(logits.grad, gradient)


@pytest.mark.parametrize("wrap", [lambda x: x, np.atleast_1d])
@pytest.mark.parametrize(
    ("function", "constant", "expected"),
    [
        (lambda x, c: x**c, np.int8(-128), -128 * 2.0**-129),
        (lambda x, c: x**c, np.uint8(0), 0),
        (lambda x, c: x**c, np.True_, 1),
        (lambda x, c: c**x, np.uint8(3), 9 * math.log(3)),
        (lambda x, c: c / x, np.uint8(200), -50),
        (lambda x, c: c / x, np.int8(-128), 32),
        (lambda x, c: c - x, np.True_, -1),
        (lambda x, c: np.logaddexp(c, x), np.uint8(3), 1 / (1 + math.e)),
    ],
)
def test_small_integers_neither_wrap_nor_lose_precision(function, constant, expected, wrap):
    x = Value(2.0)
    function(x, wrap(constant)).sum().backward()
    assert_allclose(x.grad, expected, rtol=1e-14)


@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_a_product_with_a_lone_zero_keeps_its_nan(odd):
    zero, row = Value([[0.0]]), np.array([[odd, 1.0]])
    assert_array_equal((zero @ row).data, [[np.nan, 0]])
    assert_array_equal((row.T @ zero).data, [[np.nan], [0]])


def test_a_sum_of_gradients_that_raises_changes_none():
    huge, other = Value([1.0]), Value([1.0])
    huge.grad, other.grad = 1e308, 1.0
    loss = np.sum(huge * 1e308 + other)
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        loss.backward()
    assert (huge.grad[0], other.grad[0]) == (1e308, 1)


def test_interp_takes_no_queries_but_needs_a_table():
    assert np.interp(Value([]), [0.0, 1.0], Value([2.0, 3.0])).shape == (0,)
    with pytest.raises(ValueError, match="at least 1"):
        np.interp(Value([0.5]), [], Value([]))
