"""A peer: ipykernel driven directly by jupyter_client over Unix sockets, with no HTTP and no sandbox."""

import itertools
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from queue import Empty
from tempfile import TemporaryDirectory
from typing import Any

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from bench.backends import PATIENCE_SECONDS, Output, plain_environment

NAME = "ipykernel"


def collect(output: Output, message: dict[str, Any]) -> None:
    """Takes one of a cell's iopub messages."""
    content = message["content"]
    match message["msg_type"]:
        case "stream" if content["name"] == "stdout":
            output.stdout.append(content["text"])
        case "display_data":
            output.pngs.append(content["data"]["image/png"])
        case "execute_result":
            output.text = content["data"]["text/plain"]
        case "error":
            raise RuntimeError(f"a cell failed in ipykernel: {content['ename']}: {content['evalue']}")


class Kernel:
    def __init__(self, home: Path, name: str, pool_threads: int) -> None:
        self._manager = KernelManager(
            # With no folders to search, the kernel is this environment's own ipykernel.
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
            transport="ipc",
            ip=str(home / name),
            connection_file=str(home / f"{name}.json"),
        )
        self._manager.start_kernel(env=plain_environment(home, pool_threads), cwd=str(home), stderr=subprocess.DEVNULL)
        self._client = self._manager.blocking_client()
        self._client.start_channels(hb=False)

    def wait_until_ready(self) -> None:
        """Like jupyter_client's wait_for_ready(), without its closing 200 ms wait, which is not the kernel's fault."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            self._client.kernel_info(reply=True, timeout=PATIENCE_SECONDS)
            with suppress(Empty):
                self._client.get_iopub_msg(timeout=0.005)
                return
        raise RuntimeError("ipykernel never published its status")

    def run(self, code: str) -> Output:
        output = Output()
        hook = partial(collect, output)
        self._client.execute_interactive(code, allow_stdin=False, output_hook=hook, timeout=PATIENCE_SECONDS)
        return output

    def close(self) -> None:
        self._client.stop_channels()
        self._manager.shutdown_kernel(now=True)


class Jupyter:
    def __init__(self, home: Path, pool_threads: int) -> None:
        self._home = home
        self._pool_threads = pool_threads
        self._numbers = itertools.count()

    def create(self) -> Kernel:
        kernel = Kernel(self._home, f"kernel{next(self._numbers)}", self._pool_threads)
        try:
            kernel.wait_until_ready()
        except BaseException:
            kernel.close()
            raise
        return kernel


@contextmanager
def serve(pool_threads: int = 1) -> Iterator[Jupyter]:
    with TemporaryDirectory(prefix="hutch-bench-") as home:
        yield Jupyter(Path(home), pool_threads)
