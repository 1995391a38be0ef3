"""Batches, which revision 2025-03-26 requires a server to take. The official client no longer sends any."""

import json

import pytest

from harness.cells import CALLER_LEFT
from harness.client import read_reply
from harness.mcp_client import NOTIFICATION, answers_in, cancellation, request, spin_until, tool_call
from harness.waiting import wait_until


@pytest.fixture
def bound(server, sandbox):
    return server.control.with_headers({"Hutch-Sandbox-Id": sandbox.sandbox_id, "Mcp-Session-Id": "one"})


@pytest.mark.parametrize("version", [None, "2025-03-26"])
def test_each_request_is_served_in_order_and_answered(bound, version):
    awkward = '"],}\\' * 100_000
    batch = [
        NOTIFICATION,
        tool_call("write", "write", file_path="a", content=awkward),
        tool_call("cell", "run_code", code=f"open('a').read() == {awkward[:5]!r} * 100_000"),
        {"jsonrpc": "2.0", "id": "theirs", "result": {}},
        request("unknown", "no/such"),
        request("late", "initialize"),
        [request("nested", "ping")],
        tool_call("shell", "bash", command="echo done"),
        NOTIFICATION,
    ]
    reply = bound.with_headers({"MCP-Protocol-Version": version}).post("/mcp", body=json.dumps(batch, indent=1))

    answers = answers_in(reply.json())
    assert answers.pop("write").startswith("Wrote")
    assert answers == {"cell": "True", "unknown": -32601, "late": -32600, None: -32600, "shell": "done"}


def test_a_batch_that_asks_nothing_is_only_accepted(bound):
    reply = bound.post("/mcp", json=[NOTIFICATION, {"jsonrpc": "2.0", "id": 1, "error": {"code": 1, "message": ""}}])
    assert (reply.status, reply.body) == (202, b"")


def test_the_largest_batch_waits_for_a_slow_reader(bound, sandbox):
    sandbox.files.write("long", ("x" * 99 + "\n") * 900)
    body = json.dumps([tool_call(n, "read", file_path="long") for n in range(100)] + [request(100, "tools/list")] * 156)
    with bound.begin("POST", "/mcp", f"Content-Length: {len(body)}") as connection:
        connection.sendall(body.encode())
        sandbox.commands.run("sleep 1")
        assert [answer["id"] for answer in read_reply(connection).json()] == [*range(100), *[100] * 156]


def test_a_running_or_waiting_call_can_be_cancelled(bound, sandbox):
    batch = [
        tool_call("running", "run_code", code="x = 1\n" + spin_until("never")),
        tool_call("waiting", "run_code", code="x = 2"),
        tool_call("last", "run_code", code="x"),
    ]
    body = json.dumps(batch).encode()
    with bound.begin("POST", "/mcp", f"Content-Length: {len(body)}") as connection:
        connection.sendall(body)
        wait_until(lambda: sandbox.files.exists("started"), "the cell runs")
        assert bound.post("/mcp", json=[cancellation("waiting"), cancellation("running")]).status == 202
        assert answers_in(read_reply(connection).json()) == {"running": -32800, "last": CALLER_LEFT + "1"}


def test_leaving_ends_the_batch(bound, sandbox):
    batch = [tool_call(1, "run_code", code="x = 1\n" + spin_until("never")), tool_call(2, "run_code", code="x = 2")]
    body = json.dumps(batch).encode()
    with bound.begin("POST", "/mcp", f"Content-Length: {len(body)}") as connection:
        connection.sendall(body)
        wait_until(lambda: sandbox.files.exists("started"), "the cell runs")
    assert [sandbox.run_code("x").text for _ in range(2)] == ["1", "1"]
