"""Losses against SciPy and their closed-form gradients."""

import numpy as np
import pytest
from scipy import special

import tinygrad_bp as bp
from tinygrad_bp import Value, nn
from tinygrad_bp.errors import InputError, RangeError, ShapeError

RNG = np.random.default_rng(0)
Z, Y, LABELS = 3 * RNG.normal(size=(2, 5, 4)), RNG.random((2, 5, 4)), RNG.integers(4, size=(2, 5))
HOT = np.eye(4)[LABELS]
BCE = -np.mean(Y * special.log_expit(Z) + (1 - Y) * special.log_expit(-Z))
CE = -np.sum(HOT * special.log_softmax(Z, -1)) / 10
both_ways = pytest.mark.parametrize("wrap", [lambda f: f, bp.jit], ids=["eager", "jit"])


@both_ways
@pytest.mark.parametrize(
    ("loss", "target", "value", "gradient"),
    [
        (nn.squared_error, Y, np.sum((Z - Y) ** 2) / 2, Z - Y),
        (nn.mse, Y, np.mean((Z - Y) ** 2), (Z - Y) / 20),
        (nn.binary_cross_entropy, Y, BCE, (special.expit(Z) - Y) / 40),
        (nn.cross_entropy, LABELS, CE, (special.softmax(Z, -1) - HOT) / 10),
    ],
)
def test_value_and_gradient(wrap, loss, target, value, gradient):
    found = wrap(bp.value_and_grad(loss))(Z, target)
    assert found[0] == pytest.approx(value, rel=1e-12)
    np.testing.assert_allclose(found[1], gradient, atol=1e-14)
    assert loss(Value(Z.astype(np.float32)), target).dtype == np.float32


@both_ways
def test_binary_cross_entropy_in_the_tails(wrap):
    f, inf, tail = wrap(bp.value_and_grad(nn.binary_cross_entropy)), np.inf, np.exp(-40)
    cases = [(inf, 1, 0, 0), (-inf, 0, 0, 0), (inf, 0, inf, 1), (-inf, 0.5, inf, -0.5)]
    cases += [(40, 1, tail, -tail), (-2000, 1, 2000, -1), (0, 1, np.log(2), -0.5)]
    for z, y, *expected in cases:
        value, gradient = f(np.array([z], float), np.array([y], float))
        np.testing.assert_allclose([value, *gradient], expected, rtol=1e-12)


def test_binary_cross_entropy_has_curvature_at_zero_and_a_gradient_for_targets():
    assert bp.grad(bp.grad(nn.binary_cross_entropy))(0.0, 1.0) == 0.25
    to_targets = bp.grad(nn.binary_cross_entropy, 1)(np.array([3.0, -2.0]), np.array([1.0, 0.0]))
    np.testing.assert_allclose(to_targets, [-1.5, 1])


@both_ways
def test_cross_entropy_takes_huge_and_excluded_logits(wrap):
    logits = np.array([[2000, 0, -np.inf]])
    value, gradient = wrap(bp.value_and_grad(nn.cross_entropy))(logits, np.array([1]))
    assert value == 2000 and gradient.tolist() == [[1, -1, 0]]


@both_ways
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.float32, float])
def test_labels_as_users_hold_them(wrap, dtype):
    loss = wrap(nn.cross_entropy)(np.log([[1, 3], [1, 1]]), np.array([1, 0], dtype))
    assert loss == pytest.approx(-np.log(0.75 * 0.5) / 2)


@both_ways
@pytest.mark.parametrize(
    ("loss", "shape", "bad"),
    [
        *[(nn.cross_entropy, (2, 3), bad) for bad in (-1, 3, 1.5, np.nan)],
        *[(nn.binary_cross_entropy, 2, bad) for bad in (-1, 2, np.nan)],
    ],
)
def test_bad_labels_are_refused_on_every_call(wrap, loss, shape, bad):
    loss = wrap(loss)
    loss(np.zeros(shape), np.array([0, 1], type(bad)))
    with pytest.raises(RangeError, match="position 1"):
        loss(np.zeros(shape), np.array([0, bad]))


@pytest.mark.parametrize("loss", [nn.mse, nn.squared_error, nn.binary_cross_entropy])
def test_targets_are_never_broadcast(loss):
    with pytest.raises(ShapeError, match=r"\(3, 1\).*\(3,\)"):
        loss(Value(np.zeros((3, 1))), np.zeros(3))


def test_other_mistakes_are_named():
    with pytest.raises(ShapeError, match="one-hot"):
        nn.cross_entropy(Z, HOT)
    with pytest.raises(InputError, match="text"):
        nn.cross_entropy(np.zeros((1, 2)), ["cat"])
    with pytest.raises(ShapeError, match="at least one"):
        nn.mse(Value(np.zeros(0)), [])
