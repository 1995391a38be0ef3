"""An HTTPS origin that records the requests it gets, for tests of the headers that egress adds."""

import hashlib
import http.server
import queue
from typing import NamedTuple

from harness.network import tcp_server
from harness.waiting import PATIENCE_SECONDS


class Seen(NamedTuple):
    path: str
    headers: object
    port: int  # of its connection


def recording_origin(folder, tls=None):
    """Serves a folder, and the paths below. `seen` gets every request, and no reply repeats a header.

    /digest answers with the SHA-256 of its body, and /early without reading that. /events sends each item that is put
    into `events`, until None. /socket switches protocols and echoes. /cut stops midway, without TLS's farewell.
    """
    seen, events = [], queue.Queue()

    class Handler(http.server.SimpleHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def log_message(self, *_):
            pass

        def parse_request(self):
            if is_sound := super().parse_request():
                seen.append(Seen(self.path, self.headers, self.client_address[1]))
            return is_sound

        def answer(self, status, body):
            self.wfile.write(b"HTTP/1.1 %d Done\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body))

        def do_POST(self):
            if self.path == "/early":
                return self.answer(413, b"too much")
            digest = hashlib.sha256(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            if "Transfer-Encoding" in self.headers:
                while size := int(self.rfile.readline(), 16):
                    digest.update(self.rfile.read(size + 2)[:-2])
                while (trailer := self.rfile.readline()).strip():
                    digest.update(trailer)
            return self.answer(200, digest.hexdigest().encode())

        def do_GET(self):
            if self.path == "/events":
                self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
                for event in iter(lambda: events.get(timeout=PATIENCE_SECONDS), None):
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
                self.wfile.write(b"0\r\n\r\n")
            elif self.path == "/socket":
                self.wfile.write(b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
                while data := self.rfile.read1():
                    self.wfile.write(data)
            elif self.path == "/cut":
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\nhalf")
                self.close_connection = True
            else:
                super().do_GET()

    return tcp_server(
        lambda socket: Handler(socket, socket.getpeername(), None, directory=folder), tls, seen=seen, events=events
    )
