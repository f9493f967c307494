"""NumPy's elementwise functions."""

import math
from typing import Any

import numpy as np

from tinygrad_bp.engine import FUNCTIONS, apply, binary, unary
from tinygrad_bp.engine.intake import float_type
from tinygrad_bp.errors import InputError, ShapeError
from tinygrad_bp.functions.dispatch import array_of, concrete, implements, in_common_dtype, in_dtype
from tinygrad_bp.ops import REGISTRY, constant, elementwise, identity, lookups

for _op in REGISTRY.values():
    if isinstance(_op.forward, np.ufunc) and _op.kind == "elementwise":
        FUNCTIONS[_op.forward] = (unary if _op.forward.nin == 1 else binary)(_op)
FUNCTIONS[np.power] = binary(elementwise.power)


@implements(np.copy, np.positive, np.conjugate)
def copy(a: Any, order: str = "K", subok: bool = False) -> Any:
    return apply(identity.copy, a)


implements(np.real)(lambda val: val)


@implements(np.astype)
def astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    dtype = np.dtype(dtype)
    if dtype.kind in "iub":
        return apply(constant.discretize, x, dtype=dtype)
    if dtype != float_type(dtype):
        raise InputError(f"astype cannot make a Value of {dtype}. Use float32 or float64.")
    return apply(elementwise.cast, x, dtype=dtype)


@implements(np.square)
def square(x: Any) -> Any:
    return x**2


def _as_float(x: Any) -> Any:
    return in_common_dtype(x, floats=True)[0]


implements(np.fabs)(lambda x: abs(_as_float(x)))
implements(np.deg2rad, np.radians)(lambda x: _as_float(x) * (math.pi / 180))
implements(np.rad2deg, np.degrees)(lambda x: _as_float(x) * (180 / math.pi))
implements(np.reciprocal)(lambda x: in_dtype(1 / x, x.dtype))
implements(np.float_power)(lambda x, y: in_dtype(x, np.float64) ** in_dtype(y, np.float64))
implements(np.divmod)(lambda x, y: (np.floor_divide(x, y), np.remainder(x, y)))


@implements(np.copysign)
def copysign(x: Any, y: Any) -> Any:
    x, y = in_common_dtype(x, y, floats=True)
    return np.where(np.signbit(y), -abs(x), abs(x))


@implements(np.heaviside)
def heaviside(x: Any, at_zero: Any) -> Any:
    x, at_zero = in_common_dtype(x, at_zero, floats=True)
    return np.where(x == 0, at_zero, (np.sign(x) + 1) / 2)


def _ignoring_nan(extreme: np.ufunc, x: Any, y: Any) -> Any:
    x, y = in_common_dtype(x, y)
    return np.where(np.isnan(y), x, np.where(np.isnan(x), y, extreme(x, y)))


implements(np.fmax)(lambda x, y: _ignoring_nan(np.maximum, x, y))
implements(np.fmin)(lambda x, y: _ignoring_nan(np.minimum, x, y))


@implements(np.modf)
def modf(x: Any) -> Any:
    x = _as_float(x)
    return np.fmod(np.where(np.isinf(x), np.sign(x), x), 1), np.trunc(x)


@implements(np.frexp)
def frexp(x: Any) -> Any:
    exponent = apply(lookups.binary_exponent, x)
    return np.ldexp(x, -exponent), exponent


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return np.nonzero(concrete(condition, "where"))
    if x is None or y is None:
        raise ShapeError("where needs both x and y, or neither.")
    condition = array_of(condition, "where")
    return apply(elementwise.where, condition if condition.dtype == bool else condition != 0, x, y)


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if low is None and high is None:
        return copy(a)
    a = a if low is None else apply(elementwise.maximum, a, low)
    return a if high is None else apply(elementwise.minimum, a, high)


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if not copy:
        raise InputError("nan_to_num cannot work in place. Write x = np.nan_to_num(x).")
    if x.dtype.kind != "f":
        return x.copy()
    limits = np.finfo(x.dtype)
    replacements = [
        (np.isnan(x), nan),
        (x == np.inf, limits.max if posinf is None else posinf),
        (x == -np.inf, limits.min if neginf is None else neginf),
    ]
    for found, number in replacements:
        x = np.where(found, in_dtype(number, x.dtype), x)
    return x


BINARY = [
    key for key in FUNCTIONS if isinstance(key, np.ufunc) and key.nin == 2 and not key.signature
]
