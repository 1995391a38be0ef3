"""Sandboxes' disks are sparse, so the host's can run out beneath them."""

import contextlib
import os
import subprocess

import pytest

from harness.accounts import needs_root
from harness.cells import run, value_of
from harness.restarts import connect, log_of
from harness.volumes import create_volume, point_content_at
from harness.waiting import wait_until

pytestmark = [needs_root, pytest.mark.boundary]

MB = 2**20
HOST_DISK_MB = 4096
FILL = """
import hashlib, os
digest, accepted, failure = hashlib.sha256(), 0, None
with open("large", "wb", buffering=0) as file:
    try:
        while accepted < 2**30:
            piece = os.urandom(2**20)
            count = file.write(piece)
            digest.update(piece[:count])
            accepted += count
    except OSError as error:
        failure = os.strerror(error.errno)
    os.fsync(file.fileno())
digest = digest.hexdigest()
"""


@contextlib.contextmanager
def crowded_disk(folder):
    """A file system with about 64 MB to spare above the server's reserve. Its `filler` takes the rest."""
    file, top = folder / "host.ext4", folder / "host"
    top.mkdir()
    subprocess.run(["/sbin/mkfs.ext4", "-q", "-m0", "-Elazy_journal_init", file, f"{HOST_DISK_MB}M"], check=True)
    subprocess.run(["mount", "-o", "loop,noinit_itable", file, top], check=True)
    try:
        disk = os.statvfs(top)
        with (top / "filler").open("wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, (disk.f_bavail - disk.f_blocks // 8) * disk.f_frsize - 64 * MB)
        yield top
    finally:
        subprocess.run(["umount", "--lazy", top], check=True)
        file.unlink()


@pytest.fixture
def host_disk(tmp_path):
    with crowded_disk(tmp_path) as top:
        yield top


def test_the_writer_is_stopped_and_nothing_that_was_accepted_is_lost(host_disk, start_server):
    server = start_server("--pool-size", 0, "--frozen-seconds", 0, state_dir=host_disk / "state")
    writer, neighbour = server.create_sandbox(), server.create_sandbox()

    filled = writer.run_code(FILL)
    assert filled.error is None
    assert "The server's own disk is short" in "".join(filled.logs.stderr)
    assert value_of(writer, "failure") == "No space left on device"
    assert 32 * MB < value_of(writer, "accepted") < 400 * MB
    assert "the server's own disk is short" in log_of(server, writer)
    with pytest.raises(Exception, match="The server's own disk is short"):
        writer.files.write("more", "x" * MB)

    refused = server.control.post("/v2/sandboxes", json={})
    assert refused.status == 507
    assert "the server's disk is short" in refused.json()["message"]
    neighbour.files.write("small", "still works")
    assert neighbour.run_code("print(open('small').read())").logs.stdout == ["still works\n"]

    # Read back from the host's disk, not from the cache.
    writer.pause()
    writer = connect(server, writer)
    assert value_of(writer, "os.path.getsize('large') == accepted")
    assert value_of(writer, "hashlib.file_digest(open('large', 'rb'), 'sha256').hexdigest() == digest")


def test_the_room_comes_back_by_itself(host_disk, start_server):
    server = start_server("--pool-size", 0, state_dir=host_disk / "state")
    writer = server.create_sandbox()
    writer.run_code(FILL)
    assert value_of(writer, "failure") == "No space left on device"

    (host_disk / "filler").unlink()
    wait_until(lambda: not writer.run_code("pass").logs.stderr, "the sandbox has room again")
    run(writer, "open('more', 'wb').write(bytes(50 * 2**20))")
    assert value_of(server.create_sandbox(), "6 * 7") == 42


def test_a_volume_is_stopped_too_and_can_be_emptied_from_outside(host_disk, start_server, monkeypatch):
    server = start_server("--pool-size", 0, state_dir=host_disk / "state")
    point_content_at(server, monkeypatch)
    volume = create_volume(server)
    writer = server.create_sandbox(volume_mounts={"/data": volume})

    run(writer, FILL.replace('"large"', '"/data/large"'))
    assert value_of(writer, "failure") == "No space left on device"
    assert 32 * MB < value_of(writer, "accepted") == volume.get_info("/large").size < 400 * MB
    server.control.post("/volumes", json={"name": "more"}).assert_error(507, "the server's disk is short")

    volume.remove("/large")
    (host_disk / "filler").unlink()
    wait_until(lambda: value_of(writer, "os.statvfs('/data').f_bavail") > 2**20, "the volume has its room again")
