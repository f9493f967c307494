"""Random expression graphs, with shared nodes, broadcasting, reductions and products."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from hypothesis import strategies as st

from tinygrad_bp.functions.activations import relu, sigmoid, softmax, softplus
from tinygrad_bp.testing.strategies import broadcastable_shapes, generic, seeds

# Each is defined for all real numbers, and has a moderate result for moderate operands.
_SMOOTH = (
    "{a} + {b}",
    "{a} * {b}",
    "{a} - {b}",
    "{a} / (1 + {b} ** 2)",
    "np.tanh({a})",
    "np.sin({a})",
    "np.cos({a})",
    "np.arctan({a})",
    "np.exp(np.sin({a}))",
    "np.log(1 + {a} * {a})",
    "np.sqrt({a} ** 2 + 0.5)",
    "(1.5 + np.cos({a})) ** np.sin({b})",
    "np.logaddexp({a}, {b})",
    "sigmoid({a})",
    "softplus({a})",
    "-{a}",
    "2 - 0.5 * {a}",
)
# The odd constants keep a node that meets itself, or a zero from relu, off the kink.
_KINKED = (
    "relu({a} - 0.137)",
    "abs({a} + 0.291)",
    "np.maximum({a}, 0.9 * {b} + 0.173)",
    "np.minimum({a}, 1.1 * {b} - 0.219)",
    "np.where({a} > 0.317, {a}, {b})",
)
_TENSOR = (
    "np.sum({a})",
    "np.mean({a}, axis=0)",
    "np.sum({a}, axis=-1, keepdims=True)",
    "np.cumsum({a}, axis=-1)",
    "softmax({a})",
    "{a} @ {b}",
    "{a} @ np.transpose({a})",
    "np.transpose({a})",
    "np.reshape({a}, -1)",
    "{a}[0]",
    "{a}[..., ::-1]",
    "{a}[np.array([0, -1, 0])]",
    "np.stack([{a}, {b}])",
    "np.concatenate([{a}, {b}])",
)
_NAMES = {"np": np, "relu": relu, "sigmoid": sigmoid, "softmax": softmax, "softplus": softplus}
_MAX_SIZE, _MAX_MAGNITUDE = 64, 30


@dataclass(frozen=True, repr=False, eq=False)
class Expression:
    """A scalar function of some arrays. Call it on plain arrays or Values, or transform it.

    `inputs` is a generic point for it, and `source` is its code.
    """

    source: str
    inputs: tuple[Any, ...] = field(default=())

    @cached_property
    def function(self) -> Any:
        """The same as an ordinary function."""
        names = dict[str, Any](_NAMES)
        exec(self.source, names)
        return names["expression"]

    def __call__(self, *inputs: Any) -> Any:
        return self.function(*inputs)

    def __repr__(self) -> str:
        return f"Expression('''\n{self.source}''', inputs={self.inputs!r})"


@st.composite
def expressions(
    draw: st.DrawFn,
    max_inputs: int = 3,
    max_steps: int = 8,
    *,
    scalars: bool = False,
    smooth: bool = False,
    dtype: Any = float,
) -> Expression:
    """Random graphs that end in a scalar. `scalars` leaves out tensors, and `smooth` kinks.

    >>> from hypothesis import find
    >>> graph = find(expressions(), lambda graph: "tanh" in graph.source)
    >>> bp.check_gradient(graph, *graph.inputs).verdict
    'pass'
    """
    count, rng = draw(st.integers(1, max_inputs)), np.random.default_rng(draw(seeds))
    shapes = draw(broadcastable_shapes(count, max_dims=0 if scalars else 2))
    inputs = tuple(generic(rng, shape).astype(dtype)[()] for shape in shapes)
    nodes = {f"x{i}": x for i, x in enumerate(inputs)}
    lines, unused = [f"def expression({', '.join(nodes)}):"], dict.fromkeys(nodes)
    templates = _SMOOTH + _KINKED * (not smooth) + _TENSOR * (not scalars)
    for _ in range(draw(st.integers(1, max_steps))):
        a, b = (draw(st.sampled_from([*nodes][::-1])) for _ in "ab")
        template = draw(st.sampled_from(templates))
        if not _fits(template.format(a=a, b=b), nodes, tensor=template in _TENSOR and nodes[a]):
            template = "np.tanh({a})"
        code, name = template.format(a=a, b=b), f"v{len(lines)}"
        nodes[name] = eval(code, _NAMES | nodes)
        lines.append(f"    {name} = {code}")
        for used in (a, b) if "{b}" in template else (a,):
            unused.pop(used, None)
        unused[name] = None
    # The sine gives each element its own upstream gradient, where a plain sum would give all 1.
    total = "np.sin({})" if scalars else "np.sum(np.sin({}))"
    lines.append(f"    return {' + '.join(map(total.format, unused))}\n")
    return Expression("\n".join(lines), inputs)


def _fits(code: str, nodes: dict[str, Any], tensor: Any) -> bool:
    """Whether the operands' shapes suit this step, and its result stays small."""
    if tensor is not False and not np.ndim(tensor):
        return False
    try:
        result = eval(code, _NAMES | nodes)
    except (ValueError, IndexError, TypeError):
        return False
    return bool(np.size(result) <= _MAX_SIZE and np.max(abs(result)) <= _MAX_MAGNITUDE)
