"""`jit`: traces a function, optimises the trace, and runs it as native code or NumPy source."""

from tinygrad_bp.compiler.function import jit

__all__ = ["jit"]
