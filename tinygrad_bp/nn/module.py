"""The base of all layers and models."""

from collections.abc import Iterator
from typing import Any

from tinygrad_bp.engine import Value
from tinygrad_bp.engine.node import is_leaf, mark_scope, next_serial


class Module:
    """A model: define `forward`, and keep parameters and layers in attributes, lists or dicts."""

    def forward(self, *inputs: Any) -> Any:
        """Compute the output."""
        raise NotImplementedError(f"{type(self).__name__} needs a forward() method.")

    def __call__(self, *inputs: Any, **settings: Any) -> Any:
        start = next_serial()
        output = self.forward(*inputs, **settings)
        mark_scope(output, self, start)
        return output

    def named_parameters(self) -> dict[str, Value]:
        """Each parameter once, by its path, such as `layers.0.weight`."""
        return {path: x for path, x in _members(self, "", set()) if isinstance(x, Value)}

    def parameters(self) -> list[Value]:
        """Each parameter once."""
        return list(self.named_parameters().values())

    def zero_grad(self) -> None:
        """Forget the gradients of all parameters."""
        for parameter in self.parameters():
            parameter.zero_grad()


def _members(x: Any, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if id(x) in seen:
        return
    seen.add(id(x))
    if isinstance(x, Module) or (isinstance(x, Value) and is_leaf(x)):
        yield path, x
    items = (
        vars(x)
        if isinstance(x, Module)
        else dict(enumerate(x))
        if isinstance(x, list | tuple)
        else x
    )
    if isinstance(items, dict):
        for key, item in items.items():
            yield from _members(item, f"{path}.{key}" if path else str(key), seen)
