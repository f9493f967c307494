import functools

import pytest

import tinygrad_bp as bp


@pytest.fixture(params=[False, True], ids=["numpy", "native"])
def jit(request):
    """`bp.jit` for each backend."""
    return functools.partial(bp.jit, native=request.param)
