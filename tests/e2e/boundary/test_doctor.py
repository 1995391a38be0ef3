"""hutchd doctor agrees with a sound boundary, notices a real difference, and leaves the host as it was."""

import contextlib
import json
import os
import signal
import sqlite3
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.accounts import CGROUP_ROOT, IS_CGROUP_V2, cgroups_of, needs_root, ordinary_account, own_account
from harness.packages import wheel
from harness.paths import HUTCHD
from harness.processes import ProcessSet, descendants
from harness.server import SANITIZER_REPORT
from harness.templates import build, write_files
from harness.waiting import wait_until

pytestmark = pytest.mark.boundary

SMALL = {
    "memory-mb": 256,
    "disk-mb": 16,
    "cpus": 0.8,
    "max-pids": 32,
    "max-inodes": 500,
    "max-open-files": 128,
    "max-output-mb": 1,
    "max-cell-seconds": 2,
    "max-lifetime-seconds": 1,
    "max-sandboxes": 2,
}
LIMIT_ROWS = {"memory", "cpu", "processes", "disk", "inodes", "open files", "output", "cell time", "lifetime"}
EGRESS_ROWS = {"an allowed name", "a denied name", "a name off the allow-list"}
ROOT_ROWS = {f"root: {name}" for name in ("the host", "mounts", "devices", "namespaces", "init", "limits", "the image")}
COMMON_ROWS = LIMIT_ROWS | {
    *EGRESS_ROWS,
    "a secret for its host",
    "a secret for an impostor",
    "a port",
    *("read a host file", "read the state directory", "write to /usr", "write to home", "host environment"),
    *("host loopback", "host processes", "namespaces", "capabilities", "syscall refusals", "syscall allow-list"),
    *("a child process", "uid on the host", "reported size", "whose /usr", "sudo", "another sandbox"),
}
IS_FULL = os.geteuid() == 0
DISK_ROWS = {"a volume", "a layer"}
ALL_ROWS = COMMON_ROWS | ROOT_ROWS | DISK_ROWS if IS_FULL else COMMON_ROWS
PROBES = HUTCHD.parents[1] / "lib/hutch/kernel/doctor_probes.py"


@dataclass
class Result:
    status: int
    output: str
    log: str

    @property
    def report(self):
        return json.loads(self.output)

    @property
    def rows(self):
        return {row["check"]: row for row in self.report["rows"]}

    def with_verdict(self, verdict):
        return {name for name, row in self.rows.items() if row["verdict"] == verdict}


@pytest.fixture
def account():
    with own_account() as own:
        yield own


@contextlib.contextmanager
def running_doctor(account, state_dir, *options, launcher=(), preload=False, **limits):
    """Checks afterwards that its canary file and its cgroups have gone."""
    temporary = account.make_folder()
    settings = [f"--{name}={value}" for name, value in (SMALL | limits).items()]
    settings += [] if preload else ["--no-usual-preload"]
    command = [*launcher, *account.launcher, HUTCHD, "doctor", "--state-dir", state_dir, *settings, *options]
    environ = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(command, env=environ, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.temporary = temporary
        try:
            yield process
        finally:
            process.kill()
    assert list(temporary.iterdir()) == []
    assert cgroup_trees_of(process) == []


def cgroup_trees_of(process):
    """Under v2 it may have moved to a scope anywhere, and under v1 a made-up user's cgroup is beneath ours."""
    tops = [CGROUP_ROOT] if IS_CGROUP_V2 else cgroups_of("self")
    # Unlike a glob, a walk passes over folders that go while it runs.
    return [folder for top in tops for folder, _, _ in os.walk(top) if folder.endswith(f"/hutch-{process.pid}")]


def doctor(*arguments, **settings):
    with running_doctor(*arguments, **settings) as process:
        output, log = process.communicate()
    assert not SANITIZER_REPORT.search(log), log
    print(output, log)
    return Result(process.returncode, output, log)


@pytest.mark.parametrize(
    ("make_account", "mounts"),
    [
        pytest.param(own_account, True, id="own"),
        pytest.param(
            lambda: ordinary_account(subordinate_ids=True, cgroup=True), False, id="subuids", marks=needs_root
        ),
        pytest.param(
            lambda: ordinary_account(subordinate_ids=False, cgroup=True), True, id="one-uid", marks=needs_root
        ),
    ],
)
def test_a_sound_boundary_agrees(make_account, mounts):
    with make_account() as account:
        state, inbox, outbox = account.make_folder(), account.make_folder(), account.make_folder()
        options = ["--mount", f"{inbox}:/in", "--mount", f"{outbox}:/out:rw"] if mounts else []

        result = doctor(account, state, "--json", *options, preload=True)

        assert [*state.iterdir(), *inbox.iterdir(), *outbox.iterdir()] == []
    assert (result.status, result.report["ok"], result.report["error"]) == (0, True, None)
    is_full = account.uid == 0
    mount_rows = {"mount /in", "mount /out"} if mounts else set()
    full_rows = ROOT_ROWS | DISK_ROWS | {f"root: {name}" for name in mount_rows} if is_full else set()
    assert result.with_verdict("ok") == COMMON_ROWS | mount_rows | full_rows
    assert (result.report["mode"], result.report.get("modeReason")) == (
        ("full", None) if is_full else ("reduced", "the server was not started as root")
    )
    assert (result.rows["sudo"]["observed"] == "refused") != is_full
    assert not is_full or result.rows["a layer"]["note"] == "builds may pull from: docker.io ghcr.io quay.io"
    assert result.rows["processes"]["observed"] == "32 processes, then EAGAIN"
    assert result.rows["disk"]["observed"] == "16 MB, then ENOSPC"
    assert result.rows["an allowed name"]["observed"] == "canary answers, 1 callers; no report"
    assert int(result.rows["uid on the host"]["observed"]) != 0
    if mounts:
        assert result.rows["mount /out"]["observed"].endswith(f"host owner {account.uid}")


def smallest_range(first):
    """That a server with two sandboxes can have in the full mode."""
    return ["--mode=full", f"--uid-range={first}:{(2 + 64) * 65536}", "--pool-size=0"]


def test_the_table_beside_a_running_server(account, start_server):
    options = smallest_range(1_600_000_000) if IS_FULL else []
    server = start_server(*options, "--max-sandboxes=2", "--usage-seconds=3600")
    sandbox = server.create_sandbox()

    def has_stored_its_log():
        file = server.state_dir / "data/logs.db"
        with (
            contextlib.suppress(sqlite3.OperationalError),
            contextlib.closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as logs,
        ):
            return logs.execute("SELECT id FROM logs").fetchall() == [(sandbox.sandbox_id,)]

    def snapshot():
        paths = [server.state_dir, *server.state_dir.rglob("*")]
        disks = server.state_dir / "data/disks"  # where the server's own pool is at work
        return {path: path.stat().st_ctime_ns for path in paths if not path.is_relative_to(disks)}

    sandbox.files.exists("/")  # This waits until the server has stored its row.
    wait_until(has_stored_its_log, "the server has stored the sandbox's log")
    before = snapshot()

    result = doctor(account, server.state_dir, *options)

    mode, _, heading, *lines, summary = result.output.splitlines()
    assert mode.startswith("Mode: full." if IS_FULL else "Mode: reduced, ")
    assert result.status == 0
    assert heading.split() == ["verdict", "check", "expected", "observed"]
    assert {
        line[heading.index("check") : heading.index("expected")].strip() for line in lines if line[:2] == "ok"
    } == ALL_ROWS
    assert result.log == ""
    assert summary == f"All {len(ALL_ROWS)} checks agree."
    assert snapshot() == before
    assert sandbox.run_code("6 * 7").text == "42"


def test_what_was_scaled_down_or_not_tried_is_said(account):
    state, home, file = account.home / "not/yet", account.make_folder(), account.make_folder() / "file"
    account.write(file, "kept")
    huge = {
        "memory-mb": 1 << 24,
        "disk-mb": 8192,
        "cpus": os.cpu_count(),
        "max-cell-seconds": 3600,
        "max-lifetime-seconds": 60,
    }
    mounts = [f"--mount={home}:/home/user", f"--mount={file}:/ro", f"--mount={file}:/rw:rw"]
    root_rows = {"root: mount /home/user", "root: mount /ro"} if IS_FULL else set()

    result = doctor(account, state, "--json", *mounts, **huge)

    assert result.status == 0
    scaled = {name for name, row in result.rows.items() if "tried with a limit of" in row.get("note", "")}
    assert scaled == {"memory", "disk", "cpu", "cell time", "lifetime"}
    untried = {item["check"] for item in result.report["notTried"]}
    assert untried == {"read the state directory", "write to home"}
    assert set(result.rows) == ALL_ROWS - untried | {"mount /home/user", "mount /ro", "mount /rw"} | root_rows
    assert not state.parent.exists()
    assert file.read_text() == "kept"


def test_with_no_network_and_no_root_both_are_expected_to_be_refused(account):
    result = doctor(account, account.make_folder(), "--json", "--network=none", "--root=off")

    assert result.status == 0
    assert (result.with_verdict("ok"), result.rows["sudo"]["observed"]) == (ALL_ROWS - ROOT_ROWS, "refused")
    assert {result.rows[name]["observed"] for name in EGRESS_ROWS} == {"no such name, 0 callers; reported"}


def test_real_differences_fail_their_own_rows(account):
    locked = account.make_folder()
    locked.chmod(0o500)
    launcher = ["prlimit", "--nofile=100:100"]

    result = doctor(account, account.make_folder(), "--json", f"--mount={locked}:/out:rw", launcher=launcher)

    assert (result.status, result.report["ok"]) == (1, False)
    assert result.with_verdict("differs") == {"mount /out", "open files"} | ({"root: mount /out"} if IS_FULL else set())
    assert result.rows["mount /out"]["observed"] == "read ok; write EACCES; not on the host"
    assert result.rows["open files"]["expected"] == "128 open, then EMFILE"
    assert result.rows["open files"]["observed"] == "100 open, then EMFILE"


@needs_root
def test_a_probe_that_does_nothing_passes_nothing(account):
    empty = account.home / "empty.py"
    empty.touch()
    empty.chmod(0o644)
    launcher = ["unshare", "--mount", "sh", "-c", 'mount --bind "$1" "$2" && shift 2 && exec "$@"', "sh", empty, PROBES]

    result = doctor(account, account.make_folder(), f"--mount={account.make_folder()}:/in", launcher=launcher)

    agreeing = [line for line in result.output.splitlines() if line.startswith(("ok", "weak"))]
    assert result.status == 1
    assert [line.split()[1] for line in agreeing] == ["uid", "lifetime"], "only the host observes these"
    assert f"DIFFERENCES in {len(ALL_ROWS)} of {len(ALL_ROWS) + 2} checks." in result.output


@needs_root
@pytest.mark.parametrize(
    ("probe", "attempts"),
    [
        ("mounting", {"mount", "unmount", "fsopen", "chroot"}),
        ("devices", {"character", "block"}),
        ("new_namespaces", {"user", "mount", "setns"}),
        ("tampering", {"memory", "files", "limits", "priority", "score"}),
        ("leave_privilege", {"setuid", "setgid", "capabilities"}),
    ],
)
def test_what_root_is_refused_in_a_sandbox_works_without_one(tmp_path, probe, attempts):
    """The probe runs in a folder and namespaces of this test's own, where its init is a shell."""
    tmp_path.chmod(0o777)
    arguments = {"path": ".", "name": "canary"} if probe == "leave_privilege" else {}
    script = f"import doctor_probes as p; p.OWN_FOLDER = p.Path('.'); p.{probe}(**{arguments})"
    namespaces = ["unshare", "--mount", "--uts", "--pid", "--fork", "--mount-proc"]

    output = subprocess.check_output(
        [*namespaces, "sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-B", "-c", script],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(PROBES.parent)},
        stdin=subprocess.DEVNULL,
    )

    seen = {name: result for line in output.splitlines() for name, result in json.loads(line).items()}
    assert {name: seen[name] for name in attempts} == dict.fromkeys(attempts, "ok")


@needs_root
def test_weak_limits_are_named_and_need_the_option():
    with ordinary_account(subordinate_ids=False, cgroup=False) as account:
        refused = doctor(account, account.make_folder(), "--json")
        result = doctor(account, account.make_folder(), "--json", "--allow-weak-limits")

    assert (refused.status, refused.rows) == (1, {})
    assert "--allow-weak-limits" in refused.report["error"]["cause"]
    assert result.status == 0
    assert result.with_verdict("weak") == {"cpu", "memory"}
    assert result.with_verdict("ok") == COMMON_ROWS - {"cpu", "memory"}
    assert result.rows["cpu"]["expected"] == "not enforced"


@needs_root
def test_a_failed_start_comes_with_its_remedy(account):
    launcher = ["unshare", "--mount", "sh", "-c", 'mount --bind /dev/null /proc/uptime && exec "$@"', "sh"]

    as_json = doctor(account, account.make_folder(), "--json", launcher=launcher)
    as_text = doctor(account, account.make_folder(), launcher=launcher)

    error = as_json.report["error"]
    assert (as_json.status, as_text.status, as_json.report["ok"]) == (1, 1, False)
    assert "mount /proc" in error["cause"]
    assert any("systempaths=unconfined" in remedy for remedy in error["remedies"])
    assert all(text in as_text.output for text in [error["cause"], *error["remedies"]])


def test_mounts_are_checked_against_a_state_directory_yet_to_be_made(account):
    shared = account.make_folder()
    (account.home / "link").symlink_to(shared)

    result = doctor(account, account.home / "missing/../link/new/state", "--json", f"--mount={shared}:/in")

    assert result.status == 1
    assert f"overlaps the state directory {shared.resolve()}/new/state" in result.report["error"]["cause"]
    assert list(shared.iterdir()) == []


def test_a_bad_option(account):
    result = doctor(account, account.home, "--json", "--no-such-option")

    assert (result.status, result.output) == (2, "")


def has_a_sandbox(process):
    groups = [group for tree in cgroup_trees_of(process) for group in Path(tree).glob("sandbox-*")]
    with contextlib.suppress(OSError):
        return any((group / "cgroup.procs").read_text() for group in groups)


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_it(account, ending):
    with running_doctor(account, account.make_folder()) as process:
        wait_until(lambda: has_a_sandbox(process), "it has started a sandbox")
        with ProcessSet(descendants(process.pid)) as started:
            assert len(started.alive()) >= 3
            assert cgroup_trees_of(process)
            assert len(list(process.temporary.iterdir())) == 1
            if ending:
                process.send_signal(ending)

            assert process.wait() == (-ending if ending else 0)
            wait_until(lambda: not started.alive(), "its processes have gone")


@needs_root
def test_a_build_fits_beside_a_server_in_the_smallest_range(start_server, tmp_path):
    options = smallest_range(1_610_000_000)
    start_server(*options, "--max-sandboxes=2")
    made = wheel("first", "1")
    write_files(
        tmp_path, {"hutchd.conf": f"[template own]\nrequirement = {made.filename}", made.filename: made.content}
    )
    assert "own: built" in build(tmp_path, *options, "--pip-index=file:///absent")


@needs_root
def test_it_notices_a_range_that_is_too_small_for_a_server(account):
    result = doctor(account, account.make_folder(), *smallest_range(1_620_000_000), **{"max-sandboxes": 3})
    assert "67 sandboxes need 65536 uids each" in result.output
