"""Layers for images of shape (batch, channels, height, width).

Inside, the channels come last: a window's elements then lie side by side in memory, and a
convolution is one matrix product.
"""

from typing import Any

import numpy as np

from tinygrad_bp.engine import Value
from tinygrad_bp.errors import RangeError, ShapeError
from tinygrad_bp.functions.dispatch import float_array
from tinygrad_bp.nn.arguments import has_bias, pair, typed, whole
from tinygrad_bp.nn.initial import random_weights
from tinygrad_bp.nn.layers import described
from tinygrad_bp.nn.module import Module

Pair = tuple[int, int]


class _Windowed(Module):
    """A layer that slides a window over images."""

    def __init__(self, kernel_size: Any, stride: Any, padding: Any, dilation: Any) -> None:
        self.kernel_size = pair(kernel_size, "kernel_size")
        self.stride, self.dilation = pair(stride, "stride"), pair(dilation, "dilation")
        if padding == "same" and self.stride != (1, 1):
            raise RangeError('padding="same" needs a stride of 1. Give the padding as a number.')
        self.padding: Any = (
            padding
            if padding == "same"
            else pair(0 if padding == "valid" else padding, "padding", 0)
        )

    def _span(self, axis: int) -> int:
        return self.dilation[axis] * (self.kernel_size[axis] - 1) + 1

    def _padded(self, x: Any, fill: float) -> Any:
        """The images with their channels last, and `fill` around them."""
        if x.ndim not in (3, 4):
            raise ShapeError(
                f"{self!r} needs shape (batch, channels, height, width), but got {x.shape}."
            )
        if self.padding == "same":
            borders = [((self._span(axis) - 1) // 2, self._span(axis) // 2) for axis in (0, 1)]
        else:
            borders = [(width, width) for width in self.padding]
        if any(x.shape[axis - 2] + sum(borders[axis]) < self._span(axis) for axis in (0, 1)):
            raise ShapeError(
                f"{self!r} got images of {x.shape[-2]}×{x.shape[-1]}, smaller than its window. "
                "Add padding, or use a smaller kernel."
            )
        x = np.moveaxis(x, -3, -1)
        if not any(map(sum, borders)):
            return x
        return np.pad(x, [(0, 0)] * (x.ndim - 3) + borders + [(0, 0)], constant_values=fill)

    def _shifts(self, x: Any, axis: int) -> list[Any]:
        """For each place in the window along the height (0) or width (1), what passes under it."""
        room = x.shape[axis - 3] - self._span(axis) + 1
        after = (slice(None),) * (2 - axis)
        starts = range(0, self._span(axis), self.dilation[axis])
        return [x[..., slice(start, start + room, self.stride[axis]), *after] for start in starts]

    def _window(self, usual_stride: Pair) -> list[str]:
        usual = {"kernel_size": None, "stride": usual_stride, "padding": (0, 0), "dilation": (1, 1)}
        given = {name: x for name in usual if (x := getattr(self, name)) != usual[name]}
        return [f"{name}={x[0] if x[0] == x[1] else x!r}" for name, x in given.items()]


class Conv2d(_Windowed):
    """Slides `outputs` learned filters over images of `inputs` channels, without flipping them.

    The weight's shape is (outputs, inputs, height, width). `padding` adds zeros: a number, a pair,
    "valid" or "same". The first weights suit the activation `followed_by`.

    >>> nn.Conv2d(1, 8, 3, padding=1, rng=0)(np.ones((5, 1, 28, 28))).shape
    (5, 8, 28, 28)
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel_size: int | Pair,
        stride: int | Pair = 1,
        padding: int | Pair | str = 0,
        dilation: int | Pair = 1,
        *,
        bias: bool = True,
        dtype: Any = np.float64,
        rng: Any = None,
        followed_by: Any = "relu",
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation)
        inputs, outputs = whole(inputs, "The input channels"), whole(outputs, "The output channels")
        height, width = self.kernel_size
        fans = inputs * height * width, outputs * height * width
        self.weight = random_weights(
            (outputs, inputs, height, width), fans, followed_by, dtype, rng
        )
        self.bias = Value(np.zeros(outputs, dtype)) if has_bias(bias) else None

    def forward(self, x: Any) -> Any:
        x = typed(x, self.weight.dtype, "Conv2d")
        outputs, inputs = self.weight.shape[:2]
        if x.shape[-3:-2] != (inputs,):
            raise ShapeError(
                f"{self!r} needs shape (batch, {inputs}, height, width), but got {x.shape}. Add a "
                "channel axis with x[:, None], or move the last one with x.transpose(0, 3, 1, 2)."
            )
        patches = self._padded(x, 0)
        for axis in (1, 0):
            patches = np.concatenate(self._shifts(patches, axis), axis=-1)
        y = patches @ self.weight.transpose(2, 3, 1, 0).reshape(-1, outputs)
        return np.moveaxis(y if self.bias is None else y + self.bias, -1, -3)

    def describe(self) -> str:
        return described(self, *self.weight.shape[1::-1], *self._window((1, 1)))


class MaxPool2d(_Windowed):
    """The largest element of each window. By default the windows tile the image.

    Elements that tie share the gradient equally, as in `np.max`.

    >>> nn.MaxPool2d(2)(np.arange(16.0).reshape(1, 1, 4, 4))
    array([[[[ 5.,  7.],
             [13., 15.]]]])
    """

    def __init__(
        self, kernel_size: int | Pair, stride: int | Pair | None = None, padding: int | Pair = 0
    ) -> None:
        padding = pair(padding, "padding", 0)
        super().__init__(kernel_size, kernel_size if stride is None else stride, padding, 1)
        if any(2 * border > size for border, size in zip(padding, self.kernel_size, strict=True)):
            raise RangeError(f"padding {padding} is more than half of the window {kernel_size}.")

    def forward(self, x: Any) -> Any:
        x = self._padded(float_array(x, "MaxPool2d"), -np.inf)
        if self.stride == self.kernel_size:
            # Tiles need no copy: splitting the height and the width lines them up.
            (*batch, height, width, channels), (tall, wide) = x.shape, self.kernel_size
            rows, columns = height // tall, width // wide
            if height % tall or width % wide:
                x = x[..., : rows * tall, : columns * wide, :]
            y = x.reshape(*batch, rows, tall, columns, wide, channels).max((-4, -2))
        else:
            y = np.stack([z for row in self._shifts(x, 0) for z in self._shifts(row, 1)]).max(0)
        return np.moveaxis(y, -1, -3)

    def describe(self) -> str:
        return ", ".join(self._window(self.kernel_size))
