"""Operations that users define, with derivative rules of their own."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygrad_bp.engine import Node, apply, as_operand
from tinygrad_bp.engine.intake import as_data
from tinygrad_bp.errors import GradientError, InputError, ShapeError
from tinygrad_bp.ops import Op
from tinygrad_bp.transforms.derivatives import Function


def _private(x: Any) -> Any:
    """A copy for user code, which may write to what it is given."""
    return x.copy() if type(x) is np.ndarray else x


@dataclass(frozen=True)
class _Forward:
    name: str
    function: Function

    def __call__(self, *inputs: Any, **settings: Any) -> Any:
        result = self.function(*map(_private, inputs), **settings)
        if isinstance(result, Node):
            raise GradientError(
                f"{self.name} uses a Value that is not among its inputs. Pass it in."
            )
        return np.asarray(as_data(result, f"The result of {self.name}"))[()]


@dataclass(frozen=True)
class _Rule:
    name: str
    position: int
    function: Function | None
    elementwise: bool

    def __call__(self, m: Any, g: Any, out: Any, *inputs: Any, **settings: Any) -> Any:
        rule = f"The rule of {self.name} for input {self.position}"
        if self.function is None:
            raise GradientError(f"{rule} is None. Give it one, or pass that input as plain data.")
        pulled: Any = self.function(*map(_private, (g, out, *inputs)), **settings)
        if not hasattr(g, "shape"):
            return pulled  # A formula, for an explanation.
        pulled = as_operand(pulled, rule)
        if not isinstance(pulled, Node):
            pulled = np.array(pulled)[()]
        wanted = np.shape(inputs[self.position])
        if np.shape(pulled) not in (wanted, out.shape if self.elementwise else wanted):
            raise ShapeError(
                f"{rule} returned shape {np.shape(pulled)}, but that input has shape {wanted}. "
                "If the input was broadcast, sum the gradient over the stretched axes."
            )
        return pulled


class Primitive:
    """What `primitive` returns: call it as the function that it wraps."""

    def __init__(self, op: Op) -> None:
        self.op, self.__name__ = op, op.name

    def __call__(self, *inputs: Any, **settings: Any) -> Any:
        if len(inputs) != len(self.op.rules):
            raise InputError(
                f"{self.op.name} has {len(self.op.rules)} rules, but got {len(inputs)} inputs. "
                "Give it one rule for each input, and pass fixed settings by keyword."
            )
        # The graph keeps the settings, and the caller may change these later.
        kept = {
            name: copy.deepcopy(x) if isinstance(x, np.ndarray | list | dict) else x
            for name, x in settings.items()
        }
        return apply(self.op, *inputs, **kept)

    def __repr__(self) -> str:
        return f"<primitive {self.op.name}>"


def primitive(
    function: Function, *rules: Function | None, name: str | None = None, elementwise: bool = False
) -> Primitive:
    """A new operation. `function` sees plain arrays, so it may use any library.

    There is one rule for each input, called as `rule(upstream, output, *inputs)`, or None for an
    input with no derivative. Rules written with NumPy's functions also give higher derivatives.
    An `elementwise` op has its gradients unbroadcast for it, and needs no loop under `vmap`.

    >>> cube = primitive(lambda x: x**3, lambda g, out, x: g * 3 * x**2, name="cube")
    >>> grad(grad(cube))(2.0)
    12.0
    """
    if not callable(function) or not rules or not all(r is None or callable(r) for r in rules):
        raise InputError("primitive takes a function, and then one rule (or None) for each input.")
    name = name or getattr(function, "__name__", "primitive")
    checked = tuple(_Rule(name, i, rule, elementwise) for i, rule in enumerate(rules))
    kind: Any = "elementwise" if elementwise else "opaque"
    return Primitive(Op(name, kind, _Forward(name, function), checked))
