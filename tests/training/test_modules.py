"""How a Module finds, shows, saves and loads what it holds."""

import copy
import pickle
from collections import deque

import numpy as np
import pytest

import tinygrad_bp as bp
from tinygrad_bp import Value, nn
from tinygrad_bp.errors import CheckpointError, InputError


class Nest(nn.Module):
    def __init__(self):
        shared = nn.Linear(2, 2, rng=0)
        self.scale = Value(2.0)
        self.blocks = [shared, (nn.Dropout(0.5, rng=0), {"again": shared, 3: Value([1.0, 2.0])})]
        self.tied = shared.weight
        self.itself = self
        self.constant = np.ones(2)

    def forward(self, x):
        self.latest = self.scale * self.blocks[0](x)
        return self.latest


def test_parameters_are_found_in_containers_and_counted_once():
    model = Nest()
    model(np.ones(2))
    names = ["scale", "blocks.0.weight", "blocks.0.bias", "blocks.1.1.3"]
    assert list(model.named_parameters()) == names
    assert len(model.parameters()) == 4
    assert set(model.state_dict()) == {*names, "blocks.1.0.seed", "blocks.1.0.draws"}


def test_two_parameters_cannot_share_a_path():
    model = nn.Module()
    model.table = {1: Value(1.0), "1": Value(2.0)}
    with pytest.raises(InputError, match=r"table\.1"):
        model.state_dict()


def test_a_scaled_value_is_not_silently_left_untrained():
    model = nn.Module()
    model.w = Value(np.ones(3)) * 0.1
    with pytest.warns(UserWarning, match=r"Module\.w .* not be trained"):
        assert model.parameters() == []


def test_modes_reach_every_layer():
    model = Nest()
    assert [m.training for m in model.modules()] == [True] * 3
    assert [m.training for m in model.eval().modules()] == [False] * 3
    assert [m.training for m in model.train().modules()] == [True] * 3


def test_zero_grad():
    model = Nest()
    model(np.ones(2)).sum().backward()
    assert model.blocks[0].bias.grad.tolist() == [2, 2]
    model.zero_grad()
    assert not any(np.any(p.grad) for p in model.parameters())


def test_repr_shows_the_structure():
    assert repr(Nest()).splitlines() == [
        "Nest(",
        "  scale: float64[]",
        "  blocks.0: Linear(2, 2)",
        "  blocks.1.0: Dropout(0.5)",
        "  blocks.1.1.3: float64[2]",
        "  tied: float64[2, 2]",
        ")",
    ]
    assert repr(nn.Linear(2, 1, False, np.float32)) == "Linear(2, 1, bias=False, dtype=float32)"


def test_state_is_copied_both_ways_and_keeps_the_dtype():
    model = nn.Linear(2, 1, dtype=np.float32, rng=0)
    weight, state = model.weight, {"weight": np.array([[1.0], [2.0]]), "bias": [3]}
    model.load_state_dict(state)
    state["weight"][:] = 0
    model.state_dict()["weight"][:] = 0
    assert model.weight is weight and weight.dtype == np.float32
    assert model([1, 1]).data.tolist() == [6]


@pytest.mark.parametrize(
    ("state", "error", "words"),
    [
        ({"weight": np.ones((2, 1))}, CheckpointError, "lacks 'bias'"),
        ({"weight": np.ones((2, 1)), "bias": [1], "gain": 1}, CheckpointError, "has 'gain'"),
        ({"weight": np.ones((2, 1)), "bias": 1}, CheckpointError, r"bias has shape \(\)"),
        ({"weight": np.ones((2, 1)), "bias": ["a"]}, InputError, "bias"),
        ([1, 2], InputError, "dict"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(state, error, words):
    model = nn.Linear(2, 1, rng=0)
    before = model.state_dict()
    with pytest.raises(error, match=words):
        model.load_state_dict(state)
    np.testing.assert_equal(model.state_dict(), before)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_gives_the_same_outputs_and_shares_nothing(duplicate):
    model = nn.Sequential(nn.MLP(2, [8, 8], "gelu", rng=0), bp.relu, nn.Dropout(0.5, rng=0))
    twin = duplicate(model)
    np.testing.assert_array_equal(twin(np.ones(2)).data, model(np.ones(2)).data)
    assert set(twin.parameters()).isdisjoint(model.parameters())


@pytest.mark.parametrize(
    "hold",
    [bp.jit, lambda x: x.forward, lambda x: deque([x]), lambda x: np.array([x, None])],
    ids=["jit", "method", "deque", "object array"],
)
def test_layers_are_found_however_they_are_held(hold):
    model, layer = nn.Module(), nn.Linear(2, 1)
    model.held = hold(layer)
    assert model.parameters() == [layer.weight, layer.bias]


def test_a_set_of_layers_is_refused():
    model = nn.Module()
    model.tags, model.heads = {"a"}, {nn.Linear(2, 1)}
    with pytest.raises(InputError, match="heads is a set"):
        model.parameters()
    (model.head,) = model.heads
    assert list(model.named_parameters()) == ["head.weight", "head.bias"]
