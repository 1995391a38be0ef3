"""A 500 MB DataFrame that a template's start-up script loads, beside the same load in each plain sandbox."""

import statistics
import struct
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from bench import host, hutch

NAME = "template"
ROUNDS = 5

ROWS, COLUMNS = 6_250_000, 10  # Of 8 bytes each.
LOAD = (
    "import numpy as np, pandas as pd\n"
    f"df = pd.DataFrame(np.fromfile('/data/table').reshape({COLUMNS}, {ROWS}).T, copy=False)\n"
)
USE = "int(df[3].sum())"
CONFIG = "pool-size = 0\nmount = data:/data\n[template loaded]\nstartup-script = load.py\n"


@dataclass(frozen=True)
class Cost:
    title: str
    first_use_ms: list[float]
    memory_mb: list[float]


def _measure_cost(server: hutch.Hutch, title: str, template: str, code: str, rounds: int) -> Cost:
    """Each round adds a sandbox to those that are running. The first also waits for the template, and is dropped."""
    times, memory = [], []
    with ExitStack() as sandboxes:
        for _ in range(1 + rounds):
            before, start = host.held_memory_bytes(), time.perf_counter()
            result = sandboxes.enter_context(closing(server.create(templateID=template))).run(code)
            times.append((time.perf_counter() - start) * 1000)
            if result != str(ROWS):
                raise RuntimeError(f"{code!r} gave {result!r}, not {ROWS}")
            time.sleep(1)  # Work that follows a reply counts too.
            memory.append((host.held_memory_bytes() - before) / 1e6)
    return Cost(title, times[1:], memory[1:])


def measure(rounds: int) -> list[Cost]:
    print(f"==> Measuring {NAME}, {rounds} rounds", file=sys.stderr)
    with TemporaryDirectory(prefix="hutch-bench-") as directory:
        folder = Path(directory)
        (folder / "data").mkdir()
        (folder / "data/table").write_bytes(struct.pack("d", 1) * (COLUMNS * ROWS))
        (folder / "load.py").write_text(LOAD)
        (folder / "hutchd.conf").write_text(CONFIG)
        with hutch.serve(["--config", str(folder / "hutchd.conf")]) as server:
            return [
                _measure_cost(server, "Loaded once by a template", "loaded", USE, rounds),
                _measure_cost(server, "Loaded by each plain sandbox", "base", LOAD + USE, rounds),
            ]


def table(costs: Sequence[Cost]) -> str:
    lines = [
        "| A 500 MB DataFrame, median | Create to first use, no pool (ms) | Host memory per further sandbox (MB) |",
        "|---|---|---|",
    ]
    for cost in costs:
        first_use, memory = statistics.median(cost.first_use_ms), statistics.median(cost.memory_mb)
        lines.append(f"| {cost.title} | {first_use:,.0f} | {memory:,.1f} |")
    return "\n".join(lines)
