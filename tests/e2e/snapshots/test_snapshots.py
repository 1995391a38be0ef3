"""Snapshots and forks as things to make, find, start and delete. Other files test what they carry."""

import contextlib

import pytest
from e2b import SandboxException, SandboxNotFoundException
from e2b_code_interpreter import Sandbox

from harness.cells import run, value_of
from harness.restarts import archives_of, info_of, log_of
from harness.waiting import wait_until

pytestmark = [pytest.mark.sanitized, pytest.mark.quick]


@pytest.fixture
def name(request):
    return request.node.originalname.replace("_", "-")


def listed(server, **filters):
    pages = Sandbox.list_snapshots(**filters, **server.sdk_options)
    found = []
    while pages.has_next:
        found += [snapshot.snapshot_id for snapshot in pages.next_items()]
    return found


def test_a_snapshot_outlives_its_source_and_starts_separate_sandboxes(create_sandbox):
    source = create_sandbox(envs={"COLOUR": "red", "SIZE": "big"})
    run(source, "items = [1]; open('note', 'w').write('first')")
    snapshot = source.create_snapshot()
    assert value_of(source, "items", "items.append(2); write('note', 'later')") == [1, 2]
    source.kill()

    one = create_sandbox(template=snapshot.snapshot_id, envs={"SIZE": "small"}, metadata={"copy": "1"})
    other = create_sandbox(template=snapshot.snapshot_id)
    run(one, "items.append(3); open('note', 'w').write('changed')")

    seen = "items, read('note'), [os.environ[name] for name in ('COLOUR', 'SIZE', 'E2B_SANDBOX_ID')]"
    assert value_of(one, seen) == ([1, 3], "changed", ["red", "small", one.sandbox_id])
    assert value_of(other, seen) == ([1], "first", ["red", "big", other.sandbox_id])
    assert (one.get_info().template_id, one.get_info().metadata) == (snapshot.snapshot_id, {"copy": "1"})
    assert snapshot.names == []


def test_a_snapshot_of_the_files_alone(sandbox, create_sandbox):
    run(sandbox, "value = 7; open('note', 'w').write('kept')")

    copy = create_sandbox(template=sandbox.create_snapshot(mode="filesystem").snapshot_id)

    assert value_of(copy, "'value' in globals(), read('note')") == (False, "kept")
    assert sandbox.run_code("value").text == "7"


def test_a_name_goes_to_the_newest_snapshot_and_tags_stand_apart(server, sandbox, create_sandbox, name):
    stored = archives_of(server)
    for given, text in [(name, "old"), (f"{name}:v1", "tagged"), (name, "new")]:
        sandbox.files.write("note", text)
        snapshot = sandbox.create_snapshot(name=given)

    assert (snapshot.snapshot_id, snapshot.names) == (f"{name}:default", [f"{name}:default"])
    assert create_sandbox(template=name).files.read("note") == "new"
    assert create_sandbox(template=f"{name}:v1").files.read("note") == "tagged"
    assert listed(server, name=name) == [f"{name}:default", f"{name}:v1"]
    assert listed(server, name=f"{name}:v1") == [f"{name}:v1"]
    assert listed(server, name=name[:-1]) == []
    wait_until(lambda: len(archives_of(server) - stored) == 2, "the replaced archive is removed")


def test_snapshots_are_listed_by_source_and_in_pages(server, create_sandbox):
    source, other = create_sandbox(), create_sandbox()
    made = [source.create_snapshot().snapshot_id for _ in range(3)]
    foreign = other.create_snapshot().snapshot_id

    assert listed(server, sandbox_id=source.sandbox_id, limit=2) == made[::-1]
    assert [snapshot.snapshot_id for snapshot in other.list_snapshots().next_items()] == [foreign]
    assert listed(server)[:4] == [foreign, *made[::-1]]


def test_deleting_a_snapshot_frees_it_and_spares_its_sandboxes(server, sandbox, create_sandbox):
    stored = archives_of(server)
    sandbox.files.write("note", "kept")
    snapshot_id = sandbox.create_snapshot(name="team/report:v2").snapshot_id
    [archive] = archives_of(server) - stored
    copy = create_sandbox(template=snapshot_id)

    assert [Sandbox.delete_snapshot(snapshot_id, **server.sdk_options) for _ in range(2)] == [True, False]

    wait_until(lambda: not archive.exists(), "the archive is removed")
    assert copy.files.read("note") == "kept"
    with pytest.raises(SandboxException, match="team/report:v2"):
        create_sandbox(template=snapshot_id)
    server.control.request("DELETE", "/templates/base").assert_error(403, "only its operator")


@pytest.mark.parametrize(
    "given", ["", "a b", "a:", ":b", "a:b:c", "x" * 129, "a\n", "base", "code-interpreter-v1:2", 7]
)
def test_a_bad_name_is_refused(server, sandbox, given):
    server.control.post(f"/sandboxes/{sandbox.sandbox_id}/snapshots", json={"name": given}).assert_error(400, "name")


def test_what_is_not_carried_is_named_in_the_reply_and_the_log_but_not_the_servers(server, sandbox):
    run(sandbox, "private_numbers = (n for n in range(3))")
    path = f"/sandboxes/{sandbox.sandbox_id}"

    snapshot = server.control.post(f"{path}/snapshots").json()
    [fork] = server.control.post(f"{path}/fork").json()
    Sandbox.kill(fork["sandbox"]["sandboxID"], **server.sdk_options)

    assert ["private_numbers" in sentence for sentence in snapshot["notCarried"]] == [True]
    assert fork["notCarried"] == snapshot["notCarried"]
    assert "private_numbers" in log_of(server, sandbox)
    assert "private_numbers" not in server.log()


def test_forks_are_separate_and_inherit_the_sources_settings(server, create_sandbox):
    stored = archives_of(server)
    source = create_sandbox(metadata={"job": "7"}, allow_internet_access=False, lifecycle={"on_timeout": "pause"})
    run(source, "items = [0]; open('note', 'w').write('0')")

    with contextlib.ExitStack() as cleanup:
        forks = [cleanup.enter_context(fork) for fork in source.fork(count=3, timeout=123)]
        for number, each in enumerate(forks, 1):
            run(each, f"items.append({number}); open('note', 'a').write('{number}')")

        seen = [value_of(each, "items, read('note')") for each in [source, *forks]]
        assert seen == [([0], "0"), ([0, 1], "01"), ([0, 2], "02"), ([0, 3], "03")]
        ours, theirs = info_of(server, forks[0]), info_of(server, source)
        different = {key for key in theirs if ours[key] != theirs[key]}
        assert different == {"sandboxID", "envdAccessToken", "startedAt", "endAt"}
        info = forks[0].get_info()
        assert (info.end_at - info.started_at).total_seconds() == pytest.approx(123, abs=0.001)
    wait_until(lambda: not archives_of(server) - stored, "the copy in transit is removed")


@pytest.mark.parametrize("fields", [{"count": 0}, {"count": 101}, {"count": "2"}, {"timeout": 0}, {"timeout": 10**9}])
def test_a_bad_fork_is_refused(server, sandbox, fields):
    server.control.post(f"/sandboxes/{sandbox.sandbox_id}/fork", json=fields).assert_error(400, next(iter(fields)))


def test_a_sandbox_that_has_ended_cannot_be_copied(sandbox):
    sandbox.kill()

    for action in (sandbox.fork, sandbox.create_snapshot, sandbox.pause):
        with pytest.raises(SandboxNotFoundException):
            action()
