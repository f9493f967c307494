"""What `fit` returns."""

import os
from dataclasses import dataclass, field
from typing import Any, Literal

Stop = Literal["epochs", "target", "patience", "callback", "interrupt", "error"]
_STOPS = {
    "target": "reached the target",
    "patience": "stopped improving",
    "callback": "stopped by the callback",
    "interrupt": "interrupted",
    "error": "failed",
}


@dataclass(repr=False)
class History:
    """The record of one call of `fit`. Each list has an entry for each finished epoch."""

    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    lr: list[float] = field(default_factory=list)
    # Why it ended; None while it runs.
    stopped: Stop | None = None
    # The epoch, counted from 1, with the lowest validation loss or, without one, training loss.
    best_epoch: int | None = None
    # Why the steps ran eagerly; None if they were compiled.
    eager_reason: str | None = None

    @property
    def compiled(self) -> bool:
        """Whether the steps ran under `jit`."""
        return self.eager_reason is None

    @property
    def epochs(self) -> int:
        """The number of finished epochs."""
        return len(self.loss)

    def summary(self) -> str:
        """The latest losses, in words."""
        return ", ".join(f"{name} loss {curve[-1]:.4g}" for name, curve in self._curves().items())

    def plot(self, path: str | os.PathLike[str] | None = None, *, ax: Any = None) -> Any:
        """Draw the losses with Matplotlib and return the axes. With a `path`, save the picture."""
        try:
            from matplotlib import pyplot, ticker
        except ImportError as error:
            raise ImportError(
                'Plots need Matplotlib. In a clone of tinygrad_bp, run pip install ".[draw]".'
            ) from error
        if ax is None:
            _, ax = pyplot.subplots(figsize=(6, 4), layout="constrained")
            if path is not None:
                pyplot.close(ax.figure)
        for name, curve in self._curves().items():
            ax.plot(range(1, len(curve) + 1), curve, ".-" if len(curve) < 60 else "-", label=name)
        if self.stopped == "patience":
            ax.axvline(self.best_epoch, color="grey", linestyle=":", label="epoch kept")
        losses = self.loss + self.validation_loss
        if losses and 0 < 20 * min(losses) < max(losses):
            ax.set_yscale("log")
        ax.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        ax.set(xlabel="epoch", ylabel="loss")
        if losses:
            ax.legend()
        if path is not None:
            ax.figure.savefig(path, dpi=130)
        return ax

    def _curves(self) -> dict[str, list[float]]:
        curves = {"training": self.loss, "validation": self.validation_loss}
        return {name: curve for name, curve in curves.items() if curve}

    def __repr__(self) -> str:
        facts = [
            f"{self.epochs} epoch{'s' * (self.epochs != 1)}",
            self.summary(),
            _STOPS.get(self.stopped or "", ""),
            f"kept epoch {self.best_epoch}" * (self.stopped == "patience"),
            "compiled" if self.compiled else f"ran eagerly: {self.eager_reason}",
        ]
        return f"History({', '.join(filter(None, facts))})"
