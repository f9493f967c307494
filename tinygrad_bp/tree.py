"""Nested lists, tuples and dicts, taken apart into leaves and put together again."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

# None for a leaf, else (container type, dict keys, the children's structures).
Structure = tuple[Any, tuple[Any, ...], tuple[Any, ...]] | None


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves in order, and the structure that `unflatten` needs.

    >>> leaves, structure = flatten({"w": 1, "rest": [2, 3]})
    >>> unflatten(structure, [10 * leaf for leaf in leaves])
    {'w': 10, 'rest': [20, 30]}
    """
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """The inverse of `flatten`."""
    return _put_together(structure, iter(leaves))


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same structure with `function` applied to each leaf."""
    leaves, structure = flatten(tree)
    return unflatten(structure, map(function, leaves))


def leaves_like(structure: Structure, tree: Any) -> list[Any]:
    """The parts of `tree` that stand where `structure` has leaves. Dicts are matched by key."""
    if structure is None:
        return [tree]
    kind, keys, children = structure
    is_dict = issubclass(kind, dict)
    if is_dict and isinstance(tree, dict) and set(tree) == set(keys):
        tree = [tree[key] for key in keys]
    elif is_dict or not isinstance(tree, list | tuple) or len(tree) != len(children):
        wanted = f"the keys {list(keys)}" if is_dict else f"{len(children)} items"
        raise ValueError(f"expected a {kind.__name__} with {wanted}, got {tree!r:.80}")
    return [leaf for pair in zip(children, tree, strict=True) for leaf in leaves_like(*pair)]


def _take_apart(tree: Any, leaves: list[Any]) -> Structure:
    if isinstance(tree, dict):
        return type(tree), tuple(tree), tuple(_take_apart(item, leaves) for item in tree.values())
    if isinstance(tree, (list, tuple)):
        return type(tree), (), tuple(_take_apart(item, leaves) for item in tree)
    leaves.append(tree)
    return None


def _put_together(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [_put_together(child, leaves) for child in children]
    if issubclass(kind, dict):
        mapping = kind()
        mapping.update(zip(keys, items, strict=True))
        return mapping
    return kind(*items) if hasattr(kind, "_fields") else kind(items)
