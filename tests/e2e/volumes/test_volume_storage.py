"""Volumes on the host: their files, their limits, and what they outlast."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from e2b import SandboxException, Volume, VolumeException

from harness.accounts import needs_root
from harness.cells import outcomes, run, value_of
from harness.client import read_reply
from harness.keys import Tenant, keys
from harness.processes import children
from harness.restarts import REDUCED, connect, database_of, disks_of, kill_everything, log_of
from harness.volumes import (
    MIB,
    content_client,
    content_url,
    create_volume,
    loop_devices_on,
    point_content_at,
    utility_inits,
)
from harness.waiting import wait_until

pytestmark = pytest.mark.one_server


@pytest.fixture
def start(site, monkeypatch):
    def start_server(*options):
        server = site.start("--pool-size", 0, *options)
        point_content_at(server, monkeypatch)
        return server

    return start_server


def file_of(site, volume):
    with database_of(site) as database:
        [(name,)] = database.execute("SELECT disk FROM volumes WHERE id = ?", [volume.volume_id])
    return site.state_dir / "data/disks" / name


def after_power_cut(file, path, folder):
    """A file's content, from what has reached the volume's device so far."""
    copy = folder / "copy"
    subprocess.run(["cp", "--sparse=always", file, copy], check=True)
    assert subprocess.run(["e2fsck", "-y", "-E", "journal_only", copy], capture_output=True).returncode in (0, 1)
    return subprocess.run(["debugfs", "-R", f"cat {path}", copy], capture_output=True, text=True, check=True).stdout


@needs_root
@pytest.mark.boundary
def test_one_device_serves_all_and_what_is_acknowledged_is_on_it(site, start, tmp_path):
    server = start("--volume-mb", 16)
    volume = create_volume(server)
    file = file_of(site, volume)
    with ThreadPoolExecutor(6) as pool:
        first, *_ = pool.map(lambda _: server.create_sandbox(volume_mounts={"/data": volume}), range(6))
    assert len(loop_devices_on(file)) == 1

    for path, write in {
        "/new/put": lambda: volume.write_file("/new/put", "safe"),
        "/uploaded": lambda: first.files.write("/data/uploaded", "safe"),
        "/synced": lambda: first.commands.run("printf safe > /data/synced; sync"),
        "/paused": lambda: (first.commands.run("printf safe > /data/paused"), first.pause()),
    }.items():
        write()
        assert after_power_cut(file, path, tmp_path) == "safe"

    server.kill_sandboxes()
    assert Volume.destroy(volume.volume_id, **server.sdk_options)
    wait_until(lambda: not disks_of(server) and not utility_inits(server), "everything has gone")


@needs_root
@pytest.mark.sanitized
def test_a_volume_outlasts_the_server(site, start):
    server = start()
    volume, unused = create_volume(server), create_volume(server)
    sandbox = server.create_sandbox(volume_mounts={"/data": volume})
    run(sandbox, "kept = 7")

    url = content_url(volume, "file", "/large")
    with content_client(server, volume).begin("PUT", url, f"Content-Length: {16 * MIB + 1}") as upload:
        upload.sendall(bytes(16 * MIB))
        server.replace()
        volume.write_file("/a", "replaced")
        upload.sendall(b"x")
        assert read_reply(upload).json()["size"] == 16 * MIB + 1
    wait_until(lambda: len(server.hutchd_pids()) == 1, "the old server has gone")
    server.crash()
    assert volume.read_file("/a") == sandbox.files.read("/data/a") == "replaced"
    with server.create_sandbox(volume_mounts={"/data": volume}) as newcomer:
        newcomer.files.write("/data/a", "crashed")
    assert len(loop_devices_on(file_of(site, volume))) == 1
    assert [listed["sandboxID"] for listed in server.control.get("/v2/sandboxes").json()] == [sandbox.sandbox_id]
    server.stop()

    server = start()
    assert value_of(connect(server, sandbox), "kept, read('/data/a')") == (7, "crashed")
    volume.write_file("/a", "stopped")
    kill_everything(server)

    server = start()
    assert [info.name for info in Volume.list(**server.sdk_options)] == [volume.name, unused.name]
    assert connect(server, sandbox).files.read("/data/a") == volume.read_file("/a") == "stopped"
    assert unused.list("/") == []
    server.kill_sandboxes()
    server.stop()
    wait_until(lambda: not loop_devices_on(file_of(site, volume)), "it is unmounted")
    assert subprocess.run(["e2fsck", "-fn", file_of(site, volume)], capture_output=True).returncode == 0


@needs_root
@pytest.mark.sanitized
def test_a_volume_has_a_hard_size_and_counts_against_its_key(start):
    server = start("--volume-mb", 16, "--key-store-mb", 30)
    first, second = create_volume(server), create_volume(server)
    sandbox = server.create_sandbox(volume_mounts={"/first": first, "/second": second})
    first.write_file("/file", "old")

    def free_bytes(path):
        return value_of(sandbox, f"os.sync() or shutil.disk_usage({path!r}).free", "import shutil")

    with pytest.raises(VolumeException, match=r"507.*larger than the volume's 16 MB \(--volume-mb\)"):
        first.write_file("/file", bytes(20 * MIB))
    unannounced = content_client(server, first).request(
        "PUT", content_url(first, "file", "/file"), body=iter([bytes(20 * MIB)])
    )
    assert (unannounced.status, "volume is full (--volume-mb)" in unannounced.json()["message"]) == (507, True)
    with pytest.raises(SandboxException, match=r"volume is full \(--volume-mb\)"):
        sandbox.files.write("/first/file", bytes(20 * MIB))
    assert first.read_file("/file") == "old"
    wait_until(lambda: free_bytes("/first") > 15.5 * MIB, "the failed uploads have given their room back")
    assert outcomes(sandbox, "write('/first/big', 'x' * 20 * 2**20)", "write('/tmp/big', 'x' * 20 * 2**20)") == [
        "ENOSPC",
        "ok",
    ]
    sandbox.commands.run("sync")
    assert 15 * MIB < first.get_info("/big").size < 17 * MIB

    with pytest.raises(VolumeException, match=r"507.*--key-store-mb"):
        first.write_file("/announced", bytes(16 * MIB))

    sandbox.commands.run("head -c 14M /dev/zero > /second/big; sync")
    wait_until(lambda: "over its share of the store" in log_of(server, sandbox), "the server has noticed")
    wait_until(lambda: free_bytes("/second") == 0, "the volume is held full")
    for attempt in (lambda: create_volume(server), lambda: second.write_file("/more", "x")):
        with pytest.raises(VolumeException, match=r"507.*--key-store-mb"):
            attempt()
    with pytest.raises(SandboxException, match=r"507.*volumeMounts.*--key-store-mb"):
        server.create_sandbox(volume_mounts={"/second": second})

    first.remove("/big")
    wait_until(lambda: free_bytes("/second") > 0, "the volume has room again")
    assert second.get_info("/big").size > 8 * MIB


@needs_root
@pytest.mark.sanitized
def test_the_sandbox_that_serves_content_is_bare_and_gives_way(site, start, tmp_path):
    (tmp_path / "shared").mkdir()
    server = start("--max-sandboxes", 3, "--root", "off", "--mount", f"{tmp_path}/shared:/volume/shared")
    volumes = [create_volume(server) for _ in range(4)]

    def is_full():
        return len(server.control.get("/v2/sandboxes").json()) == 3

    url = content_url(volumes[0], "file", "/unfinished")
    with content_client(server, volumes[0]).begin("PUT", url, f"Content-Length: {64 * MIB}") as upload:
        upload.sendall(bytes(16 * MIB))
        [init] = utility_inits(server)
        assert not children(init)
        assert "/volume/shared" not in Path(f"/proc/{init}/mountinfo").read_text()
        assert len(Path(f"/proc/{init}/net/tcp").read_text().splitlines()) == 1
        assert server.control.get("/v2/sandboxes").json() == []
        assert [volume.write_file("/a", "x", uid=0).uid for volume in volumes] == [0] * 4
        assert init in utility_inits(server)
    assert volumes[0].list("/")[0].name == "a"
    with pytest.raises(SandboxException, match="overlaps the mount at /volume/shared"):
        server.create_sandbox(volume_mounts={"/volume": volumes[0]})

    wait_until(lambda: server.control.post("/v2/sandboxes", json={}).status == 429 and is_full(), "the server is full")
    with pytest.raises(Exception, match=r"served by a sandbox.*--max-sandboxes"):
        volumes[0].list("/")
    server.kill_sandboxes()

    tenant = Tenant(server, "small", "--max-sandboxes", 1)
    own = [create_volume(tenant) for _ in range(2)]
    own[0].write_file("/a", "x")
    sandbox = tenant.create_sandbox(volume_mounts={"/data": own[0]})
    assert (sandbox.files.read("/data/a"), own[1].list("/")) == ("x", [])
    wait_until(lambda: len(utility_inits(server)) <= 1, "the key has no more than its quota")
    files = [file_of(site, volume) for volume in own]

    keys(server.state_dir, "revoke", "small")
    with pytest.raises(Exception, match="token"):
        own[0].list("/")
    wait_until(lambda: not any(file.exists() for file in files), "the key's volumes have gone")

    assert volumes[0].read_file("/a") == "x"
    wait_until(lambda: not utility_inits(server), "the idle sandbox has ended")
    wait_until(lambda: not loop_devices_on(file_of(site, volumes[0])), "its loop device is free")


@pytest.mark.parametrize(
    ("options", "cause"),
    [(REDUCED, "in the reduced mode"), pytest.param(("--node", "a"), "in a cluster", marks=needs_root)],
)
def test_where_there_are_no_volumes_the_server_says_so(start, options, cause):
    server = start(*options)

    for reply in (
        server.control.post("/volumes", json={"name": "data"}),
        server.control.get("/volumes"),
        server.control.request("DELETE", "/volumes/1"),
        server.control.post("/v2/sandboxes", json={"volumeMounts": [{"name": "data", "path": "/data"}]}),
    ):
        reply.assert_error(501, f"Hutch does not offer volumes {cause}")
