"""A real hutchd, started for a test and held to a clean log and a clean exit."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
from ipaddress import ip_address
from urllib.parse import urlsplit

from e2b_code_interpreter import Sandbox

from harness import ready_made
from harness.client import Client
from harness.paths import HUTCHD
from harness.processes import ProcessSet, children, descriptors_besides_clients, named
from harness.waiting import PATIENCE_SECONDS, wait_until

ENVD_PORT = "49983"
INTERPRETER_PORT = "49999"
# Nothing answers there, so no name that a test mentions can lead off this machine.
NO_DNS_SERVER = "127.0.0.1:9"
EXIT_WORK_LOST = 3
TAKEN_OVER = "has taken over"
SANITIZER_REPORT = re.compile(r"Sanitizer|runtime error:")


def check_stays_here(env):
    """Refuses settings that would let an SDK reach beyond this machine."""
    assert {"E2B_API_URL", "E2B_SANDBOX_URL", "E2B_API_KEY", "E2B_DOMAIN"} <= env.keys()
    for name in env:
        if name.endswith("_URL"):
            host = urlsplit(env[name]).hostname
            assert host.endswith(".invalid") or ip_address(host).is_loopback, f"{name} is {env[name]}"
    domain = env["E2B_DOMAIN"].split(":")[0]
    assert domain.endswith((".invalid", "localhost")), "the SDKs build other URLs from this domain"


def read_env_file(path):
    """The SDKs' variables, without the lines that only a shell can evaluate."""
    lines = [shlex.split(line) for line in path.read_text().splitlines() if line.startswith("export E2B_")]
    env = dict(assignment.split("=", 1) for _, assignment in lines)
    check_stays_here(env)
    return env


def refused_start(state_dir, *options, launcher=()):
    """Returns what a server that must not start has to say."""
    listen = [] if "--listen" in options else ["--listen", "127.0.0.1:0"]
    command = [*launcher, HUTCHD, *listen, "--state-dir", state_dir, *options]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert result.returncode > 0
    assert "Sanitizer" not in result.stderr
    assert not os.path.exists(f"{state_dir}/env") or "another hutchd" in result.stderr
    return result.stderr


class Endpoint:
    """An address that speaks the API: a server's, or a cluster's."""

    def point_at(self, env):
        check_stays_here(env)
        self.env = env
        self.url = self.env["E2B_API_URL"]
        self.api_key = self.env["E2B_API_KEY"]
        url = urlsplit(self.url)
        self.anonymous = Client((url.hostname, url.port), {})
        self.control = self.anonymous.with_headers({"X-API-Key": self.api_key})
        self.sdk_options = {
            "api_url": self.url,
            "sandbox_url": self.env["E2B_SANDBOX_URL"],
            "api_key": self.api_key,
            "domain": self.env["E2B_DOMAIN"],
        }

    def create_sandbox(self, **options):
        return Sandbox.create(**options, **self.sdk_options)

    def kill_sandboxes(self):
        for sandbox in self.control.get("/v2/sandboxes").json():
            self.control.request("DELETE", f"/sandboxes/{sandbox['sandboxID']}")

    def envd(self, sandbox):
        """A client for the sandbox's files and health."""
        token = self.control.get(f"/sandboxes/{sandbox.sandbox_id}").json()["envdAccessToken"]
        return self.anonymous.with_headers(
            {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": ENVD_PORT, "X-Access-Token": token}
        )

    def interpreter(self, sandbox):
        """A client for the sandbox's cells."""
        return self.anonymous.with_headers(
            {
                "E2b-Sandbox-Id": sandbox.sandbox_id,
                "E2b-Sandbox-Port": INTERPRETER_PORT,
                "E2B-Traffic-Access-Token": sandbox.traffic_access_token,
            }
        )

    def client_for(self, access, port):
        """A client for one port of the sandbox that a reply to a create describes."""
        return self.anonymous.with_headers(
            {
                "E2b-Sandbox-Id": access["sandboxID"],
                "E2b-Sandbox-Port": port,
                "X-Access-Token": access["envdAccessToken"],
                "E2B-Traffic-Access-Token": access["trafficAccessToken"],
            }
        )


class Server(Endpoint):
    def __init__(
        self,
        directory,
        options=(),
        *,
        listen="127.0.0.1:0",
        state_dir=None,
        program=HUTCHD,
        launcher=(),
        environ=None,
        preload=True,
    ):
        """Starts the server in `directory`, which also takes its log. Call wait_until_ready() next.

        Preloading NumPy, pandas and matplotlib is most of what a start costs.
        """
        self.env_file = directory / (state_dir or "state") / "env"
        self.state_dir = self.env_file.parent
        self.state_dirs = [self.state_dir]
        self._log_file = directory / "hutchd.log"
        self._checked_lines = 0
        self._program = program
        self._expected_errors = []
        self._killed = False
        self._expected_status = 0
        assert not self.env_file.exists(), "an earlier server's file would pass for this one being ready"
        command = [*launcher, program, "--listen", listen, "--state-dir", state_dir or self.state_dir]
        if "--dns-server" not in options:
            command += ["--dns-server", NO_DNS_SERVER]
        if not preload:
            command += ["--no-usual-preload"]
        if ready_made.TEMPLATE_UNDER_TEST and "--default-template" not in options:
            ready_made.provide(ready_made.TEMPLATE_UNDER_TEST, self.state_dir)
            command += ["--default-template", ready_made.TEMPLATE_UNDER_TEST]
        with self._log_file.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, *map(str, options)],
                cwd=directory,
                env=os.environ | (environ or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def wait_until_ready(self):
        wait_until(lambda: self.env_file.exists() or self.process.poll() is not None, "hutchd is ready")
        assert self.process.poll() is None, f"hutchd exited with {self.process.returncode}:\n{self.log()}"
        self.point_at(read_env_file(self.env_file))

    def _supervisor_pids(self):
        """One at most. A launcher may be its parent."""
        return named([self.process.pid, *children(self.process.pid)], "hutch-supervise")

    def hutchd_pids(self):
        """The supervisor's children of that name, the oldest first."""
        return [pid for supervisor in self._supervisor_pids() for pid in named(children(supervisor), "hutchd")]

    @property
    def pid(self):
        """Of the newest hutchd. The process that was started has become its supervisor."""
        return self.hutchd_pids()[-1]

    def reload(self):
        """Runs `hutchd reload`, and returns how that went."""
        command = [self._program, "reload", "--state-dir", self.state_dir]
        return subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE_SECONDS)

    def _through_take_over(self, action):
        count = self.log().count(TAKEN_OVER)
        action()
        wait_until(lambda: self.log().count(TAKEN_OVER) > count, "a new hutchd has taken over")

    def replace(self):
        """Returns once a new hutchd serves. The old one may still be relaying streams."""
        self._through_take_over(lambda: self.process.send_signal(signal.SIGUSR2))

    def crash(self):
        """Kills hutchd but not its supervisor, and returns once a new one serves."""
        self.expect_error("the server has died, and is started again: it ended with signal SIGKILL")
        self._through_take_over(lambda: os.kill(self.pid, signal.SIGKILL))

    def wait_until_keys_are_open(self):
        """A new server opens that file just after it is ready, and keeps it. Call this before counting descriptors."""
        path = str(self.state_dir / "data/keys.json")
        wait_until(lambda: path in descriptors_besides_clients(self.pid), "hutchd has its keys file open")

    def log(self):
        return self._log_file.read_text(errors="replace")

    def expect_error(self, pattern):
        """Lets the next check of the log pass over error lines that match."""
        self._expected_errors.append(re.compile(pattern))

    def check_log(self):
        """Fails on any sanitizer report or unexpected error since the last check."""
        lines = self.log().split("\n")[self._checked_lines : -1]
        self._checked_lines += len(lines)
        expected, self._expected_errors = self._expected_errors, []
        reports = [line for line in lines if SANITIZER_REPORT.search(line)]
        errors = [line for line in lines if "error:" in line and not any(known.search(line) for known in expected)]
        assert not reports + errors, "hutchd logged:\n" + "\n".join(lines)

    def kill(self):
        """Kills the supervisor, which takes hutchd and every sandbox along."""
        self._killed = True
        with ProcessSet(self.hutchd_pids()) as servers:
            for pid in self._supervisor_pids():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self.process.kill()
            self.process.wait()
            wait_until(lambda: not servers.alive(), "hutchd has died with its supervisor")

    def stop(self, losing=None):
        """Asks for an orderly shutdown and checks that there was one. May be called again.

        With `losing`, it must report lost work, in errors that match this pattern.
        """
        if losing:
            self.expect_error(losing)
            self._expected_status = EXIT_WORK_LOST
        self.process.terminate()
        try:
            self.process.wait(PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill()
            raise AssertionError(f"hutchd ignored SIGTERM:\n{self.log()}") from None
        self.check_log()
        status = self.process.returncode
        assert self._killed or status == self._expected_status, f"exit status {status}:\n{self.log()}"


@contextlib.contextmanager
def running_server(directory, options=(), **settings):
    server = Server(directory, options, **settings)
    try:
        server.wait_until_ready()
        yield server
    finally:
        server.stop()
