"""What passes between a client and a sandbox's own server, here by the routing headers."""

import contextlib
import hashlib
import http.client
import json
import os
import socket
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from harness.certificates import make_certificate
from harness.client import read_reply
from harness.ports import (
    ALL_ADDRESSES,
    LOCALHOST,
    LOCALHOST_V6,
    RECITER,
    by_headers,
    headers_seen,
    open_websocket,
    reciting,
    start_app,
)
from harness.waiting import PATIENCE_SECONDS, wait_until

pytestmark = pytest.mark.sanitized

MIB = 1 << 20
TLS_1_3, TLS_1_2, ODD_KEY, NOT_TLS = 8413, 8412, 8414, 8415
OK = "HTTP/1.1 200 OK\r\n"
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket"}
SWITCH = "HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"


@pytest.fixture(scope="module")
def app(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pems")
    make_certificate(folder, str(TLS_1_3))
    make_certificate(folder, str(TLS_1_2), algorithm="rsa:2048")
    make_certificate(folder, str(ODD_KEY), algorithm="rsa:2048", key_option=f"rsa_keygen_pubexp:{2**80 + 1}")
    with server.create_sandbox(network={"https_ports": [TLS_1_3, TLS_1_2, ODD_KEY, NOT_TLS]}) as sandbox:
        for key in folder.glob("*.key"):
            sandbox.files.write(f"{key.stem}.pem", key.read_text() + key.with_suffix(".crt").read_text())
        yield start_app(sandbox, *(f"{key.stem}.pem" for key in folder.glob("*.key")))


@pytest.fixture
def web(server, app):
    return by_headers(server, app)


@pytest.fixture(params=[ALL_ADDRESSES, TLS_1_3], ids=["plain", "https"])
def either(request, server, app):
    return by_headers(server, app, request.param)


@pytest.fixture
def reciter(server, app):
    return by_headers(server, app, RECITER)


@pytest.mark.quick
@pytest.mark.parametrize("port", [ALL_ADDRESSES, LOCALHOST, LOCALHOST_V6, TLS_1_3, TLS_1_2])
def test_the_method_and_the_target_arrive_as_written(server, app, port):
    target = "/a%2Fb//../c+d%20%C3%A9;p?x=1&x=%26&y&z=a+b"

    seen = by_headers(server, app, port).request("PROPFIND", target).json()

    assert (seen["method"], seen["target"]) == ("PROPFIND", target)


@pytest.mark.parametrize("target", ["/health", "/sandboxes", "/files?path=a&signature=v1_x", "/execute"])
def test_none_of_our_routes_is_on_a_port(web, target):
    assert web.get(target).json()["target"] == target


def test_a_port_needs_the_traffic_token(server, app, web, sandbox):
    access_token = server.envd(app).headers["X-Access-Token"]
    for token in None, sandbox.traffic_access_token, access_token:
        headers = {"E2B-Traffic-Access-Token": token, "X-Access-Token": access_token, "X-API-Key": server.api_key}
        web.with_headers(headers).get("/").assert_error(403, "allowPublicTraffic")


def test_our_credentials_are_kept_back(server, app, web):
    access_token = server.envd(app).headers["X-Access-Token"]
    for secret in server.api_key, access_token, app.traffic_access_token:
        ours = {"X-API-Key": secret, "x-access-token": f"{secret}, {secret}", "Authorization": f"Bearer {secret} "}
        seen = headers_seen(web.get("/", headers=ours | {"Hutch-Sandbox-Id": "a", "Proxy-Authorization": "b"}))

        assert seen.keys() == {"host", "accept-encoding", "connection", "x-forwarded-proto"}


def test_the_applications_credentials_arrive(web):
    own = {"authorization": "token " + "a" * 48, "cookie": "a=1; b=2", "x-api-key": "mine", "x-access-token": "a.b.c"}

    assert headers_seen(web.get("/", headers=own)).items() >= own.items()


@pytest.mark.one_server
def test_headers_about_the_connection_are_not_passed_on(web):
    lines = "Connection: Upgrade, X-Hop, Content-Length", "Upgrade: h2c", "X-Hop: 1", "X-Twice: 1", "X-Twice: 2"
    with web.begin("POST", "/", *lines, "Content-Length: 2") as connection:
        connection.sendall(b"hi")
        reply = read_reply(connection)

    assert not {"upgrade", "x-hop"} & headers_seen(reply).keys()
    assert [value for name, value in reply.json()["headers"] if name == "X-Twice"] == ["1", "2"]
    assert reply.json()["size"] == 2


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("size", [0, 9 * MIB])
def test_a_body_arrives_whole(either, size, chunked):
    body = os.urandom(size)

    seen = either.post("/", body=iter([body[:5], body[5:]]) if chunked else body).json()

    assert (seen["size"], seen["sha256"]) == (size, hashlib.sha256(body).hexdigest())


def test_a_server_may_answer_while_it_reads(either):
    body = os.urandom(9 * MIB)

    assert either.post("/mirror", body=body).body == body


def test_too_much_of_such_an_answer_is_an_error(web):
    web.post("/mirror", body=bytes(64 * MIB)).assert_error(502, "32 MiB before it had read the request")


def count_dialled(app):
    """Init's ends of the connections to the reciter, which have an inode while they are open."""
    rows = [line.split() for line in app.files.read("/proc/net/tcp").splitlines()[1:]]
    return sum(row[2].endswith(f":{RECITER:04X}") and row[9] != "0" for row in rows)


@pytest.mark.one_server
def test_early_replies_count_until_they_are_taken_and_leave_the_api_its_share(server, app, web, reciter):
    target = reciting(OK + "\r\n" + "<long>" * 400, "/count")  # 27 MiB

    def begin():
        recited = web.get("/counts").json()["recited"]
        connection = cleanup.enter_context(reciter.begin("POST", target, "Content-Length: 1"))
        wait_until(lambda: web.get("/counts").json()["recited"] > recited, "the reply is sent")
        wait_until(lambda: count_dialled(app) == 0, "init has passed it on")
        return connection

    with contextlib.ExitStack() as cleanup:
        first, _ = begin(), begin()
        web.post("/mirror", body=bytes(48 * MIB)).assert_error(429, "64 MiB of early replies")
        padded = {"timeout": 300, "padding": "x" * 500_000}
        assert server.control.post(f"/sandboxes/{app.sandbox_id}/timeout", json=padded).status == 204
        first.sendall(b"a")
        assert len(read_reply(first).body) == 400 * 70000


def test_a_server_may_refuse_a_body_unread(reciter):
    reply = reciter.post(reciting("HTTP/1.1 413 No\r\nContent-Length: 3\r\n\r\nbig"), body=bytes(16 * MIB))

    assert (reply.status, reply.body) == (413, b"big")


def test_both_directions_stream(either):
    with either.open("GET", "/events") as events:
        assert events.headers["Content-Type"] == "text/event-stream"
        assert events.readline() == b"data: first\n"
        with either.begin("POST", "/release", "Content-Length: 2") as upload:
            upload.sendall(b"a")
            assert events.read() == b"\ndata: second\n\n"
            upload.sendall(b"b")
            assert read_reply(upload).status == 200


@pytest.mark.one_server
def test_tcp_watches_for_a_client_that_vanishes_while_the_server_is_quiet(reciter):
    def has_keepalive_timer():
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        return any([row[1][-4:], row[2][-4:], row[5][:2]] == [*ports, "02"] for row in rows)

    with reciter.begin("GET", "/hold") as connection:
        ports = [f"{end[1]:04X}" for end in (connection.getpeername(), connection.getsockname())]
        wait_until(has_keepalive_timer, "the server's end has a keepalive timer")


def test_a_slow_client_holds_the_server_back_and_its_leaving_is_noticed(either):
    def has_stalled():
        sent = [either.get("/counts").json()["sent"] for _ in range(5)]
        assert sent[-1] < 64 * MIB
        return sent[0] == sent[-1] > 0

    with either.open("GET", "/endless") as response:
        wait_until(has_stalled, "the server can send no more")
        assert response.read(20 * MIB) == bytes(20 * MIB)
    wait_until(lambda: either.get("/counts").json()["open"] == 0, "the server sees the client go")


@pytest.mark.one_server
def test_a_reply_keeps_its_headers_and_gains_none_of_ours(reciter):
    head = "HTTP/1.0 299 Odd\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2, c\r\nX-Empty:\r\nX-Tab: a\tb\r\nKeep-Alive: 5\r\n"
    head += "X-Accel-Redirect: /internal\r\n"  # nginx, in front, would serve that instead.

    reply = reciter.get(reciting(f"HTTP/1.1 103 Early\r\nLink: </a>\r\n\r\n{head}\r\nto the end"))

    assert (reply.status, reply.body) == (299, b"to the end")
    assert reply.headers.get_all("Set-Cookie") == ["a=1", "b=2, c"]
    assert (reply.headers["X-Empty"], reply.headers["X-Tab"]) == ("", "a b")
    framing = {"Date", "Content-Length", "Transfer-Encoding"}
    assert set(reply.headers) - framing == {"Set-Cookie", "X-Empty", "X-Tab", "Vary"}


@pytest.mark.parametrize(
    ("method", "head", "length"),
    [
        ("HEAD", OK + "Content-Length: 1234\r\n", "1234"),
        ("HEAD", OK + "Transfer-Encoding: chunked\r\n", None),
        ("HEAD", OK, None),
        ("GET", "HTTP/1.1 204 None\r\n", None),
        ("GET", "HTTP/1.1 304 Same\r\nContent-Length: 1234\r\n", "1234"),
        ("GET", "HTTP/1.1 304 Same\r\n", None),
        ("GET", OK + "Content-Length: 0\r\n", "0"),
    ],
)
def test_a_reply_without_a_body_leaves_nothing_on_the_connection(reciter, method, head, length):
    def ask(method, reply):
        lines = [f"{method} {reciting(reply, '/hold')} HTTP/1.1", "Host: localhost"]
        lines += [f"{name}: {value}" for name, value in reciter.headers.items()]
        connection.sendall("\r\n".join([*lines, "", ""]).encode())
        return replies.readline().split()[1].decode(), http.client.parse_headers(replies)

    with reciter.connect() as connection, connection.makefile("rb") as replies:
        status, headers = ask(method, head + "\r\nstray")
        assert (status, headers["Content-Length"]) == (head.split()[1], length)
        if headers["Connection"] == "close":
            assert replies.read() == b""
        else:
            assert ask("GET", OK + "Content-Length: 2\r\n\r\nok" + OK)[0] == "200"
            assert replies.read(2) == b"ok"


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("", "without a reply"),
        (OK + "X: 1", "without a reply"),
        ("SSH-2.0-OpenSSH\r\n", "not sound HTTP"),
        (OK + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", "not sound HTTP"),
        (OK + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", "not sound HTTP"),
        (OK + "Transfer-Encoding: gzip\r\n\r\n", "other than chunked"),
        (OK + "X: a\1b\r\n\r\n", "not sound HTTP"),
        (OK + "X Y: 1\r\n\r\n", "not sound HTTP"),
        (OK + "X: <long>\r\n\r\n", "64 KiB of headers"),
        (OK + "X:1\r\n" * 257 + "\r\n", "too many headers"),
        (SWITCH, "unasked"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_reply_gives_502(reciter, reply, cause):
    reciter.get(reciting(reply)).assert_error(502, cause)


@pytest.mark.parametrize("rest", ["Content-Length: 9\r\n\r\nabc", "Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n"])
def test_a_reply_that_is_cut_short_does_not_look_whole(reciter, rest):
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        reciter.get(reciting(OK + rest))


def test_a_closed_port_gives_502(server, app):
    # Egress has sockets in the sandbox for 80 and 443, which it may hear on 4 and 6.
    for port in 8999, 80, 443, 4, 6, 53:
        by_headers(server, app, port).post("/", body=b"a").assert_error(502, f"port {port} is not open")


def test_a_port_that_a_rule_names_does_not_lead_to_egress(server, create_sandbox):
    for exposes in True, False:
        sandbox = create_sandbox(network={"allow_out": ["a.test:8999"], "expose_localhost_ports": exposes})
        assert sandbox.run_code("import socket; socket.create_connection(('127.0.0.1', 8999))").error is None
        by_headers(server, sandbox, 8999).get("/").assert_error(502, "port 8999 is not open")


def test_an_https_port_needs_ordinary_tls(server, app):
    by_headers(server, app, ODD_KEY).get("/").assert_error(502, "certificate")
    by_headers(server, app, NOT_TLS).get("/").assert_error(502, "httpsPorts")


@pytest.mark.one_server
@pytest.mark.parametrize(
    ("method", "target", "header", "cause"),
    [
        ("CONNECT", "/", "X: 1", "CONNECT"),
        ("GET", "%2Fa", "X: 1", "begin with /"),
        ("GET", "/a\x01", "X: 1", "control character"),
        ("GET", "/", "X(: 1", "header"),
    ],
)
def test_an_unsound_request_is_refused(web, method, target, header, cause):
    with web.begin(method, target, header) as connection:
        read_reply(connection).assert_error(400, cause)


@pytest.mark.parametrize("port", ["0", "65536", "-1", "http"])
def test_a_port_must_be_a_number(server, app, port):
    by_headers(server, app, port).get("/").assert_error(400, "E2b-Sandbox-Port")


def test_a_websocket(either):
    large = os.urandom(6 * MIB)
    with open_websocket(either, subprotocols=["chat"]) as peer:
        assert peer.subprotocol == "chat"
        assert not [name for name in json.loads(peer.recv(PATIENCE_SECONDS)) if name.lower().startswith("e2b")]
        for message in "é", large, "":
            peer.send(message)
            assert peer.recv(PATIENCE_SECONDS) == message
        peer.send("close")
        with pytest.raises(ConnectionClosed, match=r"4000.*as asked"):
            peer.recv(PATIENCE_SECONDS)


def test_a_websocket_may_be_refused_by_either(web):
    for client, path, status in (web, "/other", 200), (web.with_headers({"E2B-Traffic-Access-Token": "x"}), "/", 403):
        with pytest.raises(InvalidStatus) as refusal:
            open_websocket(client, path)
        assert refusal.value.response.status_code == status


@pytest.mark.one_server
def test_what_follows_the_switch_at_once_is_not_lost(reciter):
    lines = [f"{name}: {value}" for name, value in UPGRADE.items()]
    with reciter.begin("GET", reciting(SWITCH + "last words"), *lines) as connection, connection.makefile("rb") as rest:
        assert rest.read().endswith(b"\r\n\r\nlast words")
    reciter.get(reciting(SWITCH.replace("websocket", "h2c")), headers=UPGRADE).assert_error(502, "other than WebSocket")


@pytest.mark.one_server
def test_init_lets_go_of_a_client_that_left_a_stalled_upload(app, reciter):
    with reciter.begin("POST", "/hold", f"Content-Length: {1 << 30}") as connection:
        connection.settimeout(0.3)
        with contextlib.suppress(TimeoutError):
            while True:
                connection.sendall(bytes(MIB))
        wait_until(lambda: count_dialled(app), "init has connected")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, bytes([1]) + bytes(7))
    wait_until(lambda: count_dialled(app) == 0, "init has closed its socket")
