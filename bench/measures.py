"""What is measured. To add a row, write a function that takes one round of samples and list it in MEASURES."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass

from bench import host
from bench.backend import Backend, Session

PANDAS_CELL = (
    "import pandas as pd\n"
    "df = pd.DataFrame({'region': ['north', 'south', 'north'], 'amount': [120, 75, 30]})\n"
    "int(df[df.region == 'north'].amount.sum())"
)
PANDAS_RESULT = "150"
NO_POOL = ("--pool-size", "0")


@dataclass(frozen=True)
class Measure:
    name: str
    title: str
    unit: str  # Less is always better.
    sample: Callable[[Backend], list[float]]
    rounds: int
    hutchd_options: tuple[str, ...] = ()
    # Before each round, for the pool to refill and the last round's processes to go.
    rest_seconds: float = 0.3


def _run_checked(session: Session, code: str, expected: str) -> None:
    if (result := session.run(code)) != expected:
        raise RuntimeError(f"{code!r} gave {result!r}, not {expected!r}")


def _milliseconds_since(start: float) -> float:
    return (time.perf_counter() - start) * 1000


def first_result(backend: Backend) -> list[float]:
    start = time.perf_counter()
    with closing(backend.create()) as session:
        _run_checked(session, PANDAS_CELL, PANDAS_RESULT)
        return [_milliseconds_since(start)]


def small_cell(backend: Backend) -> list[float]:
    warm_up, count = 20, 200
    samples = []
    with closing(backend.create()) as session:
        for number in range(warm_up + count):
            start = time.perf_counter()
            _run_checked(session, f"{number} + 1", str(number + 1))
            samples.append(_milliseconds_since(start))
    return samples[warm_up:]


def memory(backend: Backend) -> list[float]:
    before = host.held_memory_bytes()
    with ExitStack() as sessions:
        for _ in range(backend.crowd_size):
            _run_checked(sessions.enter_context(closing(backend.create())), PANDAS_CELL, PANDAS_RESULT)
        time.sleep(1)  # Work that follows a reply counts too.
        return [(host.held_memory_bytes() - before) / backend.crowd_size / 1e6]


MEASURES = (
    Measure("start", "Create to first pandas result, pool ready", "ms", first_result, rounds=30),
    Measure("start-no-pool", "The same with no pool", "ms", first_result, rounds=30, hutchd_options=NO_POOL),
    Measure("cell", "A small cell, back to back", "ms", small_cell, rounds=10),
    Measure(
        "memory",
        "Host memory per sandbox after a pandas cell",
        "MB",
        memory,
        rounds=5,
        hutchd_options=NO_POOL,
        rest_seconds=2,
    ),
)
