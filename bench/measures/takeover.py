"""How long clients wait while a new hutchd takes over many sandboxes."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from bench.backends import PATIENCE_SECONDS, hutch, run_checked
from bench.figures import Goal, Row, Series
from bench.plan import Plan

_LIVE = 1000
_REST_SECONDS = 3


def _servers(supervisor: int) -> list[int]:
    found = []
    for pid in Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split():
        with suppress(FileNotFoundError, ProcessLookupError):
            if Path(f"/proc/{pid}/comm").read_text() == "hutchd\n":
                found.append(int(pid))
    return found


def _ask_health(server: hutch.Hutch, series: Series) -> None:
    """On a new connection, which waits while no server accepts."""
    with series.timing():
        build_opener(ProxyHandler({})).open(f"{server.env['E2B_API_URL']}/health", timeout=PATIENCE_SECONDS).read()


def _replace(server: hutch.Hutch, series: Series) -> None:
    [old], waits = _servers(server.pid), Series()
    deadline = time.monotonic() + PATIENCE_SECONDS
    os.kill(server.pid, signal.SIGUSR2)
    while Path(f"/proc/{old}").exists():
        if time.monotonic() > deadline:
            raise RuntimeError("the server was not replaced")
        _ask_health(server, waits)
        time.sleep(0.005)
    series.samples.append(max(waits.samples))


def _crash(server: hutch.Hutch, series: Series) -> None:
    [old] = _servers(server.pid)
    os.kill(old, signal.SIGKILL)
    _ask_health(server, series)


def with_many_live(plan: Plan) -> Iterator[Row]:
    replacements, crashes = Series(), Series()
    with hutch.serve(hutch.NO_POOL) as server:
        sandboxes = [server.create() for _ in range(_LIVE)]
        for number, sandbox in enumerate(sandboxes):
            run_checked(sandbox, f"number = {number}")
        for _ in range(plan.rounds):
            for take_over, series in ((_replace, replacements), (_crash, crashes)):
                time.sleep(_REST_SECONDS)
                take_over(server, series)
        server.client.close()  # Its connections went with the first crash.
        for number, sandbox in enumerate(sandboxes):
            run_checked(sandbox, "number", number)
    yield Row(f"{_LIVE:,} live: the longest wait in a replacement", "ms", {hutch.NAME: replacements})
    yield Row(f"{_LIVE:,} live: back after a crash", "ms", {hutch.NAME: crashes}, Goal("1 s", max_median=1000))
