"""docs/openapi.yaml against the server. A test for each tag gets every success that its operations document."""

import base64
import hashlib
import json
import re
from types import SimpleNamespace
from urllib.parse import quote, urlsplit

import openapi_spec_validator
import pytest
from openapi_core.testing import MockRequest, MockResponse
from openapi_core.validation.response.exceptions import InvalidData

from harness.accounts import needs_root
from harness.client import next_event
from harness.kernels import jupyter_client
from harness.keys import Tenant
from harness.openapi import DOCUMENT, OPERATIONS, ORIGIN, CheckedClient, mappings, validator
from harness.paths import ROOT
from harness.waiting import wait_until

pytestmark = pytest.mark.plain_only

PLAIN = {"Content-Type": "application/octet-stream"}
ROUTE = re.compile(r'\{\s*"([A-Z]+)",\s*"(/[^"]*)",([^}]*)\}')


@pytest.fixture
def api(server, sandbox):
    seen = set()
    clients = {
        "anonymous": server.anonymous,
        "control": server.control,
        "envd": server.envd(sandbox),
        "interpreter": server.interpreter(sandbox),
    }
    return SimpleNamespace(
        **{name: CheckedClient(client, seen) for name, client in clients.items()},
        seen=seen,
        own=f"/sandboxes/{sandbox.sandbox_id}",
    )


def assert_covered(api, tag):
    documented = {
        (method, path, int(status))
        for (method, path), operation in OPERATIONS.items()
        for status in operation["responses"]
        if operation["tags"] == [tag] and status != "default"
    }
    assert documented
    assert documented - api.seen == set()


def test_the_document_is_valid():
    openapi_spec_validator.validate(DOCUMENT, cls=openapi_spec_validator.OpenAPIV31SpecValidator)
    # Within braces, what follows a comma in unquoted text becomes a key with no value, which a schema would allow.
    assert [key for mapping in mappings(DOCUMENT) for key, value in mapping.items() if value is None] == []


def test_every_operation_has_a_tag_that_is_tested():
    tested = {(name.removeprefix("test_tag_"),) for name in globals() if name.startswith("test_tag_")}
    assert {tuple(tag.lower().replace(" ", "_") for tag in each["tags"]) for each in OPERATIONS.values()} == tested


def test_the_documented_routes_are_those_that_the_server_handles():
    def unnamed(path):
        return re.sub(r"\{\w+\}|\*", "{}", path)

    tables = [path.read_text() for path in (ROOT / "server").rglob("*.c") if "struct route " in path.read_text()]
    handled = {
        (method, unnamed(path))
        for table in tables
        for method, path, rest in ROUTE.findall(table)
        if "missing_feature" not in rest
    }
    assert handled == {(method, unnamed(path)) for method, path in OPERATIONS}


def test_the_check_refuses_a_field_that_is_new_missing_or_retyped():
    def check(method, path, reply):
        validator().validate_response(MockRequest(ORIGIN, method, path), MockResponse(json.dumps(reply).encode()))

    right = {"id": "a", "language": "bash", "cwd": "/"}
    # A schema that is the whole body, one within an array, and one that is composed.
    for method, path, place in [
        ("POST", "/contexts", lambda context: context),
        ("GET", "/contexts", lambda context: [context]),
        ("POST", "/hutch/v1/contexts/a/interrupt", lambda context: context | {"interrupted": True}),
    ]:
        check(method, path, place(right))
        for wrong in (right | {"added": 1}, {"id": "a", "language": "bash"}, right | {"id": 1}):
            with pytest.raises(InvalidData):
                check(method, path, place(wrong))


@pytest.mark.one_server
def test_tag_administration(api, tenant):
    admin = CheckedClient(tenant("operator", "--admin").control, api.seen)
    for client in (api.control, admin):
        client("GET", "/hutch/v1/overview")
        client("GET", "/hutch/v1/key")
    admin("GET", "/hutch/v1/admin/keys")
    admin("GET", "/hutch/v1/admin/ended-sandboxes?limit=2")
    assert admin("GET", "/hutch/v1/admin/sandboxes?state=running&limit=1&key=default")
    admin("GET", api.own, headers={"Hutch-Owner": "default"})
    admin("GET", f"/hutch/v1/admin{api.own}")
    admin("POST", f"/hutch/v1/admin{api.own}/pause", {"memory": False}, status=204)
    admin("DELETE", f"/hutch/v1/admin{api.own}", status=204)
    assert_covered(api, "Administration")


@needs_root
@pytest.mark.one_server
def test_tag_volumes(api, server):
    volume = api.control("POST", "/volumes", {"name": "described"}, status=201)
    own, top = f"/volumes/{volume['volumeID']}", f"/volumecontent/{volume['volumeID']}"
    content = CheckedClient(server.anonymous.with_headers({"Authorization": f"Bearer {volume['token']}"}), api.seen)
    assert api.control("GET", "/volumes")
    api.control("GET", own)
    content("POST", f"{top}/dir?path=/a&mode=448&force=true", status=201)
    content("PUT", f"{top}/file?path=/a/b&uid=0", b"text", status=201, headers=PLAIN)
    content("GET", f"{top}/file?path=/a/b")
    assert content("GET", f"{top}/dir?path=/&depth=2")
    content("PATCH", f"{top}/path?path=/a", {"gid": 5})
    content("GET", f"{top}/path?path=/a")
    content("DELETE", f"{top}/path?path=/a", status=204)
    content("GET", f"{top}/path?path=/a", status=404)
    mounts = [{"name": "described", "path": "/data"}]
    mounting = "/sandboxes/" + api.control("POST", "/v2/sandboxes", {"volumeMounts": mounts}, status=201)["sandboxID"]
    assert api.control("GET", mounting)["volumeMounts"] == mounts
    api.control("DELETE", mounting, status=204)
    api.control("DELETE", own, status=204)

    assert_covered(api, "Volumes")


def test_tag_server(api):
    api.anonymous("GET", "/health")
    api.anonymous("GET", "/hutch/v1/ready")
    api.envd("GET", "/health", status=204)
    api.interpreter("GET", "/health", status=204)
    assert api.control("GET", "/templates")
    assert api.control("GET", "/v2/templates?limit=1")
    api.control("GET", "/templates/aliases/base")
    api.control("GET", "/templates/aliases/absent", status=404)
    api.control("GET", "/templates", headers={"X-API-Key": "wrong"}, status=401)
    assert_covered(api, "Server")


def test_tag_jupyter(api, server):
    jupyter = CheckedClient(jupyter_client(server), api.seen)
    jupyter("GET", "/api")
    jupyter("GET", "/api/kernelspecs")
    jupyter("GET", "/api/kernelspecs/python3")
    own = "/api/kernels/" + jupyter("POST", "/api/kernels", {"name": "python3", "env": {"A": "b"}}, status=201)["id"]
    jupyter("GET", "/api/kernels")
    jupyter("GET", own)
    jupyter("POST", f"{own}/interrupt", status=204)
    jupyter("POST", f"{own}/restart")
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    jupyter("GET", f"{own}/channels", headers=upgrade | {"Sec-WebSocket-Key": "A" * 22 + "=="}, status=101)
    jupyter("DELETE", own, status=204)
    jupyter("GET", own, status=404)
    assert_covered(api, "Jupyter")


def test_tag_monitoring(api, start_server):
    api.control("GET", "/hutch/v1/metrics", status=403)
    server = start_server("--metrics-key", "scraper", "--pool-size", 0)
    CheckedClient(Tenant(server, "scraper").control, api.seen)("GET", "/hutch/v1/metrics")
    assert_covered(api, "Monitoring")


def test_tag_sandboxes(api):
    size = api.control("GET", api.own)
    everything = {
        "templateID": "base",
        "timeout": 60,
        "envVars": {"A": "b"},
        "metadata": {"made": "here", "hutch.recovery": "off", "hutch.cell_timeout": "5", "hutch.history": "off"},
        "allow_internet_access": False,
        "network": {"allowOut": ["example.test"], "denyOut": ["0.0.0.0/0"], "allowPublicTraffic": False},
        "autoPause": True,
        "autoPauseMemory": True,
        "autoResume": {"enabled": True},
        "pausedRetentionSeconds": 60,
        "cpuCount": size["cpuCount"],
        "memoryMB": size["memoryMB"],
        "secure": True,
    }
    for version in ("", "/v2"):
        once = {"Idempotency-Key": f"openapi{version}"}
        id = api.control("POST", f"{version}/sandboxes", everything, headers=once, status=201)["sandboxID"]
        api.control("POST", f"{version}/sandboxes", {}, headers=once, status=409)
        filters = "metadata=made%3Dhere&state=running,paused&template=base&startedAfter=2020-01-01T00:00:00Z&order=asc"
        assert len(api.control("GET", f"{version}/sandboxes?{filters}")) == 1
        api.control("GET", f"{version}/sandboxes?limit=1")
        api.control("GET", f"/sandboxes/{id}")
        api.control("GET", f"/hutch/v1/sandboxes/{id}/policy")
        api.control("DELETE", f"/sandboxes/{id}", status=204)
        api.control("GET", f"/sandboxes/{id}", status=404)

    assert api.control("GET", "/hutch/v1/ended-sandboxes?limit=2")
    api.control("POST", f"{api.own}/timeout", {"timeout": 60}, status=204)
    api.control("POST", f"{api.own}/refreshes", {"duration": 90}, status=204)
    api.control("PUT", f"{api.own}/network", {"denyOut": ["*"], "allow_internet_access": False}, status=204)
    assert api.control("GET", f"{api.own}/logs?start=0&limit=5")["logs"]
    assert api.control("GET", f"/v2{api.own}/logs?direction=backward&level=info&search=network")["logs"]
    assert api.control("GET", f"{api.own}/metrics?start=0")
    assert api.control("GET", f"/sandboxes/metrics?sandbox_ids={size['sandboxID']},absent")["sandboxes"]
    assert_covered(api, "Sandboxes")


def test_tag_pausing_and_copying(api, sandbox):
    sandbox.run_code("unsaved = (n for n in range(3))")
    snapshot = api.control("POST", f"{api.own}/snapshots", {"name": "openapi", "memory": True}, status=201)
    assert snapshot["notCarried"]
    assert api.control("GET", f"/snapshots?name=openapi&sandboxID={sandbox.sandbox_id}")
    api.control("DELETE", f"/templates/{snapshot['snapshotID']}", status=204)
    (fork,) = api.control("POST", f"{api.own}/fork", {"count": 1, "timeout": 60}, status=201)
    api.control("DELETE", f"/sandboxes/{fork['sandbox']['sandboxID']}", status=204)

    api.control("PUT", f"{api.own}/paused-retention", {"pausedRetentionSeconds": 600}, status=204)
    for route in (f"{api.own}/resume", f"{api.own}/connect", f"/v2{api.own}/connect"):
        api.control("POST", f"{api.own}/pause", {"memory": True}, status=204)
        assert api.control("GET", api.own)["expiresAt"]
        api.envd("POST", "/process.Process/List", {}, status=502)
        api.control("POST", route, {"timeout": 60, "memory": True}, status=201)
        api.control("POST", route, {}, status=409 if route.endswith("resume") else 200)
    assert_covered(api, "Pausing and copying")


@needs_root
@pytest.mark.one_server
def test_tag_builds(api, tenant):
    control = CheckedClient(tenant("building").control, api.seen)
    asked = control("POST", "/v3/templates", {"name": "mine:v1", "tags": ["default"], "cpuCount": 1}, status=202)
    build = f"/templates/mine/builds/{asked['buildID']}"
    url = urlsplit(control("GET", "/templates/mine/files/ab", status=201)["url"])
    api.anonymous("PUT", f"{url.path}?{url.query}", bytes(1024), headers=PLAIN)
    steps = [{"type": "COPY", "args": [".", "."], "filesHash": "ab", "force": True}]
    control("POST", f"/v2{build}", {"fromTemplate": "base", "steps": steps, "readyCmd": "true"}, status=202)
    wait_until(lambda: control("GET", f"{build}/status?logsOffset=1")["status"] == "ready", "it is built")

    assert control("GET", f"{build}/logs?cursor=1&limit=1")["logs"]
    control("POST", "/templates/tags", {"target": "mine:v1", "tags": ["v2"]}, status=201)
    control("DELETE", "/templates/tags", {"name": "mine", "tags": ["v1"]}, status=204)
    assert len(control("GET", "/templates/mine/tags")) == 2
    assert control("GET", "/templates/mine/builds?statuses=ready,error&tags=v2")
    assert len(control("GET", "/default-templates")) == len(control("GET", "/templates")) - 1
    for version in ("", "/v2"):
        control("GET", f"{version}/templates/mine")
        control("PATCH", f"{version}/templates/mine", {"public": False})
    assert_covered(api, "Builds")


@pytest.mark.one_server
def test_tag_files(api, sandbox):
    api.envd("POST", "/files?path=in/a&username=user", b"alpha", headers=PLAIN | {"X-Metadata-Colour": "red"})
    form = b'--x\r\nContent-Disposition: form-data; name="file"; filename="in/b"\r\n\r\nbeta\r\n--x--\r\n'
    api.envd("POST", "/files", form, headers={"Content-Type": "multipart/form-data; boundary=x"})
    for method in ("GET", "HEAD"):
        cached = {"If-None-Match": api.envd(method, "/files?path=in/a").headers["ETag"]}
        api.envd(method, "/files?path=in/a", headers=cached, status=304)
        api.envd(method, "/files?path=absent", status=404)
    api.envd("GET", "/files?path=in/a", headers={"Range": "bytes=1-2"}, status=206)
    for form in ("tar", "tar.gz"):
        api.envd("GET", f"/hutch/v1/files/archive?path=in&format={form}")

    # Signed by the document's recipe.
    token, expiration = api.control("GET", api.own)["envdAccessToken"], 2**32

    def signed(operation):
        digest = hashlib.sha256(f"in/a:{operation}::{token}:{expiration}".encode()).digest()
        signature = quote("v1_" + base64.b64encode(digest).decode().rstrip("="))
        return f"path=in/a&signature={signature}&signature_expiration={expiration}"

    api.anonymous("OPTIONS", f"/files?{signed('read')}", status=204)
    api.anonymous("GET", f"/hutch/v1/signer?{signed('read')}", status=204)
    api.anonymous("POST", f"/hutch/v1/signer?{signed('write')}", status=204)
    api.anonymous("POST", f"/hutch/v1/signer?{signed('read')}", status=404)
    api.anonymous("GET", f"/hutch/v1/signer?{signed('write')}", status=404)
    assert api.anonymous("GET", f"/files?{signed('read')}").body == b"alpha"

    sandbox.commands.run("ln -s a in/link; ln -s nowhere in/broken")
    api.envd("POST", "/filesystem.Filesystem/MakeDir", {"path": "in/folder"})
    assert len(api.envd("POST", "/filesystem.Filesystem/ListDir", {"path": "in", "depth": 2})["entries"]) == 5
    api.envd("POST", "/filesystem.Filesystem/Move", {"source": "in", "destination": "out"})
    api.envd("POST", "/filesystem.Filesystem/Stat", {"path": "out/a"})
    api.envd("POST", "/filesystem.Filesystem/Remove", {"path": "out"})
    api.envd("POST", "/filesystem.Filesystem/Stat", {"path": "out"}, status=404)
    assert_covered(api, "Files")


def test_tag_watches(api, sandbox):
    watch = {"path": "~", "recursive": True, "includeEntry": True, "allowNetworkMounts": False}
    watcher = api.envd("POST", "/filesystem.Filesystem/CreateWatcher", watch)
    with api.envd.stream("/filesystem.Filesystem/WatchDir", [watch]) as messages:
        assert "start" in next(messages)
        sandbox.files.write("new", "text")
        assert "entry" in next(messages)["filesystem"]
    with api.envd.stream("/filesystem.Filesystem/WatchDir", [{"path": "absent"}]) as messages:
        assert "error" in next(messages)
    assert api.envd("POST", "/filesystem.Filesystem/GetWatcherEvents", watcher)["events"]
    api.envd("POST", "/filesystem.Filesystem/RemoveWatcher", watcher)
    assert_covered(api, "Watches")


def test_tag_commands(api):
    command = {"cmd": "/bin/sh", "args": ["-c", "cat; echo $A >&2; exit 3"], "envs": {"A": "b"}, "cwd": "/tmp"}
    selection = {"process": {"tag": "cat"}}
    with api.envd.stream("/process.Process/Start", [{"process": command, "tag": "cat", "stdin": True}]) as started:
        pid = next(started)["event"]["start"]["pid"]
        assert api.envd("POST", "/process.Process/List", {})["processes"]
        api.envd("POST", "/process.Process/SendInput", selection | {"input": {"stdin": "YQ=="}})
        pieces = [{"start": selection}, {"keepalive": {}}, {"data": {"input": {"stdin": "Yg=="}}}]
        with api.envd.stream("/process.Process/StreamInput", pieces) as reply:
            assert list(reply) == [{}, {}]
        api.envd("POST", "/process.Process/CloseStdin", selection)
        assert list(started)[-2]["event"]["end"]["exitCode"] == 3
    with api.envd.stream("/process.Process/Connect", [{"process": {"pid": pid}, "from": {"stdout": 1}}]) as connected:
        assert list(connected)[-1] == {}

    terminal = {"pty": {"size": {"rows": 24, "cols": 80}}}
    with api.envd.stream("/process.Process/Start", [{"process": {"cmd": "/bin/cat"}} | terminal]) as started:
        selection = {"process": next(started)["event"]["start"]}
        api.envd("POST", "/process.Process/Update", selection | terminal)
        api.envd("POST", "/process.Process/SendInput", selection | {"input": {"pty": "YQ=="}})
        assert "pty" in next(started)["event"]["data"]
        api.envd("POST", "/process.Process/SendSignal", selection | {"signal": "SIGNAL_SIGKILL"})
        assert list(started)[-2]["event"]["end"]["exitCode"] == -1
    assert_covered(api, "Commands")


EVERY_FORM = """
import sys
texts = ['text/plain', 'text/html', 'text/markdown', 'text/latex', 'image/svg+xml', 'application/javascript', 'a/b']
bundle = dict.fromkeys(texts, 'text') | dict.fromkeys(['image/png', 'image/jpeg', 'application/pdf'], b'bytes')
display(bundle | dict.fromkeys(['application/json', 'e2b/data', 'e2b/chart'], {'a': [1]}), raw=True)
print('out'), print('err', file=sys.stderr), open('made', 'w').close()
1 / 0
"""


def test_tag_cells(api):
    id = api.interpreter("POST", "/contexts", {"language": "python", "cwd": "/tmp"})["id"]
    cell = {"code": EVERY_FORM, "context_id": id, "env_vars": {"A": "b"}, "timeout": 60}
    with api.interpreter.stream("/execute", cell) as stream:
        events = {event["type"]: event for event in stream}
    assert events.keys() >= {"number_of_executions", "stdout", "stderr", "result", "error", "end_of_execution"}
    (result,) = [each for each in DOCUMENT["components"]["schemas"]["CellEvent"]["oneOf"] if each["title"] == "Result"]
    assert events["result"].keys() == result["properties"].keys()
    with api.interpreter.stream("/execute", {"code": "import os; os._exit(1)", "language": "python"}) as stream:
        assert list(stream)[-1]["cpu_us"] is None

    api.interpreter("POST", f"/hutch/v1/contexts/{id}/fork")
    api.interpreter("POST", f"/hutch/v1/contexts/{id}/interrupt")
    api.interpreter("POST", f"/contexts/{id}/restart")
    api.interpreter("DELETE", f"/contexts/{id}")
    api.interpreter("POST", "/execute", {"code": "", "context_id": id}, status=404)
    assert api.interpreter("GET", "/contexts")
    assert_covered(api, "Cells")


def test_tag_history(api):
    cell = {"code": "1 / 0", "detach": True}
    api.interpreter("POST", "/execute", cell, headers={"Idempotency-Key": "once"})
    (record,) = api.interpreter("GET", "/hutch/v1/executions?context_id=python&limit=5")
    own = f"/hutch/v1/executions/{record['id']}"
    assert api.interpreter("GET", f"{own}?wait=1") == record
    api.interpreter("GET", f"{own}/events?from=1")
    api.interpreter("POST", f"{own}/interrupt")
    left = api.interpreter("POST", "/hutch/v1/executions/abandon", headers={"Idempotency-Key": "once"})
    assert left == {"abandoned": False}
    api.interpreter("GET", "/hutch/v1/contexts/python/notebook")
    api.interpreter("GET", "/hutch/v1/executions/absent", status=404)
    assert_covered(api, "History")


def test_tag_tools(api):
    tools = [
        {"name": "ask", "signature": "(n, unit)", "description": "Asks.", "timeout": 60},
        {"name": "twice", "source": "def twice(n): return 2 * n", "requirements": ["numpy"]},
    ]
    refusal = {"error": {"name": "Refused", "message": "no", "base": "ValueError", "args": ["no"]}}
    with api.interpreter.stream("/execute", {"code": "ask(twice(ask(1, unit='m')))", "tools": tools}) as events:
        for arguments, answer in [([1], {"value": 21}), ([42], refusal)]:
            call = next_event(events, "tool_call")
            assert call["args"] == arguments
            api.interpreter("POST", f"/hutch/v1/tool-calls/{call['id']}", answer)
        assert next_event(events, "error")["name"] == "Refused"
    api.interpreter("POST", f"/hutch/v1/tool-calls/{call['id']}", {"value": 0}, status=404)
    late = f'{call["id"]} {{"value": 0}}\n'.encode()
    assert (
        api.interpreter("POST", "/hutch/v1/tool-calls", late, headers={"Content-Type": "text/plain"})["delivered"] == 0
    )
    assert_covered(api, "Tools")


@pytest.mark.one_server
def test_tag_secrets(api):
    made = api.control("POST", "/secrets", {"name": "described", "value": "one"}, status=201)
    path = f"/secrets/{made['secretID']}"
    api.control("POST", path, {"value": "two", "metadata": {"a": "b"}})
    api.control("GET", f"{path}?includePlaceholder=false")
    assert api.control("GET", "/secrets?limit=1")
    rules = {"api.test": [{"transform": {"headers": {"X-Key": "${e2b.secrets.described}"}}}]}
    api.control("PUT", f"{api.own}/network", {"rules": rules}, status=204)
    assert api.control("GET", api.own)["network"]["rules"] == rules
    assert api.control("GET", f"/hutch/v1{api.own}/policy")["network"]["headerRules"] == rules
    api.control("DELETE", path, status=204)
    api.control("GET", path, status=404)
    assert_covered(api, "Secrets")


def test_tag_mcp(api, server, sandbox):
    def send(message, status=200, key=server.api_key):
        headers = {"Authorization": f"Bearer {key}", "Hutch-Sandbox-Id": sandbox.sandbox_id}
        return api.anonymous("POST", "/mcp", {"jsonrpc": "2.0"} | message, headers=headers, status=status)

    assert "result" in send({"id": 1, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}})
    send({"method": "notifications/initialized"}, status=202)
    call = {"name": "run_code", "arguments": {"code": "6 * 7"}}
    assert "42" in send({"id": "a", "method": "tools/call", "params": call})["result"]["content"][0]["text"]
    assert "error" in send({"id": 2, "method": "absent"})
    send({"id": 3, "method": "ping"}, status=401, key="wrong")
    assert_covered(api, "MCP")
