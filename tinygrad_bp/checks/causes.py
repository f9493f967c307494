"""The search for the simplest mistakes that reproduce a wrong gradient."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp.checks.claims import matches
from tinygrad_bp.checks.replay import Mistake

CAUSES = (
    *("sign", "scale", "missing-derivative", "derivative-at-output"),
    *("updated-weights", "transpose", "missing-path", "missing-sum"),
)
Mistakes = tuple[Mistake, ...]


class Explanation(NamedTuple):
    """Mistakes that reproduce a claim, once their result is multiplied by `scale`."""

    mistakes: Mistakes = ()
    scale: float = 1.0
    rate: float = 0.0
    # False if no more numbers matched than were fitted. Another claim may yet bear it out.
    confirmed: bool = True
    # How closely the claim pins down the fitted numbers, relative to them.
    spread: float = 0.0
    # The explanation of an earlier claim, on top of which these mistakes were made.
    after: "Explanation | None" = None

    @property
    def whole(self) -> "Explanation":
        """These mistakes together with the earlier ones."""
        before = self.after or Explanation()
        return Explanation(
            (*self.mistakes, *before.mistakes),
            self.scale * before.scale,
            self.rate or before.rate,
            spread=self.spread + before.spread,
        )

    @property
    def causes(self) -> list[str]:
        """The bare names."""
        names = {mistake.cause for mistake in self.mistakes}
        if self.scale != 1:
            names.add("sign" if self.scale == -1 else "scale")
        return [name for name in CAUSES if name in names]


class Search:
    """Tries mistakes against one claim. `replay(mistakes, rate)` gives what they lead to."""

    def __init__(
        self,
        claim: Any,
        tolerance: Any,
        replay: Callable[[Mistakes, float], Any],
        limit: int,
        usual_scales: Iterable[float],
    ) -> None:
        self.claim, self.tolerance = claim.ravel(), np.maximum(tolerance, 1e-300).ravel()
        self.shape, self.replay, self.limit = claim.squeeze().shape, replay, limit
        self.usual_scales = list(usual_scales)
        self.replays, self.complete = 0, True

    def _result(self, mistakes: Mistakes, rate: float = 0.0) -> Any:
        self.replays += 1
        try:
            result = self.replay(mistakes, rate)
        except (ValueError, IndexError):
            return None  # Shapes that this mistake could not have got past.
        return np.ravel(result) if np.squeeze(result).shape == self.shape else None

    def _limited(self, sets: Iterable[Mistakes]) -> Iterator[tuple[int, Mistakes]]:
        remaining = iter(sets)
        yield from enumerate(islice(remaining, self.limit), 1)
        self.complete &= next(remaining, None) is None

    @np.errstate(all="ignore")
    def run(self, candidates: list[Mistake]) -> list[Explanation]:
        """The best explanation, if there is one. Otherwise any that lack only confirmation."""
        unconfirmed: list[Explanation] = []
        if matches(self.claim, self.tolerance, self._result(())):
            return []  # Then any mistake that changes nothing would seem to be the cause.
        for explanation in self._in_order(candidates):
            if explanation is not None and explanation.confirmed:
                return [explanation]
            if explanation is not None:
                unconfirmed.append(explanation)
        return unconfirmed

    def _in_order(self, candidates: list[Mistake]) -> Iterator[Explanation | None]:
        """By the number of fitted numbers, and then of causes."""
        updates = [(m,) for m in candidates if m.cause == "updated-weights"]
        fixed = [m for m in candidates if m.cause != "updated-weights"]
        singles = [(m,) for m in fixed]
        yield self._fit((), 1, scale=-1)
        for tried, one in self._limited(singles):
            yield self._fit(one, tried)
        for tried, one in self._limited(singles):
            yield self._fit(one, tried + len(singles), scale=-1)
        pairs = ((first, second) for i, second in enumerate(fixed) for first in fixed[:i])
        for tried, two in self._limited(pairs):
            yield self._fit(two, tried + 2 * len(singles))

        yield self._fit((), 1, scale=None)
        for tried, one in self._limited(updates):
            yield self._fit(one, tried)
        for tried, one in self._limited(chain(singles, updates)):
            yield self._fit(one, tried, scale=-1 if tried > len(singles) else None)
        for tried, two in self._limited(one + update for one in singles for update in updates):
            yield self._fit(two, tried)
        for tried, one in self._limited(updates):
            yield self._fit(one, tried, scale=None)

    def _fit(self, mistakes: Mistakes, tried: int, scale: float | None = 1) -> Explanation | None:
        """These mistakes with their best rate, and best scale if that is None, if they match."""
        updates = [m for m in mistakes if m.cause == "updated-weights"]
        base, rate, fitted = self._result(mistakes), 0.0, (scale is None) + bool(updates)
        if base is None:
            return None
        factor, result, spread = scale or 1.0, base, 0.0
        # The result is linear in the rate, unless it passes through several updated weights.
        for _ in range(8 if updates and len(updates[0].edits) > 1 else bool(fitted)):
            columns = [result] * (scale is None)
            if updates:
                probe = 1e-4 if len(updates[0].edits) > 1 else 1.0
                columns.append(factor * (self._result(mistakes, rate + probe) - result) / probe)
            solved = self._solve(columns, self.claim - factor * result)
            if solved is None:
                return None
            change, uncertainty = solved
            if updates:
                rate += change[-1] * factor / (factor + change[0] * (scale is None))
                result = self._result(mistakes, rate)
            factor += change[0] * (scale is None)
            spread = max(
                uncertainty / abs(np.array([factor] * (scale is None) + [rate] * bool(updates)))
            )
        if not matches(self.claim, self.tolerance * (1.5 if fitted else 1), factor * result):
            return None
        if not spread < 0.5:
            return None  # The fitted number could as well be zero.
        usual = [s for s in self.usual_scales if abs(abs(factor) / s - 1) <= 2 * spread]
        confirmed = self._convincing(factor * result, fitted, tried, bool(usual) and not updates)
        if not confirmed and not fitted:
            return None
        return Explanation(mistakes, float(factor), float(rate), confirmed, float(spread))

    def _solve(self, columns: list[Any], residual: Any) -> tuple[Any, Any] | None:
        """Least squares in units of the tolerance: the coefficients, and their leeway."""
        weights = self.tolerance.min() / self.tolerance
        matrix = np.column_stack(columns) * weights[:, None]
        lengths = abs(matrix).max(axis=0)
        if not (np.isfinite(matrix).all() and np.isfinite(residual).all() and lengths.all()):
            return None
        inverse = np.linalg.pinv(matrix / lengths) / lengths[:, None]
        return inverse @ (residual * weights), abs(inverse).sum(axis=1) * self.tolerance.min()

    def _convincing(self, result: Any, fitted: int, tried: int, usual: bool) -> bool:
        """Whether more digits match than fitting, and trying so many mistakes, would give."""
        telling = abs(self.claim) > self.tolerance
        if not telling.any():
            return not fitted and bool(np.all(result == self.claim))
        claim, miss = abs(self.claim[telling]), abs(self.claim - result)[telling]
        # A fit shrinks the misses, so then only the digits that were given count.
        least = self.tolerance[telling] / 4 if fitted else 1e-16 * claim
        digits = np.log10(claim / np.maximum(miss, least))
        # Equal numbers are one piece of evidence, except for a scale that could have been guessed.
        if not usual:
            digits = digits[np.unique(claim.astype(np.float32), return_index=True)[1]]
        spare = np.sort(digits)[: max(0, digits.size - fitted)]
        return bool(spare.sum() >= np.log10(tried) + max(1, fitted))
