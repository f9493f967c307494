"""Operations whose result has no gradient: comparisons, rounding, positions and checks."""

import operator
from typing import Any

import numpy as np

from tinygrad_bp.errors import NeedsMasks, RangeError
from tinygrad_bp.ops.elementwise import cast, elementwise
from tinygrad_bp.ops.op import define

less = elementwise(np.less, operator.lt, symbol="<")
less_equal = elementwise(np.less_equal, operator.le, symbol="<=")
greater = elementwise(np.greater, operator.gt, symbol=">")
greater_equal = elementwise(np.greater_equal, operator.ge, symbol=">=")
equal = elementwise(np.equal, operator.eq, symbol="==")
not_equal = elementwise(np.not_equal, operator.ne, symbol="!=")
logical_not = elementwise(np.logical_not, operator.not_)
logical_and = elementwise(np.logical_and, lambda x, y: bool(x and y))
logical_or = elementwise(np.logical_or, lambda x, y: bool(x or y))
logical_xor = elementwise(np.logical_xor, None)
bitwise_and = elementwise(np.bitwise_and, None, symbol="&")
bitwise_or = elementwise(np.bitwise_or, None, symbol="|")
bitwise_xor = elementwise(np.bitwise_xor, None, symbol="^")
invert = elementwise(np.invert, None, symbol="~")
isnan = elementwise(np.isnan, None)
isinf = elementwise(np.isinf, None)
isfinite = elementwise(np.isfinite, None)
signbit = elementwise(np.signbit, None)
sign = elementwise(np.sign, None)
floor = elementwise(np.floor, None)
ceil = elementwise(np.ceil, None)
trunc = elementwise(np.trunc, None)
rint = elementwise(np.rint, None)
floor_divide = elementwise(np.floor_divide, None, symbol="//")
# A cast to an integer or boolean type.
discretize = define("discretize", "elementwise", cast.forward)

argmax = define("argmax", "axis", np.argmax)
argmin = define("argmin", "axis", np.argmin)
argsort = define("argsort", "axis", np.argsort)
any_ = define("any", "axis", np.logical_or.reduce)


def _checked(x: Any, low: float, high: float, what: str | None) -> Any:
    x = np.asarray(x)
    # argmin and argmax start three times as fast as min and max, and find a NaN too.
    if x.size and not (x.flat[x.argmin()] >= low and x.flat[x.argmax()] <= high):
        if what is None:
            raise NeedsMasks
        position = np.argwhere(~((x >= low) & (x <= high)))[0]
        place = f" at position {', '.join(map(str, position))}" if x.ndim else ""
        raise RangeError(f"{what} must be from {low} to {high}, but got {x[*position]}{place}.")
    return x


# Returns its operand. A trace keeps every check, even one whose result is not used.
checked = define("checked", "elementwise", _checked)


def _uniform(seed: Any, draw: Any, shape: tuple[int, ...]) -> Any:
    return np.random.default_rng([int(seed), int(draw)]).random(shape, np.float32)


# Random numbers as a pure function of a seed and a counter, so that they can be traced and saved.
uniform = define("uniform", "opaque", _uniform)
