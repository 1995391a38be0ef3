"""A real Jupyter server or JupyterLab, with Hutch as its gateway."""

import contextlib
import os
import secrets
import subprocess

from harness.client import Client
from harness.proxy import reserved_address
from harness.waiting import PATIENCE_SECONDS, wait_until


@contextlib.contextmanager
def running_jupyter(python, module, server, directory, *options):
    """Yields a client that has its token."""
    token = secrets.token_hex()
    environ = {"HOME": str(directory), "PATH": os.environ["PATH"], "JUPYTER_TOKEN": token}
    environ |= {"JUPYTER_GATEWAY_AUTH_TOKEN": server.api_key, "KERNEL_USERNAME": "ada"}
    command = [python, "-m", module, "--gateway-url", server.url, "--allow-root", "--no-browser", *options]

    def answers():
        assert process.poll() is None
        with contextlib.suppress(ConnectionRefusedError):
            return client.get("/api").status == 200

    with reserved_address() as address:
        host, port = address.split(":")
        client = Client((host, int(port)), {"Authorization": f"token {token}"})
        command += ["--ip", host, "--port", port, "--port-retries", "0"]
        process = subprocess.Popen(command, cwd=directory, env=environ, stdin=subprocess.DEVNULL)
        try:
            wait_until(answers, "Jupyter is ready")
            yield client
        finally:
            process.terminate()
            process.wait(PATIENCE_SECONDS)
