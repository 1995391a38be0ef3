"""The official JavaScript SDK, and the `e2b` command that is built on it."""

import json
import os
import pty
import re
import select
import subprocess

import pytest
from e2b import Sandbox

from harness.accounts import needs_root
from harness.paths import ROOT
from harness.restarts import state_of
from harness.waiting import PATIENCE_SECONDS, wait_until

pytestmark = pytest.mark.plain_only

CLI = ["node", ROOT / "tests/js/node_modules/@e2b/cli/dist/index.js"]


@pytest.fixture
def settings(server, tmp_path):
    """For subprocess. Only the CLI's check for updates and its `auth` commands ignore the server's URLs."""
    own = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "HUTCH_TEST_PATIENCE_SECONDS": str(PATIENCE_SECONDS)}
    return {"cwd": tmp_path, "env": server.env | own | {"NO_UPDATE_NOTIFIER": "1"}}


@pytest.fixture
def e2b(settings):
    def run(line, *more, status=0, stdin=""):
        command = [*CLI, *line.split(), *more]
        result = subprocess.run(
            command, input=stdin, capture_output=True, text=True, timeout=PATIENCE_SECONDS, **settings
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + (result.stderr if status else "")

    return run


def test_each_method_of_the_sdk(settings):
    result = subprocess.run(["node", ROOT / "tests/js/sdk.js"], capture_output=True, text=True, **settings)

    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"pass [1-9]", result.stdout)


def test_the_cli_creates_uses_pauses_and_kills(server, e2b):
    [sandbox_id] = set(re.findall(r"\b\w*[0-9a-f]{20}\b", e2b("sandbox create base --detach")))
    sandbox = Sandbox.connect(sandbox_id)

    output = e2b(f"sandbox exec --cwd /tmp {sandbox_id}", "cat; pwd; exit 3", stdin="in\n", status=3)
    assert output.startswith("in\n/tmp\n")
    e2b(f"sandbox pause {sandbox_id}")
    assert state_of(server, sandbox) == "paused"
    e2b(f"sandbox resume {sandbox_id}")
    assert state_of(server, sandbox) == "running"
    e2b(f"sandbox kill {sandbox_id}")
    assert state_of(server, sandbox) is None
    assert "found" in e2b(f"sandbox info {sandbox_id}", status=1)


def test_the_cli_describes(e2b, create_sandbox, tmp_path):
    sandbox_id = create_sandbox(metadata={"test": tmp_path.name}).sandbox_id

    assert sandbox_id in e2b(f"sandbox list --metadata test={tmp_path.name}")
    assert json.loads(e2b(f"sandbox info --format json {sandbox_id}"))["metadata"] == {"test": tmp_path.name}
    assert "started" in e2b(f"sandbox logs {sandbox_id}")
    assert json.loads(e2b(f"sandbox metrics --format json {sandbox_id}").splitlines()[-1])["memUsed"] > 0
    assert "code-interpreter-v1" in e2b("template list")


def test_the_cli_manages_snapshots(e2b, sandbox):
    name = f"of-{sandbox.sandbox_id}:default"

    assert name in e2b(f"sandbox snapshot create --name {name} {sandbox.sandbox_id}")
    assert name in e2b(f"sandbox snapshot list {sandbox.sandbox_id}")
    e2b(f"sandbox snapshot delete {name}")
    assert sandbox.list_snapshots().next_items() == []


def test_the_cli_opens_a_terminal(settings, sandbox):
    ours, theirs = pty.openpty()
    command = [*CLI, "sandbox", "connect", sandbox.sandbox_id]
    screen = bytearray()

    def shows(text):
        if select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return text in screen

    cli = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, **settings)
    try:
        wait_until(lambda: shows(b"$ "), "there is a prompt")
        os.write(ours, b"echo $((6 * 7))th; exit\r")
        wait_until(lambda: shows(b"42th"), "the shell answers")
        assert cli.wait(PATIENCE_SECONDS) == 0
    finally:
        cli.kill()
        cli.wait()
        os.close(ours)
        os.close(theirs)


@needs_root
@pytest.mark.one_server
def test_the_sdk_builds_templates(settings, tenant):
    settings["env"]["E2B_API_KEY"] = tenant("building").key
    result = subprocess.run(["node", ROOT / "tests/js/builds.js"], capture_output=True, text=True, **settings)

    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"pass [1-9]", result.stdout)


@needs_root
@pytest.mark.one_server
def test_the_cli_manages_templates(e2b, settings, tenant, tmp_path):
    owner = tenant("building")
    settings["env"]["E2B_API_KEY"] = owner.key
    (tmp_path / "Dockerfile").write_text("FROM e2bdev/base\nWORKDIR /app\nCOPY Dockerfile .\n")

    e2b("template create mine --memory-mb 512 --ready-cmd", "test -e /tmp/up", "--cmd", "touch /tmp/up")
    assert owner.create_sandbox(template="mine").commands.run("ls . /tmp").stdout.split()[1::2] == ["Dockerfile", "up"]
    assert "mine" in e2b("template list")
    assert "a template belongs to its API key" in e2b("template publish --yes mine", status=1)
    e2b("template unpublish --yes mine")
    assert "only its operator" in e2b("template delete --yes base", status=1)
    e2b("template delete --yes mine")
    assert "mine" not in e2b("template list")
