"""Jupyter's own tests for kernels, which also check each message against the protocol's schemas."""

import subprocess
from pathlib import Path

import pytest

from harness.kernels import Kernel, jupyter_client
from harness.paths import JUPYTER_PYTHON

SHARED = ["kernel_info", "execute_stdout", "execute_stderr", "completion", "is_complete", "error", "inspect"]
EXPECTED = {
    "python3": [*SHARED, "execute_result", "display_data", "clear_output"],
    "javascript": [*SHARED, "execute_result", "display_data"],
    "bash": SHARED,
}


@pytest.mark.parametrize("name", EXPECTED)
def test_jupyter_kernel_test_passes(server, name):
    with Kernel(jupyter_client(server), name=name) as kernel:
        url = f"{server.url.replace('http', 'ws', 1)}{kernel.path}/channels?token={server.api_key}"
        command = [JUPYTER_PYTHON, Path(__file__).with_name("conformance.py"), name, url]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    for test in EXPECTED[name]:  # The suite skips a test for which it has no sample.
        assert f"Tests.test_{test}) ... ok" in done.stderr
