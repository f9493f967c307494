"""Backpropagation by hand, in plain NumPy that shares no code with the engine.

`textbook` is the chain rule for a sigmoid network of any depth. `xor` and `walkthrough` are two
published tutorials, each with its procedure exactly as published, slips included.
"""

from tinygrad_bp.tutorials import textbook, walkthrough, xor

__all__ = ["textbook", "walkthrough", "xor"]
