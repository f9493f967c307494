"""Lets compiled code use the arrays of Values where they lie, without copying them each call."""

from typing import Any

import numpy as np

from tinygrad_bp.compiler.executable import Executable, aligned
from tinygrad_bp.engine.node import Node, Resident, Shared, is_leaf, output_of, snapshot


def attach(executable: Executable, port: int, value: Node, slot: str, previous: Any) -> Any:
    """Bind a port to a Value's array, and return what the slot holds for as long as that lasts.

    An array that will be written is first replaced by a resident copy, which no graph has saved
    and no user holds. `previous` is this Value's last one, if any, to use again.
    """
    like, written = executable.program.ports[port].like, executable.program.ports[port].written
    content = getattr(value, slot)
    array = content.array if isinstance(content, Shared) else content
    fits = array is not None and array.flags.c_contiguous
    if not fits or (written and type(content) is not Resident):
        recorded = output_of(value) if slot == "_data" and not is_leaf(value) else None
        reusable = type(previous) is Resident and previous is not content
        content = previous if reusable else Resident(aligned(like.shape, like.dtype))
        content.array[...], content.recorded = 0 if array is None else array, recorded
        setattr(value, slot, content)
        array = content.array
    if executable.arrays[port] is not array:
        executable.bind(port, array)
    return content


def scalar_in(value: Node, slot: str) -> float:
    """A scalar Value's data or gradient, in whatever form it is held."""
    content = snapshot(value, slot)
    return 0.0 if content is None else float(content)


def contiguous(array: Any) -> Any:
    """The array itself if native code can read it in place, and otherwise a copy."""
    return np.require(array, requirements=["C", "A"])
