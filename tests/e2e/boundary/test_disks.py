"""The keeper, the two modes, and what a sandbox's own disk gives it."""

import os
import signal
from pathlib import Path

import pytest

from harness.accounts import needs_root
from harness.cells import outcomes, run, value_of
from harness.holdings import children_by_role, loop_devices_of
from harness.processes import status_field
from harness.restarts import connect, disks_of, policy_of
from harness.server import refused_start
from harness.variables import fork, not_carried
from harness.waiting import PATIENCE_SECONDS, wait_until

pytestmark = [needs_root, pytest.mark.boundary]


def test_a_sandbox_has_a_sparse_disk_of_ten_gigabytes_which_ends_with_it(start_server):
    server = start_server("--pool-size", 0)
    sandbox = server.create_sandbox()
    assert "Mode        full" in server.log()
    assert policy_of(server, sandbox)["mode"] == "full"
    assert round(value_of(sandbox, "shutil.disk_usage('.').free", setup="import shutil") / 2**30, 1) == 10

    wait_until(lambda: len(disks_of(server)) == 1, "the disk of the server's trial has gone")
    [status] = [disk.stat() for disk in disks_of(server)]
    assert (status.st_uid, status.st_mode & 0o777) == (0, 0o600)
    assert status.st_blocks * 512 < 2**20
    assert len(loop_devices_of(server)) >= 1

    sandbox.kill()
    wait_until(lambda: not disks_of(server) and not loop_devices_of(server), "the disk and its loop device have gone")


def test_the_reduced_mode_says_so_and_keeps_its_size(start_server):
    server = start_server("--mode", "reduced")
    sandbox = server.create_sandbox()
    assert "REDUCED, with no disks and no root: the server was started with --mode reduced" in server.log()
    policy = policy_of(server, sandbox)
    assert (policy["mode"], policy["limits"]["diskMB"]) == ("reduced", 2048)
    assert outcomes(sandbox, "write('/usr/x')", "write('/etc/x')", "write('/x')") == ["EROFS", "EROFS", "ok"]
    [keeper] = children_by_role(server)["keeper"]
    assert status_field(keeper, "Uid") != "0"


def test_a_host_without_loop_devices_gets_the_reduced_mode_unless_the_full_one_is_demanded(start_server, tmp_path):
    launcher = ["unshare", "--mount", "sh", "-c", 'mount --bind /dev/null /dev/loop-control && exec "$@"', "sh"]
    server = start_server(launcher=launcher)
    assert "REDUCED, with no disks and no root: find a free loop device" in server.log()
    assert value_of(server.create_sandbox(), "6 * 7") == 42
    said = refused_start(tmp_path / "state", "--mode", "full", launcher=launcher)
    assert "--mode full: find a free loop device" in said


def test_a_server_that_has_disks_never_starts_reduced(site):
    server = site.start()
    server.create_sandbox().files.write("kept", "yes")
    server.stop()
    assert "holds sandboxes' disks, which need the full mode" in refused_start(site.state_dir, "--mode", "reduced")


def test_a_disk_that_another_could_have_written_is_not_mounted(site):
    server = site.start("--pool-size", 0, "--frozen-seconds", 0)
    server.expect_error("only root can write")
    sandbox = server.create_sandbox()
    sandbox.files.write("kept", "yes")
    sandbox.pause()
    [disk] = disks_of(server)
    os.chown(disk, 12345, 0)
    refused = server.control.post(f"/sandboxes/{sandbox.sandbox_id}/connect", json={"timeout": 60})
    assert "must be a file that only root can write" in refused.json()["message"]
    os.chown(disk, 0, 0)
    assert connect(server, sandbox).files.read("kept") == "yes"


def test_links_left_where_mounts_go_do_not_lead_to_the_system_at_the_next_start(start_server, tmp_path):
    (tmp_path / "shared").write_text("the operator's")
    server = start_server(
        "--frozen-seconds", 0, "--mount", f"{tmp_path}:/data/in", "--mount", f"{tmp_path}:/var/run/in"
    )
    sandbox = server.create_sandbox()
    assert sandbox.files.read("/run/in/shared") == "the operator's"
    sandbox.commands.run(
        "mv /run /old-run && ln -s /.view /run && mv /data /old-data && ln -s /proc/sys /data && "
        "mv /opt /old-opt && mkdir /opt && ln -s /old-opt/venv /opt/venv && ln -s / /opt/hutch",
        user="root",
    )
    sandbox.pause()
    sandbox = connect(server, sandbox)
    assert sandbox.files.read("/data/in/shared") == "the operator's"
    assert value_of(sandbox, "os.listdir('/dev/shm'), sorted(os.listdir('/run'))") == ([], ["in", "shm"])
    assert value_of(sandbox, "os.readlink('/run.displaced-1'), os.readlink('/opt/hutch.displaced-1')") == (
        "/.view",
        "/",
    )


def test_a_full_disk_mounts_again_and_can_be_emptied(start_server):
    server = start_server("--disk-mb", 16, "--max-inodes", 200, "--frozen-seconds", 0)
    sandbox = server.create_sandbox()
    sandbox.commands.run("cat /dev/zero >large; for i in $(seq 300); do touch f$i; done; true")
    assert outcomes(sandbox, "write('more')") == ["ENOSPC"]
    sandbox.pause()
    sandbox = connect(server, sandbox)
    sandbox.commands.run("rm large f*")
    assert outcomes(sandbox, "write('more')") == ["ok"]


def test_files_are_not_memory(start_server):
    sandbox = start_server("--memory-mb", 64).create_sandbox()
    run(sandbox, "with open('large', 'wb') as file:\n    for _ in range(400): file.write(bytes(2**20))")
    assert sandbox.commands.run("wc -c <large").stdout == f"{400 * 2**20}\n"


def test_files_do_not_excuse_shared_memory(start_server):
    sandbox = start_server("--memory-mb", 64).create_sandbox()
    sandbox.commands.run("fallocate --length 1G large")
    cell = "import mmap; area = mmap.mmap(-1, 100 << 20)\nfor _ in range(100): area.write(bytes(2**20))"
    assert sandbox.run_code(cell).error.name == "MemoryError"


@pytest.mark.plain_only
def test_a_save_may_borrow_memory_but_is_stopped_short_of_the_hard_cap(start_server):
    sandbox = start_server("--memory-mb", 96).create_sandbox()
    run(
        sandbox,
        """
        class Hungry:
            def __init__(self, mb): self.mb = mb
            def __reduce__(self): return int, (len(b'x' * (self.mb << 20)) >> 20,)
        greedy, hungry = Hungry(270), Hungry(140)
        """,
    )
    with fork(sandbox) as copy:
        assert not_carried(copy) == {"greedy": "MemoryError.\n"}
        assert value_of(copy, "hungry") == 140


def test_each_start_has_a_boot_id_of_its_own(start_server):
    server = start_server("--frozen-seconds", 0)
    sandbox, path = server.create_sandbox(), "/proc/sys/kernel/random/boot_id"
    first = value_of(sandbox, f"read({path!r})")
    assert value_of(sandbox, f"read({path!r})") == first
    sandbox.pause()
    second = value_of(connect(server, sandbox), f"read({path!r})")
    assert len({first, second, Path(path).read_text()}) == 3
    assert len(first) == len(second) == len(Path(path).read_text())


def test_the_server_saves_its_sandboxes_and_fails_if_the_keeper_dies(site):
    server = site.start()
    server.expect_error("the keeper has died|wait for the keeper to mount")
    sandbox = server.create_sandbox()
    run(sandbox, "x = 42")
    os.kill(children_by_role(server)["keeper"][0], signal.SIGKILL)
    assert server.process.wait(PATIENCE_SECONDS) == 1
    server.kill()

    server.env_file.rename(server.state_dir / "env.stopped")  # That was the keeper's job.
    assert value_of(connect(site.start(), sandbox), "x") == 42
