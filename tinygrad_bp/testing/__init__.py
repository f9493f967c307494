"""Property tests for operations, on Hypothesis: `check_op`, and the strategies behind it."""

from importlib.util import find_spec

if find_spec("hypothesis") is None:
    raise ImportError(
        'tinygrad_bp.testing needs Hypothesis, from the [testing] extra: pip install ".[testing]" '
        "in a clone of the project."
    )

from tinygrad_bp.testing.graphs import Expression, expressions
from tinygrad_bp.testing.harness import check_at, check_op
from tinygrad_bp.testing.strategies import arrays, broadcastable_shapes, shapes, values

__all__ = [
    "Expression",
    "arrays",
    "broadcastable_shapes",
    "check_at",
    "check_op",
    "expressions",
    "shapes",
    "values",
]
