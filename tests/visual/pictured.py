"""Reads rendered pictures back, and builds the graphs that several test files use."""

import runpy
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from tinygrad_bp import nn

ROOT = Path(__file__).parents[2]
GALLERY = runpy.run_path(str(ROOT / "scripts" / "gallery.py"))
two_two_one, two_two_one_model = GALLERY["two_two_one"], GALLERY["two_two_one_model"]
SVG = "{http://www.w3.org/2000/svg}"
AWKWARD_LABELS = [
    *(r"\nabla", "trailing\\", r"\N\G\l", "<lambda>", "<b>x</b>", "|x|", "{a|b}", "{0}", "a&lt;b"),
    *("&alpha;", "&#65;", "x[1:2]", 'say "hi"', "it's", "</script>", "<!--", "]]>", "$title"),
    *("δ∂α", "重み", "<img src=x onerror=alert(1)>"),
]


class Shape(NamedTuple):
    texts: list[str]
    fill: str
    stroke: str
    title: str

    @property
    def text(self):
        return " ".join(" ".join(self.texts).split())


def _texts(element):
    return ["".join(x.itertext()).replace("\xa0", " ") for x in element.findall(f"{SVG}text")]


class Rendered:
    """The SVG that Graphviz makes of a picture."""

    def __init__(self, picture):
        self.svg = ElementTree.fromstring(picture.pipe("svg"))
        self.nodes, self.edges, self.boxes = map(self._shapes, ("node", "edge", "cluster"))
        self.caption = self._shapes("graph")[0].text

    def _shapes(self, kind):
        shapes = []
        for group in self.svg.findall(f".//{SVG}g[@class='{kind}']"):
            paint = next((x.attrib for x in group if "stroke" in x.attrib), {})
            title = group.findtext(f"{SVG}title")
            shapes.append(Shape(_texts(group), paint.get("fill"), paint.get("stroke"), title))
        return shapes

    def node(self, name):
        (found,) = [node for node in self.nodes if node.texts[:1] == [name]]
        return found


def classifier(widths=(8, 3), activation="relu"):
    model = nn.MLP(4, widths, activation, rng=0)
    x = np.random.default_rng(0).normal(size=(16, 4))
    return model, x, nn.cross_entropy(model(x), np.arange(16) % widths[-1])
