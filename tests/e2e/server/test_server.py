"""hutchd as its operator meets it: starting, stopping and being killed."""

import re
import stat

import pytest

from harness.client import next_event
from harness.processes import ProcessSet, descendants, descriptors_besides_clients
from harness.server import refused_start
from harness.waiting import wait_until

BUSY_CELL = """
import signal, subprocess, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
subprocess.Popen(['sleep', '3600'], start_new_session=True)
print('started', flush=True)
time.sleep(3600)
"""


@pytest.mark.one_server
def test_the_env_file_is_private_and_its_key_suits_every_sdk(server):
    assert stat.S_IMODE(server.env_file.stat().st_mode) == 0o600
    assert re.fullmatch("e2b_[0-9a-f]{32,}", server.api_key)


@pytest.mark.one_server
def test_the_banner_gives_the_address_the_boundary_and_the_env_file(server):
    for fact in (server.url, "seccomp", str(server.env_file)):
        wait_until(lambda fact=fact: fact in server.log(), f"the banner mentions {fact}")


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_restart_keeps_the_state_directorys_key(server, start_server, ending):
    first = start_server()
    getattr(first, ending)()
    wait_until(lambda: not first.env_file.exists(), "the env file no longer says that a server is ready")

    second = start_server(state_dir=first.state_dir)

    assert second.api_key == first.api_key != server.api_key
    assert second.create_sandbox().run_code("1 + 1").text == "2"


@pytest.mark.parametrize("pool_size", [0, 1])
def test_creation_does_not_depend_on_the_pool(start_server, pool_size):
    server = start_server("--pool-size", pool_size)

    sandboxes = [server.create_sandbox(envs={"NUMBER": str(number)}) for number in range(3)]

    assert [sandbox.run_code("import os; os.environ['NUMBER']").text for sandbox in sandboxes] == ["0", "1", "2"]


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_no_process_outlives_the_server(start_server, ending):
    server = start_server()
    with server.interpreter(server.create_sandbox()).execute(BUSY_CELL) as events:
        next_event(events, "stdout")
        with ProcessSet(descendants(server.process.pid)) as processes:
            assert len(processes.alive()) >= 4, "expected the template, an init, a kernel and its child"

            getattr(server, ending)()

            wait_until(lambda: not processes.alive(), "every process has ended")


def test_killed_sandboxes_leave_no_process_or_descriptor(start_server):
    server = start_server("--pool-size", 0)
    pid = server.pid

    def use_a_sandbox():
        with server.create_sandbox() as sandbox:
            sandbox.files.write("note.txt", "hello")
            assert sandbox.files.read("note.txt") == "hello"
            assert sandbox.run_code("import subprocess; subprocess.Popen(['sleep', '3600'])").error is None

    server.wait_until_keys_are_open()
    idle_processes = len(descendants(pid))
    idle_descriptors = len(descriptors_besides_clients(pid))
    for _ in range(10):
        use_a_sandbox()

    wait_until(lambda: len(descendants(pid)) <= idle_processes, "the processes are gone")
    wait_until(lambda: len(descriptors_besides_clients(pid)) <= idle_descriptors, "the descriptors are closed")


@pytest.mark.parametrize(
    "options",
    [["--no-such-option"], ["--pool-size", "many"], ["--disk-mb", "-1"], ["--listen", "127.0.0.1:70000"]],
    ids=" ".join,
)
def test_a_bad_option_is_named(tmp_path, options):
    assert options[0] in refused_start(tmp_path, *options)


def test_a_port_in_use_is_reported(server, tmp_path):
    assert "in use" in refused_start(tmp_path, "--listen", server.url.removeprefix("http://"))
    assert not (tmp_path / "env").exists()


@pytest.mark.one_server
def test_a_second_server_leaves_a_state_directory_in_use_alone(server):
    before = server.env_file.read_text()

    assert str(server.state_dir) in refused_start(server.state_dir)

    assert server.env_file.read_text() == before
