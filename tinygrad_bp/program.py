"""A computation as a flat list of typed instructions, with no numbers but its constants."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp.ops import Op
from tinygrad_bp.ops.constant import checked

Shape = tuple[int, ...]
NO_PARAMS: dict[str, Any] = {}


@dataclass(slots=True, eq=False, repr=False)
class Instruction:
    """One result. Without an op it is a constant if it has a `value`, and otherwise an input."""

    op: Op | None
    operands: tuple["Instruction", ...]
    params: dict[str, Any]
    shape: Shape
    dtype: np.dtype[Any]
    value: Any = None

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)


class Port(NamedTuple):
    """An array that a program shares with its caller."""

    name: str
    read: Instruction | None
    written: Instruction | None
    is_state: bool = False  # Whether it outlasts the call, and so must survive one that fails.

    @property
    def like(self) -> Instruction:
        """An instruction with the port's shape and type."""
        return self.read or self.written  # type: ignore[return-value]


class Program(NamedTuple):
    """Instructions in an order in which they can run, and where their data comes from and goes."""

    ports: list[Port]
    instructions: list[Instruction]


def constant(value: Any, dtype: Any = None) -> Instruction:
    """An instruction that holds these numbers."""
    value = np.asarray(value, dtype, order="C")
    return Instruction(None, (), NO_PARAMS, value.shape, value.dtype, value)


def needed(instructions: list[Instruction], roots: Iterable[Any]) -> list[Instruction]:
    """Dead code removal: the checks, and the instructions that they and the roots depend on."""
    wanted = set(roots)
    kept = []
    for instruction in reversed(instructions):
        if instruction in wanted or instruction.op is checked:
            wanted.update(instruction.operands)
            kept.append(instruction)
    return kept[::-1]


def rewrite(
    program: Program, replace: Callable[[Instruction], Instruction], emitted: list[Instruction]
) -> Program:
    """Run a pass, which uses up `program`.

    `replace` gets each instruction with its operands already replaced. It appends to `emitted`
    whatever is to be computed, and returns what stands for the instruction from then on.
    """
    changed: dict[Any, Instruction] = {}
    latest = changed.get
    for instruction in program.instructions:
        instruction.operands = tuple([latest(x, x) for x in instruction.operands])
        if (new := replace(instruction)) is not instruction:
            changed[instruction] = new
    ports = [port._replace(written=latest(port.written, port.written)) for port in program.ports]
    return Program(ports, needed(emitted, [port.written for port in ports]))
