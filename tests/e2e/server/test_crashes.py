"""A sandbox that has a disk keeps its files whatever dies, and is told what else it lost."""

import fcntl
import os
import signal
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from harness.accounts import needs_root
from harness.cells import run, value_of
from harness.holdings import loop_devices_of
from harness.restarts import (
    connect,
    database_of,
    disk_of,
    disks_of,
    info_of,
    kill_everything,
    log_of,
    processes_in,
    state_of,
)
from harness.waiting import wait_until

pytestmark = [needs_root, pytest.mark.sanitized]

LOST_ALL = "Its files are kept. Its variables, its other contexts and its running programs were lost."
LOST_LATER = "its variables and contexts are back where it was last paused or saved"
EXT4_IOC_SHUTDOWN, WITHOUT_FLUSHING = 0x8004587D, 2


def marked(sandbox, mark):
    run(sandbox, f"mark = {mark!r}; open('mark', 'w').write(mark)")
    return sandbox


def marks_and_notice(sandbox):
    execution = run(sandbox, "print(globals().get('mark'), open('mark').read(), end='')")
    return *"".join(execution.logs.stdout).split(), "".join(execution.logs.stderr)


def test_after_sigkill_of_everything_each_sandbox_comes_back_with_its_files(site):
    first = site.start()
    running = marked(first.create_sandbox(envs={"A": "é"}, metadata={"m": "1"}), "running")
    paused, resumed, killed = (marked(first.create_sandbox(), "saved") for _ in range(3))
    copy = first.create_sandbox(template=running.create_snapshot(name="s").snapshot_id, envs={"B": "2"})
    first.control.request("DELETE", "/templates/s")
    for sandbox in (paused, resumed):
        sandbox.pause()
    marked(connect(first, resumed, on_resume="reboot"), "later")
    killed.kill()
    running.update_network({"allow_internet_access": False})
    running.set_timeout(4000)
    before = [info_of(first, sandbox) for sandbox in (running, paused, resumed, copy)]
    kept = {disk_of(site, sandbox) for sandbox in (running, resumed, copy)}

    kill_everything(first)
    second = site.start("--pool-size", 0, listen=first.url.removeprefix("http://"))

    assert [info_of(second, sandbox) for sandbox in (running, paused, resumed, copy)] == before
    assert state_of(second, killed) is None
    wait_until(lambda: len(disks_of(second) - kept) == 1, "only the paused one's disk is there besides")
    # The clients' objects go on working.
    for sandbox in (running, copy):
        variable, file, notice = marks_and_notice(sandbox)
        assert (variable, file, LOST_ALL in notice) == ("None", "running", True)
        assert marks_and_notice(sandbox)[2] == ""
    assert running.commands.run("echo $A").stdout == "é\n"
    assert value_of(copy, "[os.environ[x] for x in ('A', 'B', 'E2B_SANDBOX_ID')]") == ["é", "2", copy.sandbox_id]
    variable, file, notice = marks_and_notice(resumed)
    assert (variable, file, LOST_LATER in notice) == ("saved", "later", True)
    variable, file, notice = marks_and_notice(connect(second, paused))
    assert (variable, file, "died" in notice) == ("saved", "saved", False)

    second.kill_sandboxes()
    wait_until(lambda: not disks_of(second) and not loop_devices_of(second), "no disk or loop device is left")


@pytest.mark.one_server
def test_a_sandbox_whose_init_dies_wakes_and_its_archive_leaves_the_newer_files_alone(server, sandbox):
    run(sandbox, "log = open('log', 'w'); log.write('buffered'); open('doomed', 'w').close(); mark = 'saved'")
    sandbox.pause()
    run(connect(server, sandbox), "import os; log.close(); open('log', 'w').write('new'); os.remove('doomed')")
    marked(sandbox, "later")
    server.expect_error(f"was lost, all but its files.*{sandbox.sandbox_id}")
    command = sandbox.commands.run("sleep 600", background=True)

    os.kill(processes_in(server, sandbox)[0], signal.SIGKILL)

    with pytest.raises(Exception, match="keeps its files"):
        command.wait()
    assert state_of(server, sandbox) == "running"
    variable, file, notice = marks_and_notice(sandbox)
    assert (variable, file, LOST_LATER in notice) == ("saved", "later", True)
    assert value_of(sandbox, "read('log'), os.path.exists('doomed')") == ("new", False)
    assert LOST_LATER in log_of(server, sandbox)


def test_a_deadline_that_passes_while_the_server_is_down_takes_nothing_that_was_saved(site):
    first = site.start()
    ending, once_paused = marked(first.create_sandbox(), "a"), marked(first.create_sandbox(), "b")
    pausing = marked(first.create_sandbox(lifecycle={"on_timeout": "pause", "auto_resume": True}), "c")
    once_paused.pause()
    connect(first, once_paused)
    doomed = disk_of(site, ending)
    first.kill()
    with database_of(site) as database:
        database.execute("UPDATE sandboxes SET ends_at = ?", [time.time()])

    second = site.start(listen=first.url.removeprefix("http://"))

    assert [state_of(second, sandbox) for sandbox in (ending, once_paused, pausing)] == [None, "paused", "paused"]
    assert marks_and_notice(connect(second, once_paused))[:2] == ("b", "b")
    assert marks_and_notice(pausing)[:2] == ("None", "c")
    assert pausing.get_info().end_at > datetime.now(UTC)
    wait_until(lambda: not doomed.exists(), "the disk of the one that ended is removed")


def test_only_cells_and_downloads_go_on_before_a_new_sandbox_is_in_the_store(site):
    first = site.start()
    first.expect_error("not in the store yet")
    with database_of(site) as database, ThreadPoolExecutor(3) as pool:
        database.execute("BEGIN EXCLUSIVE")
        sandbox = marked(first.create_sandbox(), "early")
        assert sandbox.files.read("mark") == "early"
        writes = [
            pool.submit(sandbox.files.write, "upload", "x"),
            pool.submit(sandbox.files.make_dir, "folder"),
            pool.submit(sandbox.commands.run, "touch made"),
        ]
        assert ["cannot be made to last" in str(write.exception()) for write in writes] == [True] * 3
    assert "is not in the store yet" in log_of(first, sandbox)

    sandbox.files.write("upload", "kept")
    first.kill()

    back = connect(site.start(), sandbox)
    assert [entry.name for entry in back.files.list(".") if entry.name[0] != "."] == ["mark", "upload"]


def test_a_sandbox_whose_first_row_was_not_committed_outlasts_a_crash_but_not_its_kill(site):
    first = site.start()
    first.expect_error("not in the store yet")
    with database_of(site) as database:
        database.execute("BEGIN EXCLUSIVE")
        long, short = (marked(first.create_sandbox(envs={"A": "é" * size}), "early") for size in (5000, 1))
        # Its answer waits for the row, which here means until the commit has failed.
        run(short, "import os\nwith open('mark') as f: os.fsync(f.fileno())")
        assert "is not in the store yet" in log_of(first, short)
        kill_everything(first)

    second = site.start()
    for sandbox, size in [(long, 5000), (short, 1)]:
        back = connect(second, sandbox)
        variable, file, notice = marks_and_notice(back)
        assert (variable, file, LOST_ALL in notice) == ("None", "early", True)
        assert value_of(back, "os.environ['A']") == "é" * size
    connect(second, long).kill()
    disk_of(site, second.create_sandbox())
    assert (site.state_dir / "data/first-rows").read_text().strip() == ""


def on_file_system(image, state_dir):
    """A launcher under which data/ is this image, for as long as the server's processes last."""
    data = state_dir / "data"
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    return ["unshare", "--mount", "sh", "-c", f'mount -o loop {image} {data} && chmod 700 {data} && exec "$@"', "sh"]


@pytest.mark.boundary
def test_after_a_power_cut_synced_files_and_answered_uploads_are_there(site, tmp_path):
    """The store's own file system stops dead, and drops whatever it had not written."""
    image, image_after = tmp_path / "before.ext4", tmp_path / "after.ext4"
    subprocess.run(["mkfs.ext4", "-q", "-E", "lazy_journal_init", image, "512M"], check=True, capture_output=True)
    first = site.start(launcher=on_file_system(image, site.state_dir))
    paused, running = marked(first.create_sandbox(), "paused"), first.create_sandbox()
    [fork] = paused.fork()
    paused.pause()
    fork.files.exists("mark")
    run(running, "import os\nwith open('synced', 'w') as f: f.write('synced'); f.flush(); os.fsync(f.fileno())")
    running.files.write("in/upload", "uploaded" * 100_000)
    run(running, "open('unsynced', 'w').write('at risk')")

    data = os.open(f"/proc/{first.process.pid}/root{site.state_dir}/data", os.O_RDONLY)
    fcntl.ioctl(data, EXT4_IOC_SHUTDOWN, struct.pack("I", WITHOUT_FLUSHING))
    os.close(data)
    subprocess.run(["cp", "--sparse=always", image, image_after], check=True)
    first.expect_error("")
    first.kill()
    second = site.start(launcher=on_file_system(image_after, site.state_dir))

    assert marks_and_notice(connect(second, paused))[:2] == ("paused", "paused")
    assert connect(second, fork).files.read("mark") == "paused"
    files = connect(second, running).files
    assert (files.read("synced"), files.read("in/upload")) == ("synced", "uploaded" * 100_000)
    assert not files.exists("unsynced") or files.read("unsynced") == "", "the cut lost nothing, and so proves nothing"
