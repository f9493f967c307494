"""Training steps, compiled where they can be, and the way back from one that fails."""

import sys
from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from tinygrad_bp import nn, optim
from tinygrad_bp.engine import Value, apply, read, write
from tinygrad_bp.engine.node import ancestors, call_of
from tinygrad_bp.errors import DivergenceError, InputError, RangeError, ShapeError
from tinygrad_bp.ops import constant
from tinygrad_bp.training.examples import Examples
from tinygrad_bp.training.history import History
from tinygrad_bp.training.interrupts import deferred_interrupt

Step = Callable[[Any, Any], Any]
_LARGEST = np.float64(sys.float_info.max)
_ADVICE = (
    "The model keeps its last finite parameters. Scale the inputs to about ±1, lower the learning "
    "rate, or pass clip_norm=1.0. bp.diagnose(loss) finds the operation where a NaN begins."
)


def _loss_of(model: Any, loss: Any, x: Any, y: Any) -> Any:
    """`loss(model(x), y)`, unless the loss broadcasts a column against a vector of targets."""
    output = model(x)
    value, rows = loss(output, y), y.shape[0]
    crossed = {(rows,), (rows, 1)}
    if type(output) is type(value) is Value and {output.shape, y.shape} == crossed and rows > 1:
        for node in ancestors([value], Value, since=output._serial):
            operands = call_of(node)[0] if node.shape == (rows, rows) else ()
            has_constant = any(type(operand) is not Value for operand in operands)
            if has_constant and crossed <= set(map(np.shape, operands)):
                raise ShapeError(
                    f"The loss broadcasts outputs of shape {output.shape} against targets of shape "
                    f"{y.shape}, and so compares each output with every target. In the loss, use "
                    "y.reshape(output.shape), or y.reshape(1, -1) if all pairs are meant."
                )
    return value


def _training_step(
    model: Any, loss: Any, optimizer: optim.Optimizer, parameters: list[Value], clip_norm: Any
) -> Step:
    def step(x: Any, y: Any) -> Any:
        for parameter in parameters:
            parameter.zero_grad()
        value = _loss_of(model, loss, x, y)
        if not isinstance(value, Value) or value.shape:
            raise InputError(
                "loss(model(x), y) must give a scalar Value, but gave "
                f"{type(value).__name__} of shape {np.shape(value)}. Compute it from the model's "
                "output without .data, and reduce it with .mean()."
            )
        try:
            finite = apply(constant.checked, value, low=-_LARGEST, high=_LARGEST, what="The loss")
        except RangeError:
            raise DivergenceError(f"The loss became {_word(value.item())}") from None
        value.backward()
        if clip_norm is not None:
            optim.clip_grad_norm(optimizer.parameters, clip_norm)
        optimizer.step()
        for parameter in parameters:
            parameter.zero_grad()  # Then compiled code need not store the gradients.
        return finite

    return step


def _word(number: float) -> str:
    return "NaN" if number != number else str(number)


class Trainer:
    """Runs epochs. However one ends, the parameters are finite and match the optimizer's state."""

    def __init__(
        self, model: Any, loss: Any, optimizer: optim.Optimizer, clip_norm: Any, history: History
    ) -> None:
        self.model, self.loss, self.history = model, loss, history
        named = model.named_state() if isinstance(model, nn.Module) else {}
        self.names = {p: f"parameter {i}" for i, p in enumerate(optimizer.parameters)}
        self.names |= {value: name for name, value in named.items()}
        self.state = [*self.names, *optimizer.named_state().values()]
        self.eager = _training_step(model, loss, optimizer, list(self.names), clip_norm)
        self.steps: dict[int, Step] = {}  # The compiled ones, by the number of rows.
        if broken := self._not_finite(self.snapshot()):
            raise DivergenceError(f"{broken} holds NaN or infinity before training begins.")

    def compile(self, sizes: list[int]) -> None:
        """Use `jit` for batches of these sizes."""
        from tinygrad_bp.compiler import jit

        self.steps.update(dict.fromkeys(sizes, jit(self.eager)))

    def snapshot(self) -> list[Any]:
        """All that a step changes."""
        return [read(value) for value in self.state]

    def restore(self, snapshot: list[Any]) -> None:
        """Go back to a snapshot."""
        with deferred_interrupt():
            for value, data in zip(self.state, snapshot, strict=True):
                write(value, "_data", data)
                value.zero_grad()

    def train(
        self, examples: Examples, size: int, start: list[Any], tick: Any
    ) -> tuple[float, Any]:
        """One epoch from the snapshot `start`. Gives its loss and the snapshot of its end."""
        total, done, steps, eager = 0.0, 0, self.steps, self.eager
        summed = self.loss is nn.squared_error
        try:
            with deferred_interrupt() as pressed:
                for rows, x, y in examples.batches(size):
                    step = steps.get(len(rows), eager)
                    try:
                        value = step(x, y)
                    except Exception as error:
                        if step is eager:
                            raise
                        value = self._without_jit(x, y, error)
                    total += float(value) if summed else float(value) * len(rows)
                    done += 1
                    if tick:
                        tick()
                    if pressed:
                        break
        except KeyboardInterrupt:
            if self._not_finite(self.snapshot()):
                self.restore(start)
            raise
        except Exception as error:
            self._check(self.snapshot(), examples, size, start, done)
            place = self._place(examples, size, done)
            if isinstance(error, DivergenceError):
                culprit = self._culprit(examples, rows)
                raise DivergenceError(f"{error} {place}{culprit}. {_ADVICE}") from None
            culprit = self._culprit(examples, rows) if isinstance(error, RangeError) else ""
            self.restore(start)
            error.add_note(f"This was {place}{culprit}. The model is as it was before that epoch.")
            raise
        end = self.snapshot()
        self._check(end, examples, size, start, done)
        return total if summed else total / len(examples.rows), end

    def evaluate(self, examples: Examples, size: int) -> float:
        """The loss over all the examples."""
        total, summed = 0.0, self.loss is nn.squared_error
        for done, (rows, x, y) in enumerate(examples.batches(size)):
            try:
                total += self._loss_on(x, y) * (1 if summed else len(rows) / len(examples.rows))
            except (RangeError, ShapeError) as error:
                error.add_note(f"This was in validation{self._culprit(examples, rows)}.")
                raise
            if total != total:
                place = self._place(examples, size, done) + self._culprit(examples, rows)
                raise DivergenceError(f"The validation loss became NaN {place}. {_ADVICE}")
        return total

    def _loss_on(self, x: Any, y: Any) -> float:
        value = _loss_of(self.model, self.loss, x, y)
        return float(value.item() if isinstance(value, Value) else value)

    def _without_jit(self, x: Any, y: Any, error: Exception) -> Any:
        """A failed compiled step has changed nothing. If it works eagerly, tracing was at fault."""
        try:
            value = self.eager(x, y)
        except Exception as real:
            if real.__context__ is error:
                real.__suppress_context__ = True
            raise
        self.steps.clear()
        self.history.eager_reason = str(error).split("\n")[0]
        return value

    def _not_finite(self, snapshot: list[Any]) -> str | None:
        for name, data in zip(self.names.values(), snapshot, strict=False):
            if not np.isfinite(data).all():
                return name
        return None

    def _check(self, now: Any, examples: Examples, size: int, start: Any, done: int) -> None:
        """If an update broke a parameter, repeat the epoch up to that update, and say which.

        Looking at the parameters after every step would slow down all the runs that go well.
        """
        if not (broken := self._not_finite(now)):
            return
        self.restore(start)
        good, batch = start, 0
        for _, x, y in islice(examples.batches(size), max(done - 1, 0)):
            try:
                self.steps.get(len(x), self.eager)(x, y)
            except (DivergenceError, RangeError):
                break  # Only a model with randomness of its own goes another way this time.
            if first_broken := self._not_finite(latest := self.snapshot()):
                broken = first_broken
                break
            good, batch = latest, batch + 1
        self.restore(good)
        raise DivergenceError(
            f"The update of {broken} gave NaN or infinity {self._place(examples, size, batch)}, "
            f"where the loss was still finite. {_ADVICE}"
        ) from None

    def _place(self, examples: Examples, size: int, batch: int) -> str:
        count = -(-len(examples.rows) // size)
        return f"in epoch {self.history.epochs + 1}, batch {batch + 1} of {count}"

    def _culprit(self, examples: Examples, rows: Any) -> str:
        """Names a row of the batch that fails on its own, unless they all do."""
        before, bad = self.snapshot(), []
        for (row,), x, y in examples._replace(rows=rows[:4096]).batches(1):
            try:
                failed = not np.isfinite(self._loss_on(x, y))
            except RangeError:
                failed = True
            except Exception:  # Some models cannot take a single row.
                failed = False
            bad += [int(row)] * failed
        self.restore(before)
        return f", at {examples.x.place(min(bad))}" if 0 < len(bad) < max(len(rows), 2) else ""
