"""Optimizers. Their state lives in Values, so `jit` traces it as it does the parameters."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from tinygrad_bp.engine import Value, apply, read, write
from tinygrad_bp.engine.node import is_leaf
from tinygrad_bp.errors import InputError
from tinygrad_bp.nn.arguments import number
from tinygrad_bp.nn.state import arrays_of, conformed
from tinygrad_bp.ops.elementwise import cast

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "clip_grad_norm", "clip_grad_value"]

_FEW = 1024  # Up to this many elements, a NumPy call costs more than its arithmetic.
# Gradients below these have squares that underflow.
_NEGLIGIBLE = {x.dtype: x for x in (np.array(1e-19, np.float32), np.array(1e-154))}


def _leaves(parameters: Any) -> list[Value]:
    """Each parameter once."""
    if isinstance(parameters, Value | Mapping) or not isinstance(parameters, Iterable):
        raise InputError(
            "Expected a list of parameters, such as model.parameters() or [w, b], "
            f"but got a {type(parameters).__name__}."
        )
    parameters = list(parameters)
    if not parameters:
        raise InputError("The list of parameters is empty. A parameter is made by Value(array).")
    for position, x in enumerate(parameters):
        if not (isinstance(x, Value) and is_leaf(x)):
            kind = "the result of an operation" if isinstance(x, Value) else type(x).__name__
            raise InputError(
                f"Parameter {position} must be made by Value(array), but got {kind}. "
                "For a model, pass model.parameters()."
            )
    return list(dict.fromkeys(parameters))


class Optimizer:
    """The base of optimizers. A subclass defines `step`.

    Checkpoints hold the attributes named in `settings`, those that are a Value, and those that are
    a list of one Value for each parameter, as `zeros` makes.
    """

    settings: ClassVar[tuple[str, ...]] = ()

    def __init__(self, parameters: Iterable[Value], lr: float) -> None:
        self.parameters = _leaves(parameters)
        self._lr = Value(0.0)
        self.lr = lr

    @property
    def lr(self) -> Any:
        """The learning rate. Changing it, even on every step, compiles nothing anew."""
        return self._lr.data

    @lr.setter
    def lr(self, lr: float) -> None:
        self._lr.data = lr

    def __setattr__(self, name: str, x: Any) -> None:
        super().__setattr__(name, _checked_setting(name, x))

    def step(self) -> None:
        """Update the parameters from their gradients. One that has none has gradient zero."""
        raise NotImplementedError(f"{type(self).__name__} needs a step() method.")

    def zero_grad(self) -> None:
        """Forget the gradients of all parameters."""
        for parameter in self.parameters:
            write(parameter, "_grad", None)

    def zeros(self) -> list[Value]:
        """A Value of zeros for each parameter."""
        return [Value(np.zeros(p.shape, p.dtype)) for p in self.parameters]

    def named_state(self, names: Sequence[str] | None = None) -> dict[str, Value]:
        """The Values that `step` keeps. `names` stand for the parameters, else their positions."""
        state = {}
        for attribute, held in vars(self).items():
            key = attribute.lstrip("_")
            if isinstance(held, Value):
                state[key] = held
            elif isinstance(held, list) and held is not self.parameters:
                for name, x in zip(names or range(len(held)), held, strict=False):
                    if isinstance(x, Value):
                        state[f"{key}/{name}"] = x
        return state

    def state_dict(self, names: Sequence[str] | None = None) -> dict[str, Any]:
        """A copy of the settings and of `named_state`, as arrays.

        >>> list(optim.SGD([Value(1.0)], lr=0.1).state_dict())
        ['momentum', 'lr', 'changes/0']
        """
        return self._settings() | arrays_of(self.named_state(names))

    def load_state_dict(self, state: Mapping[str, Any], names: Sequence[str] | None = None) -> None:
        """Take over a state, learning rate and settings too. If it doesn't fit, change none."""
        values = self.named_state(names)
        state = conformed(state, self._settings() | values, "optimizer")
        checked = {name: _checked_setting(name, data) for name, data in state.items()}
        for name, data in checked.items():
            if name in values:
                write(values[name], "_data", data)
            else:
                setattr(self, name, data)

    def _settings(self) -> dict[str, Any]:
        return {name: np.array(getattr(self, name), float) for name in self.settings}

    def __repr__(self) -> str:
        settings = "".join(f", {name}={getattr(self, name)}" for name in ("lr", *self.settings))
        count = sum(parameter.size for parameter in self.parameters)
        return f"{type(self).__name__}({count:,} weights{settings})"


def _checked_setting(name: str, x: Any) -> Any:
    """Settings become Python floats, which keep float32 parameters float32."""
    if name == "betas":
        if np.shape(x) != (2,):
            raise InputError(f"betas must be two numbers, as in (0.9, 0.999), but got {x!r}.")
        return tuple(number(beta, "Each of betas", below=1) for beta in x)
    if name == "momentum":
        return number(x, name, below=1)
    return number(x, name) if name in ("lr", "eps", "weight_decay") else x


def _beside(data: Any, numbers: tuple[Any, ...], converted: dict[Any, Any]) -> Any:
    """Numbers in the form that is quickest beside `data`. NumPy converts floats on every use."""
    if type(data) is not np.ndarray:
        return numbers
    if data.dtype not in converted:
        converted[data.dtype] = [np.array(x, data.dtype) for x in numbers]
    return converted[data.dtype]


class SGD(Optimizer):
    """Gradient descent: `change = -lr * gradient + momentum * previous change`.

    >>> w = Value(1.0)
    >>> opt = optim.SGD([w], lr=0.25)
    >>> (w**2).backward()
    >>> opt.step()
    >>> w.data
    0.5
    """

    settings = ("momentum",)

    def __init__(self, parameters: Iterable[Value], lr: float, momentum: float = 0.0) -> None:
        super().__init__(parameters, lr)
        self.momentum = momentum
        self._changes = self.zeros()

    def step(self) -> None:
        descent, momentum = -read(self._lr), self.momentum
        for parameter, previous in zip(self.parameters, self._changes, strict=True):
            change = descent * read(parameter, "_grad")
            if momentum:
                change += momentum * read(previous)
            write(previous, "_data", change)  # Kept even now, in case momentum is raised later.
            write(parameter, "_data", read(parameter) + change)


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015): steps of about `lr`, whatever the size of the gradient.

    >>> w = Value(1.0)
    >>> opt = optim.Adam([w], lr=0.1)
    >>> (1000 * w).backward()
    >>> opt.step()
    >>> round(w.data, 9)
    0.9
    """

    settings: ClassVar[tuple[str, ...]] = ("betas", "eps")

    def __init__(
        self,
        parameters: Iterable[Value],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        super().__init__(parameters, lr)
        self.betas, self.eps = betas, eps
        self._steps, self._means, self._squares = Value(0.0), self.zeros(), self.zeros()

    def step(self) -> None:
        (beta1, beta2), steps = self.betas, read(self._steps) + 1
        write(self._steps, "_data", steps)
        # Both corrections for the averages' start at zero go into two numbers.
        correction = (1 - beta2**steps) ** 0.5
        descent, eps = -read(self._lr) * correction / (1 - beta1**steps), self.eps * correction
        numbers = (beta1, 1 - beta1, beta2, 1 - beta2, eps, descent)
        converted: dict[Any, Any] = {}
        for parameter, means, squares in zip(
            self.parameters, self._means, self._squares, strict=True
        ):
            gradient = read(parameter, "_grad")
            beta1, new1, beta2, new2, eps, descent = _beside(gradient, numbers, converted)
            mean = new1 * gradient
            mean += beta1 * read(means)
            if parameter.size > _FEW:
                # Without gradients a mean decays to subnormal numbers, on which processors are
                # slow. This rounds it to 0 first.
                mean += (negligible := _NEGLIGIBLE[mean.dtype])
                mean -= negligible
            square = new2 * gradient
            square *= gradient
            square += beta2 * read(squares)
            size = np.sqrt(square)
            size += eps
            updated = mean / size
            updated *= descent
            updated += read(parameter)
            write(means, "_data", mean)
            write(squares, "_data", square)
            write(parameter, "_data", updated)


class AdamW(Adam):
    """Adam that first shrinks each parameter by `lr * weight_decay` (Loshchilov and Hutter, 2019).

    >>> optim.AdamW([Value([1.0, 2.0])], weight_decay=0.1)
    AdamW(2 weights, lr=0.001, betas=(0.9, 0.999), eps=1e-08, weight_decay=0.1)
    """

    settings = ("betas", "eps", "weight_decay")

    def __init__(
        self,
        parameters: Iterable[Value],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(parameters, lr, betas, eps)
        self.weight_decay = weight_decay

    def step(self) -> None:
        kept = 1 - read(self._lr) * self.weight_decay
        for parameter in self.parameters:
            write(parameter, "_data", kept * read(parameter))
        super().step()


def clip_grad_norm(parameters: Iterable[Value], max_norm: float) -> Any:
    """Scale the gradients down until their joint norm is at most `max_norm`. Returns the old norm.

    >>> w = Value([0.0, 0.0])
    >>> w.grad = [30.0, 40.0]
    >>> optim.clip_grad_norm([w], 5.0), w.grad
    (50.0, array([3., 4.]))
    """
    max_norm = number(max_norm, "max_norm")
    gradients = {parameter: read(parameter, "_grad") for parameter in _leaves(parameters)}
    # In float32, the squares would overflow just when clipping is needed.
    squares = [np.sum(apply(cast, g, dtype=np.float64) ** 2) for g in gradients.values()]
    norm = np.sqrt(sum(squares))
    scale = np.where(norm <= max_norm, 1, max_norm / np.where(norm == 0, 1, norm)).item()
    for parameter, gradient in gradients.items():
        write(parameter, "_grad", scale * gradient)
    return norm.item()


def clip_grad_value(parameters: Iterable[Value], limit: float) -> None:
    """Bring each element of the gradients into the range from `-limit` to `limit`.

    >>> w = Value([0.0, 0.0])
    >>> w.grad = [0.5, -40.0]
    >>> optim.clip_grad_value([w], 1.0)
    >>> w.grad
    array([ 0.5, -1. ])
    """
    limit = number(limit, "limit")
    for parameter in _leaves(parameters):
        write(parameter, "_grad", np.clip(read(parameter, "_grad"), -limit, limit))
