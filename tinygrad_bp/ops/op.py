"""The record that describes one primitive operation, and the namespaces its rules compute in.

A rule is `rule(m, g, out, *operands, **params)`: the gradient that the upstream gradient `g` sends
to one operand. It takes every function from the namespace `m`, so that the same line runs on
floats, on arrays, on Values (higher orders and the compiler) and on symbols (explanations).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from tinygrad_bp.errors import RangeError, ShapeError

Function = Callable[..., Any]

# How an op treats its operands' axes. `vmap`, the sweep and the compiler have one case per kind.
Kind = Literal[
    "elementwise",  # broadcasts its operands
    "axis",  # works along the axis or axes in its `axis` parameter
    "move",  # only moves, repeats, drops or adds up elements
    "matrix",  # works on the last `core` axes, and broadcasts the others
    "opaque",  # nothing is known
]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Op:
    """A primitive: how to compute it, and how gradients flow back through it."""

    name: str
    kind: Kind
    forward: Function
    # One per leading operand, None where no gradient flows. With no rules the result is a constant.
    rules: tuple[Function | None, ...] = ()
    # The same function on Python floats. Where it raises, `forward` decides.
    scalar: Function | None = None
    symbol: str = ""
    # Per operand, `keeps(m, out, *operands)` is false for the elements that the op discards.
    keeps: tuple[Function | None, ...] = ()
    # The rules ignore the operands' values, so a zero gradient stays zero.
    linear: bool = False
    # Any number of operands share one rule, `rule(m, g, position, **params)`.
    variadic: bool = False
    # For kind "matrix": how many trailing axes belong to each operand, and last to the result.
    core: tuple[int, ...] = ()

    @property
    def is_builtin(self) -> bool:
        """Whether this is one of the package's primitives. A user's may have the same name."""
        return REGISTRY.get(self.name) is self

    def differentiates(self, position: int) -> bool:
        """Whether a gradient flows to the operand at this position."""
        return self.variadic or (position < len(self.rules) and self.rules[position] is not None)

    def pull(self, position: int, m: Any, g: Any, out: Any, operands: Any, params: Any) -> Any:
        """Run the rule of one operand. The result may still have the output's broadcast shape."""
        rules: Any = self.rules
        if self.variadic:
            return rules[0](m, g, position, **params)
        return rules[position](m, g, out, *operands, **params)

    def explain(self, error: Exception, operands: Any) -> Exception:
        """NumPy's complaint about these operands, as an error that names the op and the shapes."""
        if type(error) not in (ValueError, IndexError) or self.kind == "opaque":
            return error
        shapes = " and ".join(str(getattr(x, "shape", ())) for x in operands[:8])
        kind = RangeError if type(error) is IndexError else ShapeError
        if self.symbol == "@" and operands[0].shape[-1] != operands[1].shape[-2]:
            return kind(
                f"matmul got shapes {shapes}: the left's columns must match the right's rows."
            )
        return kind(f"{self.name} got shape{'s' * (len(operands) > 1)} {shapes}: {error}")

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self.is_builtin:
            return _registered, (self.name,)
        return Op, tuple(getattr(self, field) for field in self.__slots__)


@dataclass(frozen=True, slots=True)
class Word:
    """A factor whose textbook form loses accuracy: computed one way, and printed the other."""

    computed: Function
    printed: Function


REGISTRY: dict[str, Op] = {}
WORDS: dict[str, Word] = {}


def define(name: str, kind: Kind, forward: Function, *rules: Function | None, **traits: Any) -> Op:
    """Make a primitive and register it, so that rules can call it as `m.<name>`."""
    op = REGISTRY[name] = Op(name, kind, forward, rules, **traits)
    return op


def _registered(name: str) -> Op:
    return REGISTRY[name]


class Namespace:
    """Every op and word by name, each op run by what `implement(op)` returns."""

    def __init__(self, implement: Callable[[Op], Function]) -> None:
        self._implement = implement

    def __getattr__(self, name: str) -> Function:
        function: Function
        if name in WORDS:
            function = partial(WORDS[name].computed, self)
        elif name in REGISTRY:
            function = self._implement(REGISTRY[name])
        else:
            raise AttributeError(name)
        setattr(self, name, function)
        return function


FLOATS = Namespace(lambda op: op.scalar or (lambda *operands: op.forward(*operands).item()))
ARRAYS = Namespace(lambda op: op.forward)
