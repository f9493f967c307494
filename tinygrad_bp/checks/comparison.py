"""Compares a claimed derivative with finite differences, along elements or random directions."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp.checks.differences import (
    EPSILON,
    EPSILON32,
    Line,
    Slope,
    glance,
    holds_float32,
    level,
    survey,
)
from tinygrad_bp.checks.subject import Subject

RESOLUTION = 5e-4  # "pass" vouches for this relative accuracy, so a fault of 0.1% cannot get it.
_MAX_ROWS, _MIXED_ROWS = 128, 2  # More results than the first are mixed into a few weighted sums.
_MAX_ELEMENTS, _SMALL_PART = 256, 16  # More elements are checked along random directions.
_STEPS = (2.0**-13, 2.0**-22)  # For a first look: relative to an element, or to 1 if it is larger.


class Finding(NamedTuple):
    """A derivative that was not confirmed."""

    verdict: str
    element: int  # In the flat vector of inputs. Along a direction, its first element.
    row: int
    claimed: float
    slope: Slope
    why: str = ""
    along_direction: bool = False


class Comparison:
    """The derivative that a subject claims at its point, and the means to test it."""

    def __init__(self, subject: Subject, rng: np.random.Generator) -> None:
        self.subject, self.rng, self.x = subject, rng, subject.point()
        self.narrow = False
        try:
            results = subject.outputs(self.x)
        except Exception:
            if not subject.narrow:
                raise
            self.narrow = True  # It takes nothing but float32.
            results = subject.outputs(self.x, narrow=True)
        self.shapes = [y.shape for y in results]
        self.y = np.concatenate([y.ravel() for y in results] or [[]], dtype=float)
        self.finite = np.isfinite(self.y)
        self.mixed = self.y.size > _MAX_ROWS
        if self.mixed:
            self.weights = self._random((_MIXED_ROWS, self.y.size)) * self.finite
        else:
            self.weights = np.eye(self.y.size)
        self.bounds = np.cumsum([0, *(part.data.size for part in subject.parts)])
        self.faint = [
            1e-13 * np.fmin(abs(p.data).max(initial=0), 1.0).item() for p in subject.parts
        ]
        beside = self.evaluate(self._nudged(2.0**-17) + 1e-5 * np.pi * (self.x == 0))
        self.coarse = self.narrow or any(y.dtype.char in "ef" for y in results)
        self.coarse |= holds_float32(np.r_[self.y, beside])
        # The rows at this point, and their rounding. A sum has that of its terms.
        self.start = np.where(self.finite, self.y, 0)
        sizes = abs(self.start)
        if self.mixed:
            self.start, sizes = self.weights @ self.start, 2 * _norms(self.weights * self.start)
        self.rounding = 2 * sizes * (EPSILON32 if self.coarse else EPSILON)
        self.live_rows = np.ones(_MIXED_ROWS, bool) if self.mixed else self.finite
        self.directions = 0

    def _random(self, shape: Any) -> Any:
        """Random numbers of either sign, none of them near zero."""
        uniform = self.rng.uniform(-0.5, 0.5, shape)
        return uniform + np.copysign(0.5, uniform)

    def _nudged(self, fraction: float) -> Any:
        return self.x * (1 + fraction * self._random(self.x.size))

    def evaluate(self, x: Any) -> Any:
        """The results at another point, or NaN if the function refuses it."""
        try:
            results = self.subject.outputs(x, self.narrow)
            return np.concatenate([y.ravel() for y in results], dtype=float).reshape(self.y.shape)
        except Exception:
            return np.full_like(self.y, np.nan)

    def _change(self, x: Any) -> Any:
        change = self.evaluate(x) - self.y
        return self.weights @ np.where(self.finite, change, 0) if self.mixed else change

    @cached_property
    def claimed(self) -> Any:
        """The claimed derivative of each row with respect to each element."""
        return self.subject.derivative(self.x, self.weights, self.narrow)

    @cached_property
    def coarse_claim(self) -> bool:
        """Whether the claim was computed in float32."""
        return self.coarse or holds_float32(self.claimed)

    @property
    def accuracy(self) -> float:
        """The relative error that rounding, in the claim or unseen in f, may leave."""
        return 2e-5 if self.coarse_claim else 1e-6

    def wobble(self, narrow: bool, epsilon: float) -> Any:
        """How far the claim moves when the inputs move by their rounding: its own noise."""
        moved = np.zeros_like(self.claimed)
        here = self.subject.derivative(self.x, self.weights, narrow)
        for ulps in (2, 4, 8, 16):
            try:
                there = self.subject.derivative(self._nudged(ulps * epsilon), self.weights, narrow)
            except Exception:
                continue  # Outside the domain.
            moved = np.fmax(moved, abs(there - here))
        return np.where(np.isfinite(moved), moved, 0)

    @cached_property
    def noise(self) -> Any:
        """The claim's absolute rounding error. It costs a few calls, so it is found on demand."""
        if not self.coarse_claim:
            return self.wobble(self.narrow, EPSILON)
        return self.wobble(self.narrow, EPSILON32) / 4 + EPSILON32 * self.largest

    def _largest_in_array(self, numbers: Any) -> Any:
        sizes = np.where(np.isfinite(numbers), abs(numbers), 0)
        arrays = np.split(sizes, self.bounds[1:-1], axis=-1)
        return np.repeat([array.max(initial=0) for array in arrays], np.diff(self.bounds))

    @cached_property
    def top(self) -> Any:
        """For each element, the largest claim in its array."""
        return self._largest_in_array(self.claimed)

    @cached_property
    def largest(self) -> Any:
        """The same as a yardstick: 0 for an element on a far smaller scale than its neighbours."""
        return self.top * ((self.x == 0) | (abs(self.x) >= 1e-6 * self._largest_in_array(self.x)))

    def findings(self) -> Iterator[Finding]:
        """Every derivative that finite differences contradict or cannot confirm."""
        parts = np.split(np.arange(self.x.size), self.bounds[1:-1])
        parts = [part[np.isfinite(self.x[part])] for part in parts]
        limit = _SMALL_PART if self.x.size > _MAX_ELEMENTS else _MAX_ELEMENTS
        large = [part for part in parts if part.size > limit]
        small = np.concatenate([part[: 0 if part.size > limit else None] for part in parts])
        if small.size > _MAX_ELEMENTS:
            large.append(small)
        elif small.size:
            yield from self._check_elements(small)
        for elements in large:
            yield from self._check_directions(elements)

    def _element_line(self, i: int) -> Line:
        def change(t: float) -> Any:
            x = self.x.copy()
            x[i] += t
            return self._change(x)

        part = np.searchsorted(self.bounds, i, side="right") - 1
        return Line(change, self.start, self.rounding, abs(self.x[i]), self.faint[part])

    def _check_elements(self, elements: Any) -> Iterator[Finding]:
        lines = [self._element_line(i) for i in elements]
        claimed = self.claimed[:, elements].T
        negligible = self.largest[elements, None] * (1e-4 if self.coarse else 1e-6)
        value, error = glance(lines, 2.0**-7 if self.coarse else _STEPS[0])
        doubt = abs(claimed - value) + error
        close = abs(claimed - value) <= 3 * (error + self.accuracy * abs(value))
        sharp = doubt < (1e-4 if self.coarse else 1e-5) * abs(value)
        pending = ~(close & (sharp | (abs(claimed) + doubt < negligible)))
        pending &= self.live_rows
        # The worst first, since a few failures are enough for a report.
        order = np.argsort(-np.where(pending & ~close, np.nan_to_num(doubt), 0).max(axis=1))
        failures = 0
        for k in order[pending.any(axis=1)[order]]:
            still = pending[k] & (claimed[k] == 0) & (value[k] == 0)
            if still.any():
                pending[k] &= ~level(lines[k], still)
            i, rows = elements[k], np.flatnonzero(pending[k]).tolist()
            for row, slope in zip(rows, survey(lines[k], rows) if rows else [], strict=True):
                claim = claimed[k, row]
                verdict, why = self._judge(claim, slope, abs(slope.value), 0, negligible[k, 0])
                if verdict != "pass":
                    noise = self.noise[row, i]
                    verdict, why = self._judge(
                        claim, slope, abs(slope.value), noise, negligible[k, 0]
                    )
                if verdict == "fail" and abs(claim - slope.value) < 16 * EPSILON * self.top[i]:
                    verdict, why = "inconclusive", "that is only the rounding of larger derivatives"
                if verdict != "pass":
                    failures += verdict == "fail"
                    yield Finding(verdict, i, row, claim, slope, why)
            if failures >= 3:
                return

    def _judge(
        self, claim: float, slope: Slope, size: float, noise: float, negligible: float
    ) -> tuple[str, str]:
        """The verdict on one derivative, whose terms have this `size`, and the reason for doubt."""

        def agrees(value: float, error: float) -> bool:
            return abs(claim - value) <= 3 * (error + noise + self.accuracy * size)

        if slope.trouble:
            return "inconclusive", slope.trouble
        doubt = abs(claim - slope.value) + slope.error
        flat = slope.error <= (1e-3 if self.coarse else 1e-6) * slope.nearby
        if agrees(slope.value, max(slope.error, slope.worst_error)):
            zero = abs(claim) <= noise and size <= 3 * slope.error and flat and not slope.rivals
            confirmed = doubt <= RESOLUTION * size and agrees(slope.value, slope.error)
            if confirmed or zero or abs(claim) + doubt < negligible:
                return "pass", ""
            hint = ", as the function computes in float32" * self.coarse
            return "inconclusive", f"finite differences are too coarse here to confirm it{hint}"
        if any(agrees(*rival) for rival in slope.rivals):
            return "inconclusive", "the slope depends on the size of the step"
        if slope.one_sided and not (math.isfinite(claim) and slope.error < 1e-3 * size):
            return "inconclusive", "this is the edge of the function's domain"
        if not math.isfinite(claim) and not (slope.error < 1e-3 * size or flat):
            return "inconclusive", "the gradient is not finite, and the slope may not be"
        return "fail", ""

    def _direction_line(self, elements: Any, direction: Any) -> Line:
        full = np.zeros(self.x.size)
        full[elements] = direction
        # x + t·v is rounded in every element, which one element's step can avoid.
        moved = np.nan_to_num(self.claimed[:, elements] * self.x[elements], posinf=0, neginf=0)
        rounding = self.rounding + EPSILON * _norms(moved)
        return Line(lambda t: self._change(self.x + t * full), self.start, rounding, 1.0)

    def _check_directions(self, elements: Any) -> Iterator[Finding]:
        claimed, sizes = self.claimed[:, elements], abs(self.x[elements])
        unusable = elements[~np.isfinite(claimed[self.live_rows]).all(0)]
        if unusable.size:
            yield from self._check_elements(unusable[:3])
            elements = np.setdiff1d(elements, unusable)
            claimed, sizes = self.claimed[:, elements], abs(self.x[elements])
        typical = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
        # Steps in proportion to each element stay in the domain. Even ones reach the small too.
        for scale in (np.where(sizes > 0, sizes, typical), np.maximum(sizes, typical)):
            direction = scale * self._random(elements.size)
            found = list(self._check_direction(elements, direction))
            yield from found
            if found:
                return

    def _check_direction(self, elements: Any, direction: Any) -> Iterator[Finding]:
        self.directions += 1
        line, terms = (
            self._direction_line(elements, direction),
            self.claimed[:, elements] * direction,
        )
        claims, sizes = terms.sum(axis=1), _norms(terms)
        rows = np.flatnonzero(self.live_rows).tolist()
        for step in _STEPS:
            value, error = (a[0] for a in glance([line], step))
            if np.all(error[rows] < 1e-6 * sizes[rows]):
                slopes = [Slope(value[row], error[row], step) for row in rows]
                break
        else:
            slopes = survey(line, rows)
        for row, slope in zip(rows, slopes, strict=True):
            claim, size = claims[row], max(sizes[row], abs(slope.value))
            verdict, why = self._judge(claim, slope, size, 0, 0)
            if verdict != "pass":
                noise = _norms(self.noise[:, elements] * direction)[row]
                verdict, why = self._judge(claim, slope, size, noise, 0)
            # One wrong element among a million hardly shows in the sum, so follow up any excess.
            if not slope.trouble and abs(claim - slope.value) > slope.error + 1e-12 * size:
                suspects = {self._bisect(elements, direction, row, slope.step)}
                suspects.add(elements[np.argmax(abs(self.claimed[row, elements]))])
                found = [f for f in self._check_elements(np.array([*suspects])) if not f.why]
                if found:
                    yield from found
                    return
            if verdict != "pass":
                yield Finding(verdict, elements[0], row, claim, slope, why, along_direction=True)

    def _bisect(self, elements: Any, direction: Any, row: int, step: float) -> int:
        """An element that accounts for much of the disagreement along a direction."""
        full = np.zeros(self.x.size)

        def excess(start: int, stop: int) -> float:
            full[:] = 0
            full[elements[start:stop]] = direction[start:stop]
            near, far = (
                self._change(self.x + h * full)[row] - self._change(self.x - h * full)[row]
                for h in (step, 2 * step)
            )
            claim = self.claimed[row, elements[start:stop]] @ direction[start:stop]
            return float((8 * near - far) / (12 * step) - claim)

        start, stop = 0, elements.size
        total = excess(start, stop)
        while stop - start > 1:
            middle = (start + stop) // 2
            first = excess(start, middle)
            if abs(first) >= abs(total - first):
                stop, total = middle, first
            else:
                start, total = middle, total - first
        return int(elements[start])


def _norms(rows: Any) -> Any:
    """The length of each row, without overflow or underflow."""
    largest = abs(rows).max(axis=1, initial=1e-300, keepdims=True)
    return largest[:, 0] * np.linalg.norm(rows / largest, axis=1)
