"""Volumes inside sandboxes."""

import pytest
from e2b import InvalidArgumentException, Sandbox, Template, Volume, VolumeException

from harness.accounts import needs_root
from harness.as_root import assert_root_gets
from harness.builds import Builder, base
from harness.cells import outcomes, run, value_of
from harness.restarts import info_of, log_of, policy_of
from harness.waiting import wait_until

pytestmark = [needs_root, pytest.mark.one_server]

LOCK = (
    "import fcntl; locked = open('/data/lock', 'w'); take = lambda: fcntl.flock(locked, fcntl.LOCK_EX | fcntl.LOCK_NB)"
)


def relink(sandbox, links):
    """Puts these links in the place of all that /srv holds, and has the sandbox mount its volumes again."""
    making = "".join(f" && ln -s {text} /srv/{name}" for name, text in links.items())
    sandbox.commands.run(f"mv /srv /old && mkdir /srv{making}", user="root")
    sandbox.pause(keep_memory=False)
    sandbox.connect()


def mounts_of(sandbox):
    """Where its volumes are, which are its only writable mounts of ext4."""
    return set(sandbox.commands.run("findmnt -nl -t ext4 -O rw -o TARGET").stdout.split())


@pytest.mark.sanitized
def test_sandboxes_share_files_locks_and_mappings(server, volumes, volume):
    first, second = volumes.mount({"/data": volume}), volumes.mount({"/data": volume.name})
    described = [{"name": volume.name, "path": "/data"}]
    assert first.get_info().volume_mounts == policy_of(server, first)["volumes"] == described

    assert outcomes(first, "take()", setup=LOCK) == ["ok"]
    assert outcomes(second, "take()", setup=LOCK) == ["EAGAIN"]

    first.files.write("/data/mapped", "....")
    for sandbox in (first, second):
        run(sandbox, "import mmap, os; view = mmap.mmap(os.open('/data/mapped', os.O_RDWR), 4)")
    run(first, "view[:2] = b'ab'")
    assert value_of(second, "view[:]") == b"ab.."
    assert volume.read_file("/mapped") == "ab.."

    count = """python -c "
import sqlite3
db = sqlite3.connect('/data/db', timeout=60, isolation_level=None)
for _ in range(200): db.execute('pragma synchronous=off'); db.execute('update t set n = n + 1')
" """
    run(first, "import sqlite3; db = sqlite3.connect('/data/db')")
    run(first, "db.executescript('pragma journal_mode=wal; create table t(n); insert into t values (0)')")
    for command in [sandbox.commands.run(count, background=True) for sandbox in (first, second)]:
        command.wait()
    assert value_of(first, "db.execute('select n from t').fetchall()") == [(400,)]


@pytest.mark.sanitized
def test_accounts_and_file_calls(volumes, volume):
    first, second = volumes.mount({"/data": volume}), volumes.mount({"/home/user/shared": volume})
    watch = second.files.watch_dir("shared")

    first.commands.run("echo > /data/users; sudo touch /data/roots; sudo -u nobody touch /data/nobodys; sync -f /data")
    first.files.write("/data/uploaded/roots", "x", user="root")
    second.files.make_dir("shared/folder")
    second.files.rename("shared/users", "shared/folder/moved")

    owners = {entry.path: entry.uid for entry in volume.list("/", depth=2)}
    assert owners == {"/folder": 1000, "/folder/moved": 1000, "/nobodys": 65534} | dict.fromkeys(
        ["/roots", "/uploaded", "/uploaded/roots"], 0
    )
    assert second.files.get_info("shared/roots").owner == "root"
    seen = set()
    wait_until(lambda: seen.update(event.name for event in watch.get_new_events()) or "roots" in seen, "it is seen")
    second.files.remove("shared/folder")
    assert not first.files.exists("/data/folder")
    flags = value_of(first, "os.statvfs('/data').f_flag & (os.ST_NOSUID | os.ST_NODEV) == os.ST_NOSUID | os.ST_NODEV")
    assert flags is True


@pytest.mark.sanitized
def test_file_calls_stop_at_a_mount_and_say_so(volumes, volume):
    sandbox = volumes.mount({"/home/user/outer/data": volume})
    sandbox.files.write_files([{"path": path, "data": "x"} for path in ("own", "outer/data/kept")])

    for attempt, cause in [
        (lambda: sandbox.files.rename("own", "outer/data/own"), "cannot cross a mount.*Run mv"),
        (lambda: sandbox.files.rename("outer/data/kept", "kept"), "cannot cross a mount.*Run mv"),
        (lambda: sandbox.files.rename("outer/data", "moved"), "a mount cannot be"),
        (lambda: sandbox.files.remove("outer/data"), "outer/data: a mount cannot be"),
        (lambda: sandbox.files.remove("outer"), "outer/data: a mount cannot be"),
    ]:
        with pytest.raises(InvalidArgumentException, match=cause):
            attempt()

    sandbox.commands.run("mv own outer/data")
    assert [entry.name for entry in volume.list("/")] == ["kept", "own"]


@pytest.mark.boundary
def test_root_cannot_work_the_file_system_of_a_volume(volumes, volume):
    sandbox = volumes.mount({"/data": volume})
    setup = """
    file = os.open('/data/file', os.O_RDWR | os.O_CREAT)
    def set_flag(flag):
        [flags] = struct.unpack('I', fcntl.ioctl(file, 0x80086601, bytes(4)))
        fcntl.ioctl(file, 0x40086602, struct.pack('I', flags | flag))
    """
    no_dump, immutable, append_only, journal_data = 0x40, 0x10, 0x20, 0x4000
    move_extents, migrate, get_map, set_label, encrypt = 0xC028660F, 0x6609, 0xC0C0583B, 0x41009432, 0x800C6613
    freeze, shut_down, trim = 0xC0045877, 0x8004587D, 0xC0185879
    requests = (move_extents, migrate, get_map, set_label, encrypt, freeze, shut_down, trim)
    expected = {
        f"set_flag({no_dump})": "ok",
        **{f"set_flag({flag})": "EPERM" for flag in (immutable, append_only, journal_data)},
        **{f"fcntl.ioctl(file, {request}, bytes(256))": "ENOTTY" for request in requests},
    }

    assert_root_gets(sandbox, expected, setup)


def test_mounts_are_checked(server, volume):
    def create(mounts):
        return server.control.post("/v2/sandboxes", json={"volumeMounts": mounts})

    for paths, cause in [
        *(([path], "must be absolute") for path in ("data", "", "/a/../b", "/a/", "//a", "~")),
        *(([path], "overlaps the sandbox's") for path in ("/", "/proc/x", "/dev", "/sys", "/opt", "/opt/hutch/x")),
        (["/home"], "would hide"),
        (["/" + "x" * 255], "is over 255 bytes"),
        (["/a", "/a"], "overlaps the volume"),
        (["/a/b", "/a"], "overlaps the volume"),
        ([f"/{number}" for number in range(9)], "at most 8"),
    ]:
        create([{"name": volume.name, "path": path} for path in paths]).assert_error(400, cause)
    create([{"name": "missing", "path": "/a"}]).assert_error(400, "no volume named 'missing'")
    create([{"name": volume.name, "path": "/a", "readOnly": True}]).assert_error(400, "nothing else")
    create({"/a": volume.name}).assert_error(400, "must be an array")


@pytest.mark.sanitized
def test_forks_share_a_volume_and_snapshots_leave_it_alone(server, volumes, volume):
    source = volumes.mount({"/data": volume})
    run(source, "log = open('/data/log', 'w'); log.write('first'); log.flush(); log.write('unflushed')")
    snapshot = source.create_snapshot().snapshot_id
    volume.write_file("/log", "newer")

    [fork] = source.fork()
    with fork:
        assert fork.files.read("/data/log") == "newer"
        fork.files.write("/data/forks", "")
    assert volume.exists("/forks")

    with server.create_sandbox(template=snapshot) as copy:
        assert (copy.get_info().volume_mounts, copy.files.exists("/data/log")) == ([], False)
        copy.commands.run("mkdir -p /data; echo own > /data/log; echo own > /data/other")
        covered = copy.create_snapshot().snapshot_id
    for template in (snapshot, covered):
        copy = volumes.mount({"/data": volume}, template=template)
        assert [entry.name for entry in copy.files.list("/data")] == ["forks", "log"]
        assert volume.read_file("/log") == "newer"
        assert Sandbox.delete_snapshot(template)
    assert "/data/other" in log_of(server, copy)


def test_a_paused_sandbox_keeps_its_volume_but_no_lock_on_it(server, volumes, volume):
    holder, idler, other = (volumes.mount({"/data": volume}) for _ in range(3))
    assert outcomes(holder, "take()", setup=LOCK + "; kept = 7") == ["ok"]
    sleeper = idler.commands.run("sleep 600 < /data/lock", background=True)
    assert outcomes(other, "take()", setup=LOCK) == ["EAGAIN"]

    holder.pause()
    idler.pause()

    wait_until(lambda: outcomes(other, "take()") == ["ok"], "the lock is free")
    assert "Locks on a volume's files were not carried, such as on /data/lock" in str(info_of(server, holder))
    other.files.write("/data/meanwhile", "written")
    other.kill()
    with pytest.raises(VolumeException, match=f"409.*mounted by the sandbox ({holder.sandbox_id}|{idler.sandbox_id})"):
        Volume.destroy(volume.volume_id)
    assert value_of(holder.connect(), "kept, read('/data/meanwhile')") == (7, "written")
    assert [process.pid for process in idler.connect().commands.list()] == [sleeper.pid]


def test_a_built_templates_start_command_finds_the_volume(server, volumes, volume):
    recipe = base().run_cmd("mkdir /data; touch /data/built", user="root").set_user("root")
    template = Builder(server).build(recipe.set_start_cmd("echo started > /data/mark", "test -s /data/mark"))

    with volumes.mount({"/data": volume}, template=template.template_id):
        assert [entry.name for entry in volume.list("/")] == ["mark"]
    assert Template.delete(template.template_id)


@pytest.mark.sanitized
def test_links_in_a_path_are_followed_inside_the_sandbox(volumes, volume):
    volume.write_file("/mark", "here")
    links = {"absolute": "/srv/new", "relative": "../../../../srv/./chain", "chain": "far/away", "last": "/mnt/last"}
    paths = ["/var/run/app", "/srv/absolute/data", "/srv/relative/data", "/srv/last"]
    sandbox = volumes.mount(dict.fromkeys(paths, volume))
    assert value_of(sandbox, "os.readlink('/var/run'), read('/run/app/mark')") == ("/run", "here")

    relink(sandbox, links)

    assert mounts_of(sandbox) == {"/run/app", "/srv/new/data", "/srv/far/away/data", "/mnt/last"}
    assert [sandbox.files.read(f"{path}/mark") for path in paths] == ["here"] * len(paths)
    assert value_of(sandbox, f"{{name: os.readlink('/srv/' + name) for name in {list(links)}}}") == links
    [fork] = sandbox.fork()
    with fork:
        assert [fork.files.read(f"{path}/mark") for path in paths] == ["here"] * len(paths)


@pytest.mark.sanitized
def test_a_link_cannot_put_a_volume_on_the_system_or_on_another_mount(volumes, volume):
    links = {"etc": "/etc", "up": "../..", "magic": "/proc/self/cwd", "loop": "loop", "onto": "/data", "both": "/run"}
    paths = ["/srv/etc/a", "/srv/up/opt", "/srv/magic/a", "/srv/loop/a", "/srv/onto/a", "/data"]
    paths += ["/srv/both/harmless", "/srv/both/shm"]
    sandbox = volumes.mount(dict.fromkeys(paths, volume))

    relink(sandbox, links)

    assert mounts_of(sandbox) == set(paths)
    assert value_of(sandbox, f"{{name: os.readlink(f'/srv/{{name}}.displaced-1') for name in {list(links)}}}") == links
    assert (volume.list("/"), sandbox.files.exists("/etc/a")) == ([], False)
