"""`python -m tinygrad_bp`, as a user runs it."""

import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread

from tinygrad_bp.demo import xor_training

EXTRAS = ("llvmlite", "pygraphviz", "matplotlib", "hypothesis", "scipy", "sklearn", "pandas")
# None in sys.modules makes a library look as if it were not installed.
AS_A_BASE_INSTALL = (
    f"import runpy, sys; sys.modules.update(dict.fromkeys({EXTRAS}));"
    "runpy.run_module('tinygrad_bp', run_name='__main__')"
)


def run(folder, *options, start=("-m", "tinygrad_bp"), **environment):
    return subprocess.run(
        [sys.executable, *start, *options],
        cwd=folder,
        env=os.environ | {"PYTHONIOENCODING": "utf-8"} | environment,
        capture_output=True,
        encoding="utf-8",
    )


def parts_of(finished):
    """The text under each of the four headings."""
    assert finished.returncode == 0, finished.stderr
    _, *parts = re.split(r"^\d\. .*\n=+$", finished.stdout, flags=re.MULTILINE)
    assert len(parts) == 4
    return parts


def row(text, start):
    return re.search(rf"^ *{start}  (.*)", text, re.MULTILINE)[1].split()


def prose(text):
    return " ".join(text.split())


def gap(text):
    return float(re.search(r"differ by at most (\S+)\.(\s|$)", prose(text))[1])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("demo")


@pytest.fixture(scope="module")
def parts(folder):
    return parts_of(run(folder))


def test_the_table_says_where_the_walkthrough_departs(parts):
    text = parts[0]
    assert row(text, "output delta") == ["0.1332253"] * 3
    assert row(text, "second output") == ["0.4742839", "0.4734731", "0.4734731", "<-", "departs"]
    assert row(text, "change of w0, into unit 2")[:3] == ["-0.022362575", *["-0.005935583"] * 2]
    assert gap(text) < 1e-12


def test_both_tutorials_are_diagnosed(parts):
    assert "missing-derivative" in parts[0] and "updated-weights" in parts[0]
    assert "derivative-at-output" in parts[1]


def test_xor_is_learned_in_all_three_ways(parts):
    rows = np.array([row(parts[1], done) for done in range(0, 10_001, 1000)], float)
    published, by_hand, engine = np.split(rows, 3, axis=1)
    assert np.array_equal(by_hand, engine) and not np.array_equal(published, engine)
    assert abs(rows[-1] - [0, 1, 1, 0] * 3).max() < 0.1 < abs(rows[0] - [0, 1, 1, 0] * 3).min()
    assert gap(parts[1]) < 1e-12
    assert " ".join(row(parts[1], "published")) == "18 of 20 11 of 20"
    assert " ".join(row(parts[1], "textbook")) == "20 of 20 2 of 20"


def test_verdicts_on_other_inputs_follow_from_the_outputs(parts):
    verdicts = re.findall(r"((?:\d\.\d\d ){4})(yes|no)", parts[1])
    assert len(verdicts) == 15 and {verdict for _, verdict in verdicts} == {"yes", "no"}
    for outputs, verdict in verdicts:
        assert ([round(float(x)) for x in outputs.split()] == [0, 1, 1, 0]) == (verdict == "yes")
    assert "With the third input 0, no network gives XOR." in parts[1]


def test_a_seed_whose_network_does_give_xor_is_reported_so(capsys):
    xor_training.show(seed=3, iterations=2000)
    assert "these networks give XOR: textbook, engine." in capsys.readouterr().out


def test_pictures(parts, folder):
    output = folder / "output"
    assert {path.name for path in output.iterdir()} == set(re.findall(r"\w+\.\w{3,4}\b", parts[2]))
    for name in ("graph.svg", "network.svg"):
        assert "0.1332" in "".join(ElementTree.parse(output / name).getroot().itertext())
    assert "0.1332253" in (output / "steps.html").read_text("utf-8")
    for name in ("sigmoid.png", "learning.png"):
        assert imread(output / name).std() > 0.01


def test_the_compiled_run_ends_where_the_eager_one_does(parts):
    eager, compiled = row(parts[3], "eager"), row(parts[3], "compiled, as native code")
    assert eager[1] == compiled[1] == "ms"
    assert float(compiled[2]) == pytest.approx(float(eager[2]), abs=2e-9)
    assert gap(parts[3]) < 1e-9


def test_a_base_install_runs_and_names_the_extras(tmp_path):
    options = "--iterations", "50", "--output", Path("a", "b")
    parts = parts_of(run(tmp_path, *options, start=("-c", AS_A_BASE_INSTALL), PATH=str(tmp_path)))
    assert "updated-weights" in parts[0]
    for skipped in ("graph.svg", "sigmoid.png"):
        assert re.search(
            rf'Skipped: {skipped}[^:]*extra: pip install "\.\[draw\]"', prose(parts[2])
        )
    assert "digraph" in (tmp_path / "a/b/graph.dot").read_text("utf-8")
    assert "compiled, as NumPy source" in parts[3]
    assert 'pip install ".[fast]"' in prose(parts[3])
    assert gap(parts[3]) < 1e-9


def test_a_terminal_that_is_not_utf_8(tmp_path):
    ascii_only = {"PYTHONIOENCODING": "ascii", "LC_ALL": "C", "PYTHONUTF8": "0"}
    parts = parts_of(run(tmp_path, "--iterations", "3", "--output", "δ", **ascii_only))
    assert "Written to ?" in parts[2]
    assert "?" not in parts[0] + parts[3]
    assert "∂" in (tmp_path / "δ/steps.html").read_text("utf-8")


@pytest.mark.parametrize(
    "options",
    [("--seed", "-1"), ("--iterations", "0"), ("--iterations", "9" * 9), ("--output", "a_file")],
)
def test_a_bad_option_is_refused_before_any_work(options, tmp_path):
    (tmp_path / "a_file").write_text("kept")
    finished = run(tmp_path, *options)
    assert (finished.returncode, finished.stdout) == (2, "")
    assert all(word in finished.stderr.splitlines()[-1] for word in options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]
