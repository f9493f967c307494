"""The training loop: what it computes, when it stops, and what it leaves behind."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinygrad_bp as bp
from tinygrad_bp import Value, nn, optim
from tinygrad_bp.engine import write
from tinygrad_bp.errors import DivergenceError, InputError, RangeError, ShapeError

RNG = np.random.default_rng(0)
X = RNG.normal(size=(23, 3))
Y = X @ [[1.0], [-2.0], [0.5]]
both_ways = pytest.mark.parametrize("jit", [False, True], ids=["eager", "jit"])


def fit(model, x=X, y=Y, loss=nn.mse, lr=0.1, **settings):
    settings = {"progress": False, "rng": 0, "jit": False} | settings
    return bp.fit(model, x, y, loss, optim.SGD(model.parameters(), lr), **settings)


def line():
    return nn.Linear(3, 1, bias=False, rng=0)


@both_ways
@pytest.mark.parametrize("clip_norm", [None, 0.5])
def test_it_equals_minibatch_descent_by_hand(jit, clip_norm):
    model, rng, losses = line(), np.random.default_rng(0), []
    w = model.weight.data.copy()
    for _ in range(3):
        errors = []
        for rows in np.split(rng.permutation(23), [10, 20]):
            errors.append(X[rows] @ w - Y[rows])
            gradient = 2 * X[rows].T @ errors[-1] / len(rows)
            w -= 0.1 * gradient * min(1, (clip_norm or np.inf) / np.linalg.norm(gradient))
        losses.append(np.mean(np.concatenate(errors) ** 2))
    history = fit(model, epochs=3, batch_size=10, jit=jit, clip_norm=clip_norm)
    np.testing.assert_allclose(history.loss, losses, rtol=1e-12)
    np.testing.assert_allclose(model.weight.data, w, rtol=1e-12)
    assert (history.compiled, history.stopped, history.lr) == (jit, "epochs", [0.1] * 3)


def test_a_summed_loss_is_reported_for_the_whole_epoch():
    model = line()
    history = fit(model, loss=nn.squared_error, lr=0, epochs=1, batch_size=5, validation=(X, Y))
    expected = np.sum((X @ model.weight.data - Y) ** 2) / 2
    assert history.loss + history.validation_loss == pytest.approx([expected] * 2)


def test_held_out_rows_are_never_trained_on():
    seen = {True: [], False: []}

    def loss(output, y):
        seen[model.training] += y.tolist()
        return output.sum()

    model = line()
    fit(model, X, np.arange(23), loss, epochs=2, batch_size=4, validation=0.25)
    assert len(set(seen[False])) == 6 and sorted(seen[True] + seen[False]) == sorted(
        2 * [*range(23)]
    )
    assert set(seen[True]).isdisjoint(seen[False]) and seen[True][:17] != seen[True][17:]


def test_dropout_is_on_in_training_and_off_in_validation_and_afterwards():
    model = nn.Sequential(line(), nn.Dropout(0.5, rng=0)).eval()
    history = fit(model, lr=0, epochs=2, validation=(X, Y), jit=True)
    assert history.validation_loss == pytest.approx([nn.mse(model(X), Y).item()] * 2)
    assert len({*history.loss, history.validation_loss[0]}) == 3 and history.compiled


def test_it_stops_at_the_target():
    history = fit(line(), epochs=500, target_loss=1e-3)
    assert history.stopped == "target" and history.loss[-1] <= 1e-3 < history.loss[-2]


@both_ways
def test_it_stops_when_validation_stops_improving_and_keeps_the_best(jit):
    model = line()
    history = fit(model, epochs=500, validation=(X, Y / 2), patience=3, jit=jit)
    assert history.stopped == "patience" and history.epochs == history.best_epoch + 3
    assert history.best_epoch == np.argmin(history.validation_loss) + 1 > 1
    assert nn.mse(model(X), Y / 2).item() == pytest.approx(min(history.validation_loss))


def test_small_improvements_need_not_count():
    assert fit(line(), lr=1e-6, epochs=9, patience=2).epochs == 9
    assert fit(line(), lr=1e-6, epochs=9, patience=2, min_improvement=0.01).epochs == 3


def test_a_callback_sets_the_rate_and_stops():
    model = line()
    opt = optim.SGD(model.parameters(), 0.1)

    def callback(history):
        opt.lr = 0
        return history.epochs == 3

    history = bp.fit(model, X, Y, nn.mse, opt, callback=callback, progress=False)
    assert history.lr == [0.1, 0, 0] and history.stopped == "callback" and history.compiled
    assert history.loss[0] > history.loss[1] == history.loss[2]


@pytest.mark.parametrize(
    "awkward",
    [lambda x: x if x.sum() > -1e9 else -x, lambda x: np.fft.ifft(np.fft.fft(x)).real],
    ids=["branch", "no rule"],
)
def test_a_model_that_cannot_be_traced_runs_eagerly_and_says_so(awkward):
    history = fit(nn.Sequential(awkward, line()), jit=True, batch_size=5)
    assert not history.compiled and f"ran eagerly: {history.eager_reason}" in repr(history)
    np.testing.assert_allclose(history.loss, fit(line(), batch_size=5).loss, rtol=1e-6)


def test_a_plain_function_trains_and_frozen_parameters_stay():
    w, model = Value(np.zeros((3, 1))), nn.MLP(3, [2, 1], rng=0)
    bp.fit(lambda x: x @ w, X, Y, nn.mse, optim.SGD([w], 0.3), epochs=99, progress=False)
    np.testing.assert_allclose(w.data.ravel(), [1, -2, 0.5], atol=1e-6)
    before = model.state_dict()
    bp.fit(model, X, Y, nn.mse, optim.Adam(model.layers[1].parameters()), progress=False)
    same = [np.array_equal(before[name], now) for name, now in model.state_dict().items()]
    assert same == [True, True, False, False]


@both_ways
@pytest.mark.parametrize(
    ("poison", "words"),
    [
        (
            lambda out, y: np.log(y - 0.5).sum(),
            "loss became NaN in epoch 1, batch 4 of 5, at row 17",
        ),
        (lambda out, y: np.sqrt(0 * out + y).sum(), "update of weight .* epoch 1, batch 4 of 5"),
    ],
    ids=["loss", "gradient"],
)
def test_nan_says_where_and_leaves_the_last_finite_parameters(jit, poison, words):
    def loss(out, y):
        return (out**2).mean() + poison(out, y)

    y, model, expected = np.where(np.arange(23) == 17, 0.0, 1.0)[:, None], line(), line()
    fit(expected, X[:15], y[:15], loss, epochs=1, batch_size=5, shuffle=False)
    with pytest.raises(DivergenceError, match=words) as caught:
        fit(model, X, y, loss, batch_size=5, shuffle=False, jit=jit)
    np.testing.assert_allclose(model.weight.data, expected.weight.data, rtol=1e-12)
    assert caught.value.history.stopped == "error" and caught.value.history.compiled == jit


@both_ways
@pytest.mark.parametrize(("lr", "epochs"), [(10, 500), (3e38, 1)])
def test_too_large_a_rate_leaves_finite_parameters(jit, lr, epochs):
    model = nn.Linear(3, 1, dtype=np.float32, rng=0)
    with pytest.raises(DivergenceError, match="lower the learning rate"):
        fit(model, lr=lr, epochs=epochs, jit=jit)
    assert all(np.isfinite(p.data).all() for p in model.parameters())


def test_nan_in_validation_stops_too():
    with pytest.raises(DivergenceError, match=r"validation loss became NaN in epoch 1.*row 1"):
        fit(nn.Sequential(np.sqrt, line()), X**2, validation=([[1, 1, 1], [-1, 1, 1]], [0, 0]))


def test_ctrl_c_waits_for_the_step_to_finish():
    class Interrupted(optim.SGD):
        calls = 0

        def step(self):
            self.calls += 1
            if self.calls == 7:
                signal.raise_signal(signal.SIGINT)
            super().step()

    model, expected, settings = line(), line(), {"batch_size": 5, "shuffle": False}
    fit(expected, epochs=1, **settings)
    fit(expected, X[:10], Y[:10], epochs=1, **settings)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            opt = Interrupted(model.parameters(), 0.1)
            bp.fit(model, X, Y, nn.mse, opt, jit=False, progress=False, **settings)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    np.testing.assert_array_equal(model.weight.data, expected.weight.data)
    assert (caught.value.history.epochs, caught.value.history.stopped) == (1, "interrupt")
    assert not model.training


def test_ctrl_c_cannot_split_the_return_to_the_best_epoch(monkeypatch):
    def write_and_press(value, slot, data):
        write(value, slot, data)
        if value is model.weight:
            signal.raise_signal(signal.SIGINT)

    model, expected = nn.Linear(3, 1, rng=0), nn.Linear(3, 1, rng=0)
    settings = {"epochs": 500, "validation": (X, Y / 2), "patience": 3}
    fit(expected, **settings)
    monkeypatch.setattr("tinygrad_bp.training.steps.write", write_and_press)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            fit(model, **settings)
    finally:
        signal.signal(signal.SIGINT, previous)
    np.testing.assert_equal(model.state_dict(), expected.state_dict())


@both_ways
@pytest.mark.parametrize(
    ("last", "y", "validation"),
    [(np.positive, Y[:, 0], None), (np.ravel, Y, None), (np.positive, Y, (X, Y[:, 0]))],
    ids=["vector of targets", "vector of outputs", "in validation"],
)
def test_a_loss_that_compares_each_output_with_every_target_is_refused(jit, last, y, validation):
    model = nn.Sequential(line(), last)
    with pytest.raises(ShapeError, match=r"every target.*y\.reshape\(output\.shape\)"):
        fit(model, X, y, lambda out, y: abs(2 * out - y).mean(), validation=validation, jit=jit)
    np.testing.assert_array_equal(model[0].weight.data, line().weight.data)


@both_ways
@pytest.mark.parametrize(
    ("loss", "by_hand"),
    [
        (lambda out, y: ((out[:, 0] - y) ** 2).mean(), lambda out: np.mean((out - Y) ** 2)),
        (lambda out, y: abs(out - y.reshape(1, -1)).mean(), lambda out: abs(out - Y.T).mean()),
        (lambda out, y: abs(out - out[:, 0]).mean(), lambda out: abs(out - out.T).mean()),
    ],
    ids=["flattens", "all pairs", "outputs with outputs"],
)
def test_a_loss_that_minds_the_shapes_gets_the_targets_as_they_are(jit, loss, by_hand):
    history = fit(line(), X, Y[:, 0], loss, epochs=1, jit=jit)
    assert history.loss == pytest.approx([by_hand(X @ line().weight.data)], rel=1e-12)
    assert history.compiled == jit


def test_it_runs_in_a_thread():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(fit, line()).result().loss == fit(line()).loss


def test_the_bar_and_the_plot(capsys, tmp_path):
    fit(line())
    assert capsys.readouterr() == ("", "")
    history = fit(line(), epochs=3, batch_size=10, validation=(X, Y), progress=True)
    shown = capsys.readouterr().err
    assert "9/9" in shown and "epoch 3/3" in shown
    axes = history.plot(tmp_path / "loss.png")
    assert [list(c.get_ydata()) for c in axes.lines] == [history.loss, history.validation_loss]
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


def test_a_plot_without_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"\[draw\]"):
        fit(line()).plot()


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"batch_size": 0}, RangeError, "batch_size"),
        ({"epochs": 2.5}, InputError, "epochs"),
        ({"validation": 1.5}, RangeError, "fraction"),
        ({"validation": X}, InputError, "pair"),
        ({"loss": "mse"}, InputError, "loss must be callable"),
        ({"loss": lambda out, y: out - y}, InputError, "scalar Value"),
        ({"optimizer": optim.Adam(line().parameters())}, InputError, "none of this model's"),
        ({"optimizer": optim.Adam}, InputError, "optimizer must be"),
    ],
)
def test_mistakes_are_named(settings, error, words):
    with pytest.raises(error, match=words):
        bp.fit(line(), X, Y, **{"loss": nn.mse, "progress": False} | settings)
