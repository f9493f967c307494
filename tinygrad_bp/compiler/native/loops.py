"""Writes a `Loop` as an LLVM function `(arrays, part, parts)`, which does one part of the work."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_bp.compiler.native import elementary
from tinygrad_bp.compiler.native.builder import INDEX, Builder, Lanes, Vec, dot
from tinygrad_bp.compiler.native.describe import Loop, Store
from tinygrad_bp.compiler.native.lower import REQUIRE, TAKE, VIEW
from tinygrad_bp.compiler.native.machine import Machine
from tinygrad_bp.ops.reductions import matmul

_COMBINE: dict[str, Callable[[Vec, Vec], Vec]] = {
    "sum": Vec.__add__,
    "any": operator.or_,
    "max": elementary.maximum,
    "min": elementary.minimum,
}
_LONG_SUM = 4096  # A float32 sum of more terms is kept in float64, to match NumPy's accuracy.


def _combiner(store: Store) -> Callable[[Vec, Vec], Vec]:
    return _COMBINE[getattr(store.how, "name", "")]


class LoopWriter:
    """Elementwise work and reductions, with one axis in vector registers."""

    axis: int | None
    width: int
    scratch_bytes = 0  # Per part, in one more array after the loop's own.

    def __init__(self, loop: Loop, machine: Machine) -> None:
        self.loop, self.machine, self.builder = loop, machine, Builder()
        self.status = "0"
        self.parts = 1
        self._pointers: dict[int, str] = {}

    def text(self, name: str) -> str:
        """The function."""
        if self.loop.shape:
            for number in range(len(self.loop.arrays) + bool(self.scratch_bytes)):
                self.pointer(number)  # Before any loop, so that all can use them.
        self.write()
        builder = self.builder
        header = f"define i32 @{name}(ptr %arrays, i64 %part, i64 %parts) nounwind {{"
        return "\n".join(
            [header, "entry:", *builder.stack, *builder.lines, f"  ret i32 {self.status}", "}"]
        )

    def pointer(self, array: int) -> str:
        """Where an array starts."""
        if array not in self._pointers:
            slot = self.builder.offset("%arrays", INDEX, array)
            self._pointers[array] = self.builder.assign(f"load ptr, ptr {slot}")
        return self._pointers[array]

    def share(self, count: int) -> tuple[Any, Any]:
        """This call's share of `range(count)`."""
        if self.parts == 1:
            return 0, count
        part, parts = (Vec(self.builder, name, INDEX, 1) for name in ("%part", "%parts"))
        return part * count // parts, (part + 1) * count // parts

    def element(self, array: int, index: Sequence[Any], further: Any = 0) -> str:
        """Where an array's element lies."""
        dtype, strides = self.loop.arrays[array]
        pointer = self.builder.offset(self.pointer(array), dtype, dot(index, strides))
        return self.builder.offset(pointer, dtype, further)

    def _stride(self, array: int) -> int:
        return 0 if self.axis is None else self.loop.arrays[array][1][self.axis]

    def compute(self, index: Sequence[Any], lanes: Lanes, product: Any = None) -> list[Vec]:
        """Write the lines and the plain stores for the elements at `index`."""
        builder, values = self.builder, list[Vec]()
        for op, dtype, *given in self.loop.lines:
            if op is VIEW:
                value = builder.load(
                    self.element(given[0], index), dtype, lanes, self._stride(given[0])
                )
            elif op is TAKE:
                distance, stride = values[given[1]], self._stride(given[0])
                if distance.width == 1:
                    value = builder.load(
                        self.element(given[0], index, distance), dtype, lanes, stride
                    )
                else:
                    distance += builder.listed([stride * i for i in range(lanes.width)], INDEX)
                    value = builder.load(self.element(given[0], index), dtype, lanes, distance)
            elif op is matmul:
                value = product
            elif op is REQUIRE:
                value = values[given[0]].to(np.int32)
                self.status = value.name
            else:
                operands = [values[line] for line in given]
                form: Any = elementary.form_of(op, dtype, *(x.dtype for x in operands))
                value = form(*operands)
            values.append(value)
        # Stores come last, since an array may be both read and overwritten.
        for store in self.loop.stores:
            if isinstance(store.how, bool):
                further = 0 if store.distance is None else values[store.distance]
                self._store(store, values[store.line], index, lanes, further)
        return values

    def _store(
        self, store: Store, value: Vec, index: Sequence[Any], lanes: Lanes, further: Any = 0
    ) -> None:
        dtype, stride = self.loop.arrays[store.array][0], self._stride(store.array)
        pointer, value = self.element(store.array, index, further), value.to(dtype)
        if store.how is True:
            value = self.builder.load(pointer, dtype, lanes, stride) + value
        self.builder.store(pointer, value, lanes, stride)

    def write(self) -> None:
        """The loops: kept axes in their own order, then reduced ones with the vector axis last."""
        loop = self.loop
        self.width = self.machine.vector_bytes // max(4, *(line[1].itemsize for line in loop.lines))
        self.axis = self._vector_axis()
        order = sorted(range(len(loop.shape)), key=lambda axis: axis == self.axis)
        kept = [axis for axis, reduced in enumerate(loop.reduced) if not reduced]
        self.inner = [axis for axis in order if loop.reduced[axis]]
        self.reductions = [store for store in loop.stores if not isinstance(store.how, bool)]
        # Two parts must never add to the same element.
        independent = kept and all(store.distance is None for store in loop.stores)
        if independent and loop.is_worth_sharing:
            self.parts = self.machine.threads
        self._nest(kept, [0] * len(loop.shape), Lanes(1), self._reduce, (), shared=True)

    def _vector_axis(self) -> int | None:
        """The axis along which the fewest arrays are read in scattered places."""
        loop = self.loop
        moved = [
            loop.arrays[loop.lines[s.distance][2]][1] for s in loop.stores if s.distance is not None
        ]

        def cost(axis: int) -> float:
            accesses = sum(
                1 if strides[axis] in (0, 1) else self.width for _, strides in loop.arrays
            )
            return (accesses + len(loop.lines)) / min(loop.shape[axis], self.width)

        allowed = [
            axis for axis in range(len(loop.shape)) if not any(strides[axis] for strides in moved)
        ]
        return min(reversed(allowed), key=cost, default=None)

    def _nest(
        self,
        axes: list[int],
        index: list[Any],
        lanes: Lanes,
        body: Any,
        carried: Any,
        shared: bool = False,
    ) -> Any:
        if not axes:
            return body(index, lanes, *carried)
        axis, length = axes[0], self.loop.shape[axes[0]]
        step = self.width if axis == self.axis else 1

        def round_(count: int) -> Callable[..., Any]:
            used = Lanes(count) if axis == self.axis else lanes
            return lambda i, *now: self._nest(
                axes[1:], [*index[:axis], i, *index[axis + 1 :]], used, body, now
            )

        start, stop = self.share(length // step) if shared else (0, length // step)
        carried = self.builder.loop(start * step, stop * step, step, round_(step), carried)
        if length % step:
            with self.builder.only_if(
                not shared or self.parts == 1 or Vec(self.builder, "%part", INDEX, 1).equals(0)
            ):
                carried = round_(length % step)(length - length % step, *carried)
        return carried

    def _reduce(self, index: list[Any], lanes: Lanes) -> None:
        """Compute the elements at a kept index, going through the reduced axes."""
        across = self.axis in self.inner
        width = (
            Lanes(min(self.width, self.loop.shape[self.axis or 0])).width if across else lanes.width
        )
        neutral = [self._neutral(store) for store in self.reductions]

        def accumulate(index: list[Any], lanes: Lanes, *totals: Vec) -> list[Vec]:
            values, results = self.compute(index, lanes), []
            for store, total, nothing in zip(self.reductions, totals, neutral, strict=True):
                value = values[store.line].to(total.dtype).spread(width)
                if across and lanes.count < width:
                    value = self.builder.listed(
                        [i < lanes.count for i in range(width)], np.dtype(bool)
                    ).select(value, nothing)
                results.append(_combiner(store)(total, value))
            return results

        totals = self._nest(
            self.inner, index, lanes, accumulate, [x.spread(width) for x in neutral]
        )
        for store, total in zip(self.reductions, totals, strict=True):
            self._store(store, total.folded(_combiner(store)) if across else total, index, lanes)

    def _neutral(self, store: Store) -> Vec:
        dtype, name = self.loop.arrays[store.array][0], getattr(store.how, "name", "")
        if name in ("max", "min"):
            ends = {"f": (-math.inf, math.inf), "b": (0, 1)}.get(dtype.kind) or (
                np.iinfo(dtype).min,
                np.iinfo(dtype).max,
            )
            return self.builder.constant(ends[name == "min"], dtype)
        terms = math.prod(self.loop.shape[axis] for axis in self.inner)
        return self.builder.constant(
            0, np.dtype(float) if dtype.kind == "f" and terms > _LONG_SUM else dtype
        )
