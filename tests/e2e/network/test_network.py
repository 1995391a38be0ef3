"""What a sandbox can reach. Every origin is on loopback, offered as a service or through a proxy."""

import base64
import contextlib
import os
import signal
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from e2b import ALL_TRAFFIC

from harness.accounts import needs_root
from harness.cells import PRELUDE, outcomes, run, value_of
from harness.client import read_reply
from harness.network import Authority, dns_server, proxy_server, tcp_server, web_server
from harness.processes import descendants, peak_memory_bytes, status_field
from harness.server import refused_start, running_server
from harness.waiting import wait_until

pytestmark = pytest.mark.sanitized

ONLY_API = {"allow_out": ["api.test"], "deny_out": [ALL_TRAFFIC]}
HELPERS = """
import http.client, ssl, urllib.request

def fetch(url):
    try:
        return urllib.request.urlopen(url, timeout=60).read().decode()
    except OSError as error:
        return type(getattr(error, 'reason', error)).__name__

def exchange(address, data):
    with socket.create_connection(address, timeout=60) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return b''.join(iter(lambda: connection.recv(1 << 20), b''))

def refused(address, data):
    try:
        return exchange(address, data) == b''
    except OSError:
        return True
"""


def echo_after_the_end(connection):
    """Speaks first, and answers only once the client has closed its half."""
    connection.sendall(b"hello:")
    connection.sendall(b"".join(iter(lambda: connection.recv(1 << 20), b"")))


def flood(connection):
    for _ in range(400):
        connection.sendall(bytes(1 << 20))


def switch_protocols(connection):
    connection.recv(4096)
    connection.sendall(b"HTTP/1.1 101 Switching Protocols\r\n\r\n")
    connection.sendall(connection.recv(4096))


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    (site / "page").write_text("content")
    authority = Authority(tmp_path_factory.mktemp("pki"))
    with contextlib.ExitStack() as cleanup:
        plain = cleanup.enter_context(web_server(site))
        secure = cleanup.enter_context(web_server(site, authority.server_context("api.test", "other.test", "far.test")))
        services = {f"{name}:80": plain for name in ("api.test", "other.test", "a.b.wild.test", "wild.test")}
        services |= {"api.test:443": secure, "other.test:443": secure, "api.test:8080": plain}
        for port, talk in {5000: echo_after_the_end, 5001: flood, 5002: switch_protocols}.items():
            services[f"api.test:{port}"] = cleanup.enter_context(tcp_server(talk))
        yield SimpleNamespace(
            site=site,
            authority=authority,
            plain=plain,
            secure=secure,
            dns=cleanup.enter_context(dns_server({"inside.test": "127.0.0.1", "mapped.test": "::ffff:127.0.0.1"})),
            options=[f"--service={name}={origin.address}" for name, origin in services.items()],
        )


@pytest.fixture(scope="module")
def online(world, tmp_path_factory):
    options = ["--dns-server", world.dns.address, *world.options]
    with running_server(tmp_path_factory.mktemp("server"), options, preload=False) as server:
        yield server


@pytest.fixture
def connect(world, online):
    """Makes sandboxes that trust the test's authority and know the helpers."""
    with contextlib.ExitStack() as cleanup:

        def create(server=online, **options):
            trust = dict.fromkeys(["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO"], "/tmp/ca.pem")
            sandbox = cleanup.enter_context(server.create_sandbox(envs=trust, **options))
            sandbox.files.write("/tmp/ca.pem", world.authority.pem)
            run(sandbox, PRELUDE + HELPERS)
            return sandbox

        yield create
    online.check_log()


def attempt(sandbox, expression):
    """The expression's text, and the cell's stderr."""
    execution = run(sandbox, expression)
    return execution.text, "".join(execution.logs.stderr)


def reachable(sandbox, *names):
    return value_of(sandbox, f"[name for name in {names} if fetch(f'http://{{name}}/page') == 'content']")


def log_of(server, sandbox):
    return [entry["message"] for entry in server.control.get(f"/v2/sandboxes/{sandbox.sandbox_id}/logs").json()["logs"]]


def egress_of(server):
    return next(pid for pid in descendants(server.process.pid) if status_field(pid, "Name") == "hutch-egress")


@pytest.mark.parametrize("address", ["", "--bind 0.0.0.0", "--bind 127.0.0.1"])
def test_servers_use_the_webs_ports_while_connections_go_out_through_them(connect, address):
    sandbox = connect(network=ONLY_API)
    sandbox.files.write("page", "inside")
    run(sandbox, "earlier = http.client.HTTPConnection('api.test'); earlier.connect()")
    assert value_of(sandbox, "fetch('http://localhost/page')") == "ConnectionRefusedError"
    for port in (80, 443):
        sandbox.commands.run(f"python -m http.server {port} {address}", background=True)
    own = "[fetch('http://localhost/page'), fetch('http://127.0.0.1:443/page')]"
    wait_until(lambda: value_of(sandbox, own) == ["inside", "inside"], "both servers answer")

    assert value_of(sandbox, "[fetch('http://api.test/page'), fetch('https://api.test/page')]") == ["content"] * 2
    assert value_of(sandbox, "earlier.getresponse().read()", "earlier.request('GET', '/page')") == b"content"
    assert "192.0.2.1:80 was blocked" in attempt(sandbox, "fetch('http://192.0.2.1/page')")[1]


@pytest.mark.parametrize("network", [None, ONLY_API], ids=["open", "allow-list"])
@pytest.mark.parametrize("origin", ["http://api.test", "https://api.test", "http://API.test:8080"])
def test_clients_need_no_proxy_setting(connect, network, origin):
    sandbox = connect(network=network)
    setup = f"""
        import requests
        url = '{origin}/page'
        with requests.Session() as session:
            bodies = [session.get(url).text, session.post(url, data='content').text]
            bodies.append(session.post(url, data=iter([b'con', b'tent'])).text)
        bodies += [fetch(url), subprocess.getoutput(f'curl -sS {{url}}')]
    """

    assert value_of(sandbox, "bodies", setup) == ["content"] * 5
    assert value_of(sandbox, "[name for name in os.environ if 'proxy' in name.lower()]") == []


@pytest.mark.parametrize("network", [None, ONLY_API], ids=["open", "allow-list"])
def test_httpx_and_aiohttp(connect, network):
    setup = """
        import aiohttp, httpx
        bodies = []
        for url in ('http://api.test/page', 'https://api.test/page'):
            bodies += [httpx.get(url).text, httpx.post(url, content=iter([b'con', b'tent'])).text]
            async with httpx.AsyncClient() as client:
                bodies.append((await client.get(url)).text)
            async with aiohttp.ClientSession() as session:
                bodies.append(await (await session.get(url)).text())
                bodies.append(await (await session.post(url, data='content', chunked=True)).text())
    """

    assert value_of(connect(network=network), "bodies", setup) == ["content"] * 10


def test_git_and_asyncio(world, connect):
    git = ["git", "-C", world.site, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in ("init -q", "add page", "commit -qm first", "update-server-info"):
        subprocess.run([*git, *command.split()], check=True)
    sandbox = connect(network=ONLY_API)
    setup = """
        import asyncio
        subprocess.run(['git', 'clone', '-q', 'https://api.test/.git', 'copy'], check=True)
        socket.getaddrinfo('api.test', 443, socket.AF_INET, flags=socket.AI_ADDRCONFIG)
        reader, writer = await asyncio.open_connection('api.test', 443, ssl=True)
        writer.write(b'GET /page HTTP/1.0\\r\\n\\r\\n')
        answer = await reader.readuntil(b'content')
    """

    assert value_of(sandbox, "read('copy/page'), answer.split()[1]", setup) == ("content", b"200")


@pytest.mark.parametrize("network", [None, ONLY_API], ids=["open", "allow-list"])
def test_a_plain_socket_carries_every_byte_and_a_half_close(connect, network):
    setup = "import random; data = b'\\0' + random.Random(1).randbytes(20_000_000)"

    assert value_of(connect(network=network), "exchange(('api.test', 5000), data) == b'hello:' + data", setup)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["api.test", "other.test", "a.b.wild.test", "wild.test"]),
        ({"allow_internet_access": False}, []),
        ({"network": {"allow_out": []}}, []),
        ({"network": {"deny_out": [ALL_TRAFFIC]}}, []),
        ({"network": {"allow_out": ["API.test."]}, "allow_internet_access": False}, ["api.test"]),
        ({"network": {"allow_out": ["*.wild.test"], "deny_out": [ALL_TRAFFIC]}}, ["a.b.wild.test"]),
        ({"network": {"allow_out": ["api.test:443"], "deny_out": [ALL_TRAFFIC]}}, []),
        ({"network": {"allow_out": ["wild.test"], "deny_out": ["*.test"]}}, ["wild.test"]),
        ({"network": {"deny_out": ["other.test", "*.wild.test"]}}, ["api.test", "wild.test"]),
    ],
)
def test_a_sandboxs_rules(connect, options, expected):
    assert reachable(connect(**options), "api.test", "other.test", "a.b.wild.test", "wild.test") == expected


def test_a_refusal_is_named_once_logged_and_never_looked_up(world, online, connect):
    sandbox = connect(network=ONLY_API)

    for _ in range(2):
        text, stderr = attempt(sandbox, "{fetch('http://secret.denied.test/') for _ in range(3)}")
        assert (text, stderr.count("secret.denied.test was blocked by the network policy")) == ("{'gaierror'}", 1)
    assert attempt(sandbox, "fetch('http://api.test/page')") == ("content", "")
    assert attempt(connect(), "fetch('http://missing.test/')") == ("gaierror", "")

    assert "missing.test" in world.dns.asked
    assert not [name for name in world.dns.asked if "denied" in name]
    run(sandbox, "[fetch('http://api.test/page') for _ in range(24)]")
    summed = "Network: api.test:80 was allowed, and connected (25 times)."
    wait_until(lambda: summed in log_of(online, sandbox), "it is logged")
    _, blocked, allowed = online.control.get(f"/v2/sandboxes/{sandbox.sandbox_id}/logs").json()["logs"]
    assert "secret.denied.test was blocked by the network policy: " in blocked["message"]
    assert (blocked["level"], blocked["fields"]["verdict"], int(blocked["fields"]["count"]) >= 6) == (
        "warn",
        "blocked",
        True,
    )
    assert {"host": "api.test", "port": "80", "verdict": "allowed", "count": "25"}.items() <= allowed["fields"].items()
    assert allowed["fields"]["firstAt"] < allowed["timestamp"]
    assert online.log().count(f"connected sandbox={sandbox.sandbox_id}") == 1
    assert online.control.get(f"/sandboxes/{sandbox.sandbox_id}/logs?start=0").json()["logs"][0]["line"]


def test_the_name_in_tls_and_in_every_http_request_must_be_the_one_dialled(world, connect):
    strict, free = connect(network=ONLY_API), connect()
    request = "b'GET /{} HTTP/1.1\\r\\nHost: {}\\r\\n\\r\\n'".format
    tricks = [
        "outcome(lambda: ssl.create_default_context().wrap_socket("
        "socket.create_connection(('api.test', 443)), server_hostname='other.test')) != 'ok'",
        f"refused(('api.test', 80), {request('fronted', 'other.test')})",
        f"refused(('api.test', 8080), {request('fronted', 'other.test')})",
        f"refused(('api.test', 80), {request('page', 'api.test')} + {request('fronted', 'other.test')})",
    ]

    for trick in tricks:
        text, stderr = attempt(strict, trick)
        assert (text, "is other.test" in stderr) == ("True", True), trick
    assert ("other.test", "/fronted") not in world.plain.requests
    assert [attempt(free, trick) for trick in tricks] == [("False", "")] * len(tricks)


def test_an_odd_method_does_not_pass_for_another_protocol(world, connect):
    request = b"ODD /odd HTTP/1.1\r\nHost: other.test\r\n\r\n"

    text, stderr = attempt(connect(network=ONLY_API), f"refused(('api.test', 8080), {request})")

    assert (text, "api.test:8080 was blocked" in stderr) == ("True", True)
    assert ("other.test", "/odd") not in world.plain.requests


def test_a_websocket_passes_once_the_server_agrees(connect):
    setup = """
        connection = socket.create_connection(('api.test', 5002))
        connection.sendall(b'GET / HTTP/1.1\\r\\nHost: api.test\\r\\nUpgrade: websocket\\r\\n\\r\\n')
        connection.recv(4096), connection.sendall(b'\\x81\\x00')
    """

    assert value_of(connect(network=ONLY_API), "connection.recv(4096)", setup) == b"\x81\x00"


def test_a_live_update_takes_effect_before_it_returns(connect):
    sandbox = connect(allow_internet_access=False)
    assert reachable(sandbox, "api.test", "other.test") == []

    sandbox.update_network({"allow_out": ["api.test", "other.test"], "deny_out": [ALL_TRAFFIC]})
    run(sandbox, "held = [http.client.HTTPConnection(name) for name in ('api.test', 'other.test')]")
    ask = "(held[{0}].request('GET', '/page'), held[{0}].getresponse().read())".format
    assert outcomes(sandbox, ask(0), ask(1)) == ["ok", "ok"]

    sandbox.update_network(ONLY_API)
    assert outcomes(sandbox, ask(0), ask(1)) == ["ok", "ECONNRESET"]
    assert reachable(sandbox, "api.test", "other.test") == ["api.test"]
    assert sandbox.get_info().network["allow_out"] == ["api.test"]

    sandbox.update_network({})
    assert reachable(sandbox, "api.test", "other.test") == ["api.test", "other.test"]


def test_restricting_names_ends_the_connections_that_went_unchecked_and_no_others(online, connect):
    sandbox = connect()
    setup = "held = http.client.HTTPSConnection('api.test')"
    ask = "(held.request('GET', '/page'), held.getresponse().read())"
    run(sandbox, f"{setup}; {ask}; plain = socket.create_connection(('api.test', 5000)); plain.recv(6)")

    sandbox.update_network({"deny_out": ["other.test"]})
    assert outcomes(sandbox, "plain.recv(1)") == ["ECONNRESET"]
    assert sum("opened before names were restricted" in line for line in log_of(online, sandbox)) == 2

    run(sandbox, f"{setup}; {ask}")
    sandbox.update_network(ONLY_API)
    assert outcomes(sandbox, ask) == ["ok"]


def test_a_rule_cannot_take_a_port_from_a_program_in_the_sandbox(online, connect):
    sandbox = connect(network=ONLY_API)
    target, rules = f"/sandboxes/{sandbox.sandbox_id}/network", {"allowOut": ["a.test:7000"], "denyOut": ["*"]}
    run(sandbox, "own = socket.create_server(('127.0.0.1', 7000))")

    online.control.request("PUT", target, json=rules).assert_error(400, "port 7000")
    assert reachable(sandbox, "api.test") == ["api.test"]

    run(sandbox, "own.close()")
    assert online.control.request("PUT", target, json=rules).status == 204
    assert reachable(sandbox, "api.test") == []


def test_an_update_outlasts_its_client_but_not_its_sandbox(online, connect):
    left, killed = connect(), connect()
    assert reachable(left, "api.test") == reachable(killed, "api.test") == ["api.test"]
    egress, rules = egress_of(online), b'{"denyOut": ["api.test"]}'

    def begin_update(sandbox):
        client = online.control.begin(
            "PUT", f"/sandboxes/{sandbox.sandbox_id}/network", f"Content-Length: {len(rules)}"
        )
        client.sendall(rules)
        wait_until(
            lambda: "The sandbox was given new network rules." in log_of(online, sandbox), "the update is under way"
        )
        return client

    os.kill(egress, signal.SIGSTOP)
    try:
        wait_until(lambda: status_field(egress, "State").startswith("T"), "egress has stopped")
        with begin_update(left):
            online.control.request("PUT", f"/sandboxes/{left.sandbox_id}/network", json={}).assert_error(
                429, "under way"
            )
        with begin_update(killed) as client:
            killed.kill()
            read_reply(client).assert_error(404, "not found")
    finally:
        os.kill(egress, signal.SIGCONT)

    wait_until(lambda: reachable(left, "api.test", "other.test") == ["other.test"], "the rules are in force")
    left.update_network({})
    assert reachable(left, "api.test") == ["api.test"]


@pytest.mark.parametrize(
    ("ceiling", "expected"), [(["--allow-domain", "api.test"], ["api.test"]), (["--network", "none"], [])]
)
def test_no_request_raises_the_operators_ceiling(world, start_server, connect, ceiling, expected):
    server = start_server(*world.options, *ceiling)
    greedy = {"allow_out": ["api.test", "other.test", ALL_TRAFFIC], "deny_out": [ALL_TRAFFIC]}
    sandbox = connect(server, network=greedy, allow_internet_access=True)

    assert reachable(sandbox, "api.test", "other.test") == reachable(connect(server), "api.test") == expected
    sandbox.update_network(greedy)
    assert "other.test was blocked" in attempt(sandbox, "fetch('http://other.test/page')")[1]
    assert "no sandbox can reach the service other.test:80" in server.log()


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        ({"allowOut": ["api.test"]}, "denyOut"),
        ({"allowOut": "api.test"}, "allowOut"),
        ({"denyOut": [1]}, "denyOut"),
        ({"denyOut": ["https://api.test/"]}, "https://api.test/"),
        ({"denyOut": ["10.0.0.0/33"]}, "10.0.0.0/33"),
        ({"denyOut": ["a.test"] * 257}, "256"),
        ({"allowOut": [f"a.test:{port}" for port in range(7000, 7005)]}, "4 ports"),
        ({"rules": {"*": []}}, "rules"),
        ({"egressProxy": {"address": "proxy.test:1080"}}, "egressProxy"),
        ({"dnsServers": ["192.0.2.1"]}, "dnsServers"),
    ],
)
def test_bad_rules_and_missing_features_are_refused_and_change_nothing(online, connect, network, cause):
    sandbox = connect(network=ONLY_API)

    online.control.post("/v2/sandboxes", json={"network": network}).assert_error(400, cause)
    online.control.request("PUT", f"/sandboxes/{sandbox.sandbox_id}/network", json=network).assert_error(400, cause)

    assert reachable(sandbox, "api.test", "other.test") == ["api.test"]


def test_an_upstream_proxy_gets_only_what_the_rules_allow(world, start_server, connect):
    # With a proxy, egress dials nothing else. So no verdict here can send a packet anywhere.
    with proxy_server({"far.test:443": world.secure, "far.test:7000": world.plain}) as proxy:
        url = f"http://ann:p%40ss@{proxy.address}"
        server = start_server("--dns-server", world.dns.address, "--upstream-proxy", url)
        sandbox = connect(server)

        assert attempt(sandbox, "fetch('https://far.test/page')") == ("content", "")
        assert "status 403" in attempt(sandbox, "refused(('near.test', 443), b'x')")[1]
        assert attempt(sandbox, "fetch('http://far.test:7000/page')")[0] == "ConnectionRefusedError"
        sandbox.update_network({"allow_out": ["far.test:7000"]})
        assert attempt(sandbox, "fetch('http://far.test:7000/page')") == ("content", "")
        assert "no rule names that port" in attempt(sandbox, "refused(('near.test', 7000), b'x')")[1]
        for name in ("inside.test", "mapped.test"):
            text, stderr = attempt(sandbox, f"fetch('http://{name}/')")
            assert (text, f"{name} was blocked" in stderr, "loopback" in stderr) == ("gaierror", True, True)

    assert [head.split()[1] for head in proxy.heads] == ["far.test:443", "near.test:443", "far.test:7000"]
    assert f"Proxy-Authorization: Basic {base64.b64encode(b'ann:p@ss').decode()}" in proxy.heads[0]
    assert "p%40ss" not in server.log()


def test_the_sandboxs_own_loopback_leads_nowhere(world, connect):
    sandbox = connect()
    request = "b'GET /through-loopback HTTP/1.0\\r\\n\\r\\n'"

    for port in (80, world.plain.server_address[1]):
        assert value_of(sandbox, f"refused(('127.0.0.1', {port}), {request})")
    assert "service is not offered on that port" in attempt(sandbox, f"refused(('other.test', 8080), {request})")[1]
    assert "/through-loopback" not in [path for _, path in world.plain.requests]


def test_an_origin_that_is_down_is_not_blamed_on_the_policy(start_server, connect):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        server = start_server(f"--service=down.test:80=127.0.0.1:{silent.getsockname()[1]}")

        text, stderr = attempt(connect(server), "refused(('down.test', 80), b'x')")

    assert text == "True"
    assert "down.test:80 was allowed, but could not be reached: Connection refused" in stderr


def test_connections_are_bounded_and_a_stalled_reader_costs_nothing(online, connect):
    greedy, neighbour = connect(), connect()
    before = peak_memory_bytes(egress_of(online))
    run(greedy, "stalled = socket.create_connection(('api.test', 5001))")
    run(greedy, "held = [socket.create_connection(('api.test', 5000)) for _ in range(127)]; held[-1].recv(1)")

    assert "too many connections" in attempt(greedy, "refused(('api.test', 5000), b'x')")[1]
    assert reachable(neighbour, "api.test") == ["api.test"]
    assert peak_memory_bytes(egress_of(online)) - before < 50 * 2**20

    assert value_of(greedy, "sum(map(len, iter(lambda: stalled.recv(1 << 20), b'')))") == 400 * 2**20
    run(greedy, "for connection in held: connection.close()")
    wait_until(lambda: reachable(greedy, "api.test"), "there is room again")


def test_busy_sandboxes_leave_room_for_a_quiet_one(world, start_server, connect):
    server = start_server(*world.options, launcher=["prlimit", "--nofile=400:400"])  # Room for 100 connections.
    setup = """
        held = []
        def hold():
            held.append(socket.create_connection(('api.test', 5000)))
            held[-1].recv(1)
    """

    counts = [value_of(connect(server), "[outcome(hold) for _ in range(110)].count('ok')", setup) for _ in range(2)]

    assert counts == [50, 8]
    assert reachable(connect(server), "api.test") == ["api.test"]


def test_junk_and_many_names_do_no_harm(connect):
    setup = """
        import random
        junk, sender = random.Random(1), socket.socket(type=socket.SOCK_DGRAM)
        for _ in range(2000):
            sender.sendto(b'\\0\\0\\0\\0\\0\\1' + junk.randbytes(junk.randrange(300)), ('127.0.0.1', 53))
        import time; time.sleep(0.2)
        for number in range(1500):
            try: socket.gethostbyname(f'n{number}.test')
            except socket.gaierror: pass
    """
    sandbox = connect(network=ONLY_API)

    stderr = "".join(run(sandbox, setup).logs.stderr)

    assert 20 <= stderr.count("\n") <= 21
    assert reachable(sandbox, "api.test") == ["api.test"]


def test_the_name_that_was_used_longest_ago_is_forgotten(world, start_server, connect):
    # With a proxy, a name that the host cannot resolve gets an address too.
    with proxy_server({}) as proxy:
        sandbox = connect(start_server("--dns-server", world.dns.address, f"--upstream-proxy=http://{proxy.address}"))
        setup = """
            addresses = [socket.gethostbyname(f'n{number}.test') for number in range(1024)]
            refused((addresses[0], 80), b'x')
            addresses.append(socket.gethostbyname('last.test'))
            for index in (0, 1, 2, 1024):
                refused((addresses[index], 80), b'x')
        """

        assert value_of(sandbox, "len(set(addresses))", setup) == 1025

    assert [head.split()[1] for head in proxy.heads] == ["n0.test:80", "n0.test:80", "n2.test:80", "last.test:80"]


def test_lookups_are_bounded_and_may_outlive_their_sandbox(world, online, connect):
    hasty, neighbour, egress = connect(), connect(), egress_of(online)
    burst = """
        asker = socket.socket(type=socket.SOCK_DGRAM)
        query = b'\\0\\0\\1\\0\\0\\1' + bytes(6) + b'\\3n%02d\\4test\\0\\0\\1\\0\\1'
        for number in range(80):
            asker.sendto(query % number, ('127.0.0.1', 53))
    """

    world.dns.answering.clear()
    try:
        assert value_of(hasty, "asker.recv(512)[3] & 15", burst) == 2  # SERVFAIL
        wait_until(lambda: any("may have 64 under way" in line for line in log_of(online, hasty)), "it is logged")
        hasty.kill()
        assert reachable(neighbour, "api.test") == ["api.test"]
    finally:
        world.dns.answering.set()

    wait_until(lambda: "after being resolved" in attempt(neighbour, "fetch('http://inside.test/')")[1], "DNS answers")
    assert egress_of(online) == egress


def test_egress_comes_back_with_the_same_rules(online, connect):
    sandbox = connect(network=ONLY_API)
    assert reachable(sandbox, "api.test") == ["api.test"]
    online.expect_error("egress")

    os.kill(egress_of(online), signal.SIGKILL)

    wait_until(lambda: reachable(sandbox, "api.test"), "egress is back")
    assert reachable(sandbox, "other.test") == []


@needs_root
@pytest.mark.boundary
@pytest.mark.one_server
def test_egress_is_confined(server):
    pid = egress_of(server)
    root = Path(f"/proc/{pid}/root")

    assert [str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()] == ["etc/hosts"]
    assert [status_field(pid, name) for name in ("Seccomp", "NoNewPrivs")] == ["2", "1"]
    assert int(status_field(pid, "CapPrm"), 16) == 0
    assert Path(f"/proc/{pid}/environ").read_bytes() == b""


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--network=all", "public or none"),
        ("--allow-domain=https://api.test", "https://api.test"),
        ("--service=api.test=127.0.0.1:1", "NAME:PORT=ADDRESS:PORT"),
        ("--service=api.test:80=127.0.0.1", "HOST:PORT"),
        ("--upstream-proxy=socks5://127.0.0.1:1", "http://"),
        ("--dns-server=nonsense", "--dns-server"),
        ("--pip-index=index.test", "https://"),
        ("--apt-mirror=http://apt.test/debian", "URL SUITE COMPONENT"),
        ("--apt-mirror=http://apt.test/debian bookworm", "URL SUITE COMPONENT"),
        ("--apt-mirror=apt.test bookworm main", "URL SUITE COMPONENT"),
    ],
)
def test_a_bad_network_option_stops_the_start(tmp_path, option, cause):
    assert cause in refused_start(tmp_path, option)
