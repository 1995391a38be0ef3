"""Does one job with the official SDK, as the environment directs it, and prints what it saw as JSON."""

import hashlib
import json
import os
import sys
from pathlib import Path

from e2b import TimeoutException
from e2b_code_interpreter import Sandbox

import hutch

WAITING_CELL = """
import os, time
print('waiting', flush=True)
while not os.path.exists('go'):
    time.sleep(0.01)
print('released')
"""


def stream(sandbox):
    """The cell ends only if its first line arrives while it runs."""
    run = sandbox.run_code(WAITING_CELL, on_stdout=lambda _: sandbox.files.write("go", ""), timeout=60)
    return "".join(run.logs.stdout)


def interrupt(sandbox):
    sandbox.run_code("import time; kept = 42")
    answers = []
    for cell in ("time.sleep(3600)", "while True: print('more'); time.sleep(0.001)"):
        try:
            sandbox.run_code(cell, timeout=1, on_stdout=give_up)
        except TimeoutException:
            answers.append(sandbox.run_code("kept", timeout=60).text)
    return answers


def give_up(_message):
    raise TimeoutException


def transfer(sandbox, path):
    sandbox.files.write("data", Path(path).read_bytes())
    run = sandbox.run_code("import hashlib; print(hashlib.sha256(open('data', 'rb').read()).hexdigest(), end='')")
    return {
        "uploaded": "".join(run.logs.stdout),
        "downloaded": hashlib.sha256(sandbox.files.read("data", format="bytes")).hexdigest(),
        "cell_bytes": sandbox.run_code(f"len('{'x' * 3_000_000}')").text,
        "printed_bytes": len("".join(sandbox.run_code("print('x' * 8_000_000)").logs.stdout)),
    }


def answer(sandbox):
    """The request that carries the answers stays open, so the cell ends only if each passes at once."""
    hutch._answers._GAP_SECONDS = hutch._answers._STREAM_SECONDS = 120
    tool = hutch.host_tool(lambda number: number, name="echo")
    return (
        hutch.Sandbox.connect(sandbox.sandbox_id).run_code("sum(map(echo, range(50)))", tools=[tool], timeout=30).text
    )


if __name__ == "__main__":
    assert all(os.environ[name].startswith("https://127.0.0.1:") for name in ("E2B_API_URL", "E2B_SANDBOX_URL"))
    job = {"stream": stream, "interrupt": interrupt, "transfer": transfer, "answer": answer}[sys.argv[1]]
    with Sandbox.create() as created:
        print(json.dumps(job(created, *sys.argv[2:])))
