"""`check_gradient`: a verdict on a gradient, with no tolerance to choose."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tinygrad_bp.checks.claimed import Claimed
from tinygrad_bp.checks.comparison import Comparison, Finding
from tinygrad_bp.checks.differences import EPSILON32
from tinygrad_bp.checks.subject import Recorded, Subject
from tinygrad_bp.engine import current_mode, refusal
from tinygrad_bp.errors import InputError, RangeError, ShapeError


@dataclass(frozen=True, repr=False)
class GradientReport:
    """What `check_gradient` found. It is true only if the verdict is "pass".

    Where one derivative decided the verdict, the other fields say which, and give both numbers.
    """

    verdict: str
    reason: str
    argument: str | None = None
    index: tuple[int, ...] | None = None
    claimed: float | None = None
    numerical: float | None = None
    error: float | None = None
    order: int = 1

    @property
    def ok(self) -> bool:
        """Whether the verdict is "pass"."""
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"{self.verdict}: {f'at order {self.order}, ' * (self.order > 1)}{self.reason}"


def check_gradient(
    function: Callable[..., Any],
    *args: Any,
    gradient: Any = None,
    argnums: Any = None,
    order: int = 1,
    rng: Any = 0,
) -> GradientReport:
    """Compare the derivatives of `function(*args)` with finite differences.

    Without `gradient`, the function gets Values and the engine is checked, up to this `order`.
    With it, both get plain arrays, and `gradient(*args)` returns the gradient or Jacobian of the
    first argument, or a tuple with one for each. Every float in the arguments is checked, or those
    in `argnums`; they may be nested lists, tuples and dicts, Values or models.

    >>> check_gradient(lambda x: np.sum(np.tanh(x)), np.array([0.5, 2.0]), order=2).verdict
    'pass'
    >>> check_gradient(lambda x: 1e-7 * x**2, 3.0, gradient=lambda x: 0.0)
    fail: the gradient for x is 0, but finite differences give 6e-07 ± ...
    >>> check_gradient(lambda x: abs(x), 0.0)
    inconclusive: at x there is a kink, with slope -1 to the left and 1 to the right. ...
    """
    check_request(function, order)
    if order > 1 and gradient is not None:
        raise InputError("To check a claimed Hessian, use check_gradient(df, x, gradient=hessian).")
    if current_mode().tracing:
        raise refusal("run check_gradient", "Call it outside the function.")
    rng = np.random.default_rng(rng)
    # Probing may leave the function's domain, and the warnings would only mislead.
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        if gradient is not None:
            return _check(Claimed(function, args, argnums, gradient), rng)
        subject = Recorded(function, args, argnums)
        reports = [_check(subject, rng)]
        while len(reports) < order and reports[-1].verdict != "fail":
            subject.deepen(rng)
            reports.append(replace(_check(subject, rng), order=len(reports) + 1))
    if reports[-1].verdict == "fail":
        return reports[-1]
    return next((report for report in reports if not report), reports[-1])


def check_request(function: Any, order: Any) -> None:
    """Refuse what is not a function, or not an order of derivative."""
    if not callable(function):
        raise InputError(f"Expected a function to check, but got {type(function).__name__}.")
    if type(order) is not int or order < 1:
        raise RangeError(f"order must be a whole number from 1 up, but got {order!r}.")


def _check(subject: Subject, rng: np.random.Generator) -> GradientReport:
    check = Comparison(subject, rng)
    if not check.y.size:
        return GradientReport("inconclusive", "the function's result is empty.")
    if not all(np.array_equal(check.evaluate(check.x), check.y, equal_nan=True) for _ in range(2)):
        return GradientReport(
            "inconclusive",
            "the function is not deterministic: the same arguments gave different results. "
            "Fix its random seed, or turn dropout off.",
        )
    try:
        check.claimed  # noqa: B018 - computed here, where a wrong shape is a verdict
    except ShapeError as error:
        return GradientReport("fail", str(error))

    findings = list(check.findings()) if check.finite.any() else []
    if failures := [finding for finding in findings if finding.verdict == "fail"]:
        gaps = [abs(finding.claimed - finding.slope.value) for finding in failures]
        return _report(check, failures[np.argmax(gaps)])
    if not check.finite.all():
        where = np.flatnonzero(~check.finite)[0]
        return GradientReport("inconclusive", f"{_result(check, where)} is {check.y[where]} here.")
    if findings:
        return _report(check, max(findings, key=lambda finding: bool(finding.slope.trouble)))
    if np.isnan(check.x).any() or not np.isfinite(check.x).any():
        where = np.argmax(np.isnan(check.x))
        name = _element(*_locate(check, where))
        return GradientReport("inconclusive", f"{name} is {check.x[where]}.")
    if subject.narrow and not check.narrow and (report := _check_float32(check)) is not None:
        return report
    names = [part.name for part in subject.parts]
    listed = ", ".join(names[:6]) + f" and {len(names) - 6} more" * (len(names) > 6)
    how = f", along {check.directions} random directions" * bool(check.directions)
    what = "gradient" + " of the sum of the results" * subject.summed
    return GradientReport("pass", f"the {what} for {listed} matches finite differences{how}.")


def _check_float32(check: Comparison) -> GradientReport | None:
    """The formula has passed in float64. See that the arguments' own type gives the same."""
    narrow = check.subject.derivative(check.x, check.weights, narrow=True)
    excess = abs(narrow - check.claimed) - 2e-4 * np.maximum(check.largest, abs(check.claimed))
    if not np.all(excess <= 0):
        excess -= 3 * check.wobble(True, EPSILON32)
    if np.all(excess <= 0):
        return None
    row, element = np.unravel_index(np.argmax(excess), excess.shape)
    name, index = _locate(check, int(element))
    claimed, right = float(narrow[row, element]), float(check.claimed[row, element])
    reason = (
        f"the gradient is right in float64, but for {_element(name, index)} it is {claimed:.7g} "
        f"in float32 in place of {right:.7g}. That may be rounding."
    )
    return GradientReport("inconclusive", reason, name, index, claimed, right)


def _position(shapes: list[tuple[int, ...]], flat: int) -> tuple[int, tuple[int, ...]]:
    """Which array an element of their concatenation comes from, and its index there."""
    bounds = np.cumsum([0, *(np.prod(shape, dtype=int) for shape in shapes)])
    which = int(np.searchsorted(bounds, flat, side="right")) - 1
    return which, tuple(map(int, np.unravel_index(flat - bounds[which], shapes[which])))


def _locate(check: Comparison, element: Any) -> tuple[str, tuple[int, ...]]:
    parts = check.subject.parts
    which, index = _position([part.data.shape for part in parts], element)
    return parts[which].name, index


def _element(name: str, index: tuple[int, ...]) -> str:
    return f"{name}{list(index) or ''}"


def _result(check: Comparison, row: Any) -> str:
    which, index = _position(check.shapes, row)
    if getattr(check.subject, "cotangents", ()):
        return f"the gradient for {_element(check.subject.parts[which].name, index)}"
    return _element("the result" if len(check.shapes) == 1 else f"the result[{which}]", index)


def _report(check: Comparison, finding: Finding) -> GradientReport:
    name, index = _locate(check, finding.element)
    slope, along = finding.slope, finding.along_direction
    place = f"a random direction in {name}" if along else _element(name, index)
    what = f"the gradient for {place}"
    if check.y.size > 1:
        result = "a weighted sum of the results" if check.mixed else _result(check, finding.row)
        what = f"the derivative of {result} with respect to {place}"
    error = max(slope.error, slope.worst_error) if finding.why else slope.error
    measured = f"finite differences give {slope.value + 0:.8g} ± {error:.1g}"
    if finding.verdict == "fail":
        reason = f"{what} is {finding.claimed + 0:.8g}, but {measured}."
    elif slope.trouble:
        preposition = "along" if along else "at"
        reason = f"{preposition} {place} {slope.trouble}. Check at another point."
    else:
        reason = f"{what} is {finding.claimed + 0:.8g} and {measured}, but {finding.why}."
    numbers = float(finding.claimed), float(slope.value), float(error)
    return GradientReport(finding.verdict, reason, name, None if along else index, *numbers)
