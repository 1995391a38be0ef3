"""Pausing and resuming while the server stays up."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from e2b import SandboxNotFoundException, SandboxQuery, SandboxState, TimeoutException
from e2b_code_interpreter import Sandbox

from harness.boundary import ways
from harness.cells import run, value_of
from harness.processes import ProcessSet
from harness.restarts import archives_of, connect, info_of, log_of, processes_in, state_of
from harness.waiting import wait_until

pytestmark = pytest.mark.sanitized

PAUSE_ON_TIMEOUT = {"on_timeout": "pause"}
RESUME_ON_USE = {"on_timeout": "pause", "auto_resume": True}
TICKER = "while :; do echo >> /out/ticks; sleep 0.01; done"


def test_everything_continues_after_a_pause(server, sandbox):
    run(sandbox, "import threading; lock, numbers = threading.Lock(), iter(range(9)); next(numbers)")
    sandbox.files.write("note", "kept")
    command = sandbox.commands.run("read line; echo got $line", background=True, stdin=True)

    assert sandbox.pause() is True
    assert sandbox.pause() is False
    assert sandbox.get_info().state == SandboxState.PAUSED
    assert not sandbox.is_running()
    resumed = connect(server, sandbox)

    assert resumed.get_info().state == SandboxState.RUNNING
    assert value_of(sandbox, "next(numbers), lock.locked(), read('note')") == (1, False, "kept")
    resumed.commands.send_stdin(command.pid, "it\n")
    assert command.wait().stdout == "got it\n"


def test_a_cell_that_is_running_goes_on_after_a_pause(server, sandbox):
    code = "import os, time\nprint('begun')\nwhile not os.path.exists('go'): time.sleep(0.01)\n'done'"
    with server.interpreter(sandbox).execute(code) as events:
        assert any(event.get("text") == "begun\n" for event in events)
        sandbox.pause()
        connect(server, sandbox).files.write("go", "")

        assert [event["text"] for event in events if event["type"] == "result"] == ["done"]


@pytest.mark.boundary
@ways("own", "single-uid", "weak")
def test_a_paused_sandbox_does_nothing(bounded, confined):
    ticks = bounded.outbox / "ticks"
    confined.files.write("note", "kept")
    confined.commands.run(TICKER, background=True)
    witness = bounded.create_sandbox()
    witness.commands.run(TICKER.replace("ticks", "witness"), background=True)
    wait_until(lambda: ticks.exists() and (bounded.outbox / "witness").exists(), "both tick")

    def ticks_while_the_witness_makes_ten():
        before, start = ticks.stat().st_size, (bounded.outbox / "witness").stat().st_size
        wait_until(lambda: (bounded.outbox / "witness").stat().st_size >= start + 10, "the witness ticks")
        return ticks.stat().st_size - before

    assert ticks_while_the_witness_makes_ten() > 0
    confined.pause()
    ticks_while_the_witness_makes_ten()  # Freezing takes a moment.
    assert ticks_while_the_witness_makes_ten() == 0

    assert connect(bounded, confined).files.read("note") == "kept"
    can_freeze = "freezer" not in bounded.log()
    assert (ticks_while_the_witness_makes_ten() > 0) == can_freeze
    assert can_freeze or bounded.way != "own"


@pytest.mark.boundary
@ways("own")
def test_killing_a_paused_sandbox_ends_its_processes_and_frees_its_archive(bounded, confined):
    stored = archives_of(bounded)
    confined.commands.run("sleep 600", background=True)
    with ProcessSet(processes_in(bounded, confined)) as processes:
        confined.pause()
        [archive] = archives_of(bounded) - stored
        assert len(processes.alive()) >= 3

        assert confined.kill() is True

        wait_until(lambda: not processes.alive(), "they have ended")
    wait_until(lambda: not archive.exists(), "the archive is removed")
    with pytest.raises(SandboxNotFoundException):
        connect(bounded, confined)


def test_a_paused_sandbox_refuses_what_needs_it_running(server, sandbox):
    path = f"/sandboxes/{sandbox.sandbox_id}"
    server.control.post(f"{path}/resume").assert_error(409, "already running")
    sandbox.pause()

    server.envd(sandbox).get("/health").assert_error(502, "was not found")
    with pytest.raises(TimeoutException, match="paused"):
        sandbox.files.read("x")
    with pytest.raises(TimeoutException):
        sandbox.run_code("1")
    with pytest.raises(SandboxNotFoundException):
        sandbox.set_timeout(60)
    for method, route in [("POST", "fork"), ("POST", "snapshots"), ("PUT", "network")]:
        server.control.request(method, f"{path}/{route}", json={}).assert_error(409, "paused")
    server.control.post(f"{path}/connect", json={"timeout": 10**9}).assert_error(400, "--max-lifetime-seconds")
    assert state_of(server, sandbox) == "paused"

    assert [server.control.post(f"{path}/connect").status for _ in range(2)] == [201, 200]


def test_listing_tells_paused_from_running(server, create_sandbox, request):
    mark = {"test": request.node.name}
    paused, running = create_sandbox(metadata=mark), create_sandbox(metadata=mark)
    paused.pause()

    def listed(*states):
        query = SandboxQuery(metadata=mark, state=list(states))
        return [(item.sandbox_id, item.state) for item in Sandbox.list(query, **server.sdk_options).next_items()]

    assert listed(SandboxState.PAUSED) == [(paused.sandbox_id, "paused")]
    assert listed(SandboxState.RUNNING) == [(running.sandbox_id, "running")]
    assert listed() == [(running.sandbox_id, "running"), (paused.sandbox_id, "paused")]
    assert paused.sandbox_id not in [item["sandboxID"] for item in server.control.get("/sandboxes").json()]


@pytest.mark.parametrize("dropped_at", ["pause", "resume", "timeout"])
def test_without_memory_only_the_files_come_back(server, create_sandbox, dropped_at):
    lifecycle = {"on_timeout": {"action": "pause", "mode": "filesystem"}}
    sandbox = create_sandbox(lifecycle=lifecycle, envs={"COLOUR": "red"})
    run(sandbox, "value = 7")
    sandbox.files.write("note", "kept")
    sandbox.commands.run("sleep 600", background=True)

    if dropped_at == "timeout":
        sandbox.set_timeout(0)
        wait_until(lambda: state_of(server, sandbox) == "paused", "it is paused")
    else:
        sandbox.pause(mode="filesystem" if dropped_at == "pause" else "full")
    connect(server, sandbox, on_resume="reboot" if dropped_at == "resume" else "restore")

    assert value_of(sandbox, "'value' in globals(), read('note'), os.environ['COLOUR']") == (False, "kept", "red")
    assert sandbox.commands.list() == []


def test_a_timeout_pauses_when_asked_and_a_resume_begins_a_new_run(server, create_sandbox):
    sandbox = create_sandbox(timeout=1, lifecycle=PAUSE_ON_TIMEOUT)
    assert sandbox.get_info().lifecycle == {"on_timeout": "pause", "auto_resume": False, "paused_retention": None}

    wait_until(lambda: state_of(server, sandbox) == "paused", "its timeout pauses it")
    assert not sandbox.is_running()
    before = datetime.now(UTC)
    info = connect(server, sandbox, timeout=500).get_info()

    assert info.started_at > before - timedelta(seconds=0.5)
    assert (info.end_at - info.started_at).total_seconds() == pytest.approx(500, abs=0.001)


def test_an_onlooker_can_ask_never_to_resume(server, create_sandbox):
    sandbox = create_sandbox(lifecycle=RESUME_ON_USE)
    never = {"Hutch-Resume": "never"}
    control, cells = server.control.with_headers(never), server.interpreter(sandbox).with_headers(never)
    files, connect_path = server.envd(sandbox).with_headers(never), f"/v2/sandboxes/{sandbox.sandbox_id}/connect"
    ends_at = sandbox.get_info().end_at

    assert control.post(connect_path, json={"timeout": 0}).json()["trafficAccessToken"] == sandbox.traffic_access_token
    assert cells.get("/hutch/v1/executions").json() == []
    assert sandbox.get_info().end_at == ends_at
    sandbox.pause()

    control.post(connect_path, json={"timeout": 0}).assert_error(409, "paused")
    cells.get("/hutch/v1/executions").assert_error(409, "paused")
    files.get("/files?path=/etc/hostname").assert_error(409, "paused")
    cells.get("/hutch/v1/executions", headers={"Hutch-Resume": "no"}).assert_error(400, "Hutch-Resume")
    assert state_of(server, sandbox) == "paused"


FIRST_USES = {
    "cell": lambda server, sandbox: sandbox.run_code("value").text == "7",
    "command": lambda server, sandbox: sandbox.commands.run("cat note").stdout == "kept",
    "download": lambda server, sandbox: sandbox.files.read("note") == "kept",
    "upload": lambda server, sandbox: (
        sandbox.files.write("big", b"x" * 3_000_000) and sandbox.files.get_info("big").size == 3_000_000
    ),
    "empty upload": lambda server, sandbox: server.envd(sandbox).post("/files?path=empty", body=b"").status == 200,
    "signed URL": lambda server, sandbox: (
        server.anonymous.get(sandbox.download_url("note").removeprefix(server.url)).body == b"kept"
    ),
}


def test_first_use_resumes_when_asked(server, create_sandbox):
    sandbox = create_sandbox(lifecycle=RESUME_ON_USE)
    run(sandbox, "value = 7; open('note', 'w').write('kept')")

    for name, use in FIRST_USES.items():
        sandbox.pause()
        assert state_of(server, sandbox) == "paused"
        assert use(server, sandbox), name
        assert state_of(server, sandbox) == "running"


def test_only_its_own_token_resumes_it_and_never_to_lose_its_memory(server, create_sandbox):
    sandbox = create_sandbox(lifecycle=RESUME_ON_USE)
    sandbox.pause()
    server.envd(sandbox).with_headers({"X-Access-Token": "0" * 48}).get("/health").assert_error(401)
    assert state_of(server, sandbox) == "paused"

    connect(server, sandbox).pause(mode="filesystem")
    assert not sandbox.is_running()


def test_requests_that_cross_each_get_one_sound_answer(server, create_sandbox):
    sandbox = create_sandbox(lifecycle=RESUME_ON_USE)
    path, envd = f"/sandboxes/{sandbox.sandbox_id}", server.envd(sandbox)
    calls = [
        (lambda: server.control.post(f"{path}/pause").status, {204, 409}),
        (lambda: server.control.post(f"{path}/connect").status, {200, 201}),
        (lambda: envd.get("/health").status, {204}),
        (lambda: server.control.post(f"{path}/timeout", json={"timeout": 300}).status, {204, 404}),
    ]
    run(sandbox, "value = 7")

    with ThreadPoolExecutor(8) as pool:
        answers = [(pool.submit(call), allowed) for call, allowed in calls * 12]

    assert all(answer.result() in allowed for answer, allowed in answers)
    assert sandbox.run_code("value").text == "7"


def test_a_kill_during_a_pause_leaves_nothing_stored(server, sandbox):
    run(sandbox, "import time\nclass Slow:\n  def __reduce__(self): time.sleep(600)\nslow = Slow()")
    stored = archives_of(server)
    with ThreadPoolExecutor(1) as pool:
        pausing = pool.submit(sandbox.pause)
        wait_until(lambda: archives_of(server) - stored, "the pause has begun")

        assert sandbox.kill() is True

        assert isinstance(pausing.exception(), SandboxNotFoundException)
    wait_until(lambda: not archives_of(server) - stored, "the archive is removed")


def test_retention_deletes_a_sandbox_that_stays_paused(server, create_sandbox):
    sandbox = create_sandbox(lifecycle={"paused_retention": 3600})
    assert (sandbox.get_info().lifecycle["paused_retention"], sandbox.get_info().paused_expires_at) == (3600, None)
    sandbox.pause()
    info = sandbox.get_info()
    assert info.paused_expires_at == info.end_at + timedelta(hours=1)

    sandbox.set_paused_retention(None)
    assert sandbox.get_info().paused_expires_at is None
    route = f"/sandboxes/{sandbox.sandbox_id}/paused-retention"
    assert server.control.request("PUT", route, json={"pausedRetentionSeconds": 1}).status == 204

    wait_until(lambda: state_of(server, sandbox) is None, "it is deleted")


@pytest.mark.parametrize(
    ("fields", "naming"),
    [
        ({"autoPauseMemory": False}, "autoPause"),
        ({"autoPause": True, "autoPauseMemory": False, "autoResume": {"enabled": True}}, "autoResume"),
        ({"autoResume": True}, "autoResume"),
        ({"autoPause": "yes"}, "autoPause"),
        ({"pausedRetentionSeconds": 0}, "pausedRetentionSeconds"),
    ],
)
def test_a_lifecycle_that_makes_no_sense_is_refused(server, fields, naming):
    server.control.post("/v2/sandboxes", json=fields).assert_error(400, naming)


def test_room_is_taken_from_the_sandbox_that_was_paused_first(start_server):
    server = start_server("--max-sandboxes", 3, "--pool-size", 0)
    sandboxes = [server.create_sandbox() for _ in range(3)]
    for index in (1, 2, 0):
        sandboxes[index].pause()

    server.create_sandbox()

    assert ["gave its memory back" in log_of(server, sandbox) for sandbox in sandboxes] == [False, True, False]


def test_paused_sandboxes_give_their_memory_back_when_idle_or_when_room_is_needed(start_server):
    server = start_server("--frozen-seconds", 2, "--max-sandboxes", 1, "--pool-size", 0)
    first = server.create_sandbox()
    run(first, "value = 7")
    first.commands.run("sleep 600", background=True)
    first.pause()

    wait_until(lambda: "gave its memory back" in log_of(server, first), "it has been idle")
    execution = run(connect(server, first), "value")
    assert execution.text == "7"
    assert "command" in "".join(execution.logs.stderr)

    first.pause()
    second = server.create_sandbox()
    server.control.post(f"/sandboxes/{first.sandbox_id}/connect").assert_error(429, "--max-sandboxes")
    second.kill()
    assert connect(server, first).run_code("value").text == "7"


def test_what_a_pause_left_out_is_listed_from_then_on_and_after_a_restart(site):
    first = site.start()
    sandbox = first.create_sandbox()
    run(sandbox, "lost = (i for i in 'ab')")
    assert info_of(first, sandbox)["notCarried"] == []
    sandbox.pause()
    [sentence] = info_of(first, sandbox)["notCarried"]
    assert sentence.startswith("lost was not carried")
    first.stop()

    second = site.start()
    assert info_of(second, sandbox)["notCarried"] == [sentence]
    connect(second, sandbox).pause()
    assert info_of(second, sandbox)["notCarried"] == []
