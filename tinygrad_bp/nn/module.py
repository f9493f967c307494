"""The base of all layers and models."""

import warnings
from collections import deque
from collections.abc import Iterator, Mapping
from reprlib import recursive_repr
from textwrap import indent
from types import MethodType
from typing import Any, ClassVar, Self

import numpy as np

from tinygrad_bp.engine import Value, write
from tinygrad_bp.engine.node import ancestors, is_leaf, mark_scope, next_serial
from tinygrad_bp.errors import InputError
from tinygrad_bp.nn.state import arrays_of, conformed


class Module:
    """A model: define `forward`, and keep parameters and layers in attributes, lists or dicts.

    Every leaf `Value` found there is a parameter. There is no `__init__` to call.

    >>> class Scaled(nn.Module):
    ...     def __init__(self):
    ...         self.scale = Value(2.0)
    ...         self.heads = {"a": nn.Linear(3, 1, rng=0)}
    ...     def forward(self, x):
    ...         return self.scale * self.heads["a"](x)
    >>> list(Scaled().named_parameters())
    ['scale', 'heads.a.weight', 'heads.a.bias']
    >>> Scaled()
    Scaled(
      scale: float64[]
      heads.a: Linear(3, 1)
    )
    """

    training = True
    # The attributes whose Values are saved and loaded, but not trained.
    buffers: ClassVar[tuple[str, ...]] = ()

    def forward(self, *inputs: Any, **settings: Any) -> Any:
        """Compute the output. Call the module itself, so that pictures can name the layer."""
        raise NotImplementedError(f"{type(self).__name__} needs a forward() method.")

    def __call__(self, *inputs: Any, **settings: Any) -> Any:
        start = next_serial()
        output = self.forward(*inputs, **settings)
        mark_scope(output, self, start)
        return output

    def named_parameters(self) -> dict[str, Value]:
        """Each parameter once, by its path, such as `layers.0.weight`."""
        return _leaves(self, buffers=False)

    def named_state(self) -> dict[str, Value]:
        """The parameters and the buffers, by path."""
        return _leaves(self, buffers=True)

    def parameters(self) -> list[Value]:
        """Each parameter once, however many layers share it."""
        values = {path: x for path, x in _members(self, buffers=False) if isinstance(x, Value)}
        parameters = [x for x in values.values() if is_leaf(x)]
        for path, x in values.items():
            if not is_leaf(x) and set(parameters).isdisjoint(ancestors([x], Value)):
                warnings.warn(
                    f"{type(self).__name__}.{path} is the result of an operation, so it will not "
                    "be trained. For a parameter, write Value(x * 0.1), not Value(x) * 0.1.",
                    stacklevel=2,
                )
        return parameters

    def modules(self) -> list["Module"]:
        """This module and each one inside it."""
        return [self, *(x for _, x in _members(self) if isinstance(x, Module))]

    def zero_grad(self) -> None:
        """Forget the gradients of all parameters."""
        for parameter in self.named_parameters().values():
            parameter.zero_grad()

    def train(self, training: bool = True) -> Self:
        """Put every layer in training mode, in which `Dropout` drops. Models start in it."""
        for module in self.modules():
            module.training = bool(training)
        return self

    def eval(self) -> Self:
        """Put every layer in evaluation mode, for predictions."""
        return self.train(False)

    def state_dict(self) -> dict[str, Any]:
        """A copy of every parameter and buffer as an array, by path."""
        return arrays_of(self.named_state())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Copy `state` into the same Values, in their own dtypes. If it doesn't fit, change none.

        >>> model, other = nn.Linear(2, 1, rng=0), nn.Linear(2, 1, rng=1)
        >>> model.load_state_dict(other.state_dict())
        >>> np.array_equal(model.weight.data, other.weight.data)
        True
        """
        values = self.named_state()
        for name, data in conformed(state, values, "model").items():
            write(values[name], "_data", data)

    def describe(self) -> str:
        """The settings that `repr` shows in place of the module's own parameters."""
        return ""

    @recursive_repr()
    def __repr__(self) -> str:
        settings = self.describe()
        lines = [
            f"{path}: {x!r}" if isinstance(x, Module) else f"{path}: {x.dtype}{list(x.shape)}"
            for path, x in _members(self, nested=False)
            if isinstance(x, Module) or (is_leaf(x) and not settings)
        ]
        return self._framed([settings] * bool(settings) + lines if lines else settings)

    def _framed(self, content: str | list[str]) -> str:
        if isinstance(content, list):
            content = "\n" + indent("\n".join(content), "  ") + "\n"
        return f"{type(self).__name__}({content})"


def _members(root: Module, buffers: bool = True, nested: bool = True) -> Iterator[tuple[str, Any]]:
    """The modules and Values inside `root`, each under the first path that leads to it."""
    seen, in_sets = set(), []
    pending: list[tuple[str, Any]] = [("", root)]
    while pending:
        path, x = pending.pop()
        if id(x) in seen:
            continue
        seen.add(id(x))
        if x is not root and isinstance(x, Module | Value):
            yield path[1:], x
        items: Any = ()
        if isinstance(x, Module) and (nested or x is root):
            items = [item for item in vars(x).items() if buffers or item[0] not in x.buffers]
        elif isinstance(x, dict):
            items = x.items()
        elif isinstance(x, set | frozenset):
            in_sets += [(path[1:], y) for y in x if isinstance(y, Module | Value)]
        elif isinstance(x, np.ndarray):
            items = enumerate(x.flat) if x.dtype == object else ()
        elif isinstance(x, list | tuple | deque):
            items = enumerate(x)
        inner = [(key, _unwrapped(y) if callable(y) else y) for key, y in items]
        pending += [(f"{path}.{key}", y) for key, y in inner if isinstance(y, _SEARCHED)][::-1]
    for path, x in in_sets if nested else ():
        if id(x) not in seen:
            raise InputError(f"{path} is a set, whose members have no order or names. Use a list.")


_SEARCHED = (Value, Module, dict, list, tuple, deque, np.ndarray, set, frozenset)


def _unwrapped(x: Any) -> Any:
    """The layer behind `bp.jit(layer)` or `layer.forward`."""
    x = x.__jit_reads__() if hasattr(type(x), "__jit_reads__") else x
    return x.__self__ if isinstance(x, MethodType) else x


def _leaves(root: Module, buffers: bool) -> dict[str, Value]:
    named: dict[str, Value] = {}
    for path, x in _members(root, buffers):
        if isinstance(x, Value) and is_leaf(x) and named.setdefault(path, x) is not x:
            raise InputError(f"Two parameters have the path {path!r}. Rename one of the dict keys.")
    return named
