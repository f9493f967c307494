"""`np.sinc`, and the ufuncs of `scipy.special`, which are found by name."""

import math
from typing import Any

import numpy as np

from tinygrad_bp.engine import FUNCTIONS, apply, binary, unary
from tinygrad_bp.functions.dispatch import float_array, implements, in_common_dtype
from tinygrad_bp.ops import REGISTRY, elementwise, special
from tinygrad_bp.ops.numerics import STIRLING_FROM, polynomial, stirling_rest

for _name in "erf erfc erfcx erfinv erfcinv ndtr logit gamma gammaln psi".split():  # noqa: SIM905
    FUNCTIONS[_name] = unary(REGISTRY[_name])
# SciPy has ufuncs of its own with these names.
for _name in ("log1p", "expm1", "exp2", "cbrt"):
    FUNCTIONS[_name] = unary(REGISTRY[_name])
xlogy = FUNCTIONS["xlogy"] = binary(special.xlogy)
xlog1py = FUNCTIONS["xlog1py"] = binary(special.xlog1py)
_gammaln = FUNCTIONS["gammaln"]

# Near 0, a quotient's derivatives cancel, and its Taylor series' don't.
_SINC = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11, -1, -1)]
_EXPREL = [1 / math.factorial(k + 1) for k in range(20, -1, -1)]


def _two_sided(condition: Any, x: Any, if_true: Any, if_false: Any, inside: float) -> Any:
    """`np.where` of two functions of x. Each sees a harmless number where it isn't chosen."""
    first, second = np.where(condition, x, inside), np.where(condition, inside, x)
    return np.where(condition, if_true(first), if_false(second))


@implements(np.sinc)
def sinc(x: Any) -> Any:
    y = math.pi * float_array(x, "sinc")
    return _two_sided(abs(y) < 1, y, lambda y: polynomial(_SINC, y * y), lambda y: np.sin(y) / y, 1)


@implements("exprel")
@np.errstate(all="ignore")
def exprel(x: Any) -> Any:
    x = float_array(x, "exprel")
    ratio = _two_sided(
        abs(x) < 1, x, lambda x: polynomial(_EXPREL, x), lambda x: np.expm1(x) / x, 1
    )
    return np.where(x == np.inf, x, ratio)


@implements("expit")
def expit(x: Any) -> Any:
    return apply(elementwise.sigmoid, float_array(x, "expit"))


@implements("log_expit")
def log_expit(x: Any) -> Any:
    return -np.logaddexp(-float_array(x, "log_expit"), 0)


@implements("exp10")
def exp10(x: Any) -> Any:
    return 10.0**x


@implements("ndtri")
def ndtri(p: Any) -> Any:
    return 0 - math.sqrt(2) * apply(special.erfcinv, 2.0 * p)


@implements("log_ndtr")
@np.errstate(all="ignore")
def log_ndtr(x: Any) -> Any:
    def lower_tail(x: Any) -> Any:
        return np.log(apply(special.erfcx, x * -math.sqrt(0.5)) / 2) - x / 2 * x

    x = float_array(x, "log_ndtr")
    return _two_sided(x < 0, x, lower_tail, lambda x: np.log1p(-apply(special.ndtr, -x)), 0)


@implements("betaln")
@np.errstate(all="ignore")
def betaln(a: Any, b: Any) -> Any:
    a, b = in_common_dtype(a, b, floats=True)
    small, large = np.where(a < b, a, b), np.where(a < b, b, a)
    total = small + large
    # gammaln(large) - gammaln(total) by Stirling's series, with the leading terms cancelled.
    far = (large >= STIRLING_FROM) & (total >= STIRLING_FROM)
    x, y = np.where(far, large, STIRLING_FROM), np.where(far, total, STIRLING_FROM)
    series = small - (x - 0.5) * np.log1p(np.where(far, small, 0) / x) - small * np.log(y)
    series = series + (stirling_rest(x) - stirling_rest(y))
    series = np.where(large == np.inf, -large, series)
    return _gammaln(small) + np.where(far, series, _gammaln(large) - _gammaln(total))


@implements("beta")
def beta(a: Any, b: Any) -> Any:
    a, b = in_common_dtype(a, b, floats=True)
    first, second, third = ((x < 0) & (np.floor(x) % 2 == 1) for x in (a, b, a + b))
    magnitude = np.exp(betaln(a, b))
    return np.where(first ^ second ^ third, -magnitude, magnitude)


@implements("entr")
def entr(x: Any) -> Any:
    return np.where(x < 0, -np.inf, 0 - xlogy(x, x))


@implements("rel_entr")
@np.errstate(all="ignore")
def rel_entr(x: Any, y: Any) -> Any:
    x, y = in_common_dtype(x, y, floats=True)
    close = (x < 2 * y) & (y < 2 * x)
    entropy = np.where(
        close, xlog1py(x, (x - y) / np.where(close, y, 1)), xlogy(x, x) - xlogy(x, y)
    )
    infinite = (x < 0) | (y < 0) | ((x == np.inf) & (y < np.inf))
    return np.where(infinite & (x == x) & (y == y), np.inf, entropy)


@implements("kl_div")
def kl_div(x: Any, y: Any) -> Any:
    x, y = in_common_dtype(x, y, floats=True)
    entropy = rel_entr(x, y)
    return np.where((entropy == np.inf) & ((x <= 0) | (y <= 0)), entropy, entropy + (y - x))
