"""Requests to a server that is in trouble: each may fail, but must get one answer, and only one."""

import contextlib
import http.client
import io
import json
from types import SimpleNamespace

from harness.client import Reply


class Failed(Exception):
    """The request failed in a way that its client can tell. `reply` is None if the connection was cut."""

    def __init__(self, reply=None):
        super().__init__(f"{reply.status} {reply.body[:500]}" if reply else "the reply was cut short")
        self.reply = reply


class Unanswered(Exception):
    """The connection ended before any reply."""


class _Received(io.BytesIO):
    def close(self):
        """http.client would, at the end of the first reply."""


def ask(client, method, target, body=b""):
    """Returns the reply if it is a whole and successful one."""
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    received = _Received()
    try:
        with client.begin(method, target, "Connection: close", f"Content-Length: {len(body)}") as connection:
            with contextlib.suppress(ConnectionError):  # A server may refuse a body without reading all of it.
                connection.sendall(body)
            while piece := connection.recv(1 << 20):
                received.write(piece)
    except ConnectionError:
        pass
    if not received.tell():
        raise Unanswered(f"{method} {target}")

    received.seek(0)
    response = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: received))
    try:
        response.begin()
        reply = Reply.read(response)
    except http.client.IncompleteRead:
        raise Failed from None
    assert received.read() == b"", "a second answer"
    if reply.status >= 400:
        assert reply.json()["message"], reply.body
        raise Failed(reply)
    return reply


def run_cell(client, code):
    """Returns the cell's `stdout`, `stderr`, `results`, `error` and `closing` event."""
    events = ask(client, "POST", "/execute", {"code": code}).events()
    assert [event["type"] == "end_of_execution" for event in events] == [False] * (len(events) - 1) + [True], events

    def texts(kind, field="text"):
        return [event[field] for event in events if event["type"] == kind]

    errors = texts("error", "value")
    assert len(errors) <= 1, events
    return SimpleNamespace(
        stdout="".join(texts("stdout")),
        stderr="".join(texts("stderr")),
        results=texts("result"),
        error="".join(errors),
        closing=events[-1],
    )
