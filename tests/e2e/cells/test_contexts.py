"""Contexts: their life, their independence, bash, forks, and what the server adds to a cell."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import NotFoundException, SandboxException, TimeoutException

from harness.cells import fork_context, run
from harness.client import next_event, read_reply
from harness.waiting import wait_until

WAIT_FOR_GO = "import os, time\nprint('waiting')\nwhile not os.path.exists('/tmp/go'): time.sleep(0.01)\n"


def stdout_of(execution):
    assert execution.error is None, execution.error.traceback
    return "".join(execution.logs.stdout)


def bash(sandbox, code, **options):
    return sandbox.run_code(code, language="bash", **options)


def test_create_list_restart_and_remove(create_sandbox):
    sandbox = create_sandbox(envs={"REGION": "north"})
    sandbox.files.write("work/note", "")
    context = sandbox.create_code_context(cwd="work")
    where = "import os; os.getcwd(), os.environ['REGION'], 'x' in globals()"
    run(sandbox, "x = 'default'")

    assert sandbox.run_code(where, context=context).text == "('/home/user/work', 'north', False)"
    assert [(c.id, c.language, c.cwd) for c in sandbox.list_code_contexts()] == [
        ("python", "python", "/home/user"),
        ("javascript", "javascript", "/home/user"),
        (context.id, "python", "/home/user/work"),
    ]

    sandbox.run_code("x = 1; os.chdir('/')", context=context)
    sandbox.restart_code_context(context)
    again = sandbox.run_code(where, context=context)
    assert (again.text, again.execution_count) == ("('/home/user/work', 'north', False)", 1)

    sandbox.remove_code_context(context)
    with pytest.raises(NotFoundException, match=context.id):
        sandbox.run_code("1", context=context)
    assert sandbox.run_code("x").text == "default"
    processes = "import os; sum(name.isdigit() for name in os.listdir('/proc'))"
    wait_until(lambda: sandbox.run_code(processes).text == "3", "only init, one kernel and its standby are left")


def test_the_default_context_comes_back_after_removal(sandbox):
    run(sandbox, "x = 1")

    sandbox.remove_code_context("python")

    assert [context.id for context in sandbox.list_code_contexts()] == ["javascript"]
    assert sandbox.run_code("'x' in globals()").text == "False"


def test_bad_requests_name_their_cause(server, sandbox):
    client = server.interpreter(sandbox)

    with pytest.raises(SandboxException, match="python, bash, javascript and typescript"):
        sandbox.run_code("1", language="cobol")
    with pytest.raises(SandboxException, match="python, bash, javascript and typescript"):
        sandbox.create_code_context(language="r")
    client.post("/contexts", json={"cwd": "/missing"}).assert_error(400, "/missing")
    client.post("/contexts", json={"cwd": 1}).assert_error(400, "cwd")
    for route in ("/contexts/none/restart", "/hutch/v1/contexts/none/fork", "/hutch/v1/contexts/none/interrupt"):
        client.post(route).assert_error(404, "none")
    client.post("/execute", json={"code": "1", "context_id": "python", "language": "bash"}).assert_error(400, "both")
    shell = sandbox.create_code_context(language="bash")
    client.post(f"/hutch/v1/contexts/{shell.id}/fork").assert_error(400, "a bash context cannot be forked")
    for timeout in (0, "1", 10**9):
        client.post("/execute", json={"code": "1", "timeout": timeout}).assert_error(400, "timeout")
    for key, value, said in (
        ("hutch.recovery", "offf", "hutch.recovery: expected on or off, not 'offf'; the nearest is 'off'"),
        ("hutch.cell_timeout", "soon", "hutch.cell_timeout must be a number"),
        ("hutch.recover", "off", "not 'hutch.recover'; the nearest is 'hutch.recovery'"),
    ):
        server.control.post("/v2/sandboxes", json={"metadata": {key: value}}).assert_error(400, said)
    client.with_headers({"E2B-Traffic-Access-Token": None}).get("/contexts").assert_error(401)


def test_the_limit_on_contexts(server, sandbox):
    client = server.interpreter(sandbox)
    run(sandbox, "x = 1")
    # A restarted context has no interpreter until it is used, and neither have its forks.
    sandbox.restart_code_context("python")
    forks = [fork_context(server, sandbox) for _ in range(30)]

    client.post("/contexts", json={}).assert_error(429, "32 contexts")
    client.post("/hutch/v1/contexts/python/fork").assert_error(429, "32 contexts")
    client.post("/execute", json={"code": "true", "language": "bash"}).assert_error(429, "32 contexts")

    sandbox.remove_code_context(forks[0])
    assert stdout_of(bash(sandbox, "echo room")) == "room\n"
    assert sandbox.run_code("'x' in globals()", context=forks[-1]).text == "False"


def test_each_context_queues_its_own_cells(server, sandbox):
    client, other = server.interpreter(sandbox), sandbox.create_code_context()
    with client.execute(WAIT_FOR_GO + "order = ['first']") as first:
        next_event(first, "stdout")
        with client.execute("order + ['second']") as second:
            run_elsewhere = sandbox.run_code("open('/tmp/go', 'w').close(); 'free'", context=other)

            assert run_elsewhere.text == "free"
            assert next_event(second, "result")["text"] == "['first', 'second']"


@pytest.mark.parametrize(("action", "name"), [("restart", "ContextRestarting"), ("remove", "ExecutionAborted")])
def test_running_and_queued_cells_end_with_their_context(server, sandbox, action, name):
    client = server.interpreter(sandbox)
    with client.execute(WAIT_FOR_GO) as running, client.execute("1") as queued:
        next_event(running, "stdout")

        getattr(sandbox, f"{action}_code_context")("python")

        assert [next_event(events, "error")["name"] for events in (running, queued)] == [name, name]


def test_5000_calls_over_8_contexts_each_get_one_ending_after_their_output(server, create_sandbox):
    sandbox = create_sandbox(metadata={"hutch.recovery": "off"})
    client = server.interpreter(sandbox)

    def drive(context):
        for number in range(625):
            events = client.post("/execute", json={"code": f"print({number})", "context_id": context.id}).events()
            events = [event for event in events if event["type"] != "keepalive"]
            assert [event["type"] for event in events] == ["number_of_executions", "stdout", "end_of_execution"]
            assert (events[0]["execution_count"], events[1]["text"]) == (number + 1, f"{number}\n")

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(drive, [sandbox.create_code_context() for _ in range(8)]))


def test_a_cell_can_have_a_timeout_of_its_own_or_its_sandboxs(server, create_sandbox):
    sandbox = create_sandbox(metadata={"hutch.cell_timeout": "1.5"})
    client = server.interpreter(sandbox)
    client.post("/execute", json={"code": "import time; kept = 7; time.sleep(1.6)", "timeout": 60})

    with client.execute("time.sleep(600)", timeout=0.25) as events:
        own = next_event(events, "error")
    default = sandbox.run_code("time.sleep(600)").error

    assert (own["name"], "0.25 s" in own["value"]) == ("CellTimeout", True)
    assert (default.name, "1.5 s" in default.value) == ("CellTimeout", True)
    assert sandbox.run_code("kept").text == "7"


@pytest.mark.parametrize(
    ("code", "name"), [("while True: pass", "KeyboardInterrupt"), ("sum(range(10**13))", "KernelCrash")]
)
def test_a_route_interrupts_the_running_cell(server, sandbox, code, name):
    client = server.interpreter(sandbox)
    run(sandbox, "kept = 7")
    assert client.post("/hutch/v1/contexts/python/interrupt").json()["interrupted"] is False
    deaf = "import signal; signal.signal(2, signal.SIG_IGN)\n" if name == "KernelCrash" else ""

    with client.execute(f"{deaf}print('started')\n{code}") as events:
        next_event(events, "stdout")
        assert client.post("/hutch/v1/contexts/python/interrupt").json()["interrupted"] is True
        assert next_event(events, "error")["name"] == name

    assert sandbox.run_code("kept").text == "7"


def test_a_bash_cells_usage_is_the_shells(server, sandbox):
    def closing(code):
        return server.interpreter(sandbox).post("/execute", json={"code": code, "language": "bash"}).events()[-1]

    busy = closing("""
printf -v held %40000000s; unset held
python -c 'import time\nwhile time.process_time() < 0.4: pass'
""")
    quiet, last = closing("true"), closing("exit")
    assert busy["cpu_us"] >= 380_000
    assert max(quiet["cpu_us"], last["cpu_us"]) < busy["cpu_us"] / 2
    assert busy["peak_memory_bytes"] - quiet["peak_memory_bytes"] > 30_000_000


def test_the_closing_event_gives_usage_and_changed_files(server, sandbox):
    def closing(code):
        return server.interpreter(sandbox).post("/execute", json={"code": code}).events()[-1]

    sandbox.files.write_files([{"path": name, "data": "old"} for name in ("untouched", "changed")])

    busy = closing("""
import os, time
os.makedirs('out/.cache')
for name in ('changed', 'out/new', 'out/.cache/entry'): open(name, 'w').write('newer')
open('untouched').read()
held = b'x' * 200_000_000; del held
until = time.process_time() + 0.1
while time.process_time() < until: pass
time.sleep(0.2)
""")
    quiet = closing("1")

    assert (sorted(busy["files"]), busy["files_complete"]) == (["/home/user/changed", "/home/user/out/new"], True)
    assert (busy["cpu_us"] >= 100_000, busy["wall_us"] >= 300_000, quiet["files"]) == (True, True, [])
    assert quiet["cpu_us"] < busy["cpu_us"]
    assert busy["peak_memory_bytes"] - quiet["peak_memory_bytes"] > 150_000_000


def test_a_fork_has_the_variables_and_then_goes_its_own_way(server, sandbox):
    run(sandbox, "import random; random.seed(1); rows = [1]; numbers = iter(range(9)); next(numbers)")

    branch = fork_context(server, sandbox)

    step = "rows.append({}); rows, next(numbers), random.random()".format
    assert sandbox.run_code(step(2), context=branch).text == "([1, 2], 1, 0.13436424411240122)"
    assert sandbox.run_code(step(3)).text == "([1, 3], 1, 0.13436424411240122)"
    assert stdout_of(sandbox.run_code("print('own pipes')", context=branch)) == "own pipes\n"
    sandbox.remove_code_context("python")
    assert sandbox.run_code("rows", context=fork_context(server, sandbox, branch.id)).text == "[1, 2]"


def test_a_fork_waits_for_the_running_cell_and_works_without_recovery(server, create_sandbox):
    sandbox = create_sandbox(metadata={"hutch.recovery": "off"})
    with server.interpreter(sandbox).execute(WAIT_FOR_GO + "late = 1") as events, ThreadPoolExecutor(1) as threads:
        next_event(events, "stdout")
        branch = threads.submit(fork_context, server, sandbox)
        sandbox.files.write("/tmp/go", "")

        assert sandbox.run_code("late", context=branch.result()).text == "1"


def test_a_fork_that_waits_ends_with_its_context(server, sandbox):
    client = server.interpreter(sandbox)
    with client.execute(WAIT_FOR_GO) as events:
        next_event(events, "stdout")
        with client.begin("POST", "/hutch/v1/contexts/python/fork", "Content-Length: 0") as waiting:
            assert len(sandbox.list_code_contexts()) == 2
            sandbox.remove_code_context("python")

            read_reply(waiting).assert_error(404, "context")
    assert [context.id for context in sandbox.list_code_contexts()] == ["javascript"]


def test_bash_keeps_its_variables_functions_and_folder(create_sandbox):
    sandbox = create_sandbox(envs={"M": "sandbox's"})

    assert stdout_of(bash(sandbox, 'declare -i n=1; greet() { echo "hi $1"; }\r\ncd /tmp')) == ""
    assert stdout_of(bash(sandbox, 'n+=1; greet "$n"; pwd; cat; echo "$M"', envs={"M": "a 'b'\n$c"})) == (
        "hi 2\n/tmp\na 'b'\n$c\n"
    )
    assert stdout_of(bash(sandbox, "printenv M")) == "sandbox's\n"
    assert [context.language for context in sandbox.list_code_contexts()] == ["python", "javascript", "bash"]
    other = sandbox.create_code_context(language=" Bash ", cwd="/usr")
    assert stdout_of(sandbox.run_code('echo "[$n] $PWD"', context=other)) == "[] /usr\n"


def test_a_failing_bash_cell_is_an_error_and_the_shell_lives_on(sandbox):
    failed = bash(sandbox, "kept=7; echo out; echo err >&2; (exit 3)")

    assert (failed.logs.stdout, failed.logs.stderr, failed.error.value) == (["out\n"], ["err\n"], "exit status 3")
    for broken in ("if then", "echo 'open", "nosuchcommand", "cat <<END\nunfinished\nEND\nfalse"):
        assert bash(sandbox, broken).error.name == "ExitStatusError", broken
    bash(sandbox, "break")
    assert stdout_of(bash(sandbox, "echo $kept")) == "7\n"

    ended = bash(sandbox, "exit 4")
    assert (ended.error.value, "are lost" in "".join(ended.logs.stderr)) == ("exit status 4", True)
    assert stdout_of(bash(sandbox, 'echo "[$kept]"')) == "[]\n"


@pytest.mark.parametrize("code", ["sleep 600", "while :; do :; done", "nap() { sleep 600; }; while :; do nap; done"])
def test_an_interrupted_bash_cell_keeps_the_shell(sandbox, code):
    bash(sandbox, "kept=7")

    with pytest.raises(TimeoutException):
        bash(sandbox, f"{code}; kept=8", timeout=1)

    assert stdout_of(bash(sandbox, "echo $kept")) == "7\n"


def test_shell_options_and_descriptors_work_as_in_a_terminal(sandbox):
    bash(sandbox, "exec 9>/tmp/lock; flock -n 9; set -e; kept=7; (sleep 600; :) &")

    assert bash(sandbox, "[ -f /missing ] && echo found").error.value == "exit status 1"
    assert stdout_of(bash(sandbox, "flock -n /tmp/lock true || echo $kept held")) == "7 held\n"
    bash(sandbox, "set -x")
    assert "".join(bash(sandbox, "true").logs.stderr).lstrip("+") == " true\n"
    assert bash(sandbox, "exit 3").error.value == "exit status 3"


def test_a_fork_is_told_of_a_rollback_that_nobody_has_heard_of(server, sandbox):
    run(sandbox, "import signal, time; x = 1")
    with server.interpreter(sandbox).execute(
        "signal.signal(2, signal.SIG_IGN); x = 2; print(); time.sleep(600)"
    ) as events:
        next_event(events, "stdout")

    seen = sandbox.run_code("x", context=fork_context(server, sandbox))

    assert (seen.text, "were restored" in "".join(seen.logs.stderr)) == ("1", True)
