"""Every case of the tables against NumPy, against finite differences, and under vmap and jit."""

import numpy as np
import pytest
from case_table import all_cases
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_bp as bp
from tinygrad_bp import Value, tree
from tinygrad_bp.engine import FUNCTIONS
from tinygrad_bp.functions.dispatch import name_of
from tinygrad_bp.functions.indexing import REWRITES
from tinygrad_bp.testing import broadcastable_shapes, check_at
from tinygrad_bp.testing.strategies import seeds

CASES = all_cases()
EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, 1.0, -1.0, 2.0, 0.5, -2.5]
REFUSALS = (ValueError, IndexError, TypeError, ZeroDivisionError)
SMALL = (3, 2, 2)  # Second derivatives cost the square of the number of elements.
THOROUGH = settings().max_examples > 100
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def each_case(wanted=lambda case: True):
    return pytest.mark.parametrize("case", [*filter(wanted, CASES)], ids=lambda case: case.code)


def leaves(result):
    return [np.asarray(x.data if isinstance(x, Value) else x) for x in tree.flatten(result)[0]]


def assert_same(got, expected, rtol, note):
    got, expected = leaves(got), leaves(expected)
    assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in expected], note
    for ours, theirs in zip(got, expected, strict=True):
        if theirs.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs, err_msg=note)
            continue
        tolerance = max(rtol, 200 * np.finfo(theirs.dtype).eps)
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=note)


def agrees_with_numpy(case, options, inputs, run=None):
    """Whether NumPy takes these inputs. Either way, the package must do as it does."""
    function, note = case.function(options), f"with {options} at {inputs}"
    run = run or (lambda: function(*map(Value, inputs)))
    try:
        expected = function(*(x.copy() for x in inputs))
    except REFUSALS:
        with pytest.raises(REFUSALS):
            run()
        return False
    assert_same(run(), expected, case.rtol, note)
    return True


def accepted(case, rng):
    """Functions that between them use each option, and a point that NumPy takes for each."""
    for options in case.each_option():
        function, inputs = case.function(options), case.point(case.shapes(SMALL), rng)
        try:
            results = leaves(function(*inputs))
        except REFUSALS:
            continue
        if any(y.size for y in results):
            yield function, inputs


def gradient_of(function, count):
    def total(*inputs):
        results = [y for y in tree.flatten(function(*inputs))[0] if isinstance(y, Value)]
        return sum(np.sum(np.sin(y)) for y in results)

    return bp.grad(total, argnums=tuple(range(count)))


@each_case()
def test_values_are_numpys(case):
    rng = np.random.default_rng(0)
    inputs = case.point(case.shapes(), rng)
    taken = [agrees_with_numpy(case, options, inputs) for options in case.combinations()]
    assert any(taken), "NumPy refuses every combination, so the case tests nothing"
    for options in case.each_option():
        if "f" in case.dtypes:
            agrees_with_numpy(case, options, [x.astype(np.float32) for x in inputs])
        for lengths in [(0, 3), (3, 0)] * case.empty:
            agrees_with_numpy(case, options, case.point(case.shapes(lengths), rng))
        for share in [0.2, 0.5, 1, 1] * case.edges:
            odd = [
                np.where(rng.random(x.shape) < share, rng.choice(EDGES, x.shape), x) for x in inputs
            ]
            agrees_with_numpy(case, options, odd)


@each_case()
def test_derivatives_match_finite_differences(case):
    for function, inputs in accepted(case, np.random.default_rng(1)):
        if case.constant:
            assert not any(
                isinstance(y, Value) for y in tree.flatten(function(*map(Value, inputs)))[0]
            )
        else:
            dtypes = (np.float32,) if "f" in case.dtypes else ()
            assert check_at(function, *inputs, order=2, dtypes=dtypes).verdict == "pass"


@each_case()
def test_other_shapes(case):
    if case.signature is None:
        shapes = broadcastable_shapes(len(case.inputs))
    else:
        shapes = broadcastable_shapes(signature=case.signature, max_dims=case.batch)

    @settings(max_examples=settings().max_examples // 8)
    @given(shapes, st.sampled_from(case.combinations()), seeds)
    def holds(shapes, options, seed):
        inputs = case.point(shapes, np.random.default_rng(seed))
        if agrees_with_numpy(case, options, inputs) and not case.constant:
            check_at(case.function(options), *inputs, order=2, dtypes=())

    holds()


@each_case(lambda case: not case.constant)
def test_jacobians_found_forward_agree_with_the_gradient(case):
    for function, inputs in accepted(case, np.random.default_rng(5)):
        places, rows = tuple(range(len(inputs))), 1 + sum(x.size for x in inputs)
        gradient = gradient_of(function, len(inputs))

        def tall(*inputs, total=gradient.function, rows=rows):
            return total(*inputs) * np.ones(rows)

        last_rows = [block[-1] for block in bp.jacobian(tall, places)(*inputs)]
        assert_same(last_rows, gradient(*inputs), max(case.rtol, 1e-9), "forward")


@each_case(lambda case: case.traces)
def test_vmap_agrees_with_a_loop(case):
    rng = np.random.default_rng(2)
    for function, first in accepted(case, rng):
        examples = [first, case.point(case.shapes(SMALL), rng)]
        batch = [np.stack(pair) for pair in zip(*examples, strict=True)]
        for f in [function] + [gradient_of(function, len(first))] * (not case.constant):
            looped = [
                np.stack(pair) for pair in zip(*(leaves(f(*x)) for x in examples), strict=True)
            ]
            assert_same(bp.vmap(f)(*batch), looped, max(case.rtol, 1e-9), "under vmap")


@each_case(lambda case: case.traces and case.dtypes.strip("f"))
def test_traced_integers_and_booleans(case):
    rng = np.random.default_rng(3)
    for dtype in case.dtypes.strip("f"):
        for options in case.each_option():
            inputs = [np.asarray(np.rint(2 * x), dtype) for x in case.point(case.shapes(), rng)]
            function = case.function(options)
            try:
                expected = leaves(function(*inputs))
            except REFUSALS:
                continue
            got = [y[0] for y in leaves(bp.vmap(function)(*(x[None] for x in inputs)))]
            assert_same(got, expected, case.rtol, f"with {options} at {inputs}")


@each_case(lambda case: case.traces)
def test_jit_agrees_on_new_numbers(case):
    rng = np.random.default_rng(4)
    for function, first in accepted(case, rng):
        gradient = (lambda *_: ()) if case.constant else gradient_of(function, len(first))

        def both(*inputs, function=function, gradient=gradient):
            return function(*inputs), gradient(*inputs)

        compiled = bp.jit(both, native=None if THOROUGH else False)
        compiled(*first)
        inputs = case.point(case.shapes(SMALL), rng)
        assert_same(compiled(*inputs), both(*inputs), max(case.rtol, 1e-9), "under jit")


def test_every_function_has_a_case(monkeypatch):
    called, depth = set(), [0]

    def noting(key, function):
        def noted(*args, **keywords):
            if not depth[0]:  # A call from inside another function is no test of this one.
                called.add(key)
            depth[0] += 1
            try:
                return function(*args, **keywords)
            finally:
                depth[0] -= 1

        return noted

    for key, function in FUNCTIONS.items():
        monkeypatch.setitem(FUNCTIONS, key, noting(key, function))
    for case in CASES:
        for function, inputs in accepted(case, np.random.default_rng(0)):
            bp.vmap(function)(*(x[None] for x in inputs)) if case.traces else function(
                *map(Value, inputs)
            )
    assert sorted(name_of(key) for key in FUNCTIONS if key not in called | set(REWRITES)) == []
