"""From nothing to a first result."""

import base64
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

from bench.backends import Backend, Session, bare_fork, expect, hutch, run_checked
from bench.figures import Goal, Row, Series
from bench.plan import Plan

_PANDAS_CELL = """\
import pandas as pd
sales = pd.DataFrame({"region": ["north", "south", "north", "east"], "units": [12, 7, 3, 9]})
sales["revenue"] = sales["units"] * 2.5
float(sales.loc[sales["region"] != "south", "revenue"].mean())"""
_CHART_CELL = """\
import matplotlib.pyplot as plt
fig, ax = plt.subplots()
ax.plot(range(1, 13), [31, 28, 35, 41, 48, 57, 63, 61, 52, 44, 36, 33], marker="o")
ax.set(title="Orders by month", xlabel="Month", ylabel="Orders")
plt.show()"""
_CLIENTS = 8
_SUSTAINED_SECONDS = 4


def run_pandas_cell(session: Session) -> None:
    run_checked(session, _PANDAS_CELL, 20.0)


def first_result(backend: Backend, series: Series) -> None:
    with series.timing():
        session = backend.create()
        run_pandas_cell(session)
    session.close()


def _first_chart(backend: Backend, series: Series) -> None:
    with series.timing():
        session = backend.create()
        pngs = session.run(_CHART_CELL).pngs
    session.close()
    expect([_is_whole_png(base64.b64decode(png)) for png in pngs], [True], _CHART_CELL)


def _is_whole_png(data: bytes) -> bool:
    return data.startswith(b"\x89PNG\r\n\x1a\n") and data.endswith(b"IEND\xaeB`\x82")


def _cycles_per_second(backend: Backend, series: Series) -> None:
    deadline = time.monotonic() + _SUSTAINED_SECONDS

    def cycle_until_deadline() -> int:
        count = 0
        while time.monotonic() < deadline:
            with closing(backend.create()) as session:
                run_pandas_cell(session)
            count += 1
        return count

    with series.timing(), ThreadPoolExecutor(_CLIENTS) as pool:
        clients = [pool.submit(cycle_until_deadline) for _ in range(_CLIENTS)]
    milliseconds = series.samples.pop()
    series.samples.append(sum(client.result() for client in clients) / milliseconds * 1000)


def from_pool(plan: Plan) -> Iterator[Row]:
    with plan.backends() as backends:
        sides = plan.take_turns(backends, first_result, warm_up=first_result)
    yield Row("Create to first pandas result, pool ready", "ms", sides, Goal("150 times", min_ratio=150))


def without_pool(plan: Plan) -> Iterator[Row]:
    with plan.backends(hutch.NO_POOL) as backends:
        sides = plan.take_turns(backends, first_result, warm_up=first_result)
    yield Row("Create to first pandas result, no pool", "ms", sides, Goal("35 times", min_ratio=35))


def to_chart(plan: Plan) -> Iterator[Row]:
    with plan.backends() as backends:
        sides = plan.take_turns(backends, _first_chart, warm_up=_first_chart)
    yield Row("Create to first chart as PNG, pool ready", "ms", sides, Goal("10 times", min_ratio=10))


def sustained(plan: Plan) -> Iterator[Row]:
    with plan.backends() as backends:
        sides = plan.take_turns(backends, _cycles_per_second, warm_up=first_result, rest_seconds=0.5)
    yield Row(f"Create, pandas cell, kill: {_CLIENTS} clients", "cycles/s", sides, Goal("50 times", min_ratio=50))


def beside_bare_fork(plan: Plan) -> Iterator[Row]:
    with hutch.serve(hutch.NO_POOL) as server, bare_fork.serve() as forks:
        backends: dict[str, Backend] = {hutch.NAME: server, bare_fork.NAME: forks}
        starts = replace(plan, rounds=4 * plan.rounds).take_turns(backends, first_result, warm_up=first_result)
        cycles = plan.take_turns(backends, _cycles_per_second, rest_seconds=0.5)
    yield Row("Create to first pandas result, no pool, beside a bare fork", "ms", starts)
    yield Row("Create, pandas cell, kill, beside a bare fork", "cycles/s", cycles)
