"""Detached cells, a sandbox's history and the tails of commands, by plain HTTP."""

import base64
import contextlib
from json import loads

from harness.connect import STREAM_TYPE, envelope, read_envelopes
from harness.waiting import PATIENCE_SECONDS

EXECUTIONS = "/hutch/v1/executions"


def wait_for(flag):
    """Python that runs until this file exists."""
    return f"import os, time\nwhile not os.path.exists({flag!r}): time.sleep(0.01)\n"


def counted(events):
    return [event for event in events if event["type"] != "keepalive"]


def printed(events, stream="stdout"):
    return "".join(event["text"] for event in events if event["type"] == stream)


def begin(interpreter, code, *, until=None, headers=None, **fields):
    """Sends a cell, and leaves after its first event of that type. Returns its id and the events that came."""
    with interpreter.open("POST", "/execute", json={"code": code, **fields}, headers=headers) as response:
        assert response.status == 200, response.read()
        events = []
        while until and until not in [event["type"] for event in events[-1:]]:
            events.append(loads(response.readline()))
        return response.headers["Hutch-Execution-Id"], counted(events)


def events_of(interpreter, id, start=0):
    reply = interpreter.get(f"{EXECUTIONS}/{id}/events?from={start}")
    assert reply.status == 200, reply.body
    return counted(reply.events())


def ending_of(interpreter, id):
    return interpreter.get(f"{EXECUTIONS}/{id}?wait={min(PATIENCE_SECONDS, 600)}").json()


def records_of(interpreter):
    return interpreter.get(EXECUTIONS).json()


@contextlib.contextmanager
def connected(envd, pid, **offsets):
    body = envelope({"process": {"pid": pid}, "from": offsets})
    with envd.open("POST", "/process.Process/Connect", body=body, headers=STREAM_TYPE) as response:
        yield (message.get("event", message) for _, message in read_envelopes(response))


def replay(envd, pid, **offsets):
    with connected(envd, pid, **offsets) as events:
        return list(events)


def output(events, stream):
    return b"".join(base64.b64decode(event["data"].get(stream, "")) for event in events if "data" in event)


def assert_a_detached_cell_is_joined(interpreter, sandbox):
    code = f"print('before')\n{wait_for('go')}runs = globals().get('runs', 0) + 1\nprint('after')\nruns"
    once = {"Idempotency-Key": "once"}
    id, first = begin(interpreter, code, until="stdout", headers=once, detach=True)
    assert begin(interpreter, code, until="stdout", headers=once, detach=True) == (id, first)
    assert interpreter.get(f"{EXECUTIONS}/{id}").json()["status"] == "running"

    with interpreter.open("GET", f"{EXECUTIONS}/{id}/events?from={len(first)}") as following:
        sandbox.files.write("go", "")
        rest = counted(map(loads, following))
    assert printed(first + rest) == "before\nafter\n"
    assert (rest[-2]["text"], rest[-1]["type"]) == ("1", "end_of_execution")

    repeated = interpreter.post("/execute", json={"detach": True, "code": code}, headers=once)
    assert (repeated.headers["Hutch-Execution-Id"], repeated.events()) == (id, first + rest)
    interpreter.post("/execute", json={"code": "runs"}, headers=once).assert_error(409, "different request")
    assert [(record["id"], record["status"]) for record in records_of(interpreter)] == [(id, "ok")]
    assert interpreter.get("/hutch/v1/contexts/python/notebook").json()["cells"][0]["id"] == id
    return id, first + rest
