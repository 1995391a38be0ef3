"""Clients that know only E2B_DOMAIN, over a wildcard certificate."""

import json
import os
import ssl
import subprocess
import sys

import httpx
import pytest

from harness.client import Client
from harness.paths import NAMED_SDK_PYTHON, OPENAI_AGENTS_PYTHON, PROGRAMS, ROOT
from harness.ports import open_websocket, proxy_to, wildcard_options
from harness.proxy import reserved_address
from harness.server import running_server
from harness.waiting import PATIENCE_SECONDS

pytestmark = pytest.mark.plain_only

DOMAIN = "wild.invalid"
# In a process of its own, as the SDK reads the certificates that it trusts only once.
START_APP = """
import through_proxy
from e2b import Sandbox
from harness.ports import PUBLIC, start_app
print(start_app(Sandbox.create(network=PUBLIC)).sandbox_id)
"""
# The newest SDK's HTTP library is not Python, so through_proxy cannot stop its lookups. An address needs none.
TRY_PYQWEST = """
import contextlib, pyqwest, sys
with contextlib.suppress(Exception):  # The certificate is not for an address.
    pyqwest.SyncClient(pyqwest.SyncHTTPTransport(proxy=None)).get(f"https://{sys.argv[1]}")
"""


@pytest.fixture(scope="module")
def wild(tmp_path_factory):
    """A server that says it is on port 443, and the settings that lead clients to it through a proxy."""
    folder = tmp_path_factory.mktemp("server")
    options = [*wildcard_options(folder, DOMAIN), "--domain", f"{DOMAIN}:443", "--pool-size", 1]
    with reserved_address() as address, running_server(folder, options, listen=address, preload=False) as server:
        server.address = ("127.0.0.1", int(address.split(":")[1]))
        with proxy_to(server.address) as (proxy, server.names):
            server.trust = ssl.create_default_context(cafile=folder / "root.crt")
            server.client_env = {
                "PATH": os.environ["PATH"],
                "E2B_DOMAIN": server.env["E2B_DOMAIN"],
                "E2B_API_KEY": server.api_key,
                "SSL_CERT_FILE": str(folder / "root.crt"),
                "NODE_EXTRA_CA_CERTS": str(folder / "root.crt"),
                "https_proxy": proxy,
            }
            run([sys.executable, "-c", TRY_PYQWEST, address], server.client_env)
            assert server.names == {address}, "the SDK would pass the proxy by, and ask this machine's resolver"
            yield server


def run(command, env):
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=2 * PATIENCE_SECONDS)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_env_file_has_the_name_that_fits_the_certificate(wild):
    assert (wild.env["E2B_DOMAIN"], wild.url) == (DOMAIN, f"https://api.{DOMAIN}")
    assert "warning" not in wild.log()


@pytest.mark.parametrize("python", [sys.executable, NAMED_SDK_PYTHON], ids=["newest", "2.6"])
def test_the_python_sdk(wild, python):
    seen = json.loads(run([python, PROGRAMS / "by_domain.py"], wild.client_env))

    sandbox_id = seen.pop("id")
    assert seen == {"cell": "42", "context": "NameError", "command": "written", "signed": "written", "port": "written"}
    assert wild.names >= {f"api.{DOMAIN}:443", *(f"{port}-{sandbox_id}.{DOMAIN}:443" for port in (49983, 49999, 8000))}


def test_the_openai_agents_sdk(wild):
    users = ["analyst"] if os.geteuid() == 0 else []  # The reduced mode has one account.
    command = [OPENAI_AGENTS_PYTHON, PROGRAMS / "openai_agents.py", *users]
    with subprocess.Popen(command, env=wild.client_env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as agent:
        seen = json.loads(agent.stdout.readline())
        page = httpx.get(seen["url"], proxy=wild.client_env["https_proxy"], verify=wild.trust)

    assert (seen["note"], seen["users"], page.text) == ("written", [*users, "user"], "from the manifest")
    assert agent.returncode == 0


def test_the_javascript_sdk(wild):
    assert run(["node", ROOT / "tests/js/ports.js", str(wild.address[1])], wild.client_env) == "passed\n"


def test_a_websocket_over_tls(wild):
    path = {"PYTHONPATH": f"{PROGRAMS.parent}:{PROGRAMS}"}
    sandbox_id = run([sys.executable, "-c", START_APP], wild.client_env | path)
    client = Client(wild.address, {"Host": f"8000-{sandbox_id.strip()}.{DOMAIN}"})
    large = os.urandom(6 << 20)

    with open_websocket(client, ssl=wild.trust) as peer:
        assert json.loads(peer.recv(PATIENCE_SECONDS))["X-Forwarded-Proto"] == "https"
        for message in "small", large, "small":
            peer.send(message)
            assert peer.recv(PATIENCE_SECONDS) == message
    assert peer.close_code == 1000
