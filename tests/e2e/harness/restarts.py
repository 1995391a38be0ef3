"""One state directory, served by one server after another."""

import contextlib
import os
import signal
import sqlite3
import tempfile
from pathlib import Path

from e2b_code_interpreter import Sandbox

from harness.cells import value_of
from harness.paths import HUTCHD
from harness.processes import ProcessSet, children, descendants, status_field
from harness.server import running_server
from harness.waiting import wait_until

REDUCED = ("--mode", "reduced")


class Site:
    def __init__(self, directory, cleanup):
        self.directory, self._cleanup = directory, cleanup
        self.state_dir = directory / "state"

    def start(self, *options, preload=False, **settings):
        wait_until(lambda: not (self.state_dir / "env").exists(), "the last server's env file is withdrawn")
        log_folder = Path(tempfile.mkdtemp(dir=self.directory))
        options = options if "--pool-size" in options else ["--pool-size", 1, *options]
        server = running_server(log_folder, options, state_dir=self.state_dir, preload=preload, **settings)
        return self._cleanup.enter_context(server)


def archives_of(server):
    return {archive for state_dir in server.state_dirs for archive in state_dir.glob("data/archive-*")}


def disks_of(server):
    return {disk for state_dir in server.state_dirs for disk in state_dir.glob("data/disks/disk-*")}


def layers_of(server):
    return set(filter(_is_sealed, disks_of(server)))


def _is_sealed(disk):
    with contextlib.suppress(FileNotFoundError):
        return disk.stat().st_mode & 0o777 == 0o400


def database_of(site):
    """The store, for a with statement. Statements commit as they run."""
    return contextlib.closing(sqlite3.connect(site.state_dir / "data/store.db", timeout=30, isolation_level=None))


def disk_of(site, sandbox):
    sandbox.files.exists("/")  # This waits for its row.
    return recorded_disk_of(site, sandbox)


def recorded_disk_of(site, sandbox):
    with database_of(site) as database:
        [(name,)] = database.execute("SELECT disk FROM sandboxes WHERE id = ?", [sandbox.sandbox_id])
    return site.state_dir / "data/disks" / name


def kill_everything(server):
    """Nothing of the server's gets to tidy up. The next server on the state directory does."""
    helpers = [*children(server.process.pid), *children(server.pid)]
    for pid in [server.process.pid, *helpers]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGSTOP)
    with ProcessSet(descendants(server.process.pid)):
        pass
    server.kill()
    server.env_file.rename(server.state_dir / "env.stopped")  # Or it would pass for the next server's.


def connect(server, sandbox, **options):
    """The sandbox, as this server offers it. That resumes a paused one."""
    return Sandbox.connect(sandbox.sandbox_id, **options, **server.sdk_options)


def processes_in(server, sandbox):
    """The host's pids of a sandbox's processes, init first."""
    namespace = value_of(sandbox, "os.readlink('/proc/self/ns/pid')")
    for pid in descendants(server.process.pid):
        # Init's own link is not for an ordinary user to read.
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{pid}/ns/pid") == namespace:
                parent = int(status_field(pid, "PPid"))
                init = pid if parent in (server.process.pid, *server.hutchd_pids()) else parent
                return [init, *descendants(init)]
    raise AssertionError("the sandbox has no processes")


def info_of(server, sandbox):
    return server.control.get(f"/sandboxes/{sandbox.sandbox_id}").json()


def policy_of(server, sandbox):
    return server.control.get(f"/hutch/v1/sandboxes/{sandbox.sandbox_id}/policy").json()


def state_of(server, sandbox):
    """ "running", "paused", or None if there is no such sandbox."""
    return info_of(server, sandbox).get("state")


def log_of(server, sandbox):
    entries = server.control.get(f"/v2/sandboxes/{sandbox.sandbox_id}/logs").json()["logs"]
    return "\n".join(entry["message"] for entry in entries)


def with_small_disk(state_dir, megabytes):
    """A launcher for root, under which the store has a file system of that size."""
    data = state_dir / "data"
    data.mkdir(mode=0o700, parents=True)
    mount = f'mount -t tmpfs -o size={megabytes}m,mode=700 tmpfs {data} && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", mount, "sh"]


def with_images(folder, current, *older, older_release=None):
    """A launcher for root, under which the runtime has just these images. All have the real image's files."""
    real = Path(f"{(HUTCHD.parents[1] / 'lib/hutch/runtime').resolve()}.images")
    images, release = Path(tempfile.mkdtemp(dir=folder)), (real / "current/release").read_text()
    steps = []
    for digest in (current, *older):
        (images / digest).mkdir(mode=0o700)
        (images / digest / "root").mkdir()
        (images / digest / "release").write_text(release if digest == current else older_release or release)
        steps.append(f"mount --bind {real}/current/root {images}/{digest}/root")
    (images / "current").symlink_to(current)
    script = " && ".join([*steps, f"mount --rbind {images} {real}", 'exec "$@"'])
    return ["unshare", "--mount", "sh", "-c", script, "sh"]
