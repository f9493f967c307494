"""`fit`: the training loop."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tinygrad_bp import nn, optim
from tinygrad_bp.engine import current_mode, refusal
from tinygrad_bp.errors import InputError, RangeError, ShapeError
from tinygrad_bp.nn.arguments import number, whole
from tinygrad_bp.training.examples import examples_of, held_out, suited, warn_if_unscaled
from tinygrad_bp.training.history import History
from tinygrad_bp.training.steps import Trainer

# The short last batch comes once an epoch. Compiling it pays only after many epochs, or for a large
# job: an eager step wakes BLAS's threads, which then spin and keep ours off the cores.
_MANY_EPOCHS, _MANY_MULTIPLICATIONS = 300, 10**10


def fit(
    model: Any,
    x: Any,
    y: Any,
    loss: Callable[[Any, Any], Any],
    optimizer: optim.Optimizer | None = None,
    *,
    epochs: int = 10,
    batch_size: int | None = 32,
    shuffle: bool = True,
    validation: Any = None,
    target_loss: float | None = None,
    patience: int | None = None,
    min_improvement: float = 0.0,
    clip_norm: float | None = None,
    callback: Callable[[History], Any] | None = None,
    jit: bool = True,
    rng: Any = None,
    progress: bool = True,
) -> History:
    """Train `model` to lower `loss(model(x), y)`, and leave it in evaluation mode.

    `x` and `y` are arrays, lists, or pandas frames or series, with one example in each row. They
    are checked before any update. The `optimizer` defaults to Adam.

    - `batch_size`: the rows in each step, or None for all of them. `rng` shuffles them.
    - `validation`: a pair `(x, y)`, or the fraction of the rows to hold out. Its loss, or else the
      training loss, is the one that the next two watch.
    - `target_loss`: stop once the loss is this low.
    - `patience`: stop when this many epochs have not lowered the loss by more than
      `min_improvement`, and go back to the best epoch.
    - `clip_norm`: the largest joint norm that the gradients may have.
    - `callback`: is given the history after each epoch. It may set `optimizer.lr`, save, or return
      True to stop.
    - `jit`: compile the step. A model that cannot be traced runs eagerly, and the history says why.

    A loss that turns NaN raises `DivergenceError` and leaves the last finite parameters. Ctrl-C is
    raised when the current step is complete. Both exceptions carry the `history` so far.

    >>> x = np.linspace(-1, 1, 50)[:, None]
    >>> model = nn.Linear(1, 1, rng=0)
    >>> history = bp.fit(model, x, 3 * x + 1, nn.mse, optim.SGD(model.parameters(), lr=0.5),
    ...                  epochs=100, target_loss=1e-10, rng=0, progress=False)
    >>> history.stopped, model([2.0]).data.round(3)
    ('target', array([7.]))
    """
    if current_mode().tracing:
        raise refusal("run fit", "Call bp.fit outside the function: it compiles its own step.")
    optimizer = _checked_optimizer(model, loss, optimizer, callback)
    epochs = whole(epochs, "epochs", least=0)
    target = -math.inf if target_loss is None else number(target_loss, "target_loss", -math.inf)
    wait = math.inf if patience is None else whole(patience, "patience")
    min_improvement = number(min_improvement, "min_improvement")
    clip_norm = None if clip_norm is None else number(clip_norm, "clip_norm")
    rng = np.random.default_rng(rng)

    dtype = np.result_type(*{parameter.dtype for parameter in optimizer.parameters})
    examples, held = held_out(validation, examples_of(x, y, dtype), dtype, rng)
    count = len(examples.rows)
    size = count if batch_size is None else min(count, whole(batch_size, "batch_size"))
    history = History(eager_reason=None if jit else "jit=False")
    trainer = Trainer(model, loss, optimizer, clip_norm, history)
    modules = model.modules() if isinstance(model, nn.Module) else []
    modes = [module.training for module in modules]
    try:
        _set_modes(modules, False)
        with np.errstate(all="ignore"):
            examples, held = suited(examples, model, loss), held and suited(held, model, loss)
    finally:
        for module, mode in zip(modules, modes, strict=True):
            module.training = mode
    if jit:
        work = epochs * count * sum(parameter.size for parameter in optimizer.parameters)
        is_long = epochs >= _MANY_EPOCHS or work >= _MANY_MULTIPLICATIONS
        trainer.compile([size] + [count % size] * is_long)

    best_loss, best_state, state = math.inf, None, trainer.snapshot()
    with _running(history, modules, epochs * -(-count // size) if progress else 0) as bar:
        for epoch in range(1, epochs + 1):
            mixed = shuffle and size < count
            order = examples._replace(rows=rng.permutation(examples.rows)) if mixed else examples
            _set_modes(modules, True)
            with np.errstate(all="ignore"):  # NaN and infinity get a better message from us.
                watched, end = trainer.train(order, size, state, bar and bar.update)
                _set_modes(modules, False)
                losses = watched, *_validated(trainer, held, size, state)
            history.loss.append(losses[0])
            history.validation_loss += losses[1:]
            history.lr.append(optimizer.lr)
            watched, state = losses[-1], end
            if history.best_epoch is None or watched < best_loss - min_improvement:
                history.best_epoch, best_loss = epoch, watched
                best_state = state if patience else None
            if bar:
                bar.set_description_str(f"epoch {epoch}/{epochs}", refresh=False)
                bar.set_postfix_str(history.summary(), refresh=False)

            answer = callback(history) if callback else None
            if watched <= target:
                history.stopped = "target"
            elif best_state and epoch - history.best_epoch >= wait:
                history.stopped = "patience"
                trainer.restore(best_state)
            elif answer is True or answer is np.True_:
                history.stopped = "callback"
            if history.stopped:
                break
            if callback:
                state = trainer.snapshot()
    if history.loss and not any(isinstance(module, nn.Embedding) for module in modules):
        warn_if_unscaled(examples, loss, history.loss[-1])
    return history


def _checked_optimizer(model: Any, loss: Any, optimizer: Any, callback: Any) -> optim.Optimizer:
    for name, given in {"model": model, "loss": loss, "callback": callback or print}.items():
        if not callable(given) or isinstance(given, type):
            raise InputError(
                f"{name} must be callable, but got {given!r:.60}. A call looks like "
                "bp.fit(model, x, y, loss=nn.mse)."
            )
    if isinstance(model, nn.Module):
        parameters = model.parameters()
        if optimizer is None:
            return optim.Adam(parameters)
        if isinstance(optimizer, optim.Optimizer) and set(parameters).isdisjoint(
            optimizer.parameters
        ):
            raise InputError(
                "The optimizer has none of this model's parameters, so nothing would be learned. "
                "After making a new model, make a new optimizer."
            )
    if not isinstance(optimizer, optim.Optimizer):
        raise InputError(
            f"optimizer must be one such as optim.Adam(parameters), but got {optimizer!r:.60}."
        )
    return optimizer


def _set_modes(modules: list[nn.Module], training: bool) -> None:
    for module in modules:
        module.training = training


def _validated(trainer: Trainer, held: Any, size: int, start: list[Any]) -> list[float]:
    """The validation loss, if there is one. Bad data in it undoes the epoch, as in training."""
    try:
        return [trainer.evaluate(held, size)] if held else []
    except (RangeError, ShapeError):
        trainer.restore(start)
        raise


@contextmanager
def _running(history: History, modules: list[nn.Module], steps: int) -> Iterator[Any]:
    """Yields a progress bar of this many steps, or None, and records how the run ends."""
    bar = None
    if steps:
        from tqdm import tqdm

        bar = tqdm(total=steps, unit="step", dynamic_ncols=True)
    try:
        yield bar
        history.stopped = history.stopped or "epochs"
    except BaseException as error:
        history.stopped = "interrupt" if isinstance(error, KeyboardInterrupt) else "error"
        vars(error)["history"] = history
        raise
    finally:
        _set_modes(modules, False)
        if bar:
            bar.close()
