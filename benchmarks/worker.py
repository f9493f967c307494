"""What runs inside each side's process."""

import gc
import importlib
import statistics
import sys
import time

import numpy as np

_SECONDS = 0.25
_case = None


def _set_up(function, args):
    global _case
    sys.setrecursionlimit(100_000)  # For micrograd's sort.
    module, name = function.split(".")
    _case = getattr(importlib.import_module(f"benchmarks.sides.{module}"), name)(*args)
    gc.collect()


def _numbers():
    return _case.check and np.asarray(_case.check(), float)


def _seconds(count):
    run, began = _case.run, time.perf_counter()
    for _ in range(count):
        run()
    return (time.perf_counter() - began) / count


def prepare(function, args):
    """Set up a case, and return the numbers of its check."""
    _set_up(function, args)
    return _numbers()


def measure():
    """The median seconds per step of the prepared case."""
    count = max(1, int(_SECONDS / 8 / max(_seconds(1), 1e-6)))
    count = max(1, int(_SECONDS / 8 / _seconds(count))) if count > 1 else 1
    times, deadline = [], time.perf_counter() + _SECONDS
    while not times or time.perf_counter() < deadline:
        times.append(_seconds(count))
    return statistics.median(times) / _case.calls


def first_call(function, args):
    """The seconds of a new case's first run, and then the numbers of its check."""
    _set_up(function, args)
    return _seconds(1), _numbers()
