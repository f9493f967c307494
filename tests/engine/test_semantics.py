"""What a Value is, and what backward() does: the table in docs/values.md, row by row."""

import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp as bp
from tinygrad_bp import Value
from tinygrad_bp.errors import GradientError


def gradient_of(function, data):
    x = Value(data)
    function(x).sum().backward()
    return x.grad


@pytest.mark.parametrize(
    "constant",
    [3, 3.0, np.int8(3), np.float64(3), np.array(3), Fraction(3), Decimal(3), [3], (3.0,),
     np.array([3]), np.array([3.0], ">f8"), pd.Series([3])],
    ids=repr,
)  # fmt: skip
def test_numbers_lists_and_arrays_are_constants_on_either_side(constant):
    x = Value(2.0)
    results = [x + constant, constant - x, constant * x, x / constant, x**constant, constant**x]
    assert all(type(result) is Value for result in results)
    assert_allclose([result.item() for result in results], [5, 1, 6, 2 / 3, 8, 9])
    sum(results).sum().backward()
    assert x.grad == pytest.approx(1 - 1 + 3 + 1 / 3 + 12 + 9 * np.log(3))


@pytest.mark.parametrize(
    ("given", "kind", "dtype"),
    [
        (2, float, "f8"),
        (True, float, "f8"),
        (10**30, float, "f8"),
        (np.float64(2), float, "f8"),
        (np.array(2), float, "f8"),
        (np.float32(2), np.float32, "f4"),
        (np.float16(2), np.float32, "f4"),
        ([2], np.ndarray, "f8"),
        ([], np.ndarray, "f8"),
        (np.ones((2, 3), np.uint8), np.ndarray, "f8"),
        (np.ones((2, 3), np.float32), np.ndarray, "f4"),
    ],
)
def test_types_of_data_and_grad(given, kind, dtype):
    x = Value(given)
    assert type(x.grad) is kind
    assert_array_equal(x.grad, np.zeros(np.shape(given), dtype), strict=True)
    y = (x * 2 + 1).tanh() ** 2 / 3
    y.sum().backward()
    for numbers in (x.data, x.grad, y.data, y.grad):
        assert type(numbers) is kind
        assert (np.shape(numbers), np.asarray(numbers).dtype) == (np.shape(given), dtype)


def test_a_reduction_to_a_scalar_gives_python_floats():
    total = Value([1.0, 2.0]).sum()
    total.backward()
    assert {type(total.data), type(total.grad), type(total.item())} == {float}


def test_each_gradient_has_its_own_values_dtype():
    narrow, wide = Value(np.float32([1, 2])), Value([3.0, 4.0])
    product = narrow * wide
    product.sum().backward()
    assert (product.dtype, narrow.grad.dtype, wide.grad.dtype) == ("f8", "f4", "f8")


@pytest.mark.parametrize(("old", "new"), [("f4", "f8"), ("f8", "f4")])
def test_the_gradient_keeps_the_dtype_of_the_data_after_assignment(old, new):
    w = Value(np.ones(2, old))
    loss = (w * w).sum()
    loss.backward()
    w.data = np.ones(2, new)
    assert w.grad.dtype == w.dtype
    loss.backward()
    assert w.grad.dtype == w.dtype


@pytest.mark.parametrize("start", [2.0, np.float32(2), [2.0, 2.0], np.float32([2, 2])], ids=repr)
def test_data_grad_and_label_can_be_assigned(start):
    p = Value(start, label="p")
    dtype = p.dtype
    (p * p).sum().backward()
    p.data -= 0.25 * p.grad
    assert np.all(p.data == 1)
    p.grad, p.label = 10, "q"
    (p * 3).sum().backward()
    assert np.all(p.grad == 13)
    assert (p.label, p.dtype, p.shape, np.shape(p.grad)) == ("q", dtype, *[np.shape(start)] * 2)


@pytest.mark.parametrize(
    "forget",
    [Value.zero_grad, lambda p: setattr(p, "grad", 0), lambda p: setattr(p, "grad", None)],
)
@pytest.mark.parametrize("start", [2.0, [2.0, 2.0]])
def test_ways_to_forget_a_gradient(forget, start):
    p = Value(start)
    (p * np.inf).sum().backward()
    forget(p)
    assert_array_equal(p.grad, np.zeros_like(start), strict=True)
    (p * 3).sum().backward()
    assert np.all(p.grad == 3)


def test_a_gradient_can_be_changed_in_place():
    p = Value([1.0, 2.0])
    p.grad[0] = 100
    (p * 3).sum().backward()
    p.grad *= 2
    np.minimum(p.grad, 50, out=p.grad)
    assert_array_equal(p.grad, [50, 6])


def test_repr_shows_a_gradient_only_once_there_is_one():
    x = Value(2.0, label="x")
    assert x.grad == 0
    assert repr(x) == "Value(data=2.0, label='x')"
    (x * 0).backward()
    assert repr(x) == "Value(data=2.0, grad=0.0, label='x')"


@pytest.mark.parametrize("start", [3.0, [3.0]])
class TestBackwardAgain:
    def test_leaves_accumulate_and_inner_nodes_hold_the_latest(self, start):
        x = Value(start)
        square = x * x
        loss = (5 * square).sum()
        for calls in (1, 2, 3):
            loss.backward()
            assert (x.grad, square.grad, loss.grad) == (30 * calls, 5, 1)

    def test_two_losses_share_a_node(self, start):
        x = Value(start)
        shared = x * x
        first, second = (2 * shared).sum(), (7 * shared).sum()
        first.backward()
        second.backward()
        assert (x.grad, shared.grad) == (12 + 42, 7)

    def test_a_result_is_used_again_after_its_own_backward(self, start):
        x = Value(start)
        loss = (x * x).sum()
        loss.backward()
        (loss * loss).backward()
        assert (x.grad, loss.grad) == (6 + 4 * 27, 18)

    def test_a_leaf_can_be_the_result(self, start):
        x = Value(start)
        x.backward(np.full_like(start, 2))
        x.backward(np.full_like(start, 5))
        assert x.grad == 7


def test_a_seed_weights_the_elements():
    x = Value([[1.0, 2.0], [3.0, 4.0]])
    (x * x).backward([[1, 0], [10, -1]])
    assert_array_equal(x.grad, [[2, 0], [60, -8]])


@pytest.mark.parametrize("shape", [(1,), (2, 3)])
def test_a_tensor_needs_a_seed(shape):
    with pytest.raises(GradientError, match=r"needs a seed.*\.sum\(\)"):
        (Value(np.ones(shape)) * 2).backward()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(axis=-1, keepdims=True),
        lambda x: x.mean(axis=(0, 2)),
        lambda x: x.max(1),
        lambda x: x.T,
        lambda x: x.reshape(-1, 3),
        lambda x: x.transpose(2, 0, 1),
        lambda x: x[1, ::-1, None],
        lambda x: x[[0, 0], :, [1, 3]],
        lambda x: x[x > 0],
        lambda x: x - np.arange(3)[:, None],
        lambda x: x @ np.arange(4),
        lambda x: -abs(+x),
        lambda x: x[:0].sum(0),
    ],
)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_forward_values_are_numpys(function, dtype):
    data = np.arange(-12, 12, dtype=dtype).reshape(2, 3, 4)
    assert_array_equal(function(Value(data)).data, function(data), strict=True)


def test_broadcast_operands_get_sums():
    column, row, number = Value([[1.0], [2.0]]), Value([10.0, 20.0, 30.0]), Value(2.0)
    (column * row * number).sum().backward()
    assert_array_equal(column.grad, [[120], [120]])
    assert_array_equal(row.grad, [6, 6, 6])
    assert number.grad == 180


def test_comparisons_are_plain_and_values_hash_by_identity():
    a, b, v = Value(1.0), Value(1.0), Value([[0.0, 2.0]])
    assert_array_equal(v > a, [[False, True]], strict=True)
    assert a == b and a <= b and not a < b and a != 2 and a != "text"
    assert len({a, b}) == 2
    assert 2 in v and 1 not in v
    assert max(a, a * 3).data == 3


@pytest.mark.parametrize(
    ("function", "data", "expected"),
    [
        (lambda x: np.maximum(x, 1), 1.0, 0.5),
        (lambda x: np.minimum(1, x), [0.0, 1.0, 2.0], [1, 0.5, 0]),
        (lambda x: np.maximum(x, x), 1.0, 1),
        (np.max, [3.0, 1.0, 3.0, 3.0, 3.0], [0.25, 0, 0.25, 0.25, 0.25]),
        (lambda x: x.min(axis=1), [[1.0, 1.0], [2.0, 3.0]], [[0.5, 0.5], [1, 0]]),
        (bp.relu, 0.0, 0),
        (bp.relu, [0.0], [0]),
        (abs, 0.0, 0),
        (abs, [0.0], [0]),
        (np.linalg.norm, [0.0, 0.0], [0, 0]),
    ],
)
def test_kinks(function, data, expected):
    assert_array_equal(gradient_of(function, data), expected)


def test_cholesky_and_eigh_read_one_triangle():
    matrix = [[4.0, 99.0], [0.0, 9.0]]
    assert_allclose(gradient_of(np.linalg.cholesky, matrix), [[1 / 4, 0], [1 / 2, 1 / 6]])
    assert_allclose(gradient_of(lambda a: np.linalg.eigh(a)[0], matrix), np.eye(2))


def test_the_ways_out_of_the_graph():
    x = Value(3.0)
    (x * x.data * x.item() * x.detach()).backward()
    assert x.grad == 27
    assert f"{x:.2f} {Value([1.0, 2.5]):.1f}" == "3.00 [1.0 2.5]"


def test_a_detached_value_is_an_independent_leaf():
    x = Value([1.0, 2.0])
    detached = x.detach()
    detached.data[0] = 5
    (detached * detached).sum().backward()
    assert_array_equal([x.data, x.grad, detached.grad], [[1, 2], [0, 0], [10, 4]])


def test_round_gives_a_constant():
    assert round(Value(2.26), 1) == 2.3
    assert (math.floor(Value(2.26)), math.ceil(Value(2.26))) == (2, 3)
    assert not isinstance(round(Value(2.26)), Value)


@pytest.mark.parametrize("start", [8.0, [8.0], np.float32([8])], ids=repr)
class TestAugmentedAssignment:
    def test_is_in_place_under_no_grad(self, start):
        p = parameter = Value(start)
        with bp.no_grad():
            p -= 2
            p += np.float64(4)
            p *= 3
            p /= 6
            p **= 2
        assert p is parameter
        assert (p.item(), p.dtype) == (25, np.asarray(start).dtype)

    @pytest.mark.parametrize("scale", [lambda step: step, lambda step: 1 * step])
    def test_a_step_that_is_a_value_updates_the_parameter_too(self, start, scale):
        p = parameter = Value(start)
        step = Value(start) / 4
        with bp.no_grad():
            p -= scale(step)
        assert parameter.item() == 6

    def test_is_refused_on_a_leaf_while_recording(self, start):
        p = Value(start)
        with pytest.raises(GradientError, match=r"p\.data -= x.*no_grad.*p = p - x"):
            p -= 1
        assert p.item() == 8

    def test_a_total_rebinds(self, start):
        x = Value(start)
        total = zero = Value(0.0)
        total += x
        partial = total
        total *= 3
        total += x * x
        total.sum().backward()
        assert (zero.data, partial.item(), total.item(), x.grad) == (0, 8, 88, 19)


@pytest.mark.parametrize(
    "look",
    [
        lambda loss, x: str(bp.explain(loss)),
        lambda loss, x: str(bp.diagnose(loss)),
        lambda loss, x: str(bp.audit(loss, {"x": 6.0})),
    ],
)
def test_inspection_needs_no_backward_and_changes_no_gradient(look):
    x = Value(3.0, label="x")
    loss = x * x
    before = look(loss, x)
    assert (x.grad, loss.grad) == (0, 0)
    x.grad = 100.0
    assert look(loss, x) == before
    assert (x.grad, loss.grad) == (100, 0)


def test_randomness_comes_only_from_rng():
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    first, again, other = (bp.nn.MLP(2, [3], rng=rng).layers[0].weight for rng in (0, 0, None))
    assert_array_equal(first.data, again.data)
    assert not np.array_equal(first.data, other.data)
    assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002
