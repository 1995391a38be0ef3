"""Forking a context that holds a 1 GB array, beside pickling that array and loading it again."""

import statistics
import sys
import time
from contextlib import closing

from bench import hutch

NAME = "branch"
ROUNDS = 9
_LOAD = "import pickle, time, numpy as np\narray = np.arange(125_000_000, dtype='float64')"
_PICKLE = """
start = time.perf_counter()
last = pickle.loads(pickle.dumps(array, protocol=pickle.HIGHEST_PROTOCOL))[-1]
(time.perf_counter() - start) * 1000 if last == array[-1] else None
"""


def measure(rounds: int) -> dict[str, list[float]]:
    """Returns milliseconds. Pickling stays in memory and in one process, which is the quickest that it can be."""
    print(f"==> Measuring {NAME}, {rounds} rounds", file=sys.stderr)
    samples: dict[str, list[float]] = {"fork": [], "fork_and_cell": [], "pickle": []}
    with hutch.serve(["--memory-mb=4096"]) as server, closing(server.create()) as sandbox:
        sandbox.run(_LOAD)
        for _ in range(rounds):
            time.sleep(0.5)
            start = time.perf_counter()
            branch = sandbox.fork()
            samples["fork"].append((time.perf_counter() - start) * 1000)
            if sandbox.run("int(array[-1])", context_id=branch) != "124999999":
                raise RuntimeError("the fork lacks the array")
            samples["fork_and_cell"].append((time.perf_counter() - start) * 1000)
            sandbox.remove_context(branch)
            time.sleep(0.5)
            samples["pickle"].append(float(sandbox.run(_PICKLE)))
    return samples


def table(samples: dict[str, list[float]]) -> str:
    pickling = statistics.median(samples["pickle"])
    lines = [
        "| Median ms, 1 GB array | Fork | Pickle and load | Ratio | Samples each |",
        "|---|---|---|---|---|",
    ]
    for key, title in (("fork", "The copy"), ("fork_and_cell", "The copy and its first cell")):
        fork = statistics.median(samples[key])
        lines.append(f"| {title} | {fork:.1f} | {pickling:,.0f} | {pickling / fork:.1f} | {len(samples[key])} |")
    return "\n".join(lines)
