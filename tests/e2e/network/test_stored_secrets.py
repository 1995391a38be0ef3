"""The routes behind the SDKs' Secret. test_header_rules.py follows the values to their hosts."""

import asyncio
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import AsyncSecret, Secret
from e2b.exceptions import SecretException, SecretNotFoundException

from harness.keys import Tenant, keys
from harness.paths import ROOT
from harness.restarts import database_of
from harness.server import running_server
from harness.waiting import PATIENCE_SECONDS, wait_until

pytestmark = pytest.mark.sanitized


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("server"), ["--pool-size", 0], preload=False) as server:
        yield server


@pytest.fixture
def tenant(own_server, request):
    yield Tenant(own_server, request.node.name[:60])
    own_server.check_log()


def names_of(options, **paging):
    pages, names = Secret.list(**paging, **options), []
    while pages.has_next:
        names += [secret.name for secret in pages.next_items()]
    return names


def test_each_method(tenant):
    options = tenant.sdk_options
    made = Secret.create("Api-Key", "one", {"team": "a"}, **options)
    assert (made.name, made.version, made.metadata) == ("api-key", 1, {"team": "a"})
    assert (made.placeholder, made.randomized_placeholder) == ("${e2b.secrets.api-key}", False)
    assert made == Secret.get_info(made.secret_id, **options) == asyncio.run(AsyncSecret.get_info("API-KEY", **options))
    assert Secret.get_info("api-key", include_placeholder=False, **options).placeholder is None

    updated = Secret.update("api-key", "two", **options)
    assert (updated.version, updated.metadata, updated.placeholder) == (2, {"team": "a"}, None)
    assert updated.updated_at > updated.created_at == made.created_at
    assert Secret.update(made.secret_id, "three", {}, **options).metadata == {}

    random = Secret.create("random", "one", randomized_placeholder=True, **options)
    assert random.placeholder.startswith("${e2b.secrets.v2.")
    Secret.update("random", "two", **options)
    assert Secret.fill(Secret.get_info("random", **options)) == random.placeholder
    Secret.create("last", "one", **options)
    assert names_of(options, limit=2) == ["last", "random", "api-key"]

    assert [Secret.destroy("api-key", **options) for _ in range(2)] == [True, False]
    assert not Secret.exists(made.secret_id, **options)
    with pytest.raises(SecretNotFoundException):
        Secret.update("api-key", "four", **options)
    assert Secret.create("api-key", "anew", **options).version == 1


@pytest.mark.plain_only
def test_each_method_in_javascript(own_server, tenant):
    env = os.environ | own_server.env | {"E2B_API_KEY": tenant.key}
    result = subprocess.run(
        ["node", ROOT / "tests/js/secrets.js"], env=env, capture_output=True, text=True, timeout=2 * PATIENCE_SECONDS
    )

    assert result.returncode == 0, result.stdout + result.stderr
    assert "pass 2" in result.stdout


def test_bad_secrets_are_refused_without_quoting_the_value(tenant):
    Secret.create("taken", "one", **tenant.sdk_options)
    cases = [
        (("TAKEN", "needle"), "409.*already"),
        (("sec_1", "needle"), "cannot start with"),
        (("v2.1", "needle"), "cannot start with"),
        (("a b", "needle"), "letters, digits"),
        (("n" * 129, "needle"), "up to 128"),
        (("name", ""), "from 1 to 8192"),
        (("name", "needle" * 2000), "from 1 to 8192"),
        (("name", "needle\r\nHost: other.test"), "line break"),
        (("name", "needle\0"), "value"),
        (("name", "needle", {"key": "v" * 1025}), "metadata"),
        (("name", "needle", {str(number): "" for number in range(33)}), "metadata"),
    ]
    for arguments, cause in cases:
        with pytest.raises(SecretException, match=cause) as refusal:
            Secret.create(*arguments, **tenant.sdk_options)
        assert "needle" not in str(refusal.value)
    assert names_of(tenant.sdk_options) == ["taken"]


def test_changes_at_once_are_counted_exactly(tenant):
    def create(name):
        return tenant.control.post("/secrets", json={"name": name, "value": "one"}).status

    with ThreadPoolExecutor(32) as pool:
        assert sorted(pool.map(create, ["same"] * 8)) == [201] + [409] * 7
        replies = pool.map(lambda _: tenant.control.post("/secrets/same", json={"value": "more"}), range(16))
        assert sorted(reply.json()["currentVersion"] for reply in replies) == list(range(2, 18))
        assert sorted(pool.map(create, map(str, range(510)))) == [201] * 499 + [403] * 11


def test_a_secret_is_its_keys_alone_and_goes_with_it(site):
    server = site.start("--pool-size", 0)
    alice = Tenant(server, "alice")
    hers = Secret.create("key", "hers", **alice.sdk_options)
    assert not Secret.exists(hers.secret_id, **server.sdk_options)
    assert not Secret.destroy("key", **server.sdk_options)
    mine = Secret.create("key", "mine", {"a": "b"}, randomized_placeholder=True, **server.sdk_options)
    server.stop()
    with database_of(site) as database:
        database.execute(
            "UPDATE secrets SET sealed_value = (SELECT sealed_value FROM secrets WHERE id = ?)", [hers.secret_id]
        )

    server = site.start("--pool-size", 0)
    assert "1 stored secrets cannot be decrypted" in server.log()
    assert Secret.list(**server.sdk_options).next_items() == [mine]
    keys(site.state_dir, "revoke", "alice")
    assert names_of(server.sdk_options) == ["key"]
    with database_of(site) as database:
        wait_until(
            lambda: database.execute("SELECT id FROM secrets").fetchall() == [(mine.secret_id,)], "hers has gone"
        )


def test_a_cluster_has_literal_headers_but_no_stored_secrets(start_server):
    server = start_server("--node", "a", "--pool-size", 0)

    def create(value):
        return server.control.post(
            "/sandboxes", json={"network": {"rules": {"api.test": [{"transform": {"headers": {"X-Key": value}}}]}}}
        )

    for reply in (server.control.get("/secrets"), create(Secret.fill("key"))):
        assert (reply.status, "stored secrets in a cluster" in reply.json()["message"]) == (501, True)
    assert create("literal").status == 201
