"""Python floats and NumPy arrays give the same results, NaN and infinity included."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tinygrad_bp import Value
from tinygrad_bp.engine import binary, unary
from tinygrad_bp.ops import REGISTRY
from tinygrad_bp.testing import expressions

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EXTREME = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 800.0, -800.0, 1e200, -1e200, 1e-200]
WITH_A_FLOAT_FORM = [
    op for op in REGISTRY.values() if op.scalar and len(op.rules) in (1, 2) and all(op.rules)
]


def run(function, point):
    """The result and then each input's gradient."""
    inputs = [Value(x) for x in point]
    result = function(*inputs)
    result.backward(np.ones(result.shape))
    return np.array([result.data, *(x.grad for x in inputs)])


def assert_paths_agree(function, points, atol=0.0):
    """Each point alone as floats, against all of them at once as arrays."""
    for point, together in zip(points, run(function, np.transpose(points)).T, strict=True):
        assert_allclose(run(function, point), together, rtol=1e-9, atol=atol, err_msg=f"at {point}")


@pytest.mark.parametrize("op", WITH_A_FLOAT_FORM, ids=lambda op: op.name)
def test_each_op_at_extreme_points(op):
    function = (unary, binary)[len(op.rules) - 1](op)
    assert_paths_agree(function, list(product([*EXTREME, 0.3, -2.5, 2.0], repeat=len(op.rules))))


@pytest.mark.parametrize("constant", [0, 1, 2, 3, -1, -2, 1.5, -0.5, np.inf, np.nan])
def test_powers_with_a_constant(constant):
    points = [(x,) for x in EXTREME]
    assert_paths_agree(lambda x: x**constant, points)
    assert_paths_agree(lambda x: constant**x, points)


@settings(max_examples=4 * settings().max_examples)
@given(expressions(scalars=True), st.data())
def test_random_expressions(expression, data):
    generic = tuple(map(float, expression.inputs))
    extreme = st.tuples(*(st.sampled_from([x, *EXTREME]) for x in generic))
    points = [generic, *data.draw(st.lists(extreme, min_size=4, max_size=4))]
    assert_paths_agree(expression, points, atol=1e-12)
