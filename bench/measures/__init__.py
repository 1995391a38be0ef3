"""What is measured. To add a measure, write a function that yields its rows and list it here."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from bench.figures import Row
from bench.measures import (
    analysis,
    branching,
    cells,
    computing,
    density,
    loaded,
    proxy,
    relay,
    saving,
    starting,
    takeover,
    template,
    tools,
    transfer,
)
from bench.plan import Plan


class Measure(NamedTuple):
    rows: Callable[[Plan], Iterator[Row]]
    rounds: int


MEASURES = {
    "start": Measure(starting.from_pool, rounds=12),
    "start-no-pool": Measure(starting.without_pool, rounds=12),
    "sustained": Measure(starting.sustained, rounds=3),
    "start-bare": Measure(starting.beside_bare_fork, rounds=3),
    "cell-spaced": Measure(cells.spaced, rounds=2),
    "cell": Measure(cells.back_to_back, rounds=3),
    "cell-no-recovery": Measure(cells.without_recovery, rounds=3),
    "data-spaced": Measure(loaded.spaced, rounds=3),
    "data": Measure(loaded.back_to_back, rounds=3),
    "data-bare": Measure(loaded.beside_bare_fork, rounds=2),
    "chart": Measure(starting.to_chart, rounds=6),
    "memory": Measure(density.memory, rounds=3),
    "lines": Measure(cells.printed_lines, rounds=5),
    "crowd": Measure(density.crowd, rounds=1),
    "takeover": Measure(takeover.with_many_live, rounds=3),
    "transfer": Measure(transfer.large_file, rounds=5),
    "loop": Measure(computing.python_loop, rounds=9),
    "group-by": Measure(computing.group_by, rounds=7),
    "relay": Measure(relay.throughput, rounds=3),
    "template": Measure(template.shared_frame, rounds=3),
    "branch": Measure(branching.large_array, rounds=3),
    "proxy": Measure(proxy.cpu_time, rounds=3),
    "analysis": Measure(analysis.twenty_cells, rounds=2),
    "tools": Measure(tools.host_calls, rounds=5),
    "fork": Measure(saving.fork, rounds=3),
    "pause": Measure(saving.pause_and_resume, rounds=5),
}
