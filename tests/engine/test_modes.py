"""no_grad, and its reach across threads and tasks."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tinygrad_bp as bp
from tinygrad_bp import Value
from tinygrad_bp.errors import Error, GradientError


def recording():
    x = Value(1.0)
    try:
        (x * 2).backward()
    except GradientError:
        return False
    return x.grad == 2


@pytest.mark.parametrize("data", [3.0, [3.0]])
def test_a_result_made_under_no_grad_is_a_constant(data):
    x = Value(data)
    with bp.no_grad():
        square = (x * x).sum()
    with pytest.raises(GradientError, match="no_grad"):
        square.backward()
    (square * x).sum().backward()
    assert x.grad == 9


def test_blocks_nest_and_survive_errors():
    with bp.no_grad():
        with pytest.raises(KeyError), bp.no_grad():
            raise KeyError
        assert not recording()
    assert recording()


def test_as_a_decorator():
    decorated = bp.no_grad()(recording)
    assert (decorated(), decorated(), recording()) == (False, False, True)


def test_decorating_a_coroutine_never_records_silently():
    async def body():
        return recording()

    try:
        decorated = bp.no_grad()(body)
    except Error as error:
        assert "with" in str(error)
    else:
        assert not asyncio.run(decorated())


def test_grad_works_under_no_grad():
    with bp.no_grad():
        assert bp.grad(bp.grad(lambda x: x**3))(2.0) == 12
        assert not recording()


def test_backward_works_under_no_grad():
    x = Value(3.0)
    loss = x * x
    with bp.no_grad():
        loss.backward()
    assert x.grad == 6


def test_no_grad_does_not_reach_another_thread():
    barrier = threading.Barrier(2, timeout=30)

    def look():
        barrier.wait()
        seen = recording()
        barrier.wait()
        return seen

    with ThreadPoolExecutor(2) as pool:
        inside, outside = pool.submit(bp.no_grad()(look)), pool.submit(look)
        assert (inside.result(), outside.result()) == (False, True)


def test_no_grad_does_not_reach_another_task():
    async def look(barrier):
        await barrier.wait()
        seen = recording()
        await barrier.wait()
        return seen

    async def look_under_no_grad(barrier):
        with bp.no_grad():
            return await look(barrier)

    async def both():
        barrier = asyncio.Barrier(2)
        return await asyncio.gather(look_under_no_grad(barrier), look(barrier))

    assert asyncio.run(both()) == [False, True]


def test_threads_differentiate_through_a_shared_value():
    shared = Value([1.0, 2.0])

    def slope(at):
        return bp.grad(lambda x: sum((x * x * shared).sum() for _ in range(50)))(at)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(slope, map(float, range(20)))) == [300 * at for at in range(20)]
