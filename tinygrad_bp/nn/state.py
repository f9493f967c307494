"""Moves named numbers into and out of the Values that hold a model's or an optimizer's state."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tinygrad_bp.engine import Value, read
from tinygrad_bp.engine.intake import as_data
from tinygrad_bp.errors import CheckpointError, InputError


def arrays_of(values: Mapping[str, Value]) -> dict[str, Any]:
    """A copy of each Value's numbers, in C order."""
    return {name: np.array(read(value), order="C") for name, value in values.items()}


def conformed(state: Any, like: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """Copies of the entries of `state`, which must have the names and shapes of those in `like`."""
    if not isinstance(state, Mapping):
        raise InputError(f"The state must be a dict of arrays, but got {type(state).__name__}.")
    differences = []
    if missing := [name for name in like if name not in state]:
        differences.append(f"it lacks {listed(missing)}")
    if extra := [name for name in state if name not in like]:
        differences.append(f"it has {listed(extra)}, which the {owner} lacks")
    copies = {name: as_data(state[name], name, like[name].dtype) for name in like if name in state}
    reshaped = [
        f"{name} has shape {np.shape(data)} where the {owner} has {like[name].shape}"
        for name, data in copies.items()
        if np.shape(data) != like[name].shape
    ]
    if differences := differences + reshaped[:3]:
        raise CheckpointError(
            f"The saved state does not fit the {owner}: {'; '.join(differences)}. "
            f"Build the {owner} as it was built when it was saved."
        )
    return copies


def listed(names: Iterable[Any], most: int = 6) -> str:
    """The first few names, for a message."""
    shown = [repr(name) for name in names]
    return ", ".join(shown[:most]) + f" and {len(shown) - most} more" * (len(shown) > most)
