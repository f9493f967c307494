"""What a result computes, and the local derivative along an edge, as formulas."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from tinygrad_bp.engine import Value
from tinygrad_bp.engine.node import call_of, output_of
from tinygrad_bp.engine.sweep import saved_arguments, sweep
from tinygrad_bp.ops import ARRAYS
from tinygrad_bp.ops.elementwise import maximum, minimum
from tinygrad_bp.visual.outline import Edge, Outline, Result
from tinygrad_bp.visual.symbols import (
    SIGNS,
    SYMBOLS,
    Factors,
    Shapeless,
    Symbol,
    as_symbol,
    factors_of,
    is_silent,
)
from tinygrad_bp.visual.text import index_text, number, printable

_MOST_OPERANDS, _MOST_PRIMITIVES, _LONGEST_FORMULA = 4, 40, 70
_MOST_RULES = 400
_UPSTREAM, _OUT = "{0}", "{1}"


def expression(result: Result, outline: Outline, digits: int) -> str:
    """Such as `2 · x` or `mean(h)`, with the constants in place."""
    inner = result.inner[:_MOST_PRIMITIVES]
    acting = [node for node in inner if not _is_bookkeeping(node)]
    name = printable(result.op)
    if len(acting) != 1 or len(result.inner) > len(inner) or acting[0]._op.variadic:
        operands = [edge.source.name for edge in result.inputs[: _MOST_OPERANDS + 1]]
        return _call(name, operands + _given_constants(result, outline, digits) + _axis(result))

    node = acting[0]
    operands = [_operand(x, data, result, outline, digits) for x, data in _operands(node)]
    params, sign = call_of(node)[2], node._op.symbol
    if sign and name in (node._op.name, "square", "dot"):
        first, *rest = (f"({x})" if x[0] == "-" else x for x in operands)
        sign = SIGNS.get(sign, sign)
        if sign == "^":
            return first + ("²" if rest == ["2"] else f"^{rest[0]}")
        return f"{first} {sign} {rest[0]}" if rest else sign + first
    if name in ("slice", "index"):
        key = params.get("key") or operands[1:]
        return operands[0] + index_text(tuple(key))
    if name != node._op.name:
        operands = [edge.source.name for edge in result.inputs]
        operands += _given_constants(result, outline, digits)
    return _call(name, operands + _axis(result))


def _axis(result: Result) -> list[str]:
    """The axis argument, where the result's primitives agree on one and it matters."""
    inner = (node for node in result.inner[:_MOST_PRIMITIVES] if node._op.kind == "axis")
    axes = {tuple(np.atleast_1d(call_of(node)[2].get("axis", ())).tolist()) for node in inner}
    if len(axes) != 1 or np.size(result.value) == 1 or np.ndim(result.inputs[0].source.value) < 2:
        return []
    (axis,) = axes
    return [f"axis={axis[0] if len(axis) == 1 else axis}"]


def _call(name: str, operands: list[str]) -> str:
    more = ["…"] * (len(operands) > _MOST_OPERANDS)
    return f"{name}({', '.join(operands[:_MOST_OPERANDS] + more)})"


def _operands(node: Any) -> list[tuple[Any, Any]]:
    operands, saved, _ = call_of(node)
    return list(islice(zip(operands, saved, strict=True), _MOST_PRIMITIVES))


def _is_bookkeeping(node: Any) -> bool:
    saved = call_of(node)[1]
    return not saved or is_silent(node._op.name, saved[0], output_of(node))


def _operand(x: Any, data: Any, result: Result, outline: Outline, digits: int) -> str:
    while isinstance(x, Value) and outline.result_of[x] is result:
        x, data = _operands(x)[0]
    if isinstance(x, Value):
        return outline.result_of[x].name
    return outline.names.of_constant(data, digits)


def _given_constants(result: Result, outline: Outline, digits: int) -> list[str]:
    """The constants of a composed function that look like arguments, such as a loss's targets."""
    inner = result.inner[:_MOST_PRIMITIVES][::-1]
    if all(node._op in (maximum, minimum) for node in inner):  # The bounds of `clip`.
        pairs = (pair for node in inner for pair in _operands(node))
        bounds = (data for x, data in pairs if not isinstance(x, Value))
        return [outline.names.of_constant(data, digits) for data in bounds]
    # A function's own constants are Python numbers. Its arguments have been through NumPy.
    constants = (x for node in inner for x, _ in _operands(node))
    arrays = [x for x in constants if isinstance(x, np.ndarray | np.generic)]
    if len(arrays) != 1 or not result.inputs:
        return ["…"] * bool(arrays)  # Some are derived from the arguments; we cannot tell which.
    (array,) = arrays
    is_target = array.dtype.kind == "f" and array.shape == np.shape(result.inputs[0].source.value)
    shown = is_target or outline.names.of_array(array)
    return [outline.names.of_constant(array, digits)] if shown else []


@dataclass(frozen=True)
class Local:
    """How an edge turns the upstream gradient into a contribution.

    `joint` says how the two combine. Where it is empty, the local derivative is a Jacobian that is
    never built: there is no `value`, and `formula` gives the whole contribution.
    """

    joint: str = ""
    value: Any = None
    formula: str = ""
    worked: str = ""  # The formula with numbers for names, if they are all scalars.
    rule: str = ""  # The formula in terms of `out`, if the result goes by another name.


SCALED, ON_RIGHT, ON_LEFT = "upstream × local", "upstream @ local", "local @ upstream"


@np.errstate(all="ignore")
def local_derivative(edge: Edge, outline: Outline, digits: int) -> Local:
    """Run the engine's rules for one edge on symbols, or on numbers alone if they refuse."""
    target = edge.target
    ones = np.ones_like(target.value)[()]
    sizes = (len(call_of(node)[0]) for node in target.inner)
    # Each edge runs all the rules again, which a stack of thousands cannot afford.
    if len(target.inner) > _MOST_RULES or sum(sizes) > _MOST_RULES:
        return Local()
    # The Jacobian is one row or a diagonal, so an upstream gradient of ones reads it off.
    readable = np.size(ones) == 1 or (
        all(node._op.kind == "elementwise" for node in target.inner)
        and (_is_direct(edge) or np.shape(edge.source.value) == np.shape(ones))
    )
    local = Local()
    if max(len(target.inner), len(call_of(target.node)[0])) < _MOST_PRIMITIVES:
        try:
            local = _Derivation(edge, outline, digits).local(ones, readable)
        except Exception:  # A user's rule may fail on symbols in any way at all.
            local = Local()
    if readable and not local.joint:
        return Local(SCALED, _pull(edge, ARRAYS, ones, saved_arguments))
    return local


def _is_direct(edge: Edge) -> bool:
    return len(edge.target.inner) == 1 == len(edge.uses)


def _pull(edge: Edge, m: Any, g: Any, arguments: Any) -> Any:
    if _is_direct(edge):
        node, position = edge.uses[0]
        return node._op.pull(position, m, g, *arguments(node), call_of(node)[2])
    inside = dict.fromkeys(edge.target.inner)
    seeds = {**inside, edge.source.node: None, edge.target.node: g}
    return sweep(edge.target.inner, seeds, m, arguments, watch=lambda *_: None)[edge.source.node]


class _Derivation:
    def __init__(self, edge: Edge, outline: Outline, digits: int) -> None:
        self.edge, self.outline, self.digits = edge, outline, digits
        target = edge.target
        self.terms: list[tuple[str, Any]] = [("upstream", 1), (target.name, target.value)]
        self.symbols = {target.node: Symbol(_OUT, np.asarray(target.value)[()])}
        self.operands: dict[Any, list[Symbol]] = {}
        for node in reversed(target.inner):
            self.operands[node] = list(map(self._symbol, *call_of(node)[:2]))
            if node is not target.node:
                write = getattr(SYMBOLS, node._op.name)
                self.symbols[node] = write(*self.operands[node], **call_of(node)[2])

    def _symbol(self, x: Any, data: Any) -> Symbol:
        if not isinstance(x, Value):
            if not np.ndim(data):
                return as_symbol(data)
            return self._term(self.outline.names.of_constant(data, self.digits), data)
        if self.outline.result_of[x] is self.edge.target:
            return self.symbols[x]
        return self._term(self.outline.result_of[x].name, np.asarray(data)[()])

    def _term(self, name: str, data: Any) -> Symbol:
        self.terms.append((name, data))
        return Symbol(f"{{{len(self.terms) - 1}}}", data)

    def _run(self, g: Symbol) -> Symbol:
        op = self.edge.target.node._op
        if not op.is_builtin:
            g = Shapeless(g.text, g.value, g.binding, g.factors)
        pulled = _pull(self.edge, SYMBOLS, g, lambda x: (self.symbols[x], self.operands[x]))
        return as_symbol(pulled)

    def local(self, ones: Any, readable: bool) -> Local:
        whole = self._run(Symbol(_UPSTREAM, ones))
        factors = factors_of(whole)
        others = tuple(x for x in factors.above if x.text != _UPSTREAM)
        sides = [x.text for x in whole.matrices]
        if len(others) < len(factors.above):
            value = whole.value
            if is_silent("reshape", value, ones):
                value = np.reshape(value, np.shape(ones))
            return self._filled(SCALED, replace(factors, above=others).symbol(value))
        if _UPSTREAM in sides:
            side = sides.index(_UPSTREAM)
            return self._filled((ON_RIGHT, ON_LEFT)[side], whole.matrices[1 - side])
        if readable:
            return self._filled(SCALED, self._run(Factors().symbol(ones)))
        return Local(formula=self._filled("", whole).formula)

    def _filled(self, joint: str, symbol: Symbol) -> Local:
        names = [name for name, _ in self.terms]
        formula = symbol.text.format(*names)
        if len(symbol.text if _is_direct(self.edge) else formula) > _LONGEST_FORMULA:
            return Local(joint, symbol.value)
        used = [data for i, (_, data) in enumerate(self.terms) if f"{{{i}}}" in symbol.text]
        worked = rule = ""
        if used and symbol.text.strip("{}0123456789ᵀ") and all(np.size(x) == 1 for x in used):
            numbers = (
                number(np.ravel(x)[0], self.digits) if np.size(x) else "" for _, x in self.terms
            )
            worked = symbol.text.format(*(f"({x})" if x[:1] == "-" else x for x in numbers))
        if _OUT in symbol.text and names[1] != "out":
            rule = symbol.text.format(names[0], "out", *names[2:])
        return Local(joint, symbol.value, formula, worked, rule)
