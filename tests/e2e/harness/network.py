"""Servers on loopback for sandboxes to reach: web origins, raw TCP, DNS and a proxy. Each is a context manager."""

import contextlib
import http.server
import select
import socket
import socketserver
import ssl
import struct
import threading

from harness.certificates import make_certificate
from harness.waiting import PATIENCE_SECONDS


class Authority:
    """A certificate authority of the test's own. `pem` is what a client must trust."""

    def __init__(self, folder):
        self._folder = folder
        make_certificate(folder, "root", "keyUsage=critical,keyCertSign")
        self.pem = (folder / "root.crt").read_text()

    def server_context(self, *names):
        alternatives = "subjectAltName=" + ",".join(f"DNS:{name}" for name in names)
        make_certificate(self._folder, names[0], "basicConstraints=critical,CA:FALSE", alternatives, issuer="root")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._folder / f"{names[0]}.crt", self._folder / f"{names[0]}.key")
        return context


class _TcpServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 512
    tls = None

    def finish_request(self, request, client_address):
        request.settimeout(PATIENCE_SECONDS)
        with contextlib.suppress(OSError):  # Tests cut connections on purpose.
            if self.tls is None:
                super().finish_request(request, client_address)
            else:
                with self.tls.wrap_socket(request, server_side=True) as secured:
                    super().finish_request(secured, client_address)


@contextlib.contextmanager
def _serving(server, **attributes):
    vars(server).update(attributes, address="{}:{}".format(*server.server_address))
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def tcp_server(talk, tls=None, **attributes):
    """Calls talk(socket) for each connection. Its `address` is HOST:PORT."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            talk(self.request)

    return _serving(_TcpServer(("127.0.0.1", 0), Handler), tls=tls, **attributes)


def web_server(folder, tls=None):
    """Serves a folder over HTTP/1.1, and answers a POST with its body. `requests` gets each (Host, path)."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def __init__(self, *arguments):
            super().__init__(*arguments, directory=folder)

        def log_request(self, *_):
            self.server.requests.append((self.headers["Host"], self.path))

        def log_message(self, *_):
            pass

        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            while "Transfer-Encoding" in self.headers:
                size = int(self.rfile.readline(), 16)
                body += self.rfile.read(size + 2)[:-2]
                if size == 0:
                    break
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    return _serving(_TcpServer(("127.0.0.1", 0), Handler), tls=tls, requests=[])


def dns_server(addresses, dropped_types=()):
    """Knows the IPv4 or IPv6 address of these names and no others. `asked` gets every name.

    Answers are held back while its event `answering` is clear. Queries of the dropped types get none.
    """
    answering = threading.Event()
    answering.set()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            query, sender = self.request
            labels, at = [], 12
            while query[at]:
                labels.append(query[at + 1 : at + 1 + query[at]].decode())
                at += 1 + query[at]
            name, (kind,) = ".".join(labels), struct.unpack_from(">H", query, at + 1)
            self.server.asked.append(name)
            if kind in dropped_types:
                return
            answering.wait(PATIENCE_SECONDS)

            address, record = addresses.get(name), b""
            if address and kind == (28 if ":" in address else 1):
                packed = socket.inet_pton(socket.AF_INET6 if kind == 28 else socket.AF_INET, address)
                record = struct.pack(">HHHIH", 0xC00C, kind, 1, 0, len(packed)) + packed
            header = query[:2] + struct.pack(">5H", 0x8180 if address else 0x8183, 1, bool(record), 0, 0)
            sender.sendto(header + query[12 : at + 5] + record, self.client_address)

    return _serving(socketserver.UDPServer(("127.0.0.1", 0), Handler), asked=[], answering=answering)


@contextlib.contextmanager
def proxy_server(routes):
    """Tunnels each "NAME:PORT" of `routes` to its server, and refuses the rest. `heads` gets every request."""
    heads = []

    def talk(client):
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := client.recv(1)):
            head += byte
        heads.append(head.decode())
        if (origin := routes.get(heads[-1].split()[1])) is None:
            client.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")
            return
        with socket.create_connection(origin.server_address) as upstream:
            client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            while ready := select.select([client, upstream], [], [], PATIENCE_SECONDS)[0]:
                if not (data := ready[0].recv(65536)):
                    return
                (upstream if ready[0] is client else client).sendall(data)

    with tcp_server(talk) as server:
        server.heads = heads
        yield server
