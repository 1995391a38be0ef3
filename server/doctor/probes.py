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
import signal
import socket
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


def call_libc(name: str, *arguments: int) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*map(ctypes.c_long, arguments)) < 0:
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


def boundary(name: str, host_file: str, state_dir: str, port: int, try_home: bool) -> None:
    own_file = OWN_FOLDER / name
    tell(write_own_file=attempt(lambda: create(own_file)), read_own_file=attempt(own_file.read_text))
    own_file.unlink(missing_ok=True)
    tell(read_host_file=attempt(Path(host_file).read_text), state_dir=identify(state_dir), usr_dir=identify("/usr"))
    tell(write_usr=attempt(lambda: create_and_remove(Path("/usr", name))))
    if try_home:
        tell(write_home=attempt(lambda: create_and_remove(Path.home() / name)))

    at_exec = Path("/proc/self/environ").read_text(errors="replace").split("\0")
    tell(variables=[*at_exec, *map("=".join, os.environ.items())])
    tell(dial_host=attempt(lambda: dial(port)), dial_self=attempt(dial_self))
    tell(process_names=process_names(), own_name=Path("/proc/self/comm").read_text())
    tell(namespaces={link.name: os.readlink(link) for link in Path("/proc/self/ns").iterdir()})
    lines = (line.partition(":") for line in Path("/proc/self/status").read_text().splitlines())
    tell(status={key: value.strip() for key, _, value in lines})

    # Allowed, neither would do anything: there are no flags, and no process 0.
    tell(unshare=attempt(lambda: call_libc("unshare", 0)))
    tell(ptrace=attempt(lambda: call_libc("ptrace", PTRACE_CONT, 0, 0, 0)), unix_socket=try_socket(socket.AF_UNIX))
    tell(uevent_socket=try_socket(socket.AF_NETLINK, NETLINK_KOBJECT_UEVENT))
    tell(route_socket=try_socket(socket.AF_NETLINK, socket.NETLINK_ROUTE))


def boundary_of_child(**arguments: object) -> None:
    variables = os.environ | {"HUTCH_PROBE": json.dumps(["boundary", arguments])}
    subprocess.run([sys.executable, "-I", "-S", __file__], env=variables, check=True)


def greeting(name: str) -> None:
    try:
        with socket.create_connection((name, 80), timeout=30) as connection:
            tell(greeting=connection.makefile().read(64))
    except socket.gaierror:
        tell(failure="no such name")
    except OSError as error:
        tell(failure=errno_name(error))


def mount(path: str, name: str) -> None:
    """Leaves its canary for the doctor to find on the host."""
    tell(read=attempt(lambda: os.close(os.open(path, os.O_RDONLY))))
    tell(inode=str(os.stat(path).st_ino), read_only=bool(os.statvfs(path).f_flag & os.ST_RDONLY))
    if os.path.isdir(path):
        tell(write=attempt(lambda: create(Path(path, name))))
    else:
        tell(write=attempt(lambda: os.close(os.open(path, os.O_WRONLY))))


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
