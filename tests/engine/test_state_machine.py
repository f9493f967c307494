"""Random programs that build graphs, change data and run backward, against a model.

The model is forward mode in plain NumPy. Each result carries its Jacobian with respect to every
Value before it, worked out when it is made, so that nothing done later can alter it.
"""

import copy
import pickle
from dataclasses import dataclass, field

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule
from numpy.testing import assert_allclose

import tinygrad_bp as bp
from tinygrad_bp import Value

SIZE = 3
numbers = st.integers(-8, 8).map(lambda n: n / 4)
vectors = st.lists(numbers, min_size=SIZE, max_size=SIZE).map(np.array)
# Counted back from the latest Value, so that graphs grow deep.
picks = st.integers(0, 5)

# A function, and its derivative with respect to each operand.
ELEMENTWISE = [
    (lambda x, y: x + y, lambda x, y: (1, 1)),
    (lambda x, y: x - y, lambda x, y: (1, -1)),
    (lambda x, y: x * y, lambda x, y: (y, x)),
    (lambda x, y: np.tanh(x) * y, lambda x, y: (y / np.cosh(x) ** 2, np.tanh(x))),
    (lambda x, y: np.exp(-x * x) - y, lambda x, y: (-2 * x * np.exp(-x * x), -1)),
    (lambda x, y: x / (1 + y**2), lambda x, y: (1 / (1 + y**2), -2 * x * y / (1 + y**2) ** 2)),
]
LINEAR = [
    lambda x: x.sum(),
    lambda x: x.copy(),
    lambda x: x.reshape(-1)[0],
    lambda x: x.reshape(-1)[::-1].reshape(x.shape),
]


@dataclass(eq=False)
class Twin:
    value: Value
    data: np.ndarray
    is_leaf: bool = True
    jacobians: dict = field(default_factory=dict)
    held: np.ndarray | None = None  # An array that `.data` gave out earlier.

    def __post_init__(self):
        self.data = np.array(self.data, float)
        self.grad = np.zeros_like(self.data)
        self.jacobians[self] = np.eye(self.data.size)


class Programs(RuleBasedStateMachine):
    @initialize(vector=vectors, number=numbers, hold=st.booleans())
    def start(self, vector, number, hold):
        self.twins = [Twin(Value(number), number), Twin(Value(vector), vector)]
        self.hold_or_drop_a_view(0, hold)
        self.buffer = np.array([0.5, -1.0, 2.0])
        self.indices = np.array([2, 2, 0])

    def pick(self, back):
        return self.twins[-1 - back % len(self.twins)]

    def record(self, value, data, *edges):
        jacobians = {}
        for operand, local in edges:
            for source, jacobian in operand.jacobians.items():
                jacobians[source] = jacobians.get(source, 0) + local @ jacobian
        if np.abs(data).max() < 20:
            self.twins.append(Twin(value, data, False, jacobians))

    @rule(data=numbers | vectors)
    def make_leaf(self, data):
        self.twins.append(Twin(Value(data), data))

    @rule(op=st.sampled_from(ELEMENTWISE), left=picks, right=picks)
    def combine(self, op, left, right):
        (function, slopes), a, b = op, self.pick(left), self.pick(right)
        data = function(a.data, b.data)
        edges = [
            (twin, np.reshape(slope, (-1, 1)) * spread(twin.data.size, data.size))
            for twin, slope in zip((a, b), slopes(a.data, b.data), strict=True)
        ]
        self.record(function(a.value, b.value), data, *edges)

    @rule(function=st.sampled_from(LINEAR), back=picks)
    def map_linearly(self, function, back):
        twin = self.pick(back)
        basis = np.eye(twin.data.size).reshape(-1, *twin.data.shape)
        matrix = np.column_stack([np.ravel(function(unit)) for unit in basis])
        self.record(function(twin.value), function(twin.data), (twin, matrix))

    @rule(back=picks)
    def use_outside_arrays(self, back):
        self.map_linearly(lambda x: (x * self.buffer)[self.indices], back)

    @rule(vector=vectors)
    def overwrite_outside_arrays(self, vector):
        self.buffer[:] = vector
        self.indices[:] = np.argsort(vector) // 2

    @rule(back=picks, detach=st.booleans())
    def cut(self, back, detach):
        twin = self.pick(back)
        with bp.no_grad():
            value = twin.value.detach() if detach else twin.value * 1
        self.twins.append(Twin(value * 1, twin.data, is_leaf=False))

    @rule(back=picks, number=numbers, in_place=st.booleans())
    def change_data(self, back, number, in_place):
        twin = self.pick(back)
        if in_place:
            twin.value.data -= number
        else:
            twin.value.data, twin.held = twin.data - number, None
        twin.data = np.array(twin.data - number)

    @rule(back=picks, keep=st.booleans())
    def hold_or_drop_a_view(self, back, keep):
        twin = self.pick(back)
        twin.held = twin.value.data[:] if keep and twin.data.ndim else None

    @rule(number=numbers)
    def write_through_held_views(self, number):
        for twin in self.twins:
            if twin.held is not None:
                twin.held[0] = twin.data[0] = number

    @rule(back=picks, number=numbers | st.none())
    def change_grad(self, back, number):
        twin = self.pick(back)
        if number is None:
            twin.value.zero_grad()
        else:
            twin.value.grad *= number
        twin.grad = twin.grad * (number or 0)

    @rule(back=picks, vector=vectors)
    def backward(self, back, vector):
        root = self.pick(back)
        seed = vector[: root.data.size]
        root.value.backward(seed.reshape(root.data.shape))
        for twin, jacobian in root.jacobians.items():
            twin.grad = twin.grad * twin.is_leaf + (seed @ jacobian).reshape(twin.data.shape)

    @rule(duplicate=st.sampled_from([copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]))
    def go_on_with_duplicates(self, duplicate):
        for twin, value in zip(self.twins, duplicate([t.value for t in self.twins]), strict=True):
            twin.value, twin.held = value, None

    # A rule and not an invariant: looking at `.data` changes how the engine stores it.
    @rule()
    def compare(self):
        for twin in self.twins:
            assert_allclose(twin.value.data, twin.data, rtol=1e-9, atol=1e-9, strict=True)
            assert_allclose(twin.value.grad, twin.grad, rtol=1e-9, atol=1e-9, strict=True)

    def teardown(self):
        """Whatever the program was, disturb it once more and check every gradient."""
        if hasattr(self, "twins"):
            self.write_through_held_views(0.125)
            for back in range(len(self.twins)):
                self.backward(back, np.array([1.0, -2.0, 0.5]))
            self.compare()


def spread(operand_size, result_size):
    """The Jacobian of broadcasting."""
    return np.eye(result_size) if operand_size == result_size else np.ones((result_size, 1))


TestPrograms = Programs.TestCase
TestPrograms.settings = settings(max_examples=4 * settings().max_examples, stateful_step_count=40)
