"""What a traced call did to Python state. It is all undone; some of it can be done again."""

from tinygrad_bp.compiler.captured import Captured
from tinygrad_bp.compiler.guards import Code, Draws, Guard, is_constant
from tinygrad_bp.errors import TraceError


def _hold(guards: list[Guard]) -> bool:
    code = Code("def first_miss():")
    code.require_all(guards)
    return code.function()() is None


class Changes:
    """The guards that a call broke. Making this puts back the state from before the call."""

    def __init__(self, captured: Captured) -> None:
        self.captured = captured
        guards = captured.watched + captured.guards
        self.broken = [] if _hold(guards) else [x for x in guards if not _hold([x])]
        # Each is a guard on the new state, so that its `restore` makes the change again.
        self.assignments = [x for guard in self.broken for x in guard.assignments()]
        self.obstacles = [
            guard
            for guard in self.broken
            if not (made := guard.assignments()) or not all(is_constant(x.expected) for x in made)
        ]
        self.undo()

    def undo(self) -> None:
        """Put back the state from before the call."""
        for guard in self.broken:
            guard.restore()

    def refusal(self) -> TraceError:
        """The error that names a change."""
        guard = (self.obstacles or self.broken)[0]
        if isinstance(guard, Draws):
            return TraceError(
                f"jit cannot repeat the random draws from {guard.path}, "
                f"{self.captured.place(guard.path)}\n"
                "Draw the numbers outside and pass them as an argument, or use nn.Dropout."
            )
        path = next((x.path for x in self.assignments if x.holder is guard.holder), guard.path)
        return TraceError(
            f"jit cannot repeat a change to Python state ({path} changed), "
            f"{self.captured.place(path)}\n"
            "Change it outside the function, or keep it in a Value's .data. If it is a cache, "
            "fill it first by one call without jit."
        )
