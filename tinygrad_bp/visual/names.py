"""What to call Values, layers and constant arrays."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np

from tinygrad_bp.engine import Value
from tinygrad_bp.errors import InputError
from tinygrad_bp.nn import Module
from tinygrad_bp.visual.text import number, printable, tensor

# `locals()` may hold whole data sets, so only short containers are searched, and not deeply.
_LONGEST_CONTAINER, _DEEPEST_CONTAINER, _MOST_VARIABLES = 1000, 3, 200_000


class Names:
    """A label comes first, then the path in a model, then a variable's name."""

    def __init__(self, variables: Mapping[str, Any] | None, called: Iterable[Module]) -> None:
        if variables is not None and not isinstance(variables, Mapping):
            raise InputError("names must map names to Values, as in names=locals().")
        self.values: dict[Any, str] = {}
        self._arrays: list[tuple[str, Any]] = []
        self._parameters: dict[int, dict[Any, str]] = {}
        self._modules: dict[int, tuple[str, Module]] = {}
        self._read(variables or {})

        self.models = list({id(model): model for model in called}.values())
        self.paths: dict[Any, str] = {}
        # A layer that was also called on its own still takes its names from its model.
        owners, claimed = set(), set[Any]()
        for model in sorted(self.models, key=lambda model: -len(self.parameters_of(model))):
            if not claimed.issuperset(self.parameters_of(model)):
                claimed.update(self.parameters_of(model))
                owners.add(id(model))
        seen: Counter[str] = Counter()
        for model in (model for model in self.models if id(model) in owners):
            kind = type(model).__name__
            seen[kind] += 1
            prefix = self._modules.get(id(model), (f"{kind}{seen[kind]}",))[0]
            self._claim(model, f"{prefix}." if len(owners) > 1 else "")
        for name, module in self._modules.values():
            self._claim(module, f"{name}.")

    def _read(self, variables: Mapping[str, Any]) -> None:
        # Names such as `_3` and `Out` are a notebook's record of earlier cells.
        level = [(str(k), x) for k, x in variables.items() if str(k)[:1] != "_" and k != "Out"]
        self._arrays = [
            (k, x) for k, x in level if type(x) is np.ndarray and x.dtype.kind in "fiub"
        ]
        for _ in range(_DEEPEST_CONTAINER + 1):
            for name, x in level:
                if isinstance(x, Value):
                    self.values.setdefault(x, name)
                elif isinstance(x, Module):
                    self._modules.setdefault(id(x), (name, x))
            members = ((f"{name}[{key!r}]", item) for name, x in level for key, item in _items(x))
            level = list(islice(members, _MOST_VARIABLES))

    def _claim(self, model: Module, prefix: str) -> None:
        for parameter, path in self.parameters_of(model).items():
            self.paths.setdefault(parameter, prefix + path)

    def parameters_of(self, module: Module) -> dict[Any, str]:
        """Each parameter's path within this module."""
        if id(module) not in self._parameters:
            self._parameters[id(module)] = {x: k for k, x in module.named_parameters().items()}
        return self._parameters[id(module)]

    def of(self, node: Any) -> str:
        """The name of a Value; empty if it has none."""
        label = node.label
        name = label if label not in (None, "") else self.paths.get(node) or self.values.get(node)
        return "" if name is None else printable(name)

    def of_module(self, module: Module) -> str:
        """A layer's path in its model, or its variable's name; empty if it has neither."""
        for parameter, inside in self.parameters_of(module).items():
            path = self.paths.get(parameter, "")
            if path.endswith(f".{inside}"):
                return printable(path.removesuffix(f".{inside}"))
        return printable(self._modules.get(id(module), ("",))[0])

    def of_array(self, data: Any) -> str:
        """The one variable that holds these numbers. The graph keeps a copy, not the array."""
        if not np.ndim(data):
            return ""
        shape = np.squeeze(data).shape
        matches = {
            id(array): name
            for name, array in reversed(self._arrays)
            if array.squeeze().shape == shape
            and (array.dtype == bool) == (data.dtype == bool)
            and np.array_equal(array.squeeze().astype(data.dtype), data.squeeze(), equal_nan=True)
        }
        return printable(*matches.values()) if len(matches) == 1 else ""

    def of_constant(self, data: Any, digits: int) -> str:
        """A constant as it stands in a formula: its name, its numbers, or else its shape."""
        if not np.ndim(data):
            return number(data, digits)
        if name := self.of_array(data):
            return name
        if 0 < data.size <= 4:
            return tensor(data.squeeze(), digits)
        return f"{'mask' if data.dtype == bool else 'array'}[{'×'.join(map(str, data.shape))}]"


def _items(x: Any) -> Iterable[tuple[Any, Any]]:
    searchable = isinstance(x, list | tuple | dict) or (
        type(x) is np.ndarray and x.dtype == object and x.ndim
    )
    if not searchable or len(x) > _LONGEST_CONTAINER:
        return ()
    return x.items() if isinstance(x, dict) else enumerate(x)
