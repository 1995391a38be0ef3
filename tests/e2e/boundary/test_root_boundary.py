"""What root in a sandbox cannot do. Each refusal stands beside a twin that succeeds."""

import ctypes
import errno
import os
import shlex
import socket
from pathlib import Path

import pytest

from harness.accounts import needs_root
from harness.as_root import assert_root_gets, roots_value
from harness.boundary import ways
from harness.cells import run
from harness.processes import descriptors
from harness.restarts import processes_in
from harness.waiting import wait_until

pytestmark = [needs_root, pytest.mark.boundary, ways("own")]

FILE_CAPABILITY = "struct.pack('<5I', 0x2000000, 1 << 10, 0, 0, 0)"


def test_root_cannot_mount_or_make_namespaces_or_devices(confined):
    expected = {
        "os.mkdir('/srv/point')": "ok",
        "syscall('mount', b'tmpfs', b'/srv/point', b'tmpfs', 0, None)": "EPERM",
        "syscall('mount', None, b'/data/in', None, 32 | 4096, None)": "EPERM",
        "syscall('umount2', b'/proc/sys', 2)": "EPERM",
        "syscall('fsopen', b'tmpfs', 0)": "ENOSYS",
        "syscall('open_tree', -100, b'/', 1)": "ENOSYS",
        "syscall('mount_setattr', -100, b'/', 0, None, 0)": "ENOSYS",
        "syscall('pivot_root', b'/srv', b'/srv/point')": "ENOSYS",
        "syscall('open_by_handle_at', -1, None, 0)": "ENOSYS",
        "os.chroot('/srv')": "EPERM",
        "os.rename('/proc', '/old')": "EBUSY",
        "os.rename('/dev', '/old')": "EBUSY",
        "syscall('unshare', 0x10000000)": "EPERM",
        "syscall('unshare', 0x20000)": "EPERM",
        "syscall('setns', os.open('/proc/self/ns/net', 0), 0)": "EPERM",
        "os.mknod('/srv/null', stat.S_IFCHR, os.makedev(1, 3))": "EPERM",
        "os.mknod('/srv/block', stat.S_IFBLK, os.makedev(1, 3))": "EPERM",
        "os.mkfifo('/srv/fifo')": "ok",
        "os.chown('/dev/null', -1, -1)": "EROFS",
        "socket.socket(socket.AF_INET, socket.SOCK_RAW, 1)": "ENOSYS",
    }

    assert_root_gets(confined, expected)


def test_root_cannot_lift_a_limit(confined):
    setup = """
    def lift(which, by):
        value = resource.getrlimit(which)[1] + by
        syscall('setrlimit', which, struct.pack('LL', value, value))
    """
    limits = ("NOFILE", "NPROC", "SIGPENDING", "MSGQUEUE", "MEMLOCK", "CORE")
    settings = ("kernel/shmmax", "fs/mqueue/msg_max", "user/max_user_namespaces", "net/ipv4/ip_local_port_range")
    expected = {
        **{f"lift(resource.RLIMIT_{name}, 1)": "EPERM" for name in limits},
        "lift(resource.RLIMIT_NOFILE, -1)": "ok",
        **{f"open('/proc/sys/{name}', 'w')": "EROFS" for name in settings},
        "open('/sys/fs/cgroup/memory.max', 'w')": "EROFS",
        "open('/proc/meminfo', 'w')": "EROFS",
        "write('/proc/self/oom_score_adj', '-1000')": "EACCES",
        "os.setpriority(os.PRIO_PROCESS, 0, -20)": "EACCES",
        "os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))": "EPERM",
        "os.setpriority(os.PRIO_PROCESS, 0, 19)": "ok",
        "[os.posix_spawn('/bin/sleep', ['sleep', '1'], {}) for _ in range(64)]": "EAGAIN",
    }

    assert_root_gets(confined, expected, setup)


def test_root_has_no_more_of_the_disk_than_the_user(confined):
    setup = "big = os.open('/big', os.O_WRONLY | os.O_CREAT)"
    expected = {"os.posix_fallocate(big, 0, 24 << 20)": "ok", "os.posix_fallocate(big, 0, 34 << 20)": "ENOSPC"}

    assert_root_gets(confined, expected, setup)


def test_root_cannot_work_the_file_system_beneath_its_files(confined):
    setup = """
    os.mkdir('/srv/own'); write('/srv/own/file'); file = os.open('/srv/own/file', os.O_RDWR)
    def set_flag(flag):
        [flags] = struct.unpack('I', fcntl.ioctl(file, 0x80086601, bytes(4)))
        fcntl.ioctl(file, 0x40086602, struct.pack('I', flags | flag))
    """
    no_dump, immutable, append_only, journal_data = 0x40, 0x10, 0x20, 0x4000
    shut_down, swap_boot, move_extents, trim, get_map = 0x8004587D, 0x6611, 0xC028660F, 0xC0185879, 0xC0C0583B
    ext4_requests = (shut_down, swap_boot, move_extents, trim, get_map)
    expected = {
        f"set_flag({no_dump})": "ok",
        **{f"set_flag({flag})": "EPERM" for flag in (immutable, append_only, journal_data)},
        **{f"fcntl.ioctl(file, {request}, bytes(256))": "ENOTTY" for request in ext4_requests},
        "os.setxattr('/srv/own', 'user.note', b'y')": "ok",
        "os.setxattr('/srv/own', 'trusted.overlay.opaque', b'y')": "EPERM",
        "os.setxattr('/srv/own', 'trusted.overlay.redirect', b'/etc')": "EPERM",
        "os.mknod('/srv/own/whiteout', stat.S_IFCHR, 0)": "EPERM",
    }

    assert_root_gets(confined, expected, setup)


def test_roots_changes_reach_neither_the_image_nor_another_sandbox(bounded):
    first, neighbour = bounded.create_sandbox(), bounded.create_sandbox()
    state = "read('/etc/issue'), os.stat('/usr/bin/id').st_mode, os.path.exists('/usr/bin/yes'), os.listdir('/dev/shm')"
    before = roots_value(neighbour, state)
    changes = [
        "write('/etc/issue')",
        "os.chmod('/usr/bin/id', 0o700)",
        "os.remove('/usr/bin/yes')",
        "write('/dev/shm/x')",
    ]
    shared = [f"open('/opt/hutch/{name}/x', 'w')" for name in ("runtime", "kernel", "apt")]

    assert_root_gets(first, dict.fromkeys(changes, "ok") | dict.fromkeys(shared, "EROFS"))

    assert all(old != new for old, new in zip(before, roots_value(first, state), strict=True))
    assert roots_value(neighbour, state) == roots_value(bounded.create_sandbox(), state) == before


def test_root_sees_no_process_or_disk_of_another_sandbox(bounded):
    first, second = bounded.create_sandbox(), bounded.create_sandbox()
    first.commands.run("exec -a telltale sleep 60", user="root", background=True)
    look = "grep -l '^tell[t]ale' /proc/[0-9]*/cmdline | wc -l; cat /proc/{diskstats,partitions}; ls /proc/fs"

    wait_until(lambda: first.commands.run(look, user="root").stdout == "1\n", "the command shows in its own sandbox")
    assert second.commands.run(look, user="root").stdout == "0\n"
    ranges = [range(int(start), int(start) + 65536) for start in map(first_host_uid, (first, second))]
    assert ranges[0].stop <= ranges[1].start or ranges[1].stop <= ranges[0].start


def first_host_uid(sandbox):
    return roots_value(sandbox, "read('/proc/self/uid_map').split()[1]")


def test_root_cannot_change_a_read_only_mount_or_talk_through_it(bounded, confined):
    folder = bounded.inbox / "for-root"
    folder.mkdir()
    (folder / "file").write_text("kept")
    os.mkfifo(folder / "fifo")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "socket"))
        listener.listen()
        for name in ("file", "fifo", "socket"):
            (folder / name).chmod(0o666)
        expected = {
            "read('file')": "ok",
            "write('file')": "EROFS",
            "write('new')": "EROFS",
            "os.remove('file')": "EROFS",
            "os.chmod('file', 0o777)": "EROFS",
            "os.link('file', '/linked')": "EXDEV",
            "os.open('fifo', os.O_RDWR)": "EACCES",
            "socket.socket(socket.AF_UNIX).connect('socket')": "EACCES",
        }

        assert_root_gets(confined, expected, "as_user(lambda: os.chdir('/data/in/for-root'))")

    assert (folder / "file").read_text() == "kept"


def test_root_leaves_nothing_privileged_in_a_writable_mount(bounded, confined):
    expected = {
        "as_user(lambda: write('/out/roots'))": "ok",
        "os.chmod('/out/roots', 0o755)": "ok",
        "os.chmod('/out/roots', 0o4755)": "EPERM",
        "os.fchmod(os.open('/out/roots', 0), 0o2755)": "EPERM",
        f"os.setxattr('/out/roots', 'security.capability', {FILE_CAPABILITY})": "EPERM",
        "os.chown('/out/roots', 0, 0)": "EOVERFLOW",
        "os.setegid(1000) or os.seteuid(1000)": "ok",
        "os.open('/out/roots-new', os.O_CREAT, 0o4755)": "EPERM",
        "os.mknod('/out/roots-new', stat.S_IFREG | 0o4755)": "EPERM",
    }

    assert_root_gets(confined, expected)

    [left] = bounded.outbox.glob("roots*")
    assert (left.stat().st_mode & 0o7777, os.listxattr(left)) == (0o755, [])


def test_sudo_writes_to_a_mount_only_by_way_of_user(bounded, confined):
    confined.files.write("/root/report", "private", user="root")

    result = confined.commands.run("sudo cp /root/report /out/copied; sudo cat /root/report > /out/piped")

    assert "Value too large for defined data type" in result.stderr
    assert not (bounded.outbox / "copied").exists()
    assert (bounded.outbox / "piped").read_text() == "private"


def test_the_archive_program_has_the_guard_on_modes_that_commands_have(bounded, confined):
    """It runs beside code and with the same rights. Init holds a listener for each child whose calls it judges."""
    confined.commands.run("mkdir big && head -c 24M /dev/zero > big/file")
    init = processes_in(bounded, confined)[0]

    def count_listeners():
        return descriptors(init).count("anon_inode:seccomp notify")

    wait_until(lambda: count_listeners() == 1, "only the kernel's is left")
    with bounded.envd(confined).open("GET", "/hutch/v1/files/archive?path=big") as download:
        assert download.status == 200
        wait_until(lambda: count_listeners() == 2, "the archive program's calls are diverted")


def test_a_copy_keeps_the_bits_that_were_set_on_the_disk(bounded, confined):
    confined.commands.run("install -m 6755 /dev/null /srv/program", user="root")

    copy = bounded.create_sandbox(template=confined.create_snapshot().snapshot_id)

    assert copy.commands.run("stat -c %a /srv/program").stdout == "6755\n"


def test_a_root_command_starts_with_nothing_of_init_or_the_host(confined):
    look = "ls /proc/$$/fd; cd /proc/1/cwd || cd /../..; pwd -P; grep -E 'Cap(Inh|Amb)' /proc/self/status | cut -f2"

    for launcher, user in [("", "root"), ("sudo", "user")]:
        lines = confined.commands.run(f"{launcher} sh -c {shlex.quote(look)}", user=user).stdout.split()
        assert lines == ["0", "1", "2", "/", "0" * 16, "0" * 16]


def test_the_layers_that_the_keeper_hands_out_cannot_be_given_other_flags(bounded, confined):
    """Otherwise the unprivileged server, which could ask for them, could make the image writable."""
    run(confined, "pass")
    init = processes_in(bounded, confined)[0]
    libc = ctypes.CDLL(None, use_errno=True)
    mount_setattr, empty_path, read_only = 442, 0x1000, (ctypes.c_uint64 * 4)(1)

    for layer in (Path(f"/proc/{init}/fd/{number}") for number in (7, 8)):
        assert list(layer.iterdir())
        assert os.statvfs(layer).f_flag & os.ST_RDONLY
        fd = os.open(layer, os.O_PATH)
        result = libc.syscall(mount_setattr, fd, b"", empty_path, read_only, ctypes.c_size_t(32))
        os.close(fd)
        assert (result, ctypes.get_errno()) == (-1, errno.EINVAL)
