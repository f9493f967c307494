import subprocess
import sys
import textwrap

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tinygrad_bp as bp
from tinygrad_bp import Value
from tinygrad_bp.engine.discard import sum_to_shape
from tinygrad_bp.errors import InputError, RangeError
from tinygrad_bp.ops import ARRAYS
from tinygrad_bp.testing import arrays, broadcastable_shapes, check_op, expressions, values

MATMUL = "(m,k),(k,n)->(m,n)"


def failure(*args, **keywords):
    with pytest.raises(AssertionError) as caught:
        check_op(*args, settings=settings(phases=[Phase.generate, Phase.shrink]), **keywords)
    return str(caught.value)


@pytest.mark.parametrize(
    ("f", "keywords"),
    [
        (np.divide, {}),
        (np.maximum, {}),
        (lambda x: abs(x), {}),
        (lambda x: x.tanh(), {}),
        (np.sqrt, {"domain": (0, np.inf)}),
        (np.log, {"domain": (1e-9, 1e-8)}),
        (np.arccosh, {"domain": [1, 5]}),
        (np.power, {"domain": [(0, None), None]}),
        (np.matmul, {"signature": MATMUL, "batch_dims": 1}),
        (bp.softmax, {"signature": "(n) -> (n)"}),
        (
            np.linalg.inv,
            {"signature": "(n,n)->(n,n)", "domain": lambda a: a @ a.T + np.eye(len(a))},
        ),
        (lambda x: (x.sum(), np.outer(x, x)), {"signature": "(n)->(),(n,n)"}),
    ],
)
def test_right_ops_pass(f, keywords):
    check_op(f, order=2, settings=settings(max_examples=10), **keywords)


def test_a_failure_shrinks_and_its_reproducer_runs():
    transposed = bp.primitive(
        np.matmul, lambda g, out, a, b: g @ b.T, lambda g, out, a, b: (a.T @ g)[::-1], name="op"
    )
    message = failure(transposed, MATMUL)
    assert "op fails on shapes (1, 2) and (2, 1)" in message
    with pytest.raises(AssertionError) as again:
        exec(textwrap.dedent(message.partition("To reproduce:\n")[2]), {"op": transposed})
    assert str(again.value) == message


def test_a_forgotten_unbroadcast():
    product = bp.primitive(np.multiply, lambda g, out, x, y: g * y, lambda g, out, x, y: g * x)
    message = failure(product)
    assert "sum the gradient" in message
    assert "shapes () and (1,)" in message or "shapes (1,) and ()" in message


def test_a_mean_in_place_of_a_sum_shrinks_to_two_elements():
    def rule(g, out, x, y):
        return (
            np.broadcast_to(g.mean(), x.shape) if x.size == 1 else sum_to_shape(ARRAYS, g, x.shape)
        )

    add = bp.primitive(np.add, rule, lambda g, out, x, y: sum_to_shape(ARRAYS, g, y.shape))
    assert "shapes () and (2,)" in failure(add)


def test_changed_inputs():
    def double(x):
        x *= 2
        return x

    def double_data(x):
        x.data *= 2
        return x

    assert "changes input 0" in failure(bp.primitive(double, lambda g, out, x: 2 * g))
    assert "changes input 0" in failure(double_data)


def test_a_rule_that_is_wrong_in_float32():
    op = bp.primitive(np.sin, lambda g, out, x: g * np.cos(x) * (1 + (x.dtype == np.float32)))
    assert "in float32" in failure(op)
    check_op(op, dtypes=(np.float64,))


@pytest.mark.parametrize("lost", [0, 1])
def test_rules_that_only_serve_the_first_order(lost):
    def rule(g, out, x):
        factors = [g, out]
        if isinstance(factors[lost], Value):
            factors[lost] = factors[lost].data
        return factors[0] * factors[1]

    op = bp.primitive(np.exp, rule)
    check_op(op)
    assert "order=2" in failure(op, order=2)


def test_an_op_that_cannot_be_checked_does_not_pass():
    assert "domain=" in failure(np.log, domain=(-2, -1))
    rng = np.random.default_rng(0)
    assert "not deterministic" in failure(lambda x: x * rng.random())


def test_the_users_settings_are_honoured():
    def examples_run(**keywords):
        shapes = []
        check_op(np.sin, domain=lambda x: shapes.append(x.shape) or x, **keywords)
        return len(shapes)

    assert examples_run(settings=settings(max_examples=3)) == 3
    assert examples_run() == settings().max_examples


def test_bad_arguments():
    for error, f, keywords in [
        (InputError, np.matmul, {"signature": "m,k"}),
        (InputError, np.matmul, {"signature": MATMUL, "domain": [(0, 1)]}),
        (InputError, np.add, {"domain": [(0, 1)]}),
        (InputError, np.log, {"domain": "positive"}),
        (InputError, lambda *xs: xs[0], {}),
        (InputError, 3, {}),
        (RangeError, np.log, {"domain": (1, 0)}),
        (RangeError, np.sin, {"order": 0}),
    ]:
        with pytest.raises(error):
            check_op(f, **keywords)


@given(st.data(), st.sampled_from([(0, 1), (-3, 5), (None, -4), (100, None), (-1, None)]))
def test_values_keep_clear_of_singular_points(data, domain):
    value = data.draw(values((4,), domain, np.float32))
    assert value.dtype == np.float32 and np.unique(value.data).size == 4
    low, high = -np.inf if domain[0] is None else domain[0], domain[1] or np.inf
    assert np.all((value.data > low + 0.01) & (value.data < high - 0.01) & (abs(value.data) > 0.01))


@given(st.data(), broadcastable_shapes(3))
def test_shapes_broadcast(data, shapes):
    a, b, c = (data.draw(arrays(shape)) for shape in shapes)
    assert (a + b + c).shape == np.broadcast_shapes(*shapes)


@given(expressions() | expressions(scalars=True))
def test_random_graphs(graph):
    assert bp.check_gradient(graph, *graph.inputs, order=2).verdict != "fail"
    expected = graph(*graph.inputs)
    assert graph(*map(Value, graph.inputs)).item() == pytest.approx(expected, rel=1e-9)
    assert bp.jit(graph, native=False)(*graph.inputs) == pytest.approx(expected, rel=1e-9)


def test_a_missing_hypothesis_names_the_extra():
    code = "import sys; sys.modules['hypothesis'] = None; import tinygrad_bp.testing"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[testing]"' in result.stderr
