"""Hutch through its HTTP API, with the standard library's client on one kept-alive connection."""

import json
import shlex
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from bench.backend import PATIENCE_SECONDS

HUTCHD = Path(__file__).resolve().parents[1] / "build/bin/hutchd"


class Hutch:
    crowd_size = 50

    def __init__(self, connection: HTTPConnection, api_key: str) -> None:
        self._connection = connection
        self.control_headers = {"X-API-Key": api_key}

    def request(self, method: str, target: str, headers: dict[str, str], body: object = None) -> bytes:
        content = None if body is None else json.dumps(body).encode()
        self._connection.request(method, target, content, headers | {"Content-Type": "application/json"})
        response = self._connection.getresponse()
        reply = response.read()
        if response.status >= 300:
            raise RuntimeError(f"{method} {target} answered {response.status}: {reply!r}")
        return reply

    def create(self, **settings: object) -> "Sandbox":
        body = {"templateID": "code-interpreter-v1"} | settings
        reply = self.request("POST", "/v2/sandboxes", self.control_headers, body)
        fields = json.loads(reply)
        return Sandbox(self, fields["sandboxID"], fields["trafficAccessToken"])


class Sandbox:
    def __init__(self, server: Hutch, sandbox_id: str, token: str) -> None:
        self._server = server
        self._id = sandbox_id
        self._headers = {"E2b-Sandbox-Id": sandbox_id, "E2b-Sandbox-Port": "49999", "E2B-Traffic-Access-Token": token}

    def run(self, code: str, context_id: str | None = None) -> str:
        text = ""
        body = {"code": code, "context_id": context_id}
        for line in self._server.request("POST", "/execute", self._headers, body).splitlines():
            event = json.loads(line)
            if event["type"] == "error":
                raise RuntimeError(f"a cell failed in Hutch: {event['name']}: {event['value']}")
            if event["type"] == "result" and event["is_main_result"]:
                text = event["text"]
        return text

    def fork(self) -> str:
        """Returns the new context's id."""
        return str(json.loads(self._server.request("POST", "/hutch/v1/contexts/python/fork", self._headers))["id"])

    def remove_context(self, context_id: str) -> None:
        self._server.request("DELETE", f"/contexts/{context_id}", self._headers)

    def close(self) -> None:
        self._server.request("DELETE", f"/sandboxes/{self._id}", self._server.control_headers)


def _wait_for_env(process: subprocess.Popen[bytes], env_file: Path, log: Path) -> dict[str, str]:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not env_file.exists():
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"hutchd did not start:\n{log.read_text()}")
        time.sleep(0.05)
    words = shlex.split(env_file.read_text(), comments=True)
    return dict(word.split("=", 1) for word in words if word != "export")


@contextmanager
def serve(options: Sequence[str]) -> Iterator[Hutch]:
    """Runs a private hutchd on loopback."""
    with TemporaryDirectory(prefix="hutch-bench-") as directory:
        state, log = Path(directory, "state"), Path(directory, "log")
        with log.open("wb") as output:
            command = [str(HUTCHD), "--listen", "127.0.0.1:0", "--state-dir", str(state), *options]
            process = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            env = _wait_for_env(process, state / "env", log)
            with closing(HTTPConnection(urlsplit(env["E2B_API_URL"]).netloc, timeout=PATIENCE_SECONDS)) as connection:
                yield Hutch(connection, env["E2B_API_KEY"])
        finally:
            process.terminate()
            process.wait(PATIENCE_SECONDS)
