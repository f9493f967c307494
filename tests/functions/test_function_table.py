"""The manual lists exactly the functions that are supported."""

import runpy
from pathlib import Path


def test_the_table_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "function_table.py"))
    page = script["PAGE"].read_text("utf-8")
    assert page == script["current_page"](), "Run python scripts/function_table.py"
