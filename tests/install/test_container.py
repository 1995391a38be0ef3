"""The container, with no engine: its steps are replayed, and it runs with the privileges that the manual gives it."""

import argparse
import contextlib
import json
import os
import re
import shlex
import shutil
import signal

import pytest

from harness.paths import ROOT
from harness.processes import children, named, status_field
from harness.server import TAKEN_OVER
from harness.waiting import PATIENCE_SECONDS, wait_until
from machines import UID_RANGE, Machine, Root


def replay(dockerfile, folder):
    """Returns the last stage's root, and its entry point."""
    stages, entry_point = {}, None
    ignored = shutil.ignore_patterns(*(ROOT / ".dockerignore").read_text().replace("**/", "").split())
    for line in re.findall(r"^[A-Z].*", dockerfile.replace("\\\n", ""), re.MULTILINE):
        instruction, rest = line.split(" ", 1)
        match instruction, rest.split():
            case "FROM", ["debian:12-slim", *alias]:
                name = alias[-1] if alias else "last"
                root = stages[name] = Root(folder / name)
            case "COPY", [".", target]:
                shutil.copytree(ROOT, root / target, symlinks=True, ignore=ignored)
            case "COPY", [stage, source, target]:
                shutil.copytree(stages[stage.removeprefix("--from=")] / source, root / target)
            case "RUN", _:
                root.run(rest)
            case "ENTRYPOINT", _:
                entry_point = json.loads(rest)
            case _:
                assert instruction in ("VOLUME", "EXPOSE"), line
    shutil.rmtree(stages["package"].path)
    return root, entry_point


def documented_run(name):
    """The manual's `docker run` line for the container of that name. An option that is not imitated is an error."""
    parser = argparse.ArgumentParser()
    for option in ["--name", "--publish", "--volume", "--stop-timeout", "--user", "--tmpfs"]:
        parser.add_argument(option)
    parser.add_argument("--cap-drop", required=True, choices=["ALL"])
    parser.add_argument("--cap-add", action="append", default=[])
    parser.add_argument("--security-opt", action="append")
    parser.add_argument("--detach", action="store_true")
    parser.add_argument("--read-only", action="store_true", required=True)
    parser.add_argument("image")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    manual = (ROOT / "docs/install.md").read_text().replace("\\\n", "")
    runs = [parser.parse_args(shlex.split(line)) for line in re.findall(r"^docker run (.*)", manual, re.MULTILINE)]
    [run] = [run for run in runs if run.name == name]
    # Nothing here masks /proc or loads a profile.
    assert {"seccomp=unconfined", "apparmor=unconfined", "systempaths=unconfined"} <= set(run.security_opt)
    return run


@contextlib.contextmanager
def container(image, run):
    root, entry_point = image
    mounts = [f"mount --bind {path} {path}" for path in re.findall(r":(/.*)", run.volume or "")]
    mounts += [f"mount -t tmpfs -o noexec,nosuid,nodev tmpfs {run.tmpfs}"] if run.tmpfs else []
    prepare = "; ".join([*mounts, "mount -o remount,bind,ro /", 'exec "$@"'])
    privileges = ["setpriv", "--bounding-set=" + ",".join(["-all", *(f"+{name.lower()}" for name in run.cap_add)])]
    privileges += ["--no-new-privs"] if "no-new-privileges" in run.security_opt else []
    privileges += [f"--reuid={run.user}", f"--regid={run.user}", "--init-groups"] if run.user else []
    arguments = run.arguments + ([] if run.user else ["--uid-range", UID_RANGE])
    (root / "/var/lib/hutch").mkdir(exist_ok=True)
    with contextlib.ExitStack() as cleanup:
        command = ["sh", "-ec", prepare, "sh", *privileges, *entry_point, *arguments]
        yield Machine(root, command, cleanup, "rw" if "writable-cgroups=true" in run.security_opt else "ro")


def server_in(machine):
    """Process 1 is its supervisor."""
    [pid] = named(children(machine.pid), "hutchd")
    return pid


def stop(machine):
    os.kill(machine.pid, signal.SIGTERM)
    assert machine.process.wait(PATIENCE_SECONDS) == 0, machine.log_file.read_text()


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return replay((ROOT / "Dockerfile").read_text(), tmp_path_factory.mktemp("image"))


def test_it_serves_with_full_limits_and_keeps_sandboxes_in_its_volume(image, tmp_path):
    with container(image, documented_run("hutch")) as machine:
        machine.wait_for("/var/lib/hutch/env")
        machine.check_job("/var/lib/hutch/env", tmp_path)
        assert "weak" not in machine.log_file.read_text()
        assert int(status_field(server_in(machine), "CapPrm"), 16) == 0
        sandbox = machine.run("hutch create").strip()
        machine.run(f"hutch run --no-save --sandbox {sandbox} --code 'x = 6'")
        os.kill(server_in(machine), signal.SIGKILL)
        wait_until(lambda: TAKEN_OVER in machine.log_file.read_text(), "a new hutchd has taken over")
        assert int(status_field(server_in(machine), "CapPrm"), 16) == 0
        stop(machine)

    with container(image, documented_run("hutch")) as machine:
        machine.wait_for("/var/lib/hutch/env")
        assert machine.run(f"hutch run --quiet --no-save --sandbox {sandbox} --code 'x * 7'") == "42\n"
        stop(machine)


@pytest.mark.parametrize("capability", documented_run("hutch").cap_add)
def test_it_does_not_start_with_one_capability_less(image, capability):
    run = documented_run("hutch")
    run.cap_add.remove(capability)
    with container(image, run) as machine:
        assert machine.process.wait(PATIENCE_SECONDS) == 1, machine.log_file.read_text()


def test_it_serves_with_no_capability_and_weak_limits(image, tmp_path):
    with container(image, documented_run("hutch-weak")) as machine:
        machine.wait_for("/tmp/hutch/env")
        machine.check_job("/tmp/hutch/env", tmp_path)
        assert "limits are weak" in machine.log_file.read_text()
        stop(machine)
