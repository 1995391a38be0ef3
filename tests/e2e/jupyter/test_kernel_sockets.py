"""A kernel's WebSocket: its framing, and what becomes of it and of the kernel as things happen to them."""

import json
import socket
import struct

import pytest
from e2b_code_interpreter import Sandbox
from websockets.exceptions import InvalidStatus

from harness.kernels import (
    Kernel,
    answers_to,
    begin_cell,
    close_code,
    execute_request,
    jupyter_client,
    run,
    send_cell,
    shown,
)
from harness.keys import Tenant, keys
from harness.ports import open_websocket
from harness.proxy import running_proxy
from harness.restarts import REDUCED
from harness.waiting import PATIENCE_SECONDS, wait_until

UPGRADE = {
    "Connection": "keep-alive, Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",
}
UNTIL_GO = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.02)\nprint('done')"


@pytest.fixture(scope="module")
def kernel(server):
    with Kernel(jupyter_client(server)) as kernel:
        yield kernel


def frame_head(first_byte, length, masked=True):
    """A mask of zeros leaves the payload as it is."""
    mask = bytes(4 * masked)
    if length < 126:
        return bytes([first_byte, masked << 7 | length]) + mask
    return struct.pack(">BBQ", first_byte, masked << 7 | 127, length) + mask


@pytest.mark.sanitized
def test_the_handshake(kernel):
    path = f"{kernel.path}/channels"
    with kernel.client.open("GET", path, headers=UPGRADE) as response:
        assert response.headers["Sec-WebSocket-Accept"] == "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="  # RFC 6455's example
    for name, value in [("Upgrade", "h2c"), ("Sec-WebSocket-Version", "8"), ("Sec-WebSocket-Key", "short")]:
        kernel.client.get(path, headers=UPGRADE | {name: value}).assert_error(400, "WebSocket")
    kernel.client.get(path, headers=UPGRADE | {"Origin": "http://page.invalid"}).assert_error(403, "Origin")

    with kernel.connect(subprotocols=["v1.kernel.websocket.jupyter.org"]) as channels:
        assert channels.subprotocol is None
        assert channels.ping().wait(PATIENCE_SECONDS)
    assert channels.close_code == 1000


@pytest.mark.sanitized
def test_large_and_fragmented_messages_pass_both_ways(kernel):
    request = execute_request(f"text = '{'é' * 1_000_000}'\ndisplay({{'text/plain': text}}, raw=True)")
    text = json.dumps(request, ensure_ascii=False)
    with kernel.connect() as channels:
        channels.send([text[:10], "", text[10:500_000], text[500_000:]])
        [display] = [each for each in answers_to(channels, request) if each["msg_type"] == "display_data"]
        assert display["content"]["data"]["text/plain"] == "é" * 1_000_000


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("sent", "code"),
    [
        (frame_head(0x82, 1) + b"x", 1003),
        (frame_head(0x81, 1) + b"\xff", 1007),
        (frame_head(0x81, 1, masked=False) + b"x", 1002),
        (frame_head(0x80, 1) + b"x", 1002),
        (frame_head(0x01, 1) + b"{" + frame_head(0x80, 16 << 20) + b" ", 1009),
        (frame_head(0x81, 1 << 62) + b"{", 1009),
    ],
    ids=["binary", "not UTF-8", "unmasked", "no first fragment", "too large in all", "huge"],
)
def test_a_bad_frame_closes_only_its_socket(kernel, sent, code):
    # After such a frame the server cannot find the client's answer to its close, and would wait for it.
    with kernel.connect() as bystander, kernel.connect(close_timeout=0.01) as channels:
        channels.socket.sendall(sent)
        assert close_code(channels) == code
        assert run(bystander, "print(1)") == "1"


@pytest.mark.sanitized
@pytest.mark.one_server
def test_a_client_that_pings_without_reading_is_held_back(kernel):
    pings = (frame_head(0x89, 125) + bytes(125)) * 8192
    with kernel.client.with_headers(UPGRADE).begin("GET", f"{kernel.path}/channels") as connection:
        assert b" 101 " in connection.recv(4096)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
        connection.settimeout(0.5)
        with pytest.raises(TimeoutError):
            all(connection.sendall(pings) is None for _ in range(256))


@pytest.mark.sanitized
def test_interrupt_and_restart_keep_the_socket(server):
    with Kernel(jupyter_client(server)) as kernel, kernel.connect() as channels:
        before = kernel.model()
        cell = begin_cell(channels, f"kept = 1\n{UNTIL_GO}")
        wait_until(lambda: kernel.model()["execution_state"] == "busy", "it is busy")
        assert kernel.client.post(f"{kernel.path}/interrupt").status == 204
        assert shown(cell) == "KeyboardInterrupt"
        wait_until(lambda: kernel.model()["execution_state"] == "idle", "it is idle")
        assert kernel.model()["connections"] == 1
        assert kernel.model()["last_activity"] > before["last_activity"]

        assert run(channels, "kept = 1; open('file', 'w').close()") == ""
        assert kernel.client.post(f"{kernel.path}/restart").json()["id"] == kernel.id
        assert run(channels, "print(open('file').name); kept") == "file\nNameError"


@pytest.mark.sanitized
@pytest.mark.one_server
def test_a_pause_a_delete_and_a_revoked_key_close_the_socket(server, tenant):
    owner = tenant("notebook")
    kernel, other = (Kernel(jupyter_client(server, owner.key)) for _ in range(2))
    with kernel.connect() as channels:
        run(channels, "kept = 7")
        assert owner.control.post(f"/sandboxes/{kernel.sandbox_id}/pause").status == 204
        assert close_code(channels) == 1001
    with pytest.raises(InvalidStatus, match="409"):
        kernel.connect()
    [fork] = Sandbox.connect(kernel.sandbox_id, **owner.sdk_options).fork()
    with open_websocket(kernel.client, f"/api/kernels/{fork.sandbox_id}/channels") as channels:
        assert run(channels, "print(kept)") == "7"

    with kernel.connect() as channels, other.connect() as other_channels:
        assert run(channels, "print(kept)") == "7"
        begin_cell(channels, UNTIL_GO)
        kernel.client.request("DELETE", kernel.path)
        assert close_code(channels) == 1001
        keys(server.state_dir, "revoke", "notebook")
        assert close_code(other_channels) == 1001


def test_a_cell_runs_though_its_client_leaves_at_once(server):
    with Kernel(jupyter_client(server)) as kernel:
        with kernel.connect() as channels:
            text = json.dumps(execute_request("open('ran', 'w').close()")).encode().ljust(1 << 16)
            channels.socket.sendall(frame_head(0x81, len(text)) + text)
        sandbox = Sandbox.connect(kernel.sandbox_id, **server.sdk_options)
        wait_until(lambda: sandbox.files.exists("ran"), "the cell has run")


def test_only_an_idle_kernel_ends(start_server):
    server = start_server("--kernel-idle-seconds", 3, "--pool-size", 1)
    client = jupyter_client(server)
    busy = Kernel(client)
    with busy.connect() as channels:
        begin_cell(channels, UNTIL_GO)
    silent = Kernel(client)
    with silent.connect():
        idle = Kernel(client)
        wait_until(lambda: not idle.exists(), "the idle kernel has ended")
        (ended,) = server.control.get("/hutch/v1/ended-sandboxes").json()
        assert ended["reason"] == "its timeout passed while its Jupyter kernel was idle"
        assert silent.exists()
        assert (busy.model()["execution_state"], busy.model()["connections"]) == ("busy", 0)
    client.post(f"{busy.path}/interrupt")
    wait_until(lambda: client.get("/api/kernels").json() == [], "the others have ended")


@pytest.mark.parametrize("mode", [(), REDUCED], ids=["usual", "reduced"])
def test_a_kernel_outlasts_its_server(site, mode):
    server = site.start("--drain-seconds", 0, *mode)
    kernel = Kernel(jupyter_client(server))
    with kernel.connect() as channels:
        run(channels, "kept = 7")
        begin_cell(channels, UNTIL_GO)
        server.replace()
        assert close_code(channels) == 1012
    wait_until(lambda: kernel.model()["execution_state"] == "busy", "the new server knows of the cell")

    with kernel.connect() as channels:
        server.crash()
        assert close_code(channels) is None
    with kernel.connect() as channels:
        queued = send_cell(channels, "print(kept)")
        Sandbox.connect(kernel.sandbox_id, **server.sdk_options).files.write("go", "")
        assert shown(queued) == "7"
        server.stop()
        assert close_code(channels) == 1012

    kernel.client = jupyter_client(site.start(*mode))
    assert [each["id"] for each in kernel.client.get("/api/kernels").json()] == [kernel.id]
    with kernel, kernel.connect() as channels:
        assert run(channels, "print(kept)").endswith("7")


def test_a_replaced_server_serves_its_sockets_until_they_close(start_server):
    server = start_server("--pool-size", 1)
    with Kernel(jupyter_client(server)) as kernel:
        with kernel.connect() as channels:
            server.replace()
            assert run(channels, "print(1)") == "1"
        wait_until(lambda: len(server.hutchd_pids()) == 1, "the old server has gone")


def test_a_token_in_a_url_reaches_no_log(start_server, tmp_path):
    server = start_server("--node", "n1", "--log-level", "debug", "--metrics-key", "scraper", "--pool-size", 1)
    scraper, key, wrong = Tenant(server, "scraper"), server.api_key, "e2b_" + "5a" * 24
    address = "{}:{}".format(*server.anonymous.address)
    said = []
    with running_proxy(tmp_path, {"n1": address}, key, log_level="debug") as proxy:
        client = proxy.anonymous
        path = "/api/kernels/" + client.post(f"/api/kernels?token={key}").json()["id"]
        with open_websocket(client, f"{path}/channels?token={key}") as channels:
            assert run(channels, "print(1)") == "1"
        said.append(server.control.get(f"/v2/sandboxes/{path.split('/')[-1].replace('-', '')}/logs").body)
        for token in wrong, scraper.key, key:
            for target in f"{path}/channels", f"{path}0", "/api/contents", "/api/kernelspecs/absent", "/api/%00":
                reply = client.get(f"{target}?token={token}")
                assert reply.status >= 400
                said.append(reply.body)
        with client.begin("GET", f"/api?token={key}", "Bad Header: x") as connection:
            said.append(connection.recv(4096))
        assert client.request("DELETE", f"{path}?token={key}").status == 204
        wait_until(lambda: f"DELETE {path}" in proxy.log() and "method=DELETE" in server.log(), "both have logged all")
    said.append(scraper.control.get("/hutch/v1/metrics").body)
    everything = b"".join(said).decode() + server.log() + proxy.log()
    assert [token for token in (key, wrong, scraper.key) if token[4:20] in everything] == []
