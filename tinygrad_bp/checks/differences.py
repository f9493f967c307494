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
_RATIO = 2.83  # Between steps. With a power of two, their rounding errors would be alike.
_SAFETY = 3.0
_CENTRAL, _GAP, _ONE_SIDED = (2, 4, 6), (1, 3, 5), (1, 2, 3)  # The powers of h in each error.


@dataclass(frozen=True)
class Line:
    """A function along one direction through a point."""

    change: Callable[[float], Any]  # f(x + t) − f(x) for each output; NaN outside the domain.
    rounding: Any  # Of each output at x.
    position: float  # The size of x in units of t.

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
    # Why there may be no derivative here.
    trouble: str = ""
    one_sided: bool = False
    # (value, error) where another range of steps gives another steady answer.
    rivals: tuple[tuple[float, float], ...] = ()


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
    smallest = max(2 * EPSILON * (line.position or 1e-12), 1e-320)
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
        return [
            _slope(steps, changes[..., i], line.rounding[output], unit)
            for i, output in enumerate(outputs)
        ]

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


def _slope(steps: Any, changes: Any, rounding: float, unit: float) -> Slope:
    inside = np.logical_and.accumulate(np.isfinite(changes)).sum(axis=0)
    one_sided = bool(inside.min() < 5)
    count = inside.max() if one_sided else inside.min()
    if count < 5:
        return Slope(np.nan, np.inf, trouble="the function is not finite on either side")
    steps, changes = steps[:count], changes[:count]
    quotients = changes / steps[:, None] * [1, -1]
    if one_sided:
        changes, quotients = changes[:, [inside.argmax()]], quotients[:, [inside.argmax()]]
    sizes = abs(changes).max(axis=1)
    reach = sizes[steps <= 4 * unit].max(initial=0)

    # Steps that change nothing may be lost in the rounding of some larger number inside f.
    flat = np.logical_and.accumulate(sizes == 0)
    hidden = min(sizes[sizes > 0].min(initial=np.inf), EPSILON * max(1.0, reach))
    floor = (rounding + EPSILON * sizes + hidden * flat + 5e-324)[:-3] / steps[:-3]

    def with_noise(error: Any) -> Any:
        # A small error may be luck. Whatever noise the smaller steps met, this one met too.
        noise = np.maximum.accumulate(error * steps[:-3])
        return _SAFETY * np.r_[noise[1:], noise[-1]] / steps[:-3] + floor

    if one_sided:
        value, error = _extrapolate(quotients[:, 0], steps, _ONE_SIDED)
        error = with_noise(error + abs(np.gradient(value)))
    else:
        value, error = _extrapolate(quotients.mean(axis=1), steps, _CENTRAL)
        gap, gap_error = _extrapolate(quotients @ [0.5, -0.5], steps, _GAP)
        gap_error = with_noise(gap_error + abs(np.gradient(gap)))
        error = with_noise(error + abs(gap))

    best, *others = _steady(value, error)
    precise = [i for i in (best, *others) if error[i] < 1e-3 * abs(value[i])]
    jitter = sizes[steps <= 1e-9 * unit].max(initial=0)
    if not precise and 0 < reach <= min(100 * jitter, max(1e-13, 100 * rounding)):
        # A constant, such as the sum of a softmax, that only rounding moves.
        return Slope(0.0, _SAFETY * reach / min(unit, steps[-1]), steps[-1], np.inf)
    later = [i for i in precise if i != best]
    if later and steps[best] < unit * (1e-6 if flat[best] else 1e-14):
        best, others = later[0], [best, *others]  # The smallest steps only saw rounding.
    slope = Slope(
        float(value[best]),
        float(error[best]),
        float(steps[best]),
        float(abs(quotients[best:]).max()) if not flat[best] else np.inf,
        one_sided=one_sided,
        rivals=tuple(
            (value[i], error[i]) for i in others if flat[i] or error[i] < abs(value[i]) / 4
        ),
    )
    if sizes[0] > max(sizes[4] / 4, 1e-4 * reach, 100 * rounding):
        return slope._replace(trouble="the function jumps here")
    if not one_sided:
        at = _steady(gap, gap_error)[0]
        if abs(gap[at]) > max(3 * gap_error[at], 1e-6 * abs(value[at])):
            left, right = (
                np.round([value[at] - gap[at], value[at] + gap[at]] / gap[at], 6) * gap[at]
            )
            sides = f"{left + 0:.4g} to the left and {right + 0:.4g} to the right"
            return slope._replace(trouble=f"there is a kink, with slope {sides}")
    return slope


def _steady(value: Any, error: Any) -> list[int]:
    """The best estimate in each run of steps that agree with each other, smallest steps first."""
    bests, start, low, high = [0], 0, -np.inf, np.inf
    for i, (v, e) in enumerate(zip(value.tolist(), error.tolist(), strict=True)):
        if not np.isfinite(v + e):
            continue
        low, high = max(low, v - e), min(high, v + e)
        if low > high:
            # A run this short among the smallest steps is a coincidence of rounding.
            bests[len(bests) - (i - start < 3 and len(bests) == 1) :] = [i]
            start, low, high = i, v - e, v + e
        elif not error[bests[-1]] < e:
            bests[-1] = i
    return bests
