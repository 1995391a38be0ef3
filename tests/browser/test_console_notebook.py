"""The notebook on the console's page of one sandbox."""

import json
import re
import select
import socket

import pytest
from playwright.sync_api import expect

from harness.cells import run
from harness.history import begin, ending_of, records_of, wait_for

SALES = """import pandas as pd
sales = pd.DataFrame({"region": ["North", "South", "North"], "id": [2**63 - 1, 2, 0], "share": [0.1, 1 / 3, 0.2]})
sales.groupby("region").sum()"""
FIGURE = "import matplotlib.pyplot as plt\nplt.figure(figsize=(4, 2))\nplt.plot([1, 4, 2]);"
JPEG = """
import io, IPython.display, PIL.Image
PIL.Image.new("RGB", (90, 30), "teal").save(photo := io.BytesIO(), "JPEG")
display(IPython.display.Image(photo.getvalue()))"""
SHOW = "from IPython.display import HTML, SVG, display\n"


def run_here(page, code):
    """Returns the new cell."""
    page.get_by_label("Code to run").fill(code)
    page.keyboard.press("Shift+Enter")
    expect(page.get_by_label("Code to run")).to_have_value("")
    cell = page.get_by_role("article").filter(has=page.locator(".cell-code", has_text=code.splitlines()[-1]))
    expect(cell).to_be_visible()
    return cell


def outputs(cell):
    return cell.locator(".cell-outputs")


def test_cells_show_their_tables_figures_streams_and_errors(server, sandbox, console):
    run(sandbox, SALES)
    run(sandbox, FIGURE + JPEG)
    run(sandbox, r"print('10%\r100% \x1b[31mred\x1b[0m \x1b]8;;http://localhost\x07link\x1b]8;;\x07')")
    run(sandbox, "[{'n': n, 'square': n * n} for n in range(25)]")
    sandbox.run_code("import sys; print('careful', file=sys.stderr); 1 / 0")
    page = console.sign_in(server, f"sandboxes/{sandbox.sandbox_id}")
    table, figure, stream, records, error = (outputs(page.get_by_role("article").nth(n)) for n in range(5))

    expect(table.locator("th, td")).to_have_text(
        ["region", "id", "share", "North", str(2**63 - 1), "0.3", "South", "2", "0.333333"]
    )
    expect(figure.locator('[src^="data:image/png"]')).not_to_have_js_property("naturalWidth", 0)
    expect(figure.locator('[src^="data:image/jpeg"]')).to_have_js_property("naturalWidth", 90)
    expect(stream).to_have_text("100% red link")
    expect(stream.locator(".ansi-1")).to_have_text("red")
    expect(error.locator(".output-stderr")).to_have_text("careful")
    expect(error.locator(".output-error")).to_contain_text("ZeroDivisionError: division by zero")
    console.look("notebook")
    records.get_by_label("Next rows").click()
    expect(records.locator("tbody tr").first.locator("td")).to_have_text(["10", "100"])

    with page.expect_download() as download:
        page.get_by_label("Download as .ipynb").click()
    assert download.value.suggested_filename == f"{sandbox.sandbox_id}-python.ipynb"
    assert "".join(json.loads(download.value.path().read_text())["cells"][0]["source"]) == SALES


def test_results_show_their_content_in_its_own_order(server, sandbox, console):
    run(sandbox, "import pandas as pd\npd.DataFrame({'region': ['North'], 2025: [5], 2024: [4]})")
    run(sandbox, "from IPython.display import JSON, Latex\ndisplay(Latex('$x^2$'), JSON({'a': 1}), pd.DataFrame())")
    page = console.sign_in(server, f"sandboxes/{sandbox.sandbox_id}")

    expect(page.locator(".output-result")).to_contain_text(["$x^2$", '"a": 1', "Empty DataFrame"])
    years = page.get_by_title("HTML result").content_frame
    expect(years.locator("thead th")).to_have_text(["", "region", "2025", "2024"])


def test_cells_are_run_followed_and_interrupted(server, sandbox, console):
    page = console.sign_in(server, f"sandboxes/{sandbox.sandbox_id}")
    expect(page.get_by_text("No Python cells yet")).to_be_visible()
    console.look("notebook-empty")

    spinning = run_here(page, "import time\nprint('begun')\nwhile True: time.sleep(0.02)")
    expect(outputs(spinning)).to_have_text("begun")
    # More than a browser has connections.
    waiting = [run_here(page, f"{n} * 11") for n in range(1, 8)]
    expect(waiting[-1]).to_contain_text("queued")
    console.look("notebook-running")
    spinning.get_by_role("button", name="Interrupt").click()
    expect(spinning.locator(".cell-status")).to_contain_text("interrupted")
    expect(outputs(waiting[-1])).to_have_text("77")

    run(sandbox, "'from' + ' elsewhere'")
    expect(outputs(page.get_by_role("article").last)).to_have_text("from elsewhere")


def test_each_context_has_its_own_cells(server, sandbox, console):
    context = sandbox.create_code_context()
    sandbox.run_code("secret = 41", context=context)
    page = console.sign_in(server, f"sandboxes/{sandbox.sandbox_id}")
    expect(page.get_by_label("Context")).to_have_value(context.id)
    expect(outputs(run_here(page, "secret + 1"))).to_have_text("42")

    for language, code in [("Bash", "echo $((6 * 7))"), ("JavaScript", "6 * 7"), ("TypeScript", "42 as number")]:
        page.get_by_label("Context").select_option(label=language)
        expect(page.get_by_text(f"No {language} cells yet")).to_be_visible()
        expect(outputs(run_here(page, code))).to_have_text("42")

    page.get_by_label("Code to run").fill("a draft")
    page.get_by_role("tab", name="Log").click()
    page.get_by_role("tab", name="Notebook").click()
    expect(page.get_by_label("Code to run")).to_have_value("a draft")
    expect(page.get_by_label("Context")).to_have_value("typescript")


def test_a_running_cell_is_followed_through_a_crash_of_the_server(own_server, console):
    console.allow("ERR_|status of 503")
    sandbox = own_server.create_sandbox()
    page = console.sign_in(own_server, f"sandboxes/{sandbox.sandbox_id}")
    cell = run_here(page, f"print('before')\n{wait_for('flag')}print('after')")
    expect(outputs(cell)).to_have_text("before")

    own_server.crash()
    sandbox.files.write("flag", "")

    expect(outputs(cell)).to_have_text("before after")


def test_many_cells_and_huge_outputs_are_bounded(server, sandbox, console):
    for n in range(25):
        run(sandbox, str(n))
    page = console.sign_in(server, f"sandboxes/{sandbox.sandbox_id}")
    expect(page.get_by_role("article")).to_have_count(20)
    page.get_by_role("button", name="Show earlier cells").click()
    expect(page.get_by_role("article")).to_have_count(25)

    flood = run_here(page, r"print(''.join(f'\x1b[3{n % 7}m{n}\n' for n in range(300_000)))")
    expect(flood).to_contain_text("299999")
    expect(flood).to_contain_text("Earlier output of this cell is not shown")
    assert len(flood.text_content()) < 101_000
    assert flood.locator("span").count() < 2100
    many = run_here(page, SHOW + "for n in range(500): display(n)")
    expect(many.locator(".output-result").last).to_have_text("499")
    expect(many.locator(".output-result")).to_have_count(100)


def test_without_a_history_looking_takes_nothing_from_another_client(server, create_sandbox, console):
    sandbox = create_sandbox(metadata={"hutch.history": "off"})
    interpreter = server.interpreter(sandbox)
    theirs, _ = begin(interpreter, "print(6 * 7)", detach=True)
    ending_of(interpreter, theirs)
    page = console.sign_in(server, f"sandboxes/{sandbox.sandbox_id}")
    expect(outputs(page.get_by_role("article"))).to_have_text("42")

    expect(outputs(run_here(page, "5 * 5"))).to_have_text("25")
    expect(outputs(run_here(page, "6 * 6"))).to_have_text("36")

    expect(page.locator(".cell-outputs")).to_have_text(["42", "25", "36"])
    assert records_of(interpreter)[0]["id"] == theirs


@pytest.fixture
def bait():
    """The URL of a port that nothing may connect to."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://localhost:{listener.getsockname()[1]}/"
        assert not select.select([listener], [], [], 0)[0], "the browser connected to it"


def hostile_html(url):
    script = f"document.title = 'ran'; alert(1); parent.postMessage('ran', '*'); top.location = '{url}'"
    return f"""<h2>Report</h2><script>{script}</script><script src="{url}"></script>
        <img src="{url}" onerror="{script}" name="body"><img name="documentElement"><img src="/health?bait">
        <meta http-equiv="refresh" content="0;{url}"><link rel="preconnect" href="{url}"><base href="{url}">
        <style>@import "{url}"; h2 {{ color: rgb(1, 2, 3); background: url({url}) }}</style>
        <iframe src="{url}"></iframe><iframe srcdoc="<link rel=preconnect href={url}>"></iframe>
        <object data="{url}"></object><video src="{url}" autoplay></video>
        <a href="{url}" target="_top">away</a> <a href="/health?bait">home</a> <a href="javascript:alert(1)">script</a>
        <form action="{url}"><input name="remove" autofocus onfocus="{script}"><button>send</button></form>
        <div style="height: 300px"></div>"""


def hostile_svg(url):
    return f"""<svg xmlns="http://www.w3.org/2000/svg" width="200" height="90" onload="alert(1)">
        <script>alert(1)</script><image href="{url}" width="9" height="9"/>
        <a><set attributeName="href" to="{url}"/><text x="20" y="40">drawn</text></a></svg>"""


def test_markup_is_shown_in_a_frame_that_can_do_nothing(server, sandbox, console, bait):
    console.allow("Content Security Policy|policy violation|Blocked form submission|Blocked autofocusing")
    tag = f"<img src={bait} onerror=alert(1)>"
    run(sandbox, f"{SHOW}display(HTML({hostile_html(bait)!r}), SVG({hostile_svg(bait)!r}))")
    sandbox.run_code(f"tag = {tag!r}; print(tag); display([{{tag: tag}}]); raise ValueError(tag)")
    dialogs, answered = [], []
    console.page.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.dismiss()))
    console.page.on("response", lambda response: answered.append(response.url))
    page = console.sign_in(server, f"sandboxes/{sandbox.sandbox_id}")
    html, svg = page.get_by_title("HTML result"), page.get_by_title("SVG result")

    expect(html.content_frame.get_by_role("heading")).to_have_css("color", "rgb(1, 2, 3)")
    for text in ["away", "home", "script", "send"]:
        html.content_frame.get_by_text(text, exact=True).click(no_wait_after=True)
    svg.scroll_into_view_if_needed()
    svg.content_frame.get_by_text("drawn").click()
    expect(html).to_have_attribute("height", re.compile(r"^[4-9]\d\d$"))
    expect(svg).to_have_attribute("height", re.compile(r"^1[12]\d$"))
    texts = outputs(page.get_by_role("article").last)
    expect(texts.locator("th, td, .output-stdout")).to_have_text([tag] * 3)
    expect(texts.locator(".output-error")).to_contain_text(f"ValueError: {tag}")
    console.look("notebook-markup")

    frames = page.main_frame.child_frames
    assert [(frame.url, frame.title(), frame.evaluate("origin")) for frame in frames] == [
        (f"{console.url}frame.html", "Result", "null")
    ] * 2
    assert page.locator("main img").count() == 0
    assert not dialogs
    assert not [url for url in answered if "bait" in url]
    # The browser reports a request that the policy stopped. The bait shows that none was made.
    console.requests[:] = [url for url in console.requests if url != bait]
