"""A node of the recorded graph: what it stores, and how to walk back from it."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np

from tinygrad_bp.ops import Op

# (operands, their data when the op ran, static parameters)
Call = tuple[tuple[Any, ...], tuple[Any, ...], dict[str, Any]]
NO_CALL: Call = ((), (), {})
next_serial = count().__next__
new_object = object.__new__
_serial_of = attrgetter("_serial")


@dataclass(slots=True)
class Scope:
    """Marks a node as the result of one call that the user wrote.

    The call's other nodes are the ancestors whose serial number is above `start`. `owner` is the
    name of a function, a layer, or None for a note of the source `line`.
    """

    owner: Any
    start: int
    inner: "Scope | None"
    line: str = ""


class Node:
    """One result. Arrays that a node stores are never written to, and never given to the user."""

    # An op on plain floats keeps its operands in _a and _b and their values in _x and _y, and has
    # _call None: without tuples, a large scalar graph is half the size and twice as fast.
    __slots__ = (
        *("_data", "_grad", "_op", "_call", "_serial"),
        *("_a", "_b", "_x", "_y"),
        *("_label", "_scope", "__weakref__"),
    )
    tracked: ClassVar[bool] = False  # Whether gradients flow into this kind of node.
    _data: Any
    _grad: Any
    _op: Op | None
    _call: Call | None
    _serial: int
    _a: Any
    _b: Any
    _x: Any
    _y: Any
    _label: str | None  # This and _scope stay unset until needed.
    _scope: Scope | None


def make_node(kind: type[Node], data: Any, op: Op | None = None, call: Call = NO_CALL) -> Any:
    """A node that takes ownership of `data`."""
    node = new_object(kind)
    node._data, node._op, node._call = data, op, call
    node._grad, node._serial = None, next_serial()
    return node


class Shared:
    """Stands in a node's `_data` or `_grad` while someone else may write to the array."""

    __slots__ = ("array", "latest", "recorded")

    def __init__(self, array: Any, recorded: Any = None) -> None:
        self.array = array
        self.recorded = recorded  # An inner node's data as computed, which its rules need.
        self.latest = recorded  # The last snapshot, which serves again until the array changes.


class Resident(Shared):
    """An array that compiled code updates in place."""

    __slots__ = ()


class Blank(Shared):
    """The zeros that `.grad` lends before any gradient has been computed."""

    __slots__ = ()


def _references(shared: Shared) -> int:
    return sys.getrefcount(shared.array)


_UNSHARED = _references(Shared(np.empty(0)))


def still_held(shared: Shared) -> bool:
    """Whether anyone else has the array, or a view of it."""
    return _references(shared) > _UNSHARED


def snapshot(node: Node, slot: str = "_data") -> Any:
    """The slot's present content, safe to keep but not to write to."""
    content = getattr(node, slot)
    if not isinstance(content, Shared):
        return content
    if type(content.array) is not np.ndarray:
        return content.array
    if type(content) is Resident:
        return content.array.copy()
    returned = type(content) is Shared and not still_held(content)
    if returned and content.recorded is None:
        content.latest = content.array
    elif content.latest is None or not same_bits(content.latest, content.array):
        content.latest = content.array.copy()
    if returned and (content.recorded is None or content.recorded is content.latest):
        setattr(node, slot, content.latest)
    return content.latest


def same_bits(x: Any, y: Any) -> bool:
    """Whether two arrays of one shape and type are equal, taking NaN and -0.0 as they are."""
    bits = f"u{x.itemsize}" if x.itemsize in (1, 2, 4, 8) else f"V{x.itemsize}"
    return bool((x.view(bits) == y.view(bits)).all())


def peek(node: Node) -> Any:
    """The node's present data, for reading at once."""
    data = node._data
    return data.array if isinstance(data, Shared) else data


def output_of(node: Node) -> Any:
    """The node's data as it was computed; for a leaf, as it is now."""
    data = node._data
    if isinstance(data, Shared):
        return snapshot(node) if data.recorded is None else data.recorded
    return data


def computed_grad(node: Node) -> Any:
    """The node's gradient, or None if none has been computed or assigned."""
    if type(node._grad) is Blank and not node._grad.array.any():
        return None
    return snapshot(node, "_grad")


def call_of(node: Node) -> Call:
    """The operands that made this node, their data at that time, and the op's parameters."""
    if node._call is not None:
        return node._call
    if node._b is None:
        return (node._a,), (node._x,), {}
    return (node._a, node._b), (node._x, node._y), {}


def is_leaf(node: Node) -> bool:
    """Whether gradients stop, and add up, at this node."""
    return node._op is None or not node._op.rules


def scope_of(node: Node) -> Scope | None:
    """The outermost call that returned this node."""
    return getattr(node, "_scope", None)


def mark_scope(result: Any, owner: Any, start: int) -> None:
    """Note that `result` came from a call of `owner` that began at serial number `start`."""
    if isinstance(result, Node):
        if result._serial > start:
            result._scope = Scope(owner, start, getattr(result, "_scope", None))
    elif isinstance(result, (tuple, list)):
        for item in result:
            mark_scope(item, owner, start)


def ancestors(roots: Iterable[Any], kind: type[Node], since: int = -1) -> list[Any]:
    """The roots and all that led to them through nodes of this kind, latest first."""
    found = [root for root in dict.fromkeys(roots) if root._serial > since]
    seen = set(found)
    for node in found:
        call = node._call
        for operand in (node._a, node._b) if call is None else call[0]:
            if isinstance(operand, kind) and operand not in seen and operand._serial > since:
                seen.add(operand)
                found.append(operand)
    found.sort(key=_serial_of, reverse=True)
    return found
