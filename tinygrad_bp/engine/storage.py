"""A Value's data, gradient and label. Users get copies, so the graph never sees a change."""

import copy
from typing import Any

import numpy as np
from numpy import ndarray

from tinygrad_bp.engine.intake import as_data, stored
from tinygrad_bp.engine.modes import current_mode, refusal
from tinygrad_bp.engine.node import (
    Blank,
    Node,
    Shared,
    computed_grad,
    is_leaf,
    output_of,
    peek,
    snapshot,
)
from tinygrad_bp.engine.pickling import reduce_node
from tinygrad_bp.engine.protocol import FUNCTIONS, ArrayLike, Operator, varies
from tinygrad_bp.engine.traced import Traced
from tinygrad_bp.errors import GradientError, InputError, ShapeError
from tinygrad_bp.ops import identity


def read(value: Node, slot: str = "_data") -> Any:
    """A Value's data or gradient, not to be written to. Traced under `jit`."""
    mode = current_mode()
    if not mode.plain and mode.tracing:
        if slot == "_data" and mode.mapped and value._serial in mode.mapped:
            return FUNCTIONS["detach"](value)
        if mode.trace:
            return mode.trace.read(value, slot)
    content = getattr(value, slot)
    if type(content) is ndarray or type(content) is float:
        return content
    content = snapshot(value, slot)
    return stored(np.zeros_like(peek(value))) if content is None else content


def write(value: Node, slot: str, content: Any) -> None:
    """Replace a Value's data or gradient with `content`, which nobody will write to."""
    mode = current_mode()
    if not mode.plain and mode.tracing:
        if mode.mapped and any(
            isinstance(x, Node) and x._serial in mode.mapped for x in (value, content)
        ):
            raise refusal("assign mapped data to a Value", "Return it from the function.")
        if mode.trace:
            return mode.trace.write(value, slot, content)  # type: ignore[no-any-return]
    if type(content) is not ndarray or not content.ndim:
        content = stored(content)
    if value._op and slot == "_data" and not is_leaf(value):
        content = Shared(np.array(content) if np.ndim(content) else content, output_of(value))
    setattr(value, slot, content)


def _shown(x: Any, name: str) -> str:
    return np.array2string(x, separator=", ", prefix=f"Value({name}=") if np.ndim(x) else str(x)


class Stored(ArrayLike):
    """The part of `Value` that users read and assign."""

    __slots__ = ()

    @property
    def label(self) -> str | None:
        """The name shown in pictures and reports."""
        return getattr(self, "_label", None)

    @label.setter
    def label(self, label: str | None) -> None:
        if not isinstance(label, str | None):
            raise InputError(f"A label must be text, not {type(label).__name__}. Use str(label).")
        self._label = label

    @property
    def data(self) -> Any:
        """The numbers. Changing them affects later operations, never recorded ones."""
        return self._lend("_data")

    @data.setter
    def data(self, data: Any) -> None:
        self._assign("_data", data)

    @property
    def grad(self) -> Any:
        """The gradient: summed over `backward()` calls for a leaf, the latest for other nodes."""
        return self._lend("_grad")

    @grad.setter
    def grad(self, grad: Any) -> None:
        if type(grad) is float is type(self._data) and current_mode().plain:
            self._grad = grad
        elif grad is None:
            self.zero_grad()
        else:
            self._assign("_grad", grad)

    def _lend(self, slot: str) -> Any:
        if not current_mode().plain and varies(self):
            return read(self, slot)
        content = getattr(self, slot)
        if type(content) is float:
            return content
        if type(content) in (Shared, Blank):
            return content.array
        data = read(self, slot)
        if type(data) is not np.ndarray:
            return data
        recorded = output_of(self) if slot == "_data" and not is_leaf(self) else None
        shared = (Blank if content is None else Shared)(np.array(data, order="C"), recorded)
        setattr(self, slot, shared)
        return shared.array

    def _assign(self, slot: str, new: Any) -> None:
        content = getattr(self, slot)
        if type(new) is float and type(self._data) is float:
            return write(self, slot, new)
        if type(content) in (Shared, Blank) and content.array is new and not varies(self):
            return None  # `p.data -= step` has already changed it.
        name = f"Value.{slot[1:]}"
        new = new.astype(self.dtype) if type(new) is Traced else as_data(new, name, self.dtype)
        if np.shape(new) != self.shape:
            if np.shape(new):
                raise ShapeError(
                    f"{name} has shape {self.shape}, but got {new.shape}. Reshape the new numbers, "
                    "or make a new Value."
                )
            new = np.broadcast_to(new, self.shape)
        return write(self, slot, new)

    def item(self) -> Any:
        """The one number that this holds, as a Python float, outside the graph."""
        if self.size != 1:
            raise ShapeError(f"item() needs one element, but the shape is {self.shape}. Use .data.")
        data = read(self)
        return data if type(data) is float else data.item()

    def zero_grad(self) -> None:
        """Forget the gradient."""
        write(self, "_grad", None)

    def __repr__(self) -> str:
        if trace := current_mode().trace:
            trace.formatted = True
        fields = {"data": peek(self), "grad": computed_grad(self)}
        shown = [f"{name}={_shown(x, name)}" for name, x in fields.items() if x is not None]
        shown += ["dtype=float32"] * (self.dtype == np.float32 and self.ndim > 0)
        shown += [f"label={self.label!r}"] * (self.label is not None)
        return "Value(" + (",\n      " if self.ndim > 1 else ", ").join(shown) + ")"

    def __reduce__(self) -> tuple[Any, ...]:
        if current_mode().transforming or varies(self):
            raise InputError(
                "Pickling a Value inside grad, vmap or jit would cut it from the graph. "
                "Use .copy() to keep the gradient, or .data to leave the graph."
            )
        return reduce_node(self)

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if current_mode().transforming and not is_leaf(self):
            return self.copy()
        if varies(self):
            raise refusal("deep-copy a Value", "Use .copy(), or .detach() for a new leaf.")
        rebuild, arguments = reduce_node(self)
        return rebuild(*copy.deepcopy(arguments, memo))


def in_place(function: Operator, sign: str) -> Operator:
    """The method for `p += x` and its kin, which changes `p` only under `no_grad`."""

    def method(self: Stored, other: Any) -> Any:
        if not is_leaf(self) or (self._op is identity.unrecorded and self._grad is None):
            return function(self, other)
        recording = current_mode().recording
        totals = sign == "+" and isinstance(other, Stored) and other._op is not identity.unrecorded
        if totals or (recording and isinstance(other, Stored)):
            return function(self, other)
        if recording:
            raise GradientError(
                f"`p {sign}= x` on a leaf is ambiguous. To update p, write `p.data {sign}= x`, or "
                f"use `with bp.no_grad():`. To record an operation, write `p = p {sign} x`."
            )
        result = function(self, other)
        if isinstance(other, Stored) and result.shape != self.shape:
            return result
        self.data = read(result.astype(self.dtype))
        return self

    return method
