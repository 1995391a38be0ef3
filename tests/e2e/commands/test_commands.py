"""Commands, through both Python SDKs and on the wire."""

import asyncio
import base64
import hashlib
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b_code_interpreter import (
    AsyncSandbox,
    AuthenticationException,
    CommandExitException,
    InvalidArgumentException,
    NotFoundException,
    PtySize,
    RateLimitException,
    SandboxException,
    TimeoutException,
)

from harness.boundary import LIMITS, ways
from harness.cells import run, value_of
from harness.connect import STREAM_TYPE, envelope, read_envelopes
from harness.processes import status_field
from harness.restarts import log_of
from harness.waiting import PATIENCE_SECONDS, wait_until

pytestmark = [pytest.mark.sanitized, pytest.mark.quick]

MIB = 2**20
# Bounded, and well over the limit of the `confined` sandbox.
MEMORY_HOG = "python -c \"import time; keep = [(b'z' * 2**23, time.sleep(0.005)) for _ in range(64)]; time.sleep(30)\""


def output_of(sandbox, command, **options):
    return sandbox.commands.run(command, **options).stdout


def failure_of(action):
    with pytest.raises(CommandExitException) as caught:
        action()
    return caught.value


def count_processes(sandbox, name):
    """Zombies count too."""
    return output_of(sandbox, "cat /proc/[0-9]*/comm; true").split().count(name)


def open_start(envd, body, headers=None):
    return envd.open("POST", "/process.Process/Start", body=body, headers=STREAM_TYPE | (headers or {}))


def shell(text, **fields):
    return envelope({"process": {"cmd": "/bin/sh", "args": ["-c", text]}, **fields})


def test_output_and_status(sandbox):
    result = sandbox.commands.run("echo out; echo 語 >&2")
    assert (result.stdout, result.stderr, result.exit_code, result.error) == ("out\n", "語\n", 0, None)

    failed = failure_of(lambda: sandbox.commands.run("echo partial; exit 3"))
    assert (failed.stdout, failed.exit_code, failed.error) == ("partial\n", 3, "exit status 3")
    crashed = failure_of(lambda: sandbox.commands.run("kill -SEGV $$"))
    assert (crashed.exit_code, crashed.error) == (-1, "signal: segmentation fault")
    missing = failure_of(lambda: sandbox.commands.run("true", shell=["/no/such/shell", "-c"]))
    assert missing.exit_code == 127
    assert "/no/such/shell" in missing.stderr


def test_output_is_streamed_and_includes_that_of_late_children(sandbox):
    chunks = []

    def on_stdout(chunk):
        chunks.append(chunk)
        sandbox.files.write("seen", "")

    sandbox.commands.run("echo one; (until [ -e seen ]; do sleep 0.01; done; echo two) &", on_stdout=on_stdout)
    assert chunks == ["one\n", "two\n"]


def test_one_user_home_and_python_for_commands_cells_and_files(sandbox):
    assert output_of(sandbox, "mkdir w; echo command > w/a; whoami; pwd; echo ~") == "user\n/home/user\n/home/user\n"
    run(sandbox, "with open('w/a', 'a') as file: file.write('cell')")
    assert sandbox.files.read("w/a") == "command\ncell"
    assert output_of(sandbox, "echo $PATH").strip() == value_of(sandbox, "os.environ['PATH']")
    assert output_of(sandbox, "python -c 'import sys; print(sys.prefix)'").strip() == value_of(sandbox, "sys.prefix")
    assert output_of(sandbox, "pip --version").startswith("pip ")


def test_cwd(sandbox):
    sandbox.files.write("a b/file", "")
    assert output_of(sandbox, "pwd", cwd="/tmp") == "/tmp\n"
    assert output_of(sandbox, "pwd", cwd="a b") == output_of(sandbox, "pwd", cwd="~/a b") == "/home/user/a b\n"
    for cwd in ("/missing", "a b/file"):
        with pytest.raises(InvalidArgumentException, match=cwd):
            sandbox.commands.run("pwd", cwd=cwd)


def test_an_override_of_a_variable_lasts_one_command(create_sandbox):
    sandbox = create_sandbox(envs={"M": "a"})
    assert failure_of(lambda: sandbox.commands.run("echo $M; false", envs={"M": "b"})).stdout == "b\n"
    assert sandbox.run_code("1 / 0", envs={"M": "c"}).error
    assert output_of(sandbox, "echo $M $E2B_SANDBOX_ID") == f"a {sandbox.sandbox_id}\n"


@ways("own", "weak")
def test_a_command_has_the_boundary_of_a_cell_and_nothing_of_init(confined):
    facts = (
        "grep -E '^(Uid|Gid|Cap|NoNewPrivs|Seccomp|SigBlk)' /proc/self/status; readlink /proc/self/ns/*; "
        "cat /proc/self/limits /proc/self/cgroup /proc/self/oom_score_adj"
    )
    assert output_of(confined, facts) == value_of(confined, f"subprocess.check_output({facts!r}, shell=True).decode()")
    assert output_of(confined, "ls /proc/$$/fd; true").split() == ["0", "1", "2"]
    assert output_of(confined, "grep SigIgn /proc/self/status").split() == ["SigIgn:", "0" * 16]
    assert "Permission denied" in failure_of(lambda: confined.commands.run("cat /proc/1/environ")).stderr


def test_stdin(sandbox):
    assert output_of(sandbox, "cat") == ""
    data = random.Random(1).randbytes(3 * MIB)
    command = sandbox.commands.run("sha256sum", background=True, stdin=True)
    for piece in (data[:1], b"", data[1:3], data[3:]):
        command.send_stdin(piece)
    command.close_stdin()
    assert command.wait().stdout.split()[0] == hashlib.sha256(data).hexdigest()


def test_stdin_that_is_not_open(sandbox):
    without = sandbox.commands.run("sleep 400", background=True)
    closed = sandbox.commands.run("sleep 400", background=True, stdin=True)
    closed.close_stdin()
    closed.close_stdin()
    abandoned = sandbox.commands.run("head -c 1 >/dev/null; exec sleep 400 <&-", background=True, stdin=True)
    for command in (without, closed, abandoned):
        with pytest.raises(SandboxException, match="stdin is not open"):
            command.send_stdin(b"x" * MIB)


def test_input_that_waits_is_limited_and_arrives_before_a_close(sandbox):
    data = bytes(11 * MIB // 2)
    text = "head -c 1 >/dev/null; touch $$; until [ -e go ]; do sleep 0.05; done; wc -c"
    *deaf, third = [sandbox.commands.run(text, background=True, stdin=True, timeout=0) for _ in range(3)]
    with ThreadPoolExecutor(2) as pool:
        sends = [pool.submit(command.send_stdin, data) for command in deaf]
        wait_until(lambda: len(sandbox.files.list("~")) == 2, "both have begun to read")
        with pytest.raises(RateLimitException, match="16 MiB of input"):
            third.send_stdin(data)
        for command in deaf:
            command.close_stdin()
        sandbox.files.write("go", "")
    assert [send.exception() for send in sends] == [None, None]
    assert [int(command.wait().stdout) for command in deaf] == [len(data) - 1] * 2
    third.send_stdin(data)


def test_streamed_input_is_applied_piece_by_piece(sandbox):
    data = random.Random(2).randbytes(20 * MIB)
    command = sandbox.commands.run("read name; touch $name; sha256sum", background=True, stdin=True)

    def pieces():
        yield "語\n"
        wait_until(lambda: sandbox.files.exists("語"), "the first piece has arrived")
        yield from (data[at : at + 1] for at in range(1000))
        yield b""
        yield from (data[at : at + 4 * MIB] for at in range(1000, len(data), 4 * MIB))

    sandbox.commands.stream_input(command.pid, pieces())
    sandbox.commands.stream_input(command.pid, [])
    command.close_stdin()
    assert command.wait().stdout.split()[0] == hashlib.sha256(data).hexdigest()


def test_streamed_input_that_is_not_read(sandbox):
    deaf = sandbox.commands.run("until [ -e go ]; do sleep 0.01; done; wc -c", background=True, stdin=True)
    with pytest.raises(TimeoutException):
        sandbox.commands.stream_input(deaf.pid, [bytes(MIB)] * 3, timeout=0.5)
    deaf.close_stdin()
    with pytest.raises(SandboxException, match="stdin is not open"):
        sandbox.commands.stream_input(deaf.pid, ["x"])
    assert deaf.kill()


def test_a_malformed_input_stream_stops_at_its_fault(server, sandbox):
    cat = sandbox.commands.run("cat", background=True, stdin=True)
    start = envelope({"start": {"process": {"pid": cat.pid}}})
    data = envelope({"data": {"input": {"stdin": base64.b64encode(b"x").decode()}}})

    def send(body):
        envd = server.envd(sandbox)
        with envd.open("POST", "/process.Process/StreamInput", body=body, headers=STREAM_TYPE) as response:
            return list(read_envelopes(response))

    assert send(iter(bytes([byte]) for byte in start + envelope({"keepalive": {}}) + data)) == [(0, {}), (2, {})]
    for body in (data, start + data[:-1], start + envelope({}) + data, start + bytes(5) + data, b"\0\xff\0\0\0"):
        [(flags, end)] = send(body)
        assert (flags, end["error"]["code"]) == (2, "invalid_argument"), body
    cat.close_stdin()
    assert cat.wait().stdout == "x"


def test_list_disconnect_and_connect(sandbox):
    text = "head -c 9000000 /dev/zero; touch done; read line; echo $line; exit 4"
    started = sandbox.commands.run(text, background=True, stdin=True, envs={"A": "é"}, cwd="/tmp")
    started.disconnect()
    [listed] = sandbox.commands.list()
    assert (listed.pid, listed.cmd, listed.args) == (started.pid, "/bin/bash", ["-l", "-c", text])
    assert (listed.envs, listed.cwd) == ({"A": "é"}, "/tmp")

    sandbox.commands.run("until [ -e /tmp/done ]; do sleep 0.01; done")
    listeners = [sandbox.commands.connect(started.pid) for _ in range(2)]
    sandbox.commands.send_stdin(started.pid, "hello\n")
    for listener in listeners:
        assert failure_of(listener.wait).stdout.lstrip("\0") == "hello\n"
    assert sandbox.commands.list() == []
    assert failure_of(sandbox.commands.connect(started.pid).wait).exit_code == 4


@pytest.mark.parametrize(
    "text",
    ["sleep 400 & sleep 400 & wait", "setsid sleep 400 & timeout 400 sleep 400", "set -m; sleep 400 & sleep 400 &"],
)
def test_kill_ends_and_reaps_the_whole_tree_and_no_other(sandbox, text):
    bystander = sandbox.commands.run("cat", background=True, stdin=True)
    command = sandbox.commands.run(text, background=True)
    wait_until(lambda: count_processes(sandbox, "sleep") == 2, "both children run")
    assert command.kill()
    assert not command.kill()
    assert [listed.pid for listed in sandbox.commands.list()] == [bystander.pid]
    killed = failure_of(command.wait)
    assert (killed.exit_code, killed.error) == (-1, "signal: killed")
    wait_until(lambda: count_processes(sandbox, "sleep") == 0, "the children are reaped")
    bystander.close_stdin()
    assert bystander.wait().exit_code == 0


def test_a_daemon_that_holds_the_pipes_does_not_outlast_a_kill(sandbox):
    command = sandbox.commands.run("setsid --fork sleep 400; exec tail -f /dev/null", background=True)
    wait_until(lambda: count_processes(sandbox, "sleep") == count_processes(sandbox, "tail") == 1, "both run")
    command.kill()
    assert failure_of(command.wait).exit_code == -1


def test_the_timeout_is_the_lifetime_of_the_command_but_not_on_connect(sandbox):
    with pytest.raises(TimeoutException):
        sandbox.commands.run("sleep 400 & sleep 400", timeout=0.3)
    wait_until(lambda: count_processes(sandbox, "sleep") == 0, "the tree has gone")

    lasting = sandbox.commands.run("sleep 400", background=True, timeout=0)
    with pytest.raises(TimeoutException):
        sandbox.commands.connect(lasting.pid, timeout=0.3).wait()
    assert lasting.kill()


def test_a_terminal(sandbox):
    terminal = sandbox.pty.create(PtySize(rows=24, cols=80), cwd="/tmp", envs={"A": "b"})
    screen = bytearray()
    chunks = iter(terminal)

    def enter(keys, until):
        sandbox.pty.send_stdin(terminal.pid, keys)
        while until not in screen:
            screen.extend(next(chunks)[2])

    enter(b"echo $A $PWD $(stty size)\n", until=b"b /tmp 24 80\r\n")
    sandbox.pty.resize(terminal.pid, PtySize(rows=30, cols=100))
    enter(b"stty size; sleep 400\n", until=b"30 100\r\n")
    wait_until(lambda: count_processes(sandbox, "sleep") == 1, "the job runs")
    enter(b"\x03", until=b"^C")
    sandbox.pty.send_stdin(terminal.pid, b"exit\n")
    assert failure_of(terminal.wait).exit_code == 128 + signal.SIGINT


def test_a_terminal_outlives_its_first_listener(sandbox):
    first = sandbox.pty.create(PtySize(rows=24, cols=80))
    first.disconnect()
    screen = bytearray()

    second = sandbox.pty.connect(first.pid)
    sandbox.pty.stream_input(first.pid, ["echo $TERM $((6", b" * 7)); exit\n"])

    assert second.wait(on_pty=screen.extend).exit_code == 0
    assert b"xterm-256color 42\r\n" in screen
    assert not sandbox.pty.kill(first.pid)
    for action in (sandbox.pty.send_stdin, lambda pid, _: sandbox.pty.resize(pid, PtySize(rows=1, cols=1))):
        with pytest.raises(NotFoundException):
            action(first.pid, b"x")


def test_killing_a_terminal_ends_its_jobs(sandbox):
    terminal = sandbox.pty.create(PtySize(rows=24, cols=80))
    sandbox.pty.send_stdin(terminal.pid, b"nohup sleep 400 &\n")
    wait_until(lambda: count_processes(sandbox, "sleep") == 1, "the job runs")
    with pytest.raises(InvalidArgumentException, match="Ctrl-D"):
        sandbox.commands.close_stdin(terminal.pid)
    assert sandbox.pty.kill(terminal.pid)
    assert failure_of(terminal.wait).exit_code == -1
    wait_until(lambda: count_processes(sandbox, "sleep") == 0, "the job is reaped")


def test_a_sandbox_that_ends_in_mid_stream(sandbox):
    command = sandbox.commands.run("sleep 400", background=True)
    sandbox.kill()
    with pytest.raises(TimeoutException, match="killed or reached its end of life"):
        command.wait()
    for action in (sandbox.commands.list, lambda: sandbox.commands.run("true")):
        with pytest.raises(TimeoutException, match="was not found"):
            action()


def test_errors_have_the_types_that_callers_catch(sandbox):
    commands = sandbox.commands
    assert not commands.kill(1)
    for action in (commands.connect, commands.close_stdin, lambda pid: commands.send_stdin(pid, "x")):
        with pytest.raises(NotFoundException, match="99999"):
            action(99999)
    with pytest.raises(AuthenticationException, match="stranger"):
        commands.run("true", user="stranger")
    for text, envs in (("a\0b", {}), ("#" * 200_000, {}), ("true", {"A=B": "c"})):
        with pytest.raises(InvalidArgumentException):
            commands.run(text, envs=envs)
    with pytest.raises(NotFoundException, match="99999"):
        commands.stream_input(99999, ["x"])
    assert output_of(sandbox, "whoami", user="user") == "user\n"


@pytest.mark.one_server
def test_a_slow_reader_stalls_only_its_own_command(server, sandbox):
    before = status_field(server.pid, "VmRSS")
    command = sandbox.commands.run(f"head -c {64 * MIB} /dev/zero", background=True, retain_output=False)

    def has_stalled():
        first, second = output_of(
            sandbox, f"for _ in 1 2; do grep wchar /proc/{command.pid}/io; sleep 0.1; done"
        ).split()[1::2]
        return first == second != "0"

    wait_until(has_stalled, "the command waits for its reader")
    assert (int(status_field(server.pid, "VmRSS")) - int(before)) * 1024 < 32 * MIB
    assert value_of(sandbox, "1 + 1") == 2
    assert sum(len(stdout) for stdout, _, _ in command) == 64 * MIB


def test_many_commands_each_get_their_own_output(sandbox):
    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(lambda number: output_of(sandbox, f"echo {number}"), range(150)))
    assert outputs == [f"{number}\n" for number in range(150)]


@ways("own", "weak")
@pytest.mark.parametrize("text", [MEMORY_HOG, f"{MEMORY_HOG} | cat; true"], ids=["alone", "in a pipeline"])
def test_too_much_memory_ends_the_command_and_not_a_cell(confined, text):
    cell = "import os, time\nopen('began', 'w').close()\nwhile not os.path.exists('over'): time.sleep(0.01)\n7"
    with ThreadPoolExecutor(1) as pool:
        execution = pool.submit(confined.run_code, cell)
        killed = failure_of(lambda: confined.commands.run(f"until [ -e began ]; do sleep 0.01; done; {text}"))
        confined.files.write("over", "")
    assert "memory limit of 256 MB" in killed.error
    assert killed.error in str(killed)
    assert (execution.result().text, execution.result().error) == ("7", None)


@ways("own")
def test_memory_is_watched_with_no_cell_running(confined):
    assert "--memory-mb" in failure_of(lambda: confined.commands.run(MEMORY_HOG)).error
    assert run(confined, "1").logs.stderr == []


@ways("own")
def test_the_limit_on_processes(bounded, confined):
    started = []
    with pytest.raises(RateLimitException, match="--max-pids"):
        started.extend(confined.commands.run("exec sleep 400", background=True) for _ in range(64))
    assert started[0].kill()
    failure_of(started[0].wait)
    assert output_of(confined, "echo room") == "room\n"
    told = f"at its limit of {LIMITS['max-pids']} processes (--max-pids)"
    wait_until(lambda: told in log_of(bounded, confined), "its log says so")


def test_the_limit_on_commands(sandbox):
    for _ in range(128):
        last = sandbox.commands.run("exec sleep 400", background=True, timeout=0)
        last.disconnect()
    with pytest.raises(RateLimitException, match="128 commands"):
        sandbox.commands.run("true")
    assert len(sandbox.commands.list()) == 128
    assert last.kill()


def test_the_limit_on_terminals(server, sandbox):
    def start():
        with open_start(server.envd(sandbox), shell("exec sleep 400", pty={})) as response:
            return next(read_envelopes(response))[1]

    pids = [start()["event"]["start"]["pid"] for _ in range(32)]
    assert "limit of terminals" in start()["error"]["message"]
    assert sandbox.pty.kill(pids[0])
    wait_until(lambda: "event" in start(), "there is room again")


def test_input_to_a_terminal_that_nobody_has_open_fails(server, sandbox):
    with open_start(server.envd(sandbox), shell("trap '' HUP; exec sleep 400 <&- >&- 2>&-", pty={})) as response:
        pid = next(read_envelopes(response))[1]["event"]["start"]["pid"]
        with pytest.raises(SandboxException, match="stdin is not open"):
            sandbox.pty.send_stdin(pid, b"line\n" * 200_000)


def test_the_limit_on_the_text_of_running_commands(sandbox):
    envs = dict.fromkeys("ABCD", "x" * 120_000)
    for _ in range(8):
        sandbox.commands.run("exec sleep 400", background=True, envs=envs, timeout=0).disconnect()
    with pytest.raises(RateLimitException, match="over 4 MiB"):
        sandbox.commands.run("true", envs=envs)
    assert output_of(sandbox, "echo small") == "small\n"


def test_a_keepalive_and_the_deadline_on_the_wire(server, sandbox):
    with open_start(server.envd(sandbox), shell("sleep 400"), {"Keepalive-Ping-Interval": "1"}) as response:
        envelopes = read_envelopes(response)
        assert [list(next(envelopes)[1]["event"]) for _ in range(2)] == [["start"], ["keepalive"]]
    with open_start(server.envd(sandbox), shell("sleep 400"), {"Connect-Timeout-Ms": "50"}) as response:
        _, (flags, end) = read_envelopes(response)
    assert (flags, end["error"]["code"]) == (2, "deadline_exceeded")


def test_sigterm_by_tag(server, sandbox):
    envd = server.envd(sandbox)
    with open_start(envd, shell("trap 'exit 5' TERM; echo armed; read line", tag="mine")) as response:
        envelopes = read_envelopes(response)
        assert [list(next(envelopes)[1]["event"]) for _ in range(2)] == [["start"], ["data"]]
        reply = envd.post("/process.Process/SendSignal", json={"process": {"tag": "mine"}, "signal": "SIGNAL_SIGTERM"})
        assert (reply.status, reply.json()) == (200, {})
        (_, ending), last = envelopes
    assert (ending["event"]["end"]["exitCode"], last) == (5, (2, {}))


def test_a_refused_stream_is_one_end_envelope(server, sandbox):
    good = shell("touch ran")
    for body, headers, code in [
        (good, {"X-Access-Token": "wrong"}, "unauthenticated"),
        (good, {"Connect-Timeout-Ms": "soon"}, "invalid_argument"),
        (good[:-1], {}, "invalid_argument"),
        (good + good, {}, "invalid_argument"),
        (b"\x01" + good[1:], {}, "invalid_argument"),
        (shell("touch ran", padding="x" * 8 * MIB), {}, "invalid_argument"),
        (envelope([]), {}, "invalid_argument"),
        (envelope({"process": {"cmd": "true", "args": [1]}}), {}, "invalid_argument"),
        (envelope({"process": {"cmd": "true", "args": "-x"}}), {}, "invalid_argument"),
        (envelope({"process": {"args": ["true"]}}), {}, "invalid_argument"),
        (shell("touch ran", tag="t" * 257), {}, "invalid_argument"),
        (shell("touch ran", pty={"size": {"rows": 70000}}), {}, "invalid_argument"),
    ]:
        with open_start(server.envd(sandbox), body, headers) as response:
            [(flags, end)] = read_envelopes(response)
        assert (flags, end["error"]["code"]) == (2, code), body[:80]
    assert output_of(sandbox, "ls") == ""


def test_a_refused_unary_call_has_a_status_and_a_named_code(server, sandbox):
    cat = {"process": {"pid": sandbox.commands.run("cat", background=True, stdin=True).pid}}
    for method, message, headers, expected in [
        ("List", {}, {"X-Access-Token": "wrong"}, (401, "unauthenticated")),
        ("List", {}, {"Content-Type": "application/proto"}, (415, "invalid_argument")),
        ("CloseStdin", {}, {}, (400, "invalid_argument")),
        ("SendSignal", {"process": {"pid": 2}, "signal": "SIGNAL_SIGKILL"}, {}, (404, "not_found")),
        ("SendSignal", {"process": {"tag": "none"}, "signal": "SIGNAL_SIGKILL"}, {}, (404, "not_found")),
        ("SendSignal", cat | {"signal": "SIGNAL_SIGHUP"}, {}, (400, "invalid_argument")),
        ("SendInput", cat | {"input": {"stdin": "?"}}, {}, (400, "invalid_argument")),
        ("SendInput", cat | {"input": {"pty": "eA=="}}, {}, (400, "invalid_argument")),
        ("Update", cat | {"pty": {"size": {"rows": 1, "cols": 1}}}, {}, (400, "invalid_argument")),
        ("Unknown", {}, {}, (501, "unimplemented")),
    ]:
        reply = server.envd(sandbox).post(f"/process.Process/{method}", json=message, headers=headers)
        assert (reply.status, reply.json()["code"]) == expected


def test_the_asynchronous_sdk():
    async def job():
        async with await AsyncSandbox.create() as sandbox:
            commands, chunks = sandbox.commands, []
            assert (await commands.run("echo $A", envs={"A": "b"}, on_stdout=chunks.append)).stdout == "b\n"
            assert chunks == ["b\n"]

            cat = await commands.run("cat", background=True, stdin=True)
            assert [listed.pid for listed in await commands.list()] == [cat.pid]
            second = await commands.connect(cat.pid)
            await commands.send_stdin(cat.pid, "語" * 100_000)
            await commands.close_stdin(cat.pid)
            assert (await cat.wait()).stdout == (await second.wait()).stdout == "語" * 100_000

            sleeper = await commands.run("sleep 400", background=True)
            assert await sleeper.kill()
            with pytest.raises(CommandExitException):
                await sleeper.wait()
            with pytest.raises(TimeoutException):
                await commands.run("sleep 400", timeout=0.3)
            with pytest.raises(NotFoundException):
                await commands.connect(99999)

            orphan = await commands.run("sleep 400", background=True)
            await sandbox.kill()
            with pytest.raises(TimeoutException, match="end of life"):
                await orphan.wait()

    asyncio.run(job())


def test_input_and_terminals_through_the_asynchronous_sdk():
    async def job():
        async with await AsyncSandbox.create() as sandbox:
            commands, pty, echoes, screen = sandbox.commands, sandbox.pty, asyncio.Queue(), bytearray()
            cat = await commands.run("cat >&2", background=True, stdin=True, on_stderr=echoes.put_nowait)
            async with commands.stream_input(cat.pid) as keyboard:
                for text in ("one", "語"):
                    await keyboard.send(text)
                    assert await asyncio.wait_for(echoes.get(), PATIENCE_SECONDS) == text
            await cat.send_stdin("!")
            await cat.close_stdin()
            assert (await cat.wait()).stderr == "one語!"
            assert not await commands.kill(cat.pid)
            with pytest.raises(NotFoundException):
                await commands.stream_input(cat.pid).close()

            first = await pty.create(PtySize(rows=24, cols=80), lambda _: None, cwd="/tmp", envs={"A": "b"})
            await first.disconnect()
            second = await pty.connect(first.pid, screen.extend)
            await pty.resize(first.pid, PtySize(rows=30, cols=100))
            await pty.send_stdin(first.pid, b"echo $A $PWD ")
            async with pty.stream_input(first.pid) as keyboard:
                await keyboard.send("$(stty size); exit\n")
            await second.wait()
            assert b"b /tmp 30 100\r\n" in screen
            assert await pty.kill((await pty.create(PtySize(rows=24, cols=80), lambda _: None)).pid)

    asyncio.run(job())
