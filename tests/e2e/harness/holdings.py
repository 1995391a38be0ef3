"""What a server holds of the host, to compare before and after it has been put through something."""

import contextlib
import time
from pathlib import Path

from harness.accounts import CGROUP_ROOT
from harness.processes import children, descriptors_besides_clients, status_field
from harness.restarts import disks_of
from harness.waiting import PATIENCE_SECONDS, wait_until

GONE = (FileNotFoundError, ProcessLookupError)


def children_by_role(server):
    """A role is "init", or a program's name without "hutch-"."""
    roles = {}
    for pid in [*children(server.process.pid), *children(server.pid)]:
        with contextlib.suppress(*GONE):
            is_init = Path(f"/proc/{pid}/status").read_text().split("NSpid:")[1].split("\n")[0].endswith("\t1")
            roles.setdefault("init" if is_init else status_field(pid, "Name").removeprefix("hutch-"), []).append(pid)
    return roles


def _helpers_of(server):
    """The processes that last as long as the server, itself included."""
    helpers = {role: pids[0] for role, pids in children_by_role(server).items() if role not in ("init", "hutchd")}
    return helpers | {"server": server.pid, "supervisor": server.process.pid}


def _count_mounts(role, pid, server):
    """The host's own table changes by itself, so there only those in the server's folder count."""
    lines = Path(f"/proc/{pid}/mountinfo").read_text().splitlines()
    return sum(role not in ("server", "keeper", "supervisor") or str(server.state_dir) in line for line in lines)


def loop_devices_of(server):
    """Those that a disk of the server's is attached to, deleted or not."""
    devices = []
    for path in Path("/sys/block").glob("loop*/loop/backing_file"):
        with contextlib.suppress(OSError):
            if f"{server.state_dir}/data/disks/" in path.read_text():
                devices.append(path.parents[1].name)
    return devices


def holdings_of(server):
    helpers, processes = _helpers_of(server), children(server.process.pid)
    for pid in processes:
        processes.extend(children(pid))
    descriptors = {role: descriptors_besides_clients(pid) for role, pid in helpers.items()}
    cgroups = [Path(path) for path in descriptors["server"] if path.startswith(str(CGROUP_ROOT))]
    return {
        "processes": len(processes),
        "uids": len({status_field(pid, "Uid") for pid in processes}),
        "cgroups": sum(len(list(folder.glob("sandbox-*"))) for folder in cgroups),
        "archives": len(list(server.state_dir.glob("data/archive-*"))),
        "disks": len(disks_of(server)),
        "loop devices": len(loop_devices_of(server)),
        "descriptors": {role: len(targets) for role, targets in descriptors.items()},
        "mounts": {role: _count_mounts(role, pid, server) for role, pid in helpers.items()},
    }


def memory_kb_of(server):
    return {role: int(status_field(pid, "RssAnon")) for role, pid in _helpers_of(server).items()}


def wait_for_holdings(server, expected):
    """Ended sandboxes are cleared away in the background."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(*GONE):
            if holdings_of(server) == expected:
                return
        time.sleep(0.01)
    assert holdings_of(server) == expected


def idle_holdings_of(server):
    """For a new server with no pool, once the sandbox that proved its template has gone."""
    server.wait_until_keys_are_open()
    wait_until(lambda: "init" not in children_by_role(server), "the server has no sandbox")
    wait_until(lambda: not disks_of(server) and not loop_devices_of(server), "its disk has gone")
    wait_until(lambda: not children(_helpers_of(server)["keeper"]), "the keeper's workers have gone")
    assert server.control.get("/v2/sandboxes").json() == []
    return holdings_of(server)
