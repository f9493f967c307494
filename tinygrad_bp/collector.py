"""Keeps Python's cycle collector from searching a large graph over and over.

Graphs have no cycles, yet each full search visits every node, which can triple the time to build
one. Young objects are still searched, so the caller's own garbage doesn't pile up.
"""

import gc
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
_NEVER = 2**30


def without_full_searches(function: Callable[..., T], *args: Any) -> T:
    """`function(*args)`, with the collector's full searches put off until it returns."""
    thresholds = gc.get_threshold()
    if thresholds[2] == _NEVER:  # An outer call, or another thread, will set it back.
        return function(*args)
    try:
        gc.set_threshold(*thresholds[:2], _NEVER)
        return function(*args)
    finally:
        gc.set_threshold(*gc.get_threshold()[:2], thresholds[2])
