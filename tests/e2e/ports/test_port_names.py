"""Host names under --domain, public ports, and what keeps a sandbox's pages in their place."""

import json
import subprocess
from urllib.parse import urlsplit

import pytest
from e2b import Sandbox, SandboxException

from harness.keys import Tenant, keys
from harness.paths import OLDEST_SDK_PYTHON
from harness.ports import (
    ALL_ADDRESSES,
    LOCALHOST,
    LOCALHOST_V6,
    PUBLIC,
    by_headers,
    by_name,
    headers_seen,
    open_websocket,
    start_app,
    with_token,
)
from harness.restarts import info_of, policy_of, state_of
from harness.server import refused_start, running_server
from harness.waiting import PATIENCE_SECONDS, wait_until

pytestmark = pytest.mark.sanitized


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    options = ["--domain", "localhost", "--pool-size", 1]
    with running_server(tmp_path_factory.mktemp("server"), options, preload=False) as server:
        yield server
        server.kill_sandboxes()


@pytest.fixture(scope="module")
def public(named):
    return start_app(named.create_sandbox(network=PUBLIC))


@pytest.fixture(scope="module")
def private(named):
    return start_app(named.create_sandbox(network={"mask_request_host": "localhost:${PORT}"}))


def test_the_name_from_get_host_works_for_curl(named, public):
    domain = f"localhost:{named.anonymous.address[1]}"
    assert public.get_host(8000) == f"8000-{public.sandbox_id}.{domain}"
    assert named.env["E2B_DOMAIN"] == info_of(named, public)["domain"] == domain
    assert f"PORT-ID.{domain}; with a token" in named.log()

    host, port = named.anonymous.address
    assert host == "127.0.0.1"
    pinned = ["--disable", "--noproxy", "*", "--connect-to", f"::{host}:{port}"]
    command = ["curl", *pinned, "--silent", "--fail", f"http://{public.get_host(8000)}/a"]
    seen = json.loads(subprocess.run(command, capture_output=True, check=True, timeout=PATIENCE_SECONDS).stdout)

    assert seen["headers"][0] == ["Host", public.get_host(8000)]


def test_a_name_alone_opens_only_a_public_port(named, public, private):
    by_name(named, private).get("/").assert_error(403, "allowPublicTraffic true, or start the server with --public")
    with_token(by_name(named, private), public).get("/").assert_error(403, "E2B-Traffic-Access-Token")
    assert with_token(by_name(named, private), private).get("/").status == 200
    assert by_headers(named, public).with_headers({"E2B-Traffic-Access-Token": None}).get("/").status == 200


CREATE_BOTH = """
from e2b import Sandbox
for network in {"deny_out": ["0.0.0.0/0"]}, {"allow_public_traffic": True}:
    print(Sandbox.create(network=network).sandbox_id)
"""


def test_an_older_python_sdk_opens_no_port_unasked(named):
    assert named.env["E2B_API_URL"].startswith("http://127.0.0.1:")
    command = [OLDEST_SDK_PYTHON, "-c", CREATE_BOTH]
    unasked, asked = subprocess.check_output(command, env=named.env, text=True, timeout=PATIENCE_SECONDS).split()

    named.anonymous.get("/", headers={"Host": f"8000-{unasked}.localhost"}).assert_error(403, "SDK before 2.60")
    named.anonymous.get("/", headers={"Host": f"8000-{asked}.localhost"}).assert_error(502, "not open")


@pytest.mark.parametrize(
    ("headers", "is_public"),
    [
        ({"lang": "python", "package_version": "2.59.0", "User-Agent": "mine/3.0"}, False),
        ({"lang": "python", "package_version": "2.60.0", "User-Agent": "mine/1.0"}, True),
        ({"User-Agent": "e2b-python-sdk/2.7.0"}, False),
        ({"lang": "python", "User-Agent": "e2b-python-sdk/2.100.0 tool/1"}, True),
        ({"lang": "python"}, False),
        ({"lang": "js", "package_version": "2.52.0"}, True),
    ],
)
def test_such_an_sdk_is_known_by_either_header(named, headers, is_public):
    body = {"network": {"allowPublicTraffic": True, "denyOut": ["0.0.0.0/0"]}}
    route = "/sandboxes/" + named.control.post("/sandboxes", json=body, headers=headers).json()["sandboxID"]

    assert named.control.get(route).json()["network"]["allowPublicTraffic"] is is_public
    assert named.control.request("DELETE", route).status == 204


def test_the_sdks_two_ports_always_need_a_token(named, public):
    for port, path in (49983, "/files?path=web_app.py"), (49983, "/health"), (49999, "/contexts"), (49999, "/health"):
        by_name(named, public, port).get(path).assert_error(401, "token")
    assert with_token(by_name(named, public, 49999), public).get("/contexts").status == 200


def test_the_host_can_be_masked(named, private):
    client = with_token(by_name(named, private, LOCALHOST), private)

    seen = headers_seen(client.get("/", headers={"X-Forwarded-Host": "forged"}))

    assert (seen["host"], seen["x-forwarded-host"]) == ("localhost:8001", private.get_host(LOCALHOST))


def test_localhosts_ports_can_be_hidden(named):
    sandbox = start_app(named.create_sandbox(network=PUBLIC | {"expose_localhost_ports": False}))

    assert by_name(named, sandbox, ALL_ADDRESSES).get("/").status == 200
    for port in LOCALHOST, LOCALHOST_V6:
        by_name(named, sandbox, port).get("/").assert_error(502, "exposeLocalhostPorts")


def test_no_header_brings_anything_else_onto_a_sandboxs_origin(named, public, private):
    private.files.write("secret", "text")
    signed = urlsplit(private.download_url("secret"))
    origin = by_name(named, public)
    for headers, target in [
        ({"X-API-Key": named.api_key}, "/sandboxes"),
        ({}, "/health"),
        ({}, f"{signed.path}?{signed.query}"),
        (named.envd(private).headers, "/files?path=secret"),
        (by_headers(named, private).headers, "/"),
    ]:
        reply = origin.get(target, headers=headers)
        assert (reply.json()["target"], headers_seen(reply)["host"]) == (target, public.get_host(8000))
        assert "Access-Control-Allow-Origin" not in reply.headers


def test_a_signed_url_works_under_its_own_sandboxs_name(named, public, private):
    private.files.write("page.html", "<script>")
    target = "/files?" + urlsplit(private.download_url("page.html")).query

    reply = by_name(named, private, 49983).get(target, headers={"Origin": "http://elsewhere.test"})

    assert (reply.body, reply.headers["Content-Disposition"].split(";")[0]) == (b"<script>", "attachment")
    by_name(named, public, 49983).get(target).assert_error(401, "signature")


def test_a_sandboxs_page_is_foreign_to_the_api(named, public, private):
    page = {"Origin": f"http://{public.get_host(8000)}"}
    api = named.control.with_headers({"Host": f"api.{named.env['E2B_DOMAIN']}"})
    assert api.get("/sandboxes").status == 200

    api.get("/sandboxes", headers=page).assert_error(403, "Origin")
    by_headers(named, private).get("/", headers=page).assert_error(403, "Origin")
    with_token(by_name(named, public, 49999), public).get("/contexts", headers=page).assert_error(403, "Origin")
    by_name(named, private).request("OPTIONS", "/", headers=page).assert_error(403, "not public")
    assert headers_seen(by_name(named, public, LOCALHOST).get("/", headers=page))["origin"] == page["Origin"]


def test_only_a_whole_name_counts(named, public):
    label = f"8000-{public.sandbox_id}"
    for host in f"{label}.LOCALHOST.".upper(), f"{label}.localhost:1":
        assert "target" in named.anonymous.get("/health", headers={"Host": host}).json()
    for host in f"{label}.localhost.test", f"{label}.a.localhost", f"a.{label}.localhost", f"0{label}.localhost":
        named.anonymous.get("/health", headers={"Host": host}).assert_error(403, "not a name of this server")
    named.anonymous.get("/", headers={"Host": "8000-abc.localhost"}).assert_error(502, "not found")


def test_the_settings_are_reported_and_forks_inherit_them(named):
    network = {"mask_request_host": "a.test", "https_ports": [8443], "expose_localhost_ports": False} | PUBLIC
    source = named.create_sandbox(network=network)
    [fork] = source.fork()
    restored = Sandbox.create(source.create_snapshot().snapshot_id, **named.sdk_options)

    assert source.get_info().network == fork.get_info().network == network
    assert restored.get_info().network == {"allow_public_traffic": False, "expose_localhost_ports": True}
    assert policy_of(named, fork)["ports"] == info_of(named, fork)["network"] | {"domain": named.env["E2B_DOMAIN"]}


def test_new_network_rules_leave_the_settings_alone(named, public):
    route = f"/sandboxes/{public.sandbox_id}/network"
    public.update_network({"deny_out": ["0.0.0.0/0"]})
    assert named.control.request("PUT", route, json={"allowPublicTraffic": True}).status == 204
    named.control.request("PUT", route, json={"allowPublicTraffic": False}).assert_error(400, "only when")

    assert by_name(named, public).get("/").status == 200


@pytest.mark.parametrize(
    "network",
    [
        {"allowPublicTraffic": "yes"},
        {"exposeLocalhostPorts": 0},
        {"maskRequestHost": "a\r\nX: 1"},
        {"maskRequestHost": "${HOST}"},
        {"maskRequestHost": "a" * 256},
        {"httpsPorts": 443},
        {"httpsPorts": [49983]},
        {"httpsPorts": ["443"]},
        {"httpsPorts": [65536]},
    ],
)
def test_bad_settings_are_refused(server, network):
    server.control.post("/sandboxes", json={"network": network}).assert_error(400, *network)


def test_a_pause_cuts_connections_and_only_the_token_resumes(named):
    sandbox = start_app(named.create_sandbox(lifecycle={"on_timeout": "pause", "auto_resume": True}))
    client = with_token(by_name(named, sandbox), sandbox)
    with open_websocket(client) as peer:
        sandbox.pause()
        wait_until(lambda: peer.close_code, "the pause has closed the WebSocket")

    by_name(named, sandbox).get("/").assert_error(403)
    assert state_of(named, sandbox) == "paused"
    assert client.post("/", body=b"wake").json()["size"] == 4
    sandbox.pause()
    with open_websocket(client) as peer:
        assert json.loads(peer.recv(PATIENCE_SECONDS))["Host"] == sandbox.get_host(8000)


def test_without_auto_resume_a_paused_sandbox_stays_so(named):
    sandbox = named.create_sandbox(network=PUBLIC)
    sandbox.pause()

    by_name(named, sandbox).get("/").assert_error(502, "paused")


def test_revoking_a_key_closes_its_ports(named):
    sandbox = start_app(Tenant(named, "leaving").create_sandbox(network=PUBLIC))
    with open_websocket(by_name(named, sandbox)) as peer:
        keys(named.state_dir, "revoke", "leaving")
        wait_until(lambda: peer.close_code, "the WebSocket is closed")

    by_name(named, sandbox).get("/").assert_error(502, "not found")


def test_the_operator_chooses_the_default_and_can_forbid(site):
    server = site.start("--domain", "localhost:443", "--public-ports", "default")
    unasked, declined = server.create_sandbox(), server.create_sandbox(network={"allow_public_traffic": False})
    assert unasked.get_host(80) == f"80-{unasked.sandbox_id}.localhost"
    by_name(server, unasked).get("/").assert_error(502, "not open")
    by_name(server, declined).get("/").assert_error(403)
    server.stop()

    server = site.start("--domain", "localhost", "--public-ports", "never")
    by_name(server, unasked).get("/").assert_error(403, "no public ports")
    with pytest.raises(SandboxException, match="--public-ports"):
        server.create_sandbox(network=PUBLIC)
    unmeant = {"network": {"allowPublicTraffic": True, "denyOut": ["0.0.0.0/0"]}}
    assert server.control.post("/sandboxes", json=unmeant, headers={"lang": "python"}).status == 201


@pytest.mark.parametrize("domain", ["*.a.test", "https://a.test", "127.0.0.1", "a..test", "a.test:0"])
def test_a_bad_domain_stops_the_start(tmp_path, domain):
    assert "--domain: expected a domain name" in refused_start(tmp_path / "state", "--domain", domain)
