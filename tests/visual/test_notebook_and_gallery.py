import re
import shutil

import nbclient
import nbformat
import numpy as np
from pictured import GALLERY, ROOT


def test_the_tutorial_notebook_goes_from_one_neuron_to_xor(tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "tutorial.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    views = [output.data for output in outputs if "data" in output]

    nudged, computed = re.search(r"by nudging: (\S+), by backward\(\): (\S+)", printed).groups()
    assert nudged == computed
    alone, hidden = (np.fromstring(x, sep=" ") for x in re.findall(r"outputs: \[(.*)\]", printed))
    np.testing.assert_allclose(alone, 0.5, atol=0.01)
    np.testing.assert_allclose(hidden, [0, 1, 1, 0], atol=0.05)
    assert sum("<svg" in view.get("image/svg+xml", "") for view in views) == 5
    assert sum("bp-step" in view.get("text/html", "") for view in views) == 2
    assert "vanishing" in views[-1]["text/plain"]


def test_one_command_makes_every_image_that_the_docs_show(tmp_path):
    GALLERY["main"](tmp_path)
    made = {path.name for path in tmp_path.iterdir()}
    made |= set() if shutil.which("chromium") else {"steps.png"}
    pages = "".join(x.read_text("utf-8") for x in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    assert made == set(re.findall(r"images/([\w-]+\.\w+)", pages))
    assert made == {path.name for path in (ROOT / "docs" / "images").iterdir()}
