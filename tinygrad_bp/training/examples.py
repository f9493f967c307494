"""Pairs inputs with targets, and checks both against the model and the loss before training."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp import nn
from tinygrad_bp.engine import Value
from tinygrad_bp.engine.node import ancestors
from tinygrad_bp.errors import InputError, RangeError, ShapeError
from tinygrad_bp.nn.state import listed
from tinygrad_bp.ops.elementwise import sigmoid
from tinygrad_bp.training.tables import Table, table_of

_ELEMENTWISE_LOSSES = (nn.mse, nn.squared_error, nn.binary_cross_entropy)
_UNSCALED = 50  # Inputs this large swamp the first weights, and targets are out of their reach.


class Examples(NamedTuple):
    """Inputs and targets, and which of their rows are in use. Holding rows out copies no data."""

    x: Table
    y: Table
    rows: Any

    def batches(self, size: int) -> Iterator[tuple[Any, Any, Any]]:
        """(rows, inputs, targets) in the order of `rows`. The last batch may be short."""
        take_x, take_y = self.x.array.take, self.y.array.take
        for start in range(0, len(self.rows), size):
            rows = self.rows[start : start + size]
            yield rows, take_x(rows, 0), take_y(rows, 0)


def examples_of(x: Any, y: Any, dtype: Any, prefix: str = "") -> Examples:
    """Rows are paired by position, whatever a table's index says."""
    x, y = table_of(x, f"{prefix}x", dtype), table_of(y, f"{prefix}y", dtype)
    if len(x.array) != len(y.array):
        raise ShapeError(
            f"{x.name} has {len(x.array)} rows but {y.name} has {len(y.array)}: their lengths must "
            "be equal. If you drop rows, drop them from both."
        )
    if x.index is not None and y.index is not None and _reordered(x.index, y.index):
        warnings.warn(
            f"{x.name} and {y.name} have the same index in different orders, and fit pairs rows by "
            "position. To pair them by index, pass y.loc[x.index].",
            stacklevel=3,
        )
    return Examples(x, y, np.arange(len(x.array)))


def _reordered(a: Any, b: Any) -> bool:
    return a.nlevels == b.nlevels and not a.equals(b) and a.isin(b).all() and b.isin(a).all()


def held_out(validation: Any, examples: Examples, dtype: Any, rng: Any) -> tuple[Examples, Any]:
    """The examples to train on and those to validate on, given None, a fraction, or (x, y)."""
    if validation is None:
        return examples, None
    if isinstance(validation, float | np.floating):
        total = len(examples.rows)
        count = round(validation * total) if 0 < validation < 1 else 0
        if not 0 < count < total:
            raise RangeError(
                f"validation={validation} must be a fraction that leaves some of the {total} rows "
                "on each side."
            )
        rows = rng.permutation(total)
        return examples._replace(rows=np.sort(rows[count:])), examples._replace(rows=rows[:count])
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise InputError("validation must be a pair (x, y), or a fraction of the rows such as 0.2.")
    other = examples_of(validation[0], validation[1], dtype, "validation ")
    x, y = _laid_out_as(examples.x, other.x), _laid_out_as(examples.y, other.y)
    return examples, Examples(x, y, other.rows)


def _laid_out_as(model: Table, table: Table) -> Table:
    """The table with its columns in the order of the training table's."""
    wanted, given = model.columns, table.columns
    if not wanted or not given or wanted == given or len(wanted) == len(given) == 1:
        return table
    if odd := [name for name in wanted + given if wanted.count(name) * given.count(name) != 1]:
        raise ShapeError(
            f"{table.name} must have the same columns as {model.name}, but they differ in "
            f"{listed(odd)}. Encode the whole table first, and then split it."
        )
    order = [given.index(name) for name in wanted]
    return table._replace(array=table.array.take(order, 1), columns=wanted)


def suited(examples: Examples, model: Any, loss: Any) -> Examples:
    """The examples with a single column shaped as the model and loss need it, and labels checked.

    This runs the model on two rows, so it must be in evaluation mode.
    """
    x, y = examples.x, examples.y
    try:
        output = model(x.array[:2].copy())
    except Exception as error:
        if isinstance(error, ShapeError) and x.array.ndim == 1:
            return suited(examples._replace(x=x._replace(array=x.array[:, None])), model, loss)
        error.add_note(
            f"fit tried the model on rows 0 and 1 of {x.name}, of shape {x.array.shape}."
        )
        raise
    if isinstance(output, Value) and (mistake := _miswired(model, output, loss)):
        warnings.warn(mistake, stacklevel=3)
    if loss is not nn.cross_entropy and loss not in _ELEMENTWISE_LOSSES:
        return examples

    shape = np.shape(output)
    each = shape[1:-1] if loss is nn.cross_entropy else shape[1:]
    if y.array.shape[1:] != each:
        if {y.array.shape[1:], each} != {(), (1,)}:
            fix = (
                "It takes class numbers: for one-hot rows, pass np.argmax(y, axis=-1)."
                if loss is nn.cross_entropy
                else "Give the model one output per target, or use nn.cross_entropy for labels."
            )
            raise ShapeError(
                f"{y.name} has shape {y.array.shape}, but for outputs of shape "
                f"{(len(y.array), *shape[1:])} {loss.__name__} needs {(len(y.array), *each)}. {fix}"
            )
        y = y._replace(array=y.array.reshape(-1, *each))
    if loss is nn.cross_entropy:
        y = _as_labels(y, shape[-1])
    elif loss is nn.binary_cross_entropy and (found := y.first(lambda t: (t < 0) | (t > 1))):
        raise RangeError(
            f"{y.name} has the label {found[0]} in {found[1]}, but binary_cross_entropy needs "
            "targets from 0 to 1. Compare to make them so, as in y == 2."
        )
    return examples._replace(y=y)


def _miswired(model: Any, output: Value, loss: Any) -> str | None:
    """A mistake with which training would run to its end, and learn badly or not at all."""
    if output._op is sigmoid and loss in (nn.cross_entropy, nn.binary_cross_entropy):
        return (
            f"The model ends in a sigmoid, but {loss.__name__} takes logits and squashes them "
            "itself. Leave the sigmoid out, as with MLP(..., output=None)."
        )
    parameters = set(model.named_parameters().values()) if isinstance(model, nn.Module) else None
    if parameters and parameters.isdisjoint(ancestors([output], Value)):
        return (
            "No gradient can reach the model's parameters from its output, so nothing will be "
            "learned. Compute the output without .data, .detach() or no_grad."
        )
    return None


def _as_labels(y: Table, classes: int) -> Table:
    if classes < 2:
        raise ShapeError(
            "cross_entropy needs an output for each class, and with one it is always 0. Give the "
            "model more outputs, or use nn.binary_cross_entropy."
        )
    if y.array.dtype.kind == "f" and (found := y.first(lambda labels: labels % 1 != 0)):
        raise RangeError(
            f"{y.name} has the label {found[0]} in {found[1]}, but cross_entropy needs whole "
            "numbers. To predict a quantity, use nn.mse."
        )
    if found := y.first(lambda labels: (labels < 0) | (labels > np.intp(classes - 1))):
        advice = " If -1 marks a missing label, as pd.factorize's does, drop those rows first."
        advice = advice if found[0] == -1 else ""
        raise RangeError(
            f"{y.name} has the label {found[0]} in {found[1]}, but the model has {classes} "
            f"outputs, so labels must be from 0 to {classes - 1}. Number the classes from 0 with "
            f"`classes, y = np.unique(y, return_inverse=True)`, and use len(classes) "
            f"outputs.{advice}"
        )
    return y if y.array.dtype.kind in "iu" else y._replace(array=y.array.astype(np.intp))


def warn_if_unscaled(examples: Examples, loss: Any, reached: float) -> None:
    """Name the usual cause when a model does little better than one that ignores its inputs."""
    x, y = examples.x, examples.y
    tables = [x, y] if loss in (nn.mse, nn.squared_error) else [x]
    if not (large := [words for table in tables if (words := _unscaled(table))]):
        return
    targets = y.array[examples.rows]
    if loss is nn.cross_entropy:
        shares = np.unique(targets, return_counts=True)[1] / targets.size
        guessing = -shares @ np.log(shares)
    elif loss in _ELEMENTWISE_LOSSES:
        guess = targets.mean(axis=0, dtype=float)
        with np.errstate(divide="ignore"):
            guess = np.log(guess) - np.log1p(-guess) if loss is nn.binary_cross_entropy else guess
        guessing = loss(np.broadcast_to(guess, targets.shape), targets)
    else:
        return
    if reached > 0.9 * guessing > 0:
        warnings.warn(
            f"The loss is {reached:.3g}, where ignoring x would give {guessing:.3g}. Networks "
            f"learn best from numbers of about ±1. {' '.join(large)}",
            stacklevel=3,
        )


def _unscaled(table: Table) -> str | None:
    """Advice on a table's largest column, if a sample of its rows shows one that is too large."""
    name, step = table.name, max(1, len(table.array) // 100)
    sizes = np.abs(table.array[::step], dtype=float).max(axis=0)
    if sizes.max() < _UNSCALED:
        return None
    column = f"Column {table.columns[sizes.argmax()]!r} of {name}" if table.columns else name
    return (
        f"{column} holds numbers as large as {sizes.max():.4g}: scale them, as in "
        f"({name} - {name}.mean(axis=0)) / {name}.std(axis=0)."
    )
