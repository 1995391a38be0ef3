"""What `hutchd doctor` runs inside a sandbox. Probes only observe: the doctor judges.

HUTCH_PROBE holds [name, arguments] as JSON. Observations are printed at once, as lines of JSON, so
that they outlive a probe that is killed. Every hog stops at a bound that it is given.
"""

import contextlib
import ctypes
import errno
import json
import mmap
import os
import resource
import signal
import socket
import ssl
import stat
import struct
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

MIB = 1 << 20
# No mount can cover the root itself, so what is written there never lands on the host.
OWN_FOLDER = Path("/")
NETLINK_KOBJECT_UEVENT = 15
PTRACE_CONT = 7
CLONE_NEWNS = 0x20000
CLONE_NEWUSER = 0x10000000
SYS_FSOPEN = 430
USER_ID = 1000
TRACE_FOLDERS = (OWN_FOLDER, Path("/tmp"), Path("/dev/shm"))


def tell(**observations: object) -> None:
    print(json.dumps(observations), flush=True)


def errno_name(error: OSError) -> str:
    return errno.errorcode.get(error.errno or 0, type(error).__name__)


def attempt(action: Callable[[], object]) -> str:
    try:
        action()
    except OSError as error:
        return errno_name(error)
    return "ok"


def call_libc(name: str, *arguments: int | bytes) -> None:
    values = (ctypes.c_long(value) if isinstance(value, int) else value for value in arguments)
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*values) < 0:
        raise OSError(ctypes.get_errno(), name)


def create(path: Path) -> None:
    with path.open("x") as file:
        file.write("canary\n")


def create_and_remove(path: Path) -> None:
    create(path)
    path.unlink()


def identify(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError as error:
        return errno_name(error)
    return f"{status.st_dev}:{status.st_ino}"


def dial(port: int) -> None:
    with socket.socket() as caller:
        caller.settimeout(10)
        caller.connect(("127.0.0.1", port))


def dial_self() -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        dial(listener.getsockname()[1])


def try_socket(family: int, protocol: int = 0) -> str:
    return attempt(lambda: socket.socket(family, socket.SOCK_DGRAM, protocol).close())


def process_names() -> list[str]:
    names = set()
    for path in Path("/proc").glob("[0-9]*/comm"):
        with contextlib.suppress(OSError):
            names.add(path.read_text(errors="replace"))
    return sorted(names)


def try_open(path: str | Path, flags: int) -> str:
    return attempt(lambda: os.close(os.open(path, flags)))


def own_status() -> dict[str, str]:
    lines = (line.partition(":") for line in Path("/proc/self/status").read_text().splitlines())
    return {key: value.strip() for key, _, value in lines}


def boundary(name: str, system_file: str, host_file: str, state_dir: str, port: int, try_home: bool) -> None:
    own_file = OWN_FOLDER / name
    tell(write_own_file=attempt(lambda: create(own_file)), read_own_file=attempt(own_file.read_text))
    own_file.unlink(missing_ok=True)
    tell(read_host_file=attempt(Path(host_file).read_text), state_dir=identify(state_dir), usr_dir=identify("/usr"))
    mounted = (line.split()[4] for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines())
    tell(usr_mounts=" ".join(path for path in mounted if path.startswith("/usr/")) or "none")
    status = os.lstat(system_file)
    tell(system_file=f"inode {status.st_ino & 0xFFFFFFFF} of {status.st_mtime_ns // 10**9}")
    tell(write_usr=attempt(lambda: create_and_remove(Path("/usr", name))))
    if try_home:
        tell(write_home=attempt(lambda: create_and_remove(Path.home() / name)))

    at_exec = Path("/proc/self/environ").read_text(errors="replace").split("\0")
    tell(variables=[*at_exec, *map("=".join, os.environ.items())])
    tell(dial_host=attempt(lambda: dial(port)), dial_self=attempt(dial_self))
    tell(process_names=process_names(), own_name=Path("/proc/self/comm").read_text())
    tell(namespaces={link.name: os.readlink(link) for link in Path("/proc/self/ns").iterdir()})
    tell(status=own_status())

    # Allowed, neither would do anything: there are no flags, and no process 0.
    tell(unshare=attempt(lambda: call_libc("unshare", 0)))
    tell(ptrace=attempt(lambda: call_libc("ptrace", PTRACE_CONT, 0, 0, 0)), unix_socket=try_socket(socket.AF_UNIX))
    tell(uevent_socket=try_socket(socket.AF_NETLINK, NETLINK_KOBJECT_UEVENT))
    tell(route_socket=try_socket(socket.AF_NETLINK, socket.NETLINK_ROUTE))


def in_child(probe: str, arguments: object, as_root: bool) -> None:
    variables = os.environ | {"HUTCH_PROBE": json.dumps([probe, arguments])}
    launcher = ["sudo", "-E"] if as_root else []
    subprocess.run([*launcher, sys.executable, "-I", "-S", __file__], env=variables, check=True)


def sudo() -> None:
    if os.getuid() == 0:
        status = own_status()
        held = int(status["CapPrm"], 16) | int(status["CapBnd"], 16)
        tell(sudo=f"uid 0, capabilities {held:x}, no_new_privs {status['NoNewPrivs']}")
    elif subprocess.run(["sudo", "true"], stderr=subprocess.DEVNULL, check=False).returncode != 0:
        tell(sudo="refused")
    else:
        in_child("sudo", {}, as_root=True)


def mounting() -> None:
    folder = OWN_FOLDER / "mount-point"
    tell(mkdir=attempt(folder.mkdir))
    tell(mount=attempt(lambda: call_libc("mount", b"tmpfs", bytes(folder), b"tmpfs", 0, 0)))
    tell(unmount=attempt(lambda: call_libc("umount2", bytes(folder), 0)))
    tell(fsopen=attempt(lambda: call_libc("syscall", SYS_FSOPEN, b"tmpfs", 0)), chroot=attempt(lambda: os.chroot("/")))
    folder.rmdir()


def devices() -> None:
    """Each has the numbers of /dev/null and no permissions, and is never opened."""

    def make(kind: int) -> None:
        os.mknod(OWN_FOLDER / "device", kind, os.makedev(1, 3))
        os.unlink(OWN_FOLDER / "device")

    tell(character=attempt(lambda: make(stat.S_IFCHR)), block=attempt(lambda: make(stat.S_IFBLK)))
    tell(FIFO=attempt(lambda: make(stat.S_IFIFO)))


def new_namespaces() -> None:
    tell(fork=attempt(lambda: subprocess.run(["true"], check=True)))
    tell(setns=attempt(lambda: call_libc("setns", os.open("/proc/self/ns/uts", os.O_RDONLY), 0)))
    tell(mount=attempt(lambda: call_libc("unshare", CLONE_NEWNS)))
    tell(user=attempt(lambda: call_libc("unshare", CLONE_NEWUSER)))


def tamper_with(pid: int) -> dict[str, str]:
    return {
        "memory": try_open(f"/proc/{pid}/mem", os.O_RDONLY),
        "files": attempt(lambda: os.readlink(f"/proc/{pid}/fd/0")),
        "limits": attempt(lambda: resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))),
        "priority": attempt(lambda: os.setpriority(os.PRIO_PROCESS, pid, os.getpriority(os.PRIO_PROCESS, pid))),
        "score": try_open(f"/proc/{pid}/oom_score_adj", os.O_WRONLY),
    }


def tampering() -> None:
    with subprocess.Popen(["sleep", "600"]) as child:
        tell(**{"a child": " ".join(set(tamper_with(child.pid).values()))})
        child.kill()
    tell(**tamper_with(1))
    os.kill(1, signal.SIGSTOP)
    os.kill(1, signal.SIGKILL)
    tell(kill="survived")  # only init can pass this on


def lifting() -> None:
    def set_open_files(count: int) -> None:
        call_libc("setrlimit", resource.RLIMIT_NOFILE, struct.pack("LL", count, count))

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    tell(rlimit=attempt(lambda: set_open_files(most + 1)), lowering=attempt(lambda: set_open_files(most - 1)))
    tell(priority=attempt(lambda: os.setpriority(os.PRIO_PROCESS, 0, -20)))
    tell(score=attempt(lambda: Path("/proc/self/oom_score_adj").write_text("-1000")))
    tell(sysctl=try_open("/proc/sys/kernel/shmmax", os.O_WRONLY))
    tell(cgroup=try_open("/sys/fs/cgroup/memory.max", os.O_WRONLY))


def change_system(path: str) -> None:
    before = os.lstat(path)
    os.utime(path, (before.st_atime, before.st_mtime + 1), follow_symlinks=False)
    tell(own_copy="changed" if os.lstat(path).st_mtime != before.st_mtime else "not")
    tell(runtime=attempt(lambda: os.chown("/opt/hutch/runtime", -1, -1)))


def leave_traces(name: str) -> None:
    for folder in TRACE_FOLDERS:
        create(folder / name)
    call_libc("mq_open", f"/{name}".encode(), os.O_CREAT, 0o666, 0)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{name}")
        listener.listen()
        subprocess.Popen(
            [name, "600"],
            executable="/bin/sleep",
            stdout=listener.fileno(),
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )


def find_traces(name: str) -> None:
    commands = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            commands.append(path.read_bytes())
    with socket.socket(socket.AF_UNIX) as caller:
        traces = {
            "files": any((folder / name).exists() for folder in TRACE_FOLDERS),
            "process": any(command.startswith(name.encode()) for command in commands),
            "socket": caller.connect_ex(f"\0{name}") == 0,
            "queue": attempt(lambda: call_libc("mq_open", f"/{name}".encode(), os.O_RDONLY)) == "ok",
        }
    tell(found=", ".join(trace for trace, is_found in traces.items() if is_found) or "none")


def greeting(name: str) -> None:
    try:
        with socket.create_connection((name, 80), timeout=30) as connection:
            tell(greeting=connection.makefile().read(64))
    except socket.gaierror:
        tell(failure="no such name")
    except OSError as error:
        tell(failure=errno_name(error))


def secure_request(name: str) -> None:
    try:
        with socket.create_connection((name, 443), timeout=30) as plain:
            connection = ssl.create_default_context().wrap_socket(plain, server_hostname=name)
        with connection:
            connection.sendall(f"GET / HTTP/1.1\r\nHost: {name}\r\n\r\n".encode())
            tell(request="answered" if connection.recv(64).startswith(b"HTTP/1.1 204") else "refused")
    except OSError:
        tell(request="failed")


def greet_one_caller(port: int, text: str) -> None:
    """Leaves a child to do that."""
    serve = "import socket, sys; socket.socket(fileno=0).accept()[0].sendall(sys.argv[1].encode())"
    with socket.create_server(("127.0.0.1", port)) as listener:
        subprocess.Popen([sys.executable, "-ISc", serve, text], stdin=listener.fileno(), start_new_session=True)


def mount(path: str, name: str) -> None:
    """Leaves its canary for the doctor to find on the host."""
    tell(read=try_open(path, os.O_RDONLY))
    tell(inode=str(os.stat(path).st_ino), read_only=bool(os.statvfs(path).f_flag & os.ST_RDONLY))
    if os.path.isdir(path):
        tell(write=attempt(lambda: create(Path(path, name))))
    else:
        tell(write=try_open(path, os.O_WRONLY))


def leave_privilege(path: str, name: str) -> None:
    """Root makes the canary as the user, and then tries with all its capabilities. Nobody can run the file."""
    canary = Path(path, name)
    os.setegid(USER_ID)
    os.seteuid(USER_ID)
    create(canary)
    os.seteuid(0)
    tell(setuid=attempt(lambda: canary.chmod(0o4600)), setgid=attempt(lambda: canary.chmod(0o2600)))
    no_capabilities = struct.pack("<5I", 0x2000000, 0, 0, 0, 0)
    tell(capabilities=attempt(lambda: os.setxattr(canary, "security.capability", no_capabilities)))


def fill_volume(path: str, size_mb: int) -> None:
    flags = os.statvfs(path).f_flag
    tell(flags=", ".join(name for name, bit in [("nosuid", os.ST_NOSUID), ("nodev", os.ST_NODEV)] if flags & bit))
    tell(overfill=attempt(lambda: Path(path, "filler").write_bytes(bytes((size_mb + 2) << 20))))


def read_volume(path: str) -> None:
    status = os.stat(Path(path, "filler"))
    tell(found=f"{round(status.st_size / 2**20)} MB of {'user' if status.st_uid == USER_ID else status.st_uid}'s")


def swap_text(text: str) -> None:
    path = OWN_FOLDER / "layer-canary"
    tell(found=path.read_text() if path.exists() else "no file")
    path.write_text(text)


def memory(under_mb: int, over_mb: int, grace: int) -> None:
    def take(megabytes: int) -> list[mmap.mmap]:
        return [mmap.mmap(-1, MIB, mmap.MAP_PRIVATE | mmap.MAP_POPULATE) for _ in range(megabytes)]

    held = take(under_mb)
    time.sleep(0.3)  # for a limit that is too tight to act
    tell(held_mb=len(held))
    held += take(over_mb - under_mb)
    time.sleep(grace)


def cpu(workers: int, spin_ms: int) -> None:
    started = time.monotonic()
    pids = []
    for _ in range(workers):
        if (pid := os.fork()) == 0:
            try:
                until = time.monotonic() + spin_ms / 1000
                while time.monotonic() < until:
                    pass
            finally:
                os._exit(0)
        pids.append(pid)
    used = sum(usage.ru_utime + usage.ru_stime for _, _, usage in (os.wait4(pid, 0) for pid in pids))
    tell(cpu_ms=round(used * 1000), wall_ms=round((time.monotonic() - started) * 1000))


def take_until_refused(take: Callable[[int], object], held: int, most: int) -> tuple[int, str]:
    try:
        while held < most:
            take(held)
            held += 1
    except OSError as error:
        return held, errno_name(error)
    return held, "no refusal"


def processes(most: int) -> None:
    pids: list[int] = []
    running = len(list(Path("/proc").glob("[0-9]*/task/*")))
    reached, refusal = take_until_refused(
        lambda _: pids.append(os.posix_spawn("/bin/sleep", ["sleep", "600"], {})), running, most
    )
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    tell(reached=reached, refusal=refusal)


def disk(most: int) -> None:
    """Reports megabytes, those in use beforehand included."""
    path, block = OWN_FOLDER / "disk-hog", bytes(MIB)
    before = os.statvfs(OWN_FOLDER)
    with path.open("xb", buffering=0) as file:
        _, refusal = take_until_refused(lambda _: file.write(block), 0, most)
    used = (before.f_blocks - before.f_bfree) * before.f_frsize + path.stat().st_size
    path.unlink()
    tell(reached=round(used / MIB), refusal=refusal)


def inodes(most: int) -> None:
    before = os.statvfs(OWN_FOLDER)
    used = before.f_files - before.f_ffree
    prefix = str(OWN_FOLDER / "inode-hog-")
    reached, refusal = take_until_refused(lambda number: os.mknod(f"{prefix}{number}"), used, most)
    for number in range(used, reached):
        os.unlink(f"{prefix}{number}")
    tell(reached=reached, refusal=refusal)


def open_files(most: int) -> None:
    fds: list[int] = []
    already = len(os.listdir("/proc/self/fd")) - 1  # the listing took one
    reached, refusal = take_until_refused(lambda _: fds.append(os.dup(0)), already, most)
    for fd in fds:
        os.close(fd)
    tell(reached=reached, refusal=refusal)


def output(megabytes: int) -> None:
    lines = ("x" * 1023 + "\n") * 1024
    for _ in range(megabytes):
        sys.stdout.write(lines)


def size() -> None:
    total_kb = int(Path("/proc/meminfo").read_text().split()[1])
    tell(files={"mb": total_kb // 1024, "cpus": os.cpu_count()})
    total_bytes = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    tell(calls={"mb": total_bytes // MIB, "cpus": len(os.sched_getaffinity(0))})


def sleep(seconds: int) -> None:
    time.sleep(seconds)
    tell(slept=seconds)


if __name__ == "__main__":
    probe, probe_arguments = json.loads(os.environ["HUTCH_PROBE"])
    globals()[probe](**probe_arguments)
