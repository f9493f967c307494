"""Writes a program as a NumPy function, and runs it where there is no native code."""

import keyword
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_bp.ops import Op
from tinygrad_bp.program import Instruction, Program

_SPELLINGS = {
    "where": "np.where({0}, {1}, {2})",
    "relu": "np.maximum({0}, 0)",
    "sigmoid": "1 / (1 + np.exp(-{0}))",
    "cast": "{0}.astype({dtype})",
    "discretize": "{0}.astype({dtype})",
    "sum": "{0}.sum(axis={axis}, keepdims={keepdims})",
    "max": "{0}.max(axis={axis}, keepdims={keepdims})",
    "min": "{0}.min(axis={axis}, keepdims={keepdims})",
    "reshape": "{0}.reshape({shape})",
    "transpose": "{0}.transpose({axes})",
    "broadcast": "np.broadcast_to({0}, {shape})",
}


class Source:
    """The text of the function, and the constants and helpers that it names."""

    def __init__(self, program: Program, name: str) -> None:
        self.scope: dict[str, Any] = {"np": np}
        self._names: dict[Instruction, str] = {}
        self._taken = {"np", "slice"}
        self.name = self._fresh(name)
        reads = [(port.read, self._fresh(port.name)) for port in program.ports if port.read]
        self._names.update(reads)
        results = [port.written for port in program.ports if port.written]
        last_use = {x: user for user in program.instructions for x in user.operands}
        last_use.update(dict.fromkeys(results))  # type: ignore[arg-type]

        lines = [f"def {self.name}({', '.join(name for _, name in reads)}):"]
        for number, step in enumerate(x for x in program.instructions if x.op):
            expression = self._expression(step)
            self._names[step] = self._fresh(f"t{number}")
            lines.append(
                f"    {self._names[step]} = {expression}  # {step.dtype}{list(step.shape)}"
            )
            done = [
                x
                for x in dict.fromkeys(step.operands)
                if last_use[x] is step and x.op and x.size > 4096
            ]
            lines += [f"    del {self._names[x]}" for x in done]
        lines.append("    return (")
        for port in program.ports:
            if port.written:
                lines.append(f"        {self._operand(port.written)},  # {_identifier(port.name)}")
        self.text = "\n".join([*lines, "    )", ""])

    def function(self) -> Callable[..., tuple[Any, ...]]:
        """The function itself. It takes the ports that are read, and returns those written."""
        exec(compile(self.text, "<jit source>", "exec"), self.scope)
        return np.errstate(all="ignore")(self.scope[self.name])  # type: ignore[no-any-return]

    def _fresh(self, wish: str) -> str:
        name = _identifier(wish)
        while name in self._taken:
            name = f"{name}_{len(self._taken)}"
        self._taken.add(name)
        return name

    def _bound(self, wish: str, thing: Any) -> str:
        if self.scope.get(wish) is not thing:
            wish = self._fresh(wish)
            self.scope[wish] = thing
        return wish

    def _operand(self, x: Instruction) -> str:
        if x not in self._names:
            if not x.shape and np.isfinite(x.value):
                return f"np.{x.dtype.name}({x.value.item()!r})"
            self._names[x] = self._bound("constant", x.value[()])
        return self._names[x]

    def _param(self, name: str, param: Any) -> str:
        if isinstance(param, np.dtype):
            return f"np.{param.name}"
        return repr(param) if _is_literal(param) else self._bound(name, param)

    def _expression(self, step: Instruction) -> str:
        op: Op = step.op  # type: ignore[assignment]
        operands = [self._operand(x) for x in step.operands]
        params = {name: self._param(name, param) for name, param in step.params.items()}
        if op.is_builtin:
            if op.symbol:
                return f" {op.symbol} ".join(operands) if operands[1:] else op.symbol + operands[0]
            if op.name in _SPELLINGS:
                return _SPELLINGS[op.name].format(*operands, **params)
            if op.name == "slice":
                return f"{operands[0]}[{', '.join(map(_index, step.params['key'])) or '()'}]"
        in_numpy = getattr(np, op.name, None) is op.forward
        function = f"np.{op.name}" if in_numpy else self._bound(op.name, op.forward)
        keywords = [
            f"{name}={text}" if name == _identifier(name) else f"**{{{name!r}: {text}}}"
            for name, text in params.items()
        ]
        return f"{function}({', '.join(operands + keywords)})"


def _identifier(text: str) -> str:
    """Users' labels become names, so only letters, digits and underscores get through."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_") or "x"
    return f"x_{name}" if name[0].isdigit() or keyword.iskeyword(name) else name


def _is_literal(x: Any) -> bool:
    if type(x) is tuple:
        return all(map(_is_literal, x))
    return x is None or type(x) in (int, bool, str, slice) or (type(x) is float and np.isfinite(x))


def _index(part: Any) -> str:
    if not isinstance(part, slice):
        return "..." if part is Ellipsis else repr(part)
    bounds = ("" if bound is None else str(bound) for bound in (part.start, part.stop, part.step))
    return ":".join(bounds).removesuffix(":")
