"""A new hutchd takes over the running sandboxes, on SIGUSR2 or after a crash."""

import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import PtySize

from harness.accounts import limited_memory, needs_root
from harness.boundary import bounded_server, ways
from harness.cells import run, value_of
from harness.holdings import children_by_role, idle_holdings_of, wait_for_holdings
from harness.keys import Tenant
from harness.mcp_client import over_http, spin_until
from harness.network import tcp_server
from harness.paths import HUTCHD
from harness.processes import ProcessSet, descendants, named
from harness.restarts import REDUCED, connect, info_of, log_of, policy_of, state_of
from harness.server import running_server
from harness.waiting import PATIENCE_SECONDS, wait_until

pytestmark = pytest.mark.sanitized

each_way = pytest.mark.parametrize("way", ["replace", "crash"])
each_mode = pytest.mark.parametrize("mode", [(), REDUCED], ids=["usual", "reduced"])
# No archive could carry these two.
LIVE_STATE = """
import subprocess
numbers = (number for number in range(10))
child = subprocess.Popen(['sleep', '3600'])
"""


def is_alive(sandbox, expected_number=0):
    return value_of(sandbox, "next(numbers), child.poll()") == (expected_number, None)


def echo(connection):
    while data := connection.recv(99):
        connection.sendall(data)


def replace_file(path, content):
    """As a package manager does."""
    draft = path.with_name("draft")
    draft.write_bytes(content)
    draft.chmod(0o755)
    draft.rename(path)


@pytest.fixture
def installed(tmp_path):
    """A copy of hutchd, in a prefix whose programs the test may change."""
    (tmp_path / "bin").mkdir()
    source = HUTCHD.parents[1] / "lib/hutch"
    shutil.copytree(source, tmp_path / "lib/hutch", ignore=shutil.ignore_patterns("runtime*"))
    (tmp_path / "lib/hutch/runtime").symlink_to((source / "runtime").resolve())
    shutil.copy(HUTCHD, tmp_path / "bin")
    return tmp_path / "bin/hutchd"


@each_way
@each_mode
def test_sandboxes_go_on_with_their_processes_deadlines_and_rules(start_server, way, mode):
    with tcp_server(echo) as origin:
        services = [f"--service={name}.test:5000={origin.address}" for name in ("allowed", "denied")]
        server = start_server("--pool-size", 0, *services, *mode)
        holdings = idle_holdings_of(server)
        running, paused, killed, brief = (server.create_sandbox(metadata={"a": "b"}) for _ in range(4))
        for sandbox in (running, paused):
            run(sandbox, LIVE_STATE)
        running.update_network({"allow_out": ["allowed.test:5000"], "deny_out": ["0.0.0.0/0"]})
        running.set_timeout(1234)
        terminal = running.pty.create(PtySize(24, 80))
        terminal.disconnect()
        paused.pause()
        killed.kill()
        before = [info_of(server, sandbox) for sandbox in (running, paused)]
        brief.set_timeout(3)

        for _ in range(2):
            getattr(server, way)()

        assert [info_of(server, sandbox) for sandbox in (running, paused)] == before
        assert state_of(server, killed) is None
        assert is_alive(running)
        assert is_alive(connect(server, paused))
        running.pty.send_stdin(terminal.pid, b"touch typed\n")
        wait_until(lambda: running.files.exists("typed"), "the terminal has run the command")
        dial = "outcome(lambda: socket.create_connection(('%s.test', 5000)).close()) == 'ok'"
        assert value_of(running, dial % "allowed")
        assert running.run_code("socket.gethostbyname('denied.test')").error.name == "gaierror"
        running.pause()
        assert is_alive(connect(server, running), 1)
        wait_until(lambda: state_of(server, brief) is None, "its timeout has ended it")

        server.create_sandbox()
        server.kill_sandboxes()
        wait_for_holdings(server, holdings)


@ways()
def test_every_way_of_running_the_server_can_replace_it(bounded):
    with bounded_server(bounded.way) as server:
        sandbox = server.create_sandbox()
        run(sandbox, LIVE_STATE)

        server.replace()
        server.crash()

        assert is_alive(sandbox)
        other = server.create_sandbox()
        policies = [policy_of(server, each) for each in (sandbox, other)]
        assert policies[0]["hostUidIsShared"] or policies[0]["hostUid"] != policies[1]["hostUid"]
        with ProcessSet(descendants(server.process.pid)) as processes:
            server.kill()
            wait_until(lambda: not processes.alive(), "every process has ended with the supervisor")


def test_open_streams_and_connections_outlast_a_replacement(start_server):
    with tcp_server(echo) as origin, ThreadPoolExecutor() as pool:
        server = start_server("--pool-size", 1, f"--service=echo.test:5000={origin.address}")
        sandbox = server.create_sandbox()
        run(
            sandbox,
            """
            import os, socket, time
            talk = socket.create_connection(('echo.test', 5000))
            def answer(connection):
                connection.sendall(b'x')
                return connection.recv(1)
            answer(talk)
            """,
        )
        code = "open('begun', 'w')\nwhile not os.path.exists('go'): time.sleep(0.01)\nanswer(talk)"
        cell = pool.submit(sandbox.run_code, code)
        command = sandbox.commands.run("until [ -e go ]; do sleep 0.01; done; echo done", background=True)
        kept_alive = http.client.HTTPConnection(*server.anonymous.address)
        kept_alive.request("GET", "/health")
        kept_alive.getresponse().read()
        wait_until(lambda: sandbox.files.exists("begun"), "the cell runs")

        for _ in range(2):
            assert server.reload().returncode == 0

        kept_alive.request("GET", "/v2/sandboxes", headers=server.control.headers)
        assert len(json.load(kept_alive.getresponse())) == 1
        kept_alive.close()
        sandbox.files.write("go", "")
        assert (cell.result().text, command.wait().stdout) == ("b'x'", "done\n")
        assert log_of(server, sandbox).count("went on through a replacement") == 2
        assert "started" in log_of(server, sandbox)

        # The first egress still relays that connection, and must not outlast the rules that allowed it.
        sandbox.update_network({"deny_out": ["0.0.0.0/0"]})
        wait_until(lambda: len(server.hutchd_pids()) == 1, "the replaced servers have gone")
        assert sandbox.run_code("assert answer(talk)").error


def test_a_connection_whose_stream_ends_while_no_server_serves_waits_for_the_next(start_server, tmp_path):
    config = tmp_path / "hutchd.conf"
    config.write_text("")
    server = start_server("--config", config, "--pool-size", 0)
    sandbox = server.create_sandbox()
    code = "import subprocess; subprocess.run(['sleep', '3600'])"
    with contextlib.closing(http.client.HTTPConnection(*server.anonymous.address, PATIENCE_SECONDS)) as connection:
        connection.request("POST", "/execute", json.dumps({"code": code}), server.interpreter(sandbox).headers)
        stream = connection.getresponse()
        wait_until(lambda: named(descendants(server.process.pid), "sleep"), "the cell waits")
        server.replace()
        config.write_text("colour = blue\n")
        server.expect_error("the server has died|could not be started again")
        os.kill(server.pid, signal.SIGKILL)
        wait_until(lambda: "could not be started again" in server.log(), "an attempt has failed")

        os.kill(*named(descendants(server.process.pid), "sleep"), signal.SIGKILL)
        assert b"end_of_execution" in stream.read()
        wait_until(lambda: not server.hutchd_pids(), "the replaced server has gone")
        connection.request("GET", "/v2/sandboxes", headers=server.control.headers)
        config.write_text("")

        assert len(json.load(connection.getresponse())) == 1


def test_an_mcp_call_that_the_old_server_relays_still_extends_its_sandbox(start_server):
    server = start_server("--pool-size", 0)
    sandbox = server.create_sandbox(timeout=600)
    with over_http(server, sandbox=sandbox) as agent:
        call = agent.start("run_code", code=spin_until("go"))
        wait_until(lambda: sandbox.files.exists("started"), "the cell runs")
        server.replace()
        before = info_of(server, sandbox)["endAt"]

        sandbox.files.write("go", "")

        assert not call.result(PATIENCE_SECONDS).is_error
        wait_until(lambda: info_of(server, sandbox)["endAt"] > before, "the new server has moved the deadline")


def test_an_address_that_a_program_remembers_still_leads_to_its_host(start_server):
    with tcp_server(echo) as origin:
        server = start_server("--pool-size", 0, f"--service=echo.test:5000={origin.address}")
        sandbox = server.create_sandbox()
        run(sandbox, "import socket; address = socket.gethostbyname('echo.test')")

        server.replace()

        code = "with socket.create_connection((address, 5000)) as it: it.sendall(b'x'); assert it.recv(1) == b'x'"
        wait_until(lambda: not sandbox.run_code(code).error, "the new egress knows the address")


def test_a_sandbox_keeps_its_network_if_new_settings_name_ports_that_it_cannot_open(start_server, tmp_path):
    with tcp_server(echo) as origin:

        def offer(ports):
            config.write_text("".join(f"service = echo.test:{port}={origin.address}\n" for port in ports))

        config = tmp_path / "hutchd.conf"
        offer([5000])
        server = start_server("--config", config, "--pool-size", 0)
        sandbox = server.create_sandbox()
        run(sandbox, "import socket; own = socket.create_server(('', 5001))")

        offer(range(5000, 5007))
        server.replace()

        assert re.findall(r"port (\d+) does not lead out", log_of(server, sandbox)) == ["5001", "5006"]
        for port in (5000, 5005):
            run(sandbox, f"it = socket.create_connection(('echo.test', {port})); it.send(b'x'); assert it.recv(1)")
        sandbox.update_network({"deny_out": ["0.0.0.0/0"]})
        assert sandbox.run_code("socket.gethostbyname('echo.test')").error.name == "gaierror"


def test_new_settings_and_keys_hold_for_new_sandboxes_and_the_doctor_lists_the_old(start_server, tmp_path):
    config = tmp_path / "hutchd.conf"
    config.write_text("memory-mb = 300\n")
    server = start_server("--config", config, "--pool-size", 2)
    old, tenant = server.create_sandbox(), Tenant(server, "alice")
    server.replace()
    assert policy_of(server, old)["outdated"] is False

    config.write_text("memory-mb = 400\n")
    server.replace()

    new = server.create_sandbox()
    assert [info_of(server, sandbox)["memoryMB"] for sandbox in (old, new)] == [300, 400]
    assert [policy_of(server, sandbox)["outdated"] for sandbox in (old, new)] == [True, False]
    assert tenant.control.get("/v2/sandboxes").json() == []
    small = ["--no-usual-preload", "--memory-mb", "256", "--disk-mb", "16", "--max-inodes", "500", "--max-pids", "32"]
    doctor = [HUTCHD, "doctor", "--json", *small, "--state-dir", server.state_dir]
    report = subprocess.run(doctor, capture_output=True, timeout=3 * PATIENCE_SECONDS)
    assert json.loads(report.stdout)["outdated"] == [old.sandbox_id]
    old.kill()
    wait_until(lambda: not (server.state_dir / "data/outdated").exists(), "none is listed")


def test_a_change_of_any_setting_that_a_sandbox_starts_with_outdates_it(start_server, tmp_path):
    config = tmp_path / "hutchd.conf"
    config.write_text("")
    server = start_server("--config", config, "--pool-size", 0)
    sandbox = server.create_sandbox()

    for text in ("[template base]\nenv = A=b", "[template base]\npreload = csv", "disk-mb = 500", ""):
        config.write_text(text + "\n")
        server.replace()
        assert policy_of(server, sandbox)["outdated"] is bool(text), text


def test_a_lower_limit_counts_the_sandboxes_that_were_taken_over(start_server, tmp_path):
    config = tmp_path / "hutchd.conf"
    config.write_text("")
    server = start_server("--config", config, "--pool-size", 0)
    running, *paused = (server.create_sandbox() for _ in range(3))
    for sandbox in paused:
        sandbox.pause()

    config.write_text("max-sandboxes = 2\n")
    server.replace()
    server.create_sandbox()  # Both paused ones must give way.

    config.write_text("max-sandboxes = 1\n")
    server.replace()
    assert server.anonymous.get("/hutch/v1/ready").json()["status"] == "full"
    assert running.run_code("1").text == "1"


@needs_root
@pytest.mark.plain_only
def test_memory_that_sandboxes_hold_still_counts_against_the_room(tmp_path):
    options = ["--pool-size", 0, "--min-free-mb", 1]
    with limited_memory(800) as launcher, running_server(tmp_path, options, launcher=launcher, preload=False) as server:
        run(server.create_sandbox(), "held = b'x' * 200 * 2**20")

        server.crash()

        assert server.anonymous.get("/hutch/v1/ready").json()["roomPercent"] < 80
        server.kill_sandboxes()


def test_the_old_server_goes_on_and_says_why_if_the_new_one_cannot(installed, tmp_path):
    config, program = tmp_path / "hutchd.conf", installed.read_bytes()
    good = "pool-size = 1\n[template extra]\npool-size = 0\n"
    config.write_text(good)
    with running_server(tmp_path, ["--config", config], program=installed, preload=False) as server:
        sandbox, first = server.create_sandbox(template="extra"), server.pid
        run(sandbox, LIVE_STATE)

        def is_refused(cause):
            server.expect_error("the server was not replaced")
            result = subprocess.run([HUTCHD, "reload", "--state-dir", server.state_dir], capture_output=True, text=True)
            assert (result.returncode, cause in result.stderr, cause in server.log()) == (1, True, True), result.stderr
            assert server.hutchd_pids() == [first]
            assert server.create_sandbox().run_code("1 + 1").text == "2"

        for text, cause in [
            ("colour = blue\n" + good, "colour"),
            ("node = other\n" + good, "a change of --node needs a stop and start"),
            ("max-sandboxes = 4000\n" + good, "to claim more uids"),
            ("default-template = broken\n[template broken]\npreload = absent\n" + good.partition("\n")[2], "absent"),
            ("pool-size = 1\n", "runs on the template 'extra', which the settings no longer have"),
        ]:
            config.write_text(text)
            is_refused(cause)
        config.write_text(good)
        for content, cause in [
            (program.replace(b"hutch-handover-", b"hutch-HANDOVER-"), "cannot speak to the running sandboxes"),
            (b"#!/bin/sh\nexit 7\n", "it ended with status 7"),
            (b"damaged", "Exec format error"),
        ]:
            replace_file(installed, content)
            is_refused(cause)

        replace_file(installed, program)
        for name in ("hutch-keeper", "kernel/hutch-template"):
            path = tmp_path / "lib/hutch" / name
            replace_file(path, path.read_bytes() + b"newer")
        assert server.reload().returncode == 0
        assert is_alive(sandbox)
        assert policy_of(server, sandbox)["outdated"]
        assert "the old one runs until the server is stopped and started" in server.log()


def test_sandboxes_outlast_a_crash_while_the_default_template_is_broken(start_server, tmp_path):
    config = tmp_path / "hutchd.conf"
    config.write_text("")
    server = start_server("--config", config, "--pool-size", 0)
    sandbox = server.create_sandbox()
    run(sandbox, LIVE_STATE)

    config.write_text(f"[template base]\nstartup-script = {tmp_path}/absent.py\n")
    server.expect_error("failed: startup-script")
    server.crash()

    assert is_alive(sandbox)
    assert "startup-script" in server.control.post("/sandboxes", json={}).json()["message"]
    config.write_text("")
    server.replace()
    assert server.create_sandbox().run_code("1").text == "1"


@pytest.mark.plain_only
def test_a_template_that_is_killed_as_it_starts_leaves_no_process(start_server, tmp_path):
    config, script = tmp_path / "hutchd.conf", tmp_path / "start.py"
    config.write_text("")
    server = start_server("--config", config, "--pool-size", 0)
    server.create_sandbox().kill()  # It serves, and the supervisor knows that.
    # This holds up the copy of the template that rehearses cells.
    script.write_text(
        "import os, pathlib, time\n"
        "def stall():\n"
        "    pathlib.Path('/proc/self/comm').write_text('stalled')\n"
        "    time.sleep(3600)\n"
        "os.register_at_fork(after_in_child=stall)\n"
    )
    config.write_text(f"[template base]\nstartup-script = {script}\n")
    server.crash()
    wait_until(lambda: named(descendants(server.process.pid), "stalled"), "the copy has stalled")

    with ProcessSet(descendants(server.process.pid)) as processes:
        server.stop()
        wait_until(lambda: not processes.alive(), "the copy has ended with its template")


def test_a_second_signal_ends_the_attempts_to_restart_the_server(start_server, tmp_path):
    config = tmp_path / "hutchd.conf"
    config.write_text("")
    server = start_server("--config", config, "--pool-size", 0)
    server.create_sandbox()  # It serves, and the supervisor knows that.
    config.write_text("colour = blue\n")
    os.kill(server.pid, signal.SIGKILL)
    wait_until(lambda: "could not be started again" in server.log(), "an attempt has failed")

    server.process.send_signal(signal.SIGINT)
    server.process.send_signal(signal.SIGTERM)

    assert server.process.wait(PATIENCE_SECONDS) == 1
    server.expect_error("the server has died|could not be started again|a second signal came")
    server.kill()
    assert "a second signal came" in server.log()


def test_reload_says_so_if_no_server_runs(tmp_path):
    result = subprocess.run([HUTCHD, "reload", "--state-dir", tmp_path], capture_output=True, text=True)
    assert (result.returncode, "no server that can be replaced" in result.stderr) == (1, True)


@each_way
def test_a_stop_saves_what_an_earlier_server_started(site, way):
    first = site.start()
    sandbox = first.create_sandbox()
    run(sandbox, "kept = 7")
    if way == "crash":
        first.expect_error("the server has died")
        os.kill(first.pid, signal.SIGKILL)
    else:
        first.replace()
    first.stop()

    assert connect(site.start(), sandbox).run_code("kept").text == "7"


def test_a_stop_ends_a_replacement_that_has_begun(start_server):
    server = start_server("--pool-size", 0)
    template = children_by_role(server)["template"]
    server.process.send_signal(signal.SIGUSR2)
    wait_until(lambda: "replacing the server" in server.log(), "it has begun")
    server.expect_error("the server was not replaced: it is stopping")
    with ProcessSet([*template, *server.hutchd_pids()]) as processes:
        server.stop()
        assert not processes.alive()
