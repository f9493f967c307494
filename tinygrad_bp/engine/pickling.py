"""Flattens a graph into a list for pickle and deepcopy, which would else recurse through it."""

from typing import Any, NamedTuple

from tinygrad_bp.engine.node import (
    NO_CALL,
    Node,
    Shared,
    ancestors,
    call_of,
    computed_grad,
    is_leaf,
    next_serial,
    output_of,
    peek,
    snapshot,
)


class _Earlier(NamedTuple):
    position: int


def reduce_node(root: Node) -> tuple[Any, ...]:
    """What `__reduce__` returns. Leaves stay objects, so graphs stored together share them."""
    nodes = [root] if is_leaf(root) else ancestors([root], type(root))[::-1]
    places = {node: _Earlier(position) for position, node in enumerate(nodes)}
    entries: list[Any] = []
    for node in nodes:
        if node is not root and is_leaf(node):
            entries.append(node)
            continue
        operands, saved, params = NO_CALL if is_leaf(node) else call_of(node)
        links = [places.get(x) if isinstance(x, Node) else None for x in operands]
        data = snapshot(node)
        if not is_leaf(node) and peek(node) is not output_of(node):
            data = Shared(data, output_of(node))
        label = getattr(node, "_label", None)
        entries.append((data, computed_grad(node), label, node._op, links, saved, params))
    return _rebuild, (type(root), entries)


def _rebuild(kind: type[Node], entries: list[Any]) -> Node:
    nodes: list[Node] = []
    for entry in entries:
        node = entry
        if not isinstance(entry, Node):
            node = object.__new__(kind)
            node._data, node._grad, node._label, node._op, links, saved, params = entry
            pairs = zip(links, saved, strict=True)
            node._call = tuple(nodes[at.position] if at else x for at, x in pairs), saved, params
            node._serial = next_serial()
        nodes.append(node)
    return nodes[-1]
