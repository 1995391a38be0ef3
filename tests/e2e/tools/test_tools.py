"""What docs/agents.md promises: first on the wire, then through the Python package."""

import functools
import json
import textwrap
import threading
from typing import Literal

import pytest

import hutch
from harness.client import next_event
from harness.packages import package_index, wheel
from harness.waiting import PATIENCE_SECONDS, wait_until
from hutch import SandboxTool, host_tool, sandbox_tool

pytestmark = pytest.mark.sanitized

ASK = [{"name": "ask"}]
RATE = 3
min = None  # Hides a built-in, for a test below.


@pytest.fixture
def box(server):
    with hutch.Sandbox.create(**server.sdk_options) as created:
        yield created


@pytest.fixture
def wire(server, box):
    return server.interpreter(box)


@pytest.fixture
def release():
    """Lets a blocked tool's thread end with the test."""
    event = threading.Event()
    yield event
    event.set()


def printed(box, code, *tools, **options):
    execution = box.run_code(textwrap.dedent(code), tools=tools, **options)
    assert execution.error is None, execution.error.traceback
    assert execution.logs.stderr == []
    return "".join(execution.logs.stdout).strip()


def failure(box, code, *tools, **options):
    error = box.run_code(textwrap.dedent(code), tools=tools, **options).error
    return f"{error.name}: {error.value}"


def answer(wire, call, **options):
    return wire.post(f"/hutch/v1/tool-calls/{call['id']}", **options)


def echo(value):
    return value


def test_a_call_goes_out_as_an_event_and_is_answered_once(wire):
    with wire.execute("print('before'); ask('é', [1], key=None)", tools=ASK) as events:
        assert next_event(events, "stdout")["text"] == "before\n"
        call = next(events)
        assert call == {
            "type": "tool_call",
            "id": call["id"],
            "name": "ask",
            "args": ["é", [1]],
            "kwargs": {"key": None},
        }
        assert answer(wire, call, body='{\n"value": {"é": 2}}'.encode()).json() == {}
        answer(wire, call, json={"value": 3}).assert_error(404, "no such tool call")
        assert next_event(events, "result")["json"] == {"é": 2}


def test_only_the_sandboxs_own_token_can_answer(server, wire, sandbox):
    with wire.execute("ask()", tools=ASK) as events:
        call = next_event(events, "tool_call")
        answer(wire.with_headers({"E2B-Traffic-Access-Token": None}), call, json={"value": 1}).assert_error(401)
        answer(server.interpreter(sandbox), call, json={"value": 2}).assert_error(404)
        answer(wire, call, body=b" " * (16 * 2**20 + 1)).assert_error(413)
        assert answer(wire, call, json={"value": 3}).status == 200
        assert next_event(events, "result")["text"] == "3"


def test_what_each_odd_answer_raises(wire):
    for body, name, value in [
        (b"{", "ValueError", "not JSON"),
        (b"", "ValueError", "not JSON"),
        (b"[1]", "ValueError", 'needs a "value"'),
        (b'{"error": {"name": "SystemExit", "message": "no"}}', "SystemExit", "no"),
        (b'{"error": {"name": "print", "base": "exec", "message": "no"}}', "print", "no"),
        (b'{"error": {"name": "UnicodeDecodeError", "message": "no"}}', "UnicodeDecodeError", "no"),
    ]:
        code = "try: ask()\nexcept Exception as error: print(type(error).__name__, error)"
        with wire.execute(code, tools=ASK) as events:
            answer(wire, next_event(events, "tool_call"), body=body)
            text = next_event(events, "stdout")["text"]
            assert text.startswith(name)
            assert value in text


def test_an_answer_that_is_cut_off_makes_the_call_raise(wire):
    with wire.execute("ask()", tools=ASK) as events:
        call = next_event(events, "tool_call")
        with wire.begin("POST", f"/hutch/v1/tool-calls/{call['id']}", "Content-Length: 9000000") as connection:
            connection.sendall(b" " * 8_000_000)
        assert next_event(events, "error")["value"] == "ask(): the client's answer was cut off"


def test_malformed_declarations_are_refused(wire):
    for tools, naming in [
        ({}, "array"),
        ([{"name": f"t{n}"} for n in range(129)], "128"),
        (["ask"], "tools[0]: name"),
        ([{"name": 'a"b'}], "identifier"),
        ([{"name": "1a"}], "identifier"),
        ([{"name": "a" * 65}], "identifier"),
        (ASK * 2, "tools[1]: ask is declared twice"),
        ([{"name": "a", "timeout": "1"}], "timeout"),
        ([{"name": "a", "source": 1}], "source"),
        ([{"name": "a", "description": "x" * 2**20}], "1 MiB"),
        ([{"name": "a", "requirements": ["x"]}], "with source"),
        ([{"name": "a", "source": "", "requirements": "x"}], "array"),
        ([{"name": "a", "source": "", "requirements": ["x", " --help"]}], "requirements[1]"),
    ]:
        wire.post("/execute", json={"code": "", "tools": tools}).assert_error(400, naming)
    wire.post("/execute", json={"code": "", "language": "bash", "tools": ASK}).assert_error(400, "Python")
    for tool in [{"name": "class"}, {"name": "a", "signature": "a, b"}, {"name": "a", "source": "b = 1"}]:
        with wire.execute("", tools=[tool]) as events:
            assert next_event(events, "error")["name"] == "ToolSetupError"


def test_init_passes_only_well_formed_calls_of_declared_host_tools(wire):
    frames = [
        '{"name":"other","args":[],"kwargs":{}}',
        '{"name":"local","args":[],"kwargs":{}}',
        '{"name":"ask","args":[],\n"kwargs":{}}',
        '{"name":"ask","args":{},"kwargs":{}}',
        '{"name":"ask","args":[],"kwargs":{},"type":"stdout"}',
        '{"name":"ask","args":[]}',
    ]
    code = f"""
import json, os, socket, struct
def send(text, size):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect('\\0' + os.environ['HUTCH_TOOLS_SOCKET'])
        connection.sendall(struct.pack('II', 1, size) + text.encode())
        reply = connection.makefile('rb').read()
    return reply and json.loads(reply[8:])['error']['name'] or 'closed'
[send(text, len(text)) for text in {frames}] + [send('', 2**22 + 1)]"""
    tools = [*ASK, {"name": "local", "source": "def local(): pass"}]
    events = wire.post("/execute", json={"code": code, "tools": tools}).events()
    assert [event["type"] for event in events] == ["number_of_executions", "result", "end_of_execution"]
    assert events[1]["json"] == ["PermissionError"] * 2 + ["ValueError"] * 4 + ["closed"]


def test_sixteen_calls_are_out_at_once_and_the_rest_wait(box, wire):
    code = """
import asyncio, os
calls = [asyncio.create_task(ask.aio(n)) for n in range(40)]
while not os.path.exists('go'):
    await asyncio.sleep(0.01)
print('the loop runs')
await asyncio.gather(*calls)"""
    with wire.execute(code, tools=ASK) as events:
        waiting = [next_event(events, "tool_call") for _ in range(16)]
        box.files.write("go", "")
        assert next(event for event in events if event["type"] != "keepalive")["text"] == "the loop runs\n"
        for _ in range(40):
            call = waiting.pop() if waiting else next_event(events, "tool_call")
            assert answer(wire, call, json={"value": call["args"][0]}).status == 200
        assert next_event(events, "result")["json"] == list(range(40))


def test_the_kept_connection_waits_for_its_turn_too(box, wire):
    code = """
import asyncio, os, threading
ask('first')
calls = [asyncio.create_task(ask.aio(n)) for n in range(16)]
while not os.path.exists('go'):
    await asyncio.sleep(0.01)
threading.Timer(0.05, print, ['it waits']).start()
ask('last')"""
    with wire.execute(code, tools=ASK) as events:
        answer(wire, next_event(events, "tool_call"), json={"value": 0})
        waiting = [next_event(events, "tool_call") for _ in range(16)]
        box.files.write("go", "")
        assert next(event for event in events if event["type"] != "keepalive")["text"].startswith("it waits")
        answer(wire, waiting[0], json={"value": 0})
        assert next_event(events, "tool_call")["args"] == ["last"]


def test_the_kept_connection_is_not_shared_with_a_fork_or_left_for_the_next_cell(box):
    code = """
        import os
        def descriptors(): return len(os.listdir('/proc/self/fd'))
        before = descriptors()
        echo(0), echo(1)
        if (child := os.fork()) == 0:
            os._exit(descriptors() - before + sum(echo(-n) != -n for n in range(50)))
        print(descriptors() - before, sum(echo(n) != n for n in range(50)), os.waitpid(child, 0)[1])
    """
    assert printed(box, code, echo) == "1 0 0"
    assert printed(box, "print(descriptors() - before)") == "0"


def test_a_call_that_a_signal_ends_leaves_its_answer_to_no_other(wire):
    code = """
import signal
signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
ask('first')
try:
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    ask('given up')
except ZeroDivisionError:
    value = ask('last')
value"""
    with wire.execute(code, tools=ASK) as events:
        answer(wire, next_event(events, "tool_call"), json={"value": 0})
        calls = [next_event(events, "tool_call")]
        while calls[-1]["args"] != ["last"]:
            calls.append(next_event(events, "tool_call"))
        for call in calls:
            answer(wire, call, json={"value": call["args"][0]})
        assert next_event(events, "result")["text"] == "last"


CALL_ON_A_THREAD = """
import threading
def call():
    try:
        ask()
    except Exception as error:
        open('outcome', 'w').write(repr(error))
thread = threading.Thread(target=call)
"""


def outcome(box):
    wait_until(lambda: box.files.exists("outcome") and box.files.read("outcome"), "the call has raised")
    return box.files.read("outcome")


def test_a_client_that_leaves_makes_the_call_raise(box, wire):
    with wire.execute(CALL_ON_A_THREAD + "thread.start(); thread.join()", tools=ASK) as events:
        next_event(events, "tool_call")
    assert outcome(box) == "ConnectionError('ask(): the client has gone')"


def test_a_call_that_outlasts_its_cell_raises(box, wire):
    code = CALL_ON_A_THREAD + "thread.start()\nimport os, time\nwhile not os.path.exists('go'): time.sleep(0.01)"
    with wire.execute(code, tools=ASK) as events:
        call = next_event(events, "tool_call")
        box.files.write("go", "")
        next_event(events, "end_of_execution")
    assert outcome(box) == "ConnectionError('ask(): the cell has ended')"
    answer(wire, call, json={"value": 1}).assert_error(404)


def test_a_call_after_its_cell_raises(box):
    wait = "import os, time\ndef later():\n    while not os.path.exists('go'): time.sleep(0.01)\n    call()\n"
    printed(box, CALL_ON_A_THREAD + wait + "threading.Thread(target=later).start()", host_tool(echo, name="ask"))
    box.files.write("go", "")
    assert outcome(box) == "ConnectionError('ask(): the cell has ended')"
    assert failure(box, "ask(1)") == "PermissionError: ask(): the running cell did not declare this tool"


def test_waits_end_and_keep_the_variables(box, wire, release):
    wait = host_tool(lambda _=None: release.wait(PATIENCE_SECONDS), name="wait")
    assert (
        failure(box, "wait()", host_tool(wait, timeout=0.1))
        == "TimeoutError: wait(): the client did not answer in 0.1 s"
    )
    in_pool = "import concurrent.futures as c\nwith c.ThreadPoolExecutor(20) as pool: list(pool.map(wait, range(20)))"
    for number, code in enumerate(["wait()", "await wait.aio()", in_pool]):
        assert failure(box, f"kept = {number}\n{code}", wait, cell_timeout=0.2).startswith("CellTimeout")
        assert printed(box, "print(echo(kept))", echo) == str(number)
    with wire.execute("ask()", tools=ASK) as events:
        next_event(events, "tool_call")
        assert box.interrupt_code_context()
        assert next_event(events, "error")["name"] == "KeyboardInterrupt"


def test_a_restart_or_a_kill_ends_a_waiting_call(box, wire):
    with wire.execute("ask()", tools=ASK) as events:
        call = next_event(events, "tool_call")
        box.restart_code_context("python")
        assert next_event(events, "error")["name"] == "ContextRestarting"
    answer(wire, call, json={"value": 1}).assert_error(404)
    with pytest.raises(Exception, match="killed"):
        box.run_code("end()", tools=[host_tool(lambda: box.kill(), name="end")])


def test_a_pause_ends_a_waiting_call(box, wire):
    with wire.execute(CALL_ON_A_THREAD + "thread.start(); thread.join()", tools=ASK) as events:
        next_event(events, "tool_call")
        box.pause()
    box.connect()
    assert outcome(box).startswith("ConnectionError")
    assert "its caller had gone" in "".join(box.run_code("").logs.stderr)
    assert printed(box, "print(echo(1))", echo) == "1"


def test_nothing_is_set_up_until_a_cell_has_tools(box):
    code = "import os; print('hutch-tools' in open('/proc/net/unix').read(), 'HUTCH_TOOLS_SOCKET' in os.environ)"
    assert printed(box, code) == "False False"
    assert printed(box, code, echo) == "True True"


def test_only_json_crosses(box):
    code = "import numpy as np; print(echo({'a': (1, 2.5, None, True, '\\0é😀'), 'b': np.arange(2), 'c': np.int8(3)}))"
    assert printed(box, code, echo) == "{'a': [1, 2.5, None, True, '\\x00é😀'], 'b': [0, 1], 'c': 3}"
    for argument in ["{1}", "object()", "iter([])"]:
        assert failure(box, f"echo({argument})", echo).startswith("TypeError: echo() takes only JSON")
    for argument in ["{1: 'a', '1': 'b'}", "(loop := [], loop.append(loop))"]:
        assert failure(box, f"echo({argument})", echo).startswith("ValueError: echo() takes only JSON")
    assert failure(box, "odd()", host_tool(lambda: {1}, name="odd")).startswith("TypeError: odd() must return a JSON")
    assert "the same as text" in failure(box, "odd()", host_tool(lambda: [{1: "a", "1": "b"}], name="odd"))


def test_sizes_are_bounded_but_not_by_the_output_limit(box):
    make = host_tool(lambda size: "x" * size, name="make")
    size = host_tool(lambda text: len(text), name="size")
    rounds = box.get_policy()["limits"]["maxOutputMB"] // 4 + 2
    code = f"print({{size('x' * 4_000_000) for _ in range({rounds})}}, len(make(16_000_000)))"
    assert printed(box, code, make, size) == "{4000000} 16000000"
    assert "4 MiB" in failure(box, "size('x' * 2**22)", size)
    assert "16 MiB" in failure(box, "make(2**24)", make)


def test_exceptions_cross_without_their_traceback(box):
    class QuotaError(LookupError):
        pass

    def fetch(kind):
        token = "hidden-" + "token"
        raise {"key": KeyError("page"), "own": QuotaError("used up"), "stop": StopIteration()}[kind] from OSError(token)

    code = """
        for kind, expected in ('key', KeyError), ('own', LookupError):
            try:
                fetch(kind)
            except expected as error:
                print(repr(error))
    """
    assert printed(box, code, fetch) == "KeyError('page')\nQuotaError('used up')"
    error = box.run_code("list(map(fetch, ['stop']))", tools=[fetch]).error
    assert error.name == "StopIteration"
    error = box.run_code("fetch('own')", tools=[fetch]).error
    assert error.traceback.endswith("\nQuotaError: used up\n")
    assert error.traceback.count("File") == 1
    assert "hidden" not in error.traceback


def test_the_client_checks_arguments(box):
    calls = []

    def search(query: str, ids: "list[int] | None" = None, *, order: Literal["up", "down"] = "up", token=""):
        calls.append((query, ids, order, token))

    tool = functools.partial(search, token="secret")
    for call in ["", "1", "'q', [True]", "'q', order='any'", "'q', [], 'up'", "'q', token='mine'", "'q', more=1"]:
        assert failure(box, f"search({call})", tool).startswith("TypeError: search(): ")
    printed(box, "search('q', [1], order='down')", tool)
    assert calls == [("q", [1], "down", "secret")]

    def page(limit: int = None):  # noqa: RUF013
        return limit

    assert printed(box, "print(page(None))", page) == "None"


def test_help_shows_the_signature_but_no_text_default(box):
    def lookup(key: str, /, limit: int = 10, *rest: float, token="secret", **more) -> dict[str, int]:
        """Find a key.

        Slowly."""

    text = printed(box, "help(lookup)", lookup)
    assert "lookup(key: str, /, limit: int = 10, *rest: float, token=..., **more) -> dict[str, int]" in text
    assert "Find a key." in text
    assert "Slowly." in text


def test_threads_call_at_once(box):
    barrier = threading.Barrier(16, timeout=PATIENCE_SECONDS)
    meet = host_tool(lambda number: [barrier.wait(), number][1], name="meet")
    code = "import concurrent.futures as c\nwith c.ThreadPoolExecutor(32) as p: print(list(p.map(meet, range(64))))"
    assert json.loads(printed(box, code, meet)) == list(range(64))


def test_more_tasks_than_descriptors_can_call(box):
    code = """
        import asyncio, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        print(sum(await asyncio.gather(*map(echo.aio, range(200)))))
    """
    assert printed(box, code, echo) == str(sum(range(200)))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_can_call(box, method):
    class OwnError(ValueError):
        pass

    def half(number):
        if number % 2:
            raise OwnError("odd")
        return number // 2

    @sandbox_tool
    def quarter(number):
        return half(half(number))

    code = f"""
        import multiprocessing
        with multiprocessing.get_context({method!r}).Pool(1) as pool:
            print(pool.map(half, [2, 4]), pool.map(quarter, [8]))
            try:
                pool.apply(half, [1])
            except ValueError as error:
                print(error)
    """
    assert printed(box, code, half, quarter) == "[1, 2] [2]\nOwnError: odd"


@sandbox_tool
def double(number):
    return 2 * number


def test_tools_survive_a_recovery(box):
    printed(box, "alias = echo; echo(1)", echo, double)
    crash = failure(box, "echo(2); import os; os._exit(1)", echo)
    assert crash == failure(box, "import os; os._exit(1)")
    assert "Disconnected" not in crash
    assert printed(box, "print(alias(double(2)))", echo) == "4"


def test_a_forked_context_cannot_call_the_originals_tools(box, wire):
    printed(box, "alias = ask", host_tool(echo, name="ask"), double)
    branch = box.fork_code_context()
    with wire.execute("ask('original')", tools=ASK) as events:
        next_event(events, "tool_call")
        assert failure(box, "ask(1)", context=branch).startswith("PermissionError")
        assert printed(box, "print(alias(double(2)))", host_tool(echo, name="ask"), context=branch) == "4"


def test_tools_survive_a_fork_of_the_sandbox(box):
    @sandbox_tool
    def twice(value):
        return [echo(value), double(value)]

    printed(box, "alias = echo", echo, double, twice)
    (copy,) = box.fork()
    with copy:
        assert printed(copy, "print(double(2))") == "4"
        assert failure(copy, "alias(1)").startswith("PermissionError")
        assert printed(copy, "print(alias(1), await alias.aio(2), twice(3))", echo) == "1 2 [3, 6]"
        assert "echo(value)" in printed(copy, "help(alias)")


def test_a_sandbox_tool_runs_inside_and_apart_from_the_variables(box):
    @sandbox_tool
    def where(frame: "Unknown", depth: threading.Thread = 0):  # noqa: F821
        """Says where."""
        import os

        text = """a
        b"""
        return (os.getcwd(), frame.shape, len(text)) if depth else where(frame, 1 // len(frame))

    code = "import pandas as pd; len = None; print(where(pd.DataFrame({'a': [1]})), where.__doc__)"
    assert printed(box, code, where) == "('/home/user', (1, 1), 11) Says where."
    assert "1 // len(frame)" in box.run_code("where([])").error.traceback


def test_a_sandbox_tool_that_needs_its_surroundings_is_refused(box):
    id = 7

    @sandbox_tool
    def uses_globals(rows):
        return [json.dumps(row * RATE) for row in rows]

    @sandbox_tool
    def uses_default(rate=RATE):
        pass

    @sandbox_tool
    def uses_closure():
        return id

    @sandbox_tool
    def uses_hidden_built_in():
        return min

    assert failure(box, "ran = True", uses_globals).startswith("ToolSetupError: uses_globals uses RATE, json, which")
    assert failure(box, "ran = True", uses_default).startswith("ToolSetupError: uses_default uses RATE, which")
    assert "does not compile" in failure(box, "ran = True", SandboxTool("broken", "def broken(:"))
    for tool, name in (uses_closure, "id"), (uses_hidden_built_in, "min"):
        with pytest.raises(ValueError, match=f"uses {name} from the code around it"):
            box.run_code("ran = True", tools=[tool])
    with pytest.raises(ValueError, match="decorators"):
        sandbox_tool(functools.cache(echo))
    execution = box.run_code("'ran' in dir()")
    assert (execution.text, execution.execution_count) == ("False", 4)


def test_requirements_are_installed_by_pip_as_text(start_server, tmp_path):
    with package_index(tmp_path, [wheel("tiny", "1"), wheel("tiny", "2")], None) as index:
        server = start_server("--service", f"index.test:80={index.address}")
        envs = {"PIP_INDEX_URL": "http://index.test/simple", "PIP_TRUSTED_HOST": "index.test"}
        with hutch.Sandbox.create(envs=envs, **server.sdk_options) as box:

            @sandbox_tool(requirements=["tiny<2; python_version >= '3'"])
            def version():
                import urllib.request

                import tiny

                return tiny.__version__, urllib.request.urlopen("http://index.test/").status

            box.files.write("pip.py", "raise SystemExit('not pip')")
            assert printed(box, "print(version())", version) == "('1', 200)"
            assert printed(box, "print(version())", version, envs={"PIP_RETRIES": "a second pip would fail"})

            error = failure(box, "", SandboxTool("a", "def a(): pass", ["absent"]))
            assert error.startswith("ToolSetupError: pip could not install absent for a:")
            assert "No matching distribution" in error
            assert "Invalid requirement" in failure(box, "", SandboxTool("a", "def a(): pass", ["tiny $(touch x)"]))
            assert not box.files.exists("x")
