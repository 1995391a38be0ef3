"""Readiness, the drain and the service manager's socket, as docs/monitoring.md gives them."""

import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness.cells import value_of
from harness.client import next_event, read_reply
from harness.holdings import children_by_role
from harness.paths import HUTCHD, ROOT
from harness.processes import ProcessSet, children, descendants, descriptors, named, status_field
from harness.restarts import connect, state_of
from harness.server import Server
from harness.waiting import PATIENCE_SECONDS, wait_until


def readiness(server):
    reply = server.anonymous.get("/hutch/v1/ready")
    answer = reply.json()
    if answer["status"] == "ready":
        assert reply.status == 200
    else:
        reply.assert_error(503)
    return answer["status"], answer["roomPercent"]


def drain(server):
    server.process.send_signal(signal.SIGUSR1)
    wait_until(lambda: readiness(server) == ("draining", 0), "the server drains")


def meminfo_mb(name):
    return int(re.search(rf"{name}: *(\d+)", Path("/proc/meminfo").read_text())[1]) // 1024


def test_the_version_is_the_projects():
    version = re.search(r"project\(hutch VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert subprocess.check_output([HUTCHD, "--version"], text=True, env={}) == f"hutchd {version}\n"


def test_room_falls_with_each_sandbox_and_a_paused_one_takes_none(start_server):
    server = start_server("--max-sandboxes", 7, "--min-free-mb", 0, "--pool-size", 0)
    status, room = readiness(server)
    assert status == "ready"
    assert 15 < room <= 100

    for _ in range(6):
        server.create_sandbox()
    assert readiness(server) == ("ready", 15)
    last = server.create_sandbox()
    assert readiness(server) == ("full", 0)
    last.pause()
    assert readiness(server) == ("ready", 15)


def test_a_host_that_is_short_of_memory_is_full(start_server):
    server = start_server("--min-free-mb", meminfo_mb("MemTotal") + 1, "--pool-size", 0)
    assert readiness(server) == ("full", 0)


def test_a_server_is_failing_while_its_template_cannot_start_or_its_keys_be_read(start_server, tmp_path):
    tmp_path.chmod(0o755)
    (flags := tmp_path / "flags").mkdir()
    (tmp_path / "start.py").write_text("import os\nassert not os.path.exists('/flags/broken')")
    (config := tmp_path / "hutchd.conf").write_text("[template base]\nstartup-script = start.py\nmount = flags:/flags")
    server = start_server("--config", config, "--pool-size", 0, "--max-sandboxes", 4)
    server.expect_error("the template 'code-interpreter-v1' failed|until the keys can be read")

    (flags / "broken").touch()
    [template] = children_by_role(server)["template"]
    os.kill(template, signal.SIGKILL)
    wait_until(lambda: readiness(server) == ("failing", 0), "the server is failing")
    assert server.anonymous.get("/health").status == 200
    (flags / "broken").unlink()
    wait_until(lambda: readiness(server)[0] == "ready", "it has recovered")

    keys = server.state_dir / "data/keys.json"
    aside = keys.rename(keys.with_name("aside"))
    assert readiness(server) == ("failing", 0)
    aside.rename(keys)
    assert readiness(server)[0] == "ready"


def test_a_drain_refuses_only_new_sandboxes_and_ends_with_the_last_answer(site):
    server = site.start()
    retried = server.control.with_headers({"Idempotency-Key": "once"})
    first_id = retried.post("/sandboxes", json={"timeout": 600}).json()["sandboxID"]
    sandbox, paused = server.create_sandbox(), server.create_sandbox()
    snapshot = server.control.post(f"/sandboxes/{sandbox.sandbox_id}/snapshots", json={}).json()["snapshotID"]
    paused.run_code("x = 7")
    paused.pause()

    def call_tool(**arguments):
        params = {"name": "run_code", "arguments": {"code": "1", **arguments}}
        return server.control.post("/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})

    drain(server)

    for refused in (
        server.control.post("/sandboxes", json={}),
        server.control.post("/v2/sandboxes", json={"templateID": snapshot}),
        server.control.post(f"/sandboxes/{sandbox.sandbox_id}/fork", json={}),
        call_tool(),
    ):
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        assert b"draining" in refused.body
    assert server.anonymous.get("/health").status == 200
    assert retried.post("/sandboxes", json={"timeout": 600}).json()["sandboxID"] == first_id
    assert not call_tool(sandbox_id=sandbox.sandbox_id).json()["result"]["isError"]
    assert value_of(connect(server, paused), "x") == 7

    with server.control.begin("GET", "/templates", "Content-Length: 2") as slow:
        paused.pause()
        sandbox.kill()
        assert server.control.request("DELETE", f"/sandboxes/{first_id}").status == 204
        assert readiness(server) == ("draining", 0)
        slow.sendall(b"{}")
        assert read_reply(slow).status == 200
    assert server.process.wait(PATIENCE_SECONDS) == 0
    assert state_of(site.start(), paused) == "paused"


@pytest.mark.parametrize("ended_by", ["--drain-seconds", "SIGTERM"])
def test_a_drain_that_is_cut_short_saves_what_still_runs(site, ended_by):
    server = site.start("--drain-seconds", 0 if ended_by == "--drain-seconds" else 3600)
    sandbox = server.create_sandbox()
    sandbox.run_code("x = 7")
    with server.interpreter(sandbox).execute("import time; print(flush=True); time.sleep(600)") as events:
        next_event(events, "stdout")
        if ended_by == "SIGTERM":
            drain(server)
            server.process.terminate()
        else:
            server.process.send_signal(signal.SIGUSR1)
        assert server.process.wait(PATIENCE_SECONDS) == 0

    assert value_of(connect(site.start(), sandbox), "x") == 7


def test_a_drain_may_be_asked_for_at_any_moment_of_the_start(tmp_path):
    def is_held():
        return int(status_field(server.process.pid, "SigBlk"), 16) >> (signal.SIGUSR1 - 1) & 1

    def has_exited_after_another():
        server.process.send_signal(signal.SIGUSR1)
        return server.process.poll() is not None

    server = Server(tmp_path, preload=False)
    try:
        wait_until(is_held, "the program has begun")
        wait_until(has_exited_after_another, "it has drained")
    finally:
        server.stop()
    assert "draining" in server.log()
    assert not server.env_file.exists()


def test_helpers_outlive_the_signal_and_users_code_can_still_use_it(start_server):
    server = start_server("--pool-size", 0)
    sandbox = server.create_sandbox()
    wait_until(lambda: len(children(server.pid)) == 3, "only egress, the template and this sandbox's init are left")
    (keeper,) = named(children(server.process.pid), "hutch-keeper")
    helpers = [keeper, *children(server.pid)]
    with ProcessSet(helpers) as processes:
        for pid in helpers:
            os.kill(pid, signal.SIGUSR1)

        assert value_of(server.create_sandbox(), "list(signal.pthread_sigmask(0, []))", "import signal") == []
        assert sandbox.commands.run("sh -c 'kill -USR1 $$'; echo $?").stdout == f"{128 + signal.SIGUSR1}\n"
        assert processes.alive() == helpers
        server.stop()


@pytest.mark.parametrize("kind", ["path", "abstract"])
def test_the_service_manager_hears_each_stage_and_no_other_process_has_its_socket(start_server, tmp_path_factory, kind):
    def sockets_of(pid):
        return {target.strip("socket:[]") for target in descriptors(pid) if target.startswith("socket:")}

    # Only the user who starts the server can enter that folder.
    path = str(tmp_path_factory.mktemp("n") / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(path if kind == "path" else f"\0{path}")
        manager.settimeout(PATIENCE_SECONDS)
        server = start_server("--pool-size", 0, environ={"NOTIFY_SOCKET": path if kind == "path" else f"@{path}"})
        assert manager.recv(999).decode() == f"READY=1\nSTATUS=Serving at {server.url}"

        sandbox = server.create_sandbox()
        assert "notify" not in value_of(sandbox, "(str(os.environ) + read('/proc/self/environ')).lower()")
        if os.geteuid() == 0:  # nobody else may look into these processes
            rows = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
            datagrams = {row[6] for row in rows if row[4] == "0002"}
            assert len(datagrams & sockets_of(server.process.pid)) == 1
            assert [pid for pid in descendants(server.process.pid) if datagrams & sockets_of(pid)] == []

        drain(server)
        assert manager.recv(999).startswith(b"STATUS=Draining")
        sandbox.kill()
        assert manager.recv(999).startswith(b"STOPPING=1\n")
        assert server.process.wait(PATIENCE_SECONDS) == 0
