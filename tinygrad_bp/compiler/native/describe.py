"""A pass that separates what each kernel does from where its arrays lie.

The first is a `Loop`, which is plain data. Kernels with equal Loops share their machine code.
"""

import math
from typing import Any, NamedTuple

from tinygrad_bp.compiler.native.fuse import Kernel
from tinygrad_bp.compiler.native.lower import (
    ELIMINATE,
    FOREIGN,
    REDUCTIONS,
    REQUIRE,
    STORE,
    TAKE,
    VIEW,
    contiguous_strides,
    layout,
)
from tinygrad_bp.ops import Op
from tinygrad_bp.ops.reductions import matmul
from tinygrad_bp.program import Instruction, Shape


class Store(NamedTuple):
    """Puts the result of a line into an array: as it is, added, or by a reduction."""

    line: int
    array: int
    how: Op | bool  # A reduction, or whether to add.
    distance: int | None = None  # The line that says how much further on.


class Loop(NamedTuple):
    """A loop nest. A line is (op, dtype, *earlier lines), or (VIEW, dtype, array) to load.

    A `take` line ends with an array and the line of its distances, and a `matmul` line with two
    arrays, whose strides are their own, and the inner length. An `eliminate` line stands alone,
    and its arrays are the operands and then the result.
    """

    shape: Shape
    reduced: tuple[bool, ...]
    arrays: tuple[tuple[Any, Shape], ...]  # Each one's type, and its stride along each axis.
    lines: tuple[tuple[Any, ...], ...]
    stores: tuple[Store, ...]

    @property
    def is_worth_sharing(self) -> bool:
        """Whether it would still be running by the time that another thread could start."""
        return math.prod(self.shape) * len(self.lines) >= 2**18


class Step(NamedTuple):
    """One call: of a loop, or else of NumPy for the `foreign` instruction."""

    loop: Loop | None
    foreign: Instruction | None
    arguments: list[tuple[Instruction, int]]  # Each array's home, and its offset there.
    out_of_step: set[Instruction]  # The homes that it uses at other elements than the one at hand.

    @property
    def may_fail(self) -> bool:
        return self.loop is None or self.loop.lines[-1][0] in (REQUIRE, ELIMINATE)


def describe(kernels: list[Kernel], results: list[Any]) -> list[Step]:
    """The steps. Only `results`, and what another kernel uses, are written to memory."""
    in_memory = set(results)
    for kernel in kernels:
        inside = set(kernel.body)
        in_memory.update(
            [
                y.operands[0] if y.op is VIEW else y
                for x in kernel.body
                for y in x.operands
                if y not in inside
            ]
        )
    return [_Describer(kernel).step(in_memory) for kernel in kernels]


class _Describer:
    def __init__(self, kernel: Kernel) -> None:
        self.body, self.shape = kernel.body, kernel.shape or ()
        self.arrays: list[tuple[Any, Shape]] = []
        self.arguments: list[tuple[Instruction, int]] = []
        self.lines: list[tuple[Any, ...]] = []
        self.line_of: dict[Instruction, int] = {}
        self.out_of_step: set[Instruction] = set()

    def array(self, x: Instruction, shape: Shape | None = None) -> int:
        """Add an argument: `x`, broadcast to the loop's shape or to this one."""
        if not self.shape and x.op is not VIEW:
            return self._argument(x, 0, ())
        home, offset, strides = layout(x)
        if shape is not None or x.op is VIEW or x.shape != self.shape:
            self.out_of_step.add(home)
        missing = len(self.shape if shape is None else shape) - len(strides)
        strides = (0,) * missing + tuple(
            [0 if n == 1 else s for n, s in zip(x.shape, strides, strict=True)]
        )
        return self._argument(home, offset, strides)

    def _argument(self, home: Instruction, offset: int, strides: Shape) -> int:
        self.arrays.append((home.dtype, strides))
        self.arguments.append((home, offset))
        return len(self.arrays) - 1

    def line(self, x: Instruction) -> int:
        """The line that gives x's element: one that computed it, or else a new load."""
        number = self.line_of.get(x)
        if number is None:
            number = self.line_of[x] = len(self.lines)
            self.lines.append((VIEW, x.dtype, self.array(x)))
        return number

    def step(self, in_memory: set[Instruction]) -> Step:
        first = self.body[0]
        if first.op is FOREIGN:
            homes = [layout(x)[0] for x in (*first.operands, first)]
            return Step(None, first, [(home, 0) for home in homes], set(homes))
        if first.op is ELIMINATE:
            self.shape = shape = first.shape
            for x in (*first.operands, first):
                self.array(x, shape)
            whole = Loop(shape, (), tuple(self.arrays), ((ELIMINATE, first.dtype),), ())
            return Step(whole, None, self.arguments, self.out_of_step)
        stores, axes, line = [], (), self.line
        for x in self.body:
            op = x.op
            if op is STORE:
                value, *distance = map(line, x.operands)
                stores.append(
                    Store(value, self.array(x.params["target"]), x.params["adds"], *distance)
                )
                self.out_of_step.add(self.arguments[-1][0])
                continue
            if op in REDUCTIONS:
                axes = x.params["axis"]
                kept = tuple(1 if axis in axes else n for axis, n in enumerate(self.shape))
                strides = tuple(
                    0 if n == 1 else s for n, s in zip(kept, contiguous_strides(kept), strict=True)
                )
                stores.append(Store(line(x.operands[0]), self._argument(x, 0, strides), op))
                continue
            if op is matmul:
                given = [*(self.array(y, x.shape) for y in x.operands), x.operands[0].shape[-1]]
            elif op is TAKE:
                given = [self.array(x.operands[0], x.shape), line(x.operands[1])]
            else:
                given = [line(y) for y in x.operands]
            self.line_of[x] = len(self.lines)
            if x in in_memory:
                stores.append(Store(len(self.lines), self.array(x), False))
            self.lines.append((op, x.dtype, *given))

        shape, arrays = self.shape, self.arrays
        reduced = tuple(axis in axes for axis in range(len(shape)))
        if shape and not any(x.op is matmul for x in self.body):
            shape, reduced, arrays = _merge_axes(shape, reduced, arrays)
        loop = Loop(shape, reduced, tuple(arrays), tuple(self.lines), tuple(stores))
        return Step(loop, None, self.arguments, self.out_of_step)


def _merge_axes(shape: Shape, reduced: tuple[bool, ...], arrays: list[tuple[Any, Shape]]) -> Any:
    """Drop axes of length 1, and join neighbours that every array walks through evenly."""
    groups: list[list[int]] = []
    for axis in (axis for axis, length in enumerate(shape) if length > 1):
        outer = groups[-1][-1] if groups else None
        if (
            outer is not None
            and reduced[outer] == reduced[axis]
            and all(strides[outer] == strides[axis] * shape[axis] for _, strides in arrays)
        ):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    return (
        tuple(math.prod(shape[axis] for axis in group) for group in groups),
        tuple(reduced[group[0]] for group in groups),
        [(dtype, tuple(strides[group[-1]] for group in groups)) for dtype, strides in arrays],
    )
