"""Three nodes behind the shipped HAProxy configuration. scripts/test-cluster adds Nomad and real losses."""

import base64
import collections
import contextlib
import http.client
import http.server
import json
import re
import shutil
import signal
import socket
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx2
import pytest
from e2b import SandboxQuery
from e2b.exceptions import NotFoundException
from e2b_code_interpreter import Sandbox

from harness.client import read_reply
from harness.history import assert_a_detached_cell_is_joined
from harness.kernels import Kernel, jupyter_client, run
from harness.keys import Tenant, keys, run_keys
from harness.mcp_client import (
    NOTIFICATION,
    answers_in,
    cancellation,
    links_of,
    over_http,
    request,
    spin_until,
    tool_call,
)
from harness.ports import PUBLIC, by_headers, by_name, open_websocket, start_app
from harness.proxy import SCRIPTS, node_of, reserved_address, running_proxy
from harness.server import refused_start, running_server
from harness.tool_answers import assert_answers_pass_at_once
from harness.waiting import PATIENCE_SECONDS, wait_until

# One name begins another, and one looks like the digits of an id.
NAMES = ["n1", "n10", "abc"]
NODE_SIZE = 6


class Cluster:
    def __init__(self, directory, cleanup):
        self.directory, self.cleanup, self.nodes, self.addresses = directory, cleanup, {}, {}
        self.key = keys(directory / "admin", "create", "shared")
        (directory / "keys.json").write_text(keys(directory / "admin", "export"))
        for name in NAMES:
            (directory / name).mkdir()
            keys(directory / name / "state", "import", directory / "keys.json")
            self.addresses[name] = cleanup.enter_context(reserved_address())
            self.start(name)
        self.proxy = cleanup.enter_context(running_proxy(directory, self.addresses, self.key))
        self.proxy.wait_until_serving(NAMES)

    def start(self, name):
        options = ["--node", name, "--max-sandboxes", NODE_SIZE, "--pool-size", 1, "--domain", "localhost:443"]
        node = running_server(self.directory / name, options, listen=self.addresses[name], preload=False)
        node = self.nodes[name] = self.cleanup.enter_context(node)
        # Without the key that a start makes, the shared one may fill the node.
        keys(node.state_dir, "import", self.directory / "keys.json")
        node.point_at(node.env | {"E2B_API_KEY": self.key})

    def create_on(self, name, **options):
        """A sandbox that is made on this node, and from then on reached through the proxy."""
        direct = self.nodes[name].sdk_options | {"api_key": self.proxy.api_key}
        return Sandbox.connect(Sandbox.create(**options, **direct).sandbox_id, **self.proxy.sdk_options)

    def listed(self, query=""):
        return [each["sandboxID"] for each in self.proxy.control.get(f"/v2/sandboxes?{query}").json()]


@pytest.fixture(scope="module")
def _cluster(tmp_path_factory):
    with contextlib.ExitStack() as cleanup:
        yield Cluster(tmp_path_factory.mktemp("cluster"), cleanup)


@pytest.fixture
def cluster(_cluster):
    yield _cluster
    _cluster.proxy.kill_sandboxes()
    for snapshot in _cluster.proxy.control.get("/snapshots").json():
        _cluster.proxy.control.request("DELETE", f"/templates/{snapshot['snapshotID']}")
    for each in [_cluster.proxy, *_cluster.nodes.values()]:
        each.check_log()
    _cluster.proxy.wait_until_serving(NAMES)


@pytest.fixture
def proxy(cluster):
    return cluster.proxy


def test_a_port_is_reached_by_name_and_by_headers(cluster, proxy):
    sandbox = start_app(cluster.create_on("n10", network=PUBLIC))

    for client in by_name(proxy, sandbox), by_headers(proxy, sandbox):
        for path in "/mcp", "/sandboxes", "/sandboxes/other/snapshots":
            assert client.post(path, json=[1, 2]).json()["target"] == path
        with open_websocket(client) as peer:
            assert "sec-websocket-key" in peer.recv(PATIENCE_SECONDS).lower()


def test_a_jupyter_kernel_is_reached_on_its_node(cluster, proxy):
    for name in NAMES:
        kernel = Kernel(jupyter_client(cluster.nodes[name]))
        kernel.client = jupyter_client(proxy)
        assert kernel.client.post(f"{kernel.path}/restart").headers["Hutch-Node"] == name
        with kernel.connect() as channels:
            assert run(channels, "print(6 * 7)") == "42"
        assert kernel.client.request("DELETE", kernel.path).status == 204
    assert node_of(Kernel(jupyter_client(proxy)).sandbox_id) in NAMES


def test_every_call_of_a_sandbox_reaches_its_node(cluster, proxy):
    sandboxes = [cluster.create_on(name) for name in NAMES]
    assert [node_of(sandbox) for sandbox in sandboxes] == NAMES
    for sandbox in sandboxes:
        sandbox.run_code(f"me = {sandbox.sandbox_id!r}")
        sandbox.files.write("me", sandbox.sandbox_id)
        sandbox.pause()
    for sandbox in sandboxes:
        sandbox.connect()
        assert sandbox.run_code("me").text == sandbox.commands.run("cat me").stdout == sandbox.sandbox_id
        assert proxy.control.get(f"/hutch/v1/sandboxes/{sandbox.sandbox_id}/policy").status == 200
        assert node_of(sandbox.fork()[0]) == node_of(sandbox)
        assert sandbox.kill()


def test_creates_go_where_there_is_room_until_every_node_is_full(cluster, proxy):
    for _ in range(NODE_SIZE):
        cluster.create_on("n1")
    proxy.wait_until_serving(["n10", "abc"])
    assert {node_of(proxy.create_sandbox()) for _ in range(4)} == {"n10", "abc"}

    # Faster than the weights follow.
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: proxy.create_sandbox(), range(2 * NODE_SIZE - 4)))
    assert collections.Counter(map(node_of, cluster.listed())) == dict.fromkeys(NAMES, NODE_SIZE)
    refusal = proxy.control.post("/sandboxes", json={})
    refusal.assert_error(429, "--max-sandboxes")
    assert refusal.headers["Retry-After"]

    for freed in {node_of(each): each for each in cluster.listed()}.values():
        proxy.control.request("DELETE", f"/sandboxes/{freed}")
        assert node_of(proxy.create_sandbox()) == node_of(freed)


def test_a_repeated_create_finds_its_sandbox_on_any_node(cluster, proxy):
    def create(client, key, **body):
        return client.post("/sandboxes", json=body, headers={"Idempotency-Key": key})

    for node in cluster.nodes.values():
        key = str(uuid.uuid4())
        first = create(node.control.with_headers({"X-API-Key": proxy.api_key}), key).json()
        assert create(proxy.control, key).json() == first
        create(proxy.control, key, timeout=5).assert_error(409, "different request")
    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(lambda _: create(proxy.control, "at once").json()["sandboxID"], range(6)))) == 1


@pytest.mark.parametrize("limit", [1, 3, 100])
def test_a_listing_pages_through_all_nodes_in_order(cluster, proxy, limit):
    awkward = {"text": '}{"\\', "end": "\\", "é": "],["}
    made = [
        cluster.create_on(name, metadata=awkward | {"node": name}).sandbox_id for name in NAMES + NAMES[::-1] + ["n1"]
    ]

    pages = Sandbox.list(limit=limit, **proxy.sdk_options)
    seen = []
    while pages.has_next:
        page = pages.next_items()
        assert len(page) == min(limit, len(made) - len(seen))
        seen += page
    assert [each.sandbox_id for each in seen] == made[::-1]
    assert all(each.metadata == awkward | {"node": node_of(each)} for each in seen)
    assert cluster.listed(f"order=asc&limit={limit}") == made[:limit]
    found = Sandbox.list(SandboxQuery(metadata={"node": "abc"}), **proxy.sdk_options).next_items()
    assert [node_of(each) for each in found] == ["abc", "abc"]
    assert proxy.control.get(f"/sandboxes/metrics?sandbox_ids={','.join(made)}").json()["sandboxes"].keys() == set(made)


def test_a_listing_may_be_larger_than_the_proxys_buffers(cluster):
    metadata = {f"key{number}": "\x01" * 1000 for number in range(16)}
    made = [cluster.create_on("n1", metadata=metadata).sandbox_id for _ in range(NODE_SIZE)]
    assert [cluster.listed("order=asc") for _ in range(5)] == [made] * 5


def test_a_listing_is_refused_rather_than_lack_a_busy_nodes_part(cluster, tmp_path):
    keys(tmp_path / "state", "import", cluster.directory / "keys.json")
    key = cluster.proxy.api_key
    with contextlib.ExitStack() as stack:
        launcher = ["prlimit", "--nofile=200"]
        busy = stack.enter_context(running_server(tmp_path, ["--pool-size", 0], launcher=launcher, preload=False))
        addresses = {"n1": cluster.addresses["n1"], "busy": urlsplit(busy.url).netloc}
        proxy = stack.enter_context(running_proxy(tmp_path, addresses, key))
        proxy.wait_until_serving(addresses)
        assert proxy.control.get("/v2/sandboxes").status == 200
        client = busy.control.with_headers({"X-API-Key": key})
        for _ in range(64):  # Its share of 80, as the node has another key.
            unfinished = client.begin("POST", "/sandboxes", "Content-Length: 2", "Expect: 100-continue")
            assert b" 100 " in stack.enter_context(unfinished).recv(99)
        proxy.control.get("/v2/sandboxes").assert_error(429, "requests at once")
        proxy.control.post("/sandboxes", json={"templateID": "its-snapshot"}).assert_error(429, "requests at once")


def test_a_listing_is_refused_while_a_node_that_is_up_gives_no_answer(cluster, tmp_path):
    class OnlyHealthy(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path in ("/health", "/hutch/v1/ready"):
                self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"roomPercent":100}')

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), OnlyHealthy) as mute:
        threading.Thread(target=mute.serve_forever, daemon=True).start()
        addresses = {"n1": cluster.addresses["n1"], "mute": f"127.0.0.1:{mute.server_port}"}
        with running_proxy(tmp_path, addresses, cluster.proxy.api_key) as proxy:
            proxy.wait_until_serving(addresses)
            for path in ("/v2/sandboxes", "/snapshots", "/templates/aliases/its-snapshot"):
                proxy.control.get(path).assert_error(503, "mute did not answer")
        mute.shutdown()


def test_no_key_or_address_takes_all_of_the_proxys_connections(cluster, tmp_path, monkeypatch):
    def fill(stack, client, target):
        for count in range(70):
            connection = stack.enter_context(client.begin("POST", target, "Content-Length: 2", "Expect: 100-continue"))
            if b" 100 " not in connection.recv(99, socket.MSG_PEEK):
                read_reply(connection).assert_error(429, "kept for others")
                return count
        raise AssertionError("none was refused")

    sandbox = cluster.create_on("n1")
    with small_proxy(cluster, tmp_path, monkeypatch, "conn_cur gt") as proxy, contextlib.ExitStack() as stack:
        assert fill(stack, proxy.control, "/sandboxes") == 50
        assert fill(stack, proxy.anonymous.with_headers({"Authorization": f"Bearer {proxy.api_key}"}), "/mcp") == 0
        assert proxy.control.get("/health", headers={"X-API-Key": "another"}).status == 200

        assert fill(stack, proxy.interpreter(sandbox), "/execute") > 0
        proxy.interpreter(sandbox).post("/hutch/v1/tool-calls/none", json={}).assert_error(404, "no such tool call")
        elsewhere = socket.create_connection(proxy.control.address, PATIENCE_SECONDS, ("127.0.0.2", 0))
        stack.enter_context(elsewhere).sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert read_reply(elsewhere).status == 200


@contextlib.contextmanager
def small_proxy(cluster, tmp_path, monkeypatch, limits):
    """In front of one node, with a hundredth of each of these limits."""
    scripts = shutil.copytree(SCRIPTS, tmp_path / "scripts")
    config = scripts / "haproxy.cfg"
    config.write_text(re.sub(rf"((?:{limits}) \d+)00\n", r"\1\n", config.read_text()))
    monkeypatch.setattr("harness.proxy.SCRIPTS", scripts)
    addresses = {"n1": cluster.addresses["n1"]}
    with running_proxy(tmp_path, addresses, cluster.proxy.api_key) as proxy:
        proxy.wait_until_serving(addresses)
        yield proxy


def test_clients_cannot_take_the_connections_that_the_scripts_need(cluster, tmp_path, monkeypatch):
    with small_proxy(cluster, tmp_path, monkeypatch, "maxconn") as proxy, contextlib.ExitStack() as stack:
        first = http.client.HTTPConnection(*proxy.control.address, timeout=PATIENCE_SECONDS)
        stack.enter_context(contextlib.closing(first)).connect()
        others = [stack.enter_context(proxy.anonymous.begin("GET", "/health")) for _ in range(100)]
        assert [read_reply(each).status for each in others[:60]] == [200] * 60
        first.request("GET", "/v2/sandboxes", headers=proxy.control.headers)
        assert first.getresponse().status == 200


def test_a_key_reaches_nothing_of_anothers_whatever_headers_it_sends(cluster, proxy, tmp_path):
    sandbox = cluster.create_on("n1")
    sandbox.create_snapshot(name="private")
    [snapshot] = proxy.control.get("/snapshots").json()
    with contextlib.ExitStack() as stack:
        other = Tenant(cluster.nodes["n1"], "other").key
        stack.callback(keys, cluster.nodes["n1"].state_dir, "revoke", "other")
        (tmp_path / "keys.json").write_text(keys(cluster.nodes["n1"].state_dir, "export"))
        for name in NAMES[1:]:
            keys(cluster.nodes[name].state_dir, "import", tmp_path / "keys.json")
            stack.callback(keys, cluster.nodes[name].state_dir, "revoke", "other")
        own = {"Hutch-Node": "n1", "Hutch-Serials": "1", "Hutch-Create-Only": "repeat", "X-Request-Id": "mine"}
        client = proxy.anonymous.with_headers(own | {"X-API-Key": other})

        for path in ("/v2/sandboxes", "/snapshots"):
            reply = client.get(path)
            assert (reply.json(), reply.headers["X-Request-Id"]) == ([], "mine")
        client.request("DELETE", f"/sandboxes/{sandbox.sandbox_id}").assert_error(404)
        client.request("DELETE", "/templates/private").assert_error(404)
        client.post("/sandboxes", json={"templateID": "private"}).assert_error(404)
        direct = cluster.nodes["abc"].control.with_headers({"X-API-Key": other})
        its_own = direct.post("/sandboxes", json={}).json()["sandboxID"]
        made = client.post(f"/sandboxes/{its_own}/snapshots", json={"name": "private"})
        assert (made.status, made.headers["X-Request-Id"]) == (201, "mine")
    assert proxy.control.get("/snapshots").json() == [snapshot]


def test_an_administrator_reaches_a_sandbox_by_its_id_and_listings_only_on_a_node(cluster, proxy):
    sandbox = cluster.create_on("n10")
    with contextlib.ExitStack() as stack:
        direct = Tenant(cluster.nodes["n10"], "operator", "--admin")
        stack.callback(keys, cluster.nodes["n10"].state_dir, "revoke", "operator")
        admin = proxy.anonymous.with_headers({"X-API-Key": direct.key})
        for path in "overview", "key", "admin/keys", "admin/sandboxes":
            admin.get(f"/hutch/v1/{path}").assert_error(501, "each node")
            assert direct.control.get(f"/hutch/v1/{path}").status == 200
        assert admin.get(f"/sandboxes/{sandbox.sandbox_id}", headers={"Hutch-Owner": "shared"}).status == 200
        admin.get("/v2/sandboxes", headers={"Hutch-Owner": "shared"}).assert_error(501, "each node")
        proxy.anonymous.get("/console/").assert_error(501, "the console")
        assert cluster.nodes["n10"].anonymous.get("/console/").status == 200
        assert admin.request("DELETE", f"/hutch/v1/admin/sandboxes/{sandbox.sandbox_id}").status == 204
    assert cluster.listed() == []


def test_a_snapshots_name_holds_for_the_whole_cluster(cluster, proxy):
    for name in NAMES:
        source = cluster.create_on(name)
        source.run_code(f"origin = {name!r}")
        snapshot = source.create_snapshot(name="team/shared")
        [listed] = proxy.control.get("/snapshots").json()
        assert listed["sandboxID"] == source.sandbox_id
        for template in (snapshot.snapshot_id, "team/shared"):
            assert proxy.create_sandbox(template=template).run_code("origin").text == name
        assert proxy.control.get("/templates/aliases/team%2Fshared").status == 200

    assert Sandbox.delete_snapshot("team/shared", **proxy.sdk_options)
    assert not Sandbox.delete_snapshot("team/shared", **proxy.sdk_options)
    proxy.control.post("/sandboxes", json={"templateID": "team/shared"}).assert_error(404, "snapshot")


def test_a_replaced_snapshot_that_a_node_kept_is_never_used(cluster, proxy):
    for name in NAMES:
        source = cluster.create_on(name)
        source.files.write("origin", name)
        direct = cluster.nodes[name].control.with_headers({"X-API-Key": proxy.api_key})
        assert direct.post(f"/sandboxes/{source.sandbox_id}/snapshots", json={"name": "kept"}).status == 201
    direct.request("DELETE", "/templates/kept", headers={"Hutch-Serials": "1"}).assert_error(409, "changed")
    assert len(proxy.control.get("/snapshots").json()) == 3
    assert proxy.create_sandbox(template="kept").files.read("origin") == NAMES[-1]
    assert len(proxy.control.get("/snapshots").json()) == 1


def test_signed_urls_find_their_node(cluster, proxy):
    def target(url):
        return url.removeprefix(proxy.url)

    def refusals():
        return sum(node.log().count("reason=credentials") for node in cluster.nodes.values())

    for name in NAMES:
        sandbox, before = cluster.create_on(name), refusals()
        content = name.encode() * 500_000
        plain = {"Content-Type": "application/octet-stream"}
        assert proxy.anonymous.post(target(sandbox.upload_url("a b+c")), body=content, headers=plain).status == 200
        url = target(sandbox.download_url("a b+c", use_signature_expiration=600))
        assert proxy.anonymous.get(url).body == content
        assert refusals() == before, "a node that is only asked has refused nobody"
        sandbox.kill()
        proxy.anonymous.get(url).assert_error(401, "signature")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_mcp_handles_find_their_node(cluster, proxy, mode):
    sandboxes = [cluster.create_on(name) for name in NAMES]
    decoy = json.dumps({"sandbox_id": sandboxes[0].sandbox_id})
    with over_http(proxy, mode) as agent:
        for sandbox in sandboxes:
            # Around the size at which the handle no longer fits the proxy's buffer.
            for size in (1, 70_000, 130_000, 2_000_000):
                content = decoy + "x" * size
                agent.text("write", content=content, file_path="file", sandbox_id=sandbox.sandbox_id)
                assert sandbox.files.read("file") == content
        handle = agent.call("run_code", code="kept = 7").meta["hutch/sandboxId"]
        assert [agent.text("run_code", code="kept", sandbox_id=handle) for _ in NAMES] == ["7"] * 3
    for sandbox in sandboxes:
        with over_http(proxy, mode, sandbox=sandbox) as agent:
            assert agent.text("bash", command="head -c 2 file") == '{"'


def test_mcp_resources_and_urls_find_their_node(cluster, proxy):
    data, uris = bytes(range(256)) * 4000, []
    with over_http(proxy) as agent:
        for name in NAMES:
            handle = {"sandbox_id": cluster.create_on(name).sandbox_id}
            upload = agent.text("file_url", file_path="in", upload=True, **handle).split()[0]
            assert upload.startswith(proxy.url)
            assert httpx2.post(upload, files={"file": data}).status_code == 200
            code = f"open('out', 'wb').write(open('in', 'rb').read()); open('name', 'w').write({name!r})"
            links = links_of(agent.call("run_code", code=code, **handle))
            assert agent.resource(links["out"].uri)[1] == data
            assert httpx2.get(agent.text("file_url", file_path="out", **handle).split()[0]).content == data
            uris.append(links["name"].uri)
    answers = proxy.control.post("/mcp", json=[request(uri, "resources/read", uri=uri) for uri in uris]).json()
    assert [base64.b64decode(each["result"]["contents"][0]["blob"]).decode() for each in answers] == NAMES


def test_a_relayed_mcp_call_is_told_if_its_reply_is_too_long(cluster, proxy):
    client = proxy.anonymous.with_headers({"Authorization": f"Bearer {proxy.api_key}"})
    handle = {"sandbox_id": cluster.create_on("n1").sandbox_id}
    code = {"code": "from IPython.display import Image; Image(b'\\x89PNG\\r\\n\\x1a\\n' * 50_000) #" + "x" * 200_000}

    def call(arguments):
        params = {"name": "run_code", "arguments": arguments}
        return client.post("/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})

    call(code | handle).assert_error(502, "sandbox_id first")
    assert len(call(handle | code).json()["result"]["content"][-1]["data"]) > 500_000


def test_an_mcp_cancellation_finds_its_call(cluster, proxy):
    client = proxy.anonymous.with_headers({"Authorization": f"Bearer {proxy.api_key}", "Mcp-Session-Id": "one"})
    for name in NAMES:
        sandbox = cluster.create_on(name)
        arguments = {"code": spin_until("never"), "sandbox_id": sandbox.sandbox_id}
        call = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": "run_code", "arguments": arguments},
        }
        with ThreadPoolExecutor() as pool:
            answer = pool.submit(client.post, "/mcp", json=call)
            wait_until(lambda: sandbox.files.exists("started"), "the call runs")  # noqa: B023
            cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
            assert client.post("/mcp", json=cancel).status == 202
            assert "cancelled" in answer.result().json()["error"]["message"]


def test_each_message_of_an_mcp_batch_reaches_its_node_once(cluster, proxy):
    handles = [cluster.create_on(name).sandbox_id for name in NAMES]
    for padding in (1, 100_000):
        command = f"echo >>{padding}; wc -l <{padding} # " + '"],\\' * (padding // 4)
        calls = [tool_call(each, "bash", command=command, sandbox_id=each) for each in handles]
        answers = proxy.control.post("/mcp", json=[*calls, NOTIFICATION, 7]).json()
        assert answers_in(answers) == dict.fromkeys(handles, "1") | {None: -32600}

    answers = proxy.control.post("/mcp", json=[cancellation(0), tool_call(1, "run_code", code="6 * 7")]).json()
    assert (answers_in(answers), len(cluster.listed())) == ({1: "42"}, len(NAMES) + 1)
    assert proxy.control.post("/mcp", json=[cancellation(0)]).status == 202
    assert proxy.anonymous.post("/mcp", json=[cancellation(0), *calls]).status == 401
    assert proxy.control.post("/mcp", body=b"[" * 100_000).status == 413

    image = "from IPython.display import Image; Image(b'\\x89PNG\\r\\n\\x1a\\n' * 50_000)"
    calls = [
        tool_call(code, "run_code", code=code, sandbox_id=each)
        for code, each in zip([image, "2"], handles, strict=False)
    ]
    assert answers_in(proxy.control.post("/mcp", json=calls).json()) == {image: -32603, "2": "2"}


def test_a_template_with_its_tag_is_made_wherever_there_is_room(cluster, proxy):
    made = [proxy.create_sandbox(template="base:default") for _ in range(NODE_SIZE + 1)]
    assert {each.get_info().template_id for each in made} == {"base"}


def test_output_passes_at_once_and_leaving_interrupts(proxy):
    sandbox = proxy.create_sandbox()
    code = (
        "import time\ntry:\n print('begun', flush=True); time.sleep(600)\nexcept KeyboardInterrupt: end = 'interrupted'"
    )
    with proxy.interpreter(sandbox).execute(code) as events:
        assert next(event for event in events if event["type"] == "stdout")["text"].startswith("begun")
    assert sandbox.run_code("end", timeout=PATIENCE_SECONDS).text == "interrupted"


def test_streamed_answers_of_tools_pass_at_once(proxy):
    assert_answers_pass_at_once(proxy.interpreter(proxy.create_sandbox()))


def test_a_detached_cell_is_joined(proxy):
    sandbox = proxy.create_sandbox()
    assert_a_detached_cell_is_joined(proxy.interpreter(sandbox), sandbox)


def test_refusals_pass_through_in_the_nodes_words(proxy):
    stranger = proxy.anonymous.with_headers({"X-API-Key": "wrong"})
    for path in ("/v2/sandboxes", "/snapshots", "/sandboxes/metrics", "/templates/aliases/base"):
        stranger.get(path).assert_error(401, "API key")
    for size in (1, 50_000):
        stranger.post("/sandboxes", json={"envVars": {"A": "x" * size}}).assert_error(401, "API key")
    with stranger.begin("POST", "/sandboxes", "Origin: https://example.com", "Content-Length: 900000") as unfinished:
        unfinished.sendall(b" " * 50_000)
        read_reply(unfinished).assert_error(403, "origin")
    with_token = proxy.control.with_headers({"Authorization": "Bearer for-a-gateway"})
    assert with_token.post("/sandboxes", json={"envVars": {"A": "x" * 100_000}}).status == 201
    proxy.control.post("/sandboxes", body=b" " * (2**20 + 1)).assert_error(413, "1 MiB")
    proxy.control.post("/sandboxes", body=iter([b"{", b"]"])).assert_error(400, "JSON")
    proxy.control.post("/sandboxes", json={"templateID": "no such"}).assert_error(404, "no such")
    proxy.control.request("DELETE", "/templates/tags", json={"name": "base"}).assert_error(400, "tags are required")
    proxy.control.get("/v2/sandboxes?limit=0").assert_error(400, "limit")
    proxy.control.get("/v2/sandboxes", headers={"Origin": "https://example.com"}).assert_error(403, "origin")
    for sandbox_id in ("short", "gone" + "0" * 20, "n1" + "0" * 20, "a%0d%0aX:" + "0" * 20):
        proxy.control.get(f"/sandboxes/{sandbox_id}").assert_error(404, "not found")
        proxy.control.post(f"/sandboxes/{sandbox_id}/snapshots").assert_error(404, "not found")


def test_the_largest_head_that_a_node_takes_passes_through(proxy):
    head = b"GET /health HTTP/1.1\r\nHost: localhost\r\nA: ".ljust(64 * 1024 - 4, b"a") + b"\r\n\r\n"
    with proxy.anonymous.connect() as connection:
        connection.sendall(head)
        assert read_reply(connection).status < 300


def test_a_lost_node_costs_only_its_own_sandboxes(cluster, proxy):
    lost, *others = [cluster.create_on(name) for name in NAMES]
    cluster.nodes["n1"].kill()
    with pytest.raises(NotFoundException):
        lost.get_info()
    assert not lost.is_running()
    assert set(cluster.listed()) == {each.sandbox_id for each in others}
    assert proxy.control.get("/v2/sandboxes").headers["Hutch-Nodes-Down"] == "n1"
    assert all(each.run_code("1 + 1").text == "2" for each in others)
    assert node_of(proxy.create_sandbox()) != "n1"
    wait_until(lambda: not cluster.nodes["n1"].env_file.exists(), "its keeper has tidied up")
    cluster.start("n1")


def test_requests_wait_for_a_drained_node_to_return(cluster, proxy):
    sandbox = cluster.create_on("abc")
    sandbox.run_code("kept = 7")
    node = cluster.nodes["abc"].process
    node.send_signal(signal.SIGUSR1)
    wait_until(lambda: cluster.nodes["abc"].anonymous.get("/hutch/v1/ready").status == 503, "the node drains")
    assert "abc" not in {node_of(proxy.create_sandbox()) for _ in range(6)}
    proxy.wait_until_serving(["n1", "n10"])
    sandbox.pause()
    assert node.wait(PATIENCE_SECONDS) == 0

    with ThreadPoolExecutor() as pool:
        resumed, listed = pool.submit(sandbox.connect), pool.submit(cluster.listed)
        cluster.start("abc")
        assert resumed.result().run_code("kept").text == "7"
        assert sandbox.sandbox_id in listed.result()


@pytest.mark.parametrize("name", ["N1", "a-b", "x" * 17, ""])
def test_a_node_name_that_could_not_be_routed_is_refused(tmp_path, name):
    assert "--node" in refused_start(tmp_path, "--node", name)


def test_an_import_replaces_the_keys_or_changes_nothing(tmp_path):
    keys(tmp_path / "from", "create", "new", "--max-sandboxes", 3)
    keys(tmp_path / "to", "create", "old")
    exported, before = keys(tmp_path / "from", "export"), keys(tmp_path / "to", "export")
    file = tmp_path / "keys.json"
    for damaged in ("", exported[:-5], exported.replace("sha256", "sha")):
        file.write_text(damaged)
        result = run_keys("import", file, "--state-dir", tmp_path / "to")
        assert result.returncode == 1
        assert str(file) in result.stderr
        assert keys(tmp_path / "to", "export") == before

    file.write_text(exported + "\r\n", encoding="utf-8-sig")
    (tmp_path / "to/data/keys.json").write_text("damaged")
    keys(tmp_path / "to", "import", file)
    assert keys(tmp_path / "to", "export") == exported

    (tmp_path / "to/data/keys.json").unlink()
    assert run_keys("export", "--state-dir", tmp_path / "to").returncode == 1
