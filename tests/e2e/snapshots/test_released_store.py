"""Every release must serve what earlier ones stored. See the READMEs in tests/fixtures."""

import contextlib
import json
import shutil
import sqlite3
import subprocess
from datetime import UTC, datetime

import pytest
from e2b import Secret, Volume
from e2b_code_interpreter import Sandbox

from harness.accounts import needs_root
from harness.cells import run, value_of
from harness.network import Authority
from harness.origins import recording_origin
from harness.paths import ROOT
from harness.restarts import database_of
from harness.server import INTERPRETER_PORT, refused_start
from harness.volumes import point_content_at

FIXTURE = ROOT / "tests/fixtures/store-1"
ACCESS = json.loads((FIXTURE / "access.json").read_text())
FIXTURE_2 = ROOT / "tests/fixtures/store-2"
ACCESS_2 = json.loads((FIXTURE_2 / "access.json").read_text())
FIXTURE_3 = ROOT / "tests/fixtures/store-3"
ACCESS_3 = json.loads((FIXTURE_3 / "access.json").read_text())
FIXTURE_4 = ROOT / "tests/fixtures/store-4"
ACCESS_4 = json.loads((FIXTURE_4 / "access.json").read_text())
FIXTURE_5 = ROOT / "tests/fixtures/store-5"
ACCESS_5 = json.loads((FIXTURE_5 / "access.json").read_text())


def check_files(sandbox, role):
    assert sandbox.commands.run("touch /mnt/data/new; ls /mnt/data").stdout == "new\n"
    assert sandbox.files.read("in/naïve 名.txt") == role
    assert sandbox.files.get_info("in/naïve 名.txt").metadata == {"source": "fixture"}
    facts = "./link; readlink link; stat -c '%a %h %Y' twin; stat -c '%s %b' holes; echo $ROLE"
    assert sandbox.commands.run(facts).stdout.splitlines() == ["ran", "script", "750 2 1000000000", "1048576 0", role]


def check_package(sandbox):
    assert sandbox.commands.run("tiny").stdout == "tiny runs\n"
    assert value_of(sandbox, "type(point) is tiny.Point, point.x") == (True, 3)


def check_variables(sandbox, role):
    assert "log was not carried" in "".join(run(sandbox, "rate = 5").logs.stderr)
    assert value_of(sandbox, "data, alias is data") == ({"numbers": [1, 2.5, None], "bytes": b"\x00\xff"}, True)
    assert value_of(sandbox, "scale(2), account.scaled(), type(account) is Account") == (10, 50, True)
    assert value_of(sandbox, "frame.to_dict('list')") == {"city": ["Oslo", "Lima"], "count": [1, 2]}
    assert value_of(sandbox, "os.environ['ROLE']") == role
    [second] = [context for context in sandbox.list_code_contexts() if context.cwd == "/home/user/in"]
    assert sandbox.run_code("second, 'rate' in globals()", context=second).text == "('context', False)"


def lay_out_format_1(site):
    data = shutil.copytree(FIXTURE / "data", site.state_dir / "data")
    for path in [site.state_dir, data, *data.iterdir()]:
        path.chmod(0o700 if path.is_dir() else 0o600)


def check_tokens(server, access):
    envd = {"E2b-Sandbox-Id": access["sandboxID"], "X-Access-Token": access["envdAccessToken"]}
    cells = {"E2b-Sandbox-Port": INTERPRETER_PORT, "E2B-Traffic-Access-Token": access["trafficAccessToken"]}
    assert [server.anonymous.get("/health", headers=each).status for each in (envd, envd | cells)] == [204, 204]


@pytest.mark.parametrize("mode", [pytest.param("full", marks=needs_root), "reduced"])
def test_a_state_directory_of_format_1_is_served(site, mode):
    lay_out_format_1(site)
    server = site.start("--mode", mode, preload=True)
    options = server.sdk_options | {"api_key": ACCESS["apiKey"]}

    paused, stopped = (Sandbox.get_info(ACCESS[role]["sandboxID"], **options) for role in ("paused", "stopped"))
    assert (paused.state, paused.metadata, paused.allow_internet_access) == ("paused", {"role": "paused"}, False)
    assert (stopped.lifecycle["on_timeout"], stopped.metadata) == ("pause", {"role": "stopped"})
    assert stopped.state == "paused" or stopped.end_at > datetime.now(UTC)
    assert [item.snapshot_id for item in Sandbox.list_snapshots(**options).next_items()] == ["fixture:v1"]

    sandboxes = {"snapshot": Sandbox.create("fixture:v1", **options)}
    for role in ("paused", "stopped"):
        sandboxes[role] = Sandbox.connect(ACCESS[role]["sandboxID"], **options)
        check_tokens(server, ACCESS[role])
    for role, sandbox in sandboxes.items():
        check_variables(sandbox, role)
        check_files(sandbox, role)
        check_package(sandbox)
        sandbox.kill()


@needs_root
def test_a_sandbox_of_format_1_moves_onto_a_disk_and_its_old_archive_never_undoes_later_work(site):
    lay_out_format_1(site)
    with database_of(site) as database:
        database.execute("UPDATE sandboxes SET lifecycle = json_set(lifecycle, '$.not_carried', json('[\"é\"]'))")

    def connect(server):
        options = server.sdk_options | {"api_key": ACCESS["apiKey"]}
        return Sandbox.connect(ACCESS["paused"]["sandboxID"], **options)

    first = site.start("--pool-size", 0)
    control = first.anonymous.with_headers({"X-API-Key": ACCESS["apiKey"]})
    assert control.get(f"/sandboxes/{ACCESS['paused']['sandboxID']}").json()["notCarried"] == ["é"]
    connect(first).commands.run("echo later > 'in/naïve 名.txt'; rm link")
    first.kill()

    second = site.start("--pool-size", 0)
    sandbox = connect(second)
    assert (sandbox.files.read("in/naïve 名.txt"), sandbox.files.exists("link")) == ("later\n", False)
    assert value_of(sandbox, "data['numbers'], os.environ['ROLE']") == ([1, 2.5, None], "paused")
    sandbox.kill()


def test_an_upgrade_that_fails_leaves_format_1_as_it_was(site):
    lay_out_format_1(site)
    with database_of(site) as database:
        database.execute("UPDATE sandboxes SET lifecycle = '{' WHERE is_paused")
        before = list(database.iterdump())

    assert "stays in format 1" in refused_start(site.state_dir)

    with database_of(site) as database:
        assert (list(database.iterdump()), database.execute("PRAGMA user_version").fetchone()) == (before, (1,))


@needs_root
def test_a_state_directory_of_format_2_is_served_without_its_image(site):
    site.state_dir.mkdir(mode=0o700)
    subprocess.run(["tar", "-C", site.state_dir, "-xf", FIXTURE_2 / "data.tar.xz"], check=True)
    assert "disks" in refused_start(site.state_dir, "--mode", "reduced")
    server = site.start("--pool-size", 0)
    options = server.sdk_options | {"api_key": ACCESS_2["apiKey"]}

    sandboxes = {"snapshot": Sandbox.create("fixture:v2", **options)}
    for role in ("paused", "crashed"):
        sandboxes[role] = Sandbox.connect(ACCESS_2[role]["sandboxID"], **options)
        check_tokens(server, ACCESS_2[role])
        info = sandboxes[role].get_info()
        assert (info.metadata, info.allow_internet_access) == ({"role": role}, False)
    for role, sandbox in sandboxes.items():
        notice = "".join(run(sandbox, "pass").logs.stderr)
        assert ("/previous-system" in notice, "died" in notice) == (True, role == "crashed"), notice
        if role == "crashed":
            run(sandbox, "import tiny; point = tiny.Point()")
        else:
            assert value_of(sandbox, "data, alias is data") == ({"numbers": [1, 2.5, None]}, True)
        check_files(sandbox, role)
        check_package(sandbox)
        system = "cat /previous-system/etc/fixture /root/own; test ! -e /etc/fixture && echo 1 | jq ."
        assert sandbox.commands.run(system, user="root").stdout.split() == ["system", "root", "1"]
        sandbox.kill()


def test_a_state_directory_of_format_3_is_served(site):
    site.state_dir.mkdir(mode=0o700)
    subprocess.run(["tar", "-C", site.state_dir, "--no-same-owner", "-xf", FIXTURE_3 / "data.tar.xz"], check=True)
    options = site.start("--pool-size", 0).sdk_options | {"api_key": ACCESS_3["apiKey"]}

    for sandbox in Sandbox.create("fixture:v3", **options), Sandbox.connect(ACCESS_3["sandboxID"], **options):
        assert value_of(sandbox, "data, alias is data") == ({"numbers": [1, 2.5, None]}, True)
        assert value_of(sandbox, "long == bytes(range(251)) * 10_000") is True
        assert sandbox.files.read("in/naïve 名.txt") == "kept"
        sandbox.kill()


@needs_root
def test_a_state_directory_of_format_4_is_served(site, tmp_path, monkeypatch):
    site.state_dir.mkdir(mode=0o700)
    subprocess.run(["tar", "-C", site.state_dir, "-xf", FIXTURE_4 / "data.tar.xz"], check=True)
    with recording_origin(tmp_path, Authority(tmp_path).server_context("api.test")) as origin:
        service = ["--service", f"api.test:443={origin.address}", "--upstream-ca", tmp_path / "root.crt"]
        server = site.start("--pool-size", 0, *service)
        point_content_at(server, monkeypatch)
        options = server.sdk_options | {"api_key": ACCESS_4["apiKey"]}
        paused = Sandbox.connect(ACCESS_4["sandboxID"], **options)
        run(paused, "import urllib.request; urllib.request.urlopen('https://api.test/').close()")
    [request] = origin.seen
    assert (request.headers["X-Stored"], request.headers["X-Literal"]) == ("stored-value", "literal-value")
    assert Secret.get_info("token", **options).metadata == {"source": "fixture"}
    network = paused.get_info().network
    assert (network["allow_public_traffic"], network["mask_request_host"]) == (True, "masked:${PORT}")
    assert paused.files.read("/data/naïve 名.txt") == "in the volume"
    assert Volume.connect(ACCESS_4["volumeID"], **options).read_file("/naïve 名.txt") == "in the volume"

    copy, fresh = Sandbox.create("fixture:v4", **options), Sandbox.create("built:v4", **options)
    for sandbox in paused, copy:
        assert value_of(sandbox, "data, alias is data") == ({"numbers": [1, 2.5, None]}, True)
        assert sandbox.files.read("/srv/own") == "kept\n"
    for sandbox in paused, copy, fresh:
        facts = "echo $(</of-the-image) $(<of-the-step) $(</tmp/started) $FROM_IMAGE $FROM_BUILD"
        assert sandbox.commands.run(facts).stdout == "pulled built started yes too\n"
        sandbox.kill()


def test_a_state_directory_of_format_5_is_served(site):
    site.state_dir.mkdir(mode=0o700)
    subprocess.run(["tar", "-C", site.state_dir, "-xf", FIXTURE_5 / "data.tar.xz"], check=True)
    with contextlib.closing(sqlite3.connect(site.state_dir / "data/logs.db", isolation_level=None)) as logs:
        logs.execute("UPDATE logs SET ended_at = unixepoch()")  # or its retention would be over
    control = site.start("--pool-size", 0).control.with_headers({"X-API-Key": ACCESS_5["apiKey"]})

    key = control.get("/hutch/v1/key").json()
    assert (key["admin"], key["usage"]) == (True, ACCESS_5["usage"])
    [ended] = control.get("/hutch/v1/ended-sandboxes").json()
    assert (ended["sandboxID"], ended["metadata"]) == (ACCESS_5["sandboxID"], {"source": "fixture"})
    start, crash, end = control.get(f"/v2/sandboxes/{ended['sandboxID']}/logs?direction=forward").json()["logs"]
    assert (start["fields"]["kind"], crash["fields"]["signal"]) == ("start", "SIGABRT")
    assert end["fields"]["reason"] == ended["reason"] == "a client killed it"
