"""Stands in for the data and gradients of all Values while a function is traced.

Nothing real is changed. What the function reads from earlier Values becomes an input, and what it
assigns to them becomes an output.
"""

from typing import Any

import numpy as np

from tinygrad_bp.engine import Node, Traced, Value, apply, current_mode, make_node, switched
from tinygrad_bp.engine.intake import stored
from tinygrad_bp.engine.node import ancestors, call_of, is_leaf, next_serial, peek, snapshot
from tinygrad_bp.errors import TraceError
from tinygrad_bp.ops import identity

Cell = tuple[Any, str]  # A Value, and "_data" or "_grad".


class Trace:
    """What one traced call read, wrote and relied on."""

    def __init__(self) -> None:
        self.start = next_serial()
        self.refusals: list[TraceError] = []
        self.failures: list[str] = []  # The lines at which an op raised because of its numbers.
        self.formatted = False  # Whether traced numbers were turned into text.
        self.checks: list[Node] = []
        self.integers: set[Node] = set()  # The integer arguments.
        self.fixed: set[Node] = set()  # Those of them whose value decided a size.
        self.inputs: dict[Cell, Traced] = {}
        self.written: dict[Cell, Any] = {}
        self._lent: dict[Cell, Traced] = {}
        self._stand_ins: dict[Value, Value] = {}

    def is_earlier(self, node: Node) -> bool:
        """Whether the node was there before the call."""
        return node._serial < self.start

    def stand_ins(self, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        """The operands, with each Value whose data may differ by now replaced by its present."""
        for operand in operands:
            if isinstance(operand, Value) and self._needs_stand_in(operand):
                return tuple([self._stand_in(x) if isinstance(x, Value) else x for x in operands])
        return operands

    def _needs_stand_in(self, value: Value) -> bool:
        if value._serial < self.start:
            return True
        return (
            bool(self.written) and (value, "_data") in self.written and not current_mode().sweeping
        )

    def _stand_in(self, value: Value) -> Value:
        if not self._needs_stand_in(value):
            return value
        source = self.read(value, "_data")
        data = np.asarray(source.example(current_mode()))[()]
        if value not in self._stand_ins:
            call = ((value, source), (data, data), {})  # type: ignore[var-annotated]
            self._stand_ins[value] = make_node(Value, stored(data), identity.alias, call)
        return self._stand_ins[value]

    def read(self, value: Value, slot: str) -> Traced:
        """The present content of a cell."""
        cell = (value, slot)
        if cell not in self._lent:
            if cell in self.written:
                content = self.written[cell]
            else:
                content = snapshot(value, slot) if self.is_earlier(value) else None
                content = value if slot == "_data" and content is None else content
            if content is None:
                content = np.zeros_like(peek(value))
            if isinstance(content, Node):
                with switched(sweeping=True):
                    self._lent[cell] = apply(identity.detach, content)
            else:
                self._lent[cell] = Traced.result(stored(content))
            if cell not in self.written and self.is_earlier(value):
                self.inputs[cell] = self._lent[cell]
        return self._lent[cell]

    def write(self, value: Value, slot: str, content: Any) -> None:
        """Replace the content of a cell. A gradient of None is a forgotten one."""
        self.written[value, slot] = content
        self._lent.pop((value, slot), None)
        if slot == "_data":
            self._stand_ins.pop(value, None)

    def add_gradients(self, grads: dict[Value, Any]) -> None:
        """Store what `backward()` found: leaves add up, and other nodes keep the latest."""
        for node, grad in grads.items():
            if grad is None:
                continue
            if is_leaf(node):
                cell = (node, "_grad")
                # A gradient that was never touched in this call may hold something at run time.
                so_far = self.written.get(cell, True if self.is_earlier(node) else None)
                if so_far is not None:
                    with switched(recording=True):
                        grad = self.read(*cell) + grad
            self.write(node, "_grad", grad)

    def specialize(self, node: Node) -> bool:
        """Fix the value of `node`, if only integer arguments decide it, to use it as a size."""
        sources = [x for x in ancestors([node], Node) if not call_of(x)[0]]
        if not self.integers.issuperset(sources):
            return False
        self.fixed.update(sources)
        return True

    def finish(self) -> None:
        """Raise if the call did something that the trace does not show."""
        if self.refusals:
            raise self.refusals[0]
        if self.failures:
            raise TraceError(
                f"jit cannot follow the handling of an error that depends on traced data, at "
                f"{self.failures[0]}\nCatch it outside the function."
            )
        for lent in self._lent.values():
            if line := lent.memory["overwritten"]:
                raise TraceError(
                    f"jit cannot follow a change to .data or .grad by another name, at {line}\n"
                    "Assign to the attribute itself, as in p.data -= step."
                )
