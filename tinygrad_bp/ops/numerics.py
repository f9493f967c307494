"""The error function, the gamma function and their kin, on arrays and without SciPy."""

import math
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any

import numpy as np

ROOT_PI = math.sqrt(math.pi)
# (1 + 2x) exp(x²) erfc(x) for x ≥ 0, as a polynomial in (x - 4) / (x + 4). Made by
# mpmath.chebyfit with 24 terms; the error is below 5e-17.
_ERFCX = (
    9.655408225482863e-10, 1.5712153638319064e-09, -1.2544825403855518e-08,
    -1.6357383982124768e-08, 1.0683442926744586e-07, 7.111912428010423e-08,
    -8.218020654813044e-07, 2.980596055322769e-07, 5.707239573693257e-06,
    -1.1225140354449658e-05, -2.439811794207995e-05, 0.0001506231178516207,
    -0.00019925700412184815, -0.0007577737141838885, 0.005031970032548695,
    -0.01619773397992426, 0.0371675155318432, -0.06633036582050367, 0.09373283499865172,
    -0.10103906603585294, 0.0680970542546862, 0.015379652102610162, -0.1396211168405625,
    1.2329951186255526,
)  # fmt: skip
_ERF = [2 / ROOT_PI * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(12, -1, -1)]
# B2, B4, ... B16
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_STIRLING = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)][::-1]
STIRLING_FROM = 10  # Where those terms reach double precision.
_PSI_ROOT, _PSI_ROOT_REST = 1.4616321449683622, 9.549995429965697e-17


def polynomial(coefficients: Sequence[float], x: Any) -> Any:
    """Horner's rule, highest power first. `x` may be an array or a node."""
    total = coefficients[0] * x + coefficients[1]
    for coefficient in coefficients[2:]:
        if type(total) is np.ndarray:
            total *= x
            total += coefficient
        else:
            total = total * x + coefficient
    return total


def _in_double(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compute on a float64 vector without warnings, and give the result the operand's form."""

    @wraps(function)
    def like_a_ufunc(x: Any, **params: Any) -> Any:
        x = np.asarray(x)
        with np.errstate(all="ignore"):
            result = function(x.astype(np.float64, copy=False).ravel(), **params)
            result = result.astype(np.float32 if x.dtype.char in "ef" else np.float64, copy=False)
        return result.reshape(x.shape)[()]

    return like_a_ufunc


def _either(x: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Each function is run only on its own elements."""
    if not condition.any():
        return if_false(x)
    if condition.all():
        return if_true(x)
    result = np.empty_like(x)
    result[condition], result[~condition] = if_true(x[condition]), if_false(x[~condition])
    return result


def _exp_of_square(x: Any, factor: float) -> Any:
    """exp(factor x²). The leading half of x squares exactly, which keeps the tail's digits."""
    x = np.minimum(abs(x), 64)
    head = x.astype(np.float32).astype(np.float64)
    return np.exp(factor * head * head) * np.exp(factor * (x - head) * (x + head))


def _scaled_tail(x: Any) -> Any:
    return polynomial(_ERFCX, 1 - 8 / (x + 4)) / 2 / (x + 0.5)


@_in_double
def erfc(x: Any) -> Any:
    tail = _scaled_tail(abs(x)) * _exp_of_square(x, -1)
    return np.where(x > 0, tail, np.where(x == 0, 1, 2 - tail))


@_in_double
def erf(x: Any) -> Any:
    return _either(
        x,
        abs(x) < 0.5,
        lambda x: x * polynomial(_ERF, x * x),
        lambda x: np.copysign(1 - erfc(abs(x)), x),
    )


@_in_double
def ndtr(x: Any) -> Any:
    tail = _scaled_tail(abs(x) * math.sqrt(0.5)) / 2 * _exp_of_square(x, -0.5)
    return np.where(x < 0, tail, np.where(x == 0, 0.5, 1 - tail))


@_in_double
def erfcx(x: Any, order: int = 0) -> Any:
    """A derivative of exp(x²) erfc(x). They obey y[n+1] = 2x y[n] + 2n y[n-1]."""

    def value(x: Any) -> Any:
        tail = np.where(x == 0, 1, _scaled_tail(abs(x)))
        return np.where(x < 0, 2 * _exp_of_square(x, 1) - tail, tail)

    def upwards(x: Any) -> Any:
        before, y = -1 / ROOT_PI, value(x)
        for n in range(order):
            before, y = y, 2 * x * y + 2 * max(n, 1) * before
        return y

    def downwards(x: Any) -> Any:  # Upwards, the terms would cancel.
        ratio, y = 0, value(x)
        for n in range(order + 64, 0, -1):
            ratio = 2 * n / (ratio - 2 * x)
            y = y * ratio if n <= order else y
        return y

    return _either(x, x > 2, downwards, upwards) if order else value(x)


def _invert_centre(p: Any) -> Any:
    """erfinv for |p| ≤ 1/2, by Newton's method."""
    x = p * (ROOT_PI / 2)
    for _ in range(4):
        x = x - (erf(x) - p) * (ROOT_PI / 2) * np.exp(x * x)
    return np.copysign(x, p)


def _invert_tail(q: Any) -> Any:
    """erfcinv for q ≤ 1/2, by Newton's method on the logarithm."""
    target = np.log(q)
    x = np.sqrt(-target)
    for _ in range(5):
        scaled = _scaled_tail(x)
        x = x + (np.log(scaled) - x * x - target) * scaled * (ROOT_PI / 2)
    return np.where(q == 0, np.inf, x)


@_in_double
def erfinv(p: Any) -> Any:
    return _either(
        p, abs(p) <= 0.5, _invert_centre, lambda p: np.copysign(_invert_tail(1 - abs(p)), p)
    )


@_in_double
def erfcinv(q: Any) -> Any:
    return _either(q, q < 0.5, _invert_tail, lambda q: erfinv(1 - q))


@_in_double
def logit(p: Any) -> Any:
    return _either(
        p, abs(p - 0.5) < 0.25, lambda p: 2 * np.arctanh(2 * p - 1), lambda p: np.log(p / (1 - p))
    )


def _zeta(s: int, x: Any) -> Any:
    """Σ (x + k)^-s over k ≥ 0, by the Euler–Maclaurin formula. For s = 1, -psi(x)."""
    shift = STIRLING_FROM + 2 * min(s, 10)
    far = x + shift
    terms = [b * math.comb(s + 2 * k - 2, s - 1) / (2 * k) for k, b in enumerate(_BERNOULLI, 1)]
    total = far**-s * (0.5 + polynomial(terms[::-1], far**-2) / far)
    total = total + (far ** (1 - s) / (s - 1) if s > 1 else -np.log(far))
    for k in reversed(range(shift)):
        total = total + (1 / (x + k if k else x)) ** s  # -0.0 keeps its sign.
    return total


@cache
def _psi_series(centre: float) -> list[float]:
    """Taylor's coefficients of psi about a point, for the powers 1, 2, 3 and so on."""
    return [(-1) ** s * _zeta(s, centre) for s in range(2, 30)]


def _cotangent(x: Any, order: int) -> Any:
    """A derivative of π cot(πx), which is a polynomial in the cotangent."""
    x = x - np.rint(x)
    cot = np.where(abs(x) < 0.25, 1 / np.tan(np.pi * x), np.tan(np.pi * (np.copysign(0.5, x) - x)))
    coefficients: Any = [1.0, 0.0]
    for _ in range(order):
        coefficients = np.polymul(np.polyder(coefficients), [-1, 0, -1])
    return np.pi ** (order + 1) * polynomial(coefficients, cot)


@_in_double
def psi(x: Any, order: int = 0) -> Any:
    """A derivative of the digamma function."""

    def by_summing(x: Any) -> Any:
        return (-1.0) ** (order + 1) * math.factorial(order) * _zeta(order + 1, x)

    def near_root(x: Any) -> Any:
        z = x - _PSI_ROOT - _PSI_ROOT_REST
        return z * polynomial(_psi_series(_PSI_ROOT)[::-1], z)

    def positive(x: Any) -> Any:
        return _either(x, (abs(x - _PSI_ROOT) < 0.35) & (not order), near_root, by_summing)

    def reflected(x: Any) -> Any:
        result = (-1) ** order * positive(1 - x) - _cotangent(x, order)
        return np.where(x == np.rint(x), np.inf if order % 2 else np.nan, result)

    return _either(x, x < 0, reflected, positive)


def stirling_rest(x: Any) -> Any:
    """gammaln(x) less (x - 1/2) log(x) - x + log(2π) / 2, for large x: an array or a node."""
    inverse = 1 / x
    return inverse * polynomial(_STIRLING, inverse * inverse)


def _near_two(z: Any) -> Any:
    """gammaln(2 + z) for |z| ≤ 1/2."""
    series = [1 - np.euler_gamma, *(c / k for k, c in enumerate(_psi_series(2.0), 2))]
    return z * polynomial(series[::-1], z)


def _steps_down(x: Any) -> tuple[Any, Any]:
    """z and p such that gamma(x) = gamma(2 + z) p, for x from 1.5 up, and p = 1 below."""
    whole, product = np.rint(x), np.ones_like(x)
    for k in range(1, int(whole.max(initial=0)) - 1):
        product *= np.where(k < whole - 1, x - k, 1)
    return x - whole, product


def _sin_pi(x: Any) -> Any:
    whole = np.rint(x)
    return np.sin(np.pi * (x - whole)) * (1 - 2 * (whole % 2))


@_in_double
def gammaln(x: Any) -> Any:
    def moderate(x: Any) -> Any:
        z, product = _steps_down(x)
        below = np.where(x < 1.5, np.log1p(z), 0) + np.where(x <= 0.5, np.log(x), 0)
        return _near_two(z) + np.log(product) - below

    def large(x: Any) -> Any:
        return (x - 0.5) * (np.log(x) - 1) + (math.log(2 * math.pi) - 1) / 2 + stirling_rest(x)

    def positive(x: Any) -> Any:
        return _either(x, x < STIRLING_FROM, moderate, large)

    def reflected(x: Any) -> Any:
        return -np.log(abs(_sin_pi(x)) / np.pi) - np.log(-x) - positive(-x)

    return np.where(np.isinf(x), x, _either(x, x < 0, reflected, positive))


@_in_double
def gamma(x: Any) -> Any:
    def moderate(x: Any) -> Any:
        z, product = _steps_down(x)
        below = np.where(x < 1.5, 1 + z, 1) * np.where(x <= 0.5, x, 1)
        return np.exp(_near_two(z)) * product / below

    def positive(x: Any) -> Any:
        return _either(x, x < 172, moderate, lambda x: x * np.inf)

    def reflected(x: Any) -> Any:
        return np.where(x == np.rint(x), np.nan, np.pi / _sin_pi(x) / (-x * positive(-x)))

    return _either(x, x < 0, reflected, positive)
