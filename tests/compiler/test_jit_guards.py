"""Compiled code sees changes to whatever it reads, and refuses what it cannot repeat."""

import collections
import dataclasses
import enum
import functools
import importlib
import itertools
import math
import operator
import queue
import random
import sys
import time
import types
import weakref
from collections import deque
from time import perf_counter as clock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import StandardScaler

import tinygrad_bp as bp
from tinygrad_bp import Value, nn, optim
from tinygrad_bp.compiler.call import TracedCall
from tinygrad_bp.compiler.function import MOST_TRACES
from tinygrad_bp.errors import TraceError

X = np.array([1.0, -2.0])
SCALE = 2.0
CALLS = 0


def helper(x):
    return x * SCALE


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: float


class Term:
    def __init__(self):
        self.scale = 2.0


def a_global():
    return (lambda x: helper(x)), lambda: globals().update(SCALE=SCALE + 1)


def a_cell():
    scale = 2.0

    def change():
        nonlocal scale
        scale = 5.0

    return (lambda x: x * scale), change


def a_cell_that_changes_only_its_sign():
    cell = [0.0]
    return (lambda x: x / cell[0]), lambda: cell.__setitem__(0, -0.0)


def nested_containers():
    config = {"layers": [{"scale": 2.0}]}
    return (lambda x: x * config["layers"][0]["scale"]), lambda: config["layers"][0].update(scale=3)


def a_new_key():
    config = {}
    return (lambda x: x * config.get("scale", 2.0)), lambda: config.update(scale=3.0)


def a_longer_deque():
    terms = deque([1.0])
    return (lambda x: x * sum(terms)), lambda: terms.append(2.0)


def an_attribute():
    config = types.SimpleNamespace(inner=types.SimpleNamespace(scale=2.0))
    return (lambda x: x * config.inner.scale), lambda: setattr(config.inner, "scale", 3.0)


def an_attribute_by_computed_name():
    config, n = types.SimpleNamespace(scale1=2.0), 1
    return (lambda x: x * getattr(config, f"scale{n}")), lambda: setattr(config, "scale1", 3.0)


def a_slot():
    config = Slotted(2.0)
    return (lambda x: x * config.scale), lambda: setattr(config, "scale", 3.0)


def a_class_attribute_behind_a_property():
    class Base:
        hidden = 2.0

    class Config(Base):
        scale = property(lambda self: self.hidden)

    config = Config()
    return (lambda x: x * config.scale), lambda: setattr(Base, "hidden", 3.0)


def a_class_attribute_that_gets_shadowed():
    class Config:
        scale = 2.0

    config = Config()
    return (lambda x: x * config.scale), lambda: setattr(config, "scale", 3.0)


def a_module_attribute():
    module = types.ModuleType("settings")
    module.scale = 2.0
    return (lambda x: x * module.scale), lambda: setattr(module, "scale", 3.0)


def a_default_and_a_partial():
    table = np.ones(2)
    inner = functools.partial(lambda a, x, b=table: x * a * b.sum(), 2.0)
    return (lambda x: inner(x)), lambda: table.fill(3)


def a_large_strided_array():
    table = np.ones(40_000)[::2]
    return (lambda x: x * table.sum()), lambda: table.__setitem__(-1, 7)


def a_data_frame():
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]})
    return (lambda x: x * frame["a"].to_numpy()), lambda: frame.__setitem__("a", [5.0, 6.0])


def renamed_columns():
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]})
    return (lambda x: x * frame["a"].to_numpy()), lambda: setattr(frame, "columns", ["b", "a"])


def lent_data():
    w = Value([1.0, 2.0])
    data = w.data
    return (lambda x: x * w), lambda: data.fill(4)


def a_replaced_parameter():
    model = nn.MLP(2, [2, 2], activation="tanh", rng=0)
    return model, lambda: setattr(model.layers[0], "weight", Value(np.eye(2)))


def a_replaced_activation():
    model = nn.MLP(2, [2, 2], activation="tanh", rng=0)
    return model, lambda: setattr(model, "activation", np.sin)


def loaded_parameters():
    model = nn.MLP(2, [2], rng=0)
    return model, lambda: model.load_state_dict(nn.MLP(2, [2], rng=1).state_dict())


def a_parameter_found_only_by_search():
    model = nn.MLP(2, [2], rng=0)
    model.extras = [Value(1.0)]
    return (lambda x: x * sum(p.sum() for p in model.parameters())), lambda: model.extras.append(
        Value(2.0)
    )


def a_primitives_rule():
    slope = [2.0]
    op = bp.primitive(lambda x: x, lambda g, out, x: g * slope[0])
    return bp.grad(lambda x: op(x * x).sum()), lambda: slope.__setitem__(0, 3.0)


def an_inner_compiled_function():
    function, change = a_cell()
    inner = bp.jit(function)
    return (lambda x: inner(x) + 1), change


def a_constructor():
    slope = [2.0]

    class Line:
        def __init__(self, x):
            self.y = x * slope[0]

    return (lambda x: Line(x).y), lambda: slope.__setitem__(0, 3.0)


def a_constructor_reached_through_an_instance():
    slope = [2.0]

    class Line:
        def __init__(self, x):
            self.y = x * slope[0]

    line = Line(1.0)
    return (lambda x: type(line)(x).y), lambda: slope.__setitem__(0, 3.0)


def a_setting_that_a_subclass_overrides():
    class Base:
        scale = 2.0

    class Config(Base):
        pass

    config = Config()
    return (lambda x: x * config.scale), lambda: setattr(Config, "scale", 3.0)


def an_attribute_that_a_module_gains():
    module = types.ModuleType("settings")
    return (lambda x: x * getattr(module, "scale", 2.0)), lambda: setattr(module, "scale", 3.0)


def an_attribute_by_joined_name():
    config, n = types.SimpleNamespace(scale1=2.0), "1"
    return (lambda x: x * getattr(config, "scale" + n)), lambda: setattr(config, "scale1", 3.0)


def an_attribute_by_getter():
    config, get = types.SimpleNamespace(scale=2.0), operator.attrgetter("scale")
    return (lambda x: x * get(config)), lambda: setattr(config, "scale", 3.0)


def an_attribute_of_a_key():
    term = Term()
    counts = {term: 1}
    return (lambda x: x * sum(t.scale for t in counts)), lambda: setattr(term, "scale", 3.0)


def a_weak_reference():
    term = Term()
    reference = weakref.ref(term)
    return (lambda x: x * reference().scale), lambda: setattr(term, "scale", 3.0)


def an_attribute_of_a_value():
    class Parameter(Value):
        pass

    p = Parameter(1.0)
    p.scale = 2.0
    return (lambda x: x * p * p.scale), lambda: setattr(p, "scale", 3.0)


def a_single_dispatch_function():
    slope = [2.0]
    pick = functools.singledispatch(lambda x: 1.0)
    pick.register(str, lambda x: slope[0])
    return (lambda x: x * pick("a")), lambda: slope.__setitem__(0, 3.0)


def a_vectorized_function():
    slope = [2.0]
    line = np.vectorize(lambda t: t * slope[0])
    return (lambda x: x * line([1.0, 2.0])), lambda: slope.__setitem__(0, 3.0)


def a_mask():
    table = np.ma.array([1.0, 2.0], mask=[False, False])
    return (lambda x: x * float(table.sum())), lambda: table.__setitem__(0, np.ma.masked)


def a_fitted_scaler():
    scaler = StandardScaler().fit(np.eye(2))
    return (lambda x: x * scaler.transform(np.eye(2))), lambda: scaler.fit(3 * np.eye(2))


CHANGES = [
    *(a_constructor, a_constructor_reached_through_an_instance, an_attribute_by_joined_name),
    *(a_setting_that_a_subclass_overrides, an_attribute_that_a_module_gains, a_weak_reference),
    *(an_attribute_by_getter, an_attribute_of_a_key, an_attribute_of_a_value, a_mask),
    *(a_single_dispatch_function, a_vectorized_function, a_fitted_scaler),
    *(a_global, a_cell, a_cell_that_changes_only_its_sign, nested_containers, a_new_key),
    *(a_longer_deque, an_attribute, an_attribute_by_computed_name, a_slot, a_module_attribute),
    *(a_class_attribute_behind_a_property, a_class_attribute_that_gets_shadowed),
    *(a_default_and_a_partial, a_large_strided_array, a_data_frame, renamed_columns, lent_data),
    *(a_replaced_parameter, a_replaced_activation, loaded_parameters),
    *(a_parameter_found_only_by_search, a_primitives_rule, an_inner_compiled_function),
]


def numbers(x):
    return x.data if isinstance(x, Value) else x


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("make", CHANGES)
def test_a_change_between_calls_is_seen(make):
    function, change = make()
    compiled = bp.jit(function)
    before = numbers(compiled(X))
    assert_allclose(numbers(compiled(X)), numbers(function(X)))
    assert compiled.traces == 1
    change()
    after = numbers(compiled(X))
    assert not np.allclose(after, before)
    assert_allclose(after, numbers(function(X)))


def test_what_is_not_read_does_not_retrace():
    config = types.SimpleNamespace(scale=2.0, history=[])
    f = bp.jit(lambda x: x * config.scale)
    for _ in range(3):
        config.history.append(f(X))
        config.scale = float("2.0")
    assert f.traces == 1


def test_a_trainers_own_records_do_not_retrace():
    class Trainer:
        def __init__(self):
            self.w, self.step, self.lr, self.log = Value(1.0), 0, 0.1, []
            self.batches = itertools.repeat(X)
            self.opt = optim.SGD([self.w], lr=0.1)

        def update(self, x):
            assert type(self) is Trainer
            self.opt.zero_grad()
            (self.w * x.sum() if hasattr(x, "shape") else self.w).backward()
            self.opt.step()

    trainer = Trainer()
    update = bp.jit(trainer.update)
    for _ in range(3):
        update(X)
        trainer.step, trainer.lr = trainer.step + 1, trainer.lr / 2
        trainer.log.append(trainer.w.data)
    assert_allclose(trainer.log, [1.1, 1.2, 1.3])
    assert update.traces == 1


def test_the_common_step_has_few_guards():
    model = nn.MLP(2, [4, 1], rng=0)
    opt = optim.Adam(model.parameters())

    def step(x, y):
        opt.zero_grad()
        nn.squared_error(model(x), y).backward()
        opt.step()

    assert len(TracedCall(step, (np.eye(2), np.ones((2, 1))), {}).captured.guards) <= 26


def test_equal_constants_share_a_trace_and_unequal_ones_do_not():
    @dataclasses.dataclass(frozen=True)
    class Config:
        scale: float = dataclasses.field(repr=False)

    model = nn.Linear(2, 2, rng=0)
    f = bp.jit(lambda forward, config, part: forward(X).data[part] / config.scale)
    for scale, traces in [(2.0, 1), (2.0, 1), (4.0, 2), (2.0, 2)]:
        assert_allclose(f(model.forward, Config(scale), slice(1)), model(X).data[:1] / scale)
        assert f.traces == traces


def test_constants_are_returned():
    kind = enum.Enum("Kind", "A B")
    assert bp.jit(lambda x: (kind.B, x.dtype))(X) == (kind.B, X.dtype)


def test_the_methods_of_a_named_tuple_are_searched():
    slope = [2.0]

    class Batch(collections.namedtuple("Batch", "x")):
        def scaled(self):
            return self.x * slope[0]

    f = bp.jit(lambda batch: batch.scaled())
    f(Batch(X))
    slope[0] = 3.0
    assert_array_equal(f(Batch(X)), X * 3)


@pytest.mark.parametrize(
    "body",
    [
        "from . import config; return x * config.SCALE",
        "from .config import SCALE; return x * SCALE",
        "import project.config; return x * project.config.SCALE",
    ],
)
def test_modules_that_the_function_imports_are_searched(body, tmp_path, monkeypatch, request):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/__init__.py").write_text(f"def scaled(x): {body}")
    (tmp_path / "project/config.py").write_text("SCALE = 2.0")
    monkeypatch.syspath_prepend(tmp_path)
    request.addfinalizer(lambda: [sys.modules.pop(x) for x in ("project", "project.config")])
    f = bp.jit(importlib.import_module("project").scaled)
    assert f(1.0) == 2
    sys.modules["project.config"].SCALE = 3.0
    assert f(1.0) == 3


def test_code_that_a_notebook_reloads_is_seen(monkeypatch):
    def double(x):
        return x * 2

    monkeypatch.setitem(sys.modules, "IPython.extensions.autoreload", types.ModuleType("reload"))
    f = bp.jit(lambda x: double(x))
    f(X)
    double.__code__ = (lambda x: x * 3).__code__
    assert_array_equal(f(X), X * 3)


def test_functions_may_switch_the_mode(jit):
    def run(wrap):
        layer, x = nn.Dropout(0.5, rng=0), np.ones(32)
        train, evaluate = wrap(lambda x: layer.train()(x)), wrap(lambda x: layer.eval()(x))
        calls = [train, train, evaluate, evaluate] * 3
        return [(numbers(f(x)).tolist(), layer.training) for f in calls], train

    seen, train = run(jit)
    assert seen == run(lambda f: f)[0]
    assert train.traces <= 3


def test_a_first_call_may_differ_from_the_rest(jit):
    state, total = types.SimpleNamespace(first=True), Value(0.0)

    def add(x):
        total.data += 100 * x if state.first else x
        state.first = False

    f = jit(add)
    for expected in (109, 218):
        state.first = True
        f.repeat(10, 1.0)
        assert (total.data, state.first) == (expected, False)


def test_a_failed_call_assigns_nothing(jit):
    state = types.SimpleNamespace(done=False)

    def pick(x, i):
        item = x[i]
        state.done = True
        return item

    f = jit(pick)
    assert (f(X, np.array(1)), state.done) == (-2, True)
    state.done = False
    with pytest.raises(IndexError):
        f(X, np.array(2))
    assert not state.done


def test_an_interrupted_trace_leaves_no_stand_in_behind():
    log = []

    def interrupted(x):
        log.append(x)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bp.jit(interrupted)(X)
    assert log == []


def test_another_name_for_changing_data_is_refused():
    w = Value([1.0, 2.0])
    first = w.data[:1]

    def step(x):
        w.data -= x
        return first * 2

    with pytest.raises(TraceError, match=r"first.*test_jit_guards\.py:\d+"):
        bp.jit(step)(X)


def test_dropout_draws_the_eager_masks_and_follows_the_mode(jit):
    eager, layer = nn.Dropout(0.5, rng=0), nn.Dropout(0.5, rng=0)
    f, x = jit(lambda x: layer(x)), np.ones(64)
    masks = [numbers(f(x)) for _ in range(3)]
    assert_array_equal(masks, [numbers(eager(x)) for _ in range(3)])
    assert not np.array_equal(*masks[:2])
    layer.eval()
    assert_array_equal(numbers(f(x)), x)


def counting(x):
    global CALLS
    CALLS += 1
    return x


def change_argument(x):
    x += 1


def change_under_another_name(x):
    y = x * 2
    view = y[:1]
    y += 1
    return view


def swallow_the_refusal(x):
    try:
        return x * float(x[0])
    except Exception:
        return x


class Counted:
    made = 0

    def __init__(self):
        Counted.made += 1


def remember(x):
    remember.last = x


def remember_text(x):
    NOTES.last = f"{x.sum():.1f}"


def remember_in_a_cell():
    def function(x):
        nonlocal last
        last = x

    return function
    last = None


NOTES, QUEUE, SYSTEM = types.SimpleNamespace(), queue.Queue(), random.SystemRandom()
GENERATOR, LOG, TICKS, BUFFER = np.random.default_rng(0), [], itertools.count(), np.zeros(2)
REFUSED = {
    "branch": lambda x: x if x.sum() > 0 else -x,
    "branch on a Value": lambda x: x if Value(x).sum() > 0 else -x,
    "branch on item": lambda x: x if x.sum().item() > 0 else -x,
    "math": lambda x: math.exp(x[0]),
    "mask": lambda x: x[x > 0],
    "captured array indexed": lambda x: BUFFER[x.argmax()],
    "generator": lambda x: x + GENERATOR.normal(),
    "legacy generator": lambda x: x + np.random.rand(),  # noqa: NPY002
    "unseeded generator": lambda x: x + np.random.default_rng().normal(),
    "standard library generator": lambda x: x + random.random(),
    "clock": lambda x: x + time.perf_counter(),
    "renamed clock": lambda x: x + clock(),
    "system generator": lambda x: x + SYSTEM.random(),
    "unseeded layer": lambda x: nn.Dropout(0.5)(x),
    "counter": counting,
    "counter in a class": lambda x: Counted() and x,
    "function attribute": remember,
    "text of traced data": remember_text,
    "empty cell": remember_in_a_cell(),
    "queue": lambda x: QUEUE.put(1),
    "iterator": lambda x: x + next(TICKS),
    "list": lambda x: LOG.append(x),
    "buffer": lambda x: BUFFER.fill(1),
    "argument": change_argument,
    "alias": change_under_another_name,
    "swallowed": swallow_the_refusal,
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_repeated_is_refused_by_line_and_changes_nothing(name):
    w, function = Value(1.0), REFUSED[name]

    def step(x):
        w.data = 5.0
        return function(x)

    state = GENERATOR.bit_generator.state
    with pytest.raises(TraceError, match=r"test_jit_guards\.py:\d+"):
        bp.jit(step)(X)
    assert (w.data, CALLS, LOG, list(BUFFER), list(X)) == (1, 0, [], [0, 0], [1, -2])
    assert GENERATOR.bit_generator.state == state
    assert (Counted.made, vars(remember), vars(NOTES), QUEUE.qsize()) == (0, {}, {}, 0)


def test_a_seeded_generator_made_inside_is_a_constant():
    f = bp.jit(lambda x: x + np.random.default_rng(3).normal(size=2))
    assert_array_equal(f(X), X + np.random.default_rng(3).normal(size=2))


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (lambda x: f"{x.sum():.1f}", X, "cannot rebuild the str"),
        (lambda x: types.SimpleNamespace(x=x), X, "cannot rebuild the SimpleNamespace"),
        (lambda xs: xs.append(1.0), [X], "list or dict argument"),
        (lambda d: d["a"], collections.defaultdict(float), "more than its items"),
        (lambda x: x, pd.Series(X), "to_numpy"),
        (lambda v: v.sum().backward(), Value(X) * 2, "graph behind its argument"),
    ],
)
def test_unsupported_arguments_and_results(function, argument, message):
    with pytest.raises(TraceError, match=message):
        bp.jit(function)(argument)


def test_constant_retracing_warns_with_its_cause_and_the_cache_is_bounded():
    config = types.SimpleNamespace(scale=0.0)
    f = bp.jit(lambda x: x * config.scale, native=False)
    with pytest.warns(RuntimeWarning, match=r"config\.scale changed"):
        for n in [*range(MOST_TRACES + 1), MOST_TRACES - 1, 0]:
            config.scale = float(n)
            assert_array_equal(f(X), X * n)
    assert f.traces == MOST_TRACES + 2
