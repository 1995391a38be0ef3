"""Cells in a session that holds data, where each checkpoint has much to share."""

import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

from bench.backends import Backend, bare_fork, hutch, ipykernel, run_checked
from bench.figures import Goal, Row, Series
from bench.plan import Plan


class _Work(NamedTuple):
    setup: str
    cell: str
    check: str  # An expression that is true after them.
    cell_count: int
    gap_seconds: float = 0
    result: object = ""


_DICTS = _Work(
    "rows = [{'id': number, 'amount': number % 100} for number in range(1_500_000)]",
    "sum(row['amount'] for row in rows)",
    "len(rows) == 1_500_000",
    cell_count=4,
    gap_seconds=1,
    result=74_250_000,
)
_ARRAY = _Work(
    "import numpy as np\na = np.ones(60_000_000)", "a += 1", "a.min() == a.max() == 5", cell_count=4, gap_seconds=1
)
_ARRAYS = _Work(
    "import numpy as np\narrays = [np.ones(12_500) for _ in range(10_000)]",
    "x = 1",
    "x == 1 and sum(map(np.sum, arrays)) == 125_000_000",
    cell_count=250,
)
_EMPTY = _Work("x = 0", "x = 1", "x == 1", cell_count=250)


def _sample(work: _Work, backend: Backend, series: Series) -> None:
    with closing(backend.create()) as session:
        run_checked(session, work.setup)
        for _ in range(work.cell_count):
            if work.gap_seconds:
                time.sleep(work.gap_seconds)
            with series.timing():
                run_checked(session, work.cell, work.result)
        run_checked(session, f"bool({work.check})", True)


def _compare(plan: Plan, title: str, work: _Work, most_times: float) -> Row:
    with hutch.serve() as server, ipykernel.serve() as jupyter:
        backends: dict[str, Backend] = {hutch.NAME: server}
        if plan.with_peers:
            backends[ipykernel.NAME] = jupyter
        sides = plan.take_turns(backends, partial(_sample, work))
    return Row(title, "ms", sides, Goal(f"At most {most_times} times as long", min_ratio=1 / most_times))


def spaced(plan: Plan) -> Iterator[Row]:
    yield _compare(plan, "A sum over 1.5 million dicts, 1 s apart", _DICTS, 1.15)
    yield _compare(plan, "`a += 1` on a 480 MB array, 1 s apart", _ARRAY, 1.15)


def back_to_back(plan: Plan) -> Iterator[Row]:
    yield _compare(plan, "`x = 1` back to back, with 1 GB in 10,000 arrays", _ARRAYS, 2)
    yield _compare(plan, "`x = 1` back to back, empty", _EMPTY, 0.5)


def beside_bare_fork(plan: Plan) -> Iterator[Row]:
    with hutch.serve() as server, bare_fork.serve(keeps_copy=True) as forks:
        for title, work in (("with 1 GB", _ARRAYS), ("empty", _EMPTY)):
            sides = plan.take_turns({hutch.NAME: server, bare_fork.NAME: forks}, partial(_sample, work))
            yield Row(f"`x = 1` back to back, {title}, beside a bare fork after each", "ms", sides)
