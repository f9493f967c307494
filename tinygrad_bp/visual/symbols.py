"""A namespace in which the ops' own rules write their formulas.

A symbol carries its numbers as well as its text, so rules find the shapes that they ask for. The
text is a template: `{0}`, `{1}` and so on are filled in later, with names or with numbers.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from tinygrad_bp.ops import ARRAYS, REGISTRY, WORDS
from tinygrad_bp.visual.text import index_text, number

COMPARISON, SUM, PRODUCT, POWER, ATOM = range(5)
SIGNS = {"*": "·", "-": "−", "**": "^", "<=": "≤", ">=": "≥", "==": "=", "!=": "≠"}
_LONGEST = 300  # A subterm that is used twice doubles the text, so growth must be cut short.


class NoFormula(Exception):
    """A rule did something that symbols cannot follow."""


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    if reflected:
        return lambda self, other: getattr(SYMBOLS, name)(other, self)
    return lambda *operands: getattr(SYMBOLS, name)(*operands)


@dataclass(frozen=True, eq=False)
class Symbol:
    """A formula and its value."""

    text: str
    value: Any
    binding: int = ATOM
    factors: "Factors | None" = None  # Of a product or a number.
    matrices: "tuple[Symbol, ...]" = ()  # The two sides of a matrix product.

    def __post_init__(self) -> None:
        if len(self.text) > _LONGEST:
            raise NoFormula

    def within(self, binding: int) -> str:
        """The text, in brackets unless it binds at least this tightly."""
        return self.text if self.binding >= binding else f"({self.text})"

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(np.shape(self.value))

    @property
    def ndim(self) -> int:
        return np.ndim(self.value)

    @property
    def dtype(self) -> Any:
        return np.result_type(self.value)

    @property
    def T(self) -> "Symbol":
        return Symbol(f"{self.within(ATOM)}ᵀ", np.transpose(self.value))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method != "__call__" or keywords:
            raise NoFormula
        if ufunc.__name__ in REGISTRY:
            return getattr(SYMBOLS, ufunc.__name__)(*inputs)
        return _write(ufunc.__name__, ufunc, *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        return _write(function.__name__, function, *args, **keywords)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise NoFormula

    def __bool__(self) -> NoReturn:
        raise NoFormula

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __neg__, __abs__ = _operator("negative"), _operator("absolute")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")


class Shapeless(Symbol):
    """The upstream gradient for `bp.primitive`, whose shape checks stand aside for a formula."""

    @property
    def shape(self) -> NoReturn:
        raise AttributeError("shape")


@dataclass(frozen=True)
class Factors:
    """top · above / (bottom · below), kept apart so that numbers cancel."""

    top: float = 1
    bottom: float = 1
    above: tuple[Symbol, ...] = ()
    below: tuple[Symbol, ...] = ()

    def times(self, other: "Factors") -> "Factors":
        top, bottom = self.top * other.top, self.bottom * other.bottom
        if bottom < 0:
            top, bottom = -top, -bottom
        if bottom and top % bottom == 0:
            top, bottom = top / bottom, 1
        elif top and bottom > 1 and bottom % top == 0:
            top, bottom = top / abs(top), bottom / abs(top)
        return Factors(top, bottom, self.above + other.above, self.below + other.below)

    def inverse(self) -> "Factors":
        return Factors(self.bottom, self.top, self.below, self.above)

    def symbol(self, value: Any) -> Symbol:
        """The product, written out."""
        if (self.top, self.bottom, len(self.above), len(self.below)) == (1, 1, 1, 0):
            return replace(self.above[0], value=value)
        above, below = _terms(abs(self.top), self.above) or ["1"], _terms(self.bottom, self.below)
        text = "−" * (self.top < 0) + " · ".join(above)
        if below:
            text += f" / {below[0]}" if len(below) == 1 else f" / ({' · '.join(below)})"
        alone = len(above) == 1 and not below
        return Symbol(text, value, SUM if self.top < 0 else ATOM if alone else PRODUCT, self)


def _terms(coefficient: float, symbols: tuple[Symbol, ...]) -> list[str]:
    return [number(coefficient, 7)] * (coefficient != 1) + [x.within(POWER) for x in symbols]


def factors_of(x: Symbol) -> Factors:
    """`x` as a product, perhaps of itself alone."""
    return x.factors or Factors(above=(x,))


def as_symbol(x: Any) -> Symbol:
    """A number that a rule wrote, as a symbol."""
    if isinstance(x, Symbol):
        return x
    if np.ndim(x):
        raise NoFormula
    return Factors(float(x)).symbol(x)


def _is_number(x: Symbol) -> bool:
    return x.factors is not None and not x.factors.above and not x.factors.below


def is_silent(name: str, before: Any, after: Any) -> bool:
    """Whether an op is bookkeeping that a textbook would not write."""
    if name == "reshape":
        return bool(np.squeeze(before).shape == np.squeeze(after).shape)
    return name in ("broadcast", "cast", "copy", "alias")


def _write(name: str, forward: Any, /, *operands: Any, **params: Any) -> Symbol:
    symbols = [as_symbol(x) for x in operands]
    value = forward(*(x.value for x in symbols), **params)
    a, b = symbols[0], symbols[-1]
    if is_silent(name, a.value, value) or (name == "sum" and np.size(a.value) == 1):
        return replace(a, value=value)
    if name in _PRODUCTS:
        return _PRODUCTS[name](factors_of(a), factors_of(b)).symbol(value)
    if name in ("add", "subtract", "power") and all(map(_is_number, symbols)):
        return Factors(float(np.ravel(value)[0])).symbol(value)
    if name == "power":
        text = f"{a.within(ATOM)}^{b.within(ATOM)}" if b.text != "2" else f"{a.within(ATOM)}²"
        return replace(a, value=value) if b.text == "1" else Symbol(text, value, POWER)
    if name == "matmul":
        return Symbol(f"{a.within(POWER)} @ {b.within(POWER)}", value, PRODUCT, matrices=(a, b))
    sign = REGISTRY[name].symbol if name in REGISTRY else ""
    if sign and len(symbols) == 2:
        binding = SUM if sign in "+-" else COMPARISON
        text = f"{a.within(SUM)} {SIGNS.get(sign, sign)} {b.within(binding + 1)}"
        return Symbol(text, value, binding)
    if name == "slice":
        return Symbol(a.within(ATOM) + index_text(params["key"]), value)
    if name == "unslice" and len(symbols) == 1:
        return Symbol(
            f"{a.within(ATOM)} at {index_text(params['keys'][0])}, else 0", value, COMPARISON
        )
    if name == "transpose" and a.ndim == 2 and params.get("axes") == (1, 0):
        return a.T
    return Symbol(f"{name}({', '.join(x.text for x in symbols)})", value)


_PRODUCTS: dict[str, Callable[[Factors, Factors], Factors]] = {
    "multiply": Factors.times,
    "divide": lambda a, b: a.times(b.inverse()),
    "negative": lambda a, _: a.times(Factors(-1)),
}


def _word(name: str, /, *operands: Any) -> Symbol:
    """The textbook's text, with the numbers that the engine computes."""
    symbols = [as_symbol(x) for x in operands]
    value = getattr(ARRAYS, name)(*(x.value for x in symbols))
    return replace(as_symbol(WORDS[name].printed(SYMBOLS, *symbols)), value=value)


class _Symbols:
    def __getattr__(self, name: str) -> Callable[..., Symbol]:
        forward = getattr(ARRAYS, name)
        return partial(_word, name) if name in WORDS else partial(_write, name, forward)


SYMBOLS = _Symbols()
