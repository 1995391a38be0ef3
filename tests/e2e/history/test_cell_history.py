"""What a sandbox remembers of its cells, in its copies too, and as a notebook."""

import base64

import nbformat
import pytest

from harness.cells import run
from harness.history import EXECUTIONS, begin, ending_of, events_of, printed, records_of, wait_for
from harness.restarts import connect

pytestmark = pytest.mark.sanitized

RICH = """
import sys
display({'text/html': '<b>é</b>', 'image/png': b'picture', 'application/json': {'a': [1]}, 'a/b': 'c'}, raw=True)
print('out'), print('err', file=sys.stderr)
6 * 7
"""


def notebook_of(interpreter, context="python"):
    reply = interpreter.get(f"/hutch/v1/contexts/{context}/notebook")
    nbformat.validate(reply.json())
    return nbformat.reads(reply.body.decode(), as_version=4)


def test_each_ending_is_recorded_and_makes_a_valid_notebook(server, create_sandbox):
    sandbox = create_sandbox(envs={"OF_SANDBOX": "first-secret"})
    interpreter = server.interpreter(sandbox)
    assert notebook_of(interpreter).cells == []
    sandbox.run_code(RICH, envs={"OF_CELL": "second-secret"})
    sandbox.run_code("1 / 0")
    sandbox.run_code("echo shell", language="bash")
    sandbox.run_code("import os; os._exit(1)")
    interpreter.post("/execute", json={"code": wait_for("never"), "timeout": 0.05})
    sandbox.run_code("#" + "é" * 200_000)

    listing = interpreter.get(EXECUTIONS)
    records = listing.json()
    assert [record["status"] for record in records] == ["ok", "error", "ok", "crashed", "timed_out", "ok"]
    assert (b"secret" not in listing.body, listing.headers["Hutch-Dropped-Executions"]) == (True, "0")
    first, closing = records[0], events_of(interpreter, records[0]["id"])[-1]
    assert (first["code"], first["execution_count"], first["cpu_us"]) == (RICH, 1, closing["cpu_us"])
    assert first["submitted_at"] <= first["started_at"] < first["ended_at"] < records[1]["submitted_at"]
    assert records[1]["error"] == {"name": "ZeroDivisionError", "value": "division by zero"}
    assert len(records[-1]["code"].encode()) + records[-1]["code_bytes_dropped"] == 400_001
    assert interpreter.get(f"{EXECUTIONS}?context_id=python&limit=4").json() == [records[1], *records[3:]]

    cells = notebook_of(interpreter).cells
    assert [cell.id for cell in cells] == [record["id"] for record in records if record["language"] == "python"]
    outputs = {output.get("name", output.output_type): output for output in cells[0].outputs}
    assert outputs["display_data"].data == {
        "text/html": "<b>é</b>",
        "image/png": base64.b64encode(b"picture").decode(),
        "application/json": {"a": [1]},
        "a/b": "c",
    }
    assert (outputs["stdout"].text, outputs["stderr"].text) == ("out\n", "err\n")
    assert outputs["execute_result"].data["text/plain"] == "42"
    assert [cell.outputs[-1].ename for cell in cells[1:4]] == ["ZeroDivisionError", "KernelCrash", "CellTimeout"]
    assert "not kept" in cells[-1].outputs[0].text
    assert notebook_of(interpreter, "bash").cells[0].outputs[0].text == "shell\n"
    interpreter.get("/hutch/v1/contexts/absent/notebook").assert_error(404, "absent")


@pytest.mark.plain_only
def test_the_history_is_bounded_and_says_what_it_dropped(server, create_sandbox):
    sandbox = create_sandbox(metadata={"hutch.recovery": "off"})
    interpreter = server.interpreter(sandbox)
    oldest, _ = begin(interpreter, "0", until="end_of_execution")
    for _ in range(1002):
        interpreter.post("/execute", json={"code": ""})

    listing = interpreter.get(EXECUTIONS)
    assert [record["index"] for record in listing.json()] == list(range(3, 1003))
    assert listing.headers["Hutch-Dropped-Executions"] == "3"
    interpreter.get(f"{EXECUTIONS}/{oldest}").assert_error(404, "forgotten 3 cells")
    assert "forgotten 3 cells" in interpreter.get("/hutch/v1/contexts/python/notebook").json()["cells"][0]["source"]


def test_copies_carry_the_history_and_name_the_cells_that_they_lost(site):
    server = site.start()
    sandbox = server.create_sandbox()
    interpreter = server.interpreter(sandbox)
    once = {"Idempotency-Key": "once"}
    long = "for n in range(3000): print(f'{n:0999}')"
    delivered, events = begin(interpreter, long, until="end_of_execution", headers=once)
    waiting, _ = begin(interpreter, long, detach=True)
    running, seen = begin(interpreter, "print('begun')\n" + wait_for("never"), until="stdout", detach=True)
    queued, _ = begin(interpreter, "1", detach=True)
    before = records_of(interpreter)

    def check(copy):
        records = records_of(copy)
        assert records[:2] == [before[0] | {"events_dropped": records[0]["events_dropped"]}, before[1]]
        assert [(record["id"], record["status"]) for record in records[2:]] == [(running, "lost"), (queued, "lost")]
        assert [event.get("name") for event in events_of(copy, running, len(seen))] == ["ExecutionLost", None]
        assert printed(events_of(copy, waiting)) == printed(events)
        gap, *tail = copy.post("/execute", json={"code": long}, headers=once).events()
        assert (gap["type"], tail) == ("dropped", events[gap["count"] :])
        assert events_of(copy, delivered, 1) == [{"type": "dropped", "count": gap["count"] - 1}, *tail]
        assert len(notebook_of(copy).cells) == 4
        assert ending_of(copy, begin(copy, "2", detach=True)[0])["index"] == 4

    check(server.interpreter(sandbox.fork()[0]))
    server.stop()
    server = site.start()
    sandbox = connect(server, sandbox)
    check(server.interpreter(sandbox))
    assert run(sandbox, "n").text == "2999"
