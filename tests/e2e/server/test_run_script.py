"""scripts/run, on a tree that scripts/test has already built."""

from pathlib import Path

import pytest

from harness.paths import ROOT

pytestmark = pytest.mark.plain_only  # scripts/run always serves the plain build.


def test_it_becomes_hutchd_in_the_callers_directory_without_a_package_index(start_server):
    # The harness starts it in a temporary directory, and looks there for the relative state directory.
    # Without HUTCH_TESTS it would rebuild the programs that other tests are running.
    environ = {"PIP_NO_INDEX": "1", "HUTCH_TESTS": "ON"}
    server = start_server(program=ROOT / "scripts/run", state_dir="relative state", environ=environ, preload=True)

    assert Path(f"/proc/{server.pid}/comm").read_text() == "hutchd\n"
    assert "Installing" not in server.log()
    assert server.create_sandbox().run_code("1 + 1").text == "2"
