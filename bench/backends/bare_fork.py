"""A reference: forks of a warm IPython with no sandbox, disk or HTTP. Run as a program, this is their server."""

import gc
import importlib
import json
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.backends import PATIENCE_SECONDS, Output, plain_environment, server

NAME = "A bare fork"
_PRELOAD = ("numpy", "pandas", "matplotlib.pyplot", "openpyxl")
_WARM_UP = "import pandas as pd\ndf = pd.DataFrame({'k': ['a', 'b'], 'n': [1, 2]})\ndf['x'] = df.n / 2\n"
_WARM_UP += "float(df.loc[df.k != 'a', 'x'].mean())"


class Session:
    def __init__(self, path: Path) -> None:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(PATIENCE_SECONDS)
            connection.connect(str(path))
            self._stream = connection.makefile("rw")

    def run(self, code: str) -> Output:
        print(json.dumps(code), file=self._stream, flush=True)
        return Output(json.loads(self._stream.readline()))

    def close(self) -> None:
        self._stream.close()


class Forks:
    def __init__(self, path: Path) -> None:
        self._path = path

    def create(self) -> Session:
        return Session(self._path)


@contextmanager
def serve(keeps_copy: bool = False) -> Iterator[Forks]:
    """With keeps_copy, a session replaces a waiting fork of itself after each cell, as recovery does."""
    with TemporaryDirectory(prefix="hutch-bench-") as home:
        path, root = Path(home, "socket"), str(Path(__file__).resolve().parents[2])
        program = (
            f"import sys; sys.path.append({root!r}); import {__name__} as it; it.main({str(path)!r}, {keeps_copy})"
        )
        with server.running(
            [sys.executable, "-I", "-c", program], Path(home), path.exists, plain_environment(Path(home))
        ):
            yield Forks(path)


def _run(code: str) -> str:
    from IPython.core.interactiveshell import InteractiveShell

    outcome = InteractiveShell.instance().run_cell(code, store_history=True)
    outcome.raise_error()
    return "" if outcome.result is None else repr(outcome.result)


def _serve_cells(connection: socket.socket, keeps_copy: bool) -> None:
    copy = 0
    with connection.makefile("rw") as stream:
        for line in stream:
            print(json.dumps(_run(json.loads(line))), file=stream, flush=True)
            old_copy = copy
            if keeps_copy and (copy := os.fork()) == 0:
                signal.pause()
            if old_copy:
                os.kill(old_copy, signal.SIGKILL)
    if copy:
        os.kill(copy, signal.SIGKILL)


def main(path: str, keeps_copy: bool) -> None:
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    os.environ["JE_ARROW_MALLOC_CONF"] = "background_thread:false"
    InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    for name in _PRELOAD:
        importlib.import_module(name)
    for _ in range(10):
        _run(_WARM_UP)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(path + ".new", family=socket.AF_UNIX) as listener:
        os.rename(path + ".new", path)
        while True:
            with listener.accept()[0] as connection:
                if os.fork() == 0:
                    try:
                        _serve_cells(connection, keeps_copy)
                    finally:
                        os._exit(0)
