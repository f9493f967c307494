"""`Value`, the recording of operations, and the backward sweep."""

from tinygrad_bp.engine.modes import current_mode, no_grad, refusal, switched, trace_lines
from tinygrad_bp.engine.node import Node, make_node
from tinygrad_bp.engine.protocol import FUNCTIONS, varies
from tinygrad_bp.engine.storage import read, write
from tinygrad_bp.engine.traced import Traced
from tinygrad_bp.engine.value import (
    NODES,
    Value,
    apply,
    as_operand,
    binary,
    recorded_sweep,
    require_no_nan,
    unary,
    value_from,
)

__all__ = [
    "FUNCTIONS",
    "NODES",
    "Node",
    "Traced",
    "Value",
    "apply",
    "as_operand",
    "binary",
    "current_mode",
    "make_node",
    "no_grad",
    "read",
    "recorded_sweep",
    "refusal",
    "require_no_nan",
    "switched",
    "trace_lines",
    "unary",
    "value_from",
    "varies",
    "write",
]
