"""Regenerates docs/images/. It needs the dev extra, and `chromium` on the PATH for one screenshot.

python scripts/gallery.py [folder]
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import tinygrad_bp as bp
from tinygrad_bp import Value, nn

IMAGES = Path(__file__).parent.parent / "docs" / "images"


def gradient_graph():
    """The picture in the README."""
    w, b = Value(0.8), Value(-0.5)
    z = w * 2 + b
    out = bp.sigmoid(z)
    loss = nn.mse(out, 1)
    return bp.draw(loss, names=locals(), edges=True, digits=3)


def two_two_one():
    """The 2-2-1 network's loss, and the names of its results."""
    x, y = np.ones(2), np.ones(1)
    W1, W2 = Value([[0.4, -0.1], [0.1, -0.1]]), Value([[0.06], [-0.4]])
    z1 = x @ W1
    h = bp.sigmoid(z1)
    z2 = h @ W2
    out = bp.sigmoid(z2)
    loss = nn.squared_error(out, y)
    return loss, locals()


def tensors():
    loss, names = two_two_one()
    loss.backward()
    return bp.draw(loss, names=names)


def scalars():
    w11, w21, w12, w22, u1, u2 = map(Value, (0.4, 0.1, -0.1, -0.1, 0.06, -0.4))
    h1, h2 = bp.sigmoid(w11 + w21), bp.sigmoid(w12 + w22)  # Both inputs are 1.
    z = h1 * u1 + h2 * u2
    out = bp.sigmoid(z)
    loss = nn.squared_error(out, 1)
    return bp.draw(loss, names=locals(), edges=True, direction="LR")


def layers():
    model = nn.MLP(4, [8, 3], rng=0)
    x = np.random.default_rng(0).normal(size=(16, 4))
    logits = model(x)
    loss = nn.cross_entropy(logits, np.arange(16) % 3)
    loss.backward()
    return bp.draw(loss, names=locals())


def vanishing():
    model = nn.MLP(4, [8, 8, 8, 8, 1], activation="sigmoid", rng=0)
    x, y = np.random.default_rng(0).normal(size=(16, 4)), np.ones((16, 1))
    loss = nn.mse(model(x), y)
    loss.backward()
    return bp.draw(loss, names=locals(), fold=True)


@np.errstate(all="ignore")
def nan():
    p = Value([0.7, 0.0, 0.3])
    entropy = -np.sum(p * np.log(p))
    entropy.backward()
    return bp.draw(entropy, names=locals())


def huge():
    rng = np.random.default_rng(0)
    units = rng.normal(size=200).tolist()
    for width in (240, 10):
        rows = rng.normal(0, 0.1, (width, len(units))).tolist()
        units = [sum(Value(w) * a for w, a in zip(row, units, strict=True)).tanh() for row in rows]
    loss = np.mean(np.stack(units) ** 2)
    loss.backward()
    return bp.draw(loss)


def two_two_one_model():
    model = nn.MLP(2, [2, 1], activation="sigmoid", output="sigmoid", bias=False)
    model.layers[0].weight.data = [[0.4, -0.1], [0.1, -0.1]]
    model.layers[1].weight.data = [[0.06], [-0.4]]
    return model


def network():
    return bp.draw_network(two_two_one_model(), [1, 1], [1])


PICTURES = [gradient_graph, tensors, scalars, layers, vanishing, nan, huge, network]


def screenshot(path):
    """The step-through page, at the output's sigmoid."""
    from playwright.sync_api import sync_playwright

    loss, names = two_two_one()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        saved = bp.explain(loss, names=names).save(Path(folder) / "steps.html")
        flags = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 1200, "height": 620})
        page.goto(saved.as_uri())
        for button in ("#backward-pass", "#next", "#next"):
            page.click(button)
        page.screenshot(path=path)


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for make in PICTURES:
        (folder / f"{make.__name__.replace('_', '-')}.svg").write_bytes(make().pipe("svg"))
    if shutil.which("chromium"):
        screenshot(folder / "steps.png")
    else:
        print("Left steps.png as it was: there is no chromium on the PATH.")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else IMAGES)
