"""A server that root starts as a service with Delegate=yes uses that cgroup, and leaves it as it was."""

import subprocess

import pytest

from harness.accounts import CGROUP_ROOT, cgroups_of, needs_root
from harness.paths import HUTCHD
from harness.waiting import PATIENCE_SECONDS, wait_until

pytestmark = [pytest.mark.boundary, needs_root]

# systemd removes a service's cgroup once it stops, so the service itself describes it. ExecStopPost runs in .control.
DESCRIBE = """
cd {cgroup}
stat --format '%n %u %g %a' . cgroup.procs cgroup.subtree_control
grep -H ^ cgroup.subtree_control cgroup.type
find . -mindepth 1 -type d ! -name .control
"""


def systemctl(*arguments):
    return subprocess.check_output(["systemctl", *arguments], text=True, timeout=PATIENCE_SECONDS).strip()


@pytest.mark.parametrize("signal", ["TERM", "KILL"])
def test_the_services_cgroup_is_left_as_it_was(tmp_path, signal):
    unit = f"hutch-{signal}.service"
    cgroup = CGROUP_ROOT / "system.slice" / unit
    describe, before, after = tmp_path / "describe", tmp_path / "before", tmp_path / "after"
    describe.write_text(DESCRIBE.format(cgroup=cgroup))
    # The first description is made by the process that becomes the server, so that it is alone.
    start = f"sh {describe} >{before}; exec {HUTCHD} --listen 127.0.0.1:0 --state-dir {tmp_path}/state"
    properties = ["Delegate=yes", f"ExecStopPost=sh -c 'sh {describe} >{after}'"]
    options = [f"--property={setting}" for setting in properties]
    subprocess.run(["systemd-run", "--quiet", "--collect", "--unit", unit, *options, "sh", "-c", start], check=True)
    try:
        wait_until(lambda: (tmp_path / "state/env").exists() or not cgroup.exists(), "hutchd is ready")
        pid = systemctl("show", "--value", "--property=MainPID", unit)
        assert cgroups_of(pid) == [cgroup / f"hutch-{pid}/server"]
        assert list(cgroup.glob("hutch-*/sandbox-*"))
        assert (cgroup / "cgroup.subtree_control").read_text() == "cpu memory pids\n"

        systemctl("kill", "--kill-whom=main", f"--signal={signal}", unit)
        wait_until(lambda: not cgroup.exists(), "the service has stopped")
    finally:
        if cgroup.exists():
            systemctl("stop", unit)

    assert "cgroup.type:domain" in before.read_text()
    assert after.read_text() == before.read_text()
