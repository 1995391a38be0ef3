"""Cells that do not end by themselves: the client leaves, the kernel dies or the sandbox is killed."""

import re

import pytest
from e2b import TimeoutException

from harness.cells import CALLER_LEFT
from harness.client import next_event
from harness.waiting import PATIENCE_SECONDS

pytestmark = pytest.mark.sanitized

STARTED = "print('started', flush=True)\n"
ENDLESS_CELLS = {
    "sleeping": "import time; time.sleep(3600)",
    "spinning": "while True: pass",
    "printing": "while True: print('more')",
    "awaiting": "import asyncio; await asyncio.sleep(3600)",
    "waiting-for-a-child": "import subprocess; subprocess.run(['sleep', '3600'])",
}
DEAF_CELLS = {
    "ignoring": f"import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); {STARTED}time.sleep(3600)",
    "catching": f"import time\nwhile True:\n try:\n  {STARTED}  time.sleep(3600)\n except BaseException: pass",
}
CRASHES = {
    "SIGSEGV": "import ctypes; ctypes.string_at(0)",
    "SIGABRT": "import os; os.abort()",
    "SIGKILL": "import os, signal; os.kill(os.getpid(), signal.SIGKILL)",
    "status 3": "import os; os._exit(3)",
}


def abandon(interpreter, cell):
    """Disconnects once the cell has printed something."""
    with interpreter.execute(cell) as events:
        next_event(events, "stdout")


def test_the_sdks_timeout_interrupts_the_cell_and_keeps_variables(sandbox):
    sandbox.run_code("import time; kept = 42")

    with pytest.raises(TimeoutException):
        sandbox.run_code("time.sleep(3600)", timeout=1)

    assert sandbox.run_code("kept", timeout=PATIENCE_SECONDS).text == "42"


@pytest.mark.parametrize("kind", ENDLESS_CELLS)
def test_a_disconnect_interrupts_the_cell_and_leaves_only_a_note_in_the_next(server, sandbox, kind):
    abandon(server.interpreter(sandbox), f"kept = 42; {STARTED}{ENDLESS_CELLS[kind]}")

    run = sandbox.run_code("kept", timeout=PATIENCE_SECONDS)

    assert (run.text, run.error, run.logs.stdout, run.logs.stderr) == ("42", None, [], [CALLER_LEFT])


def test_the_cell_sees_a_keyboard_interrupt(server, sandbox):
    cell = f"import time\ntry:\n {STARTED} time.sleep(3600)\nexcept KeyboardInterrupt:\n cleaned_up = True"

    abandon(server.interpreter(sandbox), cell)

    assert sandbox.run_code("cleaned_up", timeout=PATIENCE_SECONDS).text == "True"


def test_an_interrupt_spares_what_earlier_cells_left_running(server, sandbox):
    earlier = """
import concurrent.futures, os, subprocess, time
def start(line):
    return subprocess.Popen(line, shell=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
pool = concurrent.futures.ProcessPoolExecutor(1)
worker = pool.submit(os.getpid).result()
job = start('read go; sh -c "echo ready; read go" && echo finished')
"""
    later = f"""
job.stdin.write(b'\\n'); job.stdout.readline()
own = start('sleep 3600 | (echo ready; exec cat)'); own.stdout.readline()
{STARTED}time.sleep(3600)
"""
    assert sandbox.run_code(earlier).error is None
    abandon(server.interpreter(sandbox), later)

    after = "own.stdout.read(), own.wait(), job.communicate(b'\\n')[0], pool.submit(os.getpid).result() == worker"
    assert sandbox.run_code(after, timeout=PATIENCE_SECONDS).text == "(b'', -2, b'finished\\n', True)"


def test_in_bash_it_spares_earlier_jobs_and_ends_the_running_command(server, sandbox):
    sandbox.run_code("env --default-signal=INT sleep 3600 & job=$!", language="bash")
    cell = "sh -c 'echo started; exec sleep 3600'; touch went-on"
    with server.interpreter(sandbox).execute(cell, language="bash") as events:
        next_event(events, "stdout")

    run = sandbox.run_code("ls; kill $job; wait $job; echo $?", language="bash", timeout=PATIENCE_SECONDS)
    assert run.logs.stdout == ["143\n"]


def test_an_interrupt_that_races_with_its_cell_never_hits_the_next(server, sandbox):
    interpreter = server.interpreter(sandbox)
    sandbox.run_code("import time; kept = 42")

    for attempt in range(40):
        with interpreter.execute(f"time.sleep({attempt / 20_000})"):
            pass
        run = sandbox.run_code("time.sleep(0.01); kept")
        assert (run.text, run.error) == ("42", None)
        assert re.fullmatch(r"(\[hutch\] Before this cell: Cell \d+ was interrupted.*\n)?", "".join(run.logs.stderr))


def test_a_queued_cell_whose_client_left_neither_runs_nor_interrupts(server, sandbox):
    interpreter = server.interpreter(sandbox)
    with interpreter.execute("import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\n'finished'") as first:
        with interpreter.execute("ran = True"):
            pass
        sandbox.files.write("go", "")

        assert next_event(first, "result")["text"] == "finished"

    assert sandbox.run_code("ran").error.name == "NameError"


@pytest.mark.parametrize("kind", DEAF_CELLS)
def test_a_cell_deaf_to_the_interrupt_is_killed_and_the_next_says_so_once(server, sandbox, kind):
    abandon(server.interpreter(sandbox), DEAF_CELLS[kind])

    run = sandbox.run_code("1 + 1", timeout=PATIENCE_SECONDS)

    notice = "".join(run.logs.stderr)
    assert notice.startswith("[hutch]")
    assert "interrupt" in notice
    assert (run.text, run.error) == ("2", None)
    assert sandbox.run_code("1 + 1").logs.stderr == []


@pytest.mark.parametrize("cause", CRASHES)
def test_a_crash_is_named_and_harms_neither_the_next_cell_nor_a_neighbour(sandbox, create_sandbox, cause):
    neighbour = create_sandbox()
    neighbour.run_code("kept = 42")
    sandbox.files.write("note.txt", "hello")

    run = sandbox.run_code(STARTED + CRASHES[cause])

    assert run.error.name == "KernelCrash"
    assert cause in run.error.value
    assert "".join(run.logs.stdout) == "started\n"
    assert sandbox.run_code("open('note.txt').read()").text == "hello"
    assert neighbour.run_code("kept").text == "42"


def test_a_cell_queued_behind_a_crash_still_runs(server, sandbox):
    interpreter = server.interpreter(sandbox)
    with (
        interpreter.execute("import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\nos._exit(3)") as first,
        interpreter.execute("1 + 1") as second,
    ):
        sandbox.files.write("go", "")

        assert next_event(first, "error")["name"] == "KernelCrash"
        assert next_event(second, "result")["text"] == "2"


def test_killing_the_sandbox_mid_cell_raises_timeout(sandbox):
    with pytest.raises(TimeoutException, match="killed"):
        sandbox.run_code(STARTED + ENDLESS_CELLS["sleeping"], on_stdout=lambda _: sandbox.kill())
