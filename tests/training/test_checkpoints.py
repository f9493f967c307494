"""Checkpoints: exact resumption, atomic saving, and all-or-nothing loading."""

import hashlib
import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tinygrad_bp as bp
from tinygrad_bp import Value, nn, optim
from tinygrad_bp.errors import CheckpointError, InputError

VERSION_1 = Path(__file__).with_name("version1.safetensors")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")


def build(seed=0, width=2, dtype=np.float32, kind=optim.Adam):
    model = nn.Sequential(nn.Linear(3, width, dtype=dtype, rng=seed), nn.Dropout(0.5, rng=seed))
    return model, kind(model.parameters(), lr=0.01)


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def assert_refused(path, words, model, opt):
    before = model.state_dict(), opt.state_dict()
    with pytest.raises(CheckpointError, match=words):
        bp.load(path, model, opt)
    np.testing.assert_equal((model.state_dict(), opt.state_dict()), before)


SET_UP = """
import sys
import numpy as np
import tinygrad_bp as bp
from tinygrad_bp import nn, optim

x = np.random.default_rng(0).normal(size=(50, 5))
y = x[:, :3].argmax(axis=1)

def build(seed, lr):
    common = {"dtype": np.float32, "rng": np.random.default_rng(seed)}
    first, last = nn.Linear(5, 300, **common), nn.Linear(300, 3, **common)
    model = nn.Sequential(first, bp.relu, nn.Dropout(0.3, seed), last)
    return model, optim.Adam(model.parameters(), lr)

def train(model, opt, rng, jit):
    history = bp.fit(model, x, y, nn.cross_entropy, opt, epochs=2, batch_size=16, rng=rng, jit=jit,
                     progress=False)
    assert history.compiled == jit
    return history.loss
"""
RESUME = """
model, opt = build(seed=99, lr=0.5)
bp.load(sys.argv[1], model, opt)
print(train(model, opt, 1, sys.argv[2] == "True"))
bp.save(sys.argv[1], model, opt)
"""


@pytest.mark.parametrize("jit", [False, True], ids=["eager", "jit"])
def test_resuming_in_a_new_process_is_bit_for_bit(tmp_path, jit):
    path, names = tmp_path / "run.safetensors", {}
    exec(SET_UP, names)
    train = names["train"]
    first, unbroken = names["build"](0, 0.01), names["build"](0, 0.01)
    train(*first, 0, jit)
    bp.save(path, *first)
    resumed = python(SET_UP + RESUME, path, jit)

    train(*unbroken, 0, jit)
    assert resumed.stdout.strip() == str(train(*unbroken, 1, jit)), resumed.stderr
    bp.save(tmp_path / "unbroken", *unbroken)
    files = [safetensors.numpy.load_file(file) for file in (path, tmp_path / "unbroken")]
    np.testing.assert_equal(*files)
    assert files[0]["optimizer/steps"] == files[0]["model/layers.2.draws"] == 16


def test_the_version_1_file_still_loads():
    model, opt = build(seed=5)
    bp.load(VERSION_1, model, opt)
    # It holds one Adam step from the weights 0 to 5, with every gradient 2.
    np.testing.assert_allclose(model[0].weight.data, np.arange(6).reshape(3, 2) - 0.25, rtol=1e-6)
    assert (opt.lr, opt.betas, opt.eps) == (0.25, (0.5, 0.75), 0)
    state = opt.state_dict()
    assert state["steps"] == 1 and state["means/1"].tolist() == state["squares/1"].tolist() == [
        1,
        1,
    ]
    assert (model[1].seed.data, model[1].draws.data) == (7, 3)


def contents(path):
    with safetensors.safe_open(path, "np") as file:
        return safetensors.numpy.load_file(path), file.metadata()


def test_the_format_is_version_1_as_documented(tmp_path):
    model, opt = build()
    bp.load(VERSION_1, model, opt)
    bp.save(tmp_path / "again", model, opt)
    np.testing.assert_equal(contents(tmp_path / "again"), contents(VERSION_1))
    tensors, metadata = contents(VERSION_1)
    claimed = metadata.pop("sha256")
    layout = {name: [str(x.dtype), list(x.shape)] for name, x in tensors.items()}
    covered = json.dumps([metadata, layout], sort_keys=True).encode()
    covered += b"".join(tensors[name].tobytes() for name in sorted(tensors))
    assert hashlib.sha256(covered).hexdigest() == claimed


def test_every_truncation_and_every_changed_byte_is_refused(tmp_path):
    whole, path, (model, opt) = VERSION_1.read_bytes(), tmp_path / "bad", build()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(CheckpointError):
                bp.load(path, model, opt)
            path.unlink()  # Overwriting is slow on some file systems.
    np.testing.assert_equal(
        [x.state_dict() for x in (model, opt)], [x.state_dict() for x in build()]
    )


def test_foreign_and_newer_files_are_refused(tmp_path):
    path, (tensors, metadata) = tmp_path / "other", contents(VERSION_1)
    safetensors.numpy.save_file(tensors, path, metadata | {"version": "2"})
    assert_refused(path, "version 2.*upgrade", *build())
    safetensors.numpy.save_file(tensors, path)
    assert_refused(path, "not written by bp.save", *build())
    path.write_bytes(pickle.dumps(tensors))
    assert_refused(path, "not a checkpoint", *build())
    with pytest.raises(FileNotFoundError):
        bp.load(tmp_path / "absent", *build())


def test_a_file_that_does_not_fit_is_refused(tmp_path):
    assert_refused(VERSION_1, r"layers.0.weight has shape \(3, 2\) .* \(3, 4\)", *build(width=4))
    assert_refused(VERSION_1, "dtype=np.float32", *build(dtype=np.float64))
    assert_refused(VERSION_1, "state of Adam, but got SGD", *build(kind=optim.SGD))
    model, opt = build()
    assert_refused(VERSION_1, "'means/layers.0.bias'", model, optim.Adam([model[0].weight]))
    bp.save(tmp_path / "bare", model)
    assert_refused(tmp_path / "bare", "no optimizer", model, opt)
    model.extra = Value(1.0)
    assert_refused(VERSION_1, "lacks 'extra'", model, opt)


def test_optimizer_state_is_matched_by_name(tmp_path):
    model = nn.Module()
    model.a, model.b = Value(0.0), Value(0.0)
    opt, reverse = (optim.SGD(p, 1, 0.5) for p in ([model.a, model.b], [model.b, model.a]))
    model.a.grad, model.b.grad = -2.0, -20.0
    opt.step()
    bp.save(tmp_path / "run", model, opt)
    bp.load(tmp_path / "run", model, reverse)
    model.zero_grad()
    reverse.step()
    assert (model.a.data, model.b.data) == (3, 30)


def test_any_memory_order_and_scalars_survive(tmp_path):
    model, w = nn.Module(), np.arange(6.0).reshape(2, 3)
    model.w, model.s = Value(w).T.detach(), Value(np.float32(2))
    bp.save(tmp_path / "run", model)
    model.w.data, model.s.data = 0, 0
    bp.load(tmp_path / "run", model)
    assert model.w.data.tolist() == w.T.tolist() and repr(model.s.data) == "np.float32(2.0)"


def test_a_compiled_step_sees_what_was_loaded():
    model, _ = build()
    predict = bp.jit(model.eval())
    predict(np.ones(3))
    bp.load(VERSION_1, model)
    np.testing.assert_allclose(predict(np.ones(3)).data, [5, 8], rtol=1e-6)


# Past the size limit, the kernel kills the process in mid-write, or fails the write.
CUT_SHORT = """
import resource, signal, sys
import tinygrad_bp as bp
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
model, save = bp.nn.Linear(300, 300), bp.save
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))
save(sys.argv[1], model)
"""


@posix_only
@pytest.mark.parametrize("killed", [True, False], ids=["killed", "out of room"])
def test_a_save_that_is_cut_short_leaves_the_old_file_whole(tmp_path, killed):
    path = tmp_path / "run"
    path.write_bytes(VERSION_1.read_bytes())
    ended = python(CUT_SHORT, path, "SIG_DFL" if killed else "SIG_IGN")
    assert path.read_bytes() == VERSION_1.read_bytes()
    if killed:
        assert ended.returncode == -signal.SIGXFSZ
    else:
        assert "OSError: Cannot save" in ended.stderr and list(tmp_path.iterdir()) == [path]


@posix_only
def test_saving_keeps_links_and_permissions(tmp_path):
    path, link, usual = tmp_path / "run", tmp_path / "latest", tmp_path / "usual"
    usual.touch()
    bp.save(path, *build())
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    bp.save(link, build()[0])
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
    assert "optimizer" not in contents(path)[1]


def test_mistakes_are_named(tmp_path):
    model, _ = build()
    with pytest.raises(InputError, match="takes a path"):
        bp.save(model, tmp_path / "run")
    with pytest.raises(InputError, match="not in the model"):
        bp.save(tmp_path / "run", model, build()[1])
    with pytest.raises(FileNotFoundError, match="folder"):
        bp.save(tmp_path / "absent" / "run", model)
    with pytest.raises(IsADirectoryError, match="Cannot save"):
        bp.save(tmp_path, model)
    assert not list(tmp_path.iterdir())
