"""`check_op`: one line that tests an operation across shapes, broadcasting and dtypes."""

import inspect
from collections import Counter
from collections.abc import Callable
from typing import Any

import hypothesis
import numpy as np

from tinygrad_bp import tree
from tinygrad_bp.checks import GradientReport, check_gradient
from tinygrad_bp.checks.gradient import check_request
from tinygrad_bp.checks.subject import plain
from tinygrad_bp.engine import Value
from tinygrad_bp.errors import InputError
from tinygrad_bp.testing.strategies import broadcastable_shapes, generic, interval, seeds
from tinygrad_bp.transforms import jvp, vjp
from tinygrad_bp.transforms.custom import Primitive

Function = Callable[..., Any]
_STRETCHES = [((), (2,)), ((1,), (2,)), ((2,), (2, 2)), ((2, 1), (2, 2))]


def check_op(
    function: Function,
    signature: str | None = None,
    domain: Any = None,
    order: int = 1,
    *,
    dtypes: tuple[Any, ...] = (np.float64, np.float32),
    batch_dims: int = 0,
    settings: hypothesis.settings | None = None,
) -> None:
    """Raise AssertionError, with the smallest failing case, unless `function` passes `check_at`.

    Without a `signature` such as "(m,k),(k,n)->(m,n)", the inputs broadcast against each other.
    With one, they get up to `batch_dims` more leading axes. `domain` is (low, high), or a function
    that maps a generic array into the domain, or a list with one of those for each input.

    >>> check_op(np.log, domain=(0, None), order=2, settings=hypothesis.settings(max_examples=5))
    """
    __tracebackhide__ = True
    check_request(function, order)
    if signature is None:
        count = _count_inputs(function, len(domain) if _one_each(domain) else 0)
        shapes = broadcastable_shapes(count)
    else:
        shapes = broadcastable_shapes(signature=signature, max_dims=batch_dims)
        count = signature.partition("->")[0].count("(")
    domains = list(domain) if _one_each(domain) else [domain] * count
    if len(domains) != count:
        raise InputError(f"{_name(function)} has {count} inputs, but domain has {len(domains)}.")
    for bounds in domains:
        if bounds is not None and not callable(bounds):
            interval(bounds)
    verdicts: Counter[bool] = Counter()
    doubts: list[GradientReport] = []

    def holds(shapes: Any, seed: int) -> None:
        __tracebackhide__ = True
        rng = np.random.default_rng(seed)
        inputs = [_short(generic(rng, s, d), d) for s, d in zip(shapes, domains, strict=True)]
        report = check_at(function, *inputs, order=order, dtypes=dtypes)
        verdicts[report.ok] += 1
        doubts.extend([report] * (not report))

    # The time that a check takes says nothing about the op. All other settings are the user's.
    configured = hypothesis.settings(settings, deadline=None, report_multiple_bugs=False)
    configured(hypothesis.given(shapes, seeds)(holds))()
    # A short search may never stretch some input, and that is where most bugs lie.
    for position in range(count if signature is None and count > 1 else 0):
        for short, full in _STRETCHES:
            holds([short if i == position else full for i in range(count)], position)
    if verdicts[False] > verdicts[True]:
        raise AssertionError(
            f"{_name(function)} could not be checked on {verdicts[False]} of {verdicts.total()} "
            f"examples. Give a domain= in which it is finite and smooth. One was {doubts[0]}"
        )


def check_at(
    function: Function,
    *inputs: Any,
    order: int = 1,
    dtypes: tuple[Any, ...] = (np.float64, np.float32),
) -> GradientReport:
    """What `check_op` asks at one point. It raises AssertionError, or returns the report.

    The derivatives up to `order` must not fail `check_gradient`, the inputs must stay unchanged,
    and float32 must give the results and gradients of float64, to within its rounding.

    >>> check_at(np.multiply, np.array([1.0, 2.0]), np.array(3.0)).verdict
    'pass'
    """
    __tracebackhide__ = True
    try:
        with np.errstate(all="ignore"):
            problem, report = _examine(function, [np.array(x) for x in inputs], order, dtypes)
    except Exception as error:
        problem = f"it raised {type(error).__name__}: {error}"
        raise AssertionError(_failure(function, inputs, order, problem)) from error
    if problem:
        raise AssertionError(_failure(function, inputs, order, problem))
    return report


def _examine(
    function: Function, inputs: list[Any], order: int, dtypes: Any
) -> tuple[str, GradientReport]:
    if (changed := _changed_input(function, inputs)) is not None:
        problem = f"it changes input {changed} in place. Work on a copy."
        return problem, GradientReport("fail", problem)
    report = check_gradient(function, *inputs, order=order)
    if report.verdict == "fail":
        return str(report).removeprefix("fail: "), report
    if not report:
        return "", report
    wide = _results_and_gradients(function, inputs, np.float64)
    if order > 1 and not _linear_in_upstream(function, inputs, wide):
        return "a rule loses the derivative with respect to its upstream gradient.", report
    for dtype in set(map(np.dtype, dtypes)) - {np.dtype(np.float64)}:
        narrow = _results_and_gradients(function, inputs, dtype)
        for (what, expected), got in zip(wide.items(), narrow.values(), strict=True):
            if not _near(got, expected, 1e-3):
                # An ill-conditioned point magnifies the rounding of the inputs themselves.
                moved = _results_and_gradients(function, _nudged(inputs), np.float64)[what]
                if not _near(got, expected, 1e-3, abs(moved - expected).max()):
                    return f"{what} is {got} in {dtype}, but {expected} in float64.", report
    return "", report


def _changed_input(function: Function, inputs: list[Any]) -> int | None:
    runs: list[tuple[Function, list[Any]]] = [(function, [_tracked(x, x.dtype) for x in inputs])]
    if isinstance(function, Primitive):  # It is given copies, which would hide the habit.
        runs.append((function.op.forward.function, [x.copy() for x in inputs]))  # type: ignore[attr-defined]
    for run, given in runs:
        run(*given)
        for i, (before, after) in enumerate(zip(inputs, given, strict=True)):
            if not np.array_equal(before, plain(after, "An input"), equal_nan=True):
                return i
    given = [x.copy() for x in inputs]
    try:
        function(*given)
    except Exception:
        return None  # It takes only Values.
    same = [np.array_equal(*pair, equal_nan=True) for pair in zip(inputs, given, strict=True)]
    return None if all(same) else same.index(False)


def _tracked(x: Any, dtype: Any) -> Any:
    return Value(x.astype(dtype)) if x.dtype.kind == "f" else x.copy()


def _of_floats(function: Function, inputs: list[Any]) -> tuple[Function, list[Any]]:
    """The function of its float inputs alone, with a flat list of results, and those inputs."""

    def partial(*floats: Any) -> list[Any]:
        rest = iter(floats)
        return tree.flatten(function(*(next(rest) if x.dtype.kind == "f" else x for x in inputs)))[
            0
        ]

    return partial, [x for x in inputs if x.dtype.kind == "f"]


def _pattern(x: Any) -> Any:
    """Fixed, uneven weights in the shape of `x`."""
    return np.cos(1.0 + np.arange(np.size(x))).reshape(np.shape(x))


def _results_and_gradients(function: Function, inputs: list[Any], dtype: Any) -> dict[str, Any]:
    partial, floats = _of_floats(function, inputs)
    results, pullback = vjp(partial, *(x.astype(dtype) for x in floats))
    found = {f"result {i}": y for i, y in enumerate(results)}
    for i, grad in enumerate(pullback([_pattern(y) for y in results])):
        found[f"the gradient of input {i}"] = grad
    return {what: plain(x, what).astype(float) for what, x in found.items()}


def _linear_in_upstream(function: Function, inputs: list[Any], wide: dict[str, Any]) -> bool:
    """Whether u·(J v) equals (Jᵀu)·v. Forward mode differentiates the rules by their upstream."""
    partial, floats = _of_floats(function, inputs)
    _, tangents = jvp(partial, floats, [_pattern(x) for x in floats])
    grads = list(wide.values())[len(tangents) :]
    terms = [
        (plain(x, "A tangent") * _pattern(x)).ravel() for x in (*tangents, *(-g for g in grads))
    ]
    total = np.concatenate(terms)
    return bool(abs(total.sum()) <= 1e-8 * abs(total).sum() + 1e-12)


def _nudged(inputs: list[Any]) -> list[Any]:
    return [x * (1 + 1e-5 * _pattern(x)) if x.dtype.kind == "f" else x for x in inputs]


def _near(got: Any, expected: Any, relative: float, absolute: float = 0.0) -> bool:
    allowed = relative * abs(expected).max(initial=1e-2) + absolute
    return got.shape == expected.shape and bool(np.all(abs(got - expected) <= allowed))


def _short(x: Any, domain: Any) -> Any:
    """Numbers of five digits, which make a reproducer easy to read, if the domain has room."""
    if callable(domain) or x.dtype.kind != "f":
        return x
    short = np.reshape([float(f"{number:.5g}") for number in x.flat], x.shape)
    low, high = interval(domain or (None, None))
    return short if np.all(abs(short - x) < 1e-3 * (high - low)) else x


def _one_each(domain: Any) -> bool:
    """Whether this is a list of domains, and not the two ends of one."""
    if not isinstance(domain, list | tuple):
        return False
    return any(callable(d) or isinstance(d, list | tuple) for d in domain) or (
        isinstance(domain, list) and all(d is None for d in domain)
    )


def _count_inputs(function: Function, domains: int) -> int:
    if isinstance(function, Primitive):
        return len(function.op.rules)
    if isinstance(function, np.ufunc):
        return function.nin
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        parameters = {}.values()
    count = domains or sum(
        p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters
    )
    if not count:
        raise InputError(
            f"check_op cannot tell how many inputs {_name(function)} takes. Give a signature, or "
            "a list of domains such as domain=[None, None]."
        )
    return count


def _name(function: Function) -> str:
    name = getattr(function, "__name__", "f")
    if getattr(np, name, None) is function:
        return f"np.{name}"
    return name if name.isidentifier() else "f"


def _literal(x: Any) -> str:
    x = np.asarray(x)
    numbers = repr(x.tolist()).replace("inf", "np.inf").replace("nan", "np.nan")
    return f"np.array({numbers})"


def _failure(function: Function, inputs: Any, order: int, problem: str) -> str:
    name, shapes = _name(function), " and ".join(str(np.shape(x)) for x in inputs)
    arguments = [name, *map(_literal, inputs), *[f"order={order}"] * (order > 1)]
    return (
        f"{name} fails on shape{'s' * (len(inputs) > 1)} {shapes}: {problem}\n"
        f"To reproduce{', with f as your function' * (name == 'f')}:\n"
        "    import numpy as np\n"
        "    from tinygrad_bp.testing import check_at\n"
        f"    check_at({', '.join(arguments)})"
    )
