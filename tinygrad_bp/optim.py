"""Optimizers. Their state lives in Values, so `jit` traces it as it does the parameters."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tinygrad_bp.engine import Value, read, write


class Optimizer:
    """The base of optimizers."""

    def __init__(self, parameters: Iterable[Value], lr: float) -> None:
        self.parameters = list(dict.fromkeys(parameters))
        self._lr = Value(float(lr))

    @property
    def lr(self) -> Any:
        """The learning rate. It can be changed between steps."""
        return self._lr.data

    @lr.setter
    def lr(self, lr: float) -> None:
        self._lr.data = lr

    def zero_grad(self) -> None:
        """Forget the gradients of all parameters."""
        for parameter in self.parameters:
            parameter.zero_grad()

    def _zeros(self) -> list[Value]:
        return [Value(np.zeros(p.shape, p.dtype)) for p in self.parameters]


class SGD(Optimizer):
    """`change = -lr * gradient + momentum * previous change`."""

    def __init__(self, parameters: Iterable[Value], lr: float, momentum: float = 0.0) -> None:
        super().__init__(parameters, lr)
        self.momentum = float(momentum)
        self._changes = self._zeros()

    def step(self) -> None:
        """Update the parameters from their gradients."""
        descent = -read(self._lr)
        for parameter, previous in zip(self.parameters, self._changes, strict=True):
            change = descent * read(parameter, "_grad")
            if self.momentum:
                change = change + self.momentum * read(previous)
                write(previous, "_data", change)
            write(parameter, "_data", read(parameter) + change)


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015)."""

    def __init__(
        self,
        parameters: Iterable[Value],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        super().__init__(parameters, lr)
        self.betas, self.eps = betas, eps
        self._steps, self._means, self._squares = Value(0.0), self._zeros(), self._zeros()

    def step(self) -> None:
        """Update the parameters from their gradients."""
        (beta1, beta2), steps = self.betas, read(self._steps) + 1
        write(self._steps, "_data", steps)
        correction = (1 - beta2**steps) ** 0.5
        rate, eps = read(self._lr) * correction / (1 - beta1**steps), self.eps * correction
        for parameter, means, squares in zip(
            self.parameters, self._means, self._squares, strict=True
        ):
            gradient = read(parameter, "_grad")
            mean = beta1 * read(means) + (1 - beta1) * gradient
            square = beta2 * read(squares) + (1 - beta2) * gradient * gradient
            write(means, "_data", mean)
            write(squares, "_data", square)
            write(parameter, "_data", read(parameter) - rate * mean / (np.sqrt(square) + eps))
