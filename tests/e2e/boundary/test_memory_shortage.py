"""When the server's memory runs short, its largest user pays and is told why."""

import contextlib
import os
import signal
import time

import pytest
from e2b import CommandExitException

from harness.accounts import IS_CGROUP_V2, cgroups_of, limited_memory, needs_root
from harness.cells import run
from harness.history import begin, ending_of, wait_for
from harness.keys import Tenant
from harness.restarts import connect, log_of, processes_in
from harness.server import running_server
from harness.waiting import wait_until

pytestmark = [needs_root, pytest.mark.boundary]

SERVER_MB = 800
# One sandbox may hold this much, and two may not.
LARGE_MB = 350
CAUSE = "server ran short of memory"
FILES_IN_MEMORY = ("--mode", "reduced")


def writing(megabytes):
    return f"with open('filling', 'wb') as file:\n  for _ in range({megabytes}): file.write(b'x' * 2**20)"


def allocating(megabytes):
    return f"held = [b'x' * 2**20 for _ in range({megabytes})]"


@pytest.fixture
def start_crowded(tmp_path):
    """Starts a small server, on which another key has idle sandboxes that must come to no harm."""
    with contextlib.ExitStack() as cleanup:

        def start(*options):
            launcher = cleanup.enter_context(limited_memory(SERVER_MB))
            settings = {"launcher": launcher, "preload": False}
            server = cleanup.enter_context(running_server(tmp_path, ["--pool-size", 1, *options], **settings))
            server.other = Tenant(server, "other")
            for sandbox in (server.other.create_sandbox() for _ in range(2)):
                run(sandbox, "import subprocess; data = b'x' * 2**24; child = subprocess.Popen(['sleep', '600'])")
                cleanup.callback(assert_unharmed, sandbox)
            return server

        yield start


def assert_unharmed(sandbox):
    execution = run(sandbox, "len(data), child.poll()")
    assert (execution.text, execution.logs.stderr) == (f"({2**24}, None)", [])
    sandbox.kill()


def each_holding(owner, code, count):
    """All are made before any grows, as a key near its share could make no more."""
    sandboxes = [owner.create_sandbox() for _ in range(count)]
    for sandbox in sandboxes:
        run(sandbox, "kept = 7")
        run(sandbox, code)
    return sandboxes


def holding(owner, code):
    return each_holding(owner, code, 1)[0]


def test_an_idle_sandbox_full_of_files_moves_to_disk_and_comes_back_whole(start_crowded):
    server = start_crowded(*FILES_IN_MEMORY)

    first, second = each_holding(server, writing(LARGE_MB), 2)

    assert "moved to disk" in log_of(server, first)
    execution = run(first, "import os; kept, os.path.getsize('filling') >> 20")
    assert execution.text == f"(7, {LARGE_MB})"
    assert CAUSE in "".join(execution.logs.stderr)
    assert "moved to disk" in log_of(server, second)
    first.kill()
    second.kill()


RUNS_OUT_OF_TIME_ONCE = """
import os, time
class Slow:
    def __setstate__(self, state):
        if os.path.exists('/signals/armed'):
            os.remove('/signals/armed'); time.sleep(11); raise TimeoutError
slow = Slow(); slow.state = 1
"""


def test_a_start_that_was_frozen_and_ran_out_of_time_is_made_again(start_crowded, tmp_path):
    (signals := tmp_path / "signals").mkdir()
    signals.chmod(0o777)
    server = start_crowded(*FILES_IN_MEMORY, "--mount", f"{signals}:/signals:rw")
    first, second = each_holding(server, RUNS_OUT_OF_TIME_ONCE + writing(LARGE_MB), 2)
    (signals / "armed").touch()

    assert run(first, "type(slow).__name__").text == "Slow"

    assert not (signals / "armed").exists()
    first.kill()
    second.kill()


def test_a_sandbox_that_outgrows_the_server_is_stopped_and_keeps_its_variables(start_crowded):
    sandbox = holding(start_crowded(*FILES_IN_MEMORY), "pass")

    for code in (allocating(2 * SERVER_MB), writing(2 * SERVER_MB)):
        error = sandbox.run_code(code).error
        assert (error.name, CAUSE in error.value, "--memory-mb" in error.value) == ("MemoryError", True, False)
        assert run(sandbox, "kept").text == "7"
    run(sandbox, "import os; os.remove('filling')")
    with pytest.raises(CommandExitException) as raised:
        sandbox.commands.run(f"head -c {2 * SERVER_MB}M /dev/zero > filling")
    assert CAUSE in raised.value.error
    sandbox.kill()


def test_with_a_disk_only_memory_can_outgrow_the_server(start_crowded):
    server = start_crowded()
    sandbox = holding(server, writing(SERVER_MB))

    error = sandbox.run_code(allocating(2 * SERVER_MB)).error

    assert (error.name, CAUSE in error.value) == ("MemoryError", True)
    assert run(sandbox, "import os; kept, os.path.getsize('filling') >> 20").text == f"(7, {SERVER_MB})"
    assert "moved to disk" not in log_of(server, sandbox)
    sandbox.kill()


def test_the_key_that_holds_the_most_pays_though_its_sandboxes_are_the_smaller(start_crowded):
    server = start_crowded()
    many = each_holding(server, allocating(70), 5)

    grower = holding(server.other, allocating(180))

    assert any("moved to disk" in log_of(server, sandbox) for sandbox in many)
    grower.kill()
    assert [run(sandbox, "len(held)").text for sandbox in many] == ["70"] * 5
    for sandbox in many:
        sandbox.kill()


def await_sample(sandbox):
    since = time.time()
    wait_until(lambda: any(each.timestamp.timestamp() > since for each in sandbox.get_metrics()), "it is sampled")


def test_a_key_at_its_share_of_the_memory_is_refused_and_the_others_are_served(start_crowded):
    server = start_crowded("--min-free-mb", 350)
    large, small = each_holding(server, "held = []", 2)
    while (reply := server.control.post("/sandboxes", json={})).status == 201:
        server.control.request("DELETE", f"/sandboxes/{reply.json()['sandboxID']}")
        run(large, "held.append(b'x' * (20 << 20))")
    reply.assert_error(429, "share of the server's memory")
    assert server.other.create_sandbox().kill()

    run(large, "held.append(b'x' * (120 << 20))")

    server.control.post("/sandboxes", json={}).assert_error(429, "short of memory")
    newcomer, interpreter = Tenant(server, "newcomer"), server.interpreter(large)
    id, _ = begin(interpreter, wait_for("go"), detach=True)
    await_sample(large)
    assert newcomer.create_sandbox().kill()
    assert ["moved to disk" in log_of(server, each) for each in (large, small)] == [False, True]

    large.files.write("go", "")
    assert ending_of(interpreter, id)["status"] == "ok"
    await_sample(large)
    assert newcomer.create_sandbox().run_code("1 + 1").text == "2"
    assert "moved to disk" in log_of(server, large)


GROWS_AS_IT_IS_SAVED = f"""
# Memory that no variable holds, so that even a slow machine reaches the shortage in the time that a variable is given.
import ctypes, time; ctypes.pythonapi.Py_IncRef(ctypes.py_object(b'x' * ({LARGE_MB} << 20)))
class Greedy:
    def __reduce__(self): return len, ([time.sleep(0.001) or b'x' * 2**20 for _ in range({2 * SERVER_MB})],)
greedy = Greedy()
open('note', 'w').write('kept')
"""


def test_a_save_that_takes_the_last_memory_fails_and_a_stop_then_keeps_the_files(site):
    with limited_memory(SERVER_MB) as launcher:
        server = site.start(launcher=launcher)
        small, greedy = holding(server, "pass"), holding(server, GROWS_AS_IT_IS_SAVED)
        server.control.post(f"/sandboxes/{greedy.sandbox_id}/pause").assert_error(429, "short of memory")
        assert run(greedy, "kept").text == "7"

        server.stop(losing=f"no memory to save its variables.*{greedy.sandbox_id}")

    server = site.start()
    assert run(connect(server, small), "kept").text == "7"
    assert connect(server, greedy).files.read("note") == "kept"


def test_a_save_that_runs_out_of_time_after_a_freeze_for_another_is_refused(start_crowded):
    server = start_crowded(*FILES_IN_MEMORY)
    late = f"""
    import os, signal
    class Late:
        def __reduce__(self):
            if not os.path.exists('tried'):
                open('tried', 'w').close()
                {allocating(LARGE_MB - 50)}
            elif os.path.getsize('tried') == 0:
                with open('tried', 'w') as file: file.write('twice')
                signal.raise_signal(signal.SIGALRM)
            return int, (7,)
    late = Late()
    """
    neighbour = holding(server.other, late)
    large = holding(server, writing(LARGE_MB + 50))
    pause = f"/sandboxes/{neighbour.sandbox_id}/pause"

    server.other.control.post(pause).assert_error(429, "short of memory")

    assert "moved to disk" in log_of(server, large)
    # On a busy machine the first save runs out of time by itself, and the pretended alarm is still to come.
    neighbour.files.write("tried", "twice")
    assert server.other.control.post(pause).status == 204
    assert "not carried" not in log_of(server.other, neighbour)
    neighbour.kill()
    large.kill()


def test_a_sandbox_that_cannot_be_moved_to_disk_is_ended_and_its_owner_told_why(start_crowded):
    server = start_crowded(*FILES_IN_MEMORY, "--store-mb", 10)
    server.expect_error(f"sandbox was lost: the {CAUSE}")

    first, second = each_holding(server, writing(LARGE_MB), 2)

    server.control.get(f"/sandboxes/{first.sandbox_id}").assert_error(404, CAUSE)
    server.interpreter(first).post("/execute", json={"code": "1"}).assert_error(502, CAUSE)
    second.kill()


def test_a_kill_that_linux_makes_is_not_blamed_on_the_sandboxs_limit(tmp_path):
    (signals := tmp_path / "signals").mkdir()
    options = ["--mount", f"{signals}:/signals"]
    with (
        limited_memory(SERVER_MB) as launcher,
        running_server(tmp_path, options, launcher=launcher, preload=False) as server,
    ):
        sandbox = holding(server, "import os, time")
        init = processes_in(server, sandbox)[0]
        [cgroup] = cgroups_of(init, ["memory"])
        counts = cgroup / ("memory.events" if IS_CGROUP_V2 else "memory.oom_control")
        usage = cgroup / ("memory.current" if IS_CGROUP_V2 else "memory.usage_in_bytes")

        def hold_the_server_up(_):
            os.kill(server.pid, signal.SIGSTOP)
            try:
                (signals / "go").touch()
                wait_until(lambda: "oom_kill 0" not in counts.read_text(), "Linux has killed it")
                wait_until(lambda: int(usage.read_text()) < 100 << 20, "its memory is free")
            finally:
                os.kill(server.pid, signal.SIGCONT)

        wait = "print('waiting', flush=True)\nwhile not os.path.exists('/signals/go'): time.sleep(0.01)\n"
        error = sandbox.run_code(wait + allocating(2 * SERVER_MB), on_stdout=hold_the_server_up).error

        assert error.name == "MemoryError"
        assert "Linux chose" in error.value
        assert "--memory-mb" not in error.value
