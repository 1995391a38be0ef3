"""Reopening a resumed standby's files, and retaking their locks.

A lock lets its holder keep part of a file's state in memory. If the lost cell changed the file, that memory is stale
and writing from it would destroy data. Such a file is left disabled: its descriptor stays O_PATH, and gives EBADF.
"""

import fcntl
import os
import re
import stat
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass

from . import databases, file_buffers, file_locks

DISABLED = "Files that were disabled to protect their contents, and must be opened again"
READ_ONLY = "Files whose descriptor is read-only here, as the original context writes through it"
CLOSED = "SQLite connections that were closed, losing only what was not committed"
REREAD = "DuckDB databases that were read again, losing only what was not committed"

# What a database keeps beside its main file. They stand or fall together.
_COMPANION = re.compile(r"(-wal|-shm|-journal|\.wal)$")
_CREATION_FLAGS = os.O_CREAT | os.O_EXCL | os.O_TRUNC | os.O_TMPFILE | os.O_NOFOLLOW
_LOCK_WAIT_SECONDS = 1.0  # For the dead kernel's children, which may share a lock, to die too.


@dataclass
class Descriptor:
    """A descriptor as it was at the checkpoint."""

    fd: int
    flags: int
    mode: int
    offset: int
    size: int
    modified: tuple[int, int]
    placeholder_inode: int
    fdinfo: str  # Empty unless it held a lock.

    @property
    def link(self) -> str:
        return f"/proc/self/fd/{self.fd}"

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode) or stat.S_ISDIR(self.mode)

    @property
    def is_writable(self) -> bool:
        return self.flags & os.O_ACCMODE != os.O_RDONLY

    @property
    def appends(self) -> bool:
        return bool(self.flags & os.O_APPEND)

    def is_placeholder(self) -> bool:
        """False once a fork handler or a finalizer has closed it, whoever has the number now."""
        try:
            is_dead = stat.S_ISSOCK(self.mode) or bool(fcntl.fcntl(self.fd, fcntl.F_GETFL) & os.O_PATH)
            return is_dead and os.fstat(self.fd).st_ino == self.placeholder_inode
        except OSError:
            return False

    def has_changed(self) -> bool:
        now = os.fstat(self.fd)
        return stat.S_ISREG(self.mode) and (now.st_size, divmod(now.st_mtime_ns, 10**9)) != (self.size, self.modified)

    def reopen(self, flags: int) -> None:
        opened = os.open(self.link, flags & ~_CREATION_FLAGS)
        try:
            if self.offset > 0 and not flags & os.O_PATH:
                os.lseek(opened, self.offset, os.SEEK_SET)
            os.dup2(opened, self.fd, inheritable=not self.flags & os.O_CLOEXEC)
        finally:
            os.close(opened)


def count_dead(descriptors: list[Descriptor]) -> Counter[str]:
    kinds = {stat.S_IFSOCK: "socket", stat.S_IFIFO: "pipe", stat.S_IFCHR: "terminal"}
    dead = (stat.S_IFMT(descriptor.mode) for descriptor in descriptors if descriptor.is_placeholder())
    return Counter(kinds[kind] for kind in dead if kind in kinds)


def restore(descriptors: list[Descriptor], is_branch: bool) -> dict[str, set[str]]:
    """Reopen what can safely be. Returns the paths of the rest, by what became of them."""
    families = defaultdict(list)
    for descriptor in descriptors:
        if descriptor.is_file and descriptor.is_placeholder():
            families[_COMPANION.sub("", _path(descriptor))].append(descriptor)

    outcomes: dict[str, set[str]] = {DISABLED: set(), READ_ONLY: set()}
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    for path, family in families.items():
        outcome: str | None = DISABLED
        with suppress(OSError):
            outcome = _share(family) if is_branch else _take_over(path, family, deadline)
        if outcome is DISABLED:
            for descriptor in family:
                descriptor.reopen(os.O_PATH)
        if outcome:
            outcomes[outcome].add(path)
    return outcomes


def settle_databases(outcomes: dict[str, set[str]], is_branch: bool) -> dict[str, set[str]]:
    outcomes[CLOSED] = databases.close_connections(outcomes[DISABLED])
    outcomes[REREAD] = databases.reattach_duckdb(outcomes[DISABLED], is_branch)
    outcomes[DISABLED] -= outcomes[CLOSED] | outcomes[REREAD]
    return outcomes


def _path(descriptor: Descriptor) -> str:
    return os.readlink(descriptor.link).removesuffix(" (deleted)")


def _share(family: list[Descriptor]) -> str | None:
    """In a branch. The original keeps its locks, and will itself write what it has buffered."""
    if any(descriptor.fdinfo for descriptor in family):
        return DISABLED
    outcome = None
    for descriptor in family:
        if not descriptor.is_writable or databases.is_sqlite(descriptor.link):
            descriptor.reopen(descriptor.flags)
            continue
        # Two writers that each keep an offset would overwrite one another.
        descriptor.reopen(descriptor.flags if descriptor.appends else descriptor.flags & ~os.O_ACCMODE)
        file_buffers.discard(descriptor.fd)
        if not descriptor.appends:
            outcome = READ_ONLY
    return outcome


def _take_over(path: str, family: list[Descriptor], deadline: float) -> str | None:
    if _is_stale(path, family):
        return DISABLED
    for descriptor in family:
        descriptor.reopen(descriptor.flags)
        if descriptor.is_writable and descriptor.has_changed():
            file_buffers.reconcile(descriptor.fd, descriptor.size)
    # Last, because closing any descriptor of a file drops the process's POSIX locks on it.
    for descriptor in family:
        for lock in file_locks.parse(descriptor.fdinfo):
            file_locks.take(descriptor.fd, lock, deadline)
    # Another process may have used the moment in which nobody held them.
    return DISABLED if _is_stale(path, family) else None


def _is_stale(path: str, family: list[Descriptor]) -> bool:
    locks = [(_path(member), lock) for member in family for lock in file_locks.parse(member.fdinfo)]
    if not locks:
        return False
    if any(os.fstat(member.fd).st_nlink == 0 for member in family):
        return True
    if databases.is_idle_in_wal_mode(path, locks):
        return False
    # DuckDB opens its log only at the first write.
    if os.path.exists(log := path + ".wal") and log not in map(_path, family):
        return True
    is_plain_log = len(family) == 1 and family[0].appends
    return not is_plain_log and any(member.has_changed() for member in family)
