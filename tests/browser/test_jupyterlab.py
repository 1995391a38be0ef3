"""JupyterLab with --gateway-url, as someone at its keyboard uses it."""

import json
import sys

from playwright.sync_api import expect

from harness.gateway import running_jupyter
from harness.kernels import jupyter_client
from harness.server import running_server
from harness.waiting import PATIENCE_SECONDS, wait_until

# Or it would look for news and extensions on the internet.
OFFLINE = [
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]


def type_cell(page, code):
    """Into the notebook's last cell, which is returned."""
    cells = page.locator(".jp-Notebook .jp-CodeCell")
    cell = cells.nth(cells.count() - 1)
    cell.locator(".cm-content").click()
    page.keyboard.insert_text(code)
    return cell


def run_cell(page, code):
    """Returns its output area."""
    cells = page.locator(".jp-Notebook .jp-CodeCell")
    count = cells.count()
    cell = type_cell(page, code)
    page.keyboard.press("Shift+Enter")
    expect(cells).to_have_count(count + 1)
    return cell.locator(".jp-OutputArea")


def use_notebook(page):
    status = page.locator("#jp-main-statusbar")
    page.locator('.jp-LauncherCard[data-category="Notebook"]', has_text="Python 3 (Hutch)").click()
    expect(status).to_contain_text("Python 3 (Hutch) | Idle")
    expect(run_cell(page, "remembered = 6 * 7\nremembered")).to_contain_text("42")
    figure = run_cell(page, "import matplotlib.pyplot as plt\nplt.figure(figsize=(4, 2))\nplt.plot([1, 4, 2]);")
    expect(figure.locator("img")).to_be_visible()

    spinning = run_cell(page, "import time\nprint('running')\nwhile True: time.sleep(0.02)")
    expect(spinning).to_contain_text("running")
    expect(status).to_contain_text("Busy")
    page.locator('[data-command="notebook:interrupt-kernel"]').click()
    expect(spinning).to_contain_text("KeyboardInterrupt")
    expect(status).to_contain_text("Idle")

    # Only the kernel knows of this attribute.
    cell = type_cell(page, "remembered.bit_len")
    page.keyboard.press("Tab")
    page.locator(".jp-Completer-item", has_text="bit_length").click()
    expect(cell.locator(".cm-content")).to_have_text("remembered.bit_length")
    expect(run_cell(page, "()")).to_contain_text("6")

    page.locator('[data-command="notebook:restart-kernel"]').click()
    with page.expect_response("**/restart*"):
        page.locator(".jp-Dialog .jp-mod-accept").click()
    expect(status).to_contain_text("Idle")
    expect(run_cell(page, "remembered")).to_contain_text("NameError")


def test_a_notebook_runs_in_a_sandbox(page, tmp_path_factory, tmp_path):
    # It drops a completion that takes over a second, as anything may on a loaded machine.
    settings = tmp_path / ".jupyter/lab/user-settings/@jupyterlab/completer-extension"
    settings.mkdir(parents=True)
    (settings / "manager.jupyterlab-settings").write_text(json.dumps({"providerTimeout": 1000 * PATIENCE_SECONDS}))
    page.set_viewport_size({"width": 1100, "height": 1100})
    with running_server(tmp_path_factory.mktemp("server")) as server:
        with running_jupyter(sys.executable, "jupyterlab", server, tmp_path, *OFFLINE) as lab:
            page.goto(f"http://localhost:{lab.address[1]}/lab?token={lab.headers['Authorization'].split()[1]}")
            try:
                use_notebook(page)
            finally:
                page.screenshot(path=tmp_path / "notebook.png")
            assert len(jupyter_client(server).get("/api/kernels").json()) == 1
        wait_until(lambda: server.control.get("/v2/sandboxes").json() == [], "JupyterLab has ended its kernel")
