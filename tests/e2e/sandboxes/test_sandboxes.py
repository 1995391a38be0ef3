"""The control routes: create, connect, get, list, logs and kill."""

import re
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import SandboxException, SandboxNotFoundException, SandboxQuery, SandboxState, TimeoutException
from e2b_code_interpreter import Sandbox

pytestmark = [pytest.mark.sanitized, pytest.mark.quick]


@pytest.fixture
def tag():
    """Metadata that tells this test's sandboxes from others on the shared server."""
    return {"test": uuid.uuid4().hex}


def ids(sandboxes):
    return [sandbox.sandbox_id for sandbox in sandboxes]


def listed(metadata, state=None, order=None):
    return ids(Sandbox.list(SandboxQuery(metadata=metadata, state=state), order=order).next_items())


@pytest.mark.parametrize("prefix", ["", "/v2"])
def test_create_and_connect_answer_on_both_generations_of_routes(server, prefix):
    created = server.control.post(f"{prefix}/sandboxes", json={"templateID": "code-interpreter-v1", "timeout": 60})
    assert created.status == 201
    fields = created.json()
    assert re.fullmatch("[a-z0-9]+", fields["sandboxID"])
    assert fields["templateID"] == "code-interpreter-v1"
    # Without a domain of ours, the SDKs would fall back on E2B's.
    assert fields["domain"] == server.env["E2B_DOMAIN"]

    connected = server.control.post(f"{prefix}/sandboxes/{fields['sandboxID']}/connect", json={"timeout": 60})
    assert connected.status == 200
    for name in ("sandboxID", "clientID", "envdVersion", "envdAccessToken", "trafficAccessToken", "domain"):
        assert connected.json()[name] == fields[name]

    assert server.control.request("DELETE", f"/sandboxes/{fields['sandboxID']}").status == 204


def test_the_core_sdks_default_template_runs_code_too(create_sandbox):
    assert create_sandbox(template="base").run_code("1 + 1").text == "2"


def test_unknown_template_is_named():
    with pytest.raises(SandboxException, match=r"404.*no-such-template"):
        Sandbox.create("no-such-template")


def test_creates_with_one_idempotency_key_make_one_sandbox(create_sandbox, tag):
    options = {"idempotency_key": tag["test"], "metadata": tag, "envs": {"A": "1"}}
    with ThreadPoolExecutor() as pool:
        first, *others = pool.map(lambda _: create_sandbox(**options), range(6))

    assert set(ids(others)) == set(listed(tag)) == {first.sandbox_id}
    first.run_code("kept = 7")
    assert create_sandbox(**options).run_code("kept").text == "7"
    with pytest.raises(SandboxException, match=r"409.*Idempotency-Key"):
        create_sandbox(**options | {"envs": {"A": "2"}})
    first.kill()
    assert create_sandbox(**options).sandbox_id != first.sandbox_id


def test_an_idempotency_key_belongs_to_one_api_key(create_sandbox, tenant, tag):
    options = {"idempotency_key": tag["test"]}

    assert create_sandbox(**options).sandbox_id != tenant("other").create_sandbox(**options).sandbox_id


@pytest.mark.parametrize("key", ["", "k" * 256], ids=["empty", "long"])
def test_a_bad_idempotency_key_is_refused(server, key):
    server.control.post("/v2/sandboxes", json={}, headers={"Idempotency-Key": key}).assert_error(400, "Idempotency-Key")


def test_connect_reaches_the_same_variables_and_files(sandbox):
    sandbox.run_code("answer = 42")
    sandbox.files.write("note.txt", "hello")

    again = Sandbox.connect(sandbox.sandbox_id)

    assert again.run_code("answer").text == "42"
    assert again.files.read("note.txt") == "hello"


def test_get_describes_the_sandbox(create_sandbox):
    metadata = {"owner": "Zoë", "empty": "", "quoted": 'a "b"\n'}
    sandbox = create_sandbox(timeout=500, metadata=metadata)

    info = sandbox.get_info()

    assert (info.sandbox_id, info.state, info.metadata) == (sandbox.sandbox_id, SandboxState.RUNNING, metadata)
    assert (info.end_at - info.started_at).total_seconds() == pytest.approx(500, abs=60)
    assert info.cpu_count > 0
    assert info.memory_mb > 0


def test_list_wants_every_pair_of_metadata_to_match(create_sandbox, tag):
    red = create_sandbox(metadata=tag | {"colour": "red"})
    blue = create_sandbox(metadata=tag | {"colour": "blue"})
    create_sandbox(metadata={"colour": "red"})

    assert set(listed(tag)) == {red.sandbox_id, blue.sandbox_id}
    assert listed(tag | {"colour": "red"}) == [red.sandbox_id]
    assert listed(tag | {"colour": "re"}) == []


def test_list_matches_metadata_that_needs_escaping(create_sandbox, tag):
    awkward = tag | {"a b&c=d": "50% + é/?%20"}
    sandbox = create_sandbox(metadata=awkward)

    assert listed(awkward) == [sandbox.sandbox_id]


def test_list_filters_by_state(create_sandbox, tag):
    sandbox = create_sandbox(metadata=tag)

    assert listed(tag, [SandboxState.RUNNING]) == [sandbox.sandbox_id]
    assert listed(tag, [SandboxState.RUNNING, SandboxState.PAUSED]) == [sandbox.sandbox_id]
    assert listed(tag, [SandboxState.PAUSED]) == []


def test_list_filters_by_start_and_by_template(create_sandbox, tag):
    early = create_sandbox(metadata=tag)
    snapshot = early.create_snapshot(name=tag["test"])
    late = create_sandbox(template=snapshot.snapshot_id, metadata=tag)

    def matching(**query):
        return ids(Sandbox.list(SandboxQuery(metadata=tag, **query)).next_items())

    assert matching(started_after=late.get_info().started_at) == [late.sandbox_id]
    assert matching(template="code-interpreter-v1") == [early.sandbox_id]
    assert matching(template=snapshot.snapshot_id) == matching(template=tag["test"]) == [late.sandbox_id]
    assert Sandbox.delete_snapshot(snapshot.snapshot_id)


def test_logs_are_read_in_either_direction_and_filtered(server, sandbox):
    sandbox.pause()
    sandbox.connect()
    target = f"/v2/sandboxes/{sandbox.sandbox_id}/logs"

    def messages(query):
        return [entry["message"] for entry in server.control.get(f"{target}?{query}").json()["logs"]]

    started, paused, resumed = messages("")
    assert started.startswith("The sandbox started from the template ")
    assert (paused, resumed) == ("The sandbox paused: a client paused it.", "The sandbox resumed.")
    assert messages("level=debug") == [started, paused, resumed]
    assert messages("direction=backward&limit=2") == [resumed, paused]
    assert messages("search=aus") == [paused]
    assert messages("level=error") == messages("direction=backward&cursor=1") == messages(f"cursor={2**60}") == []
    for name in ("direction", "level", "cursor", "limit"):
        server.control.get(f"{target}?{name}=odd").assert_error(400, name)


@pytest.mark.parametrize(("order", "step"), [("asc", 1), ("desc", -1), (None, -1)])
def test_list_pages_in_order_of_creation(create_sandbox, tag, order, step):
    expected = ids([create_sandbox(metadata=tag) for _ in range(5)])[::step]

    paginator = Sandbox.list(SandboxQuery(metadata=tag), limit=2, order=order)
    pages = [ids(paginator.next_items()) for _ in range(3)]

    assert pages == [expected[:2], expected[2:4], expected[4:]]
    assert not paginator.has_next


def test_killing_what_was_listed_does_not_make_the_next_page_skip(create_sandbox, tag):
    expected = ids([create_sandbox(metadata=tag) for _ in range(4)])
    paginator = Sandbox.list(SandboxQuery(metadata=tag), limit=2, order="asc")

    for info in paginator.next_items():
        Sandbox.kill(info.sandbox_id)

    assert ids(paginator.next_items()) == expected[2:]


def test_a_killed_sandbox_is_gone_from_every_route(create_sandbox, tag):
    sandbox = create_sandbox(metadata=tag)
    assert sandbox.is_running()

    assert sandbox.kill()

    assert not sandbox.is_running()
    assert not sandbox.kill()
    assert listed(tag) == []
    for call in (sandbox.get_info, sandbox.connect, lambda: sandbox.set_timeout(60)):
        with pytest.raises(SandboxNotFoundException):
            call()
    for call in (lambda: sandbox.run_code("1"), lambda: sandbox.files.read("a"), lambda: sandbox.files.write("a", "b")):
        with pytest.raises(TimeoutException, match="not found"):
            call()


def test_a_new_sandbox_inherits_nothing_from_a_killed_one(create_sandbox):
    probe = "import os; 'secret' in globals(), os.path.exists('secret.txt'), 'SECRET' in os.environ"
    first = create_sandbox(envs={"SECRET": "1"})
    first.run_code("secret = 1; open('secret.txt', 'w').close()")
    assert first.run_code(probe).text == "(True, True, True)"
    first.kill()

    assert create_sandbox().run_code(probe).text == "(False, False, False)"


@pytest.mark.parametrize("name", ["base", "code-interpreter-v1"])
def test_a_template_may_be_named_with_its_tag(server, create_sandbox, name):
    sandbox = create_sandbox(template=f"{name}:default")
    assert sandbox.get_info().template_id == name
    listed = server.control.get(f"/v2/sandboxes?template={name}:default").json()
    assert sandbox.sandbox_id in [each["sandboxID"] for each in listed]
    assert server.control.get(f"/templates/aliases/{name}:default").json()["templateID"] == "code-interpreter-v1"
    for other in (f"{name}:v2", f"{name}:", f"{name}:default:default"):
        server.control.post("/sandboxes", json={"templateID": other}).assert_error(404, other)
