"""Several API keys: managing them, what each may see, and where secrets may appear."""

import contextlib
import hashlib
import http.client
import json
import os
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import pytest
from e2b import AuthenticationException
from e2b_code_interpreter import Sandbox

from harness.client import next_event, read_reply
from harness.keys import Tenant, keys, names, run_keys
from harness.paths import HUTCHD
from harness.processes import descendants
from harness.waiting import wait_until

NOBODY = 65534


def test_keys_made_before_the_first_start_work(tmp_path, start_server):
    (tmp_path / "hutchd.conf").write_text("state-dir = state\nmax-sandboxes = 7\n")
    key = run_keys("create", "alice", "--config", tmp_path / "hutchd.conf").stdout.strip()
    keys(tmp_path / "state", "create", "--max-sandboxes=3", "bob")

    server = start_server(state_dir=tmp_path / "state")

    assert Sandbox.create(**server.sdk_options | {"api_key": key}).run_code("1 + 1").text == "2"
    listed = json.loads(keys(server.state_dir, "list", "--json"))
    assert {key["name"]: key["max_sandboxes"] for key in listed} == {"alice": None, "bob": 3, "default": None}
    assert keys(server.state_dir, "list").splitlines()[2].split() == ["bob", listed[1]["created"], "3"]


def test_each_key_sees_only_its_own_sandboxes(tenant):
    alice, bob = tenant("alice"), tenant("bob")
    hers, his = alice.create_sandbox(), bob.create_sandbox()

    assert (alice.listed(), bob.listed()) == ([hers.sandbox_id], [his.sandbox_id])
    routes = [("GET", ""), ("GET", "/policy"), ("POST", "/connect"), ("POST", "/timeout"), ("DELETE", "")]
    for method, route in routes:
        target = ("/hutch/v1" if route == "/policy" else "") + f"/sandboxes/{hers.sandbox_id}{route}"
        body = {"timeout": 600} if method == "POST" else None
        bob.control.request(method, target, json=body).assert_error(404)
        assert alice.control.request(method, target, json=body).status in (200, 201, 204)


def test_a_quota_holds_against_a_burst_and_binds_only_its_key(tenant):
    alice, bob = tenant("alice", "--max-sandboxes", 2), tenant("bob", "--max-sandboxes", 1)

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: alice.control.post("/sandboxes", json={}), range(8)))

    refused = [reply for reply in replies if reply.status != 201]
    assert len(refused) == 6
    for reply in refused:
        reply.assert_error(429, "quota of 2")
        assert int(reply.headers["Retry-After"]) > 0
    bob.create_sandbox()
    alice.control.request("DELETE", f"/sandboxes/{alice.listed()[0]}")
    assert alice.control.post("/sandboxes", json={}).status == 201


def test_revoking_counts_from_the_very_next_request(server, tenant, sandbox):
    for _ in range(5):
        alice = tenant("alice")
        assert alice.listed() == []
        interpreter = server.interpreter(alice.create_sandbox())
        assert interpreter.get("/health").status == 204

        keys(server.state_dir, "revoke", "alice")

        interpreter.get("/health").assert_error(502)
        with pytest.raises(AuthenticationException):
            alice.create_sandbox()
    assert sandbox.run_code("1 + 1").text == "2"


def test_revoking_ends_a_running_cell_though_no_request_follows(server, tenant):
    sandbox = tenant("alice").create_sandbox(timeout=3600)
    with server.interpreter(sandbox).execute("import time; print('started', flush=True); time.sleep(3600)") as events:
        next_event(events, "stdout")

        keys(server.state_dir, "revoke", "alice")

        wait_until(lambda: f"its key was revoked sandbox={sandbox.sandbox_id}" in server.log(), "the sandbox has ended")
        assert "end_of_execution" not in [event["type"] for event in until_cut(events)]


def test_revoking_also_ends_sandboxes_that_are_still_starting(start_server):
    server = start_server("--pool-size", 0)
    alice = Tenant(server, "alice", "--max-sandboxes", 1)

    with stopped(descendants(server.pid)), ThreadPoolExecutor(2) as pool:
        # With the template held still, one create waits, as the other's refusal shows.
        replies = as_completed([pool.submit(alice.control.post, "/sandboxes", json={}) for _ in range(2)])
        next(replies).result().assert_error(429)

        keys(server.state_dir, "revoke", "alice")

        next(replies).result().assert_error(401, "revoked")
    assert server.create_sandbox().run_code("1 + 1").text == "2"


@contextlib.contextmanager
def stopped(pids):
    def send(number):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    send(signal.SIGSTOP)
    try:
        yield
    finally:
        send(signal.SIGCONT)


def until_cut(events):
    try:
        yield from events
    except (http.client.IncompleteRead, ConnectionError):
        return


def test_a_revoked_default_key_is_replaced_at_the_next_start(start_server):
    first = start_server()
    keys(first.state_dir, "revoke", "default")
    first.control.get("/v2/sandboxes").assert_error(401)
    first.stop()

    second = start_server(state_dir=first.state_dir)

    assert second.control.get("/v2/sandboxes").status == 200
    second.control.with_headers({"X-API-Key": first.api_key}).get("/v2/sandboxes").assert_error(401)


def test_changes_at_once_are_all_kept(tmp_path):
    for number in range(10):
        keys(tmp_path, "create", f"old-{number}")
    changes = [change for n in range(10) for change in (("create", f"new-{n}"), ("revoke", f"old-{n}"))]

    with ThreadPoolExecutor(30) as pool:
        twins = pool.map(lambda _: run_keys("create", "twin", "--state-dir", tmp_path).returncode, range(10))
        list(pool.map(lambda change: keys(tmp_path, *change), changes))

    assert sorted(twins) == [0] + [1] * 9
    assert sorted(names(tmp_path)) == [*(f"new-{number}" for number in range(10)), "twin"]


def test_a_damaged_file_closes_the_server_until_it_is_put_right(start_server):
    server = start_server()
    sandbox = server.create_sandbox()
    sandbox.run_code("kept = 42")
    file = server.state_dir / "data/keys.json"
    good = file.read_text()
    damages = {
        "not valid JSON at line 1": lambda: file.write_text(good[:-9]),
        "not valid JSON at line 2": lambda: file.write_text(f"\n{server.api_key[:8]}"),
        "unknown member": lambda: file.write_text(good.replace("max_sandboxes", "max_sandbox")),
        "newer Hutch": lambda: file.write_text('{"format": 2}'),
        "not a list of keys": lambda: file.write_text("[]"),
        "hash is malformed": lambda: file.write_text('{"format": 1, "keys": [{"name": "a", "sha256": "0f"}]}'),
        "is missing": file.unlink,
        "symbolic link": lambda: file.symlink_to("elsewhere"),
        "not a regular file": lambda: (file.unlink(), os.mkfifo(file)),
    }

    for cause, damage in damages.items():
        damage()
        server.control.get("/v2/sandboxes").assert_error(503, "keys")
        server.interpreter(sandbox).post("/execute", json={"code": "kept = 0"}).assert_error(503, "keys")
        assert cause in server.log()
        assert cause == "is missing" or cause in run_keys("create", "new", "--state-dir", server.state_dir).stderr
    file.unlink()
    file.write_text(good)
    file.chmod(0o644)

    assert sandbox.run_code("kept").text == "42"
    assert "e2b" not in server.log().split("refusing every request", 1)[1]
    server.expect_error("refusing every request")


@pytest.mark.parametrize("link", ["data", "data/keys.json", "data/keys.json.draft"])
def test_no_link_in_the_state_directory_is_followed(tmp_path, link):
    other, state = tmp_path / "other", tmp_path / "state"
    keys(other, "create", "theirs")
    before = (other / "data/keys.json").read_text()
    (state / link).parent.mkdir(parents=True)
    (state / link).symlink_to(other / link.removesuffix(".draft"))

    created = run_keys("create", "ours", "--state-dir", state)

    assert (created.returncode == 0) == link.endswith(".draft")
    assert (other / "data/keys.json").read_text() == before
    assert "theirs" not in run_keys("list", "--state-dir", state).stdout


def test_an_ordinary_user_manages_keys_also_after_sudo_did():
    as_user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        state = Path(folder)
        settings = as_user | {"program": shutil.copy(HUTCHD, state)}
        if as_user:
            os.chown(state, NOBODY, NOBODY)
        by_sudo = {"env": os.environ | {"SUDO_UID": str(NOBODY)}}

        keys(state, "create", "first", **by_sudo)
        keys(state, "create", "second", **settings)
        keys(state, "create", "third", **by_sudo)
        keys(state, "revoke", "first", **settings)

        assert names(state, **settings) == ["second", "third"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["create"], "needs a name"),
        (["import"], "needs a file"),
        (["create", "alice"], "already a key named 'alice'"),
        (["create", "two words"], "letters, digits"),
        (["create", "x" * 65], "1 to 64"),
        (["create", "bob", "carol"], "takes one name"),
        (["create", "bob", "--max-sandboxes", "0"], "above 0"),
        (["create", "bob", "--max-sandboxes", "1", "--max-sandboxes=2"], "given twice"),
        (["create", "bob", "--max-sandbox", "1"], "the nearest is '--max-sandboxes'"),
        (["revoke", "alise"], "the nearest is 'alice'"),
        (["revoke", "e2b_0123"], "expected a key's name"),
        (["lsit"], "the nearest is 'keys list'"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(tmp_path, arguments, message):
    keys(tmp_path, "create", "alice")

    result = run_keys(*arguments, "--state-dir", tmp_path)

    assert (result.returncode > 0, result.stdout) == (True, "")
    assert message in result.stderr
    assert names(tmp_path) == ["alice"]


def send_secrets_badly(server, sandbox, secret):
    """Puts the secret in each part of a request, mostly where it does not belong."""
    bodies = [
        f'{{"envVars": {{"A": "{secret}"',
        f'{{"envVars": {{"A": "{secret}\\u0000"}}, "envs": {secret}}}',
        json.dumps({"envVars": {"A": secret + "\0"}, "code": "1", "env_vars": {"A": secret + "\0"}}),
        json.dumps({"envVars": {f"A={secret}": ""}, "code": "1", "env_vars": [secret]}),
        json.dumps({"templateID": secret, "code": f"import os; os.write(2, b'{secret}'); raise OSError('{secret}')"}),
    ]
    for body in bodies:
        assert server.control.post("/sandboxes", body=body.encode()).status in (400, 404)
        assert server.interpreter(sandbox).post("/execute", body=body.encode()).status in (200, 400)
    for header in ("X-API-Key", "X-Access-Token", "E2b-Sandbox-Id", "Host", "Origin", "Transfer-Encoding"):
        assert server.anonymous.get(f"/{secret}?key={secret}", headers={header: secret}).status >= 400
    for line in (f"X-API-Key {secret}", f"Content-Length: {secret}", f"Cookie: {secret * 12000}"):
        with server.control.begin("POST", f"/sandboxes/{secret}", line, "Connection: close") as connection:
            try:
                assert read_reply(connection).status >= 400
            except ConnectionError:
                continue


def test_secrets_reach_neither_the_log_nor_the_disk_but_for_the_store(start_server):
    server = start_server("--disk-mb", 16, "--max-inodes", 2000)  # The disks are read whole.
    alice = Tenant(server, "alice")
    # Some secrets are sent as a cell's code, which a history would rightly keep.
    sandbox = alice.create_sandbox(envs={"PASSWORD": "correct-horse"}, metadata={"hutch.history": "off"})
    assert sandbox.run_code("import os; os.environ['PASSWORD']").text == "correct-horse"
    access_token = alice.control.get(f"/sandboxes/{sandbox.sandbox_id}").json()["envdAccessToken"]
    secrets = [server.api_key, alice.key, sandbox.traffic_access_token, access_token, "correct-horse"]

    for secret in secrets:
        send_secrets_badly(server, sandbox, secret)
    assert sandbox.run_code("os.abort()", envs={"OTHER": "correct-horse"}).error.name == "KernelCrash"
    paths = [path for path in server.state_dir.rglob("*") if path.is_file() and not path.name.startswith("store.db")]
    files = {path.name: path.read_text("latin-1") for path in paths}
    listing = keys(server.state_dir, "list") + keys(server.state_dir, "list", "--json")
    server.stop()

    assert f"was saved sandbox={sandbox.sandbox_id}" in server.log()
    places = files | {"log": server.log(), "listing": listing}
    found = [(place, secret) for place, text in places.items() for secret in secrets if secret[-12:] in text]
    assert found == [("env", server.api_key)]
    assert hashlib.sha256(alice.key.encode()).hexdigest() in files["keys.json"]
    # A sandbox's tokens and envs are in the store, but never a key.
    stored = "".join(file.read_text("latin-1") for file in server.state_dir.glob("data/*") if file.is_file())
    assert [secret in stored for secret in secrets] == [False, False, True, True, True]


def test_a_key_that_was_named_default_by_hand_is_left_alone(site):
    secret = keys(site.state_dir, "create", "default").strip()

    server = site.start()

    assert sorted(names(site.state_dir)) == ["default", "default-2"]
    assert server.api_key != secret
    assert server.control.get("/v2/sandboxes", headers={"X-API-Key": secret}).status == 200
