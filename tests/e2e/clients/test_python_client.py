"""What docs/clients.md promises. Tools are in test_tools.py."""

import asyncio
import base64
import contextvars
import http.server
import json
import os
import shutil
import subprocess
import sys
import tarfile
import threading

import e2b_code_interpreter as official
import pytest
from e2b import NotFoundException, SandboxException, TimeoutException
from packaging.version import Version

import hutch
from harness.accounts import needs_root
from harness.network import web_server
from harness.paths import ROOT
from harness.waiting import PATIENCE_SECONDS

pytestmark = pytest.mark.plain_only

PACKAGE = ROOT / "client-sdk/python"


@pytest.fixture
def box():
    with hutch.Sandbox.create() as created:
        yield created


def test_a_cell_gives_what_the_official_sdk_does_and_more(box):
    code = "import os, sys; print(os.environ['A']); print('e', file=sys.stderr); open('a.txt', 'w'); display([1]); 1/0"
    seen = []
    handlers = dict.fromkeys(["on_stdout", "on_stderr", "on_result", "on_error"], seen.append)
    ours = box.run_code(code, envs={"A": "b"}, **handlers)
    with official.Sandbox.create() as plain:
        assert ours.to_json() == plain.run_code(code, envs={"A": "b"}).to_json()
    assert len(seen) == 4
    assert (ours.execution_count, ours.files, ours.files_complete) == (1, ["/home/user/a.txt"], True)
    assert ours.usage.wall_seconds > 0
    assert 0 < ours.usage.cpu_seconds < PATIENCE_SECONDS
    assert ours.usage.peak_memory_bytes > 2**20
    assert box.run_code("os._exit(1)").usage.cpu_seconds is None
    assert box.run_code("echo hi", language="bash").logs.stdout == ["hi\n"]


def test_both_timeouts(box):
    assert box.run_code("import time; time.sleep(60)", cell_timeout=0.1).error.name == "CellTimeout"
    with pytest.raises(TimeoutException, match="Execution timed out"):
        box.run_code("while True: print(1); time.sleep(0.05)", timeout=0.3)
    with pytest.raises(SandboxException, match="max-cell-seconds"):
        box.run_code("", cell_timeout=1e9)


def test_forks_and_interrupts(box):
    box.run_code("x = 1")
    branch = hutch.Sandbox.connect(box.sandbox_id).fork_code_context()
    assert box.run_code("x += 1; x", context=branch).text == "2"
    assert box.run_code("x", context=box.fork_code_context(branch)).text == "2"
    assert box.run_code("x").text == "1"
    assert not box.interrupt_code_context(branch.id)
    spin = "print(1)\nwhile True: pass"
    stopped = box.run_code(spin, context=branch, on_stdout=lambda _: box.interrupt_code_context(branch))
    assert stopped.error.name == "KeyboardInterrupt"
    with pytest.raises(NotFoundException):
        box.fork_code_context("python/interrupt?")


def test_the_policy(server, box):
    assert box.get_policy() == server.control.get(f"/hutch/v1/sandboxes/{box.sandbox_id}/policy").json()


def test_a_folder_download_replaces_its_destination_only_when_whole(box, tmp_path):
    box.files.write("out & more/a.txt", "one")
    for name, mode in ("out.tar", "r:"), ("out.tgz", "r:gz"):
        box.download_folder("out & more", tmp_path / name)
        with pytest.raises(NotFoundException):
            box.download_folder("absent", tmp_path / name)
        with tarfile.open(tmp_path / name, mode) as archive:
            assert [archive.extractfile(each).read() for each in archive if each.isfile()] == [b"one"]
    assert sorted(os.listdir(tmp_path)) == ["out.tar", "out.tgz"]


@needs_root
def test_a_folder_is_downloaded_as_an_account(box, tmp_path):
    box.files.write("private/a.txt", "root's", user="root")
    box.download_folder("private", tmp_path / "out.tar", user="root")
    with tarfile.open(tmp_path / "out.tar") as archive:
        assert archive.extractfile("a.txt").read() == b"root's"
    with pytest.raises(SandboxException, match="denied"):
        box.download_folder("/root/private", tmp_path / "out.tar")


def test_the_async_client(tmp_path):
    user = contextvars.ContextVar("user")

    async def scenario():
        user.set("tester")
        barrier, cancelled, waits = asyncio.Barrier(3), asyncio.Event(), threading.Event()
        lines = asyncio.Queue()

        async def meet(number: int):
            await barrier.wait()
            return number

        def blocking():
            loop.call_soon_threadsafe(waits.set)  # Only a loop that is free does this.
            return waits.wait(PATIENCE_SECONDS) and user.get()

        async def forever():
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set()

        async def abandoned():
            raise asyncio.CancelledError  # As awaiting a task that was cancelled does.

        loop = asyncio.get_running_loop()
        async with await hutch.AsyncSandbox.create() as box:
            code = "import asyncio; print(await asyncio.gather(*map(meet.aio, range(3))), blocking()); open('a', 'w')"
            execution = await box.run_code(code, tools=[meet, blocking], on_stdout=lines.put)
            assert lines.get_nowait().line == "[0, 1, 2] tester\n"
            assert execution.files == ["/home/user/a"]
            assert (await box.run_code("meet('1')", tools=[meet])).error.value == "meet(): number must be int"
            assert (await box.run_code("forever()", tools=[forever], cell_timeout=0.3)).error.name == "CellTimeout"
            await cancelled.wait()
            execution = await box.run_code("abandoned()", tools=[abandoned], cell_timeout=PATIENCE_SECONDS)
            assert execution.error.name == "CancelledError"

            branch = await box.fork_code_context()
            assert (await box.run_code("asyncio.__name__", context=branch)).text == "asyncio"
            assert not await box.interrupt_code_context(branch)
            assert (await box.get_policy())["sandboxID"] == box.sandbox_id
            await box.download_folder(".", tmp_path / "home.tar")
            with pytest.raises(NotFoundException):
                await box.fork_code_context("absent")

    asyncio.run(scenario())
    assert tarfile.is_tarfile(tmp_path / "home.tar")


def test_the_sync_client_runs_an_async_tool(box):
    async def later():
        return await asyncio.sleep(0, "done")

    assert box.run_code("later()", tools=[later]).text == "done"


def test_without_a_server_nothing_is_sent(server, monkeypatch, tmp_path):
    for name in "E2B_API_URL", "E2B_SANDBOX_URL":
        monkeypatch.delenv(name)
    # Were the check to fail, the request would end at this proxy.
    with web_server(tmp_path) as proxy:
        options = {"proxy": f"http://{proxy.address}"}
        for attempt in [
            lambda: hutch.Sandbox.create(**options),
            lambda: hutch.Sandbox.connect("id", **options),
            lambda: hutch.Sandbox.kill("id", **options),
            lambda: hutch.Sandbox.list(**options).next_items(),
            lambda: hutch.Sandbox.list_snapshots(**options).next_items(),
            lambda: asyncio.run(hutch.AsyncSandbox.create(**options)),
            lambda: asyncio.run(hutch.AsyncSandbox.list(**options).next_items()),
        ]:
            with pytest.raises(hutch.NotConfiguredError, match="env file"):
                attempt()
    with hutch.Sandbox.create(api_url=server.url) as box:
        assert box.envd_api_url == server.url
        assert box.run_code("1").text == "1"


def test_the_client_does_not_trust_the_stream():
    """A stand-in for a sandbox whose init has been taken over."""
    answers, answered, ran = {}, threading.Semaphore(0), []
    calls = [{"id": "a", "name": "undeclared"}, {"id": "b", "name": "inside"}, {"id": "../c", "name": "record"}]

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()
            if self.path != "/execute":
                answers[self.path] = body["error"]["name"]
                answered.release()
                return
            for call in calls:
                self.wfile.write(json.dumps({"type": "tool_call", "args": [], "kwargs": {}, **call}).encode() + b"\n")
                assert call is calls[-1] or answered.acquire(timeout=PATIENCE_SECONDS)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as stand_in:
        threading.Thread(target=stand_in.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{stand_in.server_port}"
        config = official.ConnectionConfig(api_url=url, sandbox_url=url)
        unset = dict.fromkeys(["sandbox_domain", "envd_access_token"])
        box = hutch.Sandbox(sandbox_id="id", envd_version=Version("1"), connection_config=config, **unset)
        tools = [hutch.host_tool(lambda: ran.append(1), name="record"), hutch.SandboxTool("inside", "")]
        with pytest.raises(SandboxException, match="malformed tool call"):
            box.run_code("", tools=tools)
        stand_in.shutdown()
    assert answers == {"/hutch/v1/tool-calls/a": "PermissionError", "/hutch/v1/tool-calls/b": "PermissionError"}
    assert ran == []


def test_rendering_keeps_images_apart_and_every_section(box):
    code = """
import sys
from IPython.display import HTML
from PIL import Image
print('first', 'x' * 50_000, 'last')
print('\\x1b[31mcareful\\x1b[0m', file=sys.stderr)
for _ in range(3):
    display(Image.new('RGB', (2, 2)))
display(HTML('<b>bold</b>'))
open('report.csv', 'w')
raise KeyError('missing')"""
    execution = box.run_code(code)
    shown = hutch.render(execution, max_chars=1000, max_images=2)
    assert 900 < len(shown.text) <= 1000
    assert shown.text.startswith("first xxx")
    assert " characters cut ...]" in shown.text
    assert "last\n[stderr]\ncareful\n[result]\n[image 1]\n[image 2]\n[image left out: too many]\n<b>bold" in shown.text
    assert shown.text.endswith("KeyError: 'missing'\n[files]\n/home/user/report.csv")
    assert shown.is_error
    assert [(each.media_type, base64.b64decode(each.data)[1:4]) for each in shown.images] == [("image/png", b"PNG")] * 2
    assert hutch.render(execution, max_image_bytes=10).images == []
    assert hutch.render(box.run_code("pass")) == hutch.Rendering("[no output]", [], False)
    assert hutch.render(box.run_code("''")).text == "[result]\n''"


def test_rendering_is_bounded_when_everything_is_long():
    flood = "x" * 100_000
    execution = hutch.Execution(
        [official.Result(text=flood)], official.Logs([flood], [flood]), official.ExecutionError("E", flood, "")
    )
    execution.files = [flood]
    for limit in range(500, 520):
        text = hutch.render(execution, max_chars=limit).text
        assert len(text) <= limit
        assert text.count("characters cut") == 5


def test_a_sandbox_tool_can_be_defined_in_a_notebook(tmp_path):
    cells = [
        "import hutch",
        "@hutch.sandbox_tool\ndef first_line(path):\n    return open(path).readline()",
        "with hutch.Sandbox.create() as box:\n"
        "    box.files.write('a', 'from the sandbox')\n"
        "    print(box.run_code('first_line(\"a\")', tools=[first_line]).text)",
    ]
    program = f"from IPython import InteractiveShell\nfor cell in {cells}: InteractiveShell.instance().run_cell(cell)"
    assert python("-c", program, PYTHONPATH=str(PACKAGE), IPYTHONDIR=str(tmp_path)) == "from the sandbox\n"


def python(*arguments, **environ):
    done = subprocess.run([sys.executable, *arguments], env=os.environ | environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs(source, tmp_path):
    checkout = tmp_path / "checkout"
    shutil.copytree(PACKAGE, checkout / "client-sdk/python", ignore=shutil.ignore_patterns("__pycache__"))
    if source == "wheel":
        python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, checkout / "client-sdk/python")
        (requirement,) = tmp_path.glob("*.whl")
    else:
        git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for words in ["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--no-gpg-sign", "--message", "Test"]:
            subprocess.run([*git, *words], check=True)
        requirement = f"git+file://{checkout}#subdirectory=client-sdk/python"
    # With a prefix, pip checks the dependencies against those of the tests.
    offline = ["--no-index", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check"]
    quick = ["--no-compile", "--no-warn-conflicts"]
    python("-m", "pip", "--isolated", "install", *offline, *quick, "--prefix", tmp_path / "prefix", requirement)

    (marker,) = (tmp_path / "prefix").rglob("hutch/py.typed")
    assert {each.name for each in marker.parent.glob("*.py")} == {each.name for each in PACKAGE.glob("hutch/*.py")}
    program = "import hutch\nwith hutch.Sandbox.create() as box: print(hutch.__file__, box.run_code('6 * 7').text)"
    assert python("-c", program, PYTHONPATH=str(marker.parents[1])) == f"{marker.parent}/__init__.py 42\n"
