"""Operations that users define, with derivative rules of their own."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygrad_bp.engine import Node, apply, as_operand, current_mode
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

    def __bool__(self) -> bool:
        """False for an input with no derivative, such as an index, which stays an integer."""
        return self.function is not None

    def __str__(self) -> str:
        return f"The rule of {self.name} for input {self.position}"

    def __call__(self, m: Any, g: Any, out: Any, *inputs: Any, **settings: Any) -> Any:
        if not any(isinstance(x, Node) for x in (g, out, *inputs)):
            return self.run(g, out, *inputs, **settings)
        trace = current_mode().trace
        refusals = len(trace.refusals) if trace else 0
        try:
            return self.run(g, out, *inputs, **settings)
        except Exception:
            # The rule needs plain arrays. As an op of its own it still serves first derivatives.
            if trace:
                del trace.refusals[refusals:]
        rules = (self._transpose, *[self._no_derivative] * (len(inputs) + 1))
        return apply(self._op(self.run, rules), g, out, *inputs, **settings)

    def run(self, g: Any, out: Any, *inputs: Any, **settings: Any) -> Any:
        """Call the user's rule, and check what it returns."""
        if self.function is None:
            raise GradientError(f"{self} is None. Give it one, or pass that input as plain data.")
        pulled: Any = self.function(*map(_private, (g, out, *inputs)), **settings)
        if not hasattr(g, "shape"):
            return pulled  # A formula, for an explanation.
        if pulled is None:
            raise GradientError(f"{self} returned None. Return the gradient of that input.")
        pulled = as_operand(pulled, str(self))
        if not isinstance(pulled, Node):
            pulled = np.array(pulled, None if np.asarray(pulled).dtype.kind == "f" else out.dtype)[
                ()
            ]
        wanted = np.shape(inputs[self.position])
        if np.shape(pulled) not in (wanted, out.shape if self.elementwise else wanted):
            raise ShapeError(
                f"{self} returned shape {np.shape(pulled)}, but that input has shape {wanted}. "
                "If the input was broadcast, sum the gradient over the stretched axes."
            )
        return pulled

    def _op(self, forward: Function, rules: tuple[Function, ...]) -> Op:
        return Op(f"{self.name}_rule", "opaque", forward, rules)

    def _transpose(self, m: Any, h: Any, pulled: Any, g: Any, *rest: Any, **settings: Any) -> Any:
        op = self._op(self._push, (self._no_derivative,) * (len(rest) + 1))
        return apply(op, h, *rest, **settings)

    def _push(self, tangent: Any, out: Any, *inputs: Any, **settings: Any) -> Any:
        """Forward mode. A rule is linear in its first argument, so unit vectors show its matrix."""
        if self.elementwise and np.shape(tangent) == out.shape:
            return self.run(tangent, out, *inputs, **settings)
        units = (np.eye(1, out.size, i, out.dtype).reshape(out.shape)[()] for i in range(out.size))
        rows = (np.vdot(self.run(unit, out, *inputs, **settings), tangent) for unit in units)
        return np.fromiter(rows, out.dtype).reshape(out.shape)

    def _no_derivative(self, *_: Any, **settings: Any) -> Any:
        raise GradientError(
            f"{self} only runs on plain arrays, so {self.name} has no second derivative. Write "
            "the rule with NumPy's functions, or with other primitives."
        )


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
