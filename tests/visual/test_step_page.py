"""The saved page, in a real browser."""

import os
import shutil

import numpy as np
import pytest
from pictured import AWKWARD_LABELS, two_two_one

import tinygrad_bp as bp
from tinygrad_bp import Value

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if chromium is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("there is no chromium on the PATH to test the step-through page in")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens an explanation. The page must raise no error, and ask for nothing but itself."""
    page, path = browser.new_page(offline=True), tmp_path / "steps.html"
    events = []
    page.on("request", lambda request: events.append(request.url))
    page.on("pageerror", lambda error: events.append(str(error)))

    def open_page(explanation):
        page.goto(explanation.save(path).as_uri())
        return page

    yield open_page
    page.close()
    assert events == [path.as_uri()]


def shown(page):
    return " ".join(page.locator(".bp-step:visible").inner_text().split())


def visible_text(page, selector):
    return [x.strip() for x in page.locator(f"{selector} text:visible").all_text_contents()]


def test_stepping_through_the_worked_example(opened):
    loss, names = two_two_one()
    page = opened(bp.explain(loss, names=names))
    assert "z1 = x @ W1" in shown(page)
    assert page.is_disabled("#previous")
    assert "0.4644" not in visible_text(page, ".node")

    page.click("#backward-pass")
    assert "∂loss/∂loss = 1" in shown(page)
    page.click("#next")
    assert "out − y = 0.4643807 − 1 = -0.5356193" in shown(page)
    assert "0.4644" in visible_text(page, ".node")
    assert "-0.1332" not in visible_text(page, ".node")

    page.keyboard.press("ArrowRight")
    assert "out · (1 − out)" in shown(page)
    assert "-0.5356193 × 0.2487313 = -0.1332253" in shown(page)
    assert visible_text(page, ".node.current")[0] == "out"
    operand = visible_text(page, ".node.operand")
    assert (operand[0], operand[-1]) == ("z2", "-0.1332")
    ends = [page.get_attribute(f".node.{role}", "id") for role in ("operand", "current")]
    assert page.locator(".edge.current title").text_content() == "->".join(ends)
    widths = page.locator(".edge path").evaluate_all(
        "paths => paths.map(path => parseFloat(getComputedStyle(path).strokeWidth))"
    )
    assert sorted(widths) == [1, 1, 1, 1, 1, 3]

    page.keyboard.press("ArrowLeft")
    assert shown(page).startswith("Step 1")
    assert "-0.1332" not in visible_text(page, ".node")

    page.keyboard.press("End")
    page.keyboard.press("ArrowRight")
    assert "∂loss/∂W2 = -0.08292731 -0.05997348" in shown(page)
    assert page.is_disabled("#next")
    page.click("#previous")
    assert shown(page).startswith("Step 6")
    page.locator(".node", has_text="z1 = x").click()
    assert shown(page).endswith("∂loss/∂z1 = -0.001878506 0.01319018")


def test_each_edge_of_a_square_is_lit_in_turn(opened):
    a = Value(3.0, label="a")
    page = opened(bp.explain(a * a))
    page.click("#backward-pass")
    lit = []
    for _ in range(2):
        page.keyboard.press("ArrowRight")
        lit.append(page.locator(".edge.current").get_attribute("id"))
    assert len(set(lit)) == 2
    assert shown(page).endswith("∂loss/∂a = 3 + 3 = 6")


def test_labels_stay_text_in_the_browser(opened):
    loss = np.stack([Value(1.0, label=label) for label in AWKWARD_LABELS]).sum()
    loss.label = "</title></script><script>broken("
    page = opened(bp.explain(loss))
    page.keyboard.press("End")
    assert loss.label in page.title()
    assert (page.locator("script").count(), page.locator("img, b").count()) == (1, 0)
    assert set(AWKWARD_LABELS) <= set(visible_text(page, ".node"))
    for label in AWKWARD_LABELS:
        assert f"/∂{label} = 1" in shown(page)


def test_a_folded_graph_can_be_stepped_through(opened):
    y = Value(1.0)
    for _ in range(300):
        y = np.sin(y * 2)
    page = opened(bp.explain(y, max_steps=10))
    for _ in range(3):
        page.keyboard.press("ArrowRight")
    assert shown(page).startswith("Step 3")
    assert "operations" in visible_text(page, ".node.current")[0]
