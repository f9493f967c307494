"""How closely a claimed number must match, judging by the digits that it was written with."""

from decimal import Decimal
from typing import Any

import numpy as np

_SAMPLE = 256  # Elements enough to show how an array was rounded.


def _digits(x: Any) -> tuple[int, int] | None:
    """The most decimals and significant digits in any element, or None if they are not rounded."""
    numbers = x[np.isfinite(x) & (x != 0)]
    decimals = significant = 0
    for number in numbers[:: max(1, numbers.size // _SAMPLE)]:
        # Fourteen digits forgive the last bits of a rounded number that was then scaled.
        text = f"{number:.14g}" if x.dtype == float else str(number)
        _, digits, exponent = Decimal(text).normalize().as_tuple()
        decimals, significant = max(decimals, -int(exponent)), max(significant, len(digits))
    return (decimals, significant) if significant <= 11 else None


def roundings(claims: list[Any]) -> list[Any]:
    """For each claim, how far each element may be from the number that it was rounded from.

    >>> np.array(roundings([np.array(0.1332), np.array(6.0), np.array(np.pi)]))
    array([9.9e-05, 5.0e-05, 0.0e+00])
    """
    found = [_digits(claim) for claim in claims]
    # 0.5 and 0 don't show their precision. Take it from the other claims, or as two digits.
    usual = min((digits[0] for digits in found if digits and digits[1] > 1), default=None)
    return [
        np.zeros(claim.shape) if digits is None else _rounding(claim, *digits, usual)
        for claim, digits in zip(claims, found, strict=True)
    ]


def _rounding(claim: Any, decimals: int, significant: int, usual: int | None) -> Any:
    if not significant and not usual:
        return np.zeros(claim.shape)
    if significant < 2 and decimals < 2:
        decimals = max(decimals + 1, usual or 0)
    unit = np.full(claim.shape, 10.0**-decimals)
    if significant > 2 or (significant == 2 and decimals):
        size = np.where(np.isfinite(claim), abs(claim.astype(float)), 0)
        with np.errstate(divide="ignore"):
            unit = np.maximum(unit, 10.0 ** (np.floor(np.log10(size)) - significant + 1))
    # With three digits or more, the last may have been cut off. A whole unit is still an error.
    return unit * (0.99 if significant > 2 else 0.5)
