"""NumPy's elementwise functions."""

from typing import Any

import numpy as np

from tinygrad_bp.engine import FUNCTIONS, apply, binary, unary
from tinygrad_bp.engine.intake import float_type
from tinygrad_bp.errors import InputError
from tinygrad_bp.functions.dispatch import array_of, concrete, implements
from tinygrad_bp.ops import REGISTRY, constant, elementwise, identity

for _op in REGISTRY.values():
    if isinstance(_op.forward, np.ufunc) and _op.kind == "elementwise":
        FUNCTIONS[_op.forward] = (unary if _op.forward.nin == 1 else binary)(_op)
FUNCTIONS[np.power] = binary(elementwise.power)


@implements(np.copy, np.positive, np.conjugate)
def copy(a: Any, order: str = "K") -> Any:
    return apply(identity.copy, a)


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


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return np.nonzero(concrete(condition, "where"))
    condition = array_of(condition, "where")
    return apply(elementwise.where, condition if condition.dtype == bool else condition != 0, x, y)


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = a if low is None else apply(elementwise.maximum, a, low)
    return a if high is None else apply(elementwise.minimum, a, high)
