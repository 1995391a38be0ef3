"""A real HAProxy with the shipped configuration, as the one address of some nodes."""

import contextlib
import os
import re
import socket
import subprocess
import uuid

from harness.paths import ROOT
from harness.server import Endpoint, read_env_file
from harness.waiting import PATIENCE_SECONDS, wait_until

SCRIPTS = ROOT / "deploy/cluster"
ID_DIGITS = 20


def node_of(sandbox):
    return getattr(sandbox, "sandbox_id", sandbox)[:-ID_DIGITS]


@contextlib.contextmanager
def reserved_address():
    """A server may listen on it, but Linux gives its port to no one else while that server restarts."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def documented_env_file(url, api_key):
    """What the manual tells a cluster's clients to set."""
    [text] = re.findall(r"(?s)```sh\n(export E2B_.*?)```", (ROOT / "docs/cluster.md").read_text())
    text = text.replace("https://hutch.example.com", url).replace("hutch.example.com", "127.0.0.1")
    return text.replace("e2b_...", api_key)


class Proxy(Endpoint):
    def __init__(self, directory, addresses, api_key, log_level="notice"):
        """`addresses` gives each node's HOST:PORT by its name."""
        config = (SCRIPTS / "haproxy.cfg").read_text().replace("daemon notice", f"daemon {log_level}")
        if os.geteuid() != 0:
            config = config.replace("    user haproxy\n    group haproxy\n", "")
        config += "".join(f"    server {name} {address}\n" for name, address in addresses.items())
        (directory / "haproxy.cfg").write_text(config)
        self._log_file = directory / "haproxy.log"
        self._checked_bytes = 0

        with socket.create_server(("127.0.0.1", 0)) as listener, self._log_file.open("wb") as log:
            settings = {
                "HUTCH_PROXY_LISTEN": f"fd@{listener.fileno()}",
                "HUTCH_PROXY_SCRIPTS": str(SCRIPTS),
                "HUTCH_PROXY_SOCKET": f"abns@hutch-test-{uuid.uuid4()}",
            }
            self.process = subprocess.Popen(
                ["/usr/sbin/haproxy", "-db", "-f", directory / "haproxy.cfg"],
                env=os.environ | settings,
                pass_fds=[listener.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            url = "http://{}:{}".format(*listener.getsockname())
        self.env_file = directory / "env"
        self.env_file.write_text(documented_env_file(url, api_key))
        self.point_at(read_env_file(self.env_file))

    def wait_until_serving(self, names):
        """Until creates reach exactly these nodes."""

        def reached():
            assert self.process.poll() is None, self.log()
            # Until its first checks, HAProxy takes every node to be up.
            with contextlib.suppress(ConnectionError):
                return {self.anonymous.get("/health").headers["Hutch-Node"] for _ in range(20)}

        wait_until(lambda: reached() == set(names), f"the proxy sends new work to {names}")

    def log(self):
        return self._log_file.read_text(errors="replace")

    def check_log(self):
        log = self.log()
        news, self._checked_bytes = log[self._checked_bytes :], len(log)
        assert "Lua" not in news, news
        assert "hutch:" not in news, news


@contextlib.contextmanager
def running_proxy(directory, addresses, api_key, **settings):
    proxy = Proxy(directory, addresses, api_key, **settings)
    try:
        yield proxy
        proxy.check_log()
    finally:
        proxy.process.terminate()
        proxy.process.wait(PATIENCE_SECONDS)
