"""The peer: ipykernel driven directly by jupyter_client over Unix sockets, with no HTTP and no sandbox."""

import itertools
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty
from tempfile import TemporaryDirectory
from typing import Any

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from bench.backend import PATIENCE_SECONDS


class Kernel:
    def __init__(self, home: Path, name: str) -> None:
        self._manager = KernelManager(
            # With no folders to search, the kernel is this environment's own ipykernel.
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
            transport="ipc",
            ip=str(home / name),
            connection_file=str(home / f"{name}.json"),
        )
        # None of the user's configuration, and one-thread pools as in a sandbox.
        env = {"HOME": str(home), "PATH": "/usr/bin:/bin", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        self._manager.start_kernel(env=env, cwd=str(home), stderr=subprocess.DEVNULL)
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

    def run(self, code: str) -> str:
        text = ""

        def collect(message: dict[str, Any]) -> None:
            nonlocal text
            if message["msg_type"] == "execute_result":
                text = message["content"]["data"]["text/plain"]

        reply = self._client.execute_interactive(code, allow_stdin=False, output_hook=collect, timeout=PATIENCE_SECONDS)
        if reply["content"]["status"] != "ok":
            raise RuntimeError(f"a cell failed in ipykernel: {reply['content']}")
        return text

    def close(self) -> None:
        self._client.stop_channels()
        self._manager.shutdown_kernel(now=True)


class Jupyter:
    crowd_size = 8

    def __init__(self, home: Path) -> None:
        self._home = home
        self._numbers = itertools.count()

    def create(self) -> Kernel:
        kernel = Kernel(self._home, f"kernel{next(self._numbers)}")
        try:
            kernel.wait_until_ready()
        except BaseException:
            kernel.close()
            raise
        return kernel


@contextmanager
def serve() -> Iterator[Jupyter]:
    with TemporaryDirectory(prefix="hutch-bench-") as home:
        yield Jupyter(Path(home))
