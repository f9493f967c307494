"""Import time and memory. Each is measured in a new process."""

import statistics
import subprocess
import sys

_IMPORT = "import time; t = time.perf_counter(); import {}; print(time.perf_counter() - t)"
_PEAK = """
import resource
from benchmarks.sides import ours
from benchmarks.workloads import XOR
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
"""
_NODE = """
import tracemalloc
from tinygrad_bp import Value
tracemalloc.start()
y = Value(1.0)
for _ in range(100_000):
    y = y * 1.0000001
y.backward()
print(tracemalloc.get_traced_memory()[0] / 100_000)
"""
_GROWTH = """
step = ours.train(XOR, {!r}).run
for _ in range(1000): step()
before = peak()
for _ in range(100_000): step()
print(peak() - before)
"""


def _number(code):
    return float(subprocess.check_output([sys.executable, "-c", code]))


def lines():
    """The rows of a table with the columns: what, measured, limit."""
    pairs = [[_number(_IMPORT.format(x)) for x in ("numpy", "tinygrad_bp")] for _ in range(15)]
    numpy, ours = map(statistics.median, zip(*pairs, strict=True))
    yield "import", f"{ours * 1e3:.0f} ms, {ours / numpy:.2f}× NumPy's", "1.5×"
    yield "a scalar node with its gradient", f"{_number(_NODE):.0f} bytes", "250 bytes"
    for mode in ("eager", "jit"):
        growth = _number(_PEAK + _GROWTH.format(mode))
        yield f"peak memory added by 100,000 {mode} steps", f"{growth / 1024:.0f} KiB", "none"
