"""A sandbox's log tells its story, and outlasts both the sandbox and the server."""

import contextlib
import sqlite3

import pytest

from harness.keys import Tenant, keys
from harness.restarts import REDUCED, connect, kill_everything, log_of
from harness.waiting import wait_until

CRASH = "import ctypes; ctypes.string_at(0)"


def entries(server, sandbox, kind=None, **query):
    target = f"/v2/sandboxes/{sandbox.sandbox_id}/logs?" + "&".join(f"{name}={query[name]}" for name in query)
    return [entry for entry in server.control.get(target).json()["logs"] if kind in (None, entry["fields"]["kind"])]


def await_entries(server, sandbox, kind, count=1):
    wait_until(lambda: len(entries(server, sandbox, kind)) >= count, f"the log has its {kind}")
    return entries(server, sandbox, kind)


def ended(server, query=""):
    return server.control.get(f"/hutch/v1/ended-sandboxes?{query}").json()


def stored_ids(site):
    path = site.state_dir / "data/logs.db"
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True, timeout=30)) as database:
        return {row[0] for row in database.execute("SELECT id FROM logs")}


@pytest.mark.sanitized
def test_crashes_and_limits_are_told_with_their_cells(server, sandbox):
    interpreter = server.interpreter(sandbox)
    sandbox.run_code("x = 1")
    sandbox.run_code(CRASH)
    context = sandbox.create_code_context()
    sandbox.run_code("import os; os._exit(3)", context=context)
    interpreter.post("/execute", json={"code": "import time; time.sleep(60)", "timeout": 0.05})
    branch = interpreter.post("/hutch/v1/contexts/python/fork").json()["id"]
    execution = interpreter.get("/hutch/v1/executions").json()[1]["id"]

    (copy,) = await_entries(server, sandbox, "context_copy")
    first, second = entries(server, sandbox, "crash")
    assert first["message"] == (
        "The python interpreter of the context python crashed with signal SIGSEGV (Segmentation fault) in cell 2 "
        f"(execution {execution}). Its variables were restored to what they were after cell 1."
    )
    told = {"signal": "SIGSEGV", "cell": "2", "executionID": execution, "language": "python", "restored": "true"}
    assert told.items() <= first["fields"].items()
    assert {"status": "3", "context": context.id}.items() <= second["fields"].items()
    assert entries(server, sandbox, level="error") == [first, second]
    (limit,) = entries(server, sandbox, "limit", level="warn")
    assert "The time limit of 0.05 s was reached in " in limit["message"]
    assert (copy["fields"]["source"], copy["fields"]["context"]) == ("python", branch)


@pytest.mark.sanitized
def test_a_copy_is_told_on_both_sides(server, sandbox, create_sandbox):
    sandbox.run_code("numbers = (n for n in range(3))")
    (fork,) = sandbox.fork()
    snapshot = sandbox.create_snapshot().snapshot_id
    restored = create_sandbox(template=snapshot)
    fork.kill()
    sandbox.delete_snapshot(snapshot)

    forked, saved = entries(server, sandbox, "copy")
    assert (forked["fields"]["sandboxID"], saved["fields"]["snapshotID"]) == (fork.sandbox_id, snapshot)
    assert f"started as a fork of the sandbox {sandbox.sandbox_id}" in entries(server, fork)[0]["message"]
    assert entries(server, restored)[0]["message"] == f"The sandbox started from the snapshot {snapshot}."
    for each in sandbox, fork, restored:
        assert entries(server, each, "not_carried")[0]["message"].startswith("A note on the save: numbers was not")


@pytest.mark.sanitized
def test_only_its_key_sees_why_a_sandbox_ended(server, tenant):
    tenant = tenant("reader")
    killed, expired = tenant.create_sandbox(metadata={"job": "é\0"}), tenant.create_sandbox()
    killed.kill()
    expired.set_timeout(0)
    wait_until(lambda: len(ended(tenant)) == 2, "both have ended")

    last, first = ended(tenant)
    assert (last["sandboxID"], last["reason"]) == (expired.sandbox_id, "its timeout passed")
    assert (first["reason"], first["metadata"]) == ("a client killed it", {"job": "é\0"})
    assert first["startedAt"] < first["endedAt"] < last["endedAt"]
    page = tenant.control.get("/hutch/v1/ended-sandboxes?limit=1")
    assert page.json() + ended(tenant, f"nextToken={page.headers['X-Next-Token']}") == [last, first]
    assert ended(tenant, f"sandboxID={killed.sandbox_id}") == [first]
    assert entries(tenant, killed)[-1]["message"] == "The sandbox ended: a client killed it."
    assert ended(server, f"sandboxID={killed.sandbox_id}") == []
    server.control.get(f"/v2/sandboxes/{killed.sandbox_id}/logs").assert_error(404, "not found")
    tenant.control.get(f"/sandboxes/{killed.sandbox_id}").assert_error(404, "not found")


def test_an_administrators_acts_are_told_and_it_reads_the_logs_of_all_keys(tenant):
    owner, admin = tenant("owner"), tenant("boss", "--admin")
    sandbox = owner.create_sandbox()
    admin.control.post(f"/hutch/v1/admin/sandboxes/{sandbox.sandbox_id}/pause")
    admin.control.request("DELETE", f"/hutch/v1/admin/sandboxes/{sandbox.sandbox_id}")

    told = entries(owner, sandbox)
    assert [entry["message"] for entry in told[1:]] == [
        "The sandbox paused: an administrator paused it.",
        "The sandbox ended: an administrator killed it.",
    ]
    as_owner = admin.control.with_headers({"Hutch-Owner": "owner"})
    assert as_owner.get(f"/v2/sandboxes/{sandbox.sandbox_id}/logs").json()["logs"] == told
    listing = f"/hutch/v1/admin/ended-sandboxes?sandboxID={sandbox.sandbox_id}"
    assert admin.control.get(listing).json() == [ended(owner)[0] | {"key": "owner"}]
    assert ended(admin) == []
    owner.control.get(listing).assert_error(403, "administrator")


def test_logs_outlast_the_server_but_not_their_key_or_their_retention(site):
    options = (*REDUCED, "--pool-size", 0)
    first = site.start(*options)
    tenant = Tenant(first, "leaving")
    running, paused, killed = (first.create_sandbox() for _ in range(3))
    foreign = tenant.create_sandbox()
    foreign.kill()
    paused.pause()
    killed.kill()
    first.replace()
    assert ended(tenant)[0]["sandboxID"] == foreign.sandbox_id
    keys(first.state_dir, "revoke", "leaving")
    before = [entries(first, each) for each in (running, paused, killed)]
    first.stop()
    assert stored_ids(site) == {each.sandbox_id for each in (running, paused, killed)}

    second = site.start(*options)
    for each, earlier in zip((running, paused, killed), before, strict=True):
        assert entries(second, each)[: len(earlier)] == earlier
    assert "The server started again" in log_of(second, running)
    connect(second, paused)
    doomed = second.create_sandbox()
    wait_until(lambda: doomed.sandbox_id in stored_ids(site), "its log is written")
    second.crash()
    assert [entry["fields"]["kind"] for entry in entries(second, doomed)] == ["start", "server"]
    kill_everything(second)

    third = site.start(*options)
    assert [each["sandboxID"] for each in ended(third)] == [doomed.sandbox_id, killed.sandbox_id]
    assert "the server stopped without recording why" in log_of(third, doomed)
    third.stop()

    (site.state_dir / "data/logs.db").write_text("damaged" * 1000)
    fourth = site.start(*options, "--log-retention-seconds", 0)
    fourth.kill_sandboxes()
    assert ended(fourth) == []
    assert "earlier logs cannot be read" in fourth.log()
