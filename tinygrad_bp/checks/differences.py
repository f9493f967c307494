"""Derivatives by finite differences, each with an estimate of its own error.

Difference quotients at neighbouring steps are extrapolated to a step of zero, and how much the
result depends on the last of them is its error. `glance` does that once. `survey` does it on a
ladder of steps from the rounding of x upwards, and finds the range in which the answer is steady.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

EPSILON, EPSILON32 = float(np.finfo(np.float64).eps), float(np.finfo(np.float32).eps)
_RATIO = np.e  # Between steps. If a power of it were near one of 2, rounding errors would recur.
_SAFETY = 3.0
_CENTRAL, _GAP, _ONE_SIDED = (2, 4, 6), (1, 3, 5), (1, 2, 3)  # The powers of h in each error.


@dataclass(frozen=True)
class Line:
    """A function along one direction through a point."""

    change: Callable[[float], Any]  # f(x + t) − f(x) for each output; NaN outside the domain.
    start: Any  # Each output at x.
    rounding: Any  # Of each output at x.
    position: float  # The size of x in units of t.
    # Steps below this are lost in the rounding of the array's other elements, if f mixes them.
    faint: float = 0.0

    def steps(self, smallest: float, count: int) -> Any:
        """Rising steps, rounded so that x + h and x − h are exact."""
        return (self.position + smallest * _RATIO ** np.arange(count)) - self.position

    def sample(self, steps: Any) -> Any:
        """The changes, indexed by step, side (right, left) and output."""
        return np.array([(self.change(h), self.change(-h)) for h in steps])


class Slope(NamedTuple):
    """What a survey found out about one output."""

    value: float
    error: float
    step: float = 0.0
    # The function's mean slope over wider steps: what a derivative of zero is measured against.
    nearby: float = 0.0
    # The error if the best steps were lucky, or too small to show some rounding inside f.
    worst_error: float = 0.0
    # Why there may be no derivative here.
    trouble: str = ""
    one_sided: bool = False
    # (value, error) where another range of steps gives another steady answer.
    rivals: tuple[tuple[float, float], ...] = ()


def holds_float32(x: Any) -> bool:
    """Whether these numbers look as if they had been rounded to float32."""
    x = x[np.isfinite(x)]
    return bool(np.all(x.astype(np.float32) == x) and np.any(np.frexp(x)[0] * 2**12 % 1))


def _extrapolate(quotients: Any, steps: Any, powers: tuple[int, ...]) -> tuple[Any, Any]:
    """For each run of neighbouring steps: the limit at zero, and what its last step added to it."""
    shape = (*steps.shape, *(1,) * (quotients.ndim - steps.ndim))
    terms = [(steps / np.median(steps, axis=0)).reshape(shape) ** power for power in powers]
    limit = previous = quotients
    while terms:  # Brezinski's E-algorithm: Richardson's, for steps in any ratio.
        term, previous = terms.pop(0), limit
        weight = term[:-1] / (term[1:] - term[:-1])
        limit, *terms = (a[:-1] + weight * (a[:-1] - a[1:]) for a in (limit, *terms))
    return limit, abs(limit - previous[:-1])


@np.errstate(all="ignore")
def glance(lines: list[Line], step: float) -> tuple[Any, Any]:
    """Slopes and their errors by line and output, from six calls each. A kink counts as error."""
    steps = np.array([line.steps(step * min(line.position or 1, 1), 3) for line in lines]).T
    changes = np.stack([line.sample(h) for line, h in zip(lines, steps.T, strict=True)], axis=2)
    right, left = changes[:, 0] / steps[..., None], -changes[:, 1] / steps[..., None]
    value, error = _extrapolate((right + left) / 2, steps, _CENTRAL[:2])
    gap, _ = _extrapolate((right - left) / 2, steps, _GAP[:2])
    rounding = np.array([line.rounding for line in lines]) + EPSILON * abs(changes[0]).max(axis=0)
    return value[0], _SAFETY * (error[0] + abs(gap[0])) + rounding / steps[0, :, None]


@np.errstate(all="ignore")
def level(line: Line, outputs: Any) -> Any:
    """Which of these outputs ignore this direction, as a ReLU that is off does.

    One whose first change is hardly more than its rounding is not level, only gently sloped.
    """
    unit, undecided = max(line.position, 1.0), outputs.copy()
    found = outputs.copy()
    for count, step in enumerate(unit * 2.0 ** np.arange(-12, 24, 5)):
        change = abs(line.sample([step])[0]).max(axis=0)
        moved = undecided & (change != 0)
        found[moved] = count > 0 and ~(change[moved] < 1e5 * line.rounding[moved])
        undecided &= ~moved & ((line.rounding > 0) | (count < 2))
        if not undecided.any():
            break
    return found


@np.errstate(all="ignore")
def survey(line: Line, outputs: Any) -> list[Slope]:
    """The slope of each of these outputs, at whichever steps suit it."""
    unit = max(line.position, 1.0)
    smallest = max(2 * EPSILON * line.position or line.faint or 1e-27, 1e-320)
    first = min(line.position or 1, 1e300) / 2  # Steps up to this keep the sign of x.
    steps = line.steps(smallest, max(8, int(np.log(first / smallest) / np.log(_RATIO)) + 1))
    changes = line.sample(steps)[..., outputs]

    def climb(count: int, stride: float = 1.0) -> bool:
        nonlocal steps, changes
        if not np.isfinite(changes[-1]).any():
            return False
        more = line.steps(steps[-1] * _RATIO * stride, count)
        steps, changes = np.r_[steps, more], np.r_[changes, line.sample(more)[..., outputs]]
        return True

    def slopes() -> list[Slope]:
        return [_slope(line, output, steps, changes[..., i]) for i, output in enumerate(outputs)]

    # Where x is tiny, f may still vary on the scale of 1. The range in between holds nothing new.
    while steps[-1] < unit / 4 and np.isfinite(changes[-1]).all():
        climb(1, max(1.0, 1e-24 / steps[-1]))
    found = slopes()
    # Wider steps still, while they go on making an unclear answer clearer.
    while steps[-1] < 1e7 * unit and any(
        s.step >= steps[-5] and s.error > 1e-7 * abs(s.value) for s in found
    ):
        if not climb(4):
            break
        found = slopes()
    return found


def _slope(line: Line, output: int, steps: Any, changes: Any) -> Slope:
    inside = np.logical_and.accumulate(np.isfinite(changes)).sum(axis=0)
    sides = np.flatnonzero(inside >= 5)
    if not sides.size:
        return Slope(np.nan, np.inf, trouble="the function is not finite on either side")
    count = inside[sides].min()
    return _Ladder(line, output, steps[:count], changes[:count, sides], sides).slope()


class _Ladder:
    """An estimate of one slope from each four neighbouring steps, and the choice among them."""

    def __init__(self, line: Line, output: int, steps: Any, changes: Any, sides: Any) -> None:
        rounding, unit = line.rounding[output], max(line.position, 1.0)
        self.steps, self.rounding, self.unit, self.faint = steps[:-3], rounding, unit, line.faint
        self.quotients = changes / steps[:, None] * np.array([1, -1])[sides]
        self.sizes = sizes = abs(changes).max(axis=1)
        self.reach = sizes[steps <= 4 * unit].max(initial=0)
        self.jitter = sizes[steps <= 1e-9 * unit].max(initial=0)
        # Steps that change nothing may be lost in the rounding of some larger number inside f.
        self.flat = np.logical_and.accumulate(sizes == 0)
        epsilon = EPSILON32 if holds_float32(line.start[output] + changes) else EPSILON
        grain = epsilon * max(1.0, self.reach)
        hidden = self.flat * sizes.min(initial=grain, where=sizes > 0)
        self.floor = (rounding + EPSILON * sizes + hidden + 5e-324)[:-3]

        self.one_sided = sides.size == 1
        if self.one_sided:
            self.value, scatter = _extrapolate(self.quotients[:, 0], steps, _ONE_SIDED)
            scatter += abs(np.gradient(self.value))
        else:
            self.value, scatter = _extrapolate(self.quotients.mean(axis=1), steps, _CENTRAL)
            # Half the difference between the slopes to the right and left: zero unless at a kink.
            self.gap, gap_scatter = _extrapolate(self.quotients @ [0.5, -0.5], steps, _GAP)
            self.gap_error = self._error(gap_scatter + abs(np.gradient(self.gap)))
            scatter += abs(self.gap)
        # What the last step added is a small share of the noise in the first. Neighbours show it.
        change = abs(np.diff(self.value))
        scatter += np.minimum(np.r_[change, change[-1]], np.r_[change[0], change])
        self.noise, self.error = scatter * self.steps, self._error(scatter)

    def _error(self, scatter: Any) -> Any:
        # A small scatter may be luck. Whatever noise the smaller steps met, this one met too.
        noise = np.maximum.accumulate(scatter * self.steps)
        return (_SAFETY * np.r_[noise[1:], noise[-1]] + self.floor) / self.steps

    def slope(self) -> Slope:
        """The best estimate among the smallest steps that show more than rounding."""
        value, error, steps, flat = self.value, self.error, self.steps, self.flat
        runs = _steady(value, error)
        precise = [run for run in runs if error[run[0]] < 1e-3 * abs(value[run[0]])]
        if not precise and 0 < self.reach <= min(100 * self.jitter, 1e-13 + 100 * self.rounding):
            # A constant, such as the sum of a softmax, that only rounding moves.
            return Slope(0.0, _SAFETY * self.reach / min(self.unit, steps[-1]), steps[-1], np.inf)
        run, later = runs[0], [run for run in precise if run is not runs[0]]
        if later and steps[run[0]] < self.unit * (1e-6 if flat[run[0]] else 1e-14):
            run = later[0]
        best, others = run[0], [other[0] for other in runs if other is not run]
        # Another run is a rival if it says something clear, or if this one may be an artefact.
        rivals = [
            i
            for i in others
            if flat[i] or error[i] < abs(value[i]) / 20 or steps[best] < self.faint
        ]
        return Slope(
            float(value[best]),
            float(error[best]),
            float(steps[best]),
            nearby=np.inf if flat[best] else float(abs(self.quotients[best:]).max()),
            worst_error=max(error[run[:3][-1]], self._coarsest_noise() / steps[best]),
            trouble=self._trouble(),
            one_sided=self.one_sided,
            rivals=tuple((value[i], error[i]) for i in rivals),
        )

    def _coarsest_noise(self) -> float:
        """The largest scatter that stays the same over five steps, and is dwarfed by f's change."""
        if self.noise.size < 5:
            return 0.0
        windows = np.lib.stride_tricks.sliding_window_view(self.noise, 5)
        high, count = windows.max(axis=1), len(windows)
        steady = (high < 3 * windows[:, :2].max(axis=1)) & (self.steps[:count] < self.unit)
        return float(high[steady & (high < 1e-3 * self.sizes[4 : 4 + count])].max(initial=0))

    def _trouble(self) -> str:
        if self.sizes[0] > max(self.sizes[4] / 4, 1e-4 * self.reach, 100 * self.rounding):
            return "the function jumps"
        if self.one_sided:
            return ""
        best = _steady(self.gap, self.gap_error)[0][0]
        middle, gap = self.value[best], self.gap[best]
        if not abs(gap) > max(3 * self.gap_error[best], 1e-6 * abs(middle)):
            return ""
        left, right = np.round([middle / gap - 1, middle / gap + 1], 6) * gap + 0
        return f"there is a kink, with slope {left:.4g} to the left and {right:.4g} to the right"


def _steady(value: Any, error: Any) -> list[list[int]]:
    """The runs of steps whose estimates agree, from small steps up. Each has its best first."""
    runs: list[list[int]] = [[]]
    low, high = -np.inf, np.inf
    for i in np.flatnonzero(np.isfinite(value + error)).tolist():
        low, high = max(low, value[i] - error[i]), min(high, value[i] + error[i])
        if low > high:
            # So short a run among the smallest steps is a coincidence of rounding.
            runs = [[]] if len(runs) == 1 and len(runs[0]) < 3 else [*runs, []]
            low, high = value[i] - error[i], value[i] + error[i]
        runs[-1].append(i)
    return [sorted(run, key=error.__getitem__) or [0] for run in runs]
