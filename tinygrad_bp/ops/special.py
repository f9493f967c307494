"""Special functions, and the less common elementary ones."""

import math
import operator
from typing import Any

import numpy as np

from tinygrad_bp.ops import numerics
from tinygrad_bp.ops.elementwise import elementwise
from tinygrad_bp.ops.numerics import ROOT_PI
from tinygrad_bp.ops.op import WORDS, Function, Op, Word, define

_LOG_2, _LOG_10 = math.log(2), math.log(10)


def _one_minus_square(m: Any, x: Any) -> Any:
    # The product keeps the value's digits near ±1, and the difference the derivative's near 0.
    return m.where(m.absolute(x) < 0.5, 1 - x * x, (1 - x) * (1 + x))


@np.errstate(all="ignore")
def _direction(x: Any, y: Any) -> Any:
    length = np.hypot(x, y)
    if np.isinf(length).any():
        x, y = (np.where(np.isinf(length), side / 2, side).astype(length.dtype) for side in (x, y))
        length = np.hypot(x, y)
    return np.where((length == 0) | (np.isinf(x) & np.isfinite(y)), np.sign(x), x / length)[()]


def _over_length(m: Any, numerator: Any, x: Any, y: Any) -> Any:
    length = m.hypot(x, y)
    return numerator / m.where(length == 0, 1, length)


WORDS.update(
    one_minus_square=Word(_one_minus_square, lambda m, x: 1 - x**2),
    over_hypot=Word(lambda m, x, y: m.direction(x, y), lambda m, x, y: x / m.hypot(x, y)),
    # Where both are 0, x log(y) is 0 for every y.
    over_unless_zero=Word(
        lambda m, x, y: x / m.where(m.logical_and(x == 0, y == 0), 1, y), lambda m, x, y: x / y
    ),
)

tan = elementwise(np.tan, math.tan, lambda m, g, out, x: g * (1 + out * out))
sinh = elementwise(np.sinh, math.sinh, lambda m, g, out, x: g * m.cosh(x))
cosh = elementwise(np.cosh, math.cosh, lambda m, g, out, x: g * m.sinh(x))
arcsin = elementwise(np.arcsin, math.asin, lambda m, g, out, x: g / m.sqrt(m.one_minus_square(x)))
arccos = elementwise(np.arccos, math.acos, lambda m, g, out, x: -g / m.sqrt(m.one_minus_square(x)))
arctanh = elementwise(np.arctanh, math.atanh, lambda m, g, out, x: g / m.one_minus_square(x))
arcsinh = elementwise(np.arcsinh, math.asinh, lambda m, g, out, x: g / m.hypot(x, 1))
arccosh = elementwise(
    np.arccosh, math.acosh, lambda m, g, out, x: g / m.sqrt(x - 1) / m.sqrt(x + 1)
)
exp2 = elementwise(np.exp2, math.exp2, lambda m, g, out, x: g * out * _LOG_2)
log2 = elementwise(np.log2, math.log2, lambda m, g, out, x: g / _LOG_2 / x)
log10 = elementwise(np.log10, math.log10, lambda m, g, out, x: g / _LOG_10 / x)
cbrt = elementwise(np.cbrt, None, lambda m, g, out, x: g / (3 * out * out))
hypot = elementwise(
    np.hypot,
    math.hypot,
    lambda m, g, out, x, y: g * m.over_hypot(x, y),
    lambda m, g, out, x, y: g * m.over_hypot(y, x),
)
# x / hypot(x, y), and 0 at the origin. As a quotient, its derivative would cancel where x ≫ y.
direction = define(
    "direction",
    "elementwise",
    _direction,
    lambda m, g, out, x, y: g * _over_length(m, m.direction(y, x) ** 2, x, y),
    lambda m, g, out, x, y: -g * _over_length(m, out * m.direction(y, x), x, y),
    scalar=lambda x, y: (
        x / h if 0 < (h := math.hypot(x, y)) < math.inf else float(_direction(x, y))
    ),
)
arctan2 = elementwise(
    np.arctan2,
    math.atan2,
    lambda m, g, out, y, x: g * (m.over_hypot(x, y) / m.hypot(x, y)),
    lambda m, g, out, y, x: -g * (m.over_hypot(y, x) / m.hypot(x, y)),
)
logaddexp2 = elementwise(
    np.logaddexp2,
    None,
    lambda m, g, out, x, y: g * m.sigmoid((x - y) * _LOG_2),
    lambda m, g, out, x, y: g * m.sigmoid((y - x) * _LOG_2),
)
_REMAINDER_RULES = (
    lambda m, g, out, x, y: g,
    lambda m, g, out, x, y: -g * m.rint((x - out) / y),
)
remainder = elementwise(np.remainder, operator.mod, *_REMAINDER_RULES, symbol="%")
fmod = elementwise(np.fmod, math.fmod, *_REMAINDER_RULES)
ldexp = elementwise(np.ldexp, None, lambda m, g, out, x, exponent: m.ldexp(g, exponent))
nextafter = elementwise(np.nextafter, None, lambda m, g, out, x, towards: g)


def _special(forward: Function, rule: Function, scalar: Function | None = None) -> Op:
    return define(forward.__name__, "elementwise", forward, rule, scalar=scalar)


erf = _special(numerics.erf, lambda m, g, out, x: g * (2 / ROOT_PI) * m.exp(-x * x), math.erf)
erfc = _special(numerics.erfc, lambda m, g, out, x: -g * (2 / ROOT_PI) * m.exp(-x * x), math.erfc)
erfcx = _special(numerics.erfcx, lambda m, g, out, x, order=0: g * m.erfcx(x, order=order + 1))
erfinv = _special(numerics.erfinv, lambda m, g, out, x: g * (ROOT_PI / 2) * m.exp(out * out))
erfcinv = _special(numerics.erfcinv, lambda m, g, out, x: -g * (ROOT_PI / 2) * m.exp(out * out))
ndtr = _special(
    numerics.ndtr,
    lambda m, g, out, x: g * m.exp(-x * x / 2) / math.sqrt(2 * math.pi),
    lambda x: math.erfc(-x * math.sqrt(0.5)) / 2 if x > -5 else float(numerics.ndtr(x)),
)
logit = _special(numerics.logit, lambda m, g, out, x: g / (x * (1 - x)))
gamma = _special(numerics.gamma, lambda m, g, out, x: g * out * m.psi(x))
gammaln = _special(numerics.gammaln, lambda m, g, out, x: g * m.psi(x))
psi = _special(numerics.psi, lambda m, g, out, x, order=0: g * m.psi(x, order=order + 1))


def _times_log(name: str, log: np.ufunc, shift: int) -> Op:
    """x log(y + shift), and 0 where x is 0."""

    @np.errstate(all="ignore")
    def forward(x: Any, y: Any) -> Any:
        dtype = np.result_type(x, y, 1.0)
        return np.where((x == 0) & (y == y), 0, x * log(y, dtype=dtype))[()]

    return define(
        name,
        "elementwise",
        forward,
        lambda m, g, out, x, y: g * getattr(m, log.__name__)(y),
        lambda m, g, out, x, y: g * m.over_unless_zero(x, y + shift if shift else y),
    )


xlogy, xlog1py = _times_log("xlogy", np.log, 0), _times_log("xlog1py", np.log1p, 1)
