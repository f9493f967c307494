"""Writes LLVM's text form, with Python's operators on typed vectors and on loop indices."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

BOOL, INDEX = np.dtype(bool), np.dtype(np.int64)
Operator = Callable[["Vec", Any], "Vec"]
_FLOATS = {4: "float", 8: "double"}


def element(dtype: Any) -> str:
    """LLVM's name for a type."""
    return (
        _FLOATS[dtype.itemsize]
        if dtype.kind == "f"
        else "i1"
        if dtype.kind == "b"
        else f"i{8 * dtype.itemsize}"
    )


def _vector(name: str, width: int) -> str:
    return name if width == 1 else f"<{width} x {name}>"


def _suffix(dtype: Any, width: int) -> str:
    return f"{f'v{width}' * (width > 1)}{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


def _arithmetic(floats: str, integers: str, swap: bool = False) -> Operator:
    def method(self: "Vec", other: Any) -> "Vec":
        x, y = self.builder.alike(*((other, self) if swap else (self, other)))
        return x.new(f"{floats if x.dtype.kind == 'f' else integers} {x}, {y.name}")

    return method


def _comparison(floats: str, integers: str) -> Operator:
    def method(self: "Vec", other: Any) -> "Vec":
        x, y = self.builder.alike(self, other)
        sign = "" if integers in ("eq", "ne") else "s" if x.dtype.kind == "i" else "u"
        test = f"fcmp {floats}" if x.dtype.kind == "f" else f"icmp {sign}{integers}"
        return x.new(f"{test} {x}, {y.name}", BOOL)

    return method


class Vec:
    """A register of `width` lanes. One of width 1 stands for the same number in every lane."""

    __slots__ = ("builder", "dtype", "name", "width")

    def __init__(self, builder: "Builder", name: str, dtype: Any, width: int) -> None:
        self.builder, self.name, self.dtype, self.width = builder, name, dtype, width

    @property
    def type(self) -> str:
        return _vector(element(self.dtype), self.width)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def new(self, instruction: str, dtype: Any = None) -> "Vec":
        """The result of an instruction, as wide as this."""
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        return Vec(self.builder, self.builder.assign(instruction), dtype, self.width)

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", swap=True)
    __floordiv__, __mod__ = _arithmetic("", "udiv"), _arithmetic("", "urem")
    __and__, __or__, __xor__ = _arithmetic("", "and"), _arithmetic("", "or"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr")
    __lt__, __le__ = _comparison("olt", "lt"), _comparison("ole", "le")
    __gt__, __ge__ = _comparison("ogt", "gt"), _comparison("oge", "ge")
    equals, differs = _comparison("oeq", "eq"), _comparison("une", "ne")

    def __neg__(self) -> "Vec":
        return self.new(f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> "Vec":
        return self ^ -1

    def select(self, if_true: Any, if_false: Any) -> "Vec":
        """`np.where`, with this as the condition."""
        x, y = self.builder.alike(if_true, if_false, width=self.width)
        return x.new(f"select {self}, {x}, {y}")

    def folded(self, combine: Operator) -> "Vec":
        """All the lanes, combined into one."""
        if self.width == 1:
            return self
        half = self.width // 2
        lower, upper = self.shuffle(range(half)), self.shuffle(range(half, self.width))
        return combine(lower, upper).folded(combine)

    def intrinsic(self, name: str, *others: Any) -> "Vec":
        """Call one of LLVM's functions whose operands and result have one type."""
        operands = self.builder.alike(self, *others)
        x = operands[0]
        return x.new(
            self.builder.call(x.type, f"llvm.{name}.{_suffix(x.dtype, x.width)}", *operands)
        )

    def reinterpret(self, dtype: Any) -> "Vec":
        """The same bits as another type."""
        return self.new(f"bitcast {self} to {_vector(element(np.dtype(dtype)), self.width)}", dtype)

    def to(self, dtype: Any) -> "Vec":
        """`astype`."""
        source, dtype = self.dtype, np.dtype(dtype)
        if source == dtype:
            return self
        if dtype.kind == "b":
            return self.differs(0)
        wider = dtype.itemsize > source.itemsize or source.kind == "b"
        if dtype.kind == "f":
            how = {"f": "fpext" if wider else "fptrunc", "i": "sitofp"}.get(source.kind, "uitofp")
        elif source.kind == "f":
            how = "fptosi"
        elif wider:
            how = "sext" if source.kind == "i" else "zext"
        else:
            how = "trunc" if dtype.itemsize < source.itemsize else "bitcast"
        return self.new(f"{how} {self} to {_vector(element(dtype), self.width)}", dtype)

    def shuffle(self, lanes: Sequence[int], other: "Vec | None" = None) -> "Vec":
        """The chosen lanes of this followed by `other`."""
        if len(lanes) == 1:
            instruction = f"extractelement {self}, i32 {lanes[0]}"
        else:
            chosen = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
            instruction = f"shufflevector {self}, {other or f'{self.type} poison'}, {chosen}"
        return Vec(self.builder, self.builder.assign(instruction), self.dtype, len(lanes))

    def spread(self, width: int) -> "Vec":
        """This, repeated to fill `width` lanes."""
        if self.width >= width:
            return self
        if self.width > 1:
            return self.shuffle([lane % self.width for lane in range(width)])
        if not self.name.startswith("%"):
            return Vec(self.builder, f"splat ({self})", self.dtype, width)
        wide = Vec(self.builder, "poison", self.dtype, width)
        first = wide.new(f"insertelement {wide}, {self}, i32 0")
        return first.new(f"shufflevector {first}, {wide}, <{width} x i32> zeroinitializer")


class Lanes(NamedTuple):
    """`count` elements in a register whose width is the next power of two."""

    count: int  # type: ignore[assignment]

    @property
    def width(self) -> int:
        return 1 << (self.count - 1).bit_length()


class Builder:
    """One function's lines, and the declarations that they need."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.stack: list[str] = []
        self.declarations: set[str] = set()
        self._count = 0
        self._block = "entry"

    def assign(self, instruction: str) -> str:
        """Add an instruction, and return the name of its result."""
        self._count += 1
        self.lines.append(f"  %v{self._count} = {instruction}")
        return f"%v{self._count}"

    def call(self, result: str, function: str, *operands: Any) -> str:
        """The text of a call, to a function that is declared on the way."""
        types = ", ".join(
            str(x).rsplit(" ", 1)[0] if isinstance(x, str) else x.type for x in operands
        )
        self.declarations.add(f"declare {result} @{function}({types})")
        return f"call {result} @{function}({', '.join(map(str, operands))})"

    def constant(self, number: Any, dtype: Any = INDEX) -> Vec:
        """A number of this type."""
        if dtype.kind != "f":
            return Vec(
                self, str(bool(number)).lower() if dtype.kind == "b" else str(int(number)), dtype, 1
            )
        return Vec(self, "0x" + struct.pack(">d", float(dtype.type(number))).hex(), dtype, 1)

    def alike(self, *items: Any, width: int = 1) -> list[Vec]:
        """Registers and numbers, all as registers of one width."""
        vectors = [x for x in items if type(x) is Vec]
        dtype = vectors[0].dtype if vectors else INDEX
        width = max([width, *[x.width for x in vectors]])
        return [(x if type(x) is Vec else self.constant(x, dtype)).spread(width) for x in items]

    def listed(self, numbers: Sequence[Any], dtype: Any) -> Vec:
        """A constant with a different number in each lane."""
        return Vec(
            self,
            f"<{', '.join(str(self.constant(x, dtype)) for x in numbers)}>",
            dtype,
            len(numbers),
        )

    def mask(self, lanes: Lanes) -> Vec:
        """True in the lanes that are in use."""
        return self.listed([lane < lanes.count for lane in range(lanes.width)], BOOL)

    def local(self, dtype: Any, count: int) -> str:
        """A pointer to room on the stack."""
        self.stack.append(
            f"  %local{len(self.stack)} = alloca [{count} x {element(dtype)}], align 64"
        )
        return f"%local{len(self.stack) - 1}"

    def offset(self, pointer: str, dtype: Any, elements: Any) -> str:
        """The pointer, or a vector of pointers, this many elements further on."""
        if isinstance(elements, int) and not elements:
            return pointer
        (distance,) = self.alike(elements)
        return self.assign(f"getelementptr {element(_in_memory(dtype))}, ptr {pointer}, {distance}")

    def load(self, pointer: str, dtype: Any, lanes: Lanes, stride: Any = 1) -> Vec:
        """Read elements that lie `stride` apart, or at the distances in a register."""
        stored = _in_memory(dtype)
        width = 1 if isinstance(stride, int) and not stride else lanes.width
        blank = Vec(self, "zeroinitializer", stored, width)
        if width == 1 or (width == lanes.count and stride == 1):
            text = f"load {blank.type}, ptr {pointer}, align {stored.itemsize}"
        else:
            name, address = self._scattered("load", "gather", pointer, stored, lanes, stride)
            text = self.call(
                blank.type, name, address, f"i32 {stored.itemsize}", self.mask(lanes), blank
            )
        return blank.new(text).to(dtype)

    def store(self, pointer: str, x: Vec, lanes: Lanes, stride: int = 1) -> None:
        """Write elements `stride` apart."""
        x = x.to(_in_memory(x.dtype)).spread(lanes.width)
        if x.width == 1 or (x.width == lanes.count and stride == 1):
            text = f"store {x}, ptr {pointer}, align {x.dtype.itemsize}"
        else:
            name, address = self._scattered("store", "scatter", pointer, x.dtype, lanes, stride)
            text = self.call("void", name, x, address, f"i32 {x.dtype.itemsize}", self.mask(lanes))
        self.lines.append(f"  {text}")

    def _scattered(
        self, adjacent: str, apart: str, pointer: str, dtype: Any, lanes: Lanes, stride: Any
    ) -> tuple[str, str]:
        width, suffix = lanes.width, _suffix(dtype, lanes.width)
        if stride == 1:
            return f"llvm.masked.{adjacent}.{suffix}.p0", f"ptr {pointer}"
        distances = (
            stride
            if type(stride) is Vec
            else self.listed([stride * i for i in range(width)], INDEX)
        )
        return (
            f"llvm.masked.{apart}.{suffix}.v{width}p0",
            f"<{width} x ptr> {self.offset(pointer, dtype, distances)}",
        )

    @staticmethod
    def unravel(number: Any, shape: Sequence[int]) -> list[Any]:
        """The index of the element with this number, as `np.unravel_index`."""
        index: list[Any] = []
        for length in reversed(shape):
            index.append(0 if length == 1 else number % length)
            number = number if length == 1 else number // length
        return index[::-1]

    def _label(self) -> str:
        self._count += 1
        return f"block{self._count}"

    def _enter(self, label: str, jump: str) -> None:
        self.lines += [f"  br {jump}", f"{label}:"]
        self._block = label

    @contextmanager
    def only_if(self, condition: Any) -> Iterator[None]:
        """What is written inside runs only if the condition, a register or True, holds."""
        if condition is True:
            yield
            return
        then, after = self._label(), self._label()
        self._enter(then, f"{condition}, label %{then}, label %{after}")
        yield
        self._enter(after, f"label %{after}")

    def loop(
        self,
        start: Any,
        stop: Any,
        step: int,
        body: Callable[..., Any],
        carried: Sequence[Vec] = (),
    ) -> Any:
        """`for i in range(start, stop, step): carried = body(i, *carried)`.

        A loop that carries registers must have bounds that are known now.
        """
        known = isinstance(start, int) and isinstance(stop, int)
        if known and stop - start <= step:
            return (body(start, *carried) or ()) if start < stop else carried
        first, last = self.alike(start, stop)
        with self.only_if(known or first < last):
            before, top, after = self._block, self._label(), self._label()
            self._enter(top, f"label %{top}")
            line, initial = len(self.lines), [first, *carried]
            current = [x.new("") for x in initial]
            results = body(*current) or ()
            following = [current[0] + step, *results]
            for i, (now, old, new) in enumerate(zip(current, initial, following, strict=True)):
                self.lines[line + i] += (
                    f"phi {now.type} [{old.name}, %{before}], [{new.name}, %{self._block}]"
                )
            self._enter(after, f"{following[0] < last}, label %{top}, label %{after}")
        return results


def _in_memory(dtype: Any) -> Any:
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype


def dot(indices: Sequence[Any], strides: Sequence[int]) -> Any:
    """The sum of the products, as a Python integer if the indices are."""
    terms = [
        i if stride == 1 else i * stride
        for i, stride in zip(indices, strides, strict=True)
        if stride
    ]
    known, unknown = (
        sum(x for x in terms if isinstance(x, int)),
        [x for x in terms if type(x) is Vec],
    )
    total = sum(unknown[1:], unknown[0]) if unknown else 0
    return total + known if known else total
