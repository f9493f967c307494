"""Depth, memory, pickling and copying."""

import copy
import gc
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tinygrad_bp as bp
from tinygrad_bp import Value


def through_pickle(x):
    return pickle.loads(pickle.dumps(x))


duplicators = pytest.mark.parametrize("duplicate", [through_pickle, copy.deepcopy])


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def chain(x, length):
    total = x
    for _ in range(length):
        total = total + x
    return total


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize(("data", "length"), [(1.0, 1_000_000), ([1.0], 50_000)])
def test_a_long_chain_runs_backward_and_is_freed(data, length):
    x = Value(data)
    result = chain(x, length).sum()
    result.backward()
    assert x.grad == length + 1
    leaf = weakref.ref(x)
    del x, result
    assert leaf() is None


def test_a_shared_node_is_visited_once():
    x = y = Value(1.0)
    for _ in range(1000):
        y = y + y
    y.backward()
    assert x.grad == 2.0**1000


@pytest.mark.usefixtures("no_collector")
def test_no_reference_cycles():
    def work():
        model = bp.nn.MLP(2, [3, 2], rng=0)
        scale = Value(2.0)
        output = model(np.ones((4, 2))) * scale.tanh()
        output.data[0] += 1
        loss = bp.nn.cross_entropy(output[1:], [0, 1, 0])
        loss.backward()
        bp.optim.Adam(model.parameters()).step()
        bp.grad(bp.grad(lambda x: x**3))(2.0)
        through_pickle(loss), copy.deepcopy(loss)

    work()  # Imports and caches.
    gc.collect()
    work()
    assert gc.collect() == 0


@pytest.mark.parametrize(
    "step",
    [
        lambda y, w: y * w,
        lambda y, w: y + 1,
        lambda y, w: 1.5 / y,
        lambda y, w: y**1,
        lambda y, w: y.tanh(),
        lambda y, w: y.relu(),
        lambda y, w: bp.sigmoid(y),
        lambda y, w: np.maximum(y, w),
        lambda y, w: Value(1.5),
    ],
)
def test_a_scalar_node_takes_at_most_250_bytes(step):
    nodes, w = [Value(0.5)] * 5001, Value(1.001)
    tracemalloc.start()
    for i in range(5000):
        nodes[i + 1] = step(nodes[i], w)
    nodes[-1].backward()
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert used / 5000 <= 250


@pytest.mark.parametrize("is_leaf", [True, False])
def test_holding_the_data_does_not_cost_a_copy_for_each_operation(is_leaf):
    x = Value(np.ones(20_000))
    x = x if is_leaf else x * 1
    held = x.data
    tracemalloc.start()
    total = sum(x[i] for i in range(200))
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total.data == 200
    assert used < 5 * held.nbytes


@duplicators
@pytest.mark.parametrize("data", [1.0, [1.0]])
def test_a_long_chain_is_duplicated_without_recursion(duplicate, data):
    x = Value(data)
    new_x, result = duplicate((x, chain(x, 20_000).sum()))
    result.backward()
    assert (new_x.grad, x.grad) == (20_001, 0)


@duplicators
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("data", [3.0, np.float32(3), [3.0]], ids=repr)
def test_results_stored_together_share_their_nodes(duplicate, order, data):
    x = Value(data, label="x")
    square = x * x
    square.label = "square"
    nodes = [x, square, (2 * square).sum(), (square * 5 - 1).sum()]
    x, square, first, second = duplicate(nodes[::order])[::order]
    first.backward()
    second.backward()
    assert (x.grad, square.grad, x.label, square.label) == (42, 5, "x", "square")
    assert type(square.grad) is type(nodes[1].data)
    assert not any(node.grad for node in nodes)


@pytest.mark.parametrize("order", [1, -1])
def test_a_pickle_of_every_node_in_a_chain_grows_linearly(order):
    def size(length):
        nodes = [Value(1.0)]
        for _ in range(length):
            nodes.append(nodes[-1] * 1)
        return len(pickle.dumps(nodes[::order]))

    assert size(2000) < 2.2 * size(1000)


@duplicators
def test_a_duplicate_keeps_gradients_and_data_as_recorded(duplicate):
    x = Value([0.0, 0.0])
    y = np.exp(x)
    loss = (y * y)[[0, 0, 1]].sum()
    loss.backward()
    x.data[0], y.data[0] = 7, 9
    new_x, new_y, new_loss = duplicate((x, y, loss))
    new_loss.backward()
    assert_array_equal([new_x.data, new_y.data, new_x.grad], [[7, 0], [9, 1], [8, 4]])
    new_x.data[:] = new_y.data[:] = new_y.grad[:] = -1
    assert_array_equal([x.data, y.data, x.grad, y.grad], [[7, 0], [9, 1], [4, 2], [4, 2]])


@duplicators
def test_changing_a_duplicates_inner_node_reaches_no_recorded_operation(duplicate):
    y = Value([1.0]) * 1
    y.data[0] = 3
    loss = (y * y).sum()
    new_y, new_loss = duplicate((y, loss))
    new_y.data[0] = 100
    loss.backward()
    new_loss.backward()
    assert (y.grad, new_y.grad) == (6, 6)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_pickle_protocol(protocol):
    x = Value([3.0])
    y = x[0] * x
    y.data[0] = 0
    x, y = pickle.loads(pickle.dumps((x, y), protocol))
    y.sum().backward()
    assert (x.grad, y.data) == (6, 0)


class Parameter(Value):
    pass


@duplicators
def test_a_subclass_keeps_its_type_and_attributes(duplicate):
    p = Parameter(3.0)
    p.frozen = True
    loss, p = duplicate((p * p, p))
    loss.backward()
    assert (type(p), p.frozen, p.grad) == (Parameter, True, 6)


@duplicators
def test_a_result_made_under_no_grad_stays_one(duplicate):
    with bp.no_grad():
        result = Value(1.0) * 2
    with pytest.raises(bp.errors.GradientError, match="no_grad"):
        duplicate(result).backward()
