"""Cells that outlive their callers, and clients that come back to them."""

from json import loads

import pytest
from e2b import TimeoutException

from harness.cells import run
from harness.client import next_event
from harness.history import (
    EXECUTIONS,
    assert_a_detached_cell_is_joined,
    begin,
    ending_of,
    events_of,
    printed,
    records_of,
    wait_for,
)
from harness.waiting import wait_until

pytestmark = pytest.mark.sanitized


@pytest.fixture
def interpreter(server, sandbox):
    return server.interpreter(sandbox)


def test_a_detached_cell_runs_once_and_is_followed_from_any_event(interpreter, sandbox):
    id, events = assert_a_detached_cell_is_joined(interpreter, sandbox)

    for start in range(len(events) + 1):
        assert events_of(interpreter, id, start) == events[start:]
    interpreter.get(f"{EXECUTIONS}/{id}/events?from={len(events) + 1}").assert_error(400, "only")
    interpreter.get(f"{EXECUTIONS}/{id}/events?from=-1").assert_error(400, "from")
    interpreter.get(f"{EXECUTIONS}/{id}?wait=601").assert_error(400, "wait")
    interpreter.get(f"{EXECUTIONS}/absent/events").assert_error(404, "absent")
    interpreter.post("/execute", json={"code": "", "detach": "yes"}).assert_error(400, "detach")
    interpreter.post("/execute", json={"code": ""}, headers={"Idempotency-Key": "k" * 256}).assert_error(400, "255")
    interpreter.with_headers({"E2B-Traffic-Access-Token": "wrong"}).get(EXECUTIONS).assert_error(401)


def test_metadata_detaches_the_cells_of_the_official_sdk(server, create_sandbox):
    sandbox = create_sandbox(metadata={"hutch.detach": "on"})
    interpreter = server.interpreter(sandbox)
    with pytest.raises(TimeoutException):
        sandbox.run_code(wait_for("go") + "answer = 42", timeout=0.3)
    wait_until(lambda: records_of(interpreter), "the cell has arrived")
    attached, _ = begin(interpreter, "answer = 0", detach=False)
    assert ending_of(interpreter, attached)["status"] == "aborted"

    sandbox.files.write("go", "")
    execution = run(sandbox, "answer")
    assert (execution.text, execution.logs.stderr) == ("42", [])


def test_an_ordinary_cell_is_interrupted_and_the_next_is_told(interpreter, sandbox):
    id, _ = begin(interpreter, "print('begun')\n" + wait_for("never"), until="stdout")

    record = ending_of(interpreter, id)
    assert (record["status"], record["error"]["name"]) == ("interrupted", "KeyboardInterrupt")
    assert "Cell 1 was interrupted, as its caller had gone" in "".join(run(sandbox, "1").logs.stderr)
    assert run(sandbox, "1").logs.stderr == []


def test_any_client_interrupts_a_cell_and_a_crash_that_nobody_saw_is_told(interpreter, sandbox):
    running, _ = begin(interpreter, "print('begun')\n" + wait_for("never"), until="stdout", detach=True)
    queued, _ = begin(interpreter, "ran = True", detach=True)
    crashing, _ = begin(interpreter, wait_for("go") + "os._exit(1)", detach=True)
    assert interpreter.get(f"{EXECUTIONS}/{queued}?wait=1").json()["status"] == "queued"

    for id, status in [(queued, "aborted"), (running, "interrupted")]:
        assert interpreter.post(f"{EXECUTIONS}/{id}/interrupt").json() == {"id": id, "interrupted": True}
        assert ending_of(interpreter, id)["status"] == status
        assert interpreter.post(f"{EXECUTIONS}/{id}/interrupt").json()["interrupted"] is False

    sandbox.files.write("go", "")
    execution = run(sandbox, "'ran' in globals()")
    assert execution.text == "False"
    assert "ended with status 1" in "".join(execution.logs.stderr)
    assert ending_of(interpreter, crashing)["status"] == "crashed"

    # One who detached it may have been sent the ending, and not have read it.
    begin(interpreter, "os._exit(2)", until="end_of_execution", detach=True)
    assert "ended with status 2" in "".join(run(sandbox, "1").logs.stderr)


def test_a_tool_call_waits_for_a_client_and_is_never_replayed(interpreter):
    id, events = begin(interpreter, "ask(ask(1))", until="tool_call", detach=True, tools=[{"name": "ask"}])
    answer = f"/hutch/v1/tool-calls/{events[-1]['id']}"
    with interpreter.begin("POST", answer, "Content-Length: 900000") as cut_off:
        cut_off.sendall(b'{"value": "' + b"x" * 500_000)
    wait_until(lambda: interpreter.post(answer, json={"value": 2}).status == 200, "the call takes another answer")

    with interpreter.open("GET", f"{EXECUTIONS}/{id}/events") as response:
        replay = map(loads, response)
        assert next_event(replay, "past_tool_call") == events[-1] | {"type": "past_tool_call"}
        call = next_event(replay, "tool_call")
        interpreter.post(f"/hutch/v1/tool-calls/{call['id']}", json={"value": call["args"][0] + 1})
        assert next_event(replay, "result")["text"] == "3"
    assert "tool_call" not in [event["type"] for event in events_of(interpreter, id)]


def test_nothing_is_lost_that_was_on_its_way_to_a_client(interpreter):
    code = "for n in range(12_000): print(f'{n:0999}')"
    with interpreter.open("POST", "/execute", json={"code": code, "detach": True}) as unread:
        id = unread.headers["Hutch-Execution-Id"]
        first = [loads(unread.readline()) for _ in range(3)]
        assert ending_of(interpreter, id)["status"] == "ok"

    whole = printed(first + events_of(interpreter, id, sum(event["type"] != "keepalive" for event in first)))
    assert list(map(int, whole.split())) == list(range(12_000))


def test_without_history_a_cell_is_listed_only_until_it_is_delivered(server, create_sandbox):
    sandbox = create_sandbox(metadata={"hutch.history": "off"})
    interpreter = server.interpreter(sandbox)
    run(sandbox, "private = 1")
    # A quick cell's whole reply is sent at once, also to a caller who wants only its id.
    id, _ = begin(interpreter, "print(private)", until="end_of_execution", detach=True)
    (copy,) = sandbox.fork()
    with copy:
        assert [record["id"] for record in records_of(server.interpreter(copy))] == [id]

    assert printed(interpreter.get(f"{EXECUTIONS}/{id}/events?peek=true").events()) == "1\n"
    assert [record["id"] for record in records_of(interpreter)] == [id]
    interpreter.get(f"{EXECUTIONS}/{id}/events?peek=1").assert_error(400, "peek")

    assert printed(events_of(interpreter, id)) == "1\n"
    listing = interpreter.get(EXECUTIONS)
    assert (listing.json(), listing.headers["Hutch-Dropped-Executions"]) == ([], "2")
