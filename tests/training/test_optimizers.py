"""Optimizers against their published updates, while the learning rate changes."""

import numpy as np
import pytest

import tinygrad_bp as bp
from tinygrad_bp import Value, nn, optim
from tinygrad_bp.errors import InputError, RangeError

RATES = 0.05 * 0.97 ** np.arange(100)
both_ways = pytest.mark.parametrize("wrap", [lambda f: f, bp.jit], ids=["eager", "jit"])


def textbook_sgd(w, momentum):
    change = 0
    for rate in RATES:
        change = -rate * np.cos(w) + momentum * change
        w = w + change
    return w


def published_adam(w, betas=(0.9, 0.999), eps=1e-8, weight_decay=0):
    m = v = 0
    for t, rate in enumerate(RATES, 1):
        m = betas[0] * m + (1 - betas[0]) * np.cos(w)
        v = betas[1] * v + (1 - betas[1]) * np.cos(w) ** 2
        direction = m / (1 - betas[0] ** t) / (np.sqrt(v / (1 - betas[1] ** t)) + eps)
        w = w - rate * (direction + weight_decay * w)
    return w


@both_ways
@pytest.mark.parametrize(
    ("kind", "reference", "settings"),
    [
        (optim.SGD, textbook_sgd, {"momentum": 0}),
        (optim.SGD, textbook_sgd, {"momentum": np.float64(0.9)}),
        (optim.Adam, published_adam, {}),
        (optim.AdamW, published_adam, {"betas": (0.5, 0.9), "eps": 0.1, "weight_decay": 0.2}),
    ],
)
def test_100_steps(wrap, kind, reference, settings):
    starts = [0.3, np.float32(0.4), np.linspace(-1, 1, 1500), np.float32([0.1, 0.2])]
    parameters = [Value(start) for start in starts]
    opt = kind(parameters + parameters[:1], lr=1, **settings)

    @wrap
    def step():
        opt.zero_grad()
        sum(np.sin(p).sum() for p in parameters).backward()
        opt.step()

    for rate in RATES:
        opt.lr = rate
        step()
    assert getattr(step, "traces", 1) == 1 and type(parameters[0].data) is float
    for start, p in zip(starts, parameters, strict=True):
        assert p.dtype == np.asarray(start).dtype
        tolerance = 1e-4 if p.dtype == np.float32 else 1e-9
        np.testing.assert_allclose(p.data, reference(np.float64(start), **settings), atol=tolerance)


def test_a_schedule_can_run_inside_compiled_code():
    w = Value(0.0)
    opt = optim.SGD([w], lr=1)

    @bp.jit
    def step():
        w.grad = -1.0
        opt.step()
        opt.lr *= 0.5

    step.repeat(4)
    assert (w.data, opt.lr) == (1.875, 1 / 16)


def test_adam_s_means_never_become_subnormal():
    w = Value(np.zeros(2000, np.float32))
    opt = optim.Adam([w])
    w.grad = np.logspace(-6, 0, 2000)
    for _ in range(850):
        opt.step()
        opt.zero_grad()
    means = np.abs(opt.state_dict()["means/0"])
    assert np.all((means == 0) | (means > np.finfo(np.float32).tiny))


@both_ways
@pytest.mark.parametrize(("size", "after"), [(0, 0), (0.1, 0.1), (10, 0.4), (1e30, 0.4)])
def test_clip_grad_norm(wrap, size, after):
    a, b = Value(np.float32([0, 0])), Value(0.0)
    a.grad, b.grad = [3 * size, 0], -4.0 * size
    assert wrap(lambda limit: optim.clip_grad_norm([a, b], limit))(2.0) == pytest.approx(5 * size)
    np.testing.assert_allclose([*a.grad, b.grad], [3 * after, 0, -4 * after], rtol=1e-6)
    assert a.grad.dtype == np.float32


@both_ways
def test_clip_grad_value(wrap):
    a = Value(np.float32([0, 0, 0]))
    a.grad = [-3, 0.5, 3]
    wrap(lambda: optim.clip_grad_value([a], 1))()
    assert a.grad.tolist() == [-1, 0.5, 1] and a.grad.dtype == np.float32


def test_a_state_with_a_bad_setting_changes_nothing():
    opt = optim.Adam([Value([1.0])])
    before = opt.state_dict()
    with pytest.raises(RangeError, match="lr"):
        opt.load_state_dict(before | {"eps": 1.0, "lr": -1.0, "steps": 5.0})
    np.testing.assert_equal(opt.state_dict(), before)


W = Value([1.0, 2.0])


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: optim.SGD([], 1), InputError, "empty"),
        (lambda: optim.SGD(W, 1), InputError, "list of parameters"),
        (lambda: optim.Adam(nn.Linear(1, 1)), InputError, r"model.parameters\(\)"),
        (lambda: optim.SGD([W, 2 * W], 1), InputError, "Parameter 1 .* result of an operation"),
        (lambda: optim.SGD([np.ones(2)], 1), InputError, "ndarray"),
        (lambda: optim.SGD([W], -1), RangeError, "lr must be at least 0"),
        (lambda: optim.SGD([W], "0.1"), InputError, "lr must be a number"),
        (lambda: optim.SGD([W], 1, momentum=9), RangeError, "less than 1"),
        (lambda: optim.Adam([W], betas=(0.9, 1)), RangeError, "betas"),
        (lambda: optim.Adam([W], betas=0.9), InputError, "two numbers"),
        (lambda: setattr(optim.Adam([W]), "lr", np.nan), RangeError, "finite"),
        (lambda: optim.clip_grad_norm([W], -1), RangeError, "max_norm"),
    ],
)
def test_mistakes_are_named(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()
