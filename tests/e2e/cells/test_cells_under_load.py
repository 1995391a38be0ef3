"""Cells that are many, large or endless. Every hog runs in a limited sandbox."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import TimeoutException

from harness.boundary import LIMITS, ways
from harness.cells import run
from harness.client import next_event
from harness.processes import peak_memory_bytes
from harness.waiting import PATIENCE_SECONDS

MB = 2**20


@ways("own")
def test_files_are_served_while_a_cell_takes_all_the_memory(confined):
    confined.files.write("note", "hello")
    started = threading.Event()
    code = f"""
import os, time
keep = [b'z' * 2**24 for _ in range(8)]
print('started')
while not os.path.exists('go'): time.sleep(0.01)
for _ in range({LIMITS["memory-mb"] // 4}): keep.append(b'z' * 2**24)
"""
    with ThreadPoolExecutor(1) as pool:
        cell = pool.submit(confined.run_code, code, on_stdout=lambda _: started.set())
        assert started.wait(PATIENCE_SECONDS)
        confined.files.write("go", "")
        while True:
            assert confined.files.read("note") == "hello"
            assert "note" in [entry.name for entry in confined.files.list(".")]
            if cell.done():
                break

    assert cell.result().error.name == "MemoryError"
    assert f"{LIMITS['memory-mb']} MB" in cell.result().error.value


def test_a_flood_that_is_not_read_leaves_the_servers_memory_flat(start_server):
    server = start_server("--pool-size", 0, "--max-output-mb", 24)
    sandbox = server.create_sandbox()
    run(sandbox, "print('ab' * 2**20)")
    before = peak_memory_bytes(server.pid)

    with server.interpreter(sandbox).execute("for _ in range(4000): print('ab' * 4000)\nprint('last')") as events:
        next_event(events, "stdout")
        for _ in range(50):  # The cell writes on while the reader is busy elsewhere.
            sandbox.files.write("note", "")
        notable = [event["text"] for event in events if event.get("text", "").strip("ab\n")]

    assert "bytes were cut" in "".join(notable)
    assert notable[-1].endswith("last\n")
    assert peak_memory_bytes(server.pid) - before < 8 * MB


def test_a_line_printed_before_a_timeout_reaches_the_callback(sandbox):
    lines = []
    with pytest.raises(TimeoutException):
        sandbox.run_code("import time; print('step 1'); time.sleep(999)", on_stdout=lines.append, timeout=2)

    assert [message.line for message in lines] == ["step 1\n"]


def test_a_cell_of_five_megabytes_runs(sandbox):
    code = "".join(f"text{number} = '{'x' * 5000}'\n" for number in range(1000))
    assert run(sandbox, code + "len(text999)").text == "5000"


@ways("own")
def test_parquet_is_read_from_eight_threads(confined):
    code = """
        import pandas as pd
        from concurrent.futures import ThreadPoolExecutor
        pd.DataFrame({'n': range(10_000), 's': 'text'}).to_parquet('t.parquet', row_group_size=1000)
        with ThreadPoolExecutor(8) as pool:
            sums = set(pool.map(lambda _: int(pd.read_parquet('t.parquet').n.sum()), range(80)))
        sums
    """
    execution = run(confined, code)
    assert (execution.text, execution.logs.stderr) == ("{49995000}", [])
