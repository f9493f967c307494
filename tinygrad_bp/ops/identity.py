"""Operations that change no number, only how the graph is joined."""

from typing import Any

import numpy as np

from tinygrad_bp.errors import GradientError
from tinygrad_bp.ops.op import Op, define


def _same(x: Any) -> Any:
    return x


def _as_data(x: Any) -> Any:
    return float(x) if type(x) is np.float64 else x


def _refuse(*_: Any) -> Any:
    raise GradientError(
        "backward() reached the result of a jit function, which keeps no graph. Call backward() "
        "inside the function, call it without jit, or use result.detach() as a constant."
    )


# A fresh node that passes the gradient on.
copy = define("copy", "elementwise", _same, lambda m, g, out, x: g, linear=True)
# The second operand's numbers, with the gradient going to the first: a Value at another time.
alias = define("alias", "elementwise", lambda x, data: data, lambda m, g, out, x, data: g,
               linear=True)  # fmt: skip
# A Value's `.data`.
detach = define("detach", "elementwise", _as_data)
# A leaf made from traced data, and a result made under `no_grad`.
leaf = define("leaf", "elementwise", _same)
unrecorded = define("unrecorded", "elementwise", _same)
# What a compiled function returns.
compiled = Op("compiled", "opaque", _same, (_refuse,))

IDENTITIES = frozenset({copy, alias, detach, leaf, unrecorded})
