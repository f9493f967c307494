"""fit takes data as users hold it, or refuses it before any update and says what to fix."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import tinygrad_bp as bp
from tinygrad_bp import Value, nn, optim
from tinygrad_bp.errors import InputError, RangeError, ShapeError

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"size": RNG.normal(size=12), "legs": RNG.integers(5, size=12), "tame": RNG.random(12) < 0.5},
    index=list("abcdefghijkl"),
)
X, Y = FRAME.to_numpy(float), np.arange(12) % 2
LABELS = pd.Series(Y, FRAME.index, name="kind")


def network(inputs=3, outputs=2):
    return nn.MLP(inputs, [4, outputs], dtype=np.float32, rng=0)


def fit(x, y, model=None, loss=nn.cross_entropy, **settings):
    settings = {"epochs": 2, "batch_size": 5, "rng": 0, "jit": False} | settings
    return bp.fit(model or network(), x, y, loss, progress=False, **settings)


def changed(data, place, new):
    data = data.copy()
    (data.iloc if hasattr(data, "iloc") else data)[place] = new
    return data


FORMS = {
    "lists": (X.tolist(), Y.tolist()),
    "Values": (Value(X), Value(Y)),
    "Fortran order, booleans": (np.asfortranarray(X), Y == 1),
    "strided, whole floats": (np.repeat(X, 2, axis=1)[:, ::2], Y.astype(float)),
    "big-endian, a column": (X.astype(">f8"), Y[:, None].astype(np.uint8)),
    "read-only": (np.broadcast_to(X, X.shape), np.broadcast_to(Y, Y.shape)),
    "mixed columns": (FRAME, LABELS),
    "one dtype": (FRAME.astype(float), LABELS.to_frame()),
    "nullable": (FRAME.convert_dtypes(), LABELS.astype("boolean")),
    "objects, categories": (FRAME.astype(object), LABELS.astype("category")),
    "unrelated indices": (FRAME.set_axis([7] * 12), LABELS.reset_index(drop=True)),
    "two levels": (FRAME.set_index([Y, FRAME.index]), LABELS),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_same_numbers_trains_alike(form):
    model = network()
    assert fit(*FORMS[form], model).loss == fit(X.astype(np.float32), Y).loss
    assert all(p.dtype == np.float32 for p in model.parameters())


@pytest.mark.parametrize("loss", [nn.mse, nn.binary_cross_entropy])
def test_a_series_serves_as_one_column(loss):
    history = fit(FRAME["size"], LABELS == 1, network(1, 1), loss, jit=True)
    assert history.compiled
    assert history.loss == pytest.approx(fit(X[:, :1], Y[:, None], network(1, 1), loss).loss, 1e-4)


def test_validation_columns_are_matched_by_name():
    history = fit(FRAME, LABELS, validation=(FRAME.iloc[:, ::-1], LABELS))
    assert history.validation_loss == fit(X, Y, validation=(X, Y)).validation_loss


def test_an_index_in_another_order_is_pointed_out():
    with pytest.warns(UserWarning, match="by position"):
        fit(FRAME, LABELS[::-1])


def test_unscaled_columns_are_named_when_nothing_was_learned(recwarn):
    heavy = FRAME.assign(size=4000 + 100 * Y)
    with pytest.warns(UserWarning, match=r"ignoring x would give 0.693.* Column 'size' .* 4100"):
        fit(heavy, Y)
    model = nn.Sequential(lambda x: (x - [4050, 0, 0]) / 50, network())
    fit(heavy, Y, model, optimizer=optim.Adam(model.parameters(), 0.1), epochs=10)
    assert not recwarn


def test_unscaled_targets_are_named_when_nothing_was_learned():
    with pytest.warns(UserWarning, match=r"give 2.5e\+03.* 'kind' of y .* 4100.*y - y.mean"):
        fit(FRAME, 4000 + 100 * LABELS, network(3, 1), nn.mse)


def test_a_sigmoid_before_a_loss_that_takes_logits_is_pointed_out(recwarn):
    model = nn.MLP(3, [1], output="sigmoid", rng=0)
    with pytest.warns(UserWarning, match="binary_cross_entropy takes logits"):
        fit(X, Y, model, nn.binary_cross_entropy)
    fit(X, Y, model, nn.squared_error)
    assert not recwarn


@pytest.mark.parametrize("cut", [Value.detach, lambda out: 2 * Value(out.data)])
def test_an_output_cut_off_from_the_parameters_is_pointed_out(cut):
    with pytest.warns(UserWarning, match="nothing will be learned"):
        fit(X, Y, nn.Sequential(network(), cut))


def test_the_advice_for_one_hot_rows_works_on_a_frame():
    one_hot = pd.get_dummies(LABELS)
    with pytest.raises(ShapeError, match=r"np\.argmax\(y, axis=-1\)"):
        fit(X, one_hot)
    assert fit(X, np.argmax(one_hot, axis=-1)).loss == fit(X, Y).loss


def test_an_error_in_the_first_rows_says_where_it_came_from():
    with pytest.raises(RangeError, match=r"(?s)got 5.*rows 0 and 1 of x"):
        fit([0, 5, 1], [0, 1, 0], nn.Embedding(2, 2))


def wrapped(logits, labels):
    return nn.cross_entropy(logits, labels)


LATE = {"shuffle": False, "loss": wrapped, "jit": True}
NULLABLE, ODD = FRAME.convert_dtypes(), FRAME.astype({"legs": str})


@pytest.mark.parametrize(
    ("x", "y", "settings", "error", "words"),
    [
        (changed(FRAME, (7, 0), np.nan), Y, {}, InputError, r"row 7 \(index 'h'\), column 'size'"),
        (changed(NULLABLE, (7, 2), pd.NA), Y, {}, InputError, "missing .* row 7 .* 'tame'"),
        (changed(X, (11, 1), np.nan), Y, {}, InputError, "missing .* row 11, column 1"),
        (changed(X.astype(object), (4, 2), None).tolist(), Y, {}, InputError, "None in row 4"),
        (X, changed(Y.astype(float), 3, np.nan), {}, InputError, "y has a missing .* row 3"),
        (FRAME.assign(year=np.nan), Y, {}, InputError, "'year'. Leave out any column"),
        (changed(X, np.s_[:, 1], np.nan), Y, {}, InputError, "column 1. Leave out any column"),
        (changed(FRAME, (2, 0), -np.inf), Y, {}, RangeError, "-inf in row 2 .* 'size'"),
        (changed(X, (2, 0), 1e300), Y, {}, RangeError, "beyond the model's float32"),
        (FRAME.assign(home="sea"), Y, {}, InputError, "text .* 'home', such as 'sea'.*get_dummies"),
        (changed(ODD, (5, 1), "?"), Y, {}, InputError, r"'legs', such as '\?'"),
        (FRAME.assign(born=pd.Timestamp(0)), Y, {}, InputError, "'born'"),
        (X, LABELS.map({0: "cat", 1: "dog"}), {}, InputError, "y has text .* 'kind'.*factorize"),
        (X, ["cat"] * 12, {}, InputError, "'cat' in row 0"),
        (pd.DataFrame({"a;b;c": ["1;2;3"] * 12}), Y, {}, ShapeError, "sep="),
        (X, Y[:11], {}, ShapeError, "x has 12 rows but y has 11"),
        (X[:0], Y[:0], {}, ShapeError, "a row for each example"),
        ([[1, 2, 3], [1]], [0, 1], {}, ShapeError, "different lengths"),
        (X[:, :2], Y, {}, ShapeError, "last axis of length 3"),
        (X, changed(LABELS, 11, 2), {}, RangeError, "label 2 in row 11 .* 'kind'.* from 0 to 1"),
        (X, changed(Y, 6, -1), {}, RangeError, "label -1 in row 6.*missing label"),
        (X, changed(Y.astype(float), 6, 0.5), {}, RangeError, "0.5 in row 6.*whole"),
        (X, np.eye(2)[Y], {}, ShapeError, "one-hot"),
        (X, Y, {"loss": nn.mse}, ShapeError, "one output per target"),
        (X, 2 * np.eye(2)[Y], {"loss": nn.binary_cross_entropy}, RangeError, "row 0, column 0"),
        (X, Y, {"validation": (X, Y + 1)}, RangeError, "validation y .* row 1"),
        (FRAME, Y, {"validation": (FRAME[["size", "legs"]], Y)}, ShapeError, "differ in 'tame'"),
        (X, changed(Y, 8, 2), LATE, RangeError, "batch 2 of 3, at row 8"),
        (X, Y, LATE | {"validation": (X, changed(Y, 8, 2))}, RangeError, "validation, at row 8"),
    ],
)
def test_bad_data_is_named_and_changes_nothing(x, y, settings, error, words):
    model = network()
    opt = optim.Adam(model.parameters())
    before = model.state_dict(), opt.state_dict()
    with pytest.raises(error, match=words):
        fit(x, y, model, optimizer=opt, **settings)
    np.testing.assert_equal((model.state_dict(), opt.state_dict()), before)


def test_one_output_is_refused_for_cross_entropy():
    with pytest.raises(ShapeError, match="binary_cross_entropy"):
        fit(X, 0 * Y, network(3, 1))


def test_the_data_is_not_copied():
    x, y = RNG.normal(size=(4000, 500)), np.arange(4000) % 2
    tracemalloc.start()
    try:
        fit(x, y, network(500), epochs=1, batch_size=50, validation=0.2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 8
