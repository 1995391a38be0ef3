"""Plain HTTP, for requests that an SDK would not send and details that it would hide."""

import contextlib
import http.client
import socket
from dataclasses import dataclass
from json import dumps, loads

from harness.waiting import PATIENCE_SECONDS


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @classmethod
    def read(cls, response):
        return cls(response.status, response.headers, response.read())

    def json(self):
        return loads(self.body)

    def events(self):
        return [loads(line) for line in self.body.splitlines()]

    def assert_error(self, status, naming=""):
        """Checks for the error body that the SDKs parse, with a message that mentions `naming`."""
        assert self.status == status, self.body[:500]
        assert self.headers.get_content_type() == "application/json"
        error = self.json()
        assert error["code"] == status
        assert error["message"]
        assert naming.lower() in error["message"].lower()


@dataclass
class Client:
    address: tuple[str, int]
    headers: dict[str, str]

    def with_headers(self, headers):
        """A client that sends these headers too. None removes one."""
        merged = self.headers | headers
        return Client(self.address, {name: value for name, value in merged.items() if value is not None})

    @contextlib.contextmanager
    def open(self, method, target, *, json=None, body=None, headers=None):
        """Yields the response unread, and disconnects on exit. A body that is an iterator is sent in chunks."""
        headers = self.headers | (headers or {})
        if json is not None:
            body = dumps(json).encode()
            headers.setdefault("Content-Type", "application/json")
        with contextlib.closing(http.client.HTTPConnection(*self.address, timeout=PATIENCE_SECONDS)) as connection:
            # A server may refuse a body without reading all of it.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, target, body, headers)
            with connection.getresponse() as response:
                yield response

    def request(self, method, target, **options):
        with self.open(method, target, **options) as response:
            return Reply.read(response)

    def get(self, target, **options):
        return self.request("GET", target, **options)

    def post(self, target, **options):
        return self.request("POST", target, **options)

    @contextlib.contextmanager
    def execute(self, code, **fields):
        """Yields a cell's events as they arrive, and disconnects on exit."""
        with self.open("POST", "/execute", json={"code": code, **fields}) as response:
            assert response.status == 200, response.read()
            yield (loads(line) for line in response)

    def connect(self):
        return socket.create_connection(self.address, timeout=PATIENCE_SECONDS)

    def begin(self, method, target, *header_lines):
        """Sends a request's head exactly as given. Returns the socket, for the caller to go on or not."""
        headers = {"Host": "{}:{}".format(*self.address)} | self.headers
        lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
        connection = self.connect()
        connection.sendall("\r\n".join([*lines, *header_lines, "", ""]).encode())
        return connection


def read_reply(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return Reply.read(response)


def next_event(events, event_type):
    for event in events:
        if event["type"] == event_type:
            return event
    raise AssertionError(f"the stream ended with no {event_type} event")
