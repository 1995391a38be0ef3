"""The log and the Prometheus metrics, as docs/monitoring.md gives them. Each event is really made to happen."""

import contextlib
import json
import os
import re
import signal
import subprocess

import pytest

from harness.client import read_reply
from harness.keys import Tenant, keys
from harness.paths import HUTCHD, PROMTOOL, ROOT
from harness.processes import children, status_field
from harness.restarts import connect, processes_in
from harness.server import refused_start, running_server
from harness.waiting import wait_until

pytestmark = pytest.mark.sanitized

METRICS = "/hutch/v1/metrics"
MANUAL = (ROOT / "docs/monitoring.md").read_text()
MONITORED = ["--log-format", "json", "--metrics-key", "scraper"]
MAX_SANDBOXES = 3


class Monitor:
    def __init__(self, server):
        self.server = server
        self.key = Tenant(server, "scraper").key
        self.client = server.anonymous.with_headers({"Authorization": f"Bearer {self.key}"})

    def page(self):
        reply = self.client.get(METRICS)
        assert (reply.status, reply.headers.get_content_type()) == (200, "text/plain")
        return reply.body.decode()

    def samples(self):
        pairs = (line.rsplit(" ", 1) for line in self.page().splitlines() if not line.startswith("#"))
        return {series: float(value) for series, value in pairs}

    def states(self):
        found = re.findall(r'^hutch_sandboxes{state="(\w+)"} ([1-9]\d*)$', self.page(), re.MULTILINE)
        return {state: int(count) for state, count in found}

    @contextlib.contextmanager
    def counting(self, *moved, among):
        """Of the series that match `among`, these rise by one for each time that they are given, and no other moves."""

        def changes():
            now = {series: value - before.get(series, 0) for series, value in self.samples().items()}
            return {series: change for series, change in now.items() if change and re.match(among, series)}

        before = self.samples()
        yield
        wait_until(lambda: changes().keys() >= set(moved), f"{moved} have moved")
        assert changes() == {series: moved.count(series) for series in moved}

    def lines(self, **fields):
        lines = map(json.loads, self.server.log().split("\n")[:-1])
        return [line for line in lines if line.items() >= fields.items()]


@pytest.fixture(scope="module")
def _monitor(tmp_path_factory):
    limits = ["--max-sandboxes", MAX_SANDBOXES, "--memory-mb", 100, "--disk-mb", 8, "--max-output-mb", 1]
    options = [*MONITORED, "--log-level", "debug", "--pool-size", 1, "--store-mb", 1, *limits]
    with running_server(tmp_path_factory.mktemp("monitored"), options, preload=False) as server:
        yield Monitor(server)


@pytest.fixture
def monitor(_monitor):
    yield _monitor
    _monitor.server.kill_sandboxes()


def promtool(*arguments, text=None):
    result = subprocess.run([PROMTOOL, *arguments], input=text, capture_output=True, text=True)
    return result.returncode, (result.stdout + result.stderr).strip()


def with_id(client, request_id):
    return client.with_headers({"X-Request-Id": request_id})


def test_promtool_finds_no_fault_and_no_label_is_a_users_text(monitor):
    server = monitor.server
    sandbox = server.create_sandbox(metadata={"needle": "needle"})
    sandbox.run_code("1")
    sandbox.files.write("needle", "")
    for method, path in [("GET", "/needle"), ("NEEDLE", "/volumes/needle"), ("GET", "/sandboxes/needle%22")]:
        assert server.control.request(method, path).status >= 400

    page = monitor.page()

    assert promtool("check", "metrics", text=page) == (0, "")
    assert promtool("check", "metrics", text=page.replace("refusals_total", "refusals"))[0] != 0
    assert "needle" not in page.lower()
    assert sandbox.sandbox_id not in page
    version = subprocess.check_output([HUTCHD, "--version"], text=True).split()[1]
    assert monitor.samples()[f'hutch_build_info{{version="{version}"}}'] == 1


def test_the_manual_has_every_metric_and_its_examples_are_valid(monitor, tmp_path):
    page = monitor.page()
    named = {name.removesuffix("_bucket") for name in re.findall(r"\b(?:hutch|process)_\w+", MANUAL)}
    assert named == set(re.findall(r"^# TYPE (\w+)", page, re.MULTILINE))
    labels = re.findall(r'{(?:reason|outcome|limit|state)="(\w+)"', page)
    assert [label for label in labels if f"`{label}`" not in MANUAL] == []

    (tmp_path / "hutch.key").write_text(monitor.key)
    for kind, text in zip(["config", "rules"], re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL), strict=True):
        (tmp_path / kind).write_text(text)
        status, output = promtool("check", kind, tmp_path / kind)
        assert status == 0, output


def test_only_the_named_key_reads_the_metrics_and_it_does_nothing_else(monitor, server, tmp_path):
    monitor.server.anonymous.get(METRICS).assert_error(401)
    monitor.server.control.get(METRICS).assert_error(403, "--metrics-key")
    server.control.get(METRICS).assert_error(403, "--metrics-key")
    scraper = monitor.server.anonymous.with_headers({"X-API-Key": monitor.key})
    assert scraper.get(METRICS).status == 200
    scraper.post("/sandboxes", json={}).assert_error(403, "only read the metrics")
    assert monitor.client.post("/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "ping"}).status == 403

    said = refused_start(tmp_path, "--metrics-key", monitor.key)
    assert "takes the name of a key" in said
    assert monitor.key not in said


def test_sandboxes_are_counted_by_state_and_their_starts_and_saves_are_timed(site):
    fresh, archived = (f'hutch_sandbox_start_seconds_count{{from="{kind}"}}' for kind in ("template", "archive"))
    created, missed = (
        f'hutch_{name}_total{{template="code-interpreter-v1"}}' for name in ("sandboxes_created", "pool_misses")
    )
    saved, among = "hutch_sandbox_save_seconds_count", r"hutch_(sandbox_.*_count|sandboxes_created|pool_misses)"
    monitor = Monitor(site.start(*MONITORED, "--pool-size", 0))
    assert (monitor.states(), monitor.samples()[missed], monitor.samples()["hutch_store_used_bytes"]) == ({}, 0, 0)

    with monitor.counting(*2 * [fresh, created, missed], among=among):
        first, second = monitor.server.create_sandbox(), monitor.server.create_sandbox()
    assert monitor.states() == {"running": 2}
    with monitor.counting(saved, among=among):
        first.pause()
    assert monitor.states() == {"running": 1, "frozen": 1}
    assert monitor.samples()["hutch_store_used_bytes"] > 0

    monitor.server.stop()
    monitor.server = site.start(*MONITORED)
    monitor.client.address = monitor.server.anonymous.address
    assert monitor.states() == {"stopped": 1, "paused": 1}
    wait_until(lambda: monitor.samples()['hutch_pool_ready{template="code-interpreter-v1"}'] == 1, "the pool is full")
    with monitor.counting(archived, among=among):
        connect(monitor.server, second).run_code("1")
    assert monitor.states() == {"running": 1, "paused": 1}
    assert monitor.lines(route="/execute") == [], "at the default level a cell logs nothing"

    monitor.server.process.send_signal(signal.SIGUSR1)
    wait_until(lambda: monitor.samples()["hutch_draining"] == 1, "it drains")
    with monitor.counting('hutch_refusals_total{reason="draining"}', among="hutch_refusals"):
        monitor.server.control.post("/sandboxes", json={}).assert_error(503)


def test_a_request_is_counted_by_its_route_and_timed_to_its_end(monitor):
    cells = monitor.server.interpreter(monitor.server.create_sandbox())
    route = 'method="POST",route="/execute"'
    before = monitor.samples()
    answered = [f'hutch_requests_total{{{route},status="{status}"}}' for status in ("2xx", "4xx")]
    with monitor.counting(*answered, among="hutch_requests_total{" + route):
        cells.post("/execute", json={"code": "import time; time.sleep(0.11)"})
        cells.post("/execute", json={"code": 1}).assert_error(400)

    change = {series: value - before.get(series, 0) for series, value in monitor.samples().items()}
    assert change[f'hutch_request_seconds_bucket{{{route},le="0.1"}}'] <= 1
    assert change[f'hutch_request_seconds_bucket{{{route},le="300"}}'] == 2
    assert change[f"hutch_request_seconds_count{{{route}}}"] == 2
    assert change[f"hutch_request_seconds_sum{{{route}}}"] >= 0.11


INCIDENTS = {
    "crash": ({"code": "import os; os.abort()"}, {"outcome": "restored"}),
    "crash with no checkpoint": ({"code": "kill -9 $PPID; sleep 60", "language": "bash"}, {"outcome": "restarted"}),
    "memory": ({"code": "x = b'x' * 120_000_000"}, {"limit": "memory", "outcome": "restored"}),
    "time": ({"code": "import time; time.sleep(60)", "timeout": 0.2}, {"limit": "cell_time"}),
    "output": ({"code": "print('x' * 3_000_000)"}, {"limit": "output"}),
    "disk": ({"code": "open('big', 'wb').write(bytes(9_000_000))"}, {"limit": "disk"}),
}


@pytest.mark.parametrize(("cell", "labels"), INCIDENTS.values(), ids=INCIDENTS)
def test_a_recovery_or_a_limit_is_counted_and_logged(monitor, cell, labels):
    metrics = {"outcome": "hutch_recoveries_total", "limit": "hutch_limits_hit_total"}
    sandbox = monitor.server.create_sandbox()
    moved = [f'{metrics[name]}{{{name}="{label}"}}' for name, label in labels.items()]
    with monitor.counting(*moved, among="|".join(metrics.values())):
        sandbox.run_code("raise MemoryError('only a name')")
        with_id(monitor.server.interpreter(sandbox), "culprit").post("/execute", json=cell)
        if labels.get("limit") == "disk":  # No sample need fall between the two cells.
            with_id(monitor.server.interpreter(sandbox), "culprit").post(
                "/execute", json={"code": "import os; os.remove('big')"}
            )

    for name, label in labels.items():
        assert (
            len(monitor.lines(level="info", sandbox=sandbox.sandbox_id, last_request="culprit", **{name: label})) == 1
        )
    told = monitor.server.control.get(f"/v2/sandboxes/{sandbox.sandbox_id}/logs?level=warn").json()["logs"]
    limits = [entry["fields"]["limit"] for entry in told if entry["fields"]["kind"] == "limit"]
    crashes = [entry["fields"]["restored"] for entry in told if entry["fields"]["kind"] == "crash"]
    assert limits == ([labels["limit"]] if "limit" in labels else [])
    assert crashes == {"restored": ["true"], "restarted": ["false"], None: []}[labels.get("outcome")]


def test_a_refusal_is_counted_and_logged_with_its_request(monitor):
    server = monitor.server

    def refused(reason, status, client, target, **fields):
        with monitor.counting(f'hutch_refusals_total{{reason="{reason}"}}', among="hutch_refusals"):
            reply = client.post(target, json={})
        assert reply.status == status
        assert monitor.lines(reason=reason, request=reply.headers["X-Request-Id"], client="127.0.0.1", **fields)

    refused("credentials", 401, server.anonymous, "/sandboxes")
    refused("origin", 403, server.control.with_headers({"Origin": "https://page.test"}), "/sandboxes")

    alice = Tenant(server, "alice", "--max-sandboxes", 1)
    with alice.create_sandbox():
        refused("key_quota", 429, alice.control, "/sandboxes", key="alice")

    sandbox, *_ = [server.create_sandbox() for _ in range(MAX_SANDBOXES - 1)]
    refused("key_share", 429, server.control, "/sandboxes", key="default")
    keys(server.state_dir, "revoke", "alice")
    server.create_sandbox()
    refused("max_sandboxes", 429, server.control, "/sandboxes", key="default")
    assert monitor.samples()["hutch_room_ratio"] == 0

    sandbox.files.write("noise", os.urandom(2_000_000))
    refused("store_full", 507, server.control, f"/sandboxes/{sandbox.sandbox_id}/pause", sandbox=sandbox.sandbox_id)

    def is_at_its_limit_of_watches():
        reply = server.envd(sandbox).post("/filesystem.Filesystem/CreateWatcher", json={"path": "/tmp"})
        return reply.status == 429

    with monitor.counting('hutch_refusals_total{reason="sandbox_busy"}', among="hutch_refusals"):
        assert any(is_at_its_limit_of_watches() for _ in range(1000))


def test_a_host_short_of_memory_or_of_connections_counts_that(start_server):
    options = [*MONITORED, "--pool-size", 0, "--min-free-mb", 2**30]
    monitor = Monitor(start_server(*options, launcher=["prlimit", "--nofile=200"]))
    control = monitor.server.control
    with monitor.counting('hutch_refusals_total{reason="host_memory"}', among="hutch_refusals"):
        control.post("/sandboxes", json={}).assert_error(429)

    with monitor.counting('hutch_refusals_total{reason="connections"}', among="hutch_refusals"):
        with contextlib.ExitStack() as waiting:
            for _ in range(80):
                connection = waiting.enter_context(
                    control.begin("POST", "/sandboxes", "Content-Length: 2", "Expect: 100-continue")
                )
                assert b" 100 " in connection.recv(99)
            control.get("/templates").assert_error(429, "requests at once")
        wait_until(lambda: monitor.lines(reason="connections"), "it is logged")
        # A scrape that came before the others had gone would be refused too.
        wait_until(lambda: len(os.listdir(f"/proc/{monitor.server.pid}/fd")) < 60, "they have gone")


def test_a_lost_sandbox_and_dead_helpers_are_counted(monitor):
    server = monitor.server
    sandbox = server.create_sandbox()
    among = "hutch_(sandboxes_lost|helper_failures)"
    with monitor.counting("hutch_sandboxes_lost_total", among=among):
        os.kill(processes_in(server, sandbox)[0], signal.SIGKILL)
    assert monitor.lines(level="error", sandbox=sandbox.sandbox_id)

    up = 'hutch_template_up{template="code-interpreter-v1"}'
    wait_until(lambda: monitor.samples()['hutch_pool_ready{template="code-interpreter-v1"}'] == 1, "the pool is full")
    for helper in ("egress", "template"):
        # Inits have the template's name, and come after it.
        pid = next(pid for pid in children(server.pid) if status_field(pid, "Name") == f"hutch-{helper}")
        with monitor.counting(f'hutch_helper_failures_total{{process="{helper}"}}', among=among):
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: monitor.samples()[up] == 1, "the template is back")


def test_one_sandbox_can_be_followed_from_its_start_to_its_end(monitor):
    control = monitor.server.control
    sandbox_id = with_id(control, "create").post("/sandboxes", json={"timeout": 60}).json()["sandboxID"]
    own = f"/sandboxes/{sandbox_id}"
    fork_id = with_id(control, "fork").post(f"{own}/fork", json={}).json()[0]["sandbox"]["sandboxID"]
    with_id(control, "pause").post(f"{own}/pause", json={"memory": False})
    with_id(control, "resume").post(f"{own}/resume", json={"timeout": 60})
    with_id(control, "kill").request("DELETE", own)
    control.post(f"/sandboxes/{fork_id}/timeout", json={"timeout": 1})
    wait_until(lambda: control.get(f"/sandboxes/{fork_id}").status == 404, "the fork has timed out")

    def story(of):
        return [(line["message"], line.get("request")) for line in monitor.lines(level="info", sandbox=of)]

    assert story(sandbox_id) == [
        ("sandbox started", "create"),
        ("sandbox was copied for a fork", "fork"),
        ("sandbox paused", "pause"),
        ("sandbox resumed", "resume"),
        ("sandbox ended: a client killed it", "kill"),
    ]
    assert story(fork_id) == [("sandbox started", "fork"), ("sandbox ended: its timeout passed", None)]
    (line,) = monitor.lines(level="debug", request="pause")
    assert line.items() >= {"route": "/sandboxes/{id}/pause", "status": 204, "sandbox": sandbox_id}.items()
    assert line["duration_ms"] > 0


@pytest.mark.one_server
def test_every_kind_of_reply_has_an_id_and_only_a_well_formed_one_is_taken(server, sandbox):
    cells = server.interpreter(sandbox)
    replies = [
        server.anonymous.get("/health"),
        server.anonymous.get("/sandboxes"),
        cells.post("/execute", json={"code": "1"}),
        cells.post("/execute", json={"code": "import time; time.sleep(0.05)"}),
        server.envd(sandbox).get("/files?path=/etc/passwd"),
        *(with_id(server.anonymous, bad).get("/health") for bad in ["", "a b", 'a"', "a=b", "\xe9", "a" * 65]),
    ]
    with server.control.begin("POST", "/sandboxes", "Content-Length: 1", "Content-Length: 2") as ambiguous:
        replies.append(read_reply(ambiguous))
    ids = {request_id for reply in replies for request_id in reply.headers.get_all("X-Request-Id")}
    assert len(ids) == len(replies)
    assert all(re.fullmatch("[0-9a-f]{16}", request_id) for request_id in ids)

    for good in ["7F000001:C8A2_7F000001:1D38_6589.A-0", "a" * 64]:
        assert with_id(server.anonymous, good).get("/health").headers["X-Request-Id"] == good


def test_the_fullest_log_holds_no_secret(monitor):
    server = monitor.server
    sandbox = server.create_sandbox(envs={"A": "needle"}, metadata={"a": "needle"})
    sandbox.run_code("print('needle'); raise ValueError('needle')", envs={"B": "needle"})
    sandbox.files.write("needle", "needle")
    signed = sandbox.download_url("needle").removeprefix(server.url)
    assert server.anonymous.get(signed).body == b"needle"
    server.anonymous.get(signed.replace("needle", "needles")).assert_error(401)
    server.envd(sandbox).get("/files?path=needle/absent").assert_error(400)
    server.control.get("/needle", headers={"X-API-Key": "e2b_needle"}).assert_error(401)
    with_id(server.control, "last").get("/needle").assert_error(404)
    wait_until(lambda: monitor.lines(request="last"), "all is logged")

    signature = re.search("signature=v1_([^&]+)", signed)[1]
    tokens = [server.envd(sandbox).headers["X-Access-Token"], sandbox.traffic_access_token]
    secrets = ["needle", server.api_key, monitor.key, signature, "v1_", *tokens]
    assert [secret for secret in secrets if secret in server.log()] == []
