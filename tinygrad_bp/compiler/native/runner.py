"""Takes a program through the native passes, and runs the result."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tinygrad_bp.compiler.executable import Executable, aligned, as_traced
from tinygrad_bp.compiler.native.describe import Loop, Step, describe
from tinygrad_bp.compiler.native.driver import driver
from tinygrad_bp.compiler.native.elimination import EliminationWriter
from tinygrad_bp.compiler.native.fuse import fuse
from tinygrad_bp.compiler.native.loops import LoopWriter
from tinygrad_bp.compiler.native.lower import ELIMINATE, layout, lower
from tinygrad_bp.compiler.native.machine import compile_module, host
from tinygrad_bp.compiler.native.place import place
from tinygrad_bp.compiler.native.products import ProductWriter
from tinygrad_bp.compiler.native.split import split
from tinygrad_bp.errors import NeedsMasks
from tinygrad_bp.ops.reductions import matmul
from tinygrad_bp.program import Instruction


@dataclass
class _Code:
    address: int
    parts: int
    scratch_bytes: int
    engine: Any  # Keeps the machine code alive.


# Shared by all programs, so that tracing again with other constants compiles nothing.
_compiled: WeakValueDictionary[Loop, _Code] = WeakValueDictionary()


def _writer(loop: Loop) -> LoopWriter:
    ops = {line[0] for line in loop.lines}
    kind = ProductWriter if matmul in ops else EliminationWriter if ELIMINATE in ops else LoopWriter
    return kind(loop, host())


def _machine_code(loops: list[Loop]) -> list[_Code]:
    numbers: dict[Loop, int] = {}
    order = [numbers.setdefault(loop, len(numbers)) for loop in loops]
    codes: list[Any] = [_compiled.get(loop) for loop in numbers]
    writers = {number: _writer(loop) for loop, number in numbers.items() if codes[number] is None}
    if writers:
        functions = [writer.text(f"kernel{number}") for number, writer in writers.items()]
        declarations = sorted(set().union(*(x.builder.declarations for x in writers.values())))
        engine = compile_module("\n".join(declarations + functions))
        for number, writer in writers.items():
            address = engine.get_function_address(f"kernel{number}")
            codes[number] = _compiled[writer.loop] = _Code(
                address, writer.parts, writer.scratch_bytes, engine
            )
    return [codes[number] for number in order]


class NativeExecutable(Executable):
    """Runs stretches of kernels in one native call each, and NumPy in between."""

    def _allocate(self, bound: set[int]) -> list[Any]:
        program = lower(self.program)
        steps = describe(fuse(program.instructions), [port.written for port in program.ports])
        self._placement = placement = place(split(steps), program.ports, bound)
        self.steps = placement.steps
        self._arena = aligned((placement.size,), np.uint8)
        self.arrays = [
            None if number in bound else self._view(port.like)
            for number, port in enumerate(program.ports)
        ]
        for x in placement.offset_of:
            if x.value is not None:
                self._view(x)[...] = x.value
        self._link()
        return self.arrays

    def _view(self, x: Instruction) -> Any:
        home, offset, strides = layout(x)
        size, start = x.dtype.itemsize, self._placement.offset_of.get(home)
        memory = self._arena if start is not None else self.arrays[self._placement.port_of[home]]
        return np.ndarray(
            x.shape, x.dtype, memory, (start or 0) + offset * size, [s * size for s in strides]
        )

    def _link(self) -> None:
        """Fill in the driver's tables: each step's kernel, and its arrays' addresses."""
        offset_of, port_of = self._placement.offset_of, self._placement.port_of
        native = [step for step in self.steps if step.loop]
        self._codes = _machine_code([step.loop for step in native if step.loop])
        self._scratch = aligned(
            (max((x.parts * x.scratch_bytes for x in self._codes), default=0),), np.uint8
        )
        arena, scratch = self._arena.ctypes.data, self._scratch.ctypes.data
        addresses, starts = list[int](), list[int]()
        uses: dict[int, list[int]] = {}
        for step, code in zip(native, self._codes, strict=True):
            starts.append(len(addresses))
            for home, offset in step.arguments:
                if home in offset_of:
                    addresses.append(arena + offset_of[home] + offset * home.dtype.itemsize)
                else:
                    uses.setdefault(port_of[home], []).append(len(addresses))
                    addresses.append(offset * home.dtype.itemsize)
            addresses += [scratch] * bool(code.scratch_bytes)
        self._addresses = np.array(addresses, np.int64)
        self._uses = {port: (np.array(at), self._addresses[at]) for port, at in uses.items()}
        first = self._addresses.ctypes.data
        self._table = np.array(
            [
                (x.address, first + 8 * at, x.parts)
                for x, at in zip(self._codes, starts, strict=True)
            ],
            np.int64,
        )

        self._stages: list[Callable[[int], int] | list[Step]] = []
        row = self._table.ctypes.data
        for is_native, group in groupby(self.steps, lambda step: step.loop is not None):
            steps = list(group)
            if is_native:
                end = row + len(steps) * self._table.strides[0]
                self._stages.append(partial(driver().run, (ctypes.c_int64 * 2)(row, end)))
                row = end
            else:
                self._stages.append(steps)
        self._shares = any(code.parts > 1 for code in self._codes)
        if len(self._stages) == 1 and native and not self._shares:
            self.run = self._stages[0]  # type: ignore[method-assign, assignment]

    def bind(self, port: int, array: Any) -> None:
        self.arrays[port] = array
        if port in self._uses:
            places, offsets = self._uses[port]
            self._addresses[places] = offsets + array.ctypes.data

    def run(self, count: int) -> int:
        whole = len(self._stages) == 1 and self._codes
        for left in range(count, count - 1 if whole else 0, -1):
            for stage in self._stages:
                if isinstance(stage, list):
                    try:
                        self._call_numpy(stage)
                    except NeedsMasks:
                        return left
                    continue
                if self._shares:
                    driver().wake()
                if undone := stage(count if whole else 1):
                    return undone if whole else left
        return 0

    @np.errstate(all="ignore")
    def _call_numpy(self, steps: list[Step]) -> None:
        for step in steps:
            x: Any = step.foreign
            op, params = x.params["op"], x.params["params"]
            operands = [self._view(y)[()] for y in x.operands]
            try:
                result = op.forward(*operands, **params)
            except (ValueError, IndexError) as error:
                raise op.explain(error, operands) from None
            self._view(x)[...] = as_traced(result, x, f"the result of {op.name}")
