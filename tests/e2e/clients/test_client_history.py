"""Detached cells, history and the tails of commands, from the Python package and the hutch command."""

import asyncio
import json
from pathlib import Path

import pytest
from e2b import NotFoundException, TimeoutException

import hutch as package
from harness.cli import hutch, json_lines
from harness.history import wait_for
from harness.waiting import PATIENCE_SECONDS, wait_until

WRITER = "echo one; echo uno >&2; touch begun; until [ -e go ]; do sleep 0.01; done; echo two"


@pytest.mark.plain_only
def test_python_comes_back_to_a_cell(tmp_path):
    calls = []

    def ask(number: int):
        calls.append(number)
        return 2 * number

    with package.Sandbox.create() as box:
        cell = box.start_code(f"print(ask(1))\n{wait_for('go')}print(ask(2)); 7", tools=[ask], idempotency_key="a")
        # One who only watches leaves the call to a client that has the tool.
        assert any(event["type"] == "tool_call" for event in box.get_cell(cell.id).events())
        assert any(event["type"] == "stdout" for event in cell.events())
        with pytest.raises(TimeoutException, match="goes on"):
            cell.wait(timeout=0.05)
        queued = box.start_code("print('never')")
        assert (cell.get_info().status, queued.get_info().status) == ("running", "queued")
        assert queued.interrupt()

        other = package.Sandbox.connect(box.sandbox_id)
        other.files.write("go", "")
        whole = other.get_cell(cell.id, tools=[ask]).wait()
        assert ("".join(whole.logs.stdout), whole.text, whole.id, calls) == ("2\n4\n", "7", cell.id, [1, 2])
        assert "".join(other.get_cell(cell.id, from_event=cell.position).wait().logs.stdout).strip() == "4"
        assert cell.wait().to_json() == whole.to_json()
        assert list(other.get_cell(cell.id, from_event=cell.position).events()) == []
        assert (calls, cell.interrupt()) == ([1, 2], False)

        first, second = box.list_cells()
        assert (first.id, first.status, first.detached, second.status) == (cell.id, "ok", True, "aborted")
        assert first.submitted_at <= first.ended_at
        assert (box.list_cells(limit=1), box.list_cells("bash")) == ([second], [])
        box.download_notebook(tmp_path / "a.ipynb")
        assert [each["id"] for each in json.loads((tmp_path / "a.ipynb").read_text())["cells"]] == [cell.id, queued.id]
        with pytest.raises(NotFoundException):
            box.get_cell("absent").wait()

        pid = box.commands.run(WRITER, background=True).pid
        wait_until(lambda: box.commands.tail(pid) == package.CommandTail("one\ntwo\n", "uno\n"), "it has written")
        assert box.commands.follow(pid, max_bytes=3).wait().stdout == "wo\n"


@pytest.mark.plain_only
def test_async_python_comes_back_to_a_cell(tmp_path):
    async def scenario():
        called, released = asyncio.Queue(), asyncio.Event()

        async def ask():
            called.put_nowait(None)
            return await released.wait()

        async with await package.AsyncSandbox.create() as box:
            cell = await box.start_code("print('early'); ask()", tools=[ask])
            waiting = asyncio.create_task(cell.wait())
            await called.get()
            waiting.cancel()  # That stops neither the cell nor its call.
            await asyncio.wait([waiting])
            released.set()
            execution = await cell.wait()
            assert (execution.logs.stdout, execution.text, called.qsize()) == (["early\n"], "True", 0)
            assert [event["type"] async for event in box.get_cell(cell.id).events()][-1] == "end_of_execution"
            assert await box.list_cells() == [await cell.get_info()]
            assert not await cell.interrupt()
            await box.download_notebook(tmp_path / "a.ipynb")

            command = await box.commands.run(WRITER, background=True)
            while not await box.files.exists("begun"):
                await asyncio.sleep(0.01)
            following, live = await box.commands.follow(command.pid), await box.commands.connect(command.pid)
            assert await box.commands.tail(command.pid) == package.CommandTail("one\n", "uno\n")
            await box.files.write("go", "")
            assert [(await each.wait()).stdout for each in (following, live)] == ["one\ntwo\n", "two\n"]

    asyncio.run(asyncio.wait_for(scenario(), PATIENCE_SECONDS))
    assert json.loads((tmp_path / "a.ipynb").read_text())["nbformat"] == 4


@pytest.mark.sanitized
def test_the_command_comes_back_to_a_cell(sandbox, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    id = sandbox.sandbox_id
    Path("job.py").write_text("print('early')\nout = open('out.txt', 'w')\nout.write(input())\nraise SystemExit(0)")
    cell = hutch("run", "-s", id, "--detach", "job.py").out.strip()
    [queued] = json_lines("run", "-s", id, "-d", "-c", "print('never')")
    assert "goes on" in hutch("wait", cell, "--timeout", "1", status=124).err
    hutch("interrupt", queued["handle"])
    assert "interrupted before it began" in hutch("wait", queued["handle"], status=1).err
    assert hutch("follow", queued["handle"], "--from", "1", status=1).err == ""

    assert hutch("follow", cell, stdin=b"typed\n").out == "early\n"
    assert Path("hutch-out/out.txt").read_text() == "typed"
    hutch("wait", cell)
    events = json_lines("follow", cell, "--no-save", "--from", "2")
    assert [event["type"] for event in events] == ["error", "end_of_execution"]
    assert hutch("history", id, "-q").out.split() == [cell, queued["handle"]]
    assert hutch("history", f"{id}:python").out.splitlines()[1].endswith("  # hutch run job.py")
    hutch("notebook", id, "a.ipynb")
    assert "--force" in hutch("notebook", id, "a.ipynb", status=125).err
    assert Path("a.ipynb").read_text() == hutch("notebook", id).out
    assert "SANDBOX:CELL" in hutch("follow", id, status=2).err

    command = hutch("exec", "-s", id, "--detach", f"{WRITER}; exit 3").out.strip()
    wait_until(lambda: hutch("tail", command).err == "uno\n", "it has written")
    sandbox.files.write("go", "")
    assert hutch("tail", "--follow", command, status=3).out == "one\ntwo\n"
    assert hutch("tail", "--bytes", "3", command).out == "wo\n"
