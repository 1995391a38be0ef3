"""MCP over HTTP: both revisions, handles and cancellation."""

import base64
import contextlib
import json

import pytest
from mcp import MCPError

from harness.accounts import needs_root
from harness.cells import CALLER_LEFT
from harness.client import read_reply
from harness.mcp_client import REVISIONS, over_http, spin_until, text_of
from harness.restarts import connect, info_of, state_of
from harness.waiting import PATIENCE_SECONDS, wait_until

pytestmark = pytest.mark.sanitized

both_revisions = pytest.mark.parametrize("mode", REVISIONS)

INPUTS = {
    "run_code": ({"code"}, {"language", "wait_seconds"}),
    "get_execution": ({"execution_id"}, {"from_event", "wait_seconds"}),
    "list_executions": (set(), {"limit"}),
    "interrupt_execution": ({"execution_id"}, set()),
    "file_url": ({"file_path"}, {"upload", "expires_in"}),
    "bash": (set(), {"command", "restart", "timeout_ms", "wait_seconds"}),
    "read": ({"file_path"}, {"view_range"}),
    "write": ({"file_path", "content"}, {"encoding"}),
    "edit": ({"file_path", "old_string", "new_string"}, {"replace_all"}),
    "glob": ({"pattern"}, {"path"}),
    "grep": ({"pattern"}, {"path"}),
}
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
META = {VERSION_KEY: "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
HEADERS = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/list"}


@pytest.fixture
def raw(server):
    return server.anonymous.with_headers({"Authorization": f"Bearer {server.api_key}"})


def message(method, id=1, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def inputs_of(tool):
    required = set(tool.input_schema["required"])
    return required, tool.input_schema["properties"].keys() - required


def told(server, **options):
    """What the model reads of the sandbox and its shell."""
    with over_http(server, **options) as agent:
        return agent.client.instructions + agent.tools()["bash"].description


@needs_root
def test_the_model_is_told_of_sudo_where_it_works(start_server, tmp_path):
    (tmp_path / "hutchd.conf").write_text("[template closed]\nroot = off\n")
    server = start_server("--config", tmp_path / "hutchd.conf", "--pool-size=0")
    opened, closed = server.create_sandbox(), server.create_sandbox(template="closed")

    assert "on a disk" in told(server)
    assert "turns root off, `sudo` needs no password" in told(server)
    assert ". `sudo` needs no password" in told(server, sandbox=opened)
    assert "There is no root" in told(server, sandbox=closed)
    with over_http(server, sandbox=opened) as agent:
        assert agent.text("bash", command="sudo whoami").strip() == "root"
    with over_http(server, sandbox=closed) as agent:
        assert "root is turned off" in agent.error("bash", command="sudo whoami")


def test_the_model_is_told_of_the_reduced_mode(start_server):
    text = told(start_server("--mode=reduced", "--pool-size=0"))
    assert "There is no root" in text
    assert "count against its memory" in text


@both_revisions
def test_the_tools_take_a_handle_unless_a_header_binds_one(server, sandbox, mode):
    with over_http(server, mode) as agent:
        listed = {name: inputs_of(tool) for name, tool in agent.tools().items()}
        assert listed == {name: (required, rest | {"sandbox_id"}) for name, (required, rest) in INPUTS.items()}
        assert "sandbox_id" in agent.client.instructions
    with over_http(server, mode, sandbox=sandbox) as agent:
        assert {name: inputs_of(tool) for name, tool in agent.tools().items()} == INPUTS
        assert "sandbox_id" not in agent.client.instructions
        assert "no argument 'sandbox_id'" in agent.error("run_code", code="1", sandbox_id=sandbox.sandbox_id)


@both_revisions
def test_the_first_call_does_its_work_and_gives_a_handle(server, tenant, mode):
    owner = tenant("owner")
    with over_http(server, mode, key=owner.key) as agent:
        first = agent.call("run_code", code="x = 6\nprint('set')")
        handle = first.meta["hutch/sandboxId"]
        assert first.content[0].text == "set"
        assert f'sandbox_id "{handle}"' in first.content[1].text
        assert owner.listed() == [handle]

        assert agent.text("run_code", code="x * 7", sandbox_id=handle) == "42"
        figure = agent.call("run_code", code="import matplotlib.pyplot as p\np.plot([x]); p.show()", sandbox_id=handle)
        assert [(block.type, block.mime_type) for block in figure.content] == [("image", "image/png")]
        assert base64.b64decode(figure.content[0].data).endswith(b"IEND\xaeB`\x82")

        other = agent.error("run_code", code="x")
        assert "NameError" in other
        assert "new sandbox" in other
        assert len(owner.listed()) == 2


def test_a_call_that_cannot_be_right_makes_no_sandbox(server, tenant):
    owner = tenant("owner")
    with over_http(server, key=owner.key) as agent:
        assert "no argument 'sandboxId'; the nearest is 'sandbox_id'" in agent.error(
            "run_code", code="1", sandboxId="abc"
        )
        assert "needs the argument 'file_path'" in agent.error("read")
        assert "sandbox_id must be a string" in agent.error("run_code", code="1", sandbox_id="a" * 5000)
        with pytest.raises(MCPError, match="no tool 'rm'"):
            agent.call("rm")
    assert owner.listed() == []


def test_a_key_sees_only_its_own_sandboxes_and_keeps_to_its_quota(server, sandbox, tenant):
    stranger = tenant("stranger", "--max-sandboxes", 1)
    with over_http(server, key=stranger.key) as agent:
        theirs = agent.error("write", file_path="a", content="", sandbox_id=sandbox.sandbox_id)
        nobodys = agent.error("write", file_path="a", content="", sandbox_id="0" * 20)
        assert theirs.replace(sandbox.sandbox_id, "0" * 20) == nobodys
        agent.text("run_code", code="1")
        assert "No sandbox could be made" in agent.error("run_code", code="1")
    with over_http(server, key=stranger.key, sandbox=sandbox) as agent:
        assert "not found" in agent.error("write", file_path="a", content="")
    assert not sandbox.files.exists("a")


def test_a_handle_that_is_paused_or_gone_is_explained(server, sandbox):
    handle = {"sandbox_id": sandbox.sandbox_id}
    with over_http(server) as agent:
        agent.text("run_code", code="x = 1", **handle)
        sandbox.pause()
        assert "is paused" in agent.error("run_code", code="x", **handle)
        connect(server, sandbox)
        assert agent.text("run_code", code="x", **handle) == "1"

        running = agent.start("run_code", code=spin_until("never"), **handle)
        wait_until(lambda: sandbox.files.exists("started"), "the cell runs")
        sandbox.kill()
        assert "cut short" in text_of(running.result(PATIENCE_SECONDS))
        gone = agent.error("run_code", code="x", **handle)
        assert "expired or was killed" in gone
        assert "Leave out sandbox_id" in gone


def test_a_call_outlasts_a_pause_in_memory_and_is_cut_short_by_any_other(server, sandbox):
    with over_http(server, sandbox=sandbox) as agent:
        running = agent.start("run_code", code=spin_until("go") + "\nos.remove('started'); 'done'")
        wait_until(lambda: sandbox.files.exists("started"), "the cell runs")
        sandbox.pause()
        connect(server, sandbox)
        sandbox.files.write("go", "")
        assert text_of(running.result(PATIENCE_SECONDS)) == "done\n[hutch] Files made or changed:\n/home/user/go"

        running = agent.start("run_code", code=spin_until("never"))
        wait_until(lambda: sandbox.files.exists("started"), "the cell runs")
        sandbox.pause(mode="filesystem")
        assert "is paused" in text_of(running.result(PATIENCE_SECONDS))


def test_a_sandbox_that_resumes_on_use_does(server, create_sandbox):
    sandbox = create_sandbox(lifecycle={"on_timeout": "pause", "auto_resume": True})
    sandbox.run_code("x = 5")
    sandbox.pause()
    with over_http(server, sandbox=sandbox) as agent:
        calls = [agent.start("run_code", code="x") for _ in range(3)]
        assert [text_of(call.result(PATIENCE_SECONDS)) for call in calls] == ["5"] * 3


def test_use_extends_a_sandbox_by_its_own_timeout(server, create_sandbox):
    with over_http(server) as agent:
        sandbox = create_sandbox(timeout=100)
        before = info_of(server, sandbox)["endAt"]
        agent.text("glob", pattern="*", sandbox_id=sandbox.sandbox_id)
        assert info_of(server, sandbox)["endAt"] > before

        # The answer to this one begins with spaces.
        brief = create_sandbox(timeout=2)
        assert agent.text("run_code", code="import time; time.sleep(2.5); 7", sandbox_id=brief.sandbox_id) == "7"
        wait_until(lambda: state_of(server, brief) is None, "the sandbox expires")


@both_revisions
def test_cancelling_interrupts_the_cell_and_keeps_its_variables(server, sandbox, mode):
    with over_http(server, mode, sandbox=sandbox) as agent:
        running = agent.start("run_code", code="x = 3\n" + spin_until("never"))
        wait_until(lambda: sandbox.files.exists("started"), "the cell runs")
        running.cancel()
        assert agent.text("run_code", code="x") == CALLER_LEFT + "3"


def test_a_sandbox_whose_id_nobody_learned_is_killed(server, tenant):
    owner = tenant("owner")
    with over_http(server, key=owner.key) as agent:
        running = agent.start("run_code", code=spin_until("never"))
        wait_until(owner.listed, "there is a sandbox")
        running.cancel()
        wait_until(lambda: not owner.listed(), "it is killed")


def test_a_cancellation_reaches_only_its_own_session_and_key(raw, sandbox, tenant):
    mine, theirs = (raw.post("/mcp", json=message("initialize")).headers["Mcp-Session-Id"] for _ in range(2))
    body = json.dumps(message("tools/call", name="run_code", arguments={"code": spin_until("go")})).encode()
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    head = [f"Mcp-Session-Id: {mine}", f"Hutch-Sandbox-Id: {sandbox.sandbox_id}", f"Content-Length: {len(body)}"]
    with raw.begin("POST", "/mcp", *head) as connection:
        connection.sendall(body)
        wait_until(lambda: sandbox.files.exists("started"), "the cell runs")
        stranger = {"Mcp-Session-Id": mine, "Authorization": f"Bearer {tenant('stranger').key}"}
        for headers in ({"Mcp-Session-Id": theirs}, {}, stranger):
            assert raw.post("/mcp", json=cancel, headers=headers).status == 202
        sandbox.files.write("go", "")
        assert read_reply(connection).json()["result"]["isError"] is False


def test_the_key_is_a_bearer_here_and_nowhere_else(server, raw):
    for headers in ({}, {"Authorization": "Bearer e2b_00"}, {"Authorization": server.api_key}):
        reply = server.anonymous.post("/mcp", json=message("ping"), headers=headers)
        assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert "API key" in reply.json()["error"]["message"]
    assert server.control.post("/mcp", json=message("ping")).json()["result"] == {}
    raw.get("/v2/sandboxes").assert_error(401)
    assert raw.post("/mcp", json=message("ping"), headers={"Origin": "https://page.invalid"}).status == 403
    assert [raw.request(method, "/mcp").status for method in ("GET", "DELETE")] == [405, 405]


@pytest.mark.parametrize(("wanted", "agreed"), [("2025-03-26",) * 2, ("2025-06-18",) * 2, ("2099", "2025-11-25")])
def test_the_handshake_agrees_on_a_revision(raw, wanted, agreed):
    reply = raw.post("/mcp", json=message("initialize", protocolVersion=wanted))
    assert reply.json()["result"]["protocolVersion"] == agreed


@pytest.mark.parametrize(
    ("body", "headers", "status", "code"),
    [
        (b"", {}, 400, -32700),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "' + b"x" * 5000, {}, 400, -32700),
        (b'{"jsonrpc": "2.0", "id": 1, "id": 2, "method": "ping"}', {}, 400, -32700),
        ([message("ping")], {"MCP-Protocol-Version": "2025-06-18"}, 400, -32600),
        ([], {}, 400, -32600),
        ([message("ping")] * 257, {}, 400, -32600),
        (message("ping", id=None), {}, 400, -32600),
        (message("ping", id="x" * 5000), {}, 400, -32600),
        (message("ping") | {"jsonrpc": "1.0"}, {}, 400, -32600),
        (message("ping", padding=[0] * 70_000), {}, 413, -32600),
        (message("ping", padding="x" * (8 << 20)), {}, 413, -32600),
        (message("prompts/list"), {}, 200, -32601),
        (message("ping") | {"method": 7}, {}, 400, -32600),
        (message("tools/call", name="bash", arguments=["ls"]), {}, 200, -32602),
        (message("ping", _meta=META), HEADERS | {"Mcp-Method": "ping"}, 404, -32601),
        (message("tools/list"), HEADERS, 400, -32602),
        (message("tools/list", _meta={VERSION_KEY: "2026-07-28"}), HEADERS, 400, -32602),
        (message("tools/list", _meta=META), {}, 400, -32020),
        (message("tools/call", _meta=META, name="read"), HEADERS, 400, -32020),
        (
            message("tools/call", _meta=META, name="bash"),
            HEADERS | {"Mcp-Method": "tools/call", "Mcp-Name": "read"},
            400,
            -32020,
        ),
        (
            message("tools/call", _meta=META, name="é"),
            HEADERS | {"Mcp-Method": "tools/call", "Mcp-Name": "=?base64?w6k=?="},
            200,
            -32602,
        ),
        (message("tools/list", _meta=META), HEADERS | {"Mcp-Method": "=?base64?dG9vbHMvbGlzdA==?="}, 400, -32020),
        (message("tools/call", name="bash"), {"Mcp-Method": "tools/list"}, 400, -32020),
        (message("tools/call", name="bash"), {"Mcp-Name": "read"}, 400, -32020),
        (message("tools/list", cursor="2"), {}, 200, -32602),
        (message("tools/list"), {"MCP-Protocol-Version": "2099"}, 400, -32022),
        (message("tools/list", _meta={VERSION_KEY: "2099"}), HEADERS | {"MCP-Protocol-Version": "2099"}, 400, -32022),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_a_bad_message_gets_its_error(raw, body, headers, status, code):
    reply = raw.post("/mcp", body=body if isinstance(body, bytes) else json.dumps(body), headers=headers)
    assert (reply.status, reply.json()["error"]["code"]) == (status, code)


@pytest.mark.one_server
def test_a_key_cannot_fill_the_server_with_unfinished_messages(raw):
    body = json.dumps(message("ping", padding="x" * (7 << 20))).encode()
    with contextlib.ExitStack() as cleanup:
        held = [cleanup.enter_context(raw.begin("POST", "/mcp", f"Content-Length: {len(body)}")) for _ in range(20)]
        for connection in held:
            connection.sendall(body[:-1])
        assert raw.post("/mcp", json=message("ping")).status == 200
        for connection in held:
            connection.sendall(body[-1:])
        assert {read_reply(connection).status for connection in held} == {200, 429}
    assert raw.post("/mcp", body=body).status == 200
