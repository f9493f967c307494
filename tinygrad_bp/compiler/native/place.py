"""A pass that gives every array a place: in a port, or in one arena whose parts are reused."""

from collections import defaultdict
from typing import NamedTuple

from tinygrad_bp.compiler.native.describe import Step, describe
from tinygrad_bp.compiler.native.fuse import Kernel
from tinygrad_bp.ops import identity
from tinygrad_bp.program import NO_PARAMS, Instruction, Port

_CACHE_LINE = 64


class Placement(NamedTuple):
    """Where each array lies."""

    steps: list[Step]
    port_of: dict[Instruction, int]
    offset_of: dict[Instruction, int]  # In bytes from the start of the arena.
    size: int


def place(steps: list[Step], ports: list[Port], bound: set[int]) -> Placement:
    """The places, and the steps with any copies that they need. `bound` ports lie elsewhere."""
    first_use: dict[Instruction, int] = {}
    last_use: dict[Instruction, int] = {}
    for number, step in enumerate(steps):
        last_use.update([(home, number) for home, _ in step.arguments])
    for number in reversed(range(len(steps))):
        first_use.update([(home, number) for home, _ in steps[number].arguments])
    last_failure = max((number for number, step in enumerate(steps) if step.may_fail), default=-1)

    def overwrites_safely(port: Port) -> bool:
        """State changes only once nothing can fail, and nothing else needs its old numbers."""
        written, read = first_use[port.written], last_use.get(port.read, -1)  # type: ignore[index, arg-type]
        apart = steps[written].out_of_step
        in_step = read == written and port.read not in apart and port.written not in apart
        return written > last_failure and (read < written or in_step)

    port_of: dict[Instruction, int] = {}
    copies: list[Instruction] = []
    for number, port in enumerate(ports):
        written = port.written
        if written and port.is_state and not overwrites_safely(port):
            last_use[written] = len(steps) + len(ports)
            written = Instruction(
                identity.copy, (written,), NO_PARAMS, written.shape, written.dtype
            )
            copies += [written] * bool(written.size)
        port_of.update({x: number for x in (port.read, written) if x})

    arena = _Arena()
    of_port = {
        number: arena.take(port.like) for number, port in enumerate(ports) if number not in bound
    }
    offset_of = {x: of_port[number] for x, number in port_of.items() if number in of_port}
    offset_of.update({x: arena.take(x) for x in last_use if x.value is not None})
    temporary = {x for x in last_use if x not in offset_of and x not in port_of}
    for number, step in enumerate(steps):
        homes = dict.fromkeys([home for home, _ in step.arguments if home in temporary])
        offset_of.update([(home, arena.take(home)) for home in homes if home not in offset_of])
        for home in homes:
            if last_use[home] == number:
                arena.give_back(home, offset_of[home])
    steps = steps + describe([Kernel(x.shape, [x]) for x in copies], copies)
    return Placement(steps, port_of, offset_of, arena.size)


class _Arena:
    def __init__(self) -> None:
        self.size = 0
        self._free: dict[int, list[int]] = defaultdict(list)

    def take(self, x: Instruction) -> int:
        size = _room(x)
        if self._free[size]:
            return self._free[size].pop()  # The one freed last is the likeliest to be in the cache.
        self.size += -self.size % min(size, _CACHE_LINE) + size
        return self.size - size

    def give_back(self, x: Instruction, offset: int) -> None:
        self._free[_room(x)].append(offset)


def _room(x: Instruction) -> int:
    return (
        (x.size * x.dtype.itemsize // -_CACHE_LINE * -_CACHE_LINE or _CACHE_LINE) if x.shape else 8
    )
