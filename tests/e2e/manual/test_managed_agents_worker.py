"""examples/managed_agents_worker.py, through the real anthropic SDK, against a stand-in for the API on loopback."""

import asyncio
import json
import os
import queue
import runpy
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from urllib.parse import urlsplit

import pytest

from harness.mcp_client import over_http
from harness.paths import ROOT
from harness.waiting import PATIENCE_SECONDS

pytestmark = pytest.mark.plain_only

KEY = "environment-key-of-the-test"
NOW = "2026-01-01T00:00:00Z"


class Api(BaseHTTPRequestHandler):
    """Hands out each of server.work, a session's id and its tool calls, and collects server.results."""

    def do_GET(self):
        match urlsplit(self.path).path.split("/")[2:]:
            case ["environments", environment, "work", "poll"]:
                self.reply(self.next_item(environment))
            case ["sessions", session]:
                self.reply({"id": session, "status": "running", "resources": [], "agent": {"skills": []}})
            case ["sessions", _, "events"]:
                self.reply({"data": [], "next_page": None})
            case ["sessions", _, "events", "stream"]:
                self.play_session()
            case _:
                self.send_error(404)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        for event in body.get("events", []):
            self.server.answers.put(event)
        self.reply({"lease_extended": True, "ttl_seconds": 600, "last_heartbeat": NOW, "state": "active"})

    def next_item(self, environment):
        if not self.server.work:
            return None
        session, self.server.calls = self.server.work.pop(0)
        item = {"id": f"work_{len(self.server.work)}", "type": "work", "environment_id": environment}
        return item | {"state": "queued", "data": {"type": "session", "id": session}}

    def play_session(self):
        self.begin("text/event-stream")
        for number, (name, arguments) in enumerate(self.server.calls):
            self.emit("agent.tool_use", f"call_{number}", name=name, input=arguments, evaluated_permission="allow")
            result = self.server.answers.get(timeout=PATIENCE_SECONDS)
            assert (result["type"], result["tool_use_id"]) == ("user.tool_result", f"call_{number}")
            self.server.results.append(result)
        self.emit("session.status_terminated", "end")

    def emit(self, kind, id, **fields):
        event = {"type": kind, "id": id, "processed_at": NOW, **fields}
        self.wfile.write(f"event: {kind}\ndata: {json.dumps(event)}\n\n".encode())

    def begin(self, content_type):
        self.send_response(200 if self.headers["Authorization"] == f"Bearer {KEY}" else 401)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def reply(self, body):
        self.begin("application/json")
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def api(monkeypatch):
    for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as stand_in:
        stand_in.answers, stand_in.results = queue.Queue(), []
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{stand_in.server_port}")
        monkeypatch.setenv("ANTHROPIC_ENVIRONMENT_ID", "env_test")
        monkeypatch.setenv("ANTHROPIC_ENVIRONMENT_KEY", KEY)
        threading.Thread(target=stand_in.serve_forever, args=[0.02]).start()
        yield stand_in
        stand_in.shutdown()


def test_the_six_tools_have_the_standard_inputs(server, sandbox):
    from anthropic.types import beta

    with over_http(server, sandbox=sandbox) as agent:
        tools = agent.tools()
    for name in ("bash", "read", "write", "edit", "glob", "grep"):
        standard = getattr(beta, f"BetaManagedAgentsAgentToolset20260401{name.title()}Input").model_json_schema()
        added = {"write": {"encoding"}, "bash": {"wait_seconds"}}.get(name, set())
        assert tools[name].input_schema["properties"].keys() == standard["properties"].keys() | added
        assert set(tools[name].input_schema["required"]) == set(standard.get("required", []))


def test_the_worker_serves_each_session_in_its_own_sandbox(api, tenant, monkeypatch):
    from anthropic import AsyncAnthropic

    assert ip_address(AsyncAnthropic(auth_token=KEY).base_url.host).is_loopback
    owner = tenant("worker")
    monkeypatch.setenv("E2B_API_KEY", owner.key)
    draw = "python -c \"import PIL.Image as I; I.new('RGB', (4, 4)).save('dot.png')\""
    api.work = [
        (
            "first",
            [
                ("write", {"file_path": "src/a.py", "content": "print(6 * 6)\n"}),
                ("edit", {"file_path": "src/a.py", "old_string": "* 6", "new_string": "* 7"}),
                ("glob", {"pattern": "**/*.py"}),
                ("grep", {"pattern": "7"}),
                ("bash", {"command": f"{draw}; cd src; python a.py; env | grep -c -e ANTHROPIC -e API_KEY"}),
            ],
        ),
        ("second", [("read", {"file_path": "src/a.py"})]),
        ("first", [("bash", {"command": "cat a.py"}), ("read", {"file_path": "dot.png"})]),
    ]
    worker = runpy.run_path(ROOT / "examples/managed_agents_worker.py")
    asyncio.run(asyncio.wait_for(worker["main"](until_queue_is_empty=True), PATIENCE_SECONDS))

    *texts, image = api.results
    assert [(result["is_error"], result["content"][0]["text"]) for result in texts] == [
        (False, "Wrote 13 bytes to /home/user/src/a.py"),
        (False, "Made 1 replacement in /home/user/src/a.py"),
        (False, "/home/user/src/a.py"),
        (False, "/home/user/src/a.py:1:print(6 * 7)"),
        (True, "42\n0\n[hutch] exit status 1"),
        (True, "open /home/user/src/a.py: No such file or directory"),
        (False, "print(6 * 7)"),
    ]
    assert image["content"][0]["source"]["media_type"] == "image/png"
    assert [sandbox["state"] for sandbox in owner.control.get("/v2/sandboxes").json()] == ["paused"] * 2
