"""Many answers in one request: first on the wire, then as the Python package sends them."""

import asyncio
import math

import pytest

import hutch
from harness.client import next_event
from harness.tool_answers import assert_answers_pass_at_once
from harness.waiting import PATIENCE_SECONDS
from hutch import _answers

pytestmark = pytest.mark.sanitized

ROUTE = "/hutch/v1/tool-calls"
ASK = [{"name": "ask"}]


@pytest.fixture
def wire(server, sandbox):
    return server.interpreter(sandbox)


def line(call, value):
    return f'{call["id"]} {{"value": {value}}}\n'.encode()


def test_each_answer_is_passed_on_while_the_request_goes_on(wire):
    assert_answers_pass_at_once(wire)


def test_only_the_first_line_for_a_waiting_call_counts_and_only_with_the_token(wire):
    with wire.execute("ask()", tools=ASK) as events:
        call = next_event(events, "tool_call")
        wire.with_headers({"E2B-Traffic-Access-Token": None}).post(ROUTE, body=line(call, 0)).assert_error(401)
        assert wire.post(ROUTE, body=b"").json() == {"delivered": 0}
        assert wire.post(ROUTE, body=b"other {}\n" + line(call, 1) + line(call, 2)).json() == {"delivered": 1}
        assert next_event(events, "result")["text"] == "1"


def test_a_call_outlasts_a_bad_or_broken_request(wire):
    with wire.execute("ask(), ask()", tools=ASK) as events:
        wire.post(ROUTE, body=line(next_event(events, "tool_call"), 1) + b"\n").assert_error(400, "a call's id")
        call = next_event(events, "tool_call")
        longest = line(call, 2)[:-1].ljust(2**16)
        wire.post(ROUTE, body=longest + b" \n").assert_error(413, "64 KiB")
        wire.post(ROUTE, body=line(call, 0)[:-1]).assert_error(400, "newline")
        with wire.begin("POST", ROUTE, "Content-Length: 1000") as connection:
            connection.sendall(line(call, 0)[:-1])
        assert wire.post(ROUTE, body=longest + b"\n").json() == {"delivered": 1}
        assert next_event(events, "result")["text"] == "(1, 2)"


class Client:
    """Runs a cell through one of the package's classes, and changes how its streamed requests fare."""

    def __init__(self, server, sandbox, kind):
        self.stream_count = 0
        self._connect = lambda box_class: box_class.connect(sandbox.sandbox_id, **server.sdk_options)
        self._kind = kind

    def run(self, code, fate):
        def echo(value):
            return value

        def streams():
            return self.stream_count

        options = {"tools": [echo, streams], "cell_timeout": PATIENCE_SECONDS}
        if self._kind == "sync":
            return self._run(code, fate, options).text
        return asyncio.run(self._run_async(code, fate, options)).text

    def _run(self, code, fate, options):
        def post(call_id, body):
            if call_id is None:
                self.stream_count += 1
                body = body if fate == "passed" else self._held_back(list(body), fate)
            return hutch.Sandbox._post_answer(box, call_id, body)

        box = self._connect(hutch.Sandbox)
        box._post_answer = post
        return box.run_code(code, **options)

    async def _run_async(self, code, fate, options):
        async def post(call_id, body):
            if call_id is None:
                self.stream_count += 1
                body = body if fate == "passed" else self._held_back([piece async for piece in body], fate)
            return await hutch.AsyncSandbox._post_answer(box, call_id, body)

        box = await self._connect(hutch.AsyncSandbox)
        box._post_answer = post
        return await box.run_code(code, **options)

    @staticmethod
    def _held_back(pieces, fate):
        if fate == "lost":
            raise ConnectionError
        return b"refused\n" if fate == "refused" else b"".join(pieces)


@pytest.fixture(params=["sync", "async"])
def client(request, server, sandbox):
    return Client(server, sandbox, request.param)


def test_quick_answers_share_a_request_and_large_ones_go_alone(client, monkeypatch):
    monkeypatch.setattr(_answers, "_GAP_SECONDS", 2 * PATIENCE_SECONDS)
    monkeypatch.setattr(_answers, "_STREAM_SECONDS", math.inf)
    code = """
from concurrent.futures import ThreadPoolExecutor
values = [*range(50), 'two\\nlines', *('x' * size for size in range(2**16 - 32, 2**16 - 24))]
with ThreadPoolExecutor(24) as pool:
    outcome = [*map(echo, values)] == values, [*pool.map(echo, range(200))] == [*range(200)], streams()
outcome"""
    assert client.run(code, "passed") == "(True, True, 1)"
    assert client.run("all(echo(text) == text for text in ['x' * 60_000] * 40), streams()", "passed") == "(True, 3)"


@pytest.mark.parametrize("fate", ["buffered", "refused", "lost"])
def test_answers_arrive_where_a_stream_does_not_pass(client, fate, monkeypatch):
    monkeypatch.setattr(_answers, "_GAP_SECONDS", 0.1)
    code = "while not streams(): pass\nsum(map(echo, range(20))), streams()"
    assert client.run(code, fate) == "(190, 1)"
