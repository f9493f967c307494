"""Fully connected layers, and the small layers that go between them."""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from tinygrad_bp.engine import Value, apply, current_mode, read, refusal, write
from tinygrad_bp.errors import InputError, ShapeError
from tinygrad_bp.functions.dispatch import array_of, float_array, one_axis
from tinygrad_bp.functions.products import matmul
from tinygrad_bp.nn.arguments import float_dtype, has_bias, indices, number, typed, whole
from tinygrad_bp.nn.initial import function_for, random_weights
from tinygrad_bp.nn.module import Module
from tinygrad_bp.ops import constant, elementwise, reductions, structure


def described(layer: Any, *settings: Any) -> str:
    """A layer's settings, followed by its bias and dtype where they are not the defaults."""
    shown = [str(setting) for setting in settings]
    shown += ["bias=False"] * (getattr(layer, "bias", True) is None)
    shown += [f"dtype={layer.weight.dtype}"] * (layer.weight.dtype != np.float64)
    return ", ".join(shown)


def _name(function: Any) -> str:
    return getattr(function, "__name__", None) or repr(function)


class Linear(Module):
    """`y = x @ weight + bias`, on the last axis of `x`. The weight's shape is (inputs, outputs).

    `followed_by` names the activation that comes next, so that the first weights suit it.

    >>> layer = nn.Linear(3, 2, followed_by="relu", rng=0)
    >>> layer(np.ones((5, 3))).shape
    (5, 2)
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        bias: bool = True,
        dtype: Any = np.float64,
        rng: Any = None,
        *,
        followed_by: Any = None,
    ) -> None:
        shape = whole(inputs, "The number of inputs"), whole(outputs, "The number of outputs")
        self.weight = random_weights(shape, shape, followed_by, dtype, rng)
        self.bias = Value(np.zeros(outputs, dtype)) if has_bias(bias) else None

    def forward(self, x: Any) -> Any:
        weight = self.weight
        x = typed(x, weight.dtype, "Linear")
        shape = x.shape
        if not shape or shape[-1] != weight.shape[0]:
            raise ShapeError(
                f"{self!r} needs a last axis of length {weight.shape[0]}, but got shape {shape}. "
                "Give it one row for each example, with one column for each input."
            )
        y = apply(reductions.matmul, x, weight) if len(shape) == 2 else matmul(x, weight)
        return y if self.bias is None else apply(elementwise.add, y, self.bias)

    def describe(self) -> str:
        return described(self, *self.weight.shape)


class MLP(Module):
    """`Linear` layers of these `widths`, with `activation` between them and `output` at the end.

    Each of the two is a name ("relu", "sigmoid", "tanh", "arctan", "gelu", "softplus"), a
    callable, or None. Leave `output` as None for the losses that take logits.

    >>> nn.MLP(3, [4, 1], activation="tanh", output="sigmoid", rng=0)
    MLP(
      activation=tanh, output=sigmoid
      layers.0: Linear(3, 4)
      layers.1: Linear(4, 1)
    )
    """

    def __init__(
        self,
        inputs: int,
        widths: Iterable[int],
        activation: Any = "relu",
        output: Any = None,
        bias: bool = True,
        dtype: Any = np.float64,
        rng: Any = None,
    ) -> None:
        shapes = list(pairwise([inputs, *widths])) if isinstance(widths, Iterable) else []
        if not shapes:
            raise InputError(
                f"widths must list each layer's outputs, as in [32, 10], but got {widths!r}."
            )
        activation = None if activation is None else function_for(activation, "activation")
        rng = np.random.default_rng(rng)
        self.layers = [Linear(*s, bias, dtype, rng, followed_by=activation) for s in shapes[:-1]]
        # The last layer starts small whatever follows it: a saturated output learns slowly.
        self.layers.append(Linear(*shapes[-1], bias, dtype, rng))
        self.activation: Any = activation
        self.output: Any = None if output is None else function_for(output, "output")

    def forward(self, x: Any) -> Any:
        for layer in self.layers[:-1]:
            x = layer(x) if self.activation is None else self.activation(layer(x))
        x = self.layers[-1](x)
        return x if self.output is None else self.output(x)

    def describe(self) -> str:
        return f"activation={_name(self.activation)}, output={_name(self.output)}"


class Sequential(Module):
    """Calls its layers in turn. Each is a module, any other callable, or an activation's name.

    >>> model = nn.Sequential(nn.Linear(3, 4, rng=0), bp.relu, nn.Linear(4, 1, rng=1))
    >>> model
    Sequential(
      0: Linear(3, 4)
      1: relu
      2: Linear(4, 1)
    )
    >>> model[:2](np.ones(3)).shape
    (4,)
    """

    def __init__(self, *layers: Any) -> None:
        if len(layers) == 1 and isinstance(layers[0], list | tuple):
            layers = tuple(layers[0])
        self.layers = [function_for(x, f"Layer {i} of Sequential") for i, x in enumerate(layers)]

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __len__(self) -> int:
        return len(self.layers)

    def __repr__(self) -> str:
        return self._framed([f"{i}: {_name(layer)}" for i, layer in enumerate(self.layers)] or "")


class Embedding(Module):
    """A table of `count` vectors, looked up by integers from 0 to `count` − 1.

    >>> nn.Embedding(26, 8, rng=0)([[7, 4, 24]]).shape
    (1, 3, 8)
    """

    def __init__(self, count: int, width: int, dtype: Any = np.float64, rng: Any = None) -> None:
        shape = whole(count, "The number of vectors"), whole(width, "The width")
        self.weight = Value(
            np.random.default_rng(rng).normal(size=shape).astype(float_dtype(dtype))
        )

    def forward(self, x: Any) -> Any:
        rows = indices(array_of(x, "Embedding"), self.weight.shape[0], "Embedding: indices")
        return apply(structure.gather, self.weight, rows)

    def describe(self) -> str:
        return described(self, *self.weight.shape)


class LayerNorm(Module):
    """Gives the last axes, of this `shape`, mean 0 and variance 1, then a learned scale and shift.

    >>> nn.LayerNorm(2, eps=0)([[1.0, 5.0]]).data
    array([[-1.,  1.]])
    """

    def __init__(
        self, shape: Any, eps: float = 1e-5, bias: bool = True, dtype: Any = np.float64
    ) -> None:
        lengths = shape if isinstance(shape, tuple | list) and shape else [shape]
        shape = tuple(whole(length, "LayerNorm's shape") for length in lengths)
        self.eps = number(eps, "eps")
        self.weight = Value(np.ones(shape, float_dtype(dtype)))
        self.bias = Value(np.zeros(shape, dtype)) if has_bias(bias) else None

    def forward(self, x: Any) -> Any:
        x, shape = typed(x, self.weight.dtype, "LayerNorm"), self.weight.shape
        if x.shape[-len(shape) :] != shape:
            raise ShapeError(f"{self!r} needs a shape that ends in {shape}, but got {x.shape}.")
        axes = tuple(range(-len(shape), 0))
        centred = x - x.mean(axes, keepdims=True)
        scale = 1 / np.sqrt((centred**2).mean(axes, keepdims=True) + self.eps)
        y = centred * scale * self.weight
        return y if self.bias is None else y + self.bias

    def describe(self) -> str:
        shape = self.weight.shape
        return described(self, shape if len(shape) > 1 else shape[0])


class Dropout(Module):
    """In training mode, zeroes each element with probability `p` and scales the rest to make up.

    A mask depends only on the buffers `seed` and `draws`, so checkpoints and `jit` reproduce it.

    >>> dropout = nn.Dropout(0.5, rng=0)
    >>> sorted(set(dropout(np.ones(100)).tolist()))
    [0.0, 2.0]
    >>> dropout.eval()(np.ones(3))
    array([1., 1., 1.])
    """

    buffers = ("seed", "draws")

    def __init__(self, p: float = 0.5, rng: Any = None) -> None:
        self.p = number(p, "Dropout's p", below=1)
        self.seed = Value(float(np.random.default_rng(rng).integers(2**53)))
        self.draws = Value(0.0)

    def forward(self, x: Any) -> Any:
        x = float_array(x, "Dropout")
        if not (self.training and self.p):
            return x
        if current_mode().mapped is not None:
            raise refusal(
                "draw a separate dropout mask for each example",
                "Call model.eval() first, or give the model the whole batch.",
            )
        draws = read(self.draws)
        kept = apply(constant.uniform, read(self.seed), draws, shape=x.shape) >= self.p
        write(self.draws, "_data", draws + 1)
        return x * (kept * x.dtype.type(1 / (1 - self.p)))

    def describe(self) -> str:
        return str(self.p)


class Flatten(Module):
    """Joins the axes from `start` on into one. By default each example becomes a row.

    >>> nn.Flatten()(np.ones((5, 28, 28))).shape
    (5, 784)
    """

    def __init__(self, start: int = 1) -> None:
        self.start = start

    def forward(self, x: Any) -> Any:
        x = array_of(x, "Flatten")
        start = one_axis("Flatten", self.start, x.shape)
        return x.reshape(*x.shape[:start], math.prod(x.shape[start:]))

    def describe(self) -> str:
        return "" if self.start == 1 else f"start={self.start}"
