"""A compiled step has the results and effects of the eager one."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp as bp
from tinygrad_bp import Value, nn, optim
from tinygrad_bp.errors import GradientError, RangeError

RNG = np.random.default_rng(0)
X, LABELS = RNG.normal(size=(9, 5)), RNG.integers(0, 3, 9)
OPTIMIZERS = {
    "sgd": lambda parameters: optim.SGD(parameters, 0.1, momentum=0.9),
    "adam": lambda parameters: optim.Adam(parameters, 0.01),
}


class Trainer:
    def __init__(self, optimizer="adam"):
        self.model = nn.MLP(5, [7, 3], activation="tanh", rng=0)
        self.opt = OPTIMIZERS[optimizer](self.model.parameters())

    def step(self, x, labels):
        self.opt.zero_grad()
        loss = nn.cross_entropy(self.model(x), labels)
        loss.backward()
        self.opt.step()
        return loss

    def numbers(self):
        return np.concatenate(
            [x.ravel() for p in self.model.parameters() for x in (p.data, p.grad)]
        )


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_calls_repeats_and_eager_steps_can_be_mixed(jit, optimizer):
    eager, mixed = Trainer(optimizer), Trainer(optimizer)
    step = jit(mixed.step)
    losses = [eager.step(X, LABELS).data for _ in range(23)]
    first = step(X, LABELS)
    mixed.step(X, LABELS)
    repeated = step.repeat(20, X, LABELS)
    last = step(X, LABELS)
    assert_allclose([first.data, repeated.data, last.data], [losses[0], *losses[-2:]], rtol=1e-9)
    assert_allclose(mixed.numbers(), eager.numbers(), atol=1e-12)
    assert (step.traces, last.grad) == (1, 1.0)


def test_a_changing_learning_rate_does_not_retrace(jit):
    eager, compiled = Trainer("sgd"), Trainer("sgd")
    step = jit(compiled.step)
    for n in range(1, 15):
        eager.opt.lr = compiled.opt.lr = 0.1 / n
        eager.step(X, LABELS)
        step(X, LABELS)
    assert_allclose(compiled.numbers(), eager.numbers(), atol=1e-12)
    assert step.traces == 1


def test_numbers_are_inputs_and_a_new_shape_retraces(jit):
    f = jit(lambda x, scale, shift=0: x * scale + shift)
    for scale, shift in [(2.0, 1), (-3.5, 7)]:
        result = f(X.astype("f"), scale, shift=shift)
        assert result.dtype == np.float32
        assert_array_equal(result, X.astype("f") * scale + shift)
    assert f.traces == 1
    assert_array_equal(f(X[:2], 1.0, shift=2), X[:2] + 2)
    assert f.traces == 2


def test_an_integer_that_decides_a_size_is_guarded(jit):
    f = jit(lambda x, n: sum(x**k for k in range(1, n + 1))[:n])
    for n in (1, 3, 1):
        assert_allclose(f(X, n), sum(X**k for k in range(1, n + 1))[:n])
    assert f.traces == 2


@pytest.mark.parametrize("size", [3, 20_000])
def test_results_are_never_overwritten(jit, size):
    f, x = jit(lambda x: (x + 1, Value(x) * 2, x)), np.ones(size)
    first = f(x)
    f(5 * x)
    x[:] = 9
    assert_array_equal([first[0], first[1].data, first[2]], np.ones(size) * [[2], [2], [1]])


def test_data_held_by_the_user_or_a_graph_is_not_overwritten(jit):
    trainer = Trainer()
    step, weight = jit(trainer.step), trainer.model.layers[0].weight
    step(X, LABELS)
    square = (weight * weight).sum()
    held = weight.data
    before = held.copy()
    step.repeat(3, X, LABELS)
    weight.zero_grad()
    square.backward()
    assert_array_equal(held, before)
    assert_array_equal(weight.grad, 2 * before)


def test_a_micrograd_style_loop(jit):
    def train(wrap):
        a, b, w = Value(0.5), Value(-1.0), Value([1.0, 2.0])

        def step(x, rate):
            loss = sum((a * xi + b).tanh() ** 2 for xi in x) + (w * w).sum() * a
            for p in (a, b, w):
                p.grad = 0
            loss.backward()
            for p in (a, b, w):
                p.data -= rate * p.grad
            return loss.item()

        step = wrap(step)
        losses = [step([1.0, float(n)], 0.01 * n) for n in range(5)]
        assert type(losses[0]) is type(a.data) is float
        return [*losses, a.data, b.grad, *w.data]

    assert_allclose(train(jit), train(lambda f: f), rtol=1e-12)


def test_gradients_accumulate_when_not_zeroed(jit):
    w = Value([1.0, 2.0])
    step = jit(lambda: (w * w).sum().backward())
    step.repeat(3)
    assert_array_equal(w.grad, [6, 12])
    w.zero_grad()
    step()
    assert_array_equal(w.grad, [2, 4])


def test_state_that_swaps_or_shifts(jit):
    a, b = Value(np.arange(40.0)), Value(-np.arange(40.0))

    def step():
        a.data, b.data = b.data[::-1] + 1, a.data

    jit(step).repeat(2)
    assert_array_equal(a.data, np.arange(40.0)[::-1] + 1)
    assert_array_equal(b.data, 1 - np.arange(40.0)[::-1])


def test_any_value_can_be_an_argument(jit):
    shared = Value([1.0, 1.0])
    f = jit(lambda u, v: (u * v * shared).sum().backward())
    for n in range(3):
        u, v = Value([n, 2.0]), Value([3.0, 4.0])
        f(u, v)
        assert_array_equal([u.grad, v.grad], [[3, 4], [n, 2]])
    assert f.traces == 1
    u.zero_grad()
    f(u, u)
    assert_array_equal(u.grad, [4, 4])
    shared.zero_grad()
    f(shared, v)
    assert_array_equal(shared.grad, [6, 8])


@pytest.mark.parametrize("label", [3, -1, 10**12])
def test_a_failing_call_changes_nothing(jit, label):
    eager, compiled = Trainer(), Trainer()
    step = jit(compiled.step)
    step(X, LABELS)
    with pytest.raises(RangeError, match=str(label)):
        step(X, np.append(LABELS[1:], label))
    step(X, LABELS)
    for _ in range(2):
        eager.step(X, LABELS)
    assert_allclose(compiled.numbers(), eager.numbers(), atol=1e-12)


def test_a_failing_call_assigns_no_constant(jit):
    total, w = Value(5.0), Value(1.0)

    def restart(x, index):
        total.data = 0.0
        w.zero_grad()
        return x[index]

    restart = jit(restart)
    restart(np.ones(2), np.array([1]))
    assert total.data == 0
    total.data, w.grad = 5.0, 3.0
    with pytest.raises(IndexError):
        restart(np.ones(2), np.array([2]))
    assert (total.data, w.grad) == (5, 3)


def test_a_bad_index_after_the_update_changes_nothing(jit):
    w = Value(np.arange(4.0))

    def step(index):
        w.data = w.data + 1
        return w[index]

    step = jit(step)
    assert_array_equal(step(np.array([0, -1])).data, [1, 4])
    for bad in (4, -5):
        with pytest.raises(IndexError, match="out of bounds"):
            step(np.array([0, bad]))
    assert_array_equal(w.data, [1, 2, 3, 4])


@pytest.mark.parametrize("rows", [0, 6, 3000])
def test_strided_read_only_empty_and_aliased_arguments(jit, rows):
    f, x = jit(lambda a, b: np.sum(a * b, axis=0) + a.T @ b[:, 0]), RNG.normal(size=(rows, 8))
    frozen = np.broadcast_to(np.arange(4.0), (rows, 4))
    for a, b in [
        (x[:, :4], x[:, :4]),
        (x[::-1, ::2], frozen),
        (np.asfortranarray(x[:, 4:]), frozen),
    ]:
        assert_allclose(f(a, b), np.sum(a * b, axis=0) + a.T @ b[:, 0], atol=1e-9)


def test_backward_cannot_silently_stop_at_a_compiled_result(jit):
    w = Value(2.0)
    with pytest.raises(GradientError, match="jit function"):
        (jit(lambda: w * w)() + w).backward()
    assert w.grad == 0


def test_transforms_inside_and_outside(jit):
    def f(x):
        return np.sum(np.where(x > 0, np.sqrt(x), 0))

    x = np.array([-1.0, 4.0])
    with np.errstate(invalid="ignore"):
        assert_array_equal(bp.grad(jit(f))(x), [0, 0.25])
    assert_array_equal(jit(bp.grad(f))(x), [0, 0.25])
    assert_array_equal(jit(bp.hessian(f))(x), [[0, 0], [0, -1 / 32]])
    assert_array_equal(jit(jit(bp.vmap(bp.grad(f))))(x), [0, 0.25])


def test_no_grad_outside_is_respected(jit):
    w = Value(2.0)
    step = jit(lambda: (w * w).backward())
    step()
    with bp.no_grad(), pytest.raises(GradientError, match="no_grad"):
        step()


def test_a_primitive_runs_between_native_kernels(jit):
    cube = bp.primitive(lambda x: np.asarray(x) ** 3, lambda g, out, x: g * 3 * x**2)
    f = jit(bp.value_and_grad(lambda x: np.sum(np.sin(cube(2 * x)))))
    for x in (X, X / 2):
        value, gradient = f(x)
        assert_allclose(value, np.sin(8 * x**3).sum())
        assert_allclose(gradient, 24 * x**2 * np.cos(8 * x**3))


def test_source_is_a_numpy_function_and_labels_stay_text():
    w = Value([1.0, 2.0], label="w):\n import os #")
    f = bp.jit(lambda x: np.sum(np.tanh(x * w)))
    f(np.ones(2))
    names = {"np": np}
    exec(f.source, names)
    assert "os" not in names
    assert_allclose(names["x_lambda"](np.ones(2), w.data), np.tanh([1, 2]).sum())


@bp.jit
def decorated(x):
    return 2 * x


def test_pickling_and_copying():
    trainer, eager = Trainer(), Trainer()
    step = bp.jit(trainer.step)
    step(X, LABELS)
    expected = [eager.step(X, LABELS).data for _ in range(2)][-1]
    for clone in (pickle.loads(pickle.dumps(step)), copy.deepcopy(step), step):
        assert clone(X, LABELS).data == pytest.approx(expected, rel=1e-9)
    assert pickle.loads(pickle.dumps(decorated))(4.0) == 8.0


def test_a_compiled_method():
    class Counter:
        def __init__(self, start):
            self.total = Value(start)

        @bp.jit
        def add(self, amount):
            self.total.data += amount

    first, second = Counter(0.0), Counter(10.0)
    first.add.repeat(3, 1.0)
    second.add(2.0)
    assert (first.total.data, second.total.data) == (3, 12)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_branch_that_is_first_discarded_in_the_middle_of_a_repeat(jit):
    def run(wrap):
        x, total = Value(5.5), Value(0.0)

        def step():
            x.zero_grad()
            np.where(x > 0, np.sqrt(x), x).backward()
            total.data += x.grad
            x.data -= 1

        wrap(step)(20)
        return x.data, total.data

    expected = run(lambda step: lambda count: [step() for _ in range(count)])
    assert_allclose(run(lambda step: jit(step).repeat), expected, rtol=1e-12)


def test_a_check_inside_vmap_covers_every_example(jit):
    losses = bp.vmap(nn.binary_cross_entropy)
    compiled = jit(losses)
    compiled(np.zeros(3), np.ones(3))
    for function in (losses, compiled):
        with pytest.raises(RangeError, match="targets"):
            function(np.zeros(3), np.array([0.0, 1.0, 2.0]))


NAMED = {1: 0.5, "layer2": 3.0}
AS_PYTHON_DOES = [
    lambda x, a, b: x * 0.5 ** (a // b) + a % b + divmod(a, b)[1] + (a & b),
    lambda x, a, b: x * ((a > b) * 1.5) + ((a >= b) + (a != 0)) - (a == b),
    lambda x, a, b: x * round(a / b) + round(a / b, 1),
    lambda x, a, b: x * NAMED.get(a, 7.0) + NAMED.get(f"layer{b}", 0.0) + (a in {1, 2}),
    lambda x, a, b: x * max(a, b) if a > 1 else -x,
    lambda x, a, b: x * isinstance(x, np.ndarray) + isinstance(a / b, float) + np.isscalar(a),
]


@pytest.mark.parametrize("function", AS_PYTHON_DOES)
def test_traced_numbers_act_as_python_numbers(jit, function):
    compiled, x = jit(function), X.astype("f")
    for a, b in [(1, 2), (7, 2), (-3, 4), (4, 4)]:
        assert_array_equal(compiled(x, a, b), function(x, a, b), strict=True)


def test_threads_that_use_different_traces_take_turns(jit):
    calls = Value(0.0)

    @jit
    def step(x):
        calls.data += 1
        return np.tanh(x @ x.T).sum()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(step, [np.ones((40 + n % 2, 40)) for n in range(1000)]))
    assert calls.data == 1000


def test_constants_that_print_alike_stay_apart(jit):
    first, second = np.array(0.1), np.array(0.1 + 1e-12)
    assert jit(lambda x: x * second - x * first)(1.0) == second - first
