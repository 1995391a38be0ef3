"""Ports while the server is replaced, crashes, drains, restarts or is crowded."""

import contextlib
import signal
import socket

from harness.client import read_reply
from harness.ports import PUBLIC, RECITER, by_name, headers_seen, open_websocket, reciting, start_app
from harness.restarts import connect
from harness.waiting import PATIENCE_SECONDS, wait_until

MASKED = PUBLIC | {"mask_request_host": "inside"}


def echoes(peer):
    peer.send("hello")
    return peer.recv(PATIENCE_SECONDS) == "hello"


def test_ports_and_their_settings_outlast_the_server(site):
    server = site.start("--domain", "localhost")
    sandbox = start_app(server.create_sandbox(network=MASKED))

    with open_websocket(by_name(server, sandbox)) as peer:
        peer.recv(PATIENCE_SECONDS)
        server.replace()
        assert echoes(peer)
        assert headers_seen(by_name(server, sandbox).get("/"))["host"] == "inside"
    wait_until(lambda: len(server.hutchd_pids()) == 1, "the old server has left with its last connection")

    with open_websocket(by_name(server, sandbox)) as peer:
        server.crash()
        wait_until(lambda: peer.close_code, "the crash has closed the WebSocket")
    assert headers_seen(by_name(server, sandbox).get("/"))["host"] == "inside"

    with open_websocket(by_name(server, sandbox)):
        server.stop()
    server = site.start("--domain", "localhost")
    by_name(server, sandbox).get("/").assert_error(502, "not open")  # A stop keeps no running program.
    sandbox = start_app(connect(server, sandbox))
    assert headers_seen(by_name(server, sandbox).get("/"))["host"] == "inside"


def test_an_open_connection_holds_up_neither_a_replacement_nor_a_drain(site):
    server = site.start("--domain", "localhost", "--drain-seconds", 1)
    sandbox = start_app(server.create_sandbox(network=PUBLIC))

    with open_websocket(by_name(server, sandbox)) as peer:
        server.replace()
        wait_until(lambda: peer.close_code, "the old server has run out of time")
    with open_websocket(by_name(server, sandbox)):
        server.process.send_signal(signal.SIGUSR1)
        assert server.process.wait(PATIENCE_SECONDS) == 0


def fill(cleanup, client):
    """Opens connections until one is refused. Returns how many there are, and the refusal."""
    for count in range(1000):
        target = reciting("", "/hold")
        connection = cleanup.enter_context(client.begin("POST", target, "Content-Length: 1", "Expect: 100-continue"))
        if not connection.recv(100, socket.MSG_PEEK).startswith(b"HTTP/1.1 100"):
            return count, read_reply(connection)
    raise AssertionError("none was refused")


def test_strangers_on_public_ports_leave_room_for_the_api(start_server):
    # Connections get half of the open files, clients four fifths of those, and ports half again.
    server = start_server("--domain", "localhost", "--pool-size", 0, launcher=["prlimit", "--nofile=1500"])
    first, second = (start_app(server.create_sandbox(network=PUBLIC)) for _ in range(2))

    with contextlib.ExitStack() as cleanup:
        count, refusal = fill(cleanup, by_name(server, first, RECITER))
        assert count == 256
        refusal.assert_error(429, "256 connections to its ports")
        count, refusal = fill(cleanup, by_name(server, second, RECITER))
        assert count == 300 - 256
        refusal.assert_error(429, "300 connections to ports")

        assert first.run_code("6 * 7").text == "42"
        assert first.commands.run("echo hi").stdout == "hi\n"
    wait_until(lambda: by_name(server, first).get("/").status == 200, "there is room again")


def test_strangers_idle_connections_give_way_before_a_clients(start_server):
    server = start_server("--domain", "localhost", "--pool-size", 0, launcher=["prlimit", "--nofile=1500"])
    stranger = by_name(server, start_app(server.create_sandbox(network=PUBLIC)), RECITER)
    ask = f"GET /v2/sandboxes HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {server.api_key}\r\n\r\n".encode()

    with contextlib.ExitStack() as cleanup:
        kept = cleanup.enter_context(server.control.connect())
        kept.sendall(ask)
        assert read_reply(kept).status == 200
        for _ in range(610):  # Clients may keep 600.
            connection = stranger.begin("GET", reciting("HTTP/1.1 500 Mine\r\nContent-Length: 0\r\n\r\n"))
            assert read_reply(cleanup.enter_context(connection)).status == 500

        assert "request failed" not in server.log()  # Such a 500 is not the server's own.
        kept.sendall(ask)
        assert read_reply(kept).status == 200
