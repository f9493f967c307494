"""What the generated entry function needs of a runnable program, and the NumPy kind of one."""

from functools import cached_property
from typing import Any

import numpy as np

from tinygrad_bp.compiler.source import Source
from tinygrad_bp.errors import NeedsMasks, TraceError
from tinygrad_bp.program import Instruction, Program


def aligned(shape: tuple[int, ...], dtype: Any) -> Any:
    """Zeros that start on a cache line."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def as_traced(result: Any, instruction: Instruction, what: str) -> Any:
    """`result`, which code that the trace cannot see into has computed, if its shape is right."""
    if np.shape(result) != instruction.shape:
        raise TraceError(
            f"jit needs fixed shapes, but {what} had shape {instruction.shape} when traced, and "
            f"now has {np.shape(result)}. Call the function without jit."
        )
    return result


class Executable:
    """Runs a program on one C-contiguous array per port, by calling its NumPy source."""

    def __init__(self, program: Program, name: str, bound: set[int]) -> None:
        """The caller will `bind` arrays of its own to the ports numbered in `bound`."""
        self.program, self.name = program, name
        self.arrays: list[Any] = self._allocate(bound)

    def _allocate(self, bound: set[int]) -> list[Any]:
        likes = [port.like for port in self.program.ports]
        return [None if i in bound else np.zeros(x.shape, x.dtype) for i, x in enumerate(likes)]

    @cached_property
    def source(self) -> Source:
        """The program as a NumPy function."""
        return Source(self.program, self.name)

    @cached_property
    def _function(self) -> Any:
        return self.source.function()

    def bind(self, port: int, array: Any) -> None:
        """Use this array for a port from now on."""
        self.arrays[port] = array

    def _compute(self) -> tuple[Any, ...]:
        pairs = zip(self.program.ports, self.arrays, strict=True)
        results: tuple[Any, ...] = self._function(*(x[()] for port, x in pairs if port.read))
        return results

    def run(self, count: int) -> int:
        """Run `count` times. If a check fails, return the number of runs left, that one included.

        A run that fails writes no state.
        """
        pairs = zip(self.program.ports, self.arrays, strict=True)
        targets = [(port, array) for port, array in pairs if port.written]
        state = {id(array) for _, array in targets} | {id(array.base) for _, array in targets}
        for left in range(count, 0, -1):
            try:
                computed = self._compute()
            except NeedsMasks:
                return left
            results = [
                as_traced(np.array(x) if _memory_of(x) in state else x, port.like, port.name)
                for x, (port, _) in zip(computed, targets, strict=True)
            ]
            for result, (_, array) in zip(results, targets, strict=True):
                array[...] = result
        return 0


def _memory_of(x: Any) -> int:
    return id(x if getattr(x, "base", None) is None else x.base)
