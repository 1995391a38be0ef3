"""A web application in a sandbox, and clients for its ports."""

import contextlib
import select
import socket
import socketserver
import threading
from urllib.parse import quote

from websockets.sync.client import connect

from harness.certificates import make_certificate
from harness.paths import PROGRAMS
from harness.waiting import PATIENCE_SECONDS

ALL_ADDRESSES, LOCALHOST, LOCALHOST_V6, RECITER = 8000, 8001, 8002, 9000
PUBLIC = {"allow_public_traffic": True}


def start_app(sandbox, *pems):
    sandbox.files.write("web_app.py", (PROGRAMS / "web_app.py").read_text())
    command = sandbox.commands.run(f"python3 web_app.py {' '.join(pems)}", background=True, timeout=0)
    stdout, stderr, _ = next(iter(command))
    assert "listening" in (stdout or ""), stderr
    command.disconnect()
    return sandbox


def by_headers(server, sandbox, port=ALL_ADDRESSES):
    return server.interpreter(sandbox).with_headers({"E2b-Sandbox-Port": str(port)})


def by_name(server, sandbox, port=ALL_ADDRESSES):
    """With no token. It dials the server's address, so the name need not resolve."""
    return server.anonymous.with_headers({"Host": sandbox.get_host(port)})


def with_token(client, sandbox):
    return client.with_headers({"E2B-Traffic-Access-Token": sandbox.traffic_access_token})


def reciting(reply, path="/"):
    """The target for which the server on RECITER sends these bytes."""
    return f"{path}?{quote(reply)}"


def headers_seen(reply):
    assert reply.status == 200, reply.body
    return {name.lower(): value for name, value in reply.json()["headers"]}


def open_websocket(client, path="/socket", ssl=None, **options):
    headers = dict(client.headers)
    host = headers.pop("Host", "{}:{}".format(*client.address))
    return connect(
        f"{'wss' if ssl else 'ws'}://{host}{path}",
        sock=client.connect(),
        ssl=ssl,
        additional_headers=headers,
        open_timeout=PATIENCE_SECONDS,
        max_size=None,
        **options,
    )


def wildcard_options(folder, domain):
    """The server's options for a wildcard certificate that folder/root.crt has signed."""
    make_certificate(folder, "root", "keyUsage=critical,keyCertSign")
    leaf = "basicConstraints=critical,CA:FALSE"
    make_certificate(folder, "wildcard", leaf, f"subjectAltName=DNS:*.{domain}", issuer="root")
    return ["--tls-cert", folder / "wildcard.crt", "--tls-key", folder / "wildcard.key"]


@contextlib.contextmanager
def proxy_to(address):
    """Stands in for DNS: a CONNECT proxy that leads every name to one address. Yields its URL and the names."""
    names = set()

    class Tunnel(socketserver.StreamRequestHandler):
        rbufsize = 0

        def handle(self):
            names.add(self.rfile.readline().split()[1].decode())
            while self.rfile.readline().strip():
                pass
            with socket.create_connection(address) as upstream, contextlib.suppress(ConnectionError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {self.connection: upstream, upstream: self.connection}
                while data := (source := select.select(other, [], [])[0][0]).recv(65536):
                    other[source].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_address[1]}", names
        finally:
            proxy.shutdown()
