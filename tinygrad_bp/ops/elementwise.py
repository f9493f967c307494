"""Differentiable functions of each element, with their derivatives."""

import math
import operator
from contextvars import copy_context
from typing import Any

import numpy as np

from tinygrad_bp.ops.op import WORDS, Function, Op, Word, define


def elementwise(
    ufunc: np.ufunc, scalar: Function | None, *rules: Function | None, **traits: Any
) -> Op:
    """Define the primitive for a NumPy ufunc."""
    return define(ufunc.__name__, "elementwise", ufunc, *rules, scalar=scalar, **traits)


with np.errstate(over="ignore"):
    _MAY_OVERFLOW = copy_context()  # Running in a copy of this is ten times as quick as errstate.


def _sigmoid(x: Any) -> Any:
    return np.reciprocal(1.0 + _MAY_OVERFLOW.copy().run(np.exp, -x))


def _relu(x: Any) -> Any:
    return np.maximum(x, 0)


def _cast(x: Any, dtype: Any) -> Any:
    return np.asarray(x).astype(dtype)


def _power(x: Any, y: Any) -> Any:
    # NumPy takes the root for arrays only, and it differs from the power at -inf.
    return np.sqrt(x) if type(x) is np.float64 and np.ndim(y) == 0 and y == 0.5 else x**y


def _lower_power(m: Any, x: Any, y: Any) -> Any:
    # x**0 is flat even at 0, where x**-1 would turn the zero factor into NaN.
    if isinstance(y, int | float):
        return x if y == 2 else m.power(x, y - 1 if y else 0)
    flat = m.logical_and(y == 0, m.logical_not(m.absolute(x) > 0))
    return m.power(x, m.where(flat, 0, y - 1))


def _sech_squared(m: Any, out: Any, x: Any) -> Any:
    tail = m.sigmoid(-2 * x)
    return 4 * tail * m.sigmoid(2 * x)


def _share(m: Any, g: Any, wins: Any, ties: Any) -> Any:
    return m.where(ties, g / 2, g * wins)


WORDS.update(
    one_minus_sigmoid=Word(lambda m, out, x: m.sigmoid(-x), lambda m, out, x: 1 - out),
    one_minus_tanh_squared=Word(_sech_squared, lambda m, out, x: 1 - out**2),
    one_plus_expm1=Word(lambda m, out, x: m.exp(x), lambda m, out, x: out + 1),
    lower_power=Word(_lower_power, lambda m, x, y: x ** (y - 1)),
    log_of_base=Word(lambda m, x: m.log(m.where(x == 0, 1, x)), lambda m, x: m.log(x)),
)

add = elementwise(
    np.add, operator.add, lambda m, g, out, x, y: g, lambda m, g, out, x, y: g,
    symbol="+", linear=True,
)  # fmt: skip
subtract = elementwise(
    np.subtract, operator.sub, lambda m, g, out, x, y: g, lambda m, g, out, x, y: -g,
    symbol="-", linear=True,
)  # fmt: skip
multiply = elementwise(
    np.multiply,
    operator.mul,
    lambda m, g, out, x, y: g * y,
    lambda m, g, out, x, y: g * x,
    symbol="*",
)
divide = elementwise(
    np.divide,
    operator.truediv,
    lambda m, g, out, x, y: g / y,
    lambda m, g, out, x, y: -g * (out / y),
    symbol="/",
)
power = define(
    "power",
    "elementwise",
    _power,
    lambda m, g, out, x, y: g * y * m.lower_power(x, y),
    lambda m, g, out, x, y: g * out * m.log_of_base(x),
    scalar=lambda x, y: math.sqrt(x) if y == 0.5 else math.pow(x, y),
    symbol="**",
)
negative = elementwise(np.negative, operator.neg, lambda m, g, out, x: -g, symbol="-", linear=True)
absolute = elementwise(np.absolute, abs, lambda m, g, out, x: g * m.sign(x))
sqrt = elementwise(np.sqrt, math.sqrt, lambda m, g, out, x: g / (2 * out))
exp = elementwise(np.exp, math.exp, lambda m, g, out, x: g * out)
expm1 = elementwise(np.expm1, math.expm1, lambda m, g, out, x: g * m.one_plus_expm1(out, x))
log = elementwise(np.log, math.log, lambda m, g, out, x: g / x)
log1p = elementwise(np.log1p, math.log1p, lambda m, g, out, x: g / (1 + x))
sin = elementwise(np.sin, math.sin, lambda m, g, out, x: g * m.cos(x))
cos = elementwise(np.cos, math.cos, lambda m, g, out, x: -g * m.sin(x))
arctan = elementwise(np.arctan, math.atan, lambda m, g, out, x: g / (1 + x * x))
tanh = elementwise(np.tanh, math.tanh, lambda m, g, out, x: g * m.one_minus_tanh_squared(out, x))
sigmoid = define(
    "sigmoid",
    "elementwise",
    _sigmoid,
    lambda m, g, out, x: g * (out * m.one_minus_sigmoid(out, x)),
    scalar=lambda x: 1 / (1 + math.exp(-x)),
)
logaddexp = elementwise(
    np.logaddexp,
    lambda x, y: float(np.logaddexp(x, y)),
    lambda m, g, out, x, y: g * m.sigmoid(x - y),
    lambda m, g, out, x, y: g * m.sigmoid(y - x),
)
relu = define(
    "relu",
    "elementwise",
    _relu,
    lambda m, g, out, x: g * (out > 0),
    scalar=lambda x: 0.0 if x <= 0 else x,
    keeps=(lambda m, out, x: out != 0,),
)
maximum = elementwise(
    np.maximum,
    lambda x, y: x if x > y or x != x else y,
    lambda m, g, out, x, y: _share(m, g, x > y, x == y),
    lambda m, g, out, x, y: _share(m, g, y > x, x == y),
    keeps=(lambda m, out, x, y: m.logical_not(x < y), lambda m, out, x, y: m.logical_not(y < x)),
)
minimum = elementwise(
    np.minimum,
    lambda x, y: x if x < y or x != x else y,
    lambda m, g, out, x, y: _share(m, g, x < y, x == y),
    lambda m, g, out, x, y: _share(m, g, y < x, x == y),
    keeps=(lambda m, out, x, y: m.logical_not(x > y), lambda m, out, x, y: m.logical_not(y > x)),
)
where = define(
    "where",
    "elementwise",
    np.where,
    None,
    lambda m, g, out, condition, x, y: m.where(condition, g, 0),
    lambda m, g, out, condition, x, y: m.where(condition, 0, g),
    scalar=lambda condition, x, y: x if condition else y,
    keeps=(
        None,
        lambda m, out, condition, x, y: condition,
        lambda m, out, condition, x, y: m.logical_not(condition),
    ),
    linear=True,
)
# Between float types. The sweep casts every gradient back to its operand's type.
cast = define("cast", "elementwise", _cast, lambda m, g, out, x, dtype: g, linear=True)
