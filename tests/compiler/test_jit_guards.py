"""Compiled code sees changes to whatever it reads, and refuses what it cannot repeat."""

import dataclasses
import functools
import itertools
import math
import random
import time
import types
from collections import deque

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp as bp
from tinygrad_bp import Value, nn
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


CHANGES = [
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
    "counter": counting,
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


def test_a_seeded_generator_made_inside_is_a_constant():
    f = bp.jit(lambda x: x + np.random.default_rng(3).normal(size=2))
    assert_array_equal(f(X), X + np.random.default_rng(3).normal(size=2))


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (lambda x: f"{x.sum():.1f}", X, "cannot rebuild the str"),
        (lambda x: types.SimpleNamespace(x=x), X, "cannot rebuild the SimpleNamespace"),
        (lambda xs: xs.append(1.0), [X], "list or dict argument"),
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
