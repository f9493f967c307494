"""`Value`, and the recording of operations on it."""

from functools import partial
from typing import Any

import numpy as np
from numpy import float64, ndarray  # Found faster by these names, which matters in `apply`.

from tinygrad_bp.engine.intake import as_array, as_data, float_type, holds_nodes, stored
from tinygrad_bp.engine.modes import Mode, current_mode, refusal, switched
from tinygrad_bp.engine.node import (
    NO_CALL,
    Node,
    Scope,
    ancestors,
    call_of,
    computed_grad,
    is_leaf,
    make_node,
    new_object,
    next_serial,
    snapshot,
)
from tinygrad_bp.engine.protocol import FUNCTIONS, ArrayLike, Operator, reflected, varies
from tinygrad_bp.engine.storage import Stored, in_place, read
from tinygrad_bp.engine.sweep import Gradients, Masks, gradients, saved_arguments, sweep
from tinygrad_bp.engine.traced import Traced
from tinygrad_bp.errors import GradientError, ShapeError, user_line
from tinygrad_bp.ops import Namespace, Op, elementwise, identity
from tinygrad_bp.ops.constant import checked

_NUMBERS = frozenset({float, int, float64})
_PYTHON_NUMBERS = frozenset({float, int, bool})
_NUMPY_NUMBERS = [np.dtype(code).type for code in "dfe?bhilqBHILQ"]
_DTYPES = frozenset(map(np.dtype, _NUMPY_NUMBERS))
_NUMPY_DATA = frozenset({ndarray, *_NUMPY_NUMBERS})


def unary(op: Op) -> Operator:
    """`apply` for one operand, with a short cut for a float."""
    compute: Any = op.scalar

    def function(a: Any, /) -> Any:
        if type(a) is Value and type(x := a._data) is float and current_mode().plain:
            try:
                data = compute(x)
            except (ArithmeticError, ValueError):
                return apply(op, a)  # NumPy gives inf or NaN.
            return _scalar_node(op, data, a, None, x, None)
        return apply(op, a)

    return function if compute and op.rules else partial(apply, op)


def binary(op: Op) -> Operator:
    """`apply` for two operands, with a short cut for floats."""
    compute: Any = op.scalar

    def function(a: Any, b: Any, /) -> Any:
        if type(a) is Value:
            x = a._data
            y = b._data if type(b) is Value else float(b) if type(b) in _NUMBERS else None
        elif type(b) is Value and type(a) in _NUMBERS:
            x, y = float(a), b._data
        else:
            return apply(op, a, b)
        if type(x) is float and type(y) is float and current_mode().plain:
            try:
                data = compute(x, y)
            except (ArithmeticError, ValueError):
                return apply(op, a, b)
            return _scalar_node(op, data, a, b, x, y) if op.rules else np.bool_(data)
        return apply(op, a, b)

    return function if compute else partial(apply, op)


def _scalar_node(op: Op, data: float, a: Any, b: Any, x: float, y: float | None) -> "Value":
    node = new_object(Value)
    node._data, node._op, node._serial = data, op, next_serial()
    node._a, node._b = a, b
    node._x, node._y = x, y
    node._call = node._grad = None
    return node


def apply(op: Op, /, *operands: Any, **params: Any) -> Any:
    """Compute an op, and record it if a gradient may flow through it or a trace needs it."""
    mode = current_mode()
    plain = mode.plain
    if not plain and mode.trace:
        operands = mode.trace.stand_ins(operands)
    saved: list[Any] = []
    tracked = traced = False
    constants: tuple[int, ...] = ()  # The positions of the operands that are arrays or traced.
    for operand in operands:
        data, kind = operand, type(operand)
        if kind is Value or issubclass(kind, Value):
            tracked, data = True, operand._data
            if type(data) is not ndarray:
                data = data if type(data) is float else snapshot(operand)
                data = float64(data) if type(data) is float else data
        elif kind in _NUMPY_DATA and operand.dtype in _DTYPES:
            constants += (len(saved),)
        elif kind is Traced:
            traced, data = True, operand.example(mode)
            constants += (len(saved),)
        elif kind not in _PYTHON_NUMBERS:
            return apply(op, *(as_operand(x, op.name) for x in operands), **params)
        saved.append(data)
    try:
        out = op.forward(*saved, **params) if params else op.forward(*saved)
    except (ValueError, IndexError) as error:
        if (
            mode.trace
            and (traced or tracked)
            and (op is checked or type(error) is np.linalg.LinAlgError)
        ):
            mode.trace.failures.append(user_line())  # Other numbers might not fail.
        raise op.explain(error, saved) from None

    differentiable = tracked and op.rules and (plain or mode.recording)
    if not differentiable and (plain or not (traced or any(map(varies, operands)))):
        return make_node(Value, stored(out), identity.unrecorded) if tracked and op.rules else out
    for position in constants:
        if (kept := _kept(op, position, operands[position], out, mode)) is not operands[position]:
            operands = (*operands[:position], kept, *operands[position + 1 :])
            saved[position] = kept._data if type(kept) is Traced else kept
    call = (operands, tuple(saved), params)
    if differentiable:
        node = make_node(Value, out if type(out) is ndarray and out.ndim else stored(out), op, call)
    else:
        node = Traced.result(out, op, call)
    if not plain:
        _note(node, mode)
        if tracked and op.rules and not differentiable:
            return value_from(node, identity.unrecorded)
    return node


def _kept(op: Op, position: int, constant: Any, out: Any, mode: Mode) -> Any:
    """A copy of the caller's array. Integers that a rule will compute with become floats."""
    data = constant._data if type(constant) is Traced else constant
    if (
        type(data) in _NUMPY_DATA
        and data.dtype.kind != "f" == out.dtype.kind
        and not op.linear
        and any(op.rules[position : position + 1])
    ):
        return apply(elementwise.cast, constant, dtype=out.dtype)
    return data.copy("K") if type(constant) is ndarray and not mode.sweeping else constant


def _note(node: Node, mode: Mode) -> None:
    if mode.mapped is not None and any(
        isinstance(x, Node) and x._serial in mode.mapped for x in call_of(node)[0]
    ):
        mode.mapped.add(node._serial)
    if node._op is checked:
        (mode.trace.checks if mode.checks is None else mode.checks).append(node)
    if mode.lines and not mode.sweeping:
        node._scope = Scope(None, node._serial - 1, None, user_line())


def as_operand(x: Any, user: str) -> Any:
    """`x` as a node, a Python number or a numeric array. Lists that hold Values are stacked."""
    if isinstance(x, Node) or type(x) in _PYTHON_NUMBERS:
        return x
    if type(x) in _NUMPY_DATA and x.dtype in _DTYPES:
        return x
    if not holds_nodes(x):
        return as_array(x, user)
    if isinstance(x, np.ndarray):
        return FUNCTIONS[np.stack](list(x.flat)).reshape(x.shape) if x.ndim else x.item()
    return FUNCTIONS[np.stack](x)


def value_from(x: Any, op: Op) -> "Value":
    """A new Value with the numbers of `x`, joined to it by one of the identity ops."""
    mode = current_mode()
    if mode.trace:
        (x,) = mode.trace.stand_ins((x,))
    if not isinstance(x, ArrayLike):
        x = data = x if type(x) is float else as_data(x, "Value")
    else:
        if x.dtype != float_type(x.dtype):
            x = apply(elementwise.cast, x, dtype=float_type(x.dtype))
        data = stored(snapshot(x))
    node: Value = make_node(Value, data, op, ((x,), (np.asarray(data)[()],), {}))
    if not mode.plain:
        _note(node, mode)
    return node


FUNCTIONS["detach"] = partial(apply, identity.detach)
# Rules that run in this namespace are recorded like any other code.
NODES = Namespace(lambda op: partial(apply, op))


def recorded_sweep(
    order: list[Any], seeds: Gradients, live: Masks | None, on_nodes: bool = True
) -> Gradients:
    """A sweep that is itself recorded, so that it can be differentiated again or compiled.

    Unless `on_nodes`, the graph counts as constant, and only what depends on the seeds is recorded.
    """
    if live is None and (hasty := current_mode().hasty) is not None:
        hasty.append(None)
    with switched(recording=True, sweeping=True):
        return sweep(order, seeds, NODES, _node_arguments if on_nodes else saved_arguments, live)


def require_no_nan(grads: list[Any]) -> None:
    """Raise NeedsMasks, now or when compiled code runs, if any of these gradients has a NaN."""
    numbers = [apply(identity.detach, g) for g in grads if g is not None]
    scalars = [x for x in numbers if not getattr(x, "ndim", 0)]
    arrays = [x for x in numbers if getattr(x, "ndim", 0)]
    for x in [sum(scalars, 0.0), *arrays] if scalars else arrays:
        apply(checked, x, low=-np.inf, high=np.inf, what=None)


def _node_arguments(node: Node) -> tuple[Any, Any]:
    out, saved = saved_arguments(node)
    trace = current_mode().trace
    if trace and node._serial < trace.start:
        return out, saved
    pairs = zip(call_of(node)[0], saved, strict=True)
    return _as_recorded(node, out), [_as_recorded(*pair) for pair in pairs]


def _as_recorded(operand: Any, data: Any) -> Any:
    if not isinstance(operand, Value):
        return operand
    now = operand._data
    unchanged = now is data or (type(now) is float and now == data)
    return operand if unchanged or varies(operand) else apply(identity.alias, operand, data)


class Value(Stored):
    """A number or an array that remembers how it was computed.

    >>> w = Value(3.0, label="w")
    >>> loss = (2 * w - 1) ** 2
    >>> loss.backward()
    >>> loss.data, w.grad
    (25.0, 20.0)
    """

    __slots__ = ()
    tracked = True

    def __init__(self, data: Any, label: str | None = None) -> None:
        self._op, self._call, self._grad = None, NO_CALL, None
        if type(data) is Traced:
            made = value_from(data, identity.leaf)
            self._data, self._op, self._call = made._data, made._op, made._call
        else:
            self._data = data if type(data) is float else as_data(data, "Value")
        self._serial = next_serial()
        if label is not None:
            self.label = label
        if self._op:
            _note(self, current_mode())

    def detach(self) -> "Value":
        """A new leaf with the same numbers. No gradient flows back through it."""
        data = read(self)
        return Value(data) if type(data) is Traced else make_node(Value, data)

    def backward(self, seed: Any = None) -> None:
        """Compute the gradient of this result with respect to every Value that led to it.

        A tensor needs a `seed` of its own shape: the gradient of some scalar with respect to it.
        """
        mode = current_mode()
        seeds = {self: self._checked_seed(seed)}
        if mode.mapped is not None:
            raise refusal("map backward()", "Use bp.vmap(bp.grad(f)) for per-example gradients.")
        order = ancestors(seeds, Value)
        # A NaN either reaches a leaf, or is dropped at a `where`.
        where = elementwise.where
        ends = [node for node in order if (op := node._op) is None or op is where or not op.rules]
        if mode.trace:
            # For tensors, masks fuse into the loops and cost less than a search for NaN.
            masked = mode.hasty is None or any(end.shape for end in ends)
            grads = recorded_sweep(order, seeds, {} if masked else None)
            if mode.hasty:
                require_no_nan([grads[end] for end in ends])
            mode.trace.add_gradients(grads)
            return
        grads = gradients(order, seeds, ends)
        # All the sums come first, so that an error in one changes no gradient.
        for end in ends:
            if (so_far := end._grad) is None or not is_leaf(end):
                continue
            if type(so_far) is float or (so_far := computed_grad(end)) is not None:
                grads[end] = so_far if grads[end] is None else so_far + grads[end]
        for node, grad in grads.items():
            node._grad = grad if type(grad) is float else stored(grad)

    def _checked_seed(self, seed: Any) -> Any:
        if self._op is identity.unrecorded:
            raise GradientError(
                "backward() needs a recorded result, but this one was made under no_grad(). "
                "Compute it outside that block."
            )
        if seed is None:
            if self.shape:
                raise GradientError(
                    f"backward() on shape {self.shape} needs a seed. Reduce it to a scalar first, "
                    "as in .sum().backward(), or pass an array of that shape."
                )
            return 1.0 if type(self._data) is float else self.dtype.type(1)
        if type(seed) is Traced:
            seed = apply(elementwise.cast, seed, dtype=self.dtype)
        else:
            seed = as_data(seed, "backward(seed)", self.dtype)
        if np.shape(seed) != self.shape:
            raise ShapeError(
                f"backward() needs a seed of shape {self.shape}, not {np.shape(seed)}."
            )
        return seed

    __add__, __sub__ = binary(elementwise.add), binary(elementwise.subtract)
    __mul__, __truediv__ = binary(elementwise.multiply), binary(elementwise.divide)
    __pow__, __neg__ = binary(elementwise.power), unary(elementwise.negative)
    __radd__, __rsub__, __rmul__ = reflected(__add__), reflected(__sub__), reflected(__mul__)
    __rtruediv__, __rpow__ = reflected(__truediv__), reflected(__pow__)
    __iadd__, __isub__ = in_place(__add__, "+"), in_place(__sub__, "-")
    __imul__, __itruediv__ = in_place(__mul__, "*"), in_place(__truediv__, "/")
    __ipow__ = in_place(__pow__, "**")
