"""Layers against their definitions, written as plain loops."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_bp as bp
from tinygrad_bp import Value, nn
from tinygrad_bp.errors import InputError, RangeError, ShapeError, TraceError


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def windows(x, kernel, stride, padding, dilation, fill):
    """Axes: batch, channel, row, column, and the two of the window."""
    x = np.pad(x, [(0, 0), (0, 0), *[(p, p) for p in padding]], constant_values=fill)
    span = [d * (k - 1) + 1 for d, k in zip(dilation, kernel, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(x, span, (2, 3))
    return view[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


@given(pairs(1, 3), pairs(1, 3), pairs(0, 2), pairs(1, 2))
def test_conv2d_is_a_sliding_dot_product(kernel, stride, padding, dilation):
    rng = np.random.default_rng(0)
    layer = nn.Conv2d(2, 3, kernel, stride, padding, dilation, rng=rng)
    layer.bias.data = [1, 2, 3]
    x = rng.normal(size=(2, 2, 6, 7))
    patches = windows(x, kernel, stride, padding, dilation, 0)
    expected = np.einsum("ncyxij,ocij->noyx", patches, layer.weight.data)
    expected += np.reshape([1, 2, 3], (3, 1, 1))
    np.testing.assert_allclose(layer(x).data, expected, atol=1e-12)


def test_same_padding_puts_the_odd_pixel_last():
    layer = nn.Conv2d(1, 1, (1, 2), padding="same", bias=False)
    layer.weight.data = [[[[1, 10]]]]
    assert layer([[[1, 2, 3]]]).data.tolist() == [[[21, 32, 3]]]


@given(pairs(2, 3), st.none() | pairs(1, 3), pairs(0, 1))
def test_max_pool_takes_each_window_s_largest(kernel, stride, padding):
    x = np.random.default_rng(0).normal(size=(2, 2, 6, 7)) - 5
    expected = windows(x, kernel, stride or kernel, padding, (1, 1), -np.inf).max((4, 5))
    np.testing.assert_array_equal(nn.MaxPool2d(kernel, stride, padding)(x), expected)


@pytest.mark.parametrize("stride", [2, 1])
def test_max_pool_splits_ties_equally(stride):
    x = Value([[[[1, 1], [1, 0]]]])
    nn.MaxPool2d(2, stride)(x).sum().backward()
    np.testing.assert_allclose(x.grad.ravel(), [1 / 3, 1 / 3, 1 / 3, 0])


def test_layer_norm():
    x = np.random.default_rng(0).normal(5, 3, size=(2, 3, 4))
    layer = nn.LayerNorm((3, 4), eps=0.1)
    layer.weight.data, layer.bias.data = np.full((3, 4), 2.0), np.ones((3, 4))
    expected = [1 + 2 * (row - row.mean()) / np.sqrt(row.var() + 0.1) for row in x]
    np.testing.assert_allclose(layer(x).data, expected)


LAYERS = {
    "linear": (lambda **k: nn.Linear(4, 2, rng=0, **k), (2, 3, 4)),
    "norm": (lambda **k: nn.LayerNorm(4, **k), (3, 4)),
    "conv": (lambda **k: nn.Conv2d(2, 2, (2, 3), (2, 1), 1, rng=0, **k), (1, 2, 4, 3)),
    "tiles": (lambda **k: nn.Sequential(nn.MaxPool2d(2), nn.Flatten()), (2, 1, 5, 4)),
    "overlap": (lambda **k: nn.MaxPool2d(3, 2, 1), (1, 2, 4, 4)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_gradients_match_finite_differences_eagerly_and_compiled(name):
    build, shape = LAYERS[name]
    layer, x = build(), Value(np.random.default_rng(0).normal(size=shape))
    leaves = [x, *layer.parameters()]

    def run():
        for leaf in leaves:
            leaf.zero_grad()
        loss = np.sin(layer(x)).sum()
        loss.backward()
        return loss

    expected = [np.zeros(leaf.shape) for leaf in leaves]
    for leaf, slopes in zip(leaves, expected, strict=True):
        for index, h in product(np.ndindex(leaf.shape), (1e-6, -1e-6)):
            leaf.data[index] += h
            slopes[index] += run().item() / (2 * h)
            leaf.data[index] -= h
    for step in (run, bp.jit(run)):
        step()
        for leaf, slopes in zip(leaves, expected, strict=True):
            np.testing.assert_allclose(leaf.grad, slopes, atol=1e-7)


@pytest.mark.parametrize("name", ["linear", "norm", "conv"])
@pytest.mark.parametrize("dtype", [np.float64, np.uint8, bool])
def test_a_float32_layer_stays_float32(name, dtype):
    build, shape = LAYERS[name]
    assert build(dtype=np.float32)(np.ones(shape, dtype)).dtype == np.float32


def test_embedding_adds_up_repeated_rows():
    layer = nn.Embedding(4, 2, rng=0)
    y = layer([[3, 0], [3.0, 3]])
    np.testing.assert_array_equal(y.data[0], layer.weight.data[[3, 0]])
    y.sum().backward()
    assert layer.weight.grad[:, 0].tolist() == [1, 0, 0, 3]


@pytest.mark.parametrize("wrap", [lambda f: f, bp.jit])
@pytest.mark.parametrize("bad", [-1, 4, 0.5, np.nan])
def test_embedding_checks_indices_on_every_call(wrap, bad):
    layer = wrap(nn.Embedding(4, 2, rng=0))
    layer(np.array([1, 2], type(bad)))
    with pytest.raises(RangeError, match=r"Embedding.*position 1"):
        layer(np.array([1, bad]))


def test_dropout_keeps_the_mean_and_masks_the_gradient_alike():
    x = Value(np.ones(40_000, np.float32))
    y = nn.Dropout(0.25, rng=0)(x)
    y.sum().backward()
    assert y.dtype == np.float32 and np.mean(y.data == 0) == pytest.approx(0.25, abs=0.01)
    np.testing.assert_allclose(np.unique(y.data), [0, 4 / 3])
    np.testing.assert_array_equal(x.grad, y.data)


def test_compiled_dropout_draws_the_same_fresh_masks_and_sees_the_mode():
    eager, layer, x = nn.Dropout(0.5, rng=1), nn.Dropout(0.5, rng=1), np.ones(64)
    compiled = bp.jit(layer)
    masks = [compiled(x) for _ in range(3)]
    np.testing.assert_array_equal(masks, [eager(x) for _ in range(3)])
    assert len({mask.tobytes() for mask in masks}) == 3 and compiled.traces == 1
    layer.eval()
    np.testing.assert_array_equal(compiled(x), x)


def test_vmap_does_not_share_one_dropout_mask():
    with pytest.raises(TraceError, match="eval"):
        bp.vmap(nn.Dropout(0.5))(np.ones((3, 4)))


def gradient_through_ten_layers(activation):
    x = Value(np.random.default_rng(1).normal(size=(50, 100)))
    nn.MLP(100, [100] * 10, activation, rng=0)(x).backward(np.ones((50, 100)))
    return x.grad.std()


@pytest.mark.parametrize("activation", ["relu", "tanh", "arctan", "gelu"])
def test_first_weights_carry_a_gradient_through_ten_layers(activation):
    assert 0.02 < gradient_through_ten_layers(activation) < 3


def test_sigmoid_layers_make_up_for_their_slope():
    # An unknown callable gets the weights for a slope of 1, and loses about 4× in each layer.
    unsuited = gradient_through_ten_layers(lambda z: bp.sigmoid(z))
    assert gradient_through_ten_layers("sigmoid") > 1000 * unsuited


def test_mlp_applies_its_activations():
    model, x = nn.MLP(3, [4, 2], lambda z: z**2, "tanh", bias=False, rng=0), np.ones((1, 3))
    first, second = (layer.weight.data for layer in model.layers)
    np.testing.assert_allclose(model(x).data, np.tanh((x @ first) ** 2 @ second))


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: nn.Linear(0, 2), RangeError, "inputs must be at least 1"),
        (lambda: nn.Linear(2, 2.5), InputError, "outputs must be an integer"),
        (lambda: nn.Linear(2, 2, dtype=int), InputError, "float32"),
        (lambda: nn.Linear(2, 2)(np.ones((5, 3))), ShapeError, r"Linear\(2, 2\).*\(5, 3\)"),
        (lambda: nn.Linear(2, 2, "relu"), InputError, "bias must be True or False.*Sequential"),
        (lambda: nn.Linear(2, 2, np.float32), InputError, "bias must be .* dtype by name"),
        (lambda: nn.MLP(2, []), InputError, "widths"),
        (lambda: nn.MLP(2, 3), InputError, "widths"),
        (lambda: nn.MLP(2, [1], "rleu"), InputError, "'relu'"),
        (lambda: nn.Sequential(nn.Flatten), InputError, r"Flatten\(...\)"),
        (lambda: nn.Dropout(1.5), RangeError, "less than 1"),
        (lambda: nn.LayerNorm(3)(np.ones((3, 1))), ShapeError, "ends in"),
        (lambda: nn.Conv2d(1, 2, 3)(np.ones((5, 8, 8))), ShapeError, "channel axis"),
        (lambda: nn.Conv2d(1, 2, 3)(np.ones((5, 1, 2, 8))), ShapeError, "smaller than"),
        (lambda: nn.Conv2d(1, 2, 3, 2, "same"), RangeError, "stride of 1"),
        (lambda: nn.MaxPool2d(2, padding=2), RangeError, "half"),
        (lambda: nn.MaxPool2d(2)(np.ones((4, 4))), ShapeError, "channels"),
    ],
)
def test_mistakes_are_named(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()
