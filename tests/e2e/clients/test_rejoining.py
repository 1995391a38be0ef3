"""Hutch's own clients go on where they were when the server is killed or replaced, or a reply is lost."""

import asyncio
import contextlib
import json
import select
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import PtySize, SandboxNotRunningException, TimeoutException

import hutch as package
from harness.cli import HUTCH, environment, hutch, on_terminal
from harness.history import wait_for
from harness.mcp_client import cancellation, tool_call
from harness.network import tcp_server
from harness.server import running_server
from harness.waiting import PATIENCE_SECONDS, wait_until
from hutch import _retry

pytestmark = pytest.mark.sanitized

LINES = "".join(f"{number}\n" for number in range(3000))
# Each writes the first third of those lines, the second while its client is away or coming back, and then the last.
CELL = f"""
open('runs', 'a').write('x')
for number in range(1000): print(number, flush=True)
{wait_for("away")}
for number in range(1000, 2000): print(number, flush=True)
{wait_for("back")}
for number in range(2000, 3000): print(number, flush=True)
"""
COMMAND = """
printf x >>runs; seq 0 999
until [ -e away ]; do sleep 0.01; done; seq 1000 1999; echo uno >&2
until [ -e back ]; do sleep 0.01; done; seq 2000 2999"""
SPIN = f"open('runs', 'a').write('x'); print('running', flush=True)\n{wait_for('never')}"


@pytest.fixture(scope="module")
def _own_server(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("server"), ["--drain-seconds", "1"], preload=False) as server:
        yield server


@pytest.fixture
def own(_own_server, monkeypatch, tmp_path):
    """A server that the tests may kill, and that the environment names."""
    for name, value in _own_server.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    yield _own_server
    _own_server.kill_sandboxes()
    _own_server.check_log()


def cut(server, way="crash"):
    getattr(server, way)()
    wait_until(lambda: len(server.hutchd_pids()) == 1, "the old server has cut its streams")


@contextlib.contextmanager
def started(*arguments):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([HUTCH, *arguments], env=environment({}), text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def send(process, message):
    print(json.dumps(message), file=process.stdin, flush=True)


def await_runs(box, count):
    wait_until(lambda: box.files.exists("runs") and len(box.files.read("runs")) == count, "all have begun")


def python_cell(box):
    return "".join(box.run_code(CELL, context=box.create_code_context()).logs.stdout)


def python_command(box):
    result = box.commands.run(COMMAND)
    assert result.stderr == "uno\n"
    return result.stdout


def python_terminal(box):
    terminal, pieces = box.pty.create(PtySize(rows=24, cols=80)), []
    box.pty.send_stdin(terminal.pid, b"echo be''gin; exec bash command.sh 2>/dev/null\n")
    terminal.wait(on_pty=pieces.append)
    return b"".join(pieces).decode().replace("\r\n", "\n").partition("begin\n")[2]


def async_cell(box):
    async def run():
        other = await package.AsyncSandbox.connect(box.sandbox_id)
        return "".join((await other.run_code(CELL, context=await other.create_code_context())).logs.stdout)

    return asyncio.run(run())


def async_command(box):
    async def run():
        return (await (await package.AsyncSandbox.connect(box.sandbox_id)).commands.run(COMMAND)).stdout

    return asyncio.run(run())


def cli_cell(box):
    return hutch("run", "-s", box.sandbox_id, "--no-save", "-c", CELL).out


def cli_command(box):
    return hutch("exec", "-s", box.sandbox_id, COMMAND).out


def mcp_cell(box):
    with started("mcp", "-s", box.sandbox_id) as process:
        send(process, tool_call(1, "bash", command="bash command.sh 2>/dev/null"))
        return json.loads(process.stdout.readline())["result"]["content"][0]["text"] + "\n"


@pytest.mark.parametrize("way", ["crash", "replace"])
def test_no_output_is_lost_or_repeated_and_nothing_runs_twice(own, way):
    clients = [python_cell, python_command, python_terminal, async_cell, async_command, cli_cell, cli_command, mcp_cell]
    with ThreadPoolExecutor(len(clients)) as pool, package.Sandbox.create() as box:
        box.files.write("command.sh", COMMAND)
        outputs = {client.__name__: pool.submit(client, box) for client in clients}
        await_runs(box, len(clients))
        box.files.write("away", "")
        cut(own, way)
        cut(own)
        box.files.write("back", "")
        for name, output in outputs.items():
            assert output.result(PATIENCE_SECONDS) == LINES, name
        assert len(box.files.read("runs")) == len(clients)


def test_a_host_tool_runs_once(own):
    calls = []

    def ask(number: int):
        calls.append(number)
        if number % 30 == 20:  # By now the answers are streamed.
            cut(own)
        return number

    async def run(id, code):
        return await (await package.AsyncSandbox.connect(id)).run_code(code, tools=[ask])

    with package.Sandbox.create() as box:
        assert box.run_code("sum(map(ask, range(30)))", tools=[ask]).text == "435"
        assert asyncio.run(run(box.sandbox_id, "sum(map(ask, range(30, 60)))")).text == "1335"
        assert calls == [*range(60)]

        # The command's own tool is a script's standard input.
        with started("run", "-s", box.sandbox_id, "-c", "print(input(), flush=True); print(input())") as process:
            send(process, 1)
            assert process.stdout.readline() == "1\n"
            cut(own)
            assert process.communicate("2\n", PATIENCE_SECONDS) == ("2\n", "")


def test_a_caller_who_leaves_after_a_crash_still_interrupts_its_cell(own):
    class Left(Exception):
        pass

    def leave(_):
        cut(own)
        raise Left

    def await_endings(box, statuses):
        wait_until(lambda: [cell.status for cell in box.list_cells()] == statuses, f"the cells are {statuses}")

    async def cancel(id):
        other, running = await package.AsyncSandbox.connect(id), asyncio.Event()
        task = asyncio.create_task(other.run_code(SPIN, on_stdout=lambda _: running.set()))
        await running.wait()
        await asyncio.to_thread(cut, own)
        task.cancel()
        await asyncio.wait([task])

    with package.Sandbox.create() as box, package.Sandbox.create(metadata={"hutch.detach": "on"}) as detaching:
        for each in box, detaching:
            with pytest.raises(Left):
                each.run_code(SPIN, on_stdout=leave)
        asyncio.run(cancel(box.sandbox_id))
        await_endings(box, ["interrupted"] * 2)

        id = box.sandbox_id
        with started("run", "-s", id, "-c", SPIN) as command, started("mcp", "-s", id) as mcp:
            await_runs(box, 3)
            send(mcp, tool_call(1, "bash", command="printf x >>runs; sleep 600"))
            await_runs(box, 4)
            cut(own)
            command.send_signal(signal.SIGTERM)
            send(mcp, cancellation(1))
            await_endings(box, ["interrupted"] * 4)
        assert [cell.status for cell in detaching.list_cells()] == ["running"]


@pytest.mark.parametrize("kind", ["cell", "command"])
def test_a_cancellation_that_comes_together_with_output_is_not_lost(own, kind):
    async def cancel_after(box, turns):
        printed = asyncio.Event()
        run, endless = {
            "cell": (box.run_code, "while True: print('x' * 9999, flush=True)"),
            "command": (box.commands.run, "while sleep 0.002; do echo x; done"),
        }[kind]
        task = asyncio.create_task(run(endless, on_stdout=lambda _: printed.set(), timeout=2 * PATIENCE_SECONDS))
        await printed.wait()
        for _ in range(turns):
            time.sleep(0.005)  # The next piece arrives while the loop stands still.
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task], timeout=PATIENCE_SECONDS)
        assert task.cancelled()

    async def cancel_at_each_turn():
        async with await package.AsyncSandbox.create() as box:
            for turns in range(8):
                await cancel_after(box, turns)

    asyncio.run(cancel_at_each_turn())


def test_a_terminal_goes_on_and_a_command_keeps_its_timeout(own):
    with package.Sandbox.create() as box, on_terminal("exec", "-s", box.sandbox_id, "-t", "bash") as terminal:
        terminal.type("kept=42; echo se''t\n")
        terminal.expect("set")
        with started("exec", "-s", box.sandbox_id, "--timeout", "1", "printf x >>runs; sleep 600") as limited:
            wait_until(lambda: box.files.exists("runs") or limited.poll(), "the command has begun")
            cut(own)
            assert limited.wait(PATIENCE_SECONDS) == 124
        terminal.type("exit $kept\n")
        assert terminal.wait() == 42


@pytest.mark.parametrize("ending", ["kill", "pause"])
def test_a_sandbox_that_has_gone_gives_its_usual_error(own, ending):
    def end(_):
        getattr(box, ending)()
        cut(own)

    box = package.Sandbox.create()
    command = box.commands.run("sleep 600", background=True)
    with started("run", "-s", box.sandbox_id, "-l", "bash", "-c", "echo running; sleep 600") as process:
        assert process.stdout.readline() == "running\n"
        with pytest.raises(TimeoutException, match="sandbox was killed"):
            box.run_code(SPIN, on_stdout=end)
        assert process.wait(PATIENCE_SECONDS) == 125
        assert "the sandbox ended" in process.stderr.read()
    with pytest.raises(SandboxNotRunningException):
        command.wait()


@pytest.mark.plain_only
def test_the_wait_for_a_server_is_bounded(start_server, monkeypatch):
    server = start_server()
    box = package.Sandbox.create(**server.sdk_options)
    monkeypatch.setattr(_retry, "_PATIENCE_SECONDS", 0.2)
    with pytest.raises(package.ConnectionLostError, match="did not come back"):
        box.run_code(SPIN, on_stdout=lambda _: server.kill())


@contextlib.contextmanager
def losing_replies(server, *routes):
    """A relay that closes the connection in place of the first reply on each of these routes."""
    waiting = {route.encode() for route in routes}

    def relay(client):
        loses = False
        with socket.create_connection(server.anonymous.address) as upstream, contextlib.suppress(ConnectionError):
            while True:
                source = select.select([client, upstream], [], [])[0][0]
                if not (data := source.recv(65536)) or (loses and source is upstream):
                    return
                if source is client and (found := {route for route in waiting if route in data}):
                    waiting.difference_update(found)
                    loses = True
                (upstream if source is client else client).sendall(data)

    with tcp_server(relay) as relayed:
        yield f"http://{relayed.address}"
    assert not waiting


def test_only_what_is_safe_is_sent_again_when_its_reply_is_lost(server, tenant):
    user = tenant("losing")
    with losing_replies(server, "POST /sandboxes ", "/Start", "DELETE /") as url:
        variables = {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": user.key}
        assert hutch("exec", "printf x >>runs; sleep 0.1; cat runs", **variables).out == "x"
    assert user.listed() == []

    with losing_replies(server, "/SendInput") as url:
        said = hutch("exec", "cat", stdin=b"once", status=125, E2B_API_URL=url, E2B_SANDBOX_URL=url)
    assert "its input may be missing" in said.err
    assert said.out in ("", "once")

    with losing_replies(server, "/Start", "/execute", "/tool-calls") as url, package.Sandbox.create() as direct:
        box = package.Sandbox.connect(direct.sandbox_id, api_url=url)
        assert box.commands.run("printf x >>runs; sleep 0.1; cat runs").stdout == "x"
        assert box.start_code("ask()", tools=[package.host_tool(lambda: 7, name="ask")]).wait().text == "7"
        assert len(box.list_cells()) == 1


@pytest.mark.plain_only
def test_an_empty_reply_from_a_proxy_is_not_taken_for_the_cells_end(server, sandbox):
    bodies = [
        b'{"type": "stdout", "text": "one", "timestamp": 1}\n',
        b"",
        b'{"type": "stdout", "text": "two", "timestamp": 1}\n{"type": "end_of_execution"}\n',
    ]

    def reply(client):
        with client.makefile("rb") as request:
            while request.readline().strip():
                pass
        client.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + bodies.pop(0))

    with tcp_server(reply) as proxy:
        box = package.Sandbox.connect(sandbox.sandbox_id, sandbox_url=f"http://{proxy.address}")
        assert box.get_cell("any").wait().logs.stdout == ["one", "two"]
