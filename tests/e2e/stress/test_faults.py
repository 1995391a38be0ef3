"""Each allocation and system call along a request fails in turn. The request may fail, and nothing else may.

FAULT_SAMPLE=all tries every call, and FAULT_SEED picks another sample.
"""

import collections
import json
import os
import random
import re
import signal

import pytest

from harness.accounts import cgroups_of, needs_root
from harness.answers import Failed, Unanswered, ask, run_cell
from harness.faults import KEEPER, PROGRAMS, Faults
from harness.holdings import children_by_role, idle_holdings_of, wait_for_holdings
from harness.network import tcp_server
from harness.paths import HUTCHD, ROOT
from harness.restarts import disks_of
from harness.server import ENVD_PORT, INTERPRETER_PORT, running_server
from harness.waiting import wait_until

SAMPLE, SEED = os.environ.get("FAULT_SAMPLE", "12"), int(os.environ.get("FAULT_SEED", 1))
BOUNDARY = (ROOT / "tests/e2e/programs/boundary.py").read_text()
CGROUP_LIMITS = ["pids.max", "memory.max", "memory.swap.max", "cpu.max", "cpu.cfs_quota_us", "memory.*limit_in_bytes"]
SETTINGS = {
    "timeout": 600,
    "envVars": {"GIVEN": "at the start"},
    "metadata": {"purpose": "faults"},
    "network": {"allowOut": ["allowed.test"], "denyOut": ["0.0.0.0/0"]},
}
OLD, NEW = b"old" * 100, random.Random(0).randbytes(300_000)
FILL = f"""
import os
kept = 'before'
os.makedirs('folder/inner')
open('folder/inner/data', 'wb').write({OLD})
os.chmod('folder/inner/data', 0o750)
os.link('folder/inner/data', 'twin')
os.symlink('twin', 'link')
"""
ACT = """
import sys
ran = 1
open('folder/made', 'w').close()
print('out'); print('err', file=sys.stderr)
6 * 7
"""
CONTENTS = """
import os
print(os.environ['GIVEN'], [(x, os.lstat(x).st_mode, os.lstat(x).st_nlink) for x in sorted(os.listdir())])
print(os.stat('folder/inner/data').st_mode, open('folder/inner/data').read(), open('link').read())
globals().get('kept')
"""


class Box:
    def __init__(self, server, **settings):
        access = ask(server.control, "POST", "/sandboxes", SETTINGS | settings).json()
        self.path = f"/sandboxes/{access['sandboxID']}"
        self.cells, self.files = server.client_for(access, INTERPRETER_PORT), server.client_for(access, ENVD_PORT)

    def run(self, code):
        cell = run_cell(self.cells, code)
        assert not cell.error, cell
        return cell


class Scenario:
    """One request: `act` makes it, and `check` gets its outcome, or None. The first round has no fault."""

    def __init__(self, server, faults):
        self.server, self.faults, self.lasting, self._usual = server, faults, [], {}

    def assert_usual(self, what, value):
        usual = self._usual.setdefault(what, value)
        assert value == usual, (what, [x for x in value if value[x] != usual[x]] if isinstance(value, dict) else value)

    def prepare(self):
        self.box = Box(self.server)
        self.box.run(FILL)
        # A second cell is held back until the first has its checkpoint.
        self.check_contents(self.box)

    def check_contents(self, box, is_copy=False):
        """A copy may lack the variables, if it says so."""
        cell = box.run(CONTENTS)
        self.assert_usual("files", cell.stdout)
        was_told = re.search("The variables |state was not carried|variables and imports are lost", cell.stderr)
        assert cell.results == ["before"] or (is_copy and self.faults.has_struck() and was_told), cell.stderr

    def only_init(self):
        wait_until(lambda: len(children_by_role(self.server)["init"]) == 1, "other sandboxes have gone")
        return children_by_role(self.server)["init"][0]

    def check_descriptors_of_init(self):
        if os.geteuid() == 0:  # Nobody else may list them.
            folder = f"/proc/{self.only_init()}/fd"
            usual = self._usual.setdefault("descriptors", len(os.listdir(folder)))
            wait_until(lambda: len(os.listdir(folder)) <= usual, "init has closed what the request opened")


class Create(Scenario):
    def prepare(self):
        pass

    def act(self):
        return Box(self.server)

    def check(self, box):
        assert len(self.server.control.get("/v2/sandboxes").json()) == bool(box) or self.has_lost_reply
        if not box:
            return
        # A create does not wait for the interpreter to take its variables, so the fault may have ended that one.
        first = run_cell(box.cells, "")
        assert not first.error or "was restarted" in first.error, first
        self.assert_usual("boundary", json.loads(box.run(BOUNDARY).stdout))
        assert self._usual["boundary"]["reaches"] == ["allowed.test"]
        assert box.run("print(os.getcwd())").stdout == "/home/user\n"
        assert self.server.control.get(box.path).json()["metadata"] == SETTINGS["metadata"]
        init = self.only_init()
        files = [path for folder in cgroups_of(init) for name in CGROUP_LIMITS for path in sorted(folder.glob(name))]
        self.assert_usual("cgroup", [(path.name, path.read_text()) for path in files])


class Execute(Scenario):
    def act(self):
        cell = run_cell(self.box.cells, ACT)
        return None if cell.error else cell

    def check(self, cell):
        # The fault may end the interpreter between its answer and its checkpoint. Then the next cell must say so.
        following = run_cell(self.box.cells, "pass")
        was_told = self.faults.has_struck() and "up to cell 3, is lost" in following.error + following.stderr
        assert not following.error or was_told, following
        self.check_contents(self.box)
        self.check_descriptors_of_init()
        if cell:
            assert (cell.stdout, cell.stderr, cell.results) == ("out\n", "err\n", ["42"]), cell
            assert self.box.run("'ran' in globals()").results == [str(not was_told)], following
            files = [path for path in cell.closing["files"] if path != "/fault-plan"]  # The injector counts there.
            assert files == ["/home/user/folder/made"] or not cell.closing["files_complete"], cell


class Upload(Scenario):
    def act(self):
        return ask(self.box.files, "POST", "/files?path=folder/inner/data", NEW).json()

    def check(self, reply):
        assert ask(self.box.files, "GET", "/files?path=folder/inner/data").body in ([NEW] if reply else [NEW, OLD])
        state = self.box.run("kept, os.listdir('folder/inner'), os.stat('folder/inner/data').st_mode").results
        self.assert_usual("state", state)
        self.check_descriptors_of_init()
        if reply:
            self.assert_usual("reply", reply)


class Snapshot(Scenario):
    def prepare(self):
        if not self.lasting:
            super().prepare()
            self.lasting = [self.box.path]
        ask(self.server.control, "POST", f"{self.box.path}/timeout", {"timeout": 600})

    def act(self):
        return ask(self.server.control, "POST", f"{self.box.path}/snapshots", {"name": "taken"}).json()

    def check(self, reply):
        self.check_contents(self.box)
        self.check_descriptors_of_init()
        if not self.server.control.get("/snapshots").json():
            assert not reply
        else:
            self.check_contents(Box(self.server, templateID="taken"), is_copy=True)
        self.server.control.request("DELETE", "/templates/taken")


class Restore(Scenario):
    def prepare(self):
        if not self.server.control.get("/snapshots").json():
            super().prepare()
            ask(self.server.control, "POST", f"{self.box.path}/snapshots", {"name": "taken"})

    def act(self):
        return Box(self.server, templateID="taken")

    def check(self, box):
        if box:
            self.check_contents(box, is_copy=True)


class PauseAndResume(Scenario):
    """The server keeps no paused sandbox in memory, so the resume mounts the disk again."""

    def act(self):
        ask(self.server.control, "POST", f"{self.box.path}/pause", {})
        wait_until(lambda: "init" not in children_by_role(self.server), "it has given its memory back")
        return self.resume()

    def resume(self):
        return ask(self.server.control, "POST", f"{self.box.path}/connect", {"timeout": 600})

    def check(self, _):
        self.resume()
        self.check_contents(self.box, is_copy=True)


class UseVolume(Scenario):
    """Creates a volume, uploads to it and mounts it."""

    def prepare(self):
        self.is_written = False

    def content_of(self, volume):
        client = self.server.anonymous.with_headers({"Authorization": f"Bearer {volume['token']}"})
        return client, f"/volumecontent/{volume['volumeID']}/file?path=/folder/data"

    def act(self):
        client, url = self.content_of(ask(self.server.control, "POST", "/volumes", {"name": "used"}).json())
        self.is_written = ask(client, "PUT", url, NEW).json()["size"] == len(NEW)
        return Box(self.server, volumeMounts=[{"name": "used", "path": "/data"}])

    def check(self, box):
        if box:
            assert ask(box.files, "GET", "/files?path=/data/folder/data").body == NEW
        self.server.kill_sandboxes()
        listed = self.server.control.get("/volumes").json()
        assert listed or not self.is_written
        for path in (f"/volumes/{volume['volumeID']}" for volume in listed):
            client, url = self.content_of(ask(self.server.control, "GET", path).json())
            reply = client.get(url)
            assert reply.body == NEW or (reply.status == 404 and not self.is_written), reply.body[:500]
            ask(self.server.control, "DELETE", path)


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return Faults(tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="module")
def failing_server(faults, tmp_path_factory):
    with tcp_server(lambda connection: connection.sendall(b"hello")) as origin:
        options = [*faults.options, "--pool-size", 0, "--max-sandboxes", 4, "--frozen-seconds", 0]
        options += [f"--service={name}.test:5000={origin.address}" for name in ("allowed", "denied")]
        with running_server(tmp_path_factory.mktemp("server"), options, preload=False, **faults.settings) as server:
            server.holdings = idle_holdings_of(server)
            yield server


def play(scenario, call):
    faults = scenario.faults
    outcome, status, scenario.has_lost_reply = None, None, False
    scenario.prepare()
    # A disk whose removal fails stays until the next start, and removing earlier ones is no part of this request.
    sandbox_count = len(scenario.server.control.get("/v2/sandboxes").json())
    wait_until(lambda: len(disks_of(scenario.server)) <= sandbox_count, "ended sandboxes' disks have gone")
    try:
        with faults.failing(call):
            outcome = scenario.act()
    except Failed as failure:
        status = failure.reply and failure.reply.status
        scenario.has_lost_reply = "the server is out of memory" in str(failure)
    except Unanswered:
        # With nothing to make even an error of, all that the server can do is hang up.
        assert "server/http/" in str(call)
        scenario.has_lost_reply = True
    assert status in (None, 429, 500, 503, 507), "a fault of the server's is not the caller's mistake"
    assert outcome or faults.has_struck()
    scenario.check(outcome)
    return "not reached" if not faults.has_struck() else "succeeded" if outcome else "failed"


def play_and_tidy(scenario, call):
    try:
        return play(scenario, call)
    except Exception as error:
        error.add_note(f"after failing {call}")
        raise
    finally:
        for item in scenario.server.control.get("/v2/sandboxes").json():
            if (path := f"/sandboxes/{item['sandboxID']}") not in scenario.lasting:
                scenario.server.control.request("DELETE", path)


def check_nothing_is_left(server):
    server.kill_sandboxes()
    server.control.request("DELETE", "/templates/taken")
    wait_for_holdings(server, server.holdings)
    server.expect_error("")
    server.check_log()


def sample(calls):
    """One call at each of a few sites, so that loops do not crowd the rest out. Two more are the keeper's."""
    rng = random.Random(SEED)
    sites = sorted({call.site for call in calls})
    rng.shuffle(sites)
    chosen = [rng.choice([call for call in calls if call.site == site]) for site in sites]
    return chosen[: int(SAMPLE)] + [call for call in chosen[int(SAMPLE) :] if call.program == KEEPER][:2]


@pytest.mark.timeout(0 if SAMPLE == "all" else None)
@pytest.mark.parametrize(
    "kind", [Create, Execute, Upload, Snapshot, Restore, PauseAndResume, pytest.param(UseVolume, marks=needs_root)]
)
def test_one_failed_call_costs_at_most_its_request(failing_server, faults, kind):
    scenario = kind(failing_server, faults)
    try:
        for _ in range(2):  # The first time, a server has things to set up.
            play_and_tidy(scenario, None)
        calls = faults.calls_made()
        if kind is Create and os.geteuid() == 0:
            assert KEEPER in {call.program for call in calls}
        if SAMPLE != "all":
            calls = sample(calls)
        endings = collections.Counter(play_and_tidy(scenario, call) for call in calls)
        play_and_tidy(scenario, None)
    finally:
        check_nothing_is_left(failing_server)
    print(f"\n{kind.__name__}: {len(calls)} calls at {len({call.site for call in calls})} sites: {dict(endings)}")
    assert endings["failed"] + endings["succeeded"] > 0


@pytest.mark.plain_only
@pytest.mark.parametrize("role", ["template", "egress"])
def test_a_server_with_threads_starts_a_helper_without_allocating(failing_server, role):
    """tests/faults/fork_guard.c would end each try."""
    assert len(os.listdir(f"/proc/{failing_server.pid}/task")) > 1
    [old] = children_by_role(failing_server)[role]
    os.kill(old, signal.SIGKILL)
    try:
        wait_until(lambda: set(children_by_role(failing_server).get(role, [])) - {old}, f"there is a new {role}")
        assert Box(failing_server).run("6 * 7").results == ["42"]
    finally:
        check_nothing_is_left(failing_server)


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_real_programs_have_no_such_hook(faults, program):
    assert b"FAULT_PLAN" in (faults.settings["program"].parents[1] / program).read_bytes()
    assert b"FAULT_PLAN" not in (HUTCHD.parents[1] / program).read_bytes()
