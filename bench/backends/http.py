"""Just enough HTTP/1.1 for our own servers on loopback. http.client would be much of a sub-millisecond cell."""

import json
import socket
import threading
from typing import BinaryIO

from bench.backends import PATIENCE_SECONDS, expect


class _Connection:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.reader = self.socket.makefile("rb", buffering=1 << 16)
        self._host = f"127.0.0.1:{port}"

    def head(self, request: str, headers: dict[str, str], length: int) -> bytes:
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"{request} HTTP/1.1\r\nHost: {self._host}\r\n{lines}Content-Length: {length}\r\n\r\n".encode()

    def read_head(self, request: str) -> dict[bytes, bytes]:
        """Returns the headers of a success, in lower case."""
        status = self.reader.readline()
        headers = {}
        while line := self.reader.readline().rstrip():
            name, _, value = line.lower().partition(b": ")
            headers[name] = value
        if not status.startswith(b"HTTP/1.1 2"):
            raise RuntimeError(f"{request} answered {status!r}: {self.read_body(headers)!r}")
        return headers

    def read_body(self, headers: dict[bytes, bytes]) -> bytes:
        if headers.get(b"transfer-encoding") != b"chunked":
            return self.reader.read(int(headers.get(b"content-length", 0)))
        chunks = []
        while size := int(self.reader.readline(), 16):
            chunks.append(self.reader.read(size))
            self.reader.readline()
        self.reader.readline()
        return b"".join(chunks)


class Client:
    """Keeps one connection alive for each thread. A request is a method and a target, as in "GET /health"."""

    def __init__(self, port: int) -> None:
        self.port = port
        self._connections: dict[threading.Thread, _Connection] = {}

    def _connection(self) -> _Connection:
        thread = threading.current_thread()
        if thread not in self._connections:
            self._connections[thread] = _Connection(self.port)
        return self._connections[thread]

    def call(self, request: str, headers: dict[str, str], body: object = None) -> bytes:
        connection = self._connection()
        content = b"" if body is None else json.dumps(body).encode()
        head = connection.head(request, headers | {"Content-Type": "application/json"}, len(content))
        connection.socket.sendall(head + content)
        return connection.read_body(connection.read_head(request))

    def upload(self, request: str, headers: dict[str, str], file: BinaryIO, size: int) -> None:
        connection = self._connection()
        head = connection.head(request, headers | {"Content-Type": "application/octet-stream"}, size)
        connection.socket.sendall(head)
        file.seek(0)
        connection.socket.sendfile(file, count=size)
        connection.read_body(connection.read_head(request))

    def download(self, request: str, headers: dict[str, str], into: bytearray) -> None:
        connection = self._connection()
        connection.socket.sendall(connection.head(request, headers, 0))
        expect(int(connection.read_head(request)[b"content-length"]), len(into), request)
        expect(connection.reader.readinto(into), len(into), request)

    def close(self) -> None:
        for connection in self._connections.values():
            connection.reader.close()
            connection.socket.close()
        self._connections.clear()
