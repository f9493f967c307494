"""The machine code itself: accuracy, odd sizes, other processors, threads and interrupts."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_programs import compare

import tinygrad_bp as bp
from tinygrad_bp import Value
from tinygrad_bp.compiler.native.elementary import form_of
from tinygrad_bp.engine import apply
from tinygrad_bp.ops import REGISTRY

RNG = np.random.default_rng(0)
SPECIAL = [
    0.0,
    -0.0,
    1,
    -1,
    0.5,
    2,
    np.inf,
    -np.inf,
    np.nan,
    88.7,
    -103,
    709.7,
    -745,
    1e-40,
    1e-310,
]


def native_ops():
    """(op, number of operands, type) for each elementwise op that has a native form."""
    for op in REGISTRY.values():
        count = getattr(op.forward, "nin", len(op.rules))
        if op.kind != "elementwise" or not count or op.name == "cast":
            continue
        for dtype in map(np.dtype, ["float32", "float64", "int64", "uint8", "bool"]):
            try:
                with np.errstate(all="ignore"):
                    result = np.asarray(op.forward(*[np.ones(1, dtype)] * count)).dtype
            except (TypeError, ValueError):
                continue
            if result.kind in (dtype.kind, "b") and form_of(op, result, *[dtype] * count):
                yield pytest.param(op, count, dtype, id=f"{op.name}-{dtype}")


@pytest.mark.parametrize(("op", "count", "dtype"), list(native_ops()))
def test_each_native_op_matches_numpy_over_the_whole_range(op, count, dtype):
    rng = np.random.default_rng(1)
    with np.errstate(all="ignore"):
        spread = rng.normal(size=(count, 3001)) * 10 ** rng.uniform(-20, 3, (count, 3001))
        corners = np.reshape(np.meshgrid(*[SPECIAL] * count), (count, -1))
        operands = np.hstack([corners, spread, 1 + spread, 1 / spread])
        operands = (operands if dtype.kind == "f" else rng.integers(-3, 4, (count, 99))).astype(
            dtype
        )
        expected = op.forward(*operands)
    actual = bp.jit(lambda *x: apply(op, *x), native=True)(*operands)
    assert actual.dtype == expected.dtype
    if expected.dtype.kind != "f":
        assert_array_equal(actual, expected)
    else:
        # logaddexp cancels near a result of zero, so its error is absolute there.
        info = np.finfo(dtype)
        floor = info.eps if op.name == "logaddexp" else info.tiny
        assert_allclose(actual, expected, rtol=6 * info.eps, atol=floor)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(1, 1, 1), (1, 9, 70), (7, 5, 1), (13, 3, 17), (67, 130, 259), (5, 4500, 11), (512, 33, 512),
     (50, 785, 70), (700, 20, 90)],
)  # fmt: skip
def test_matrix_products_in_every_layout(m, k, n, dtype):
    a, b = RNG.normal(size=(m, k)).astype(dtype), RNG.normal(size=(k, n)).astype(dtype)
    f = bp.jit(
        lambda a, b, at, bt: [a @ b + 1, at.T @ b + 1, a @ bt.T + 1, a[:, ::-1] @ bt.T[::-1] + 1]
    )
    for product in f(a, b, a.T.copy(), b.T.copy()):
        assert_allclose(product, a.astype(float) @ b + 1, atol=4 * k * np.finfo(dtype).eps)


@pytest.mark.parametrize("function", [np.sin, np.cos])
def test_waves_are_accurate_at_their_zeros(function):
    x = np.pi / 2 * np.concatenate([np.arange(-500, 500), RNG.integers(700_000, size=5000)])
    assert_allclose(bp.jit(function)(x), function(x), rtol=1e-15)


@pytest.mark.parametrize("shape", [(300_000,), (300_007,), (701, 499), (2, 3, 50_021)])
def test_large_reductions_in_parts(shape):
    def f(x, y):
        z = x * y + 1
        return z, z.sum(), z.max(), np.min(z * 2), np.any(z > 9), np.sum(z > 1)

    x, y = RNG.normal(size=shape), RNG.normal(size=shape[-1])
    for actual, expected in zip(bp.jit(f)(x, y), f(x, y), strict=True):
        assert_allclose(actual, expected, rtol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("size", "batch"), [(1, ()), (2, (3,)), (7, (2, 2)), (17, ()), (48, ())])
def test_small_systems_are_solved_natively(size, batch, dtype, monkeypatch):
    def f(a, b, positive):
        return np.linalg.solve(a.mT, b), np.linalg.inv(a), np.linalg.cholesky(positive)

    # Reversed rows need pivoting, and the Cholesky factor must ignore the upper triangle.
    a = (RNG.normal(size=(*batch, size, size)) + 20 * np.eye(size)[::-1]).astype(dtype)
    arguments = a, RNG.normal(size=(size, 3)).astype(dtype), np.tril(a @ a.mT)
    monkeypatch.setattr("tinygrad_bp.compiler.entry.Executable.run", None)
    compiled = bp.jit(f)
    for actual, expected in zip(compiled(*arguments), f(*arguments), strict=True):
        assert actual.dtype == dtype
        assert_allclose(actual, expected, 0, 20 * np.finfo(dtype).eps * abs(expected).max())
    assert all(step.loop for step in compiled._variants[0].executable.steps)


@pytest.mark.parametrize("function", [np.linalg.inv, np.linalg.cholesky])
@pytest.mark.parametrize(
    "rows",
    [
        [[1, 2], [2, 4]],
        [[0.1, 0.3], [0.3, 0.9]],
        [[1, 2], [2, 1]],
        [[1, 0], [0, 1e-20]],
        [[np.inf, 0], [0, 1]],
        [[1, np.nan], [0, 1]],
    ],
)
def test_numpy_decides_about_awkward_matrices(function, rows):
    calls, matrix = Value(0.0), np.array(rows, float)

    @bp.jit
    def f(a):
        calls.data += 1
        return function(a)

    f(np.eye(2))
    try:
        expected = function(matrix)
    except np.linalg.LinAlgError:
        with pytest.raises(np.linalg.LinAlgError):
            f(matrix)
        assert calls.data == 1
    else:
        assert_allclose(f.repeat(5, matrix), expected, rtol=1e-14)
        assert calls.data == 6


def test_a_long_float32_sum_is_accurate():
    x = np.full(3_000_001, 0.1, np.float32)
    assert bp.jit(np.sum)(x) == pytest.approx(x.sum(dtype=float), rel=1e-6)


def test_an_unrolled_loop_compiles_a_few_kernels_however_long():
    def orbit(steps):
        def f(rate):
            y = np.array([rate, 1.0])
            for _ in range(steps):
                y = y + 0.001 * np.array([rate * y[1], -np.sin(y[0])])
            return y[0]

        return bp.grad(f)

    kernels = []
    for steps in (100, 1000):
        f = bp.jit(orbit(steps))
        assert f(0.7) == pytest.approx(orbit(steps)(0.7), rel=1e-9)
        kernels.append(len({step.loop for step in f._variants[0].executable.steps}))
    assert kernels[1] <= kernels[0] + 4


@pytest.mark.parametrize("first", range(0, 80, 20))
def test_random_programs_agree(first):
    verdicts = [compare(seed) for seed in range(first, first + 20)]
    assert verdicts.count("agree") >= 18


@pytest.mark.parametrize(("disabled", "width"), [("avx512f", 32), ("avx512f,avx2", 16)])
def test_narrower_processors_and_more_threads(disabled, width):
    script = f"""
import numpy as np
from random_programs import compare
from test_native_code import test_waves_are_accurate_at_their_zeros as waves
from test_native_code import test_matrix_products_in_every_layout as products
from tinygrad_bp.compiler.native.machine import host
assert host().vector_bytes <= {width} and host().threads == 3
assert [compare(seed) for seed in range(100, 112)].count("agree") >= 11
products(67, 130, 259, "float32")
products(67, 130, 259, "float64")
waves(np.cos)
"""
    settings = {"TINYGRAD_BP_DISABLE": disabled, "TINYGRAD_BP_THREADS": "3"}
    subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parent,
        env=os.environ | settings,
        check=True,
    )


def test_several_threads_share_one_function(jit):
    w, count = Value(RNG.normal(size=(96, 96))), Value(0.0)

    def f(x):
        count.data += 1
        return np.tanh(x @ w)

    f = jit(f)
    inputs = [RNG.normal(size=(64, 96)) for _ in range(120)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(f, inputs))
    assert_allclose([y.data for y in results], np.tanh(np.array(inputs) @ w.data), atol=1e-12)
    assert (count.data, f.traces) == (120, 1)


def test_repeat_answers_ctrl_c_and_leaves_whole_steps():
    scalar, array = Value(0.0), Value(np.zeros(3))

    @bp.jit
    def step():
        scalar.data += 1
        array.data += 1

    step()
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        step.repeat(10**15)
    assert scalar.data > 1
    assert_array_equal(array.data, scalar.data)
