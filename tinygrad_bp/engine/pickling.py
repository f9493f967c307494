"""Flattens a graph into lists for pickle and deepcopy, which would else recurse through it."""

from copy import copy, deepcopy
from operator import attrgetter, getitem
from typing import Any
from weakref import WeakValueDictionary

from tinygrad_bp.engine.node import (
    Node,
    Shared,
    call_of,
    computed_grad,
    is_leaf,
    make_node,
    output_of,
    snapshot,
)

# The batch of each inner node, by serial number. A batch lives as long as the memo of the pickle or
# copy that holds it, so results that are stored together share their nodes again when loaded.
_batches: "WeakValueDictionary[int, _Batch]" = WeakValueDictionary()


def reduce_node(node: Node) -> tuple[Any, ...]:
    """What `__reduce__` returns."""
    if is_leaf(node):
        state = snapshot(node), node._op, computed_grad(node), getattr(node, "_label", None)
        return _leaf, (type(node), *state, getattr(node, "__dict__", None))
    batch = _batches.get(node._serial) or _Batch(node)
    return getitem, (batch, batch.places[node])


def _leaf(kind: type[Node], data: Any, op: Any, grad: Any, label: Any, attributes: Any) -> Any:
    node = make_node(kind, data, op)
    node._grad, node._label = grad, label
    if attributes:
        vars(node).update(attributes)
    return node


class _Batch:
    """A result and those of its inner ancestors that are not stored yet. It loads as a list."""

    def __init__(self, root: Node) -> None:
        self.kind = type(root)
        self.inner, seen = [root], {root}
        self.outside: list[Node] = []  # Leaves, and the nodes of other batches.
        for node in self.inner:
            for operand in call_of(node)[0]:
                if isinstance(operand, self.kind) and operand not in seen:
                    seen.add(operand)
                    stored_apart = is_leaf(operand) or operand._serial in _batches
                    (self.outside if stored_apart else self.inner).append(operand)
        self.inner.sort(key=attrgetter("_serial"))
        self.places = {node: place for place, node in enumerate(self.outside + self.inner)}
        _batches.update((node._serial, self) for node in self.inner)

    def _entry(self, node: Node) -> tuple[Any, ...]:
        operands, saved, params = call_of(node)
        links = tuple(self.places.get(x) if isinstance(x, Node) else None for x in operands)
        assigned = snapshot(node) if isinstance(node._data, Shared) else None
        state = output_of(node), node._op, computed_grad(node), getattr(node, "_label", None)
        return *state, assigned, links, saved, None if node._call is None else params

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self.kind, self.outside, list(map(self._entry, self.inner)))

    def __deepcopy__(self, memo: dict[int, Any]) -> list[Any]:
        # The arrays in a graph are never written to, so the copy can use the same ones.
        return _rebuild(self.kind, deepcopy(self.outside, memo), map(self._entry, self.inner))


def _rebuild(kind: type[Node], outside: list[Node], entries: Any) -> list[Any]:
    nodes = list(outside)
    for data, op, grad, label, assigned, links, saved, params in entries:
        # The user may write to `assigned`, and a later node may have saved that same array.
        node = make_node(kind, data if assigned is None else Shared(copy(assigned), data), op)
        node._grad, node._label = grad, label
        operands = tuple(x if at is None else nodes[at] for at, x in zip(links, saved, strict=True))
        if params is None:
            node._call = None
            node._a, node._b = (*operands, None)[:2]
            node._x, node._y = (*saved, None)[:2]
        else:
            node._call = operands, saved, params
        nodes.append(node)
    return nodes
