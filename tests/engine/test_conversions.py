"""No conversion loses a gradient silently, and bad input changes nothing."""

import copy
import inspect
import math
import operator
import pickle
import traceback
from collections import deque

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp as bp
from tinygrad_bp import Value, nn
from tinygrad_bp.errors import InputError, RangeError, ShapeError, UnsupportedError

MASKED = np.ma.array([1.0, 2.0], mask=[False, True])


@pytest.mark.parametrize(
    "convert",
    [float, int, complex, math.exp, np.float32, lambda v: np.asarray(v, float),
     lambda v: np.array([v, v], float), lambda v: operator.setitem(np.zeros(2), slice(None), v)],
)  # fmt: skip
def test_conversions_raise_and_name_the_way_out(convert):
    with pytest.raises(InputError, match=r"lose its gradient.*np\.exp\(v\).*v\.item\(\)"):
        convert(Value([2.0, 3.0]))


@pytest.mark.parametrize("convert", [float, int, complex, math.exp, "%f".__mod__])
def test_so_do_those_of_a_scalar(convert):
    with pytest.raises(InputError, match=r"v\.item\(\)"):
        convert(Value(2.0))


def test_tools_that_inspect_objects_can_look_at_a_value():
    assert Value(1.0) == pytest.approx(1.0) != Value(1.1)
    assert dict(inspect.getmembers(Value(np.eye(2))))["shape"] == (2, 2)


@pytest.mark.parametrize(
    "convert",
    [
        lambda a, v: operator.setitem(a, 0, v),
        lambda a, v: np.array([v], float),
        lambda a, v: scipy.linalg.expm(v * np.eye(2)),
    ],
)
def test_where_numpy_wraps_the_error_the_rewrite_still_shows(convert):
    array = np.zeros(2)
    with pytest.raises((ValueError, TypeError)) as caught:
        convert(array, Value(2.0))
    assert "np.stack([...]), not a[i] = v" in "".join(traceback.format_exception(caught.value))
    assert not array.any()


def test_adding_a_value_into_an_array_shows_the_rewrite():
    array = np.zeros(2)
    with pytest.raises(InputError, match=r"a = a \+ v"):
        array += Value([1.0, 2.0])
    assert not array.any()


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda v: np.array([v[0], v[1] * 3]).sum(), [1, 3]),
        (lambda v: np.array([v, v * 3]).sum(), [4, 4]),
        (lambda v: np.asarray(v).sum(), [1, 1]),
        (lambda v: np.mean([v[0], v[1]]), [0.5, 0.5]),
        (lambda v: np.mean([v, v]), [0.5, 0.5]),
        (lambda v: np.std([v[0], v[1]]), [-0.5, 0.5]),
        (lambda v: np.linalg.norm([v[0], v[1]]), [0.6, 0.8]),
        (lambda v: np.log([v[0], v[1]]).sum(), [1 / 3, 1 / 4]),
        (lambda v: np.full(3, v[0]).sum(), [3, 0]),
        (lambda v: (v * np.array([v[1], 2.0])).sum(), [4, 5]),
        (lambda v: (v * [v[1], 2.0]).sum(), [4, 5]),
        (lambda v: np.array([5.0, 7.0]).dot(v), [5, 7]),
        (lambda v: (pd.Series([5.0, 7.0]) * v).sum(), [5, 7]),
        (lambda v: sum(v), [1, 1]),
        (lambda v: v.copy().sum(), [1, 1]),
        (lambda v: v.astype(float).sum(), [1, 1]),
        (lambda v: v.astype(np.float32).sum(), [1, 1]),
        (lambda v: copy.copy(v).sum(), [1, 1]),
        (lambda v: copy.deepcopy({"v": v})["v"].sum(), [1, 1]),
        (lambda v: copy.deepcopy(v * 2).sum(), [2, 2]),
        (lambda v: scipy.special.expit(v - [3, 4]).sum(), [0.25, 0.25]),
        (lambda v: scipy.linalg.norm(v), [0.6, 0.8]),
    ],
)
def test_these_keep_the_gradient(function, expected):
    assert_allclose(bp.grad(function)(np.array([3.0, 4.0])), expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda v: pickle.loads(pickle.dumps(v)),
        lambda v: Value(v),
        lambda v: MASKED + v,
        lambda v: operator.imul(MASKED.copy(), v),
        lambda v: np.ma.exp(v),
    ],
)
def test_these_would_lose_it_and_raise(function):
    with pytest.raises(InputError):
        bp.grad(lambda v: function(v).sum())(np.array([3.0, 4.0]))


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        (1j, InputError, "complex"),
        (np.ones(2, np.complex64), InputError, "complex"),
        ("1.5", InputError, "text"),
        ([1, "2"], InputError, "text"),
        (pd.Series([1.0, "2"]), InputError, "str"),
        (MASKED, InputError, "masked"),
        ([MASKED, MASKED], InputError, "masked"),
        ([1.0, np.ma.masked], InputError, "masked"),
        (None, InputError, "NoneType"),
        ([1.0, None], InputError, "NoneType"),
        ({1: 2}, InputError, "dict"),
        (np.datetime64("2020"), InputError, "datetime64"),
        (deque([Value(1.0)]), InputError, "deque of Values"),
        ([[1.0, 2.0], [3.0]], ShapeError, "different lengths"),
        ([10**400], RangeError, "too large"),
    ],
    ids=lambda x: type(x).__name__,
)
def test_unusable_data_is_refused_at_every_door(given, error, words):
    v = Value([1.0, 2.0])
    doors = {
        "Value": lambda: Value(given),
        "add": lambda: v + given,
        "multiply": lambda: v[0] * given,
        "Value.data": lambda: setattr(v, "data", given),
        "Value.grad": lambda: setattr(v, "grad", given),
        "backward": lambda: v.backward(given),
    }
    if given is None:  # It means "no gradient" and "no seed".
        del doors["Value.grad"], doors["backward"]
    for name, door in doors.items():
        with pytest.raises(error, match=f"^{name}.*{words}"):
            door()
    assert_array_equal([v.data, v.grad], [[1, 2], [0, 0]])


def subtract_under_no_grad(p, step):
    with bp.no_grad():
        p -= step


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda m: m + np.ones(4), ShapeError, r"add.*\(2, 3\).*\(4,\)"),
        (lambda m: np.ones(4) / m, ShapeError, r"divide.*\(4,\).*\(2, 3\)"),
        (lambda m: m < m.T, ShapeError, r"less.*\(2, 3\).*\(3, 2\)"),
        (lambda m: m @ m, ShapeError, r"matmul.*\(2, 3\).*\(2, 3\)"),
        (lambda m: m @ np.ones(2), ShapeError, r"matmul.*\(2, 3\).*\(2,\)"),
        (lambda m: m @ 2, ShapeError, r"matmul.*\(2, 3\).*\(\)"),
        (lambda m: m.reshape(4), ShapeError, r"reshape.*\(2, 3\).*4"),
        (lambda m: m.sum(axis=2), ShapeError, r"sum.*axis 2.*\(2, 3\)"),
        (lambda m: m[:0].max(), ShapeError, r"max.*\(0, 3\)"),
        (lambda m: m[2], RangeError, r"\(2, 3\).*index 2"),
        (lambda m: m[[0, 5]], RangeError, r"\(2, 3\).*index 5"),
        (lambda m: m[np.ones(3, bool)], RangeError, r"mask of shape \(3,\)"),
        (lambda m: m[1.0], InputError, "index needs integers.*float64"),
        (lambda m: m.item(), ShapeError, r"item.*\(2, 3\)"),
        (lambda m: len(m.sum()), InputError, "scalar"),
        (lambda m: m.astype(complex), InputError, "astype.*complex"),
        (lambda m: Value([m, m]), InputError, r"np\.stack"),
        (lambda m: m * np.ones((2, 3)).view(np.matrix), InputError, r"multiply.*np\.matrix"),
        (lambda m: m.backward(np.ones(3)), ShapeError, r"backward.*\(2, 3\).*\(3,\)"),
        (lambda m: operator.setitem(m, 0, 1), InputError, r"\.at\[index\].*\.data\[index\]"),
        (lambda m: setattr(m, "data", np.ones(3)), ShapeError, r"data.*\(2, 3\).*\(3,\)"),
        (lambda m: setattr(m, "grad", np.ones(3)), ShapeError, r"grad.*\(2, 3\).*\(3,\)"),
        (lambda m: subtract_under_no_grad(m, np.ones((5, 2, 3))), ShapeError, r"\(5, 2, 3\)"),
        (lambda m: np.fft.fft(m), UnsupportedError, r"fft.*bp\.primitive"),
        (lambda m: scipy.special.airy(m), UnsupportedError, "airy"),
        (lambda m: np.add.reduceat(m, [0]), UnsupportedError, r"add\.reduceat"),
        (lambda m: np.exp(m, where=m > 1), UnsupportedError, "exp.*where="),
        (lambda m: m.sum(colour=1), UnsupportedError, "sum.*colour="),
        (lambda m: nn.mse(m[:, :1], np.ones(2)), ShapeError, r"mse.*\(2, 1\).*\(2,\)"),
        (lambda m: nn.cross_entropy(m, [0, -1]), RangeError, "cross_entropy.*-1"),
        (lambda m: nn.cross_entropy(m, [0, 3]), RangeError, "cross_entropy.*3"),
    ],
)
def test_a_mistake_names_the_op_and_changes_nothing(mistake, error, words):
    data = np.arange(6.0).reshape(2, 3)
    m = Value(data)
    loss = (m * m).sum()
    loss.backward()
    with pytest.raises(error, match=words):
        mistake(m)
    assert_array_equal([m.data, m.grad], [data, 2 * data])
    (loss + m.sum()).backward()
    assert_array_equal(m.grad, 4 * data + 1)


def test_a_backward_pass_that_fails_half_way_changes_no_gradient():
    broken = bp.primitive(lambda x: x, lambda g, out, x: 1 // 0)
    early, late = Value(1.0), Value(2.0)
    product = broken(early) * late
    late.grad = 5.0
    with pytest.raises(ZeroDivisionError):
        (product + late).backward()
    assert (early.grad, late.grad, product.grad) == (0, 5, 0)
