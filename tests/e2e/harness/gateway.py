"""A real Jupyter server or JupyterLab, with Hutch as its gateway."""

import contextlib
import json
import os
import secrets
import subprocess

from harness.client import Client
from harness.waiting import PATIENCE_SECONDS, wait_until


@contextlib.contextmanager
def running_jupyter(python, module, server, directory, *options):
    """Yields a client that has its token."""
    token, log_file = secrets.token_hex(), directory / "jupyter.log"
    (directory / "notebooks").mkdir()
    environ = {"HOME": str(directory), "JUPYTER_RUNTIME_DIR": str(directory), "JUPYTER_TOKEN": token}
    environ |= {"PATH": os.environ["PATH"], "JUPYTER_GATEWAY_AUTH_TOKEN": server.api_key, "KERNEL_USERNAME": "ada"}
    command = [python, "-m", module, "--gateway-url", server.url, "--ip", "127.0.0.1", "--port", "0", *options]
    with log_file.open("wb") as log:
        process = subprocess.Popen(
            [*command, "--allow-root", "--no-browser"],
            cwd=directory / "notebooks",
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    try:
        wait_until(lambda: "is running at" in log_file.read_text() or process.poll() is not None, "Jupyter is ready")
        assert process.poll() is None, log_file.read_text()
        port = json.loads((directory / f"jpserver-{process.pid}.json").read_text())["port"]
        yield Client(("127.0.0.1", port), {"Authorization": f"token {token}"})
    finally:
        process.terminate()
        process.wait(PATIENCE_SECONDS)
        print(log_file.read_text())
