"""Administrators' keys: what they can do across keys, what they never get, and the log of it."""

import http.client
import json
import os
import re
from types import SimpleNamespace

import pytest

from harness.accounts import needs_root
from harness.builds import Builder, base
from harness.keys import Tenant, keys, run_keys
from harness.openapi import DOCUMENT, OPERATIONS
from harness.paths import ROOT
from harness.restarts import connect, log_of, state_of
from harness.server import running_server
from harness.waiting import wait_until

ADMIN = "/hutch/v1/admin"
AS_ALICE = {"Hutch-Owner": "alice"}
PORTS = {"EnvdPort": "49983", "InterpreterPort": "49999"}
ENV_VALUE, RULE_HEADER, SECRET_VALUE = "value-of-an-env", "X-Name-Of-A-Rule", "value-of-a-secret"


@pytest.fixture(scope="module")
def _world(tmp_path_factory):
    """Alice has one of everything. The server logs only errors, and so the audit is all that is in its log."""
    options = ["--log-level", "error", "--log-format", "json", "--pool-size", 1, "--key-store-mb", 5000]
    with running_server(tmp_path_factory.mktemp("server"), options, preload=False) as server:
        alice, admin = Tenant(server, "alice", "--max-sandboxes", 9), Tenant(server, "boss", "--admin")
        secret = alice.control.post("/secrets", json={"name": "token", "value": SECRET_VALUE}).json()
        rules = {"api.test": [{"transform": {"headers": {RULE_HEADER: "${e2b.secrets.token}"}}}]}
        body = {"envVars": {"A": ENV_VALUE}, "network": {"rules": rules}, "timeout": 600, "metadata": {"a": "b"}}
        access = alice.control.post("/sandboxes", json=body).json()
        cells = server.client_for(access, "49999")
        cell = cells.post("/execute", json={"code": "open('notes', 'w').write('hers')"})
        yield SimpleNamespace(
            server=server,
            alice=alice,
            admin=admin,
            bob=Tenant(server, "bob"),
            id=access["sandboxID"],
            access=access,
            cell_id=cell.headers["Hutch-Execution-Id"],
            hidden=[access["envdAccessToken"], access["trafficAccessToken"], secret["placeholder"], alice.key]
            + [ENV_VALUE, RULE_HEADER, SECRET_VALUE]
            + [key["sha256"] for key in json.loads(keys(server.state_dir, "export"))["keys"]],
        )


@pytest.fixture
def world(_world):
    yield _world
    _world.server.check_log()


def audit(server):
    lines = [json.loads(line) for line in server.log().splitlines()]
    return [line for line in lines if line["message"] == "audit"]


def inside(client, sandbox_id, port="49983"):
    return client.with_headers(AS_ALICE | {"E2b-Sandbox-Id": sandbox_id, "E2b-Sandbox-Port": port})


def send(world, client, method, path, **names):
    """A valid request for one of the document's operations, about Alice's things where she has them."""
    item = OPERATIONS[method, path]
    references = json.dumps([item.get("parameters"), DOCUMENT["paths"][path].get("parameters")])
    for name, port in PORTS.items():
        if name in references or (path == "/files" and name == "EnvdPort"):
            client = client.with_headers({"E2b-Sandbox-Id": world.id, "E2b-Sandbox-Port": port})
    known = {"sandboxID": world.id, "contextID": "python", "executionID": world.cell_id} | names
    target = re.sub(r"\{(\w+)\}", lambda match: known.get(match[1], "base"), path)
    query = f"?sandbox_ids={world.id}&path={'notes' if path == '/files' else '/home/user'}"
    return client.request(method, target + query, json={"path": "/home/user"} if method == "POST" else None)


OPEN = [route for route, operation in OPERATIONS.items() if operation.get("x-hutch-owner")]
ADMINS_OWN = [(method, path) for method, path in OPERATIONS if path.startswith(ADMIN)]


def test_the_document_marks_the_routes_that_take_an_owner():
    def unnamed(path):
        return re.sub(r"\{\w+\}|\*", "{}", path)

    tables = "".join(path.read_text() for path in (ROOT / "server/api").rglob("*.c"))
    opted_in = re.findall(r'\{\s*"([A-Z]+)",\s*"(/[^"]*)",[^}]*\.act = ', tables)
    assert sorted((method, unnamed(path)) for method, path in opted_in) == sorted(
        (method, unnamed(path)) for method, path in OPEN + ADMINS_OWN
    )


def test_only_the_command_makes_an_administrator(world, tmp_path):
    state_dir = world.server.state_dir
    keys(tmp_path / "copy", "create", "plain")
    assert "admin" not in (tmp_path / "copy/data/keys.json").read_text()  # so an older release can read it
    (tmp_path / "export").write_text(keys(state_dir, "export"))
    keys(tmp_path / "copy", "import", tmp_path / "export")

    for each in state_dir, tmp_path / "copy":
        assert [key["name"] for key in json.loads(keys(each, "list", "--json")) if key["admin"]] == ["boss"]
    assert [line.split()[0] for line in keys(state_dir, "list").splitlines() if line.endswith(" admin")] == ["boss"]
    assert "takes no value" in run_keys("create", "x", "--admin=no", "--state-dir", state_dir).stderr
    for method in "POST", "PUT", "PATCH", "DELETE":
        world.admin.control.request(method, f"{ADMIN}/keys").assert_error(404)


def test_every_way_across_keys_needs_a_present_administrator(world):
    former = Tenant(world.server, "former", "--admin")
    assert former.control.get(f"{ADMIN}/keys").status == 200
    keys(world.server.state_dir, "revoke", "former")
    tokens = world.server.client_for(world.access, "49983").with_headers(
        {"E2b-Sandbox-Id": None, "E2b-Sandbox-Port": None}
    )
    before = audit(world.server)

    for client, status in (world.bob.control, 403), (world.alice.control, 403), (tokens, 401), (former.control, 401):
        for route in ADMINS_OWN:
            assert send(world, client, *route).status == status, route
        for route in OPEN:
            assert send(world, client.with_headers(AS_ALICE), *route).status == status, route
    assert [line for line in audit(world.server)[len(before) :] if "repeats" not in line] == []


def test_every_other_route_refuses_an_owner(world):
    client = world.admin.control.with_headers(AS_ALICE)
    for method, path in OPERATIONS.keys() - set(OPEN):
        reply = send(world, client, method, path)
        assert reply.status == 403, (method, path)
        assert b"Hutch-Owner" in reply.body, (method, path)
    inside(client, world.id, "8080").get("/").assert_error(403, "Hutch-Owner")
    client.get("/files?path=notes&signature=v1_a").assert_error(403, "Hutch-Owner")


def test_an_administrator_is_an_ordinary_key_without_the_header(world):
    admin = world.admin.control
    assert world.admin.listed() == []
    admin.get(f"/sandboxes/{world.id}").assert_error(404)
    inside(admin, world.id).with_headers({"Hutch-Owner": None}).get("/files?path=notes").assert_error(401)
    # With it, the sandbox must be that key's.
    admin.get(f"/sandboxes/{world.id}", headers={"Hutch-Owner": "bob"}).assert_error(404)
    inside(admin, world.id).get("/files?path=notes", headers={"Hutch-Owner": "bob"}).assert_error(404)
    for name in "nobody", "":
        admin.get("/v2/sandboxes", headers={"Hutch-Owner": name}).assert_error(404, "name of a key")


def read_everything(world, routes, **names):
    admin = world.admin.control
    replies = {
        route: send(world, admin.with_headers(AS_ALICE) if route in OPEN else admin, *route, **names)
        for route in routes
    }
    assert {route: reply.body for route, reply in replies.items() if reply.status != 200} == {}
    return "".join(f"{reply.headers}{reply.body.decode(errors='replace')}" for reply in replies.values())


def test_no_reply_to_an_administrator_has_a_secret(world):
    routes = [route for route in OPEN + ADMINS_OWN if not re.search(r"^/volumes|/builds/|/tags|/pause", route[1])]
    seen = read_everything(world, [route for route in routes if route[0] != "DELETE"])

    assert all(text in seen for text in ("hers", "open('notes'", '"token"', world.id))
    assert [text for text in world.hidden if text in seen or text in world.server.log()] == []


@needs_root
def test_builds_and_volumes_are_shown_without_their_secrets(world):
    token = world.alice.control.post("/volumes", json={"name": "her-volume"}).json()["token"]
    build = Builder(world.alice).build(base().set_envs({"B": ENV_VALUE}), "her-template")
    routes = [route for route in OPEN if re.search("volumes|templates", route[1])]

    seen = read_everything(world, routes, name="her-template", buildID=build.build_id)

    assert all(text in seen for text in ("her-volume", build.build_id, "ENV B"))
    assert [text for text in (token, ENV_VALUE, "signature") if text in seen] == []


def test_the_environments_in_proc_are_not_among_the_files(world):
    code = "import os, subprocess; p = subprocess.Popen(['sleep', '600'])\n"
    code += "os.symlink(f'/proc/{p.pid}/environ', '/tmp/link'); print(p.pid)"
    events = world.server.client_for(world.access, "49999").post("/execute", json={"code": code}).events()
    pid = int("".join(event["text"] for event in events if event["type"] == "stdout"))
    owner, admin = world.server.client_for(world.access, "49983"), inside(world.admin.control, world.id)

    for path in f"/proc/{pid}/environ", "/tmp/link":
        wait_until(lambda path=path: ENV_VALUE.encode() in owner.get(f"/files?path={path}").body, "its owner reads it")
        admin.get(f"/files?path={path}").assert_error(403, "/proc")
    assert admin.get(f"/hutch/v1/files/archive?path=/proc/{pid}").status == 403


def test_listing_across_keys_filters_and_pages(world):
    admin = world.admin.control
    with world.bob.create_sandbox() as his:
        first = admin.get(f"{ADMIN}/sandboxes?limit=1")
        second = admin.get(f"{ADMIN}/sandboxes?limit=1&nextToken={first.headers['X-Next-Token']}")
        assert first.json() == [each | {"key": "bob"} for each in world.bob.control.get("/v2/sandboxes").json()]
        assert [(each["sandboxID"], each["key"]) for each in second.json()] == [(world.id, "alice")]
        assert "X-Next-Token" not in second.headers
        for query, expected in ("key=bob", [his.sandbox_id]), ("metadata=a%3Db", [world.id]), ("state=paused", []):
            assert [each["sandboxID"] for each in admin.get(f"{ADMIN}/sandboxes?{query}").json()] == expected
    admin.get(f"{ADMIN}/sandboxes?key=nobody").assert_error(404, "name of a key")


def test_a_key_and_the_overview_tell_others_business_only_to_an_administrator(world):
    world.alice.control.get(f"/sandboxes/{world.id}/metrics")
    own = world.alice.control.get("/hutch/v1/key").json()
    listed = {key["name"]: key for key in world.admin.control.get(f"{ADMIN}/keys").json()}
    assert list(listed) == ["alice", "bob", "boss", "default"]
    for key in own, listed["alice"]:
        assert key["quotas"] == {"maxSandboxes": 9, "maxStorageBytes": 5000 * 2**20}
        assert (key["admin"], key["current"]["running"], key["current"]["paused"]) == (False, 1, 0)
        assert min(key["current"]["memoryBytes"], key["usage"]["sandboxesCreated"]) > 0
    assert (listed["boss"]["admin"], listed["boss"]["current"]["sandboxes"]) == (True, 0)

    world.server.anonymous.get("/hutch/v1/overview").assert_error(401)
    bobs, whole = (each.control.get("/hutch/v1/overview").json() for each in (world.bob, world.admin))
    assert bobs.keys() == {"version", "node", "startedAt", "boundary", "load"}
    assert bobs["load"] == {"sandboxes": dict.fromkeys(["starting", "running", "stopped", "frozen", "paused"], 0)}
    assert bobs["boundary"]["mode"] == world.alice.control.get(f"/hutch/v1/sandboxes/{world.id}/policy").json()["mode"]
    assert whole["load"]["sandboxes"]["running"] == 1
    assert (whole["pools"][0]["up"], whole["pools"][0]["size"]) == (True, 1)
    assert whole["refusals"]["credentials"] > 0
    starts = whole["latency"]["starts"]
    assert 0 < starts["medianMs"] <= starts["p95Ms"]
    assert 0 < starts["recent"]["count"] <= starts["count"]


def test_pausing_and_killing_are_logged_and_reading_never_resumes(world):
    server, admin = world.server, world.admin.control
    id = (sandbox := world.alice.create_sandbox(lifecycle={"on_timeout": "pause", "auto_resume": True})).sandbox_id
    files, cells = inside(admin, id), inside(admin, id, "49999")
    assert cells.get("/hutch/v1/executions").status == cells.get("/hutch/v1/executions").status == 200
    assert admin.post(f"{ADMIN}/sandboxes/{id}/pause").status == 204

    cells.get("/hutch/v1/executions").assert_error(409, "paused")
    assert files.post("/filesystem.Filesystem/ListDir", json={"path": "/"}).status == 409
    assert state_of(world.alice, sandbox) == "paused"
    assert "administrator" in log_of(world.alice, sandbox)
    killed = admin.request("DELETE", f"{ADMIN}/sandboxes/{id}")
    assert (killed.status, state_of(world.alice, sandbox)) == (204, None)

    lines = [line for line in audit(server) if line.get("sandbox") == id]
    assert [line["act"] for line in lines] == ["read_history"] * 2 + ["pause", "read_history", "read_files", "kill"]
    assert {(line["admin"], line["owner"]) for line in lines} == {("boss", "alice")}
    assert lines[-1]["request"] == killed.headers["X-Request-Id"]


def test_a_result_that_an_administrator_has_read_is_still_kept_for_its_owner(world):
    # Without a history, a cell is hidden as soon as it has been delivered.
    access = world.alice.control.post("/sandboxes", json={"metadata": {"hutch.history": "off"}}).json()
    owner, admin = world.server.client_for(access, "49999"), inside(world.admin.control, access["sandboxID"], "49999")
    with owner.open("POST", "/execute", json={"code": "import time; time.sleep(600)", "detach": True}) as started:
        cell = f"/hutch/v1/executions/{started.headers['Hutch-Execution-Id']}"
    owner.post(f"{cell}/interrupt")

    assert admin.get(f"{cell}/events").events()[-1]["type"] == "end_of_execution"
    admin.get(f"{cell}?wait=1").assert_error(403, "wait")
    assert len(owner.get("/hutch/v1/executions").json()) == 1
    owner.get(f"{cell}/events")
    wait_until(lambda: owner.get("/hutch/v1/executions").json() == [], "its owner's reading has delivered it")
    world.alice.control.request("DELETE", f"/sandboxes/{access['sandboxID']}")


def test_polling_is_summed_and_a_metrics_key_is_no_administrator(site, tmp_path):
    (tmp_path / "conf").write_text(f"state-dir = {site.state_dir}\nmetrics-key = scraper\n")
    assert "cannot be" in run_keys("create", "scraper", "--admin", "--config", tmp_path / "conf").stderr
    server = site.start("--metrics-key", "scraper", "--log-format", "json", "--pool-size", 0)
    scraper, admin = Tenant(server, "scraper", "--admin"), Tenant(server, "boss", "--admin")
    for path in f"{ADMIN}/keys", "/hutch/v1/overview":
        scraper.control.get(path).assert_error(403, "metrics")

    def told():
        return [(line["act"], line["admin"], line["owner"], line.get("repeats")) for line in audit(server)]

    for times, end in enumerate([server.replace, server.stop], 1):
        for _ in range(5):
            assert [key["name"] for key in admin.control.get(f"{ADMIN}/keys").json() if key["admin"]] == ["boss"]
        end()
        wait_until(lambda times=times: len(told()) == 2 * times, "the repeats are logged")
    assert told() == [("list", "boss", "*", None), ("list", "boss", "*", 4)] * 2


@pytest.mark.sanitized
def test_a_key_that_stops_being_an_administrator_loses_its_open_streams(site, tmp_path):
    server = site.start("--pool-size", 0)
    alice, demoted, revoked = Tenant(server, "alice"), *(Tenant(server, name, "--admin") for name in ("one", "two"))
    access = alice.control.post("/sandboxes", json={}).json()
    owner = server.client_for(access, "49999")
    code = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\nprint('later')"
    with owner.open("POST", "/execute", json={"code": code, "detach": True}) as started:
        events = f"/hutch/v1/executions/{started.headers['Hutch-Execution-Id']}/events"

    def follow(tenant):
        return inside(tenant.control, access["sandboxID"], "49999").open("GET", events)

    with follow(demoted) as first, follow(revoked) as second, owner.open("GET", events) as hers:
        assert first.status == second.status == 200
        export = json.loads(keys(server.state_dir, "export"))
        next(key for key in export["keys"] if key["name"] == "one").pop("admin")
        (tmp_path / "export").write_text(json.dumps(export))
        keys(server.state_dir, "import", tmp_path / "export")
        with pytest.raises(http.client.IncompleteRead):
            first.read()
        demoted.control.get(f"{ADMIN}/keys").assert_error(403)

        server.replace()  # The old server goes on relaying the other two.
        keys(server.state_dir, "revoke", "two")
        with pytest.raises(http.client.IncompleteRead):
            second.read()
        connect(alice, SimpleNamespace(sandbox_id=access["sandboxID"])).files.write("go", "")
        assert b"later" in hers.read()


def test_nothing_is_done_that_the_log_cannot_take(start_server, tmp_path):
    os.mkfifo(tmp_path / "log")
    with open(os.open(tmp_path / "log", os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as log:
        launcher = ["sh", "-c", 'exec "$@" 2>"$0"', tmp_path / "log"]
        server = start_server("--pool-size", 0, launcher=launcher)
        admin, sandbox = Tenant(server, "boss", "--admin").control, server.create_sandbox()
        while log.write(b"\n" * 4096):
            pass

        admin.request("DELETE", f"{ADMIN}/sandboxes/{sandbox.sandbox_id}").assert_error(503, "log")
        assert state_of(server, sandbox) == "running"

        log.readall()
        assert admin.request("DELETE", f"{ADMIN}/sandboxes/{sandbox.sandbox_id}").status == 204
        assert f"audit sandbox={sandbox.sandbox_id} act=kill admin=boss owner=default" in log.readall().decode()
        server.stop()
