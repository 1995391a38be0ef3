"""Rules that have egress set headers. Every origin is on loopback, offered as a service or through a proxy."""

import contextlib
import hashlib
import os
import signal
import subprocess
import uuid
from types import SimpleNamespace

import pytest
from e2b import ALL_TRAFFIC, Secret
from e2b.exceptions import SandboxException

from harness.accounts import needs_root
from harness.cells import run, value_of
from harness.keys import Tenant
from harness.network import Authority, dns_server, proxy_server
from harness.origins import recording_origin
from harness.packages import package_index, wheel
from harness.processes import ProcessSet, children, status_field
from harness.restarts import REDUCED, connect, info_of, log_of, policy_of
from harness.server import refused_start, running_server
from harness.waiting import wait_until

VALUE = "correct-horse-battery"
TRUST = "/opt/hutch/trust"
HELPERS = r"""
import http.client, ssl, urllib.request

def status_of(url, headers={}):
    try:
        return urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=60).status
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return None

def dial(name='api.test'):
    context = ssl.create_default_context(cafile='/opt/hutch/trust/authority.pem')  # The bundle is slow to load.
    context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
    plain = socket.create_connection((name, 443), timeout=60)
    return context.wrap_socket(plain, server_hostname=name, suppress_ragged_eofs=False)

def exchange(data):
    'All that comes back until the connection ends, and then how it ended.'
    reply = b''
    try:
        with dial() as connection:
            connection.sendall(data)
            while piece := connection.recv(65536):
                reply += piece
    except OSError:
        return reply, 'cut'
    return reply, 'closed'

def again(connection, path='/page'):
    connection.request('GET', path)
    reply = connection.getresponse()
    return reply.status, reply.read().decode()
"""


def setting(headers, host="api.test", **network):
    return {"rules": {host: [{"transform": {"headers": headers}}]}, **network}


LITERAL = setting({"X-Key": VALUE})


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    site, pki = tmp_path_factory.mktemp("site"), tmp_path_factory.mktemp("pki")
    (site / "page").write_text("content")
    authority, stranger = Authority(pki), Authority(tmp_path_factory.mktemp("stranger"))
    names = ("api.test", "other.test", "a.wild.test", "a.b.wild.test", "c.b.wild.test", "wild.test", "far.test")
    with contextlib.ExitStack() as cleanup:
        origin = cleanup.enter_context(recording_origin(site, authority.server_context(*names)))
        forged = cleanup.enter_context(recording_origin(site, stranger.server_context("forged.test")))
        plain = cleanup.enter_context(recording_origin(site))
        proxy = cleanup.enter_context(proxy_server({"far.test:443": origin}))
        services = {f"{name}:443": origin for name in (*names[:-1], "misnamed.test")}
        services |= {"api.test:8443": origin, "api.test:80": plain, "forged.test:443": forged, "plain.test:443": plain}
        options = [f"--service={name}={server.address}" for name, server in services.items()]
        options += ["--dns-server", cleanup.enter_context(dns_server({})).address, "--upstream-ca", pki / "root.crt"]
        options += ["--upstream-proxy", f"http://{proxy.address}"]
        yield SimpleNamespace(
            site=site, authority=authority, origin=origin, forged=forged, plain=plain, options=options
        )


@pytest.fixture(scope="module")
def online(world, tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("server"), world.options, preload=False) as server:
        yield server


@pytest.fixture
def create(online):
    with contextlib.ExitStack() as cleanup:
        yield lambda network, **options: cleanup.enter_context(online.create_sandbox(network=network, **options))
    online.check_log()


@pytest.fixture(scope="module")
def ruled(online):
    envs = {"CURL_CA_BUNDLE": "/etc/ssl/certs/ca-certificates.crt", "AWS_CA_BUNDLE": "/own.pem"}
    with online.create_sandbox(network=LITERAL, envs=envs) as sandbox:
        yield sandbox


def evaluate(sandbox, expression, setup=""):
    return value_of(sandbox, expression, HELPERS + setup)


def sent(world, sandbox, url="https://api.test", header="X-Key", headers=None):
    """Makes a request, and gives the values of the header that its origin got."""
    path = f"/page?{uuid.uuid4()}"
    assert evaluate(sandbox, f"status_of({url + path!r}, {headers or {}})") == 200
    [request] = [request for request in world.origin.seen + world.plain.seen if request.path == path]
    return request.headers.get_all(header)


def note_of(sandbox, expression):
    execution = run(sandbox, "import socket\n" + HELPERS + f"print({expression})")
    return "".join(execution.logs.stdout).strip(), "".join(execution.logs.stderr)


def egress_of(server):
    for pid in children(server.pid):
        with contextlib.suppress(OSError):  # Sandboxes come and go.
            if status_field(pid, "Name") == "hutch-egress":
                return pid
    raise AssertionError("there is no egress")


@pytest.mark.plain_only
def test_the_usual_clients_work_unconfigured(world, ruled):
    git = ["git", "-C", world.site, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in ("init -q", "add page", "commit -qm first", "update-server-info"):
        subprocess.run([*git, *command.split()], check=True)
    with package_index(world.site, [wheel("tiny", "1")], None):
        (world.site / "-").mkdir()
        (world.site / "-/ping").write_text("{}")
    world.origin.seen.clear()

    run(
        ruled,
        """
        import aiohttp, httpx, requests, ssl, urllib.request
        requests.get('https://api.test/page?requests').raise_for_status()
        httpx.get('https://api.test/page?httpx').raise_for_status()
        async with aiohttp.ClientSession() as session:
            (await session.get('https://api.test/page?aiohttp')).raise_for_status()
        strict = ssl.create_default_context()
        strict.verify_flags |= ssl.VERIFY_X509_STRICT
        urllib.request.urlopen('https://api.test/page?urllib', context=strict)
        """,
    )
    ruled.commands.run(
        """set -e
        curl -fsS https://api.test/page?curl
        wget -q https://api.test/page?wget
        /usr/lib/apt/apt-helper download-file https://api.test/page?apt by-apt
        git clone -q https://api.test/.git copy
        pip download -q --no-deps --index-url https://api.test/simple tiny
        node -e "fetch('https://api.test/page?node').then(reply => reply.text())"
        npm ping --no-update-notifier --registry https://api.test"""
    )

    assert ruled.run_code("(await fetch('https://api.test/page')).text()", language="javascript").text == "content"
    assert ruled.commands.run("echo -n $AWS_CA_BUNDLE").stdout == "/own.pem"
    paths = " ".join(request.path for request in world.origin.seen)
    expected = ["?requests", "?httpx", "?aiohttp", "?urllib", "?curl", "?wget", "?apt", "/.git/", ".whl", "?node"]
    assert [part for part in [*expected, "/-/ping"] if part not in paths] == []
    assert {request.headers["X-Key"] for request in world.origin.seen} == {VALUE}


@needs_root
def test_sudo_keeps_the_trust(ruled):
    assert ruled.commands.run("sudo curl -fsS https://api.test/page").stdout == "content"


@pytest.mark.sanitized
def test_only_a_rules_own_host_gets_its_headers_and_only_over_tls(world, create):
    hosts = {
        "API.test": "exact",
        "*.wild.test": "wide",
        "*.b.wild.test": "narrow",
        "c.b.wild.test": "c",
        "far.test": "far",
    }
    rules = {host: [{"transform": {"headers": {"X-Key": value}}}] for host, value in hosts.items()}
    sandbox = create({"rules": rules})
    got = {
        name: sent(world, sandbox, f"https://{name}")
        for name in ("a.wild.test", "a.b.wild.test", "c.b.wild.test", "far.test")
    }

    assert got == {"a.wild.test": ["wide"], "a.b.wild.test": ["narrow"], "c.b.wild.test": ["c"], "far.test": ["far"]}
    assert sent(world, sandbox, headers={"x-key": "mine"}) == ["exact"]
    assert sent(world, sandbox, "http://api.test") is None
    # These show their own certificates, which the sandbox does not trust.
    others = ["https://other.test/page", "https://wild.test/page", "https://api.test:8443/page"]
    assert evaluate(sandbox, f"[status_of(url) for url in {others}]") == [None] * 3

    sandbox.update_network(setting({"X-Key": "high"}, "api.test:8443"))
    assert sent(world, sandbox, "https://api.test:8443") == ["high"]
    sandbox.update_network(LITERAL | {"deny_out": [ALL_TRAFFIC]})
    assert evaluate(sandbox, "status_of('https://api.test/page')") is None


@pytest.mark.sanitized
def test_a_host_that_cannot_prove_its_name_gets_nothing(world, create):
    reasons = {"forged.test": "unable to get local issuer", "misnamed.test": "hostname mismatch", "plain.test": ""}
    sandbox = create({"rules": dict.fromkeys(reasons, LITERAL["rules"]["api.test"])})

    for name, reason in reasons.items():
        status, note = note_of(sandbox, f"status_of('https://{name}/unproven')")
        assert status == "None"
        assert f"{name}:443 has a rule for headers, but it could not be verified: {reason}" in note
    seen = world.origin.seen + world.forged.seen + world.plain.seen
    assert [request for request in seen if request.path == "/unproven"] == []


@pytest.mark.sanitized
def test_every_request_of_a_connection_gets_them_whatever_its_body(world, ruled):
    body = bytes(range(256)) * 40_000
    (world.site / "large").write_bytes(body)
    setup = """
import hashlib
body = bytes(range(256)) * 40_000
connection = http.client.HTTPSConnection('api.test')
def ask(*request):
    connection.request(*request)
    return connection.getresponse().read()
replies = [ask('POST', '/digest', body), ask('POST', '/digest', iter([body[:5], body[5:]])), ask('HEAD', '/page')]
replies.append(hashlib.sha256(ask('GET', '/large')).hexdigest().encode())
"""
    world.origin.seen.clear()
    digest = hashlib.sha256(body).hexdigest().encode()

    assert evaluate(ruled, "replies", setup) == [digest, digest, b"", digest]
    assert [request.headers["X-Key"] for request in world.origin.seen] == [VALUE] * 4
    assert len({request.port for request in world.origin.seen}) == 1

    world.origin.seen.clear()
    pipelined = (
        b"GET /page HTTP/1.1\r\nHost: api.test\r\n\r\n"
        b"POST /digest HTTP/1.1\r\nHost: api.test\r\nTransfer-Encoding: chunked\r\n\r\n"
        b"1;a=b\r\nx\r\n0\r\nSum: 1\r\n\r\n"
        b"GET /page HTTP/1.1\r\nHost: API.test:443\r\nConnection: close\r\n\r\n"
    )
    reply, _ = evaluate(ruled, f"exchange({pipelined})")
    assert reply.count(b"HTTP/1.1 200") == 3
    assert hashlib.sha256(b"xSum: 1\r\n").hexdigest().encode() in reply
    assert [request.headers["X-Key"] for request in world.origin.seen] == [VALUE] * 3


@pytest.mark.sanitized
def test_continues_streams_and_websockets_pass_as_they_come(world, ruled):
    waits = r"""
connection = dial()
connection.sendall(b'POST /digest HTTP/1.1\r\nHost: api.test\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n')
first = connection.recv(4096)
connection.sendall(b'x')
"""
    first, second = evaluate(ruled, "first, connection.recv(4096)", waits)
    assert (first[:12], second[:12]) == (b"HTTP/1.1 100", b"HTTP/1.1 200")

    evaluate(ruled, "None", "stream = urllib.request.urlopen('https://api.test/events')")
    for event in (b"one", b"two"):
        world.origin.events.put(event)
        assert evaluate(ruled, "stream.read(3)") == event
    world.origin.events.put(None)
    assert evaluate(ruled, "stream.read()") == b""

    upgrades = r"""
connection.sendall(b'GET /socket HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n')
switch = connection.recv(4096)
connection.sendall(b'\x81\x00 no HTTP')
"""
    assert evaluate(ruled, "switch[:12], connection.recv(4096)", upgrades) == (b"HTTP/1.1 101", b"\x81\x00 no HTTP")
    assert world.origin.seen[-1].headers["X-Key"] == VALUE
    cut = b"GET /cut HTTP/1.1\r\nHost: api.test\r\n\r\n"
    assert evaluate(ruled, f"exchange({cut})") == (b"HTTP/1.1 200 OK\r\n\r\nhalf", "cut")


@pytest.mark.sanitized
def test_requests_that_could_take_a_header_elsewhere_are_refused(world, ruled):
    post = b"POST /refused HTTP/1.1\r\nHost: api.test\r\n"
    statuses = {
        b"GET /refused HTTP/1.1\r\nHost: other.test\r\n\r\n": b"403",
        b"GET https://other.test/refused HTTP/1.1\r\nHost: api.test\r\n\r\n": b"403",
        b"GET /refused HTTP/1.0\r\n\r\n": b"403",
        b"TRACE /refused HTTP/1.1\r\nHost: api.test\r\n\r\n": b"403",
        b"CONNECT api.test:443 HTTP/1.1\r\nHost: api.test\r\n\r\n": b"403",
        post + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nxx": b"400",
        post + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n": b"400",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n": b"400",
    }
    world.origin.seen.clear()

    replies = evaluate(ruled, f"[exchange(request) for request in {list(statuses)}]")
    assert [reply[9:12] for reply, _ in replies] == list(statuses.values())
    assert b"[hutch] This request was not sent to api.test: its HTTP request asks for another host." in replies[0][0]
    assert world.origin.seen == []

    # A refused upgrade leaves the connection as HTTP.
    fake = b"GET /page HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    reply, _ = evaluate(ruled, f"exchange({fake + next(iter(statuses))})")
    assert b"contentHTTP/1.1 403" in reply


@pytest.mark.sanitized
def test_a_body_that_its_host_leaves_unread_cannot_take_in_the_next_requests_headers(world, ruled):
    setup = r"""
connection = http.client.HTTPSConnection('api.test')
connection.request('POST', '/early', b'GET /page HTTP/1.1\r\nHost: other.test\r\nUnfinished: ')
connection.getresponse().read()
"""
    world.origin.seen.clear()

    assert evaluate(ruled, "again(connection)", setup) == (200, "content")
    wait_until(lambda: "other.test" in [seen.headers["Host"] for seen in world.origin.seen], "the body is a request")
    got = sorted((request.headers["Host"], request.headers["X-Key"]) for request in world.origin.seen)
    assert got == [("api.test", VALUE), ("api.test", VALUE), ("other.test", None)]


@pytest.mark.sanitized
def test_only_http_1_is_offered(ruled):
    setup = """
def agreed(context, *protocols):
    context.set_alpn_protocols(protocols)
    try:
        with context.wrap_socket(socket.create_connection(('api.test', 443)), server_hostname='api.test') as secured:
            return secured.selected_alpn_protocol()
    except OSError:
        return 'failed'
usual = ssl.create_default_context()
"""
    assert evaluate(ruled, "agreed(usual, 'h2', 'http/1.1'), agreed(usual, 'h2')", setup) == ("http/1.1", "failed")


@pytest.mark.sanitized
def test_a_secrets_changes_reach_an_open_connection_at_once(world, online, create):
    options, name = online.sdk_options, f"key-{uuid.uuid4()}"
    sandbox = create(setting({"Authorization": f"Bearer {Secret.fill(name.upper())}"}))
    Secret.create(name, "another key's", **Tenant(online, name).sdk_options)

    refusal, note = note_of(sandbox, "again(http.client.HTTPSConnection('api.test'))")
    assert "502" in refusal
    assert f"its header Authorization cannot be filled: there is no secret named '{name}'" in refusal
    assert f"there is no secret named '{name}'" in note

    Secret.create(name, "first", **options)
    evaluate(sandbox, "again(connection)", "connection = http.client.HTTPSConnection('api.test')")
    Secret.update(name, "${e2b.secrets.second}", **options)
    evaluate(sandbox, "again(connection)")
    first, second = world.origin.seen[-2:]
    assert (first.headers["Authorization"], second.headers["Authorization"]) == (
        "Bearer first",
        "Bearer ${e2b.secrets.second}",
    )
    assert first.port == second.port

    Secret.destroy(name, **options)
    assert evaluate(sandbox, "again(connection)")[0] == 502
    assert world.origin.seen[-1] is second


@pytest.mark.sanitized
def test_a_randomised_placeholder_is_filled_only_when_it_is_sent(world, online, create):
    secret = Secret.create(f"key-{uuid.uuid4()}", VALUE, randomized_placeholder=True, **online.sdk_options)
    value = f"Bearer {Secret.fill(secret)}"
    sandbox = create(setting({"X-Key": f" {value} "}), envs={"KEY": Secret.fill(secret)})

    assert value_of(sandbox, "os.environ['KEY']") == secret.placeholder
    assert sent(world, sandbox, headers={"X-Key": value}) == [f"Bearer {VALUE}"]
    assert sent(world, sandbox, headers={"X-Key": secret.placeholder}) is None
    assert sent(world, sandbox) is None
    assert sandbox.get_info().network["rules"] == setting({})["rules"]

    sandbox.update_network(setting({"X-Key": Secret.fill(secret.name)}))
    assert (
        "only by its randomised placeholder" in evaluate(sandbox, "again(http.client.HTTPSConnection('api.test'))")[1]
    )


@pytest.mark.sanitized
def test_trust_comes_with_the_rules_and_goes_with_them(world, online, create):
    sandbox = create(None)
    state = f"os.listdir('{TRUST}'), [name for name, value in os.environ.items() if '{TRUST}' in value]"
    assert value_of(sandbox, state) == ([], [])
    sandbox.files.write("origin.pem", world.authority.pem)
    earlier = "http.client.HTTPSConnection('api.test', context=ssl.create_default_context(cafile='origin.pem'))"
    assert evaluate(sandbox, "again(earlier)", f"earlier = {earlier}") == (200, "content")
    sandbox.run_code("kept=yes", language="bash")
    run(sandbox, "import aiohttp")

    sandbox.update_network(LITERAL)
    in_bash = sandbox.run_code("curl -fsS https://api.test/page; echo $kept", language="bash")
    assert "".join(in_bash.logs.stdout) == "contentyes\n"
    assert "opened before its host had a rule for headers" in log_of(online, sandbox)
    assert evaluate(sandbox, "outcome(lambda: os.read(earlier.sock.fileno(), 1))") == "ECONNRESET"
    assert sent(world, sandbox) == [VALUE]
    run(sandbox, "async with aiohttp.request('GET', 'https://api.test/page', raise_for_status=True): pass")
    assert sandbox.commands.run("curl -fsS https://api.test/page").stdout == "content"
    assert value_of(sandbox, f"outcome(lambda: write('{TRUST}/bundle.pem'))") == "EROFS"
    assert sandbox.run_code("os.abort()").error
    assert sent(world, sandbox) == [VALUE]

    sandbox.update_network({})
    system = "read('/etc/ssl/certs/ca-certificates.crt').strip()"
    assert value_of(sandbox, f"read('{TRUST}/authority.pem'), read('{TRUST}/bundle.pem').strip() == {system}") == (
        "",
        True,
    )


@pytest.mark.sanitized
def test_bad_rules_are_refused_without_quoting_a_value(online):
    cases = [
        (setting({"X-Key": f"{VALUE}\r\nHost: other.test"}), "no line break"),
        (setting({"X Key": VALUE}), "a header's name"),
        (setting({"host": VALUE}), "cannot set Host"),
        (setting({"Content-Length": "1"}), "cannot set Content-Length"),
        (setting({"X-Key": VALUE + "${e2b.secrets.open"}), "closing brace"),
        (setting({"X-Key": "${hutch.hidden}"}), "Give the value itself"),
        (setting({"X-Key": VALUE * 400}), "up to 8192 bytes"),
        (setting({f"X-{number}": VALUE for number in range(21)}), "up to 20 headers"),
        (setting({"X-Key": "${e2b.secrets.a}" * 101}), "up to 100 placeholders"),
        (setting({"X-Key": VALUE}, "*"), "a host's name"),
        (setting({"X-Key": VALUE}, "192.0.2.1"), "a host's name"),
        (setting({"X-Key": VALUE}, "api.test:80"), "only over HTTPS"),
        ({"rules": {"api.test": [], "API.test:443": []}}, "named twice"),
        ({"rules": {"api.test": [{"match": VALUE}]}}, "expected a list"),
        ({"rules": {f"h{number}.test": [] for number in range(33)}}, "up to 32 hosts"),
    ]
    for network, cause in cases:
        reply = online.control.post("/sandboxes", json={"network": network})
        assert (reply.status, cause in reply.json()["message"], VALUE in str(reply.json())) == (400, True, False), cause
    with pytest.raises(SandboxException, match="workload identity"):
        online.create_sandbox(network=setting({"X-Key": "${e2b.identity.tokens.aws}"}))


def test_the_operators_authorities_must_be_certificates(tmp_path):
    (tmp_path / "empty.pem").write_text("nothing")

    assert "holds no certificate" in refused_start(tmp_path / "state", "--upstream-ca", tmp_path / "empty.pem")


def places_with(server, *texts):
    """Those of the server's files that hold any of the texts."""
    files = [path for path in (server.state_dir / "data").iterdir() if path.is_file()]
    return [path.name for path in files if any(text.encode() in path.read_bytes() for text in texts)]


def use_through_restarts(server, sandbox):
    # This client has loaded the authority once and for all.
    evaluate(sandbox, "again(connection)", "connection = http.client.HTTPSConnection('api.test')")
    with ProcessSet([egress_of(server)]) as earlier:
        server.replace()
        assert evaluate(sandbox, "again(connection)") == (200, "content")
        Secret.update("stored", "newer-staple", **server.sdk_options)
        wait_until(lambda: not earlier.alive(), "the old egress has lost its connection, which had the old value")
    Secret.update("stored", "stored-staple", **server.sdk_options)
    server.crash()
    assert evaluate(sandbox, "again(connection)", "connection.close()") == (200, "content")
    server.expect_error("egress: the process died")
    os.kill(egress_of(server), signal.SIGKILL)
    wait_until(lambda: "egress: the process died" in server.log(), "the server has noticed")
    assert evaluate(sandbox, "again(connection)", "connection.close()") == (200, "content")


@pytest.mark.parametrize("mode", [(), REDUCED], ids=["usual", "reduced"])
def test_rules_last_through_every_change_and_no_value_is_kept_in_the_clear(world, site, mode):
    server = site.start(*world.options, *mode)
    Secret.create("stored", "stored-staple", **server.sdk_options)
    network = setting({"X-Key": f"{VALUE} {Secret.fill('stored')}", "Authorization": "Bearer ${e2b.secrets.stored}"})
    filled = [f"{VALUE} stored-staple"]
    sandbox = server.create_sandbox(network=network)
    authority = sandbox.files.read(f"{TRUST}/authority.pem")
    if not mode:  # Egress is the same in both.
        use_through_restarts(server, sandbox)
    assert sent(world, sandbox) == filled

    [fork] = sandbox.fork()
    assert sent(world, fork) == filled
    assert authority not in fork.files.read(f"{TRUST}/bundle.pem")
    copy = server.create_sandbox(template=sandbox.create_snapshot().snapshot_id)
    assert value_of(copy, f"os.listdir('{TRUST}'), os.environ.get('SSL_CERT_FILE')") == ([], None)
    assert copy.commands.run("echo -n $SSL_CERT_FILE").stdout == ""
    fork.kill()
    copy.kill()

    shown = setting({"X-Key": "${hutch.hidden}", "Authorization": "Bearer ${e2b.secrets.stored}"})["rules"]
    assert sandbox.get_info().network["rules"] == policy_of(server, sandbox)["network"]["headerRules"] == shown
    told = f"{info_of(server, sandbox)} {policy_of(server, sandbox)} {log_of(server, sandbox)} {server.log()}"
    assert [value for value in (VALUE, "staple") if value in told] == []
    sandbox.pause()
    assert places_with(server, VALUE, "staple") == []
    server.stop()

    server = site.start(*world.options, *mode)
    assert sent(world, connect(server, sandbox)) == filled


def test_a_sandbox_whose_files_fill_its_memory_resumes_with_its_rules(world, site):
    server = site.start(*world.options, *REDUCED, "--disk-mb", 16, "--frozen-seconds", 0)
    sandbox = server.create_sandbox(network=LITERAL)
    sandbox.commands.run("yes >full; truncate --size=-64K full")
    sandbox.pause()

    assert sent(world, connect(server, sandbox)) == [VALUE]


def test_without_its_key_file_the_server_sends_no_value_until_that_is_back(world, site):
    server = site.start(*world.options)
    Secret.create("stored", VALUE, **server.sdk_options)
    earlier = server.create_sandbox(network=LITERAL)
    key_file = site.state_dir / "secrets.key"
    assert key_file.stat().st_mode & 0o777 == 0o600
    key = key_file.read_bytes()
    key_file.unlink()
    server.stop()

    server = site.start(*world.options)
    assert "1 stored secrets cannot be decrypted with secrets.key" in server.log()
    earlier = connect(server, earlier)
    later = server.create_sandbox(network=setting({"X-Key": Secret.fill("stored")}))
    for sandbox in (earlier, later):
        status, text = evaluate(sandbox, "again(http.client.HTTPSConnection('api.test'))")
        assert (status, "cannot be decrypted with the server's secrets.key" in text) == (502, True)
    later.kill()
    server.stop()

    key_file.write_bytes(key)
    server = site.start(*world.options)
    assert sent(world, connect(server, earlier)) == [VALUE]


def test_traffic_to_a_rules_host_counts_for_its_key(world, online):
    size = 500_000
    (world.site / "large").write_bytes(bytes(size))
    user = Tenant(online, "counted")

    def usage():
        return user.control.get("/hutch/v1/key").json()["usage"]

    with user.create_sandbox(network=LITERAL) as sandbox:
        assert evaluate(sandbox, "len(urllib.request.urlopen('https://api.test/large').read())") == size
    wait_until(lambda: usage()["networkReceivedBytes"] > size, "the download is counted")
    assert usage()["networkReceivedBytes"] < size * 1.1
    assert 0 < usage()["networkSentBytes"] < size * 0.1
