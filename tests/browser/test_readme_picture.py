"""Makes the README's picture again: HUTCH_SCREENSHOTS=docs scripts/test browser -k readme_picture"""

import os
from pathlib import Path

from playwright.sync_api import expect

from harness.cells import run

SALES = """month,North,South,West
Jan,42,31,18
Feb,45,35,24
Mar,51,34,29
Apr,49,40,37
May,58,44,41
Jun,64,43,52
"""
CELLS = [
    'import pandas as pd\nsales = pd.read_csv("sales.csv", index_col="month")\nsales.head(3)',
    'sales.plot.bar(figsize=(9, 1.55), rot=0, xlabel="").legend(bbox_to_anchor=(1, 1));',
]


def test_the_readme_picture_has_a_table_and_a_figure(server, create_sandbox, console, tmp_path):
    sandbox = create_sandbox(timeout=1800, metadata={"agent": "analyst", "task": "sales report"})
    sandbox.files.write("sales.csv", SALES)
    for cell in CELLS:
        run(sandbox, cell)
    page = console.sign_in(server, f"sandboxes/{sandbox.sandbox_id}")
    page.set_viewport_size({"width": 1280, "height": 760})

    expect(page.get_by_role("table")).to_be_in_viewport(ratio=1)
    expect(page.locator(".output-figure")).to_be_in_viewport(ratio=1)
    picture = page.screenshot(path=Path(os.environ.get("HUTCH_SCREENSHOTS", tmp_path), "console.png"))
    assert len(picture) < 150_000
