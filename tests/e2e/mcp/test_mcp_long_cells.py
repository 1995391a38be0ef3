"""Cells that outlast a call: handles, the history's tools, progress and retries."""

import functools
import re

import pytest
from mcp import StdioServerParameters

from harness.history import wait_for
from harness.mcp_client import connect, over_http, text_of, tool_call
from harness.paths import HUTCHD

pytestmark = pytest.mark.sanitized


def handle_in(text):
    id, start = re.search(r'execution_id "(\w+)" and from_event (\d+)', text).groups()
    return {"execution_id": id, "from_event": int(start)}


def test_a_long_cell_hands_back_a_handle_and_goes_on(server, sandbox):
    with over_http(server, sandbox=sandbox) as agent:
        text = agent.text("run_code", code=f"print('early')\n{wait_for('go')}print('late')\n1 / 0", wait_seconds=0)
        while "early" not in text:
            text = agent.text("get_execution", **handle_in(text), wait_seconds=0.05)
        handle = handle_in(text)
        shell = handle_in(agent.text("bash", command="sleep 600", wait_seconds=0))["execution_id"]
        first, second = agent.text("list_executions").splitlines()
        assert re.fullmatch(rf"{handle['execution_id']}  running  python  \S+  print\('early'\) \.\.\.", first)
        assert re.fullmatch(rf"{shell}  running  bash  \S+  sleep 600", second)

        sandbox.files.write("go", "")
        assert re.match(r"late\n(?s:.*)ZeroDivisionError", agent.error("get_execution", **handle))
        assert agent.error("get_execution", execution_id=handle["execution_id"]).startswith("early\nlate\n")
        assert "interrupted" in agent.text("interrupt_execution", execution_id=shell)
        agent.error("get_execution", execution_id=shell)
        assert re.match(rf"{shell}  interrupted .*\n.* 1 other cells", agent.text("list_executions", limit=1))
        assert "not found" in agent.error("get_execution", execution_id="absent")
        assert "wait_seconds" in agent.error("run_code", code="", wait_seconds=-1)


@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_a_long_cell_reports_progress_and_its_large_images_can_be_fetched(server, sandbox, transport):
    picture = "b'\\x89PNG\\r\\n\\x1a\\n' + bytes(900_000)"
    code = f"print('step 1\\nstep 2')\n{wait_for('go')}display({{'image/png': {picture}}}, raw=True)"
    reports = []

    async def on_progress(_progress, _total, message):
        reports.append(message)
        if message.endswith(": step 2"):
            sandbox.files.write("go", "")

    command = StdioServerParameters(
        command=str(HUTCHD.with_name("hutch")), args=["mcp", "--sandbox", sandbox.sandbox_id], env=server.env
    )
    with over_http(server, sandbox=sandbox) if transport == "http" else connect(command, "legacy") as agent:
        call = functools.partial(agent.client.call_tool, "run_code", {"code": code}, progress_callback=on_progress)
        text = text_of(agent.portal.call(call))
        assert text.startswith("step 1\nstep 2\n[hutch] 1 images were too large")
        assert handle_in(text)["execution_id"] in reports[0]
        assert "image" in [block.type for block in agent.call("get_execution", **handle_in(text)).content]


def test_a_repeated_call_joins_its_cell(server, sandbox):
    def send(code):
        headers = {"Hutch-Sandbox-Id": sandbox.sandbox_id, "Idempotency-Key": "once"}
        reply = server.control.post("/mcp", json=tool_call(1, "run_code", code=code), headers=headers)
        return reply.json()["result"]["content"][0]["text"]

    code = "runs = globals().get('runs', 0) + 1; runs"
    assert [send(code), send(code)] == ["1", "1"]
    assert "different request" in send("runs")
