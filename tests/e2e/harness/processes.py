"""The host's view of a server's processes, from /proc."""

import contextlib
import os
import select
import signal
from pathlib import Path


def status_field(pid, name):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(f"{name}:"))


def peak_memory_bytes(pid):
    return int(status_field(pid, "VmHWM")) * 1024


def children(pid):
    """Those that its first thread made, or was given."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    return []


def named(pids, name):
    found = []
    for pid in pids:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if status_field(pid, "Name") == name and status_field(pid, "State") != "Z":
                found.append(pid)
    return found


def descendants(ancestor):
    by_parent = {}
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            by_parent.setdefault(int(status_field(pid, "PPid")), []).append(pid)
    found = list(by_parent.get(ancestor, []))
    for pid in found:
        found.extend(by_parent.get(pid, []))
    return found


def descriptors(pid):
    """What the process has open. It may close some, or end, meanwhile."""
    targets = []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                targets.append(os.readlink(link))
    return targets


def descriptors_besides_clients(pid):
    """What the process has open, less the TCP connections that a client still keeps: their number is its choice."""
    established = "01"
    rows = [line.split() for line in Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:]]
    kept = {f"socket:[{row[9]}]" for row in rows if row[3] == established}
    return [target for target in descriptors(pid) if target not in kept]


class ProcessSet:
    """Follows processes by pidfd, so that neither reparenting nor a reused pid misleads. Kills them on exit."""

    def __init__(self, pids):
        self._pidfds = {}
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                self._pidfds[pid] = os.pidfd_open(pid)

    def alive(self):
        return [pid for pid, pidfd in self._pidfds.items() if not select.select([pidfd], [], [], 0)[0]]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pidfd in self._pidfds.values():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                signal.pidfd_send_signal(pidfd, signal.SIGKILL)
            os.close(pidfd)
