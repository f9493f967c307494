"""A recorded graph as a flat list of typed instructions, with no numbers but its constants."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tinygrad_bp.ops import Op


@dataclass(slots=True, eq=False)
class Instruction:
    """One result. Without an op it is a constant if it has a `value`, and otherwise an input."""

    op: Op | None
    operands: tuple["Instruction", ...]
    params: dict[str, Any]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    value: Any = None
    name: str = ""

    @property
    def ndim(self) -> int:
        return len(self.shape)


@dataclass
class Program:
    """Instructions in an order in which they can run."""

    inputs: list[Instruction]
    outputs: list[Instruction]
    instructions: list[Instruction] = field(default_factory=list)


def constant(value: Any) -> Instruction:
    """An instruction that holds these numbers."""
    value = np.asarray(value)
    return Instruction(None, (), {}, value.shape, value.dtype, value)


def needed(instructions: list[Instruction], outputs: Iterable[Instruction]) -> list[Instruction]:
    """The instructions that the outputs depend on, in the same order."""
    wanted = set(outputs)
    kept = []
    for instruction in reversed(instructions):
        if instruction in wanted:
            wanted.update(instruction.operands)
            kept.append(instruction)
    return kept[::-1]
