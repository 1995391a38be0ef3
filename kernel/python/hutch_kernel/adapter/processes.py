"""A Jupyter kernel's processes. They stay in the adapter's process group, which init kills with the context."""

import os
import re
import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn


def list_group() -> dict[int, int]:
    """The parent of each other process in the group."""
    parents = {}
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        with suppress(OSError):
            if pid != os.getpid() and os.getpgid(pid) == os.getpgrp():
                parents[pid] = int(_read_stat(pid)[1])
    return parents


def list_all_but(spared: set[int]) -> list[int]:
    """The group, less those processes and their descendants."""
    parents = list_group()
    spared = set(spared)
    while more := {pid for pid, parent in parents.items() if parent in spared} - spared:
        spared |= more
    return sorted(parents.keys() - spared)


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            if os.getpgid(pid) == os.getpgrp():  # The pid of one that ended may be another's now.
                os.kill(pid, number)


def take_usage(pids: Iterable[int]) -> tuple[int, int]:
    """Their CPU time so far, with that of the children that they waited for, and their peak memory, which is reset."""
    ticks = peak_bytes = 0
    for pid in pids:
        with suppress(OSError):
            ticks += sum(map(int, _read_stat(pid)[11:15]))
            if peak := re.search(rb"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_bytes()):
                peak_bytes += int(peak[1]) * 1024
                Path(f"/proc/{pid}/clear_refs").write_text("5")
    return ticks * 1_000_000 // os.sysconf("SC_CLK_TCK"), peak_bytes


def end_as(returncode: int) -> NoReturn:
    """End as the kernel did, so that init reports its signal or status."""
    if returncode < 0:
        with suppress(OSError):  # SIGKILL has no other action.
            signal.signal(-returncode, signal.SIG_DFL)
        os.kill(os.getpid(), -returncode)
    os._exit(returncode & 0xFF)


def _read_stat(pid: int) -> list[bytes]:
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
