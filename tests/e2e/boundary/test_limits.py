"""Each limit stops a hog, lets a modest twin through, and leaves the sandbox usable. Every hog is bounded."""

import contextlib
import os
import re
import time
from pathlib import Path

import pytest
from e2b import NotEnoughSpaceException

from harness.accounts import IS_CGROUP_V2, cgroups_of, needs_root, ordinary_account
from harness.boundary import LIMITS, ways
from harness.cells import fork_context, outcomes, run, value_of
from harness.client import next_event
from harness.processes import descendants, status_field
from harness.server import running_server
from harness.waiting import PATIENCE_SECONDS, wait_until

pytestmark = pytest.mark.boundary

MB = 2**20
MEMORY_MB, DISK_MB = LIMITS["memory-mb"], LIMITS["disk-mb"]
WITH_CGROUP = ("own", "subuids", "single-uid")

COUNT = """
def until_refused(action, most):
    for count in range(most):
        if (result := outcome(lambda: action(count))) != 'ok':
            return count, result
    return most, 'never refused'
"""


def hog(megabytes):
    return f"import time; held = [b'x' * 2**20 for _ in range({megabytes})]"


def assert_names_the_memory_limit(error):
    assert error.name == "MemoryError"
    assert f"{MEMORY_MB} MB" in error.value


@ways()
def test_too_much_memory_ends_the_cell(confined):
    run(confined, hog(MEMORY_MB // 2) + "; del held")
    confined.files.write("kept", "file")

    assert_names_the_memory_limit(confined.run_code(hog(MEMORY_MB * 3)).error)

    assert value_of(confined, "read('kept')") == "file"
    run(confined, hog(MEMORY_MB // 2))


@ways()
def test_a_cell_that_ends_just_over_the_limit_is_caught_too(confined):
    assert_names_the_memory_limit(confined.run_code(f"held = b'x' * {(MEMORY_MB + 30) * MB}").error)


@ways()
def test_children_share_the_memory_limit(confined):
    def children(count):
        child = hog(MEMORY_MB // 3) + "; print(flush=True); time.sleep(600)"
        return f"""
import subprocess, sys
children = [subprocess.Popen([sys.executable, '-c', {child!r}], stdout=subprocess.PIPE) for _ in range({count})]
try:
    for child in children: child.stdout.readline()
    if len(children) > 2: children[0].wait()
finally:
    for child in children: child.kill(), child.wait()
"""

    run(confined, "kept = 7" + children(1))

    assert_names_the_memory_limit(confined.run_code(children(4)).error)

    assert confined.run_code("kept").text == "7"


@ways()
def test_memory_taken_between_cells_is_reported_by_the_next(confined):
    late = hog(MEMORY_MB * 2) + "; time.sleep(600)"
    pid = value_of(confined, "os.getpid()", f"import threading; threading.Timer(0.5, exec, [{late!r}, {{}}]).start()")
    reports = []

    def was_replaced():
        execution = confined.run_code("import os; os.getpid()")
        reports.extend([*execution.logs.stderr, execution.error.value if execution.error else ""])
        return execution.text not in (None, str(pid))

    time.sleep(1)
    wait_until(was_replaced, "the kernel is killed")
    assert f"{MEMORY_MB} MB" in "".join(reports)


@ways("own")
def test_memory_taken_after_a_long_rest_is_noticed_without_any_request(bounded, confined):
    late = "import time; time.sleep(5); " + hog(MEMORY_MB * 5 // 4) + "; time.sleep(600)"
    confined.run_code(f"import subprocess, sys; subprocess.Popen([sys.executable, '-c', {late!r}, 'late-hog'])")

    def is_running():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            pids = descendants(bounded.process.pid)
            return any(b"late-hog" in Path(f"/proc/{pid}/cmdline").read_bytes() for pid in pids)
        return None

    wait_until(is_running, "the hog runs")
    wait_until(lambda: is_running() is False, "the hog is killed")
    assert f"{MEMORY_MB} MB" in "".join(confined.run_code("1").logs.stderr)


@ways(*WITH_CGROUP)
@pytest.mark.parametrize(
    "grab",
    [
        "fd = os.memfd_create('m')\nfor _ in range(size): os.write(fd, bytes(2**20))",
        "import mmap; area = mmap.mmap(-1, size << 20)\nfor _ in range(size): area.write(bytes(2**20))",
        "libc.shmat.restype = ctypes.c_void_p\n"
        "ctypes.memset(libc.shmat(libc.shmget(0, size << 20, 0o600), None, 0), 1, size << 20)",
    ],
    ids=["memfd", "shared-map", "system-v"],
)
def test_shared_memory_counts(confined, grab):
    value_of(confined, "0", f"size = 16\n{grab}")

    assert_names_the_memory_limit(confined.run_code(f"size = {MEMORY_MB * 2}\n{grab}").error)

    run(confined, hog(MEMORY_MB // 2))


@ways(*WITH_CGROUP)
def test_the_hard_cap_stops_what_the_watch_cannot_see(confined):
    # Data that waits in sockets is the host kernel's memory, and belongs to no process.
    error = confined.run_code("""
import os, socket, time
def fill():
    for _ in range(60):
        ends = socket.socketpair()
        pairs.append(ends)
        for end in ends:
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 200_000)
            end.setblocking(False)
            end.send(bytes(400_000))
pairs = []
for _ in range(30):
    if os.fork() == 0:
        fill(), time.sleep(600)
time.sleep(600)
""").error

    assert_names_the_memory_limit(error)
    wait_until(lambda: confined.run_code("1").text == "1", "the remaining hogs leave room for a cell")


PARK_IN_TCP = """
listener, held = socket.create_server(('127.0.0.1', 0)), []
def park(connections):
    parked = 0
    for _ in range(connections):
        ends = socket.create_connection(listener.getsockname()), listener.accept()[0]
        held.append(ends)
        for end in ends:
            end.setblocking(False)
            try:
                for _ in range(128): parked += end.send(bytes(65536))
            except BlockingIOError:
                pass
    return parked
"""


@pytest.mark.skipif(IS_CGROUP_V2, reason="v2 counts these buffers with all other memory")
@ways(*WITH_CGROUP)
def test_tcp_buffers_have_a_cap_of_their_own_under_cgroup_v1(confined):
    assert value_of(confined, "park(1)", PARK_IN_TCP) > MB

    assert value_of(confined, "park(50)") < 80 * MB

    assert value_of(confined, "park(1)", "for ends in held: ends[0].close(), ends[1].close()") > 0


LEAVE_UNACCEPTED = """
import socket, time
def leave_unaccepted(connections):
    listeners = [socket.create_server(('127.0.0.1', 0), backlog=128) for _ in range(connections // 100)]
    for listener in listeners * 100:
        with socket.create_connection(listener.getsockname()) as client:
            client.send(b'x')
    return listeners
"""


@ways("own", "weak")
def test_connections_that_nobody_accepts_count_as_memory(confined):
    allowed = MEMORY_MB * 8
    run(confined, LEAVE_UNACCEPTED + f"held = leave_unaccepted({allowed // 3}); time.sleep(0.1); del held")

    error = confined.run_code(f"held = leave_unaccepted({allowed + 200}); time.sleep(600)").error

    assert_names_the_memory_limit(error)
    assert value_of(confined, "len(leave_unaccepted(100))") == 1


@ways("weak")
def test_weak_limits_are_announced_and_forbid_what_they_cannot_count(bounded, confined):
    assert "WEAK LIMITS" in bounded.log()
    assert outcomes(confined, "os.memfd_create('m')", "checked(libc.shmget(0, 1, 0))") == ["ENOSYS", "ENOSYS"]


@ways("own")
def test_files_and_large_results_do_not_count_as_memory(confined):
    confined.files.write("large", bytes((DISK_MB - 2) * MB))
    run(confined, hog((MEMORY_MB - DISK_MB // 2) * 3 // 4))

    execution = run(confined, "from IPython.display import JSON; JSON([{}] * 200_000)")

    assert len(execution.results[0].json) == 200_000


@ways()
def test_a_full_disk_is_enospc_until_a_file_is_deleted(bounded, confined):
    neighbour = bounded.create_sandbox()
    fill = f"until_refused(lambda n: write(f'/tmp/{{n}}', 'x' * 2**20), {DISK_MB * 2})"

    count, refusal = value_of(confined, fill, COUNT)

    assert (DISK_MB - 2 <= count <= DISK_MB, refusal) == (True, "ENOSPC")
    assert outcomes(confined, "write('/dev/shm/a', 'x' * 2**20)") == ["ENOSPC"]
    with pytest.raises(NotEnoughSpaceException, match=f"{DISK_MB} MB"):
        confined.files.write("more", bytes(MB))
    neighbour.files.write("more", bytes(MB))
    assert outcomes(confined, "os.remove('/tmp/0')", "write('/tmp/again')") == ["ok", "ok"]


@ways()
@pytest.mark.parametrize(
    ("option", "take", "give_back", "refusal"),
    [
        ("max-inodes", "os.mkdir(f'{n}')", "os.rmdir('0')", "ENOSPC"),
        ("max-open-files", "held.append(os.dup(0))", "os.close(held.pop())", "EMFILE"),
        (
            "max-pids",
            "held.append(os.posix_spawn('/bin/sleep', ['sleep', '600'], {}))",
            "(os.kill(held[-1], 9), os.waitpid(held.pop(), 0))",
            "EAGAIN",
        ),
    ],
)
def test_counted_things_run_out(confined, option, take, give_back, refusal):
    limit = LIMITS[option]

    count, observed = value_of(confined, f"until_refused(lambda n: {take}, {limit * 2})", COUNT + "held = []")

    assert (limit * 3 // 4 < count < limit, observed) == (True, refusal)
    assert outcomes(confined, give_back, take, setup="n = 'again'") == ["ok", "ok"]


@ways()
def test_limits_cannot_be_raised(confined):
    raise_to = "checked(libc.setrlimit(7, (ctypes.c_long * 2)({0}, {0})))".format
    limit = LIMITS["max-open-files"]

    assert outcomes(confined, raise_to(limit + 1), raise_to(limit - 1)) == ["EPERM", "ok"]


@ways("own")
def test_a_crash_with_every_pid_taken_leaves_room_for_a_new_kernel(confined):
    spawn = "until_refused(lambda n: os.posix_spawn('/bin/sleep', ['sleep', '600'], {}), 100)"
    assert value_of(confined, spawn, COUNT)[1] == "EAGAIN"

    assert confined.run_code("os._exit(1)").error.name == "KernelCrash"

    assert confined.run_code("1").text == "1"


@ways("own")
def test_output_past_the_limit_keeps_its_head_and_tail(confined):
    lines = [f"{n:099}\n" for n in range(50_000)]
    assert "".join(run(confined, "for n in range(5000): print(f'{n:099}')").logs.stdout) == "".join(lines[:5000])

    head, rest = "".join(run(confined, "for n in range(50_000): print(f'{n:099}')").logs.stdout).split("\n[hutch] ")
    note, tail = rest.split("\n", 1)

    whole = "".join(lines)
    assert whole.startswith(head)
    assert whole.endswith(tail)
    assert MB // 2 < len(head) < len(head) + len(tail) <= MB
    assert note.startswith(f"{len(whole) - len(head) - len(tail)} bytes were cut")


@ways("own")
def test_results_past_the_limit_are_left_out_with_a_note(confined):
    execution = run(confined, "for _ in range(5): display('x' * 300_000)")

    assert len(execution.results) == 3
    assert "2 results were left out" in "".join(execution.logs.stderr)


def throttled_periods(server):
    """For each of the server's sandboxes, how often Linux has held it back."""
    groups = set()
    for pid in descendants(server.process.pid):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # Each cell's standby replaces the last.
            groups.update(cgroups_of(pid))
    files = [group / "cpu.stat" for group in groups if group.name.startswith("sandbox-")]
    return {file: int(re.findall(r"nr_throttled (\d+)", file.read_text())[0]) for file in files if file.exists()}


def test_cpu_time_is_shared_by_all_of_a_sandboxs_processes(start_server):
    server = start_server("--cpus", 0.2, "--pool-size", 0)
    sandbox = server.create_sandbox()
    [busy] = throttled_periods(server)
    server.create_sandbox()
    [idle] = throttled_periods(server).keys() - {busy}
    burn = """
        import time
        for _ in range(2):
            if os.fork() == 0:
                while time.process_time() < 0.4: pass
                os._exit(0)
        statuses = [os.wait()[1] for _ in range(2)]
    """

    before = throttled_periods(server)

    def was_throttled():
        assert value_of(sandbox, "statuses", burn) == [0, 0]
        return throttled_periods(server)[busy] > before[busy] + 10

    wait_until(was_throttled, "the busy sandbox is throttled")

    # The twin may still have been finishing its start.
    assert throttled_periods(server)[idle] <= before[idle] + 3


def test_the_server_ends_a_cell_that_runs_too_long(start_server):
    sandbox = start_server("--max-cell-seconds", 3).create_sandbox()
    run(sandbox, "import time; kept = 7; time.sleep(0.2)")

    error = sandbox.run_code("time.sleep(600)").error

    assert (error.name, "3 s" in error.value, "time.sleep(600)" in error.traceback) == ("CellTimeout", True, True)
    assert sandbox.run_code("kept").text == "7"
    assert sandbox.run_code("sum(range(10**13))").error.name == "CellTimeout"
    assert sandbox.run_code("1").text == "1"


def test_no_extension_passes_the_ceiling_on_lifetime(start_server):
    server = start_server("--max-lifetime-seconds", 4)
    server.control.post("/v2/sandboxes", json={"timeout": 5}).assert_error(400, "--max-lifetime-seconds")
    sandbox = server.create_sandbox(timeout=4)
    assert sandbox.is_running()

    extend = f"/sandboxes/{sandbox.sandbox_id}/timeout"
    wait_until(lambda: server.control.post(extend, json={"timeout": 4}).status == 404, "the sandbox has ended")
    (ended,) = server.control.get("/hutch/v1/ended-sandboxes").json()
    assert ended["reason"] == "it ran for as long as the server allows (--max-lifetime-seconds)"


@ways("own")
def test_a_full_server_asks_callers_to_retry(bounded):
    sandboxes = [bounded.create_sandbox() for _ in range(LIMITS["max-sandboxes"])]

    refused = bounded.control.post("/v2/sandboxes", json={})

    refused.assert_error(429, "--max-sandboxes")
    assert int(refused.headers["Retry-After"]) > 0
    sandboxes[0].kill()
    assert bounded.control.post("/v2/sandboxes", json={}).status == 201


def test_a_host_short_of_memory_asks_callers_to_retry(start_server):
    refused = start_server("--min-free-mb", 2**30).control.post("/v2/sandboxes", json={})

    refused.assert_error(429, "short of memory")
    assert int(refused.headers["Retry-After"]) > 0


HOGS = f"""
import contextlib, os, time
deadline = time.monotonic() + {2 * PATIENCE_SECONDS}
def until_the_deadline(action):
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            action()
    os._exit(0)
def spawn():
    try:
        os.posix_spawn('/bin/sleep', ['sleep', '{2 * PATIENCE_SECONDS}'], {{}})
    except BlockingIOError:
        open('met-eagain', 'w').close()
with contextlib.suppress(OSError), open('fill', 'wb', buffering=0) as file:
    for _ in range({DISK_MB * 2}): file.write(bytes(2**20))
if os.fork() == 0:
    with open('/proc/self/comm', 'w') as name: name.write('spinner')
    until_the_deadline(lambda: None)
if os.fork() == 0:
    until_the_deadline(spawn)
until_the_deadline(lambda: print('flood' * 1000))
"""


def spinner_states(server):
    states = []
    for pid in descendants(server.process.pid):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if status_field(pid, "Name") == "spinner":
                states.append(status_field(pid, "State"))
    return states


@ways()
def test_a_neighbour_is_served_while_one_sandbox_spins_forks_floods_and_fills(bounded, confined):
    neighbour = bounded.create_sandbox()
    with contextlib.ExitStack() as streams:
        # Its output is never read to the end, and more requests queue behind it.
        next_event(streams.enter_context(bounded.interpreter(confined).execute(HOGS)), "stdout")
        for _ in range(10):
            streams.enter_context(bounded.interpreter(confined).execute("1"))
        wait_until(lambda: bounded.envd(confined).get("/files?path=met-eagain").status == 200, "the pids have run out")

        for round_number in range(10):
            assert bounded.anonymous.get("/health").status == 200
            neighbour.files.write("note", str(round_number))
            assert value_of(neighbour, "subprocess.getoutput('cat note')") == str(round_number)
        assert bounded.create_sandbox().run_code("1").text == "1"
        assert len(confined.files.read("fill", format="bytes", request_timeout=PATIENCE_SECONDS)) > (DISK_MB - 2) * MB
        assert spinner_states(bounded) == ["R"]
        assert confined.kill()


@needs_root
@pytest.mark.skipif(IS_CGROUP_V2, reason="only v1 refuses a quota above its parent's")
def test_a_server_with_less_cpu_than_it_offers_still_makes_sandboxes():
    with ordinary_account(subordinate_ids=True, cgroup=True) as account:
        [quota] = (file for cgroup in account.v1_cgroups for file in Path(cgroup).glob("cpu.cfs_quota_us"))
        quota.write_text("150000")
        options = ["--cpus", 2]
        with running_server(account.make_folder(), options, launcher=account.launcher, preload=False) as server:
            assert value_of(server.create_sandbox(), "6 * 7") == 42


@needs_root
@pytest.mark.skipif(IS_CGROUP_V2, reason="only v1 can turn the out-of-memory killer off")
def test_sandboxes_do_not_inherit_a_disabled_out_of_memory_killer():
    with ordinary_account(subordinate_ids=True, cgroup=True) as account:
        [control] = (file for cgroup in account.v1_cgroups for file in Path(cgroup).glob("memory.oom_control"))
        control.write_text("1")  # As `docker run --oom-kill-disable` does.
        with running_server(account.make_folder(), launcher=account.launcher, preload=False) as server:
            server.create_sandbox()
            settings = {file.read_text().split()[1] for file in control.parent.glob("*/sandbox-*/memory.oom_control")}
            assert settings == {"0"}


def test_more_than_one_cpu_gives_libraries_more_threads(start_server):
    sandbox = start_server("--cpus", 2, preload=True).create_sandbox()
    setup = "import numpy, threadpoolctl; product = numpy.ones((500, 500)) @ numpy.ones((500, 500))"

    threads, corner = value_of(sandbox, "threadpoolctl.threadpool_info()[0]['num_threads'], int(product[0, 0])", setup)

    assert (threads, corner) == (min(2, len(os.sched_getaffinity(0))), 500)


@ways()
def test_a_checkpoint_never_costs_a_cell_that_fits(confined):
    run(confined, f"import numpy as np; a = np.ones({MEMORY_MB * 5 // 8} * 2**17)")

    for _ in range(5):
        run(confined, "a += 1")
    run(confined, "del a")
    run(confined, f"a = np.full({MEMORY_MB * 5 // 8} * 2**17, 7.0)")

    assert_names_the_memory_limit(confined.run_code("a += 1; b = a.copy()").error)
    assert value_of(confined, "float(a[-1]), 'b' in globals()") == (7.0, False)


THREAD_HOG = """
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static void *hog(void *unused) { sleep(1); memset(malloc(SIZE), 1, SIZE); sleep(600); return unused; }
int main(void) { pthread_t thread; pthread_create(&thread, NULL, hog, NULL); pthread_exit(NULL); }
"""


@ways("own", "weak")
def test_a_process_whose_main_thread_has_exited_is_still_the_one_killed(confined):
    confined.files.write("hog.c", THREAD_HOG)
    run(
        confined,
        f"import os; pid = os.getpid(); assert os.system('cc -pthread -DSIZE={(MEMORY_MB + 50) * MB} hog.c') == 0",
    )

    assert_names_the_memory_limit(confined.run_code("os.system('exec ./a.out')").error)

    assert confined.run_code("pid == os.getpid()").text == "True"


@ways("own")
def test_standbys_of_a_context_and_its_fork_cost_neither(bounded, confined):
    run(confined, f"import numpy as np, os, time; a = np.ones({MEMORY_MB * 3 // 8} * 2**17)")
    branch, client = fork_context(bounded, confined), bounded.interpreter(confined)
    code = "a += 1; print()\nwhile not os.path.exists('go'): time.sleep(0.01)"

    with client.execute(code) as first, client.execute(code, context_id=branch.id) as second:
        for events in (first, second):
            next_event(events, "stdout")
        confined.files.write("go", "")

        assert [event for event in (*first, *second) if event["type"] == "error"] == []
    assert_names_the_memory_limit(confined.run_code("b = a.copy()").error)
