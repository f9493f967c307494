"""The native form of each elementwise op, on whole registers.

LLVM's own `exp`, `log` and `sin` call the C library once per lane, so they are written out here.
Nothing assumes that numbers are finite.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from tinygrad_bp.compiler.native.builder import BOOL, INDEX, Lanes, Vec, element
from tinygrad_bp.ops import Op

# ln 2 in two parts. The first is short enough that whole multiples of it are exact.
_LN2 = {
    4: (0.693359375, -2.12194440e-4),
    8: (6.93147180369123816490e-01, 1.90821492927058770002e-10),
}
# π/2 in four parts, of which the first three are as short.
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32)
_LARGEST_ANGLE = 1e6  # Up to here, those multiples are exact.


def _polynomial(x: Vec, coefficients: Sequence[Any]) -> Vec:
    """Estrin's scheme, whose chain of dependent steps is shorter than Horner's."""
    while len(coefficients) > 1:
        pairs = zip(coefficients[::2], coefficients[1::2], strict=False)
        paired = [x.intrinsic("fmuladd", high, low) for low, high in pairs]
        coefficients = [*paired, *coefficients[2 * len(paired) :]]
        x = x * x if len(coefficients) > 1 else x
    return coefficients[0]  # type: ignore[no-any-return]


def _integers(x: Vec) -> tuple[Any, int, int]:
    """The integer type of x's size, the bits of its fraction, and the bias of its exponent."""
    info = np.finfo(x.dtype)
    return np.dtype(f"i{x.dtype.itemsize}"), info.nmant, info.maxexp - 1


def _reduced(x: Vec) -> tuple[Vec, Vec, Vec]:
    """(p, a, b) with exp(x) = (1 + p) · a · b. Two powers of two reach subnormals and overflow."""
    integer, fraction, bias = _integers(x)
    limit = 1.1 * (bias + fraction) * math.log(2)
    x = (x < -limit).select(-limit, (x > limit).select(limit, x))
    # Adding this rounds to a whole number, and leaves it in the low bits.
    rounder = x.builder.constant(1.5 * 2**fraction, x.dtype)
    shifted = x.intrinsic("fmuladd", 1 / math.log(2), rounder)
    whole, power = shifted - rounder, shifted.reinterpret(integer) - rounder.reinterpret(integer)
    high, low = _LN2[x.dtype.itemsize]
    rest = whole.intrinsic("fmuladd", -low, whole.intrinsic("fmuladd", -high, x))
    terms = [1 / math.factorial(n) for n in range(2, 14 if x.dtype.itemsize == 8 else 8)]
    excess = (rest * rest).intrinsic("fmuladd", _polynomial(rest, terms), rest)
    half = power >> 1
    first, second = (((n + bias) << fraction).reinterpret(x.dtype) for n in (half, power - half))
    return excess, first, second


def _exp(x: Vec) -> Vec:
    excess, first, second = _reduced(x)
    return excess.intrinsic("fmuladd", first, first) * second


def _expm1(x: Vec) -> Vec:
    excess, first, second = _reduced(x)
    scale = first * second
    large = excess.intrinsic("fmuladd", first, first) * second
    return (
        (x > 40)
        .select(large, excess.intrinsic("fmuladd", scale, scale - 1))
        .intrinsic("copysign", x)
    )


def _log(x: Vec) -> Vec:
    integer, fraction, _ = _integers(x)
    subnormal = x < np.finfo(x.dtype).tiny
    bits = subnormal.select(x * 2.0**fraction, x).reinterpret(integer)
    # x = m · 2**power, with m between √½ and √2.
    power = (bits - int(np.array(math.sqrt(0.5), x.dtype).view(integer))) >> fraction
    m = (bits - (power << fraction)).reinterpret(x.dtype)
    whole = subnormal.select(power - fraction, power).to(np.int32).to(x.dtype)
    s = (m - 1) / (m + 1)
    terms = [2 / n for n in range(3, 23 if x.dtype.itemsize == 8 else 11, 2)]
    high, low = _LN2[x.dtype.itemsize]
    small = (s * s * s).intrinsic("fmuladd", _polynomial(s * s, terms), whole * low)
    result = whole.intrinsic("fmuladd", high, s + s + small)
    special = x.equals(0).select(
        x.builder.constant(-math.inf, x.dtype), (x < 0).select(math.nan, x)
    )
    return ((x > 0) & (x < math.inf)).select(result, special)


def _log1p(x: Vec) -> Vec:
    total = x + 1
    lost = (x - (total - 1)) / total
    return _log(total) + ((total > 0) & (total < math.inf)).select(lost, 0)


def _tanh(x: Vec) -> Vec:
    excess = _expm1(_abs(x) * -2)
    return (excess / (excess + 2)).intrinsic("copysign", x)


def _logaddexp(x: Vec, y: Vec) -> Vec:
    return x.equals(y).select(x + math.log(2), maximum(x, y) + _log1p(_exp(-_abs(x - y))))


def _abs(x: Vec) -> Vec:
    return x.intrinsic("fabs") if x.dtype.kind == "f" else (x < 0).select(-x, x)


def maximum(x: Vec, y: Vec) -> Any:
    """The larger, or NaN if either is."""
    return ((x > y) | x.differs(x)).select(x, y)


def minimum(x: Vec, y: Vec) -> Any:
    """The smaller, or NaN if either is."""
    return ((x < y) | x.differs(x)).select(x, y)


def _whole(x: Vec) -> Vec:
    """As int64. What doesn't fit becomes the lowest integer, which no check lets through."""
    return (_abs(x) < 2.0**63).select(x.to(INDEX), -(2**63))


def _from_c(name: str) -> Callable[..., Vec]:
    """Call the C library for each lane."""

    def form(*operands: Vec) -> Vec:
        builder = operands[0].builder
        operands = tuple(builder.alike(*operands))
        dtype, width = operands[0].dtype, operands[0].width
        function, result = name + "f" * (dtype.itemsize == 4), Vec(builder, "poison", dtype, width)
        if width == 1:
            return result.new(builder.call(result.type, function, *operands))
        for lane in range(width):
            one = builder.assign(
                builder.call(element(dtype), function, *(x.shuffle([lane]) for x in operands))
            )
            result = result.new(f"insertelement {result}, {element(dtype)} {one}, i32 {lane}")
        return result

    return form


def _wave(name: str, x: Vec) -> Vec:
    """sin or cos. Both are ± the sine or the cosine of an angle within π/4 of zero."""
    if x.width == 1:
        return _from_c(name)(x)
    builder, angle = x.builder, x.to(np.float64)
    rounder = builder.constant(1.5 * 2**52, angle.dtype)
    shifted = angle.intrinsic("fmuladd", 2 / math.pi, rounder)
    quarters = shifted.reinterpret(INDEX) + (name == "cos")
    whole = shifted - rounder
    for part in _HALF_PI:
        angle = whole.intrinsic("fmuladd", -part, angle)
    square, last = angle * angle, 18 if x.dtype.itemsize == 8 else 12

    def series(first: int) -> Vec:
        terms = [(-1) ** (n // 2) / math.factorial(n) for n in range(first, last, 2)]
        return square.intrinsic("fmuladd", _polynomial(square, terms), 1)

    size = (quarters & 1).equals(0).select(angle * series(3), series(2))
    result, lanes = builder.local(x.dtype, x.width), Lanes(x.width)
    builder.store(result, (quarters & 2).equals(0).select(size, -size).to(x.dtype), lanes)
    with builder.only_if((_abs(x) > _LARGEST_ANGLE).folded(operator.or_)):
        builder.store(result, _from_c(name)(x), lanes)
    return builder.load(result, x.dtype, lanes)


_C_NAMES = {
    **{name: name for name in ("tan", "sinh", "cosh", "cbrt", "erf", "erfc")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    "power": "pow",
}
# By the kinds of number that they work on. Their operands have been converted to one type.
_FORMS: dict[str, dict[str, Any]] = {
    "f": {
        "divide": Vec.__truediv__,
        "exp": _exp,
        "expm1": _expm1,
        "log": _log,
        "log1p": _log1p,
        "tanh": _tanh,
        "sin": partial(_wave, "sin"),
        "cos": partial(_wave, "cos"),
        "sigmoid": lambda x: 1 / (1 + _exp(-x)),
        "logaddexp": _logaddexp,
        "relu": lambda x: (x <= 0).select(0, x),
        "sign": lambda x: (x > 0).select(1, (x < 0).select(-1, _abs(x))),
        "isnan": lambda x: x.differs(x),
        "isinf": lambda x: _abs(x).equals(math.inf),
        "isfinite": lambda x: _abs(x) < math.inf,
        "signbit": lambda x: x.reinterpret(_integers(x)[0]) < 0,
        **{
            name: lambda x, name=name: x.intrinsic(name)
            for name in ("sqrt", "floor", "ceil", "trunc", "rint")
        },
        **{name: _from_c(c_name) for name, c_name in _C_NAMES.items()},
    },
    "fiu": {
        "add": Vec.__add__,
        "subtract": Vec.__sub__,
        "multiply": Vec.__mul__,
        "negative": Vec.__neg__,
        "absolute": _abs,
    },
    "iub": {
        "bitwise_and": Vec.__and__,
        "bitwise_or": operator.or_,
        "bitwise_xor": Vec.__xor__,
        "invert": Vec.__invert__,
    },
    "fiub": {
        "maximum": maximum,
        "minimum": minimum,
        "less": Vec.__lt__,
        "less_equal": Vec.__le__,
        "greater": Vec.__gt__,
        "greater_equal": Vec.__ge__,
        "equal": Vec.equals,
        "not_equal": Vec.differs,
        "logical_and": lambda x, y: x.to(BOOL) & y.to(BOOL),
        "logical_or": lambda x, y: x.to(BOOL) | y.to(BOOL),
        "logical_xor": lambda x, y: x.to(BOOL) ^ y.to(BOOL),
        "logical_not": lambda x: ~x.to(BOOL),
    },
}


def is_native(dtype: Any) -> bool:
    """Whether registers can hold this type."""
    return bool(dtype.kind in "iub" or dtype in (np.float32, np.float64))


@cache
def form_of(op: Op, result: Any, *operands: Any) -> Callable[..., Vec] | None:
    """What writes the op for a result and operands of these types, or None if only NumPy can."""
    if not op.is_builtin or not all(map(is_native, (result, *operands))):
        return None
    if op.name == "where":
        return lambda condition, x, y: condition.to(BOOL).select(x.to(result), y.to(result))
    if op.name in ("cast", "discretize", "copy"):
        if operands[0].kind == "f" and result.kind in "iu":
            return _whole if result == INDEX else None
        return lambda x: x.to(result)
    common = np.result_type(*operands) if result.kind == "b" else result
    for kinds, forms in _FORMS.items():
        if common.kind in kinds and op.name in forms:
            form = forms[op.name]
            return lambda *given: form(*(x.to(common) for x in given))
    return None
