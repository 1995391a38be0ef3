"""Installed Jupyter kernels as languages, with ipykernel as the real one."""

import functools
import importlib.util
import io
import json
import zipfile
from pathlib import Path

import pytest
from e2b import SandboxException

from harness import kernels, mcp_client
from harness.history import printed
from harness.restarts import REDUCED, connect
from harness.server import running_server
from harness.waiting import wait_until

KERNELS = "/home/user/.local/share/jupyter/kernels"
LAUNCH = "python -m ipykernel_launcher -f"
LOST = "variables and imports are lost"


@pytest.fixture(scope="module")
def small_server(tmp_path_factory):
    options = ["--memory-mb", 400, "--max-output-mb", 64, "--pool-size", 0, "--frozen-seconds", 0]
    with running_server(tmp_path_factory.mktemp("kernels"), options, preload=False) as server:
        yield server


@functools.cache
def pack_ipykernel():
    """The runtime has all else that it needs."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name in ("ipykernel", "ipykernel_launcher", "nest_asyncio2"):
            path = Path(importlib.util.find_spec(name).origin)
            for file in path.parent.rglob("*.py") if path.name == "__init__.py" else [path]:
                archive.write(file, file.relative_to(path.parents[path.name == "__init__.py"]))
    return packed.getvalue()


def install(sandbox, name, argv, **fields):
    spec = {"argv": argv, "display_name": name, "env": {"PYTHONPATH": "${HOME}/ipykernel.zip"}, **fields}
    sandbox.files.write(f"{KERNELS}/{name}/kernel.json", json.dumps(spec))


def with_ipykernel(sandbox):
    sandbox.files.write("ipykernel.zip", pack_ipykernel())
    install(sandbox, "Snake", [*LAUNCH.split(), "{connection_file}"], language="Python")
    return sandbox


@pytest.fixture(scope="module")
def box(small_server):
    with small_server.create_sandbox(envs={"REGION": "north"}) as sandbox:
        yield with_ipykernel(sandbox)


def run(sandbox, code, **options):
    execution = sandbox.run_code(
        code, **({} if {"context", "language"} & options.keys() else {"language": "snake"}), **options
    )
    assert execution.error is None, execution.error
    return execution


def execute(server, sandbox, code, language="snake", **fields):
    return server.interpreter(sandbox).post("/execute", json={"code": code, "language": language, **fields}).events()


def error_names(events):
    return [event["name"] for event in events if event["type"] == "error"]


def state_of(sandbox, pid):
    return sandbox.commands.run(f"ps -o state= -p {pid} || true").stdout.strip()


def replace(server):
    server.replace()
    wait_until(lambda: len(server.hutchd_pids()) == 1, "the old hutchd has gone")


@pytest.mark.parametrize(
    ("language", "advice"), [("R", "hutchd template build r"), ("java", "jjava"), ("../cobol", "kernel.json")]
)
def test_a_missing_language_says_how_to_get_it(box, language, advice):
    with pytest.raises(SandboxException, match=f"not installed in this sandbox, which has python, .*snake.*{advice}"):
        box.run_code("1", language=language)


def test_malformed_specs_are_passed_over(box):
    box.commands.run(f"cd {KERNELS}; mkdir pipe cut; mkfifo pipe/kernel.json; echo '{{\"argv\": [' >cut/kernel.json")
    install(box, "empty", [])
    install(box, "bash", ["false"])
    for name in ("pipe", "cut", "empty"):
        with pytest.raises(SandboxException, match="not installed"):
            box.create_code_context(language=name)
    assert run(box, "echo ours", language="bash").logs.stdout == ["ours\n"]


def test_a_later_kernel_does_not_take_over_a_language_in_use(box):
    def kind_of(language):
        context = box.create_code_context(language=language)
        box.remove_code_context(context)
        return context.language

    install(box, "old", ["false"], language="Twin")
    assert kind_of("twin") == "twin"
    install(box, "new", ["false"], language="Twin")
    assert (kind_of("new"), kind_of("old")) == ("new", "twin")
    box.files.remove(f"{KERNELS}/old")
    assert kind_of("new") == "new"


def test_outputs_become_events(small_server, box):
    execution = run(
        box,
        "import os, sys; print('é'); print('careful', file=sys.stderr)\n"
        "handle = display({'image/png': 'AAAA', 'a/b+json': {'c': 1}}, raw=True, display_id=True)\n"
        "handle.update('old'); handle.update('new'); answer = 42; answer",
    )
    assert (execution.logs.stdout, execution.logs.stderr) == (["é\n"], ["careful\n"])
    shown, main, update = execution.results
    assert (shown.png, shown.extra, shown.is_main_result) == ("AAAA", {"a/b+json": {"c": 1}}, False)
    assert (main.text, main.is_main_result, update.text) == ("42", True, "new")

    failed = box.run_code("answer / 0", language=" SNAKE ")
    assert (failed.error.name, failed.execution_count) == ("ZeroDivisionError", execution.execution_count + 1)
    assert "answer / 0" in failed.error.traceback
    assert "\x1b" not in failed.error.traceback
    with mcp_client.over_http(small_server, sandbox=box) as agent:
        assert agent.text("run_code", code="answer + 1", language="snake").startswith("43")


def test_it_leaves_no_port_and_no_file(box):
    pid = run(box, "import os; os.getpid()").text
    assert (
        box.commands.run(f"ls -A /dev/shm; ss -Hxlp | grep -c 'hutch-kernel-.*socket-1 .*pid={pid},'").stdout == "1\n"
    )


def test_a_calls_variables_are_text_and_end_with_it(box):
    code, text = "import os; print(os.environ['REGION'], os.environ.get('EXTRA'), end='')", "'\"); 1/0 #{é}\\\n"
    assert "".join(run(box, code, envs={"REGION": text, "EXTRA": "x"}).logs.stdout) == f"{text} x"
    assert "".join(run(box, code).logs.stdout) == "north None"


def test_a_timeout_keeps_variables_and_earlier_processes(small_server, box):
    run(box, "import subprocess; earlier = subprocess.Popen(['sleep', '600'])")
    assert error_names(execute(small_server, box, "while True: pass", timeout=0.3)) == ["CellTimeout"]
    assert run(box, "earlier.poll() is None").text == "True"


def test_usage_is_the_kernels(small_server, box):
    code = (
        "import time; held = b'x' * (150 << 20); end = time.process_time() + 0.2\nwhile time.process_time() < end: pass"
    )
    closing = execute(small_server, box, f"{code}\ndel held")[-1]
    assert closing["cpu_us"] >= 150_000
    assert closing["peak_memory_bytes"] > 150 << 20


def test_a_slow_reader_stops_the_kernel_and_loses_nothing(small_server, box):
    pid, count = run(box, "import os; os.getpid()").text, 1500
    code = f"for i in range({count}): print(str(i).ljust(12_000), flush=True)"
    with small_server.interpreter(box).open("POST", "/execute", json={"code": code, "language": "snake"}) as response:
        wait_until(lambda: state_of(box, pid) == "T", "the kernel is stopped")
        events = [json.loads(line) for line in response.read().splitlines()]
    assert printed(events).split() == [str(i) for i in range(count)]


def test_a_kernel_that_cannot_start_gives_its_stderr_and_leaves_no_file(box):
    install(box, "killed", ["sh", "-c", "kill -9 $PPID"])
    assert box.run_code("1", language="killed").error.name == "KernelCrash"
    install(box, "broken", ["sh", "-c", "echo no licence >&2; exit 7"])
    install(box, "absent", ["no-such-program"])
    assert box.run_code("1", language="broken").error.value.endswith(
        "did not start: it ended with status 7\nno licence"
    )
    assert "no-such-program cannot be run" in box.run_code("1", language="absent").error.value
    assert box.files.list("/dev/shm") == []


def test_a_slow_start_is_a_timeout_and_goes_on(small_server, box):
    wrapper = f'echo warming up; read go <gate; exec {LAUNCH} "$0"'
    install(box, "slow", ["sh", "-c", wrapper, "{connection_file}"])
    box.commands.run("mkfifo gate")
    context = box.create_code_context(language="slow")
    events = execute(small_server, box, "early = 1", None, context_id=context.id, timeout=0.1)
    assert error_names(events) == ["CellTimeout"]
    assert "still starting, so this cell did not run.\nwarming up" in "".join(event.get("text", "") for event in events)

    box.commands.run("echo >gate")
    wait_until(lambda: not box.files.list("/dev/shm"), "it has started with no cell waiting")
    assert run(box, "'early' in globals()", context=context).text == "False"
    box.remove_code_context(context)


def test_a_wrapped_kernel_with_only_tcp_and_interrupts_by_message(small_server, box):
    wrapper = f'grep -q tcp "$0" || exit 1; {LAUNCH} "$0"; exit $?'
    install(box, "odd", ["sh", "-c", wrapper, "{connection_file}"], language="Oddity", interrupt_mode="message")
    context = box.create_code_context(language="odd", cwd="/tmp")
    assert context.language == "oddity"
    code = "import os, subprocess; child = subprocess.Popen(['sleep', '600']); print(os.getcwd(), os.environ['REGION'])"
    assert "".join(run(box, code, context=context).logs.stdout) == "/tmp north\n"
    assert "cannot have variables of its own" in box.run_code("1", context=context, envs={"A": "b"}).error.value

    events = execute(small_server, box, "while True: pass", None, context_id=context.id, timeout=0.3)
    assert error_names(events) == ["CellTimeout"]
    pids = run(box, "f'{os.getpid()},{os.getppid()},{child.pid}'", context=context).text
    box.remove_code_context(context)
    wait_until(lambda: not state_of(box, pids), "its processes have gone")


def test_it_outlasts_hutchd(small_server, box):
    run(box, "kept = 1")
    replace(small_server)
    run(box, "kept += 1")
    small_server.crash()
    assert run(box, "kept").text == "2"


def test_a_pause_to_disk_keeps_the_context_and_says_what_is_lost(small_server, box):
    install(box, "gone", ["false"])
    gone = box.create_code_context(language="gone")
    box.files.remove(f"{KERNELS}/gone")
    count = run(box, "kept = 1").execution_count
    box.pause()
    replace(small_server)

    connect(small_server, box)
    execution = run(box, "'kept' in globals()")
    assert (execution.text, execution.execution_count) == ("False", count + 1)
    assert "a snake context cannot save them" in "".join(execution.logs.stderr)
    assert "no longer installed" in box.run_code("1", context=gone).error.value


def test_a_death_is_the_contexts_crash(box):
    run(box, "kept = 1")
    error = box.run_code("held = [b'x' * (50 << 20) for _ in range(20)]", language="snake").error
    assert error.name == "MemoryError"
    assert "400 MB" in error.value
    assert LOST in error.value
    assert run(box, "'kept' in globals()").text == "False"

    crash = box.run_code("import os; os.kill(os.getpid(), 11)", language="snake").error
    assert crash.name == "KernelCrash"
    assert "SIGSEGV" in crash.value


def test_a_jupyter_client_reaches_it_in_the_reduced_mode(start_server, tmp_path):
    spec = {"argv": [*LAUNCH.split(), "{connection_file}"], "env": {"PYTHONPATH": f"{KERNELS}/ipykernel.zip"}}
    (tmp_path / "kernels/snake").mkdir(parents=True)
    (tmp_path / "kernels/snake/kernel.json").write_text(json.dumps(spec))
    (tmp_path / "kernels/ipykernel.zip").write_bytes(pack_ipykernel())
    server = start_server("--mount", f"{tmp_path}/kernels:{KERNELS}", *REDUCED)
    with kernels.Kernel(kernels.jupyter_client(server), name="snake") as kernel, kernel.connect() as socket:
        code = "shown = display('a', display_id=True); shown.update('b'); get_ipython().display_pub.clear_output()"
        kinds = [message["msg_type"] for message in kernels.send_cell(socket, code)]
        assert [kind for kind in kinds if not kind.startswith(("execute", "status", "stream"))] == [
            "display_data",
            "update_display_data",
            "clear_output",
        ]
        request = kernels.execute_request("shown")
        request["header"]["msg_type"] = "inspect_request"
        socket.send(json.dumps(request))
        (reply,) = [each for each in kernels.answers_to(socket, request) if each["msg_type"] == "inspect_reply"]
        assert "DisplayHandle" in str(reply["content"])
