"""Who the server's processes are on the host, what the policy route says of it, and what is left afterwards."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from harness.accounts import (
    IS_CGROUP_V2,
    SUBORDINATE_COUNT,
    SUBORDINATE_FIRST,
    V1_REQUIRED_CONTROLLERS,
    cgroups_of,
    needs_root,
    ordinary_account,
)
from harness.boundary import LIMITS, ways
from harness.cells import run
from harness.processes import children, descendants, status_field
from harness.restarts import policy_of
from harness.server import running_server
from harness.waiting import wait_until

pytestmark = pytest.mark.boundary


def host_pid_of(server, sandbox):
    """Finds a sandbox's kernel among the host's processes, by a name that it gives itself."""
    name = sandbox.sandbox_id[:15]
    run(sandbox, f"import ctypes; ctypes.CDLL(None).prctl(15, {name.encode()})")
    for pid in descendants(server.process.pid):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if status_field(pid, "Name") == name:
                return pid
    raise AssertionError("the sandbox has no process")


def keeper_of(server):
    for pid in children(server.process.pid):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if status_field(pid, "Name") == "hutch-keeper":
                return pid
    raise AssertionError("the server has no keeper")


@ways()
def test_no_process_but_the_supervisor_and_the_full_modes_keeper_is_root_once_the_server_serves(bounded, confined):
    checked, roots = [], set()
    keeper = keeper_of(bounded)
    for pid in [bounded.process.pid, *descendants(bounded.process.pid)]:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            lines = Path(f"/proc/{pid}/status").read_text().splitlines()
            if "0" in [word for line in lines if line.startswith(("Uid", "Gid")) for word in line.split()]:
                roots.add(status_field(pid, "Name"))
            checked.append(pid)

    supervisor = {"hutch-supervise"} if bounded.account.uid == 0 else set()
    assert roots == supervisor | ({"hutch-keeper"} if bounded.is_full else set())
    assert status_field(keeper, "NoNewPrivs") == "1"
    assert host_pid_of(bounded, confined) in checked
    assert int(status_field(bounded.pid, "CapPrm"), 16) == 0
    assert status_field(bounded.pid, "NoNewPrivs") == "1"


@ways()
def test_each_sandbox_has_a_host_uid_of_its_own_wherever_there_is_a_range(bounded):
    sandboxes = [bounded.create_sandbox() for _ in range(2)]
    uids = [int(status_field(host_pid_of(bounded, sandbox), "Uid")) for sandbox in sandboxes]
    server_uid = int(status_field(bounded.pid, "Uid"))
    has_range = bounded.account.uid == 0 or bounded.way == "subuids"

    assert len({*uids, server_uid}) == (3 if has_range else 1)
    if bounded.way == "subuids":
        assert all(0 <= uid - SUBORDINATE_FIRST < SUBORDINATE_COUNT for uid in uids)
    reported = [(policy["hostUid"], policy["hostUidIsShared"]) for policy in (policy_of(bounded, s) for s in sandboxes)]
    assert reported == [(uid, not has_range) for uid in uids]


@needs_root
@ways("own")
def test_two_servers_use_different_uids(server, sandbox, bounded, confined):
    assert abs(policy_of(server, sandbox)["hostUid"] - policy_of(bounded, confined)["hostUid"]) > 2000


@ways("own", "weak")
def test_the_policy_route_gives_what_is_in_force(bounded, confined):
    policy = policy_of(bounded, confined)

    assert policy["mounts"] == [{"path": "/data/in", "writable": False}, {"path": "/out", "writable": True}]
    assert (policy["limits"]["memoryMB"], policy["limits"]["maxPids"]) == (LIMITS["memory-mb"], LIMITS["max-pids"])
    assert (policy["limits"]["enforcedBy"] == "weak") == (policy["limits"]["cpus"] is None) == (bounded.way == "weak")
    bounded.anonymous.get(f"/hutch/v1/sandboxes/{confined.sandbox_id}/policy").assert_error(401)
    bounded.control.get("/hutch/v1/sandboxes/unknown/policy").assert_error(404)


def freeze(pid):
    [group] = cgroups_of(pid, ["freezer"])
    assert group.name.startswith("sandbox-")
    if IS_CGROUP_V2:
        (group / "cgroup.freeze").write_text("1")
        wait_until(lambda: "frozen 1" in (group / "cgroup.events").read_text(), "the sandbox is frozen")
    else:
        (group / "freezer.state").write_text("FROZEN")
        wait_until(lambda: (group / "freezer.state").read_text() == "FROZEN\n", "the sandbox is frozen")


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_cgroups_go_with_their_sandbox_and_their_server(start_server, ending):
    server = start_server()
    first, second = server.create_sandbox(), server.create_sandbox()
    groups = cgroups_of(host_pid_of(server, first))
    assert groups
    assert all(group.is_dir() and group.parent.name == f"hutch-{server.process.pid}" for group in groups)

    first.kill()
    wait_until(lambda: not any(map(os.path.exists, groups)), "the sandbox's cgroups have gone")
    assert second.run_code("1").text == "1"
    if ending == "kill":
        freeze(host_pid_of(server, second))
    getattr(server, ending)()

    wait_until(lambda: not any(group.parent.exists() for group in groups), "the server's cgroups have gone")
    assert not server.env_file.exists()


def test_the_next_server_ends_a_frozen_sandbox_that_lost_its_keeper_too(start_server):
    server = start_server("--pool-size", 0)
    pid = host_pid_of(server, server.create_sandbox())
    groups = cgroups_of(pid)
    freeze(pid)
    os.kill(server.pid, signal.SIGSTOP)  # or it would notice, and end the sandbox itself
    os.kill(keeper_of(server), signal.SIGKILL)
    server.kill()

    start_server("--pool-size", 0)

    wait_until(lambda: not any(group.parent.exists() for group in groups), "the first server's cgroups have gone")


@needs_root
@pytest.mark.skipif(IS_CGROUP_V2, reason="every v2 cgroup can freeze")
def test_the_v1_freezer_is_optional(server):
    with (
        ordinary_account(subordinate_ids=False, cgroup=True, v1_controllers=V1_REQUIRED_CONTROLLERS) as account,
        running_server(account.make_folder(), launcher=account.launcher, preload=False) as without,
    ):
        assert without.create_sandbox().run_code("6 * 7").text == "42"
        wait_until(lambda: "no writable cgroup freezer" in without.log(), "the log says what is missing")
    assert "freezer" not in server.log()


@needs_root
def test_servers_share_a_small_range_of_single_uids(start_server):
    options = ["--mode=reduced", "--uid-range=1599000000:132", "--pool-size=0", "--max-sandboxes=2"]
    assert "from 1599000074 to 1599000131" in start_server(*options).log()
    assert "from 1599000016 to 1599000073" in start_server(*options).log()
