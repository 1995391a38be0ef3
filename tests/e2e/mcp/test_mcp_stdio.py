"""hutch mcp: one sandbox behind standard input and output."""

import contextlib
import json
import signal
import subprocess

import httpx2
import pytest
from mcp import MCPError, StdioServerParameters

from harness.cells import CALLER_LEFT
from harness.mcp_client import (
    NOTIFICATION,
    REVISIONS,
    answers_in,
    cancellation,
    connect,
    links_of,
    request,
    spin_until,
    text_of,
    tool_call,
)
from harness.paths import HUTCHD
from harness.waiting import PATIENCE_SECONDS, wait_until

pytestmark = pytest.mark.sanitized

HUTCH = HUTCHD.with_name("hutch")


@pytest.fixture
def owner(server, tenant):
    made = tenant("owner")
    made.env = server.env | {"E2B_API_KEY": made.key}
    return made


def over_stdio(env, mode="auto", *options):
    return connect(StdioServerParameters(command=str(HUTCH), args=["mcp", *options], env=env), mode)


@contextlib.contextmanager
def running(env):
    with subprocess.Popen([HUTCH, "mcp"], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def call_line(id, tool="run_code", **arguments):
    return json.dumps(tool_call(id, tool, **arguments)).encode() + b"\n"


@pytest.mark.parametrize("mode", REVISIONS)
def test_calls_share_a_sandbox_that_lasts_from_first_use_until_the_client_leaves(owner, mode):
    with over_stdio(owner.env, mode, "--env", "COLOUR=red") as agent:
        assert agent.tools()["run_code"].input_schema["properties"].keys() == {"code", "language", "wait_seconds"}
        assert owner.listed() == []
        calls = [agent.start("write", file_path="a", content="é\n" * 500_000), agent.start("run_code", code="x = 6")]
        assert not any(call.result(PATIENCE_SECONDS).is_error for call in calls)
        assert len(owner.listed()) == 1
        assert agent.text("bash", command="wc -l < a; echo $COLOUR") == "500000\nred"
        image = agent.call("run_code", code="import PIL.Image; PIL.Image.new('RGB', (x, x))")
        assert [block.type for block in image.content] == ["image"]
        assert "ZeroDivisionError" in agent.error("run_code", code="x / 0")
        with pytest.raises(MCPError, match="no tool"):
            agent.call("é\r\nHutch-Sandbox-Id: other")
    assert owner.listed() == []


@pytest.mark.parametrize("mode", REVISIONS)
def test_calls_overlap_and_can_be_cancelled(owner, mode):
    with over_stdio(owner.env, mode) as agent:
        busy = agent.start("run_code", code="x = 3\n" + spin_until("never"))
        queued = agent.start("run_code", code="x = 4")
        wait_until(lambda: "started" in agent.text("glob", pattern="*"), "the cell runs")
        queued.cancel()
        agent.text("bash", command="true")
        busy.cancel()
        assert agent.text("run_code", code="x") == CALLER_LEFT + "3"


def test_a_sandbox_that_expired_is_replaced_and_one_that_was_paused_is_resumed(owner):
    with over_stdio(owner.env) as agent:
        agent.text("run_code", code="x = 1")
        [first] = owner.listed()
        assert owner.control.post(f"/sandboxes/{first}/pause").status == 204
        assert agent.text("run_code", code="x") == "1"

        owner.control.post(f"/sandboxes/{first}/timeout", json={"timeout": 0})
        wait_until(lambda: not owner.listed(), "it has expired")
        notice, output = agent.call("run_code", code="'x' in globals()").content
        assert "had expired" in notice.text
        assert output.text == "False"
        assert agent.text("run_code", code="2") == "2"
    assert owner.listed() == []


def test_a_sandbox_that_was_given_is_left_running(server, sandbox):
    with over_stdio(server.env, "auto", "--sandbox", sandbox.sandbox_id) as agent:
        assert text_of(agent.call("write", file_path="a", content="kept")).startswith("Wrote")
    assert sandbox.files.read("a") == "kept"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_kills_the_sandbox_in_the_middle_of_a_call(owner, number):
    with running(owner.env) as process:
        process.stdin.write(call_line(1, code=spin_until("never")))
        process.stdin.flush()
        wait_until(owner.listed, "there is a sandbox")
        process.send_signal(number)
        assert process.wait(PATIENCE_SECONDS) == -number
    assert owner.listed() == []


def test_cells_keep_their_order_and_bad_lines_spoil_nothing(owner):
    lines = [
        b"\xef\xbb\xbf" + call_line(0, code="seen = []"),
        b"not json\n",
        b"\n",
        b"[]\n",
        call_line("half", code="'\ud83d'"),
    ]
    lines += [call_line(n, code=f"seen.append({n}); seen") for n in range(1, 11)]
    lines += [call_line("large", "write", file_path="a", content="x" * (9 << 20))]
    with running(owner.env) as process:
        process.stdin.write(b"".join(lines))
        process.stdin.flush()
        answers = [json.loads(process.stdout.readline()) for _ in range(len(lines) - 1)]
        assert process.communicate(timeout=PATIENCE_SECONDS)[0] == b""
        assert process.returncode == 0
    errors = [(answer["id"], answer["error"]["code"]) for answer in answers if "error" in answer]
    assert errors == [(None, -32700), (None, -32600), ("large", -32600)]
    assert answers_in([answer for answer in answers if answer["id"] == "half"]) == {"half": "\ufffd"}
    last = next(answer for answer in answers if answer["id"] == 10)
    assert last["result"]["content"][0]["text"] == str(list(range(1, 11)))
    assert owner.listed() == []


def test_a_batch_gets_its_answers_in_one_line(owner):
    batch = [
        tool_call(1, "run_code", code="x = 6"),
        NOTIFICATION,
        tool_call("cancelled", "bash", command="sleep 1000"),
        tool_call(2, "run_code", code="x * 7"),
        request(3, "initialize"),
        7,
    ]
    with running(owner.env) as process:
        for line in ([NOTIFICATION], batch, [cancellation("cancelled")]):
            process.stdin.write(json.dumps(line).encode() + b"\n")
        process.stdin.flush()
        assert answers_in(json.loads(process.stdout.readline())) == {1: "(no output)", 2: "42", 3: -32600, None: -32600}
        assert process.communicate(timeout=PATIENCE_SECONDS)[0] == b""


def test_a_wrong_key_is_named(server):
    with running(server.env | {"E2B_API_KEY": "e2b_00"}) as process:
        process.stdin.write(b'{"jsonrpc": "2.0", "id": 7, "method": "initialize"}\n')
        process.stdin.flush()
        answer = json.loads(process.stdout.readline())
    assert answer["id"] == 7
    assert "API key" in answer["error"]["message"]


@pytest.mark.parametrize("mode", REVISIONS)
def test_files_go_in_and_come_out(owner, mode):
    name = "отчёт " * 15 + ".bin"  # its URI makes a long header
    with over_stdio(owner.env, mode) as agent:
        (template,) = agent.portal.call(agent.client.list_resource_templates).resource_templates
        assert template.uri_template == "hutch:///{+path}"
        assert owner.listed() == []
        agent.text("write", file_path="in", content="AP8=", encoding="base64")
        made = agent.call("run_code", code=f"open({name!r}, 'wb').write(open('in', 'rb').read() * (8 << 20))")
        assert agent.resource(links_of(made)[name].uri)[1] == b"\0\xff" * (8 << 20)
        assert agent.resource("hutch:///home/user/in")[1] == b"\0\xff"
        assert httpx2.get(agent.text("file_url", file_path="in").split()[0]).content == b"\0\xff"


def test_links_can_be_declined(owner):
    with over_stdio(owner.env, "auto", "--no-links") as agent:
        made = agent.call("run_code", code="open('a', 'w').close()")
        assert [block.text for block in made.content] == ["[hutch] Files made or changed:\n/home/user/a"]
