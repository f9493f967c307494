"""The recorded graph as the user wrote it: one result for each call, inside its layer's box."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tinygrad_bp.engine import Value, refusal, varies
from tinygrad_bp.engine.node import Scope, ancestors, call_of, is_leaf, output_of, scope_of
from tinygrad_bp.errors import InputError
from tinygrad_bp.nn import Module
from tinygrad_bp.visual.names import Names


@dataclass(slots=True, eq=False)
class Box:
    """One call of a layer."""

    module: Module
    start: int
    parent: "Box | None"

    def outwards(self) -> Iterator["Box"]:
        """This box and those around it."""
        box: Box | None = self
        while box:
            yield box
            box = box.parent


@dataclass(slots=True, eq=False)
class Edge:
    """One use of a result. `uses` lists the primitives that read it, as (node, position)."""

    source: "Result"
    target: "Result"
    uses: list[tuple[Any, int]]


@dataclass(slots=True, eq=False)
class Result:
    """A leaf, or the result of one operation that the user wrote."""

    node: Any
    op: str  # Empty for a leaf.
    box: Box | None
    value: Any
    inner: list[Any]  # The primitives that make it up, latest first.
    inputs: list[Edge] = field(default_factory=list)
    outputs: list[Edge] = field(default_factory=list)
    name: str = ""
    named: bool = False  # By the user or the model.
    # Operations from the leaves, where a run of one op, such as a long sum, counts once.
    stage: int = 0


def scopes(node: Any) -> Iterator[Scope]:
    """The calls that returned this node, outermost first."""
    scope = scope_of(node)
    while scope:
        yield scope
        scope = scope.inner


def listed(choice: Any) -> list[Any]:
    """An option that takes one item or several."""
    if not choice or choice is True:
        return []
    return list(choice) if isinstance(choice, list | tuple | set | frozenset) else [choice]


class Outline:
    """The results that led to `root`, earliest first. `expand` names functions to open."""

    def __init__(
        self,
        user: str,
        root: Any,
        names: Mapping[str, Any] | None = None,
        expand: Any = False,
        models: Any = (),
    ) -> None:
        if varies(root):
            raise refusal(f"run {user} on traced data", "Call it outside the function.")
        if not isinstance(root, Value):
            hint = " For a model, pass model(x), or use draw_network." * isinstance(root, Module)
            raise InputError(
                f"{user} needs a Value, such as a loss, but got {type(root).__name__}.{hint}"
            )
        self.order = ancestors([root], Value)
        self.result_of: dict[Any, Result] = {}  # For every node, hidden or not.
        self.boxes: dict[int, Box] = {}
        self._expand_all, self._expand = expand is True, listed(expand)
        self._functions: set[str] = set()
        self.results = self._group()
        self.root = self.results[-1]
        self._connect()

        known = self._functions | {result.op for result in self.results if result.op}
        if unknown := [name for name in self._expand if name not in sorted(known)]:
            raise InputError(
                f"{user} cannot expand {unknown[0]!r}. Pass True, or names from this graph: "
                f"{', '.join(sorted(known))}."
            )
        outermost = [box.module for box in reversed(self.boxes.values()) if not box.parent]
        self.names = Names(names, [*models, *outermost])
        self._name()

    def _group(self) -> list[Result]:
        results = []
        # What a node's users say about it: the call that hides it, and the box that it is in.
        hidden: dict[Any, tuple[Result | None, Scope | None]] = {}
        around: dict[Any, Box | None] = {}
        for node in self.order:
            result, call = hidden.pop(node, (None, None))
            box = around.pop(node, None)
            if result:
                result.inner.append(node)
            else:
                if scope_of(node):
                    box, call = self._enter(node, box, call)
                op = "" if is_leaf(node) else call.owner if call else node._op.name
                result = Result(node, op, box, output_of(node), [node])
                results.append(result)
            self.result_of[node] = result
            for operand in call_of(node)[0]:
                if not isinstance(operand, Value):
                    continue
                outer, leaf = box, is_leaf(operand)
                while outer and operand._serial <= outer.start and not leaf:
                    outer = outer.parent
                around[operand] = outer
                if call and operand._serial > call.start and not leaf:
                    # What two results share, or the user holds as well, has to be shown.
                    alone = hidden.get(operand, (result,))[0] is result
                    hidden[operand] = (result if alone else None, call)
                else:
                    hidden[operand] = (None, None)
        return results[::-1]

    def _enter(
        self, node: Any, box: Box | None, call: Scope | None
    ) -> tuple[Box | None, Scope | None]:
        """The innermost layer that made this node, and the outermost function left closed."""
        for scope in scopes(node):
            if isinstance(scope.owner, Module):
                box = self.boxes.setdefault(scope.start, Box(scope.owner, scope.start, box))
            elif scope.owner is not None:
                self._functions.add(scope.owner)
                if not self._expand_all and scope.owner not in self._expand:
                    return box, scope
        return box, call

    def _connect(self) -> None:
        for result in self.results:
            apart = len(result.inner) == 1 and result.op and not result.node._op.variadic
            edges: dict[Any, Edge] = {}
            for node in reversed(result.inner):
                operands, saved, _ = call_of(node)
                for position, operand in enumerate(operands):
                    source = self.result_of[operand] if isinstance(operand, Value) else result
                    if source is result:
                        continue
                    key = position if apart else source
                    if key not in edges:
                        edges[key] = Edge(source, result, [])
                        source.outputs.append(edges[key])
                    edges[key].uses.append((node, position))
                    result.stage = max(result.stage, source.stage + (source.op != result.op))
                    if not source.op:
                        source.value = saved[position]  # A parameter may have changed since.
            result.inputs = list(edges.values())

    def _name(self) -> None:
        for result in self.results:
            result.name = self.names.of(result.node)
            result.named = bool(result.name)
            while not result.op and result.box and not self._holds(result.box, result.node):
                result.box = result.box.parent
        taken = {result.name for result in self.results}
        default = "result" if self.root.node.shape else "loss"
        if not self.root.name and self.root.op and default not in taken:
            self.root.name = default
        spare = (f"v{n}" for n in range(1, 2 * len(self.results) + 1) if f"v{n}" not in taken)
        for result in self.results:
            result.name = result.name or next(spare)

    def _holds(self, box: Box, leaf: Any) -> bool:
        return bool(leaf._serial > box.start) or leaf in self.names.parameters_of(box.module)
