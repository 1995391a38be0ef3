"""Reaches a snapshot's archive, and the program that writes it."""

import contextlib
import hashlib
import os
import signal
import sqlite3
import zlib
from concurrent.futures import ThreadPoolExecutor

from harness.cells import run
from harness.processes import descendants, status_field
from harness.restarts import archives_of, processes_in
from harness.waiting import wait_until

_STALLER = """
import os, time
class Staller:
    def __reduce__(self):
        while os.system('grep -qsx hutch-archive /proc/[0-9]*/comm') == 0: time.sleep(0.01)
        return int, ()
staller = Staller()
"""


def with_checksum(body):
    """As formats 1 and 2 end."""
    return body + zlib.crc32(body).to_bytes(4, "little")


def rewritten(old, new):
    return lambda data: data.replace(old, new)


def take_snapshot(server, sandbox):
    """Its id, and the path of its archive."""
    before = archives_of(server)
    snapshot_id = sandbox.create_snapshot().snapshot_id
    [path] = archives_of(server) - before
    return snapshot_id, path


def store_instead(site, archive, data):
    """With the store's own checksum made to match, so that it is the sandbox that meets the change."""
    archive.write_bytes(data)
    with contextlib.closing(sqlite3.connect(site.state_dir / "data/store.db", isolation_level=None)) as database:
        database.execute(
            "UPDATE snapshots SET archive_bytes = ?, archive_checksum = ? WHERE archive = ?",
            (len(data), f"sha256:{hashlib.sha256(data).hexdigest()}", archive.name),
        )


@contextlib.contextmanager
def archiver_killed(server, sandbox):
    """Kills the archiver of the block's save. The variable `staller` keeps that from ending first."""
    run(sandbox, _STALLER)
    init = processes_in(server, sandbox)[0]

    def kill():
        for pid in descendants(init):
            with contextlib.suppress(OSError):
                if status_field(pid, "Name") == "hutch-archive":
                    os.kill(pid, signal.SIGKILL)
                    return True
        return False

    with ThreadPoolExecutor() as pool:
        killing = pool.submit(wait_until, kill, "the archiver is killed")
        yield
        killing.result()
