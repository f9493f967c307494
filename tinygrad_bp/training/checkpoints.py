"""Checkpoints as safetensors files. docs/checkpoints.md defines the format."""

import hashlib
import json
import os
import secrets
from pathlib import Path
from typing import Any

from tinygrad_bp.engine import current_mode, refusal
from tinygrad_bp.errors import CheckpointError, InputError
from tinygrad_bp.nn import Module
from tinygrad_bp.nn.state import conformed
from tinygrad_bp.optim import Optimizer
from tinygrad_bp.training.interrupts import deferred_interrupt

FORMAT = "tinygrad_bp"
VERSION = 1


def save(path: str | os.PathLike[str], model: Module, optimizer: Optimizer | None = None) -> None:
    """Write the model's parameters and random state, and the optimizer's state, to one file.

    The file is replaced in one step: whatever happens meanwhile, it is the old one or the new one.

    >>> import tempfile
    >>> model, copy = nn.Linear(2, 1, rng=0), nn.Linear(2, 1, rng=1)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     bp.save(f"{folder}/run.safetensors", model)
    ...     bp.load(f"{folder}/run.safetensors", copy)
    >>> np.array_equal(model.weight.data, copy.weight.data)
    True
    """
    _check_arguments("save", path, model, optimizer)
    tensors = {f"model/{name}": array for name, array in model.state_dict().items()}
    metadata = {"format": FORMAT, "version": str(VERSION)}
    if optimizer is not None:
        state = optimizer.state_dict(_parameter_names(model, optimizer))
        tensors |= {f"optimizer/{name}": array for name, array in state.items()}
        metadata["optimizer"] = type(optimizer).__name__
    metadata["sha256"] = _checksum(tensors, metadata)
    _replace(Path(os.path.realpath(path)), tensors, metadata)


def load(path: str | os.PathLike[str], model: Module, optimizer: Optimizer | None = None) -> None:
    """Put what `save` wrote into a model, and an optimizer, built as the saved ones were.

    No code from the file runs. If it is damaged or doesn't fit, `CheckpointError` says how, and
    nothing changes. See `save` for an example.
    """
    _check_arguments("load", path, model, optimizer)
    tensors, metadata = _read(Path(path))
    values, state = model.named_state(), _part(tensors, "model/")
    for name, value in values.items():
        if name in state and state[name].dtype != value.dtype:
            raise CheckpointError(
                f"{path} holds {name} as {state[name].dtype}, but the model has {value.dtype}. "
                f"Build the model with dtype=np.{state[name].dtype}."
            )
    if optimizer is not None and metadata.get("optimizer") != type(optimizer).__name__:
        held = (
            f"the state of {metadata['optimizer']}" if "optimizer" in metadata else "no optimizer"
        )
        raise CheckpointError(
            f"{path} holds {held}, but got {type(optimizer).__name__}. To load only the model, "
            "leave the optimizer out."
        )
    with deferred_interrupt():
        if optimizer is not None:
            conformed(state, values, "model")  # A misfit must show before the optimizer changes.
            names = _parameter_names(model, optimizer)
            optimizer.load_state_dict(_part(tensors, "optimizer/"), names)
        model.load_state_dict(state)


def _check_arguments(name: str, path: Any, model: Any, optimizer: Any) -> None:
    if current_mode().tracing:
        raise refusal(f"{name} a checkpoint", f"Call bp.{name} outside the function.")
    if not (
        isinstance(path, str | os.PathLike)
        and isinstance(model, Module)
        and isinstance(optimizer, Optimizer | None)
    ):
        given = ", ".join(type(x).__name__ for x in (path, model, optimizer) if x is not None)
        raise InputError(
            f"bp.{name} takes a path, an nn.Module and perhaps an optimizer, but got ({given})."
        )


def _parameter_names(model: Module, optimizer: Optimizer) -> list[str]:
    names = {value: name for name, value in model.named_state().items()}
    if strangers := sum(parameter not in names for parameter in optimizer.parameters):
        raise InputError(
            f"The optimizer has {strangers} parameters that are not in the model, and so have no "
            "name. Make the optimizer from this model's parameters()."
        )
    return [names[parameter] for parameter in optimizer.parameters]


def _part(tensors: dict[str, Any], prefix: str) -> dict[str, Any]:
    return {name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)}


def _checksum(tensors: dict[str, Any], metadata: dict[str, str]) -> str:
    """Covers all that the file says. safetensors itself doesn't notice a changed data byte."""
    layout = {name: [x.dtype.name, x.shape] for name, x in tensors.items()}
    digest = hashlib.sha256(json.dumps([metadata, layout], sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].astype(tensors[name].dtype.newbyteorder("<"), copy=False))
    return digest.hexdigest()


def _replace(path: Path, tensors: dict[str, Any], metadata: dict[str, str]) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: the folder {path.parent} does not exist.")
    if path.exists() and not path.is_file():
        kind = IsADirectoryError if path.is_dir() else OSError
        raise kind(f"Cannot save over {path}, which is not a plain file. Give a file's name.")
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    partial.touch(exist_ok=False)
    try:
        permissions = (path if path.exists() else partial).stat().st_mode
        save_file(tensors, partial, metadata)
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.chmod(permissions)
        partial.replace(path)
    except SafetensorError as error:
        raise OSError(f"Cannot save {path}, which stays as it was: {error}") from None
    finally:
        partial.unlink(missing_ok=True)


def _read(path: Path) -> tuple[dict[str, Any], dict[str, str]]:
    from safetensors import SafetensorError, safe_open

    path.open("rb").close()  # For a missing or unreadable file, Python's errors are the clearer.
    try:
        with safe_open(path, framework="np") as file:
            metadata = dict(file.metadata() or {})
            _check_version(path, metadata)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, TypeError, AttributeError) as error:  # The last two: an odd dtype.
        raise CheckpointError(
            f"{path} is truncated, damaged or not a checkpoint: {error}"
        ) from None
    if metadata.pop("sha256", None) != _checksum(tensors, metadata):
        raise CheckpointError(f"{path} is damaged: it has changed since its checksum was written.")
    return tensors, metadata


def _check_version(path: Path, metadata: dict[str, str]) -> None:
    if metadata.get("format") != FORMAT:
        raise CheckpointError(
            f"{path} was not written by bp.save. For plain named arrays, use "
            "model.load_state_dict(safetensors.numpy.load_file(path))."
        )
    if metadata.get("version") != str(VERSION):
        raise CheckpointError(
            f"{path} has format version {metadata.get('version')}, but this tinygrad_bp reads "
            f"version {VERSION}. If a newer one wrote the file, upgrade."
        )
