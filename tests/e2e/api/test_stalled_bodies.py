"""A line in a chunked body that libmicrohttpd cannot finish costs the server nothing, and slow bodies still arrive."""

import contextlib
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.certificates import make_certificate
from harness.client import read_reply
from harness.server import running_server
from harness.waiting import wait_until

pytestmark = pytest.mark.sanitized

CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n"
LONG = 200_000


class Site:
    def __init__(self, server, context):
        self.server, self.context = server, context

    def begin(self, rest, *, with_key=True):
        connection = self.server.anonymous.connect()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self.context:
            connection = self.context.wrap_socket(connection, server_hostname="127.0.0.1")
        key = self.server.api_key if with_key else "none"
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            connection.sendall(f"POST /mcp HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {key}\r\n".encode() + rest)
        return connection

    def is_asleep(self):
        """For a fifth of a second. A process that spins is always running, or waiting to."""
        stat = Path(f"/proc/{self.server.pid}/stat")
        return all(time.sleep(0.02) or stat.read_text().rpartition(")")[2].split()[0] == "S" for _ in range(10))


@pytest.fixture(scope="module", params=["plain", "TLS"])
def port(request, tmp_path_factory):
    folder, options, context = tmp_path_factory.mktemp("server"), ["--pool-size", 0], None
    if request.param == "TLS":
        make_certificate(folder, "server", "subjectAltName=IP:127.0.0.1")
        options += ["--tls-cert", folder / "server.crt", "--tls-key", folder / "server.key"]
        context = ssl.create_default_context(cafile=folder / "server.crt")
    with running_server(folder, options, preload=False) as server:
        yield Site(server, context)


@pytest.mark.parametrize("with_key", [True, False])
@pytest.mark.parametrize(
    "body",
    [b"0" * LONG, b"1;" + b"x" * LONG, b"1\r\n{\r\n1;" + b"x" * LONG, b"0;" + b"x" * LONG, b"0\r\nA: " + b"x" * LONG],
    ids=["size", "extension", "later extension", "last extension", "trailer"],
)
def test_an_overlong_line_closes_the_connection(port, body, with_key):
    with port.begin(CHUNKED + body, with_key=with_key) as connection:
        received = b""
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            while piece := connection.recv(LONG):
                received += piece
    # libmicrohttpd 1.0 says why.
    assert received[: len("HTTP/1.1 4")] in (b"", b"HTTP/1.1 4")


def test_a_line_that_just_fills_the_buffer_does_not_keep_the_server_busy(port):
    """Its size is libmicrohttpd's affair. Under TLS, any of the 16 KiB after it may also have been read."""
    with contextlib.ExitStack() as cleanup:
        for size in range(100_000, 150_000, 4000):
            cleanup.enter_context(port.begin(CHUNKED + b"1;" + b"x" * size))
        for count in range(1500, 3200, 50):
            cleanup.enter_context(port.begin(b"a:b\r\n" * count + b"Content-Length: 9000\r\n\r\n" + b" " * 8000))
        wait_until(port.is_asleep, "the server rests")


def test_a_body_that_trickles_in_beside_heavy_traffic_arrives_whole(port):
    message = b'{"jsonrpc":"2.0","id":1,"method":"ping"}'
    pieces = b"".join(b"%x;name=value\r\n%b\r\n" % (len(part), part) for part in (message[:20], message[20:]))
    is_over = threading.Event()

    def keep_busy():
        while not is_over.is_set():
            with port.begin(b"Content-Length: %d\r\n\r\n" % (4 << 20) + bytes(4 << 20), with_key=False) as other:
                read_reply(other)

    with ThreadPoolExecutor() as pool, port.begin(b"Expect: 100-continue\r\n" + CHUNKED) as connection:
        traffic = pool.submit(keep_busy)
        try:
            assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
            for byte in pieces + b"0\r\nTrailer: value\r\n\r\n":
                connection.sendall(bytes([byte]))
                time.sleep(0.005)
            assert read_reply(connection).json() == {"jsonrpc": "2.0", "id": 1, "result": {}}
        finally:
            is_over.set()
        traffic.result()
