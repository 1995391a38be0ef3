"""The store's files, quotas and faults."""

import contextlib
import shutil
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from e2b import SandboxException
from e2b_code_interpreter import Sandbox

from harness.accounts import needs_root
from harness.cells import run
from harness.keys import Tenant, keys
from harness.restarts import REDUCED, archives_of, connect, disks_of, state_of, with_small_disk
from harness.server import refused_start
from harness.waiting import wait_until

pytestmark = pytest.mark.sanitized


def fill(sandbox, megabytes):
    run(sandbox, f"import os; open('filling', 'wb').write(os.urandom({megabytes} << 20))")


@pytest.mark.one_server
def test_the_store_is_private(server, sandbox):
    sandbox.pause()

    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in server.state_dir.glob("data/*") if path.is_file()}
    assert {"store.db", *(path.name for path in archives_of(server))} <= modes.keys()
    assert set(modes.values()) == {0o600}
    for disk in disks_of(server):
        with contextlib.suppress(FileNotFoundError):
            assert (stat.S_IMODE(disk.stat().st_mode), disk.stat().st_uid) == (0o600, 0)
    assert stat.S_IMODE((server.state_dir / "data").stat().st_mode) == 0o700


def test_each_key_has_its_own_snapshots_and_they_end_with_it(server, tenant):
    stored = archives_of(server)
    ann, bob = tenant("ann"), tenant("bob")
    unnamed = ann.create_sandbox().create_snapshot().snapshot_id
    for owner in (ann, bob):
        sandbox = owner.create_sandbox()
        sandbox.files.write("key", owner.key)
        sandbox.create_snapshot(name="same")
        sandbox.pause()

    assert [owner.create_sandbox(template="same").files.read("key") for owner in (ann, bob)] == [ann.key, bob.key]
    assert [item["snapshotID"] for item in bob.control.get("/snapshots").json()] == ["same:default"]
    bob.control.post("/sandboxes", json={"templateID": unnamed}).assert_error(404)
    assert not Sandbox.delete_snapshot(unnamed, **bob.sdk_options)
    ann.control.post(f"/sandboxes/{sandbox.sandbox_id}/connect").assert_error(404)

    keys(server.state_dir, "revoke", "ann")
    wait_until(lambda: len(archives_of(server) - stored) == 2, "only the other key's archives are left")


def test_a_keys_quota_counts_running_sandboxes_only(tenant):
    owner = tenant("few", "--max-sandboxes", 2)
    paused = owner.create_sandbox()
    paused.pause()

    forks = owner.create_sandbox().fork(count=2)

    assert [type(fork).__name__ for fork in forks] == ["Sandbox", "RateLimitException"]
    owner.control.post(f"/sandboxes/{paused.sandbox_id}/connect").assert_error(429, "quota")
    forks[0].kill()
    assert paused.connect().is_running()


def test_past_a_quota_the_error_is_clear_and_nothing_is_lost(start_server):
    server = start_server("--store-mb", 10, "--key-store-mb", 7)
    ours, theirs = server.create_sandbox(), Tenant(server, "other").create_sandbox()
    for sandbox in (ours, theirs):
        fill(sandbox, 4)
    first, other = ours.create_snapshot(name="first"), theirs.create_snapshot()
    stored = archives_of(server)

    for route in ("snapshots", "pause", "fork"):
        # An archive stops at the first limit that it reaches. A disk is counted at once, and passes both.
        limit = "--key-store-mb" if route == "pause" and disks_of(server) else "--store-mb"
        server.control.post(f"/sandboxes/{ours.sandbox_id}/{route}").assert_error(507, limit)
    theirs.kill()
    Sandbox.delete_snapshot(other.snapshot_id, **server.sdk_options | {"api_key": theirs.connection_config.api_key})
    with pytest.raises(SandboxException, match="--key-store-mb"):
        ours.create_snapshot(name="first")

    with server.create_sandbox(template=first.snapshot_id) as copy:
        assert copy.files.read("filling", format="bytes") == ours.files.read("filling", format="bytes")
    wait_until(lambda: archives_of(server) < stored, "the unfinished archives are removed")


@needs_root
def test_on_a_full_disk_the_error_is_clear_and_room_can_be_made(site):
    data = site.state_dir / "data"
    server = site.start(*REDUCED, launcher=with_small_disk(site.state_dir, 8))
    sandbox, paused = server.create_sandbox(), server.create_sandbox()
    fill(sandbox, 2)
    doomed, earlier = sandbox.create_snapshot().snapshot_id, sandbox.create_snapshot(name="earlier").snapshot_id
    paused.pause()
    with pytest.raises(OSError, match="No space left"):
        Path(f"/proc/{server.process.pid}/root{data}/ballast").write_bytes(bytes(8 << 20))

    run(sandbox, "open('filling', 'w').write('small')")
    for route in ("pause", "snapshots"):
        reply = server.control.post(f"/sandboxes/{sandbox.sandbox_id}/{route}", json={"name": "earlier"})
        reply.assert_error(507, "state directory is full")

    assert sandbox.files.read("filling") == "small"
    assert connect(server, paused).is_running()
    with server.create_sandbox(template=earlier) as copy:
        assert copy.files.get_info("filling").size == 2 << 20
    assert Sandbox.delete_snapshot(doomed, **server.sdk_options)
    wait_until(lambda: server.control.post(f"/sandboxes/{sandbox.sandbox_id}/pause").status == 204, "there is room")


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGES = {
    "checksum": flip_a_bit,
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "missing": Path.unlink,
}


@pytest.mark.parametrize("how", DAMAGES)
def test_a_damaged_archive_that_holds_files_is_named_and_harms_nothing_else(start_server, how):
    server = start_server(*REDUCED)
    sandbox = server.create_sandbox()
    sandbox.files.write("note", "kept")
    sound = sandbox.create_snapshot().snapshot_id
    stored = archives_of(server)
    broken = sandbox.create_snapshot().snapshot_id
    sandbox.pause(mode="filesystem")
    backups = {path: (path.read_bytes(), path.stat()) for path in archives_of(server) - stored}
    for path in backups:
        DAMAGES[how](path)
    server.expect_error(f"damaged: .*{how}")

    server.control.post("/sandboxes", json={"templateID": broken}).assert_error(500, how)
    server.control.post(f"/sandboxes/{sandbox.sandbox_id}/connect").assert_error(500, "is damaged")

    assert state_of(server, sandbox) == "paused"
    assert server.create_sandbox(template=sound).files.read("note") == "kept"
    for path, (content, status) in backups.items():
        path.write_bytes(content)
        path.chmod(0o600)
        shutil.chown(path, status.st_uid, status.st_gid)
    assert connect(server, sandbox).files.read("note") == "kept"


def test_a_forks_archive_that_is_damaged_on_the_disk_gives_no_copy(start_server):
    server = start_server(*REDUCED)
    sandbox = server.create_sandbox()
    waiter = """
        import os, time
        class Waiter:
            def __reduce__(self):
                while not os.path.exists('go'): time.sleep(0.01)
                return int, ()
        waiter = Waiter()
        """
    run(sandbox, waiter)
    fill(sandbox, 2)
    server.expect_error("its checksum is wrong")

    with ThreadPoolExecutor() as pool:
        forking = pool.submit(sandbox.fork)
        wait_until(lambda: any(path.stat().st_size > 3 << 19 for path in archives_of(server)), "most of it is saved")
        [path] = archives_of(server)
        with path.open("r+b") as archive:
            archive.seek(1 << 20)
            archive.write(b"this was not in the file")
        sandbox.files.write("go", "")
        [copy] = forking.result()

    assert "its checksum is wrong" in str(copy)
    assert len(server.control.get("/sandboxes").json()) == 1


def write_database(path, *pragmas):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript("; ".join(["CREATE TABLE future (x)", *(f"PRAGMA {pragma}" for pragma in pragmas)]))


@pytest.mark.parametrize(
    ("write", "naming"),
    [
        (lambda path: write_database(path, "application_id = 0x48757463", "user_version = 99"), "has format 99"),
        (write_database, "not a store of Hutch's"),
        (lambda path: path.write_text("not a database\n" * 100), "store.db"),
        (Path.touch, "missing or empty"),
    ],
    ids=["newer", "foreign", "damaged", "empty"],
)
def test_a_store_that_cannot_be_read_stops_the_start_and_is_left_alone(tmp_path, write, naming):
    data = tmp_path / "state/data"
    data.mkdir(mode=0o700, parents=True)
    write(data / "store.db")
    (data / "archive-0").write_text("precious")
    before = (data / "store.db").read_bytes()

    assert naming in refused_start(tmp_path / "state")

    assert (data / "store.db").read_bytes() == before
    assert (data / "archive-0").read_text() == "precious"


def test_a_damaged_record_is_named_and_kept_and_the_others_are_served(site):
    server = site.start()
    sound, *broken = (server.create_sandbox() for _ in range(3))
    sound.files.write("note", "kept")
    snapshot_id = sound.create_snapshot().snapshot_id
    for sandbox in (sound, *broken):
        sandbox.pause(mode="filesystem")
    server.stop()
    archives = archives_of(server)

    def damage(table, column, value, record_id):
        with contextlib.closing(sqlite3.connect(site.state_dir / "data/store.db")) as database, database:
            assert database.execute(f"UPDATE {table} SET {column} = ? WHERE id = ?", (value, record_id)).rowcount == 1

    damage("sandboxes", "envd_token", "", broken[0].sandbox_id)
    damage("sandboxes", "archive_checksum", "0f", broken[1].sandbox_id)
    damage("snapshots", "sandbox_id", "x" * 1000, snapshot_id)
    server = site.start()

    for record_id in (snapshot_id, *(sandbox.sandbox_id for sandbox in broken)):
        assert f"{record_id} is not offered: its record is damaged" in server.log()
    assert [state_of(server, sandbox) for sandbox in broken] == [None, None]
    assert archives_of(server) == archives
    assert connect(server, sound).files.read("note") == "kept"
    server.stop()

    # Taking these for no rules would let the sandbox out.
    damage("sandboxes", "network_rules", '{"denyOut', sound.sandbox_id)
    assert f"network_rules of the row {sound.sandbox_id} cannot be read" in refused_start(site.state_dir)
