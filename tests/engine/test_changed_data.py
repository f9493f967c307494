"""The gradient is that of the computation as it ran, and nothing shares memory by surprise."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp as bp
from tinygrad_bp import Value


def subtract_under_no_grad(w):
    with bp.no_grad():
        w -= 100


def step_of_sgd(w):
    w.grad = 100.0
    bp.optim.SGD([w], lr=1.0).step()
    w.zero_grad()


def subtract_from_data(w):
    w.data -= 100


# Each takes 100 off every element.
CHANGES = {
    "assignment": lambda w: setattr(w, "data", w.data - 100),
    "augmented": subtract_from_data,
    "elements": lambda w: w.data.__setitem__(slice(None), [-99, -98]),
    "out": lambda w: np.subtract(w.data, 100, out=w.data),
    "ufunc.at": lambda w: np.add.at(w.data, [0, 1], -100),
    "no_grad": subtract_under_no_grad,
    "optimizer": step_of_sgd,
}
HOLDERS = {
    "array": lambda w: w.data,
    "view": lambda w: w.data[::-1][::-1],
    "memoryview": lambda w: np.asarray(memoryview(w.data)),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_changing_a_leaf_affects_only_later_operations(change):
    w = Value([1.0, 2.0])
    view = w.reshape(2, 1)
    before = (w * w).sum() + (view**3).sum()
    change(w)
    after = (w * w).sum()
    before.backward()
    assert_array_equal(w.grad, [2 + 3, 4 + 12])
    assert_array_equal(view.data, [[1], [2]])
    w.zero_grad()
    after.backward()
    assert_array_equal(w.grad, [-198, -196])


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_writing_through_an_older_view(hold):
    w = Value([1.0, 2.0])
    held = hold(w)
    first = (w * w).sum()
    held[0] = 10
    second = (w * w).sum()
    held[1] = 20
    del held
    third = (w * w).sum()
    w.data[:] = 0
    (first + second + third).backward()
    assert_array_equal(w.grad, [2 + 20 + 20, 4 + 4 + 40])


@pytest.mark.parametrize("start", [1.0, np.float32(1), [1.0]], ids=repr)
def test_changing_an_inner_node_leaves_its_own_rule_alone(start):
    x = Value(start)
    y = np.exp(x)
    before = y * y
    y.data *= 0
    y.data += 5
    (before + y * y).sum().backward()
    assert_allclose(x.grad, (2 * np.e + 10) * np.e, rtol=1e-6)


def test_changing_a_scalar_leaf():
    x = Value(3.0)
    y = x * x * x
    x.data = 100.0
    y.backward()
    assert x.grad == 27


def test_a_result_is_not_a_view_of_its_operand():
    w = Value([[1.0, 2.0]])
    for result in (w.T, w[0], w.reshape(2), w.copy(), np.broadcast_to(w, (3000, 2))):
        result.data[...] = 0
    assert_array_equal(w.data, [[1, 2]])


def test_the_array_that_a_value_was_made_from_or_given():
    source, replacement = np.array([1.0, 2.0]), np.array([3.0, 4.0])
    w = Value(source)
    source[:] = 0
    assert_array_equal(w.data, [1, 2])
    w.data = w.grad = replacement
    replacement[:] = 0
    assert_array_equal([w.data, w.grad], [[3, 4], [3, 4]])


scale = bp.primitive(lambda x, by: x * by, lambda g, out, x, by: g * by)
product = bp.primitive(np.multiply, lambda g, out, x, y: g * y, None)


@pytest.mark.parametrize(
    ("use", "outside", "expected"),
    [
        (lambda w, a: w * a, [2.0, 3.0], [2, 3]),
        (lambda w, a: a * w, [2, 3], [2, 3]),
        (lambda w, a: w * a[::-1], [2.0, 3.0], [3, 2]),
        (lambda w, a: a @ w, [[2.0, 3.0]], [2, 3]),
        (lambda w, a: np.dot(w, a), [2.0, 3.0], [2, 3]),
        (lambda w, a: np.einsum("i,i", w, a), [2.0, 3.0], [2, 3]),
        (lambda w, a: np.linalg.solve(a, w), [[2.0, 0.0], [0.0, 4.0]], [0.5, 0.25]),
        (lambda w, a: np.maximum(w, a), [5.0, 1.0], [0, 1]),
        (lambda w, a: w[a], [1, 1, 0], [1, 2]),
        (lambda w, a: w[a], [False, True], [0, 1]),
        (lambda w, a: np.take(w, a), [1, 1], [0, 2]),
        (lambda w, a: np.where(a, w, 0), [False, True], [0, 1]),
        (lambda w, a: bp.nn.squared_error(w, a), [5.0, 5.0], [-4, -3]),
        (lambda w, a: product(w, a), [2.0, 3.0], [2, 3]),
        (lambda w, a: scale(w, by=a), [2.0, 3.0], [2, 3]),
    ],
)
@pytest.mark.parametrize("container", [np.array, lambda x: np.array(x).tolist()])
def test_a_buffer_index_or_mask_is_reused(use, outside, expected, container):
    w, buffer = Value([1.0, 2.0]), container(outside)
    loss = use(w, buffer).sum()
    buffer[:] = np.zeros_like(buffer)
    loss.backward()
    assert_allclose(w.grad, expected)


def test_a_primitive_that_returns_the_same_buffer_every_time():
    buffer = np.empty(1)
    exp = bp.primitive(lambda x: np.exp(x, out=buffer), lambda g, out, x: g * out)
    x = Value([1.0])
    (exp(x) + exp(2 * x)).sum().backward()
    assert_allclose(x.grad, np.e + 2 * np.e**2)


def test_higher_derivatives_use_the_data_as_recorded():
    captured, buffer = Value([2.0]), np.array([5.0])

    def function(x):
        result = (x**3 * captured * buffer).sum()
        captured.data[:] = buffer[:] = 0
        return result

    assert bp.grad(bp.grad(function))(1.0) == 60


@pytest.mark.parametrize("size", [2, 5000])
def test_no_gradient_shares_memory_or_is_a_broadcast_view(size):
    a, b, c = (Value(np.ones(size)) for _ in range(3))
    total, seed = a + b, np.ones(size)
    result = total.reshape(size) + c.sum()
    result.backward(seed)
    values = [a, b, c, total, result]
    arrays = [seed, *(v.grad for v in values), *(v.data for v in values)]
    assert not any(np.shares_memory(x, y) for x, y in combinations(arrays, 2))
    assert all(x.flags.writeable and x.strides == (8,) for x in arrays)


def test_changing_the_seed_or_one_gradient_changes_no_other():
    a, b, seed = Value([1.0]), Value([2.0]), np.ones(1)
    (a + b).backward(seed)
    seed[0] = 50
    a.grad[0] = 70
    assert b.grad == 1


def test_a_gradient_that_was_kept_is_not_overwritten():
    w = Value([1.0])
    history = []
    for _ in range(3):
        history.append(w.grad)
        (w * 2).sum().backward()
    w.zero_grad()
    assert_array_equal(history, [[0], [2], [4]])
