"""Runs the notebooks against a real server. What they compute is checked, in new outputs and in the saved ones.

With SAVE_NOTEBOOKS=1 the new outputs are saved.
"""

import base64
import collections
import contextlib
import csv
import fnmatch
import html.parser
import http.server
import io
import itertools
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import threading
import zipfile
from decimal import Decimal
from urllib.parse import urlsplit
from xml.etree import ElementTree

import nbclient
import nbformat
import openpyxl
import PIL.Image
import pytest

from harness.mirror import repackaged, server_with_index
from harness.paths import ROOT
from harness.waiting import PATIENCE_SECONDS

pytestmark = pytest.mark.plain_only

FOLDER = ROOT / "notebooks"
NAMES = sorted(path.stem for path in FOLDER.glob("*.ipynb"))
# A small environment, so that no key or setting of the developer's reaches a notebook.
ENVIRON = {"PATH": os.defpath, "PYTHONPATH": str(ROOT / "client-sdk/python")}

wiki = runpy.run_path(FOLDER / "wiki.py")
messy_workbook = runpy.run_path(FOLDER / "messy_workbook.py")


class Outputs:
    """A notebook's outputs, by the id of their cell."""

    def __init__(self, notebook):
        self.cells = {cell.id: cell.outputs for cell in notebook.cells if cell.cell_type == "code"}

    def __getitem__(self, cell):
        return "".join(each.get("text") or each.data["text/plain"] for each in self.cells[cell]).strip()

    def picture(self, cell):
        (data,) = [each.data["image/png"] for each in self.cells[cell] if "image/png" in each.get("data", {})]
        return PIL.Image.open(io.BytesIO(base64.b64decode(data))).convert("RGB")


def read(name):
    return nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)


@pytest.fixture(scope="module")
def hutch(tmp_path_factory):
    service = f"wiki.test:80={urlsplit(wiki['start']()).netloc}"
    with server_with_index(tmp_path_factory, [repackaged("humanize")], "--service", service) as server:
        yield server


@pytest.fixture
def execute(hutch, tmp_path, tmp_path_factory):
    """Runs a notebook in a copy of its folder, as Jupyter would after the env file was sourced."""
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))

    def run(name, server=hutch, **settings):
        notebook = read(name)
        client = nbclient.NotebookClient(notebook, record_timing=False, coalesce_streams=True)
        client.km = client.create_kernel_manager()
        # Unix sockets, with short paths: ports that are picked ahead of use can be taken by another test.
        client.km.transport, client.km.ip = "ipc", str(tmp_path_factory.mktemp("k") / "s")
        client.km.kernel_spec.argv[0] = sys.executable
        environ = ENVIRON | server.env | settings | {"HOME": str(tmp_path)}
        client.execute(cwd=tmp_path, env=environ, cleanup_kc=True)

        assert server.control.get("/v2/sandboxes").json() == []
        assert server.api_key not in nbformat.writes(notebook)
        if os.environ.get("SAVE_NOTEBOOKS") and not settings:
            nbformat.write(notebook, FOLDER / f"{name}.ipynb")
        return Outputs(notebook)

    yield run
    hutch.kill_sandboxes()
    hutch.check_log()


@pytest.fixture
def new_and_saved(execute):
    return lambda name: [execute(name), Outputs(read(name))]


def test_first_steps(new_and_saved):
    total = 100 * 101 * 201 // 6
    for outputs in new_and_saved("1-first-steps"):
        assert outputs["state"] == repr((["100 squares\n"], str(total)))
        assert "line 2, in mean" in outputs["error"]
        assert outputs["error"].endswith("ZeroDivisionError: division by zero")
        assert outputs["envs"] == "('south', 'north')"
        assert outputs["timeout"] == f"Gave up after a second.\n'{total}'"
        assert re.match(r"KernelCrash\n.*SIGSEGV", outputs["crash"])
        assert outputs["recovered"] == f"'({total}, 27)'"


# Both are in the published tables: the prime-counting function, and maximal prime gaps.
PRIMES_BELOW_TEN_MILLION = 664_579
WIDEST_GAP = "154, after 4,652,353"


def test_the_agent_loop_with_the_scripted_model(new_and_saved):
    for outputs in new_and_saved("2-agent-loop"):
        assert outputs["model"] == "Using: scripted model"
        assert f"primes: {PRIMES_BELOW_TEN_MILLION}\n" in outputs["run"]
        assert "AttributeError" in outputs["run"]
        assert (0, 128, 128) in [colour for _, colour in outputs.picture("run").getcolors(1 << 24)]
        assert outputs["answer"] == f"[scripted model] The commonest gap is 6. The widest is {WIDEST_GAP}."


@contextlib.contextmanager
def messages_api(*turns):
    """A stand-in for Anthropic's Messages API that answers with each list of content blocks in turn."""
    replies, requests = iter(turns), []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(request | {"path": self.path, "key": self.headers["Authorization"]})
            content = next(replies)
            message = {"id": "msg_1", "type": "message", "role": "assistant", "model": request["model"]}
            message["stop_reason"] = "tool_use" if content[-1]["type"] == "tool_use" else "end_turn"
            message |= {"content": content, "usage": {"input_tokens": 1, "output_tokens": 1}}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(message).encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def test_the_agent_loop_through_the_anthropic_sdk(execute):
    cells = {
        "silent": "x = 6",
        "key": "import os; print(x * 7, os.environ.get('ANTHROPIC_API_KEY'))",
        "error": "x / 0",
        "image": "from PIL import Image; Image.new('RGB', (3, 2))",
    }
    calls = [{"type": "tool_use", "id": id, "name": "run_code", "input": {"code": code}} for id, code in cells.items()]
    turn = [{"type": "thinking", "thinking": "Hm.", "signature": "abc"}, *calls]
    with messages_api(turn, [{"type": "text", "text": "Done."}]) as (url, requests):
        outputs = execute("2-agent-loop", ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY="made-up", ANTHROPIC_MODEL="mock")

    assert outputs["answer"] == "[mock] Done."
    for request in requests:
        assert (request["path"], request["key"], request["model"]) == ("/v1/messages", "Bearer made-up", "mock")
    assert [tool["name"] for tool in requests[0]["tools"]] == ["run_code"]
    _task, echoed, answered = requests[1]["messages"]
    assert echoed == {"role": "assistant", "content": turn}
    assert [(result["tool_use_id"], result["is_error"]) for result in answered["content"]] == [
        (id, id == "error") for id in cells
    ]
    silent, key, error, image = (result["content"] for result in answered["content"])
    assert silent[0]["text"].strip(), "the API refuses an empty block of text"
    assert "42 None" in key[0]["text"]
    assert "ZeroDivisionError" in error[0]["text"]
    assert image[1]["source"]["media_type"] == "image/png"
    assert PIL.Image.open(io.BytesIO(base64.b64decode(image[1]["source"]["data"]))).size == (3, 2)


class DoiCounter(html.parser.HTMLParser):
    """Counts with a parser what the notebook counts with regular expressions."""

    def __init__(self, text):
        super().__init__()
        self.count, self.in_reference = 0, False
        self.feed(text)

    def handle_starttag(self, tag, _):
        self.in_reference = tag == "ref"

    def handle_endtag(self, _):
        self.in_reference = False

    def handle_data(self, data):
        self.count += self.in_reference and "|doi=" in data


def check_aggregation(outputs):
    pages = {title: wiki["wikitext"](title) for title in wiki["TITLES"]}
    counts = {title: DoiCounter(text).count for title, text in pages.items()}
    total = sum(counts.values())
    assert len(counts) == 31
    assert 0 < total < sum(text.count("|doi=") for text in pages.values()), "some are outside references"

    printed = [line.split() for line in outputs["loop"].splitlines()]
    assert printed == [[title, str(count)] for title, count in [*counts.items(), ("Total", total)]]
    processed, returned, _, ratio = map(int, re.findall(r"\d+", outputs["bytes"].replace(",", "")))
    assert processed == sum(map(len, pages.values()))
    assert returned == len(outputs["loop"])
    assert ratio == processed // returned
    assert re.fullmatch(rf"31 calls .*\nTotal +{total}", outputs["host"])


def test_batch_aggregation(new_and_saved):
    for outputs in new_and_saved("3-batch-aggregation"):
        check_aggregation(outputs)


def test_batch_aggregation_of_the_wiki_that_a_setting_names(execute, hutch):
    check_aggregation(execute("3-batch-aggregation", WIKI_API_URL="http://wiki.test/w/api.php"))
    (last,) = hutch.control.get("/hutch/v1/ended-sandboxes?limit=1").json()
    told = hutch.control.get(f"/v2/sandboxes/{last['sandboxID']}/logs?search=wiki.test:80").json()["logs"]
    assert sum(int(entry["fields"]["count"]) for entry in told) >= 31


def test_the_spreadsheet(new_and_saved, hutch, tmp_path):
    orders = messy_workbook["orders"]()
    cents = collections.Counter()
    for order in orders:
        cents[order.region, (order.day.month + 2) // 3] += order.cents or 0
    regions = sorted({order.region for order in orders})
    sales = [(region, *(cents[region, quarter] / 100 for quarter in (1, 2, 3, 4))) for region in regions]
    unpriced = " ".join(str(order.number) for order in orders if order.cents is None)
    headline = f"Sales of ${cents.total() / 100_000:.1f} thousand in 2025"

    for outputs in new_and_saved("4-spreadsheet"):
        assert re.match(
            rf"{len(orders)} orders, .* [1-9]\d* duplicates\nWith no amount: {unpriced}\n", outputs["clean"]
        )
        rows = [line.split() for line in outputs["pivot"].splitlines()[2:6]]
        assert [(region, *map(float, amounts)) for region, *amounts in rows] == sales
        assert outputs.picture("pivot").width > 500
        assert outputs["install"] == f"Before: No module named 'humanize'\nAfter: {headline}"
    assert any(path.endswith(".whl") for _, path in hutch.index.requests)

    report = openpyxl.load_workbook(tmp_path / "out/report.xlsx")
    assert list(report["Sales"].values) == [("region", "Q1", "Q2", "Q3", "Q4"), *sales]
    listed = itertools.islice(report["Orders"].values, 1, None)
    assert [
        (number, day.date(), region, amount and round(amount * 100)) for number, day, region, amount in listed
    ] == orders
    with zipfile.ZipFile(tmp_path / "out/report.xlsx") as archive:
        assert archive.read("xl/charts/chart1.xml").count(b"<c:ser>") == 4


def xml_part(path, name):
    with zipfile.ZipFile(path) as archive:
        (name,) = fnmatch.filter(archive.namelist(), name)
        return ElementTree.fromstring(archive.read(name))


def texts(element, tag):
    return ["".join(each.itertext()) for each in element.iterfind(f".//{{*}}{tag}")]


def sample_sales():
    """(town, product, quarter, channel, euros), read without pandas and in exact arithmetic."""
    prices = {"Arco desk": Decimal("1249.00"), "Lumo lamp": Decimal("89.50"), "Névé chair": Decimal("329.00")}
    sheet = openpyxl.load_workbook(FOLDER / "samples/shops.xlsx").active
    assert {"A1:J1", "C4:D4", "A6:A8"} <= set(map(str, sheet.merged_cells.ranges))
    for row in range(6, 18):
        town, product = sheet.cell(row - row % 3, 1).value, sheet.cell(row, 2).value
        for quarter in (1, 2, 3, 4):
            sold, returned = (sheet.cell(row, 2 * quarter + offset).value or 0 for offset in (1, 2))
            yield town, product, f"Q{quarter}", "Shops", (sold - returned) * prices[product]
    with open(FOLDER / "samples/web-orders.csv", encoding="cp1252", newline="") as file:
        for order in csv.DictReader(file, delimiter=";"):
            quarter, cents = (int(order["Date"][3:5]) + 2) // 3, re.sub(r"[^-\d]", "", order["Amount"])
            yield order["Town"], order["Product"], f"Q{quarter}", "Web", Decimal(cents) / 100


def sample_towns(sales):
    """The rows of the table that all three deliverables show."""
    cells = list(filter(None, texts(xml_part(FOLDER / "samples/targets.ods", "content.xml"), "table-cell")))
    targets = {town: int(re.sub(r"\D", "", target)) for town, target in zip(cells[2::2], cells[3::2], strict=True)}
    for name, target in [*targets.items(), ("Total", sum(targets.values()))]:
        shops, web = (
            sum(euros for town, _, _, channel, euros in sales if name in (town, "Total") and channel == wanted)
            for wanted in ("Shops", "Web")
        )
        yield name, shops, web, shops + web, target, (shops + web) / target - 1


def check_workbook(path, heads, towns, sales):
    book = openpyxl.load_workbook(path)
    head, *rows = book["Towns"].iter_rows(min_row=3, values_only=True)
    assert list(head) == heads
    assert rows == [(town, *map(float, euros), pytest.approx(float(gap))) for town, *euros, gap in towns]
    listed = book["Sales"].iter_rows(min_row=4, values_only=True)
    assert sorted(listed) == sorted((*labels, float(euros)) for *labels, euros in sales)
    assert (book["Towns"].freeze_panes, book["Towns"]["D8"].number_format) == ("A4", "€#,##0.00")
    assert book["Towns"]["D8"].font.bold


def test_the_deliverables(execute, start_server, tmp_path):
    sales = list(sample_sales())
    towns = list(sample_towns(sales))
    heads = ["Town", "Shops", "Web", "Revenue", "Target", "Variance"]
    table = [heads, *([town, *(f"€{each:,.0f}" for each in euros), f"{gap:+.1%}"] for town, *euros, gap in towns)]
    _, shops, web, revenue, _, gap = towns[-1]
    headline = [f"Revenue was €{revenue:,.0f}", f"{-gap:.1%} below target"]
    by_quarter = collections.Counter()
    for _, _, quarter, channel, euros in sales:
        by_quarter[channel, quarter] += euros

    offline = start_server("--network", "none")
    for outputs in [execute("5-deliverables", offline), Outputs(read("5-deliverables"))]:
        first, *rest = outputs["combine"].splitlines()
        assert (first, [line.split() for line in rest]) == (", ".join(headline), table)
        made = re.findall(r"Saved (\S+)", outputs["download"])
        assert made == [f"/mnt/data/sales.{kind}" for kind in ("docx", "pptx", "xlsx")]
        assert outputs.picture("report").width > 400

    check_workbook(tmp_path / "out/sales.xlsx", heads, towns, sales)

    report = xml_part(tmp_path / "out/sales.docx", "word/document.xml")
    assert texts(report, "p")[1].startswith(", ".join(headline))
    assert [texts(row, "tc") for row in report.iterfind(".//{*}tr")] == table
    with zipfile.ZipFile(tmp_path / "out/sales.docx") as archive:
        picture = PIL.Image.open(archive.open("word/media/image1.png")).convert("RGB")
    area = {colour: count for count, colour in picture.getcolors(1 << 24)}
    assert area[0x2A, 0x9D, 0x8F] / area[0x1F, 0x3A, 0x5F] == pytest.approx(float(web / shops), abs=0.01)

    deck = tmp_path / "out/sales.pptx"
    assert texts(xml_part(deck, "ppt/slides/slide1.xml"), "t") == ["Sales in 2025", *headline]
    assert [texts(row, "t") for row in xml_part(deck, "ppt/slides/slide3.xml").iterfind(".//{*}tr")] == table
    plotted = {}
    for series in xml_part(deck, "ppt/charts/chart*.xml").iterfind(".//{*}ser"):
        (channel,), quarters, values = (texts(series.find(f"{{*}}{part}"), "v") for part in ("tx", "cat", "val"))
        plotted |= {(channel, quarter): Decimal(value) for quarter, value in zip(quarters, values, strict=True)}
    assert plotted == by_quarter


@pytest.mark.parametrize("name", NAMES)
def test_a_saved_notebook_ran_in_order_and_says_nothing_of_the_machine(name):
    cells = [cell for cell in read(name).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = Outputs(read(name))
    for cell in cells:
        assert not re.search(r"://|/(tmp|root|home)/|\d+\.\d+\.\d+\.\d+|e2b_\w{20}|[0-9a-f]{32}", outputs[cell.id])
        assert all(output.get("name") != "stderr" for output in cell.outputs)
        assert "Warning" not in outputs[cell.id]


def test_no_notebook_starts_without_the_address_of_a_server(server):
    """The other variables stay, so that a notebook which did start would still only reach loopback."""
    first_cells = [next(cell.source for cell in read(name).cells if cell.cell_type == "code") for name in NAMES]
    program = f"""
for cell in {first_cells!r}:
    try:
        exec(cell)
    except RuntimeError as error:
        print(error)
"""
    environ = ENVIRON | server.env | {"E2B_SANDBOX_URL": "", "PYTHONDONTWRITEBYTECODE": "1"}
    refusals = subprocess.check_output(
        [sys.executable, "-c", program], cwd=FOLDER, env=environ, text=True, timeout=PATIENCE_SECONDS
    )
    assert len(re.findall("E2B_SANDBOX_URL is not set. Source the env file", refusals)) == len(NAMES) == 5
