"""Checks of the settings and inputs that layers, losses and optimizers are given."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from tinygrad_bp.engine import Traced, Value, apply
from tinygrad_bp.errors import InputError, RangeError
from tinygrad_bp.functions.dispatch import array_of
from tinygrad_bp.ops import constant


def whole(x: Any, name: str, least: int = 1) -> int:
    """A setting that counts something."""
    if not isinstance(x, Integral) or isinstance(x, bool):
        raise InputError(f"{name} must be an integer, but got {x!r:.60}.")
    if int(x) < least:
        raise RangeError(f"{name} must be at least {least}, but got {x}.")
    return int(x)


def pair(x: Any, name: str, least: int = 1) -> tuple[int, int]:
    """A setting for height and width, given once or for each."""
    both = x if isinstance(x, tuple | list) and len(x) == 2 else (x, x)
    return whole(both[0], name, least), whole(both[1], name, least)


def number(x: Any, name: str, low: float = 0, below: float = math.inf) -> Any:
    """A finite setting from `low` up to, but not including, `below`, as a Python float."""
    if type(x) is Traced:
        return apply(constant.checked, x, low=low, high=math.nextafter(below, 0), what=name).item()
    if isinstance(x, np.ndarray) and not x.ndim:
        x = x.item()
    if not isinstance(x, Real):
        raise InputError(f"{name} must be a number, but got {x!r:.60}.")
    if not (low <= float(x) < below and math.isfinite(x)):
        limits = [f"at least {low}"] * (low > -math.inf)
        limits.append("finite" if below == math.inf else f"less than {below}")
        raise RangeError(f"{name} must be {' and '.join(limits)}, but got {x}.")
    return float(x)


def has_bias(bias: Any) -> bool:
    """The `bias` setting. An activation or a dtype given in its place would pass for True."""
    if not isinstance(bias, Integral | np.bool_ | None):
        raise InputError(
            f"bias must be True or False, but got {bias!r:.60}. Give a dtype by name, and an "
            "activation as the next layer of a Sequential."
        )
    return bool(bias)


def float_dtype(dtype: Any) -> Any:
    """The type of a layer's parameters."""
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise InputError(f"dtype must be np.float32 or np.float64, but got {np.dtype(dtype)}.")
    return np.dtype(dtype)


def typed(x: Any, dtype: Any, user: str) -> Any:
    """`x` as a node or as NumPy data of this type."""
    if type(x) in (Value, np.ndarray) and x.dtype is dtype:
        return x
    x = array_of(x, user)
    return x if x.dtype == dtype else x.astype(dtype)


def indices(x: Any, count: int, what: str) -> Any:
    """Integers, booleans or whole floats as integers, checked on every call to be below `count`."""
    kind = x.dtype.kind
    x = x.astype(np.intp) if kind == "b" else x
    x = apply(constant.checked, x, low=0, high=count - 1, what=what)
    if kind == "f":
        what += " must be whole numbers, so the fractional part"
        apply(constant.checked, x - np.floor(x), low=0, high=0, what=what)
        return x.astype(np.intp)
    return x
