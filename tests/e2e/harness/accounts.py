"""The different people who might start a server: whoever runs the tests, and ordinary users that root makes up."""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.waiting import wait_until

TEST_UID = 61234
SUBORDINATE_FIRST, SUBORDINATE_COUNT = 1_900_000_000, 65536
CGROUP_ROOT = Path("/sys/fs/cgroup")
IS_CGROUP_V2 = (CGROUP_ROOT / "cgroup.controllers").exists()
V1_REQUIRED_CONTROLLERS = ("memory", "pids", "cpu")
V1_CONTROLLERS = (*V1_REQUIRED_CONTROLLERS, "freezer", "cpuacct")

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can arrange this")


@dataclass
class Account:
    uid: int
    gid: int
    home: Path
    launcher: list[str]
    v1_cgroups: Sequence[str] = ()

    def make_folder(self):
        """A new folder that only this account can enter."""
        folder = Path(tempfile.mkdtemp(dir=self.home))
        os.chown(folder, self.uid, self.gid)
        return folder

    def write(self, path, text):
        path.write_text(text)
        path.chmod(0o600)
        os.chown(path, self.uid, self.gid)


def cgroups_of(pid, controllers=V1_CONTROLLERS):
    """The folders of a process's cgroups: the only one under v2, and under v1 those of these controllers."""
    entries = [line.split(":", 2)[1:] for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines()]
    wanted = {""} if IS_CGROUP_V2 else set(controllers)
    return [CGROUP_ROOT / names / path.lstrip("/") for names, path in entries if wanted & set(names.split(","))]


def _try_rmdir(path):
    with contextlib.suppress(OSError):
        path.rmdir()
    return not path.exists()


@contextlib.contextmanager
def _delegated_v1_cgroup(parent):
    cgroup = Path(tempfile.mkdtemp(prefix="test-", dir=parent))
    try:
        os.chown(cgroup, TEST_UID, TEST_UID)
        yield str(cgroup)
    finally:
        wait_until(lambda: _try_rmdir(cgroup), f"{cgroup} is empty")


@contextlib.contextmanager
def limited_memory(megabytes):
    """A launcher for root, under which the server and all its sandboxes have this much memory."""
    if IS_CGROUP_V2:
        limits = [f"--property={x}" for x in ("Delegate=yes", "OOMPolicy=continue", f"MemoryMax={megabytes}M")]
        yield ["systemd-run", "--scope", "--quiet", *limits]
        return
    [parent] = cgroups_of("self", ["memory"])
    with _delegated_v1_cgroup(parent) as cgroup:
        Path(cgroup, "memory.limit_in_bytes").write_text(str(megabytes << 20))
        yield ["sh", "-c", f'echo 0 > {cgroup}/cgroup.procs && exec "$@"', "sh"]


@contextlib.contextmanager
def own_account():
    with tempfile.TemporaryDirectory(prefix="hutch-test-") as home:
        yield Account(os.geteuid(), os.getegid(), Path(home), [])


@contextlib.contextmanager
def ordinary_account(*, subordinate_ids, cgroup, v1_controllers=V1_CONTROLLERS):
    with contextlib.ExitStack() as cleanup:
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="hutch-test-")))
        home.chmod(0o755)
        (home / "scratch").mkdir()
        parents = cgroups_of("self", v1_controllers) if cgroup and not IS_CGROUP_V2 else []
        settings = {
            "uid": TEST_UID,
            "scratch": str(home / "scratch"),
            "range": f"{SUBORDINATE_FIRST}:{SUBORDINATE_COUNT}" if subordinate_ids else None,
            "v1_cgroups": [cleanup.enter_context(_delegated_v1_cgroup(parent)) for parent in parents],
            "in_scope": cgroup and IS_CGROUP_V2,
        }
        scope = ["systemd-run", "--scope", "--quiet", "--property=Delegate=yes"] if settings["in_scope"] else []
        launcher = [*scope, sys.executable, str(Path(__file__).with_name("launch.py")), json.dumps(settings)]
        yield Account(TEST_UID, TEST_UID, home, launcher, settings["v1_cgroups"])
