"""What was on its way between a client and a cell when the server died."""

import contextlib
import http.client
from json import loads

import pytest

from harness.cells import run
from harness.client import next_event
from harness.history import counted, ending_of, events_of, printed
from harness.waiting import wait_until

pytestmark = pytest.mark.sanitized


def test_a_crash_loses_no_unread_output_and_no_half_sent_answer(start_server):
    server = start_server("--pool-size", 0)
    sandbox, other = server.create_sandbox(), server.create_sandbox()
    interpreter, asking = server.interpreter(sandbox), server.interpreter(other)
    flood = "open('begun', 'w').close()\nfor n in range(25_000): print(f'{n:0999}')"
    first = []
    with (
        interpreter.open("POST", "/execute", json={"code": flood}) as cell,
        asking.open("POST", "/execute", json={"code": "ask()", "tools": [{"name": "ask"}]}) as caller,
    ):
        answer = f"/hutch/v1/tool-calls/{next_event(map(loads, caller), 'tool_call')['id']}"
        with asking.begin("POST", answer, "Content-Length: 9000000") as cut_off:
            cut_off.sendall(b" x" * 4_000_000)
            wait_until(lambda: sandbox.files.exists("begun"), "the cell runs")
            server.crash()
        with contextlib.suppress(OSError, http.client.HTTPException):
            first.extend(loads(line) for line in cell if line.endswith(b"\n"))

    id, first = cell.headers["Hutch-Execution-Id"], counted(first)
    assert [ending_of(interpreter, id)[field] for field in ("status", "detached")] == ["ok", True]
    assert list(map(int, printed(first + events_of(interpreter, id, len(first))).split())) == list(range(25_000))
    assert run(sandbox, "1").logs.stderr == []

    wait_until(lambda: asking.post(answer, json={"value": 7}).status == 200, "the call takes another answer")
    assert events_of(asking, caller.headers["Hutch-Execution-Id"], 2)[0]["text"] == "7"
