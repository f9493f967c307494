"""A pass that cuts a large reduction to one number into partial ones, which threads can share.

The cuts don't depend on the number of threads, and so neither does the rounding.
"""

from tinygrad_bp.compiler.native.describe import Loop, Step, Store
from tinygrad_bp.compiler.native.lower import VIEW
from tinygrad_bp.program import NO_PARAMS, Instruction

_MOST_CUTS = 64


def split(steps: list[Step]) -> list[Step]:
    """The steps, with each such reduction as two."""
    return [part for step in steps for part in _in_two(step)]


def _in_two(step: Step) -> list[Step]:
    loop = step.loop
    if not (loop and loop.shape and all(loop.reduced) and loop.is_worth_sharing):
        return [step]
    length, *others = loop.shape
    divisors = [n for n in range(2, _MOST_CUTS + 1) if length % n == 0]
    count = max(divisors, key=lambda n: (n % 8 == 0, n % 2 == 0, n), default=length)
    if count == length and not others:
        return [step]

    arrays = [(dtype, (strides[0] * (length // count), *strides)) for dtype, strides in loop.arrays]
    arguments, totals = list(step.arguments), []
    for store in loop.stores:
        if isinstance(store.how, bool):
            continue
        dtype, strides = loop.arrays[store.array]
        partial = (Instruction(None, (), NO_PARAMS, (count,), dtype), 0)
        arrays[store.array], arguments[store.array] = (dtype, (1, *strides)), partial
        both = ((dtype, (1,)), (dtype, (0,)))
        total = Loop((count,), (True,), both, ((VIEW, dtype, 0),), (Store(0, 1, store.how),))
        result = step.arguments[store.array]
        totals.append(Step(total, None, [partial, result], {result[0]}))
    cut = loop._replace(
        shape=(count, length // count, *others),
        reduced=(False, *loop.reduced),
        arrays=tuple(arrays),
    )
    return [step._replace(loop=cut, arguments=arguments), *totals]
