"""A pass that restates a program in the few terms that loops know.

Those are elementwise ops, reductions and matrix products, and:

- `view`: part of another result, by offset and strides. Slices, transposes, broadcasts and most
  reshapes become views, and cost nothing.
- `take`: a view, read at run-time distances.
- `allocate` and `store`: an array that is filled piece by piece. Tiles don't overlap, so one loop
  may store several.
- `require`: stops the run if its operand is true.
- `eliminate`: the solution of a small linear system or, with one operand, a Cholesky factor.

Whatever has no native form becomes `foreign`, and is left to NumPy.
"""

import math
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tinygrad_bp.compiler.native.builder import BOOL, INDEX
from tinygrad_bp.compiler.native.elementary import form_of, is_native
from tinygrad_bp.ops import (
    Op,
    constant,
    elementwise,
    factorizations,
    identity,
    linalg,
    reductions,
    structure,
)
from tinygrad_bp.program import NO_PARAMS, Instruction, Program, Shape
from tinygrad_bp.program import constant as constant_of

VIEW, TAKE, ALLOCATE, STORE, REQUIRE, ELIMINATE, FOREIGN = (
    Op(name, "opaque", print)
    for name in ("view", "take", "allocate", "store", "require", "eliminate", "foreign")
)
REDUCTIONS = frozenset({reductions.sum_, reductions.max_, reductions.min_, constant.any_})
_LONGEST_PRODUCT = 2048  # Beyond this inner length, a strip of the right operand leaves the cache.
_LARGEST_PARTIAL_SUM = 2**17
_LARGEST_SYSTEM = 48  # Beyond this many rows or columns, LAPACK is quicker.


def contiguous_strides(shape: Shape) -> Shape:
    """The strides, in elements, of a C-contiguous array."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def layout(x: Instruction) -> tuple[Instruction, int, Shape]:
    """The result in whose memory `x` lies, and its offset and strides there."""
    if x.op is VIEW:
        return x.operands[0], x.params["offset"], x.params["strides"]
    return x, 0, contiguous_strides(x.shape)


def lower(program: Program) -> Program:
    """The lowered program. Each port is written by an instruction of its own."""
    lowering = _Lowering()
    changed: dict[Any, Instruction] = {}
    for x in program.instructions:
        new = x
        if changed and not changed.keys().isdisjoint(x.operands):
            # A copy, as the program is still needed for its NumPy source.
            new = Instruction(
                x.op, tuple([changed.get(y, y) for y in x.operands]), x.params, x.shape, x.dtype
            )
        if (new := lowering.lower(new)) is not x:
            changed[x] = new
    ports, taken = [], set()
    for port in program.ports:
        written = changed.get(port.written, port.written)
        if written and (written.op in (None, VIEW) or written in taken):
            written = lowering.copy(written)
        taken.add(written)
        ports.append(port._replace(written=written))
    return Program(ports, lowering.emitted)


class _Lowering:
    def __init__(self) -> None:
        self.emitted: list[Instruction] = []

    def emit(
        self, op: Op | None, shape: Shape, dtype: Any, *operands: Instruction, **params: Any
    ) -> Instruction:
        self.emitted.append(Instruction(op, operands, params or NO_PARAMS, shape, dtype))
        return self.emitted[-1]

    def each(self, op: Op, dtype: Any, *operands: Any) -> Instruction:
        """An elementwise op on instructions and numbers."""
        like = next(x for x in operands[::-1] if isinstance(x, Instruction))
        given = [x if isinstance(x, Instruction) else self.number(x, like.dtype) for x in operands]
        return self.emit(op, np.broadcast_shapes(*(x.shape for x in given)), dtype, *given)

    def number(self, number: Any, dtype: Any) -> Instruction:
        self.emitted.append(constant_of(number, dtype))
        return self.emitted[-1]

    def copy(self, x: Instruction) -> Instruction:
        return self.lower(Instruction(identity.copy, (x,), NO_PARAMS, x.shape, x.dtype))

    def converted(self, x: Instruction, dtype: Any) -> Instruction:
        return x if x.dtype == dtype else self.each(elementwise.cast, dtype, x)

    def lower(self, x: Instruction) -> Instruction:
        op = x.op
        if op is None or (
            op.kind == "elementwise"
            and 0 not in x.shape
            and form_of(op, x.dtype, *[y.dtype for y in x.operands])
        ):
            self.emitted.append(x)
            return x
        lowered = None
        if all(y.size and is_native(y.dtype) for y in (x, *x.operands)):
            lowered = self._native(x, op)
        if lowered is None:
            lowered = Instruction(
                FOREIGN, x.operands, {"op": op, "params": x.params}, x.shape, x.dtype
            )
            self.emitted.append(lowered)
        return lowered

    def _native(self, x: Instruction, op: Op) -> Instruction | None:
        first, *others = x.operands
        if op in structure.VIEWS:
            return self.view(op, first, **x.params)
        if op in REDUCTIONS:
            return self.emit(op, x.shape, x.dtype, first, axis=x.params["axis"])
        if op is reductions.matmul and x.dtype.kind == "f":
            return self._product(x.shape, *(self.converted(y, x.dtype) for y in x.operands))
        if op is constant.checked:
            self._check(first, x.params["low"], x.params["high"])
            return first
        if op in (linalg.solve, linalg.inv, factorizations.cholesky):
            if max(x.shape[-2:]) > _LARGEST_SYSTEM:
                return None
            if op is linalg.inv:
                others = [self.number(np.eye(x.shape[-1]), x.dtype)]
            return self.emit(ELIMINATE, x.shape, x.dtype, first, *others)
        if op is structure.gather:
            return self.emit(TAKE, x.shape, x.dtype, *self._indexed(first, others))
        if op is structure.scatter and x.dtype.kind == "f":
            target, distances = self._indexed(whole := self._zeros(x), others)
            self.emit(STORE, first.shape, x.dtype, first, distances, target=target, adds=True)
            return whole
        if op is structure.concatenate:
            axis, bounds = x.params["axis"], x.params["bounds"]
            keys = [
                structure.along(axis, slice(*bounds[i : i + 2])) for i in range(len(x.operands))
            ]
            return self._assemble(x, keys, adds=False)
        if op is structure.unslice:
            adds = not _tiles(x)
            return (
                None if adds and x.dtype.kind == "b" else self._assemble(x, x.params["keys"], adds)
            )
        return None

    def view(self, op: Op, x: Instruction, **params: Any) -> Instruction:
        """NumPy works out the strides, on an array that has no memory behind it."""
        base, offset, strides = layout(x)
        before = as_strided(np.empty(1, np.uint8), x.shape, strides)
        if op is structure.reshape:
            try:
                after = before.reshape(params["shape"], copy=False)
            except ValueError:
                return self.view(op, self.copy(x), **params)
        elif op is structure.broadcast:
            after = np.broadcast_to(before, params["shape"])
        elif op is structure.slice_:
            key = params["key"]
            after = before[key if Ellipsis in key else (*key, ...)]
        else:
            after = op.forward(before, **params)
        offset += after.ctypes.data - before.ctypes.data
        return self._strided(base, offset, after.shape, after.strides)

    def _strided(self, base: Instruction, offset: int, shape: Shape, strides: Shape) -> Instruction:
        if (offset, shape, strides) == (0, base.shape, contiguous_strides(shape)):
            return base
        return self.emit(VIEW, shape, base.dtype, base, offset=offset, strides=strides)

    def _reshaped(self, x: Instruction, *shape: int) -> Instruction:
        return self.view(structure.reshape, x, shape=shape)

    def _check(self, x: Instruction, low: Any, high: Any) -> None:
        if x.dtype.kind != "f":
            x = self.converted(x, np.result_type(x.dtype, INDEX, low, high))
        with np.errstate(over="ignore"):
            above, below = (
                self.each(constant.greater_equal, BOOL, x, low),
                self.each(constant.less_equal, BOOL, x, high),
            )
        outside = self.each(
            constant.logical_not, BOOL, self.each(constant.logical_and, BOOL, above, below)
        )
        if outside.shape:
            outside = self.emit(constant.any_, (), BOOL, outside, axis=tuple(range(len(x.shape))))
        self.emit(REQUIRE, (), BOOL, outside)

    def _indexed(
        self, x: Instruction, indices: list[Instruction]
    ) -> tuple[Instruction, Instruction]:
        """A view of `x[0, 0, ...]` for each index, and how far the indexed elements lie from it."""
        base, offset, strides = layout(x)
        terms = []
        for index, length, stride in zip(indices, x.shape, strides, strict=False):
            if index.value is not None:  # The trace has checked it.
                terms.append(self.number(index.value.astype(INDEX) % length * stride, INDEX))
                continue
            index = self.converted(index, INDEX)
            self._check(index, -length, length - 1)
            wrapped = self.each(elementwise.add, INDEX, index, length)
            index = self.each(
                elementwise.where, INDEX, self.each(constant.less, BOOL, index, 0), wrapped, index
            )
            terms.append(self.each(elementwise.multiply, INDEX, index, stride))
        distances = reduce(lambda a, b: self.each(elementwise.add, INDEX, a, b), terms)
        picks, rest = distances.shape, x.shape[len(indices) :]
        rows = self.emit(
            VIEW,
            picks + rest,
            x.dtype,
            base,
            offset=offset,
            strides=(0,) * len(picks) + strides[len(indices) :],
        )
        return rows, self._reshaped(distances, *picks, *(1,) * len(rest))

    def _zeros(self, like: Instruction) -> Instruction:
        whole = self.emit(ALLOCATE, like.shape, like.dtype)
        self.emit(
            STORE, like.shape, like.dtype, self.number(0, like.dtype), target=whole, adds=False
        )
        return whole

    def _assemble(self, x: Instruction, keys: Any, adds: bool) -> Instruction:
        whole = self._zeros(x) if adds else self.emit(ALLOCATE, x.shape, x.dtype)
        for key, piece in zip(keys, x.operands, strict=True):
            target = self.view(structure.slice_, whole, key=key)
            self.emit(
                STORE, target.shape, x.dtype, piece, target=target, adds=adds, is_tile=not adds
            )
        return whole

    def _product(self, shape: Shape, a: Instruction, b: Instruction) -> Instruction | None:
        (rows, inner), columns, rank = a.shape[-2:], b.shape[-1], len(shape)
        if inner == 1:
            return self.each(elementwise.multiply, a.dtype, a, b)
        if columns == 1 or (rows == 1 and layout(b)[2][-1] != 1):
            # With a vector there is nothing to reuse, and a sum of products fuses better.
            if columns == 1:
                b = self._reshaped(b, *b.shape[:-2], 1, inner)
            else:
                a = self._reshaped(a, *a.shape[:-2], inner, 1)
            products = self.each(elementwise.multiply, a.dtype, a, b)
            return self.emit(
                reductions.sum_, shape, a.dtype, products, axis=(rank - 1 - (columns != 1),)
            )
        if inner > _LONGEST_PRODUCT:
            small = rank == 2 and rows * columns <= _LARGEST_PARTIAL_SUM
            length = max(256, 2 * min(*shape, _LONGEST_PRODUCT // 2))
            return self._in_stretches(shape, a, b, length) if small else None
        if rank == 2 and inner > 2 * max(rows, columns, 255) and rows * columns * inner >= 2**20:
            # Two threads then each keep to their own rows of b, as they do when they update it.
            return self._in_stretches(shape, a, b, inner // 2)
        if layout(a)[2][-1] * a.dtype.itemsize % 2048 == 0 and columns > 128:
            # With this stride, a whole row would compete for one set of the cache.
            a = self.copy(a)
        return self.emit(reductions.matmul, shape, a.dtype, a, b)

    def _in_stretches(
        self, shape: Shape, a: Instruction, b: Instruction, length: int
    ) -> Instruction:
        """A long product, as the sum of a batch of short ones."""
        rows, inner = a.shape
        count = inner // length
        head, tail = slice(count * length), slice(count * length, None)
        lefts = self._reshaped(
            self.view(structure.slice_, a, key=(slice(None), head)), rows, count, length
        )
        lefts = self.view(structure.transpose, lefts, axes=(1, 0, 2))
        rights = self._reshaped(
            self.view(structure.slice_, b, key=(head,)), count, length, shape[1]
        )
        parts = self.emit(reductions.matmul, (count, *shape), a.dtype, lefts, rights)
        total = self.emit(reductions.sum_, shape, a.dtype, parts, axis=(0,))
        if inner % length == 0:
            return total
        rest = self._product(
            shape,
            self.view(structure.slice_, a, key=(slice(None), tail)),
            self.view(structure.slice_, b, key=(tail,)),
        )
        return self.each(elementwise.add, a.dtype, total, rest)


def _tiles(x: Instruction) -> bool:
    """Whether the pieces of an `unslice` cover it exactly once, as those of `np.stack` do."""
    if sum(piece.size for piece in x.operands) != x.size:
        return False
    covered = np.zeros(x.shape, bool)
    for key in x.params["keys"]:
        covered[key] = True
    return bool(covered.all())
