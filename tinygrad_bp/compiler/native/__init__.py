"""The passes from a program to machine code: lower, fuse, describe, place, and emit."""

from tinygrad_bp.compiler.native.runner import NativeExecutable

__all__ = ["NativeExecutable"]
