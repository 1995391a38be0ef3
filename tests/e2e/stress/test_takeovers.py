"""The server is replaced and killed again and again while clients work, and they lose nothing.

For a longer run, set TAKEOVER_ROUNDS=100 and TAKEOVER_CLIENTS=32.
"""

import collections
import http.client
import json
import os
import random
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.holdings import idle_holdings_of, wait_for_holdings
from harness.restarts import REDUCED
from harness.server import ENVD_PORT, INTERPRETER_PORT
from harness.waiting import PATIENCE_SECONDS, wait_until

ROUNDS, CLIENTS = int(os.environ.get("TAKEOVER_ROUNDS", 4)), int(os.environ.get("TAKEOVER_CLIENTS", 6))
# A generator is lost by any save and load, so it shows that the process is still the first one.
SETUP = "import itertools, time\nturns = (turn for turn in itertools.count())"
CELL = """turn = next(turns)
for line in range({lines}):
    print(turn, line, flush=True)
    time.sleep({pause})"""


class Client:
    """Keeps one connection, as an SDK does. It may lose that only where the test allows."""

    def __init__(self, server, seed, may_be_cut):
        self.server, self.rng, self.may_be_cut = server, random.Random(seed), may_be_cut
        self.connection = http.client.HTTPConnection(*server.anonymous.address, timeout=PATIENCE_SECONDS)
        self.tally = collections.Counter()
        self.create()

    def persist(self, attempt):
        deadline = time.monotonic() + 3 * PATIENCE_SECONDS
        while True:
            try:
                return attempt()
            except (ConnectionError, http.client.HTTPException):
                assert self.may_be_cut.is_set()
                assert time.monotonic() < deadline
                self.connection.close()
                self.tally["cuts"] += 1

    def send(self, method, target, body, headers):
        self.connection.request(method, target, body if isinstance(body, bytes) else json.dumps(body), headers)
        return self.connection.getresponse()

    def ask(self, method, target, body=b"", headers=None, also=None):
        """`also` is the status that shows that an attempt whose reply was lost had succeeded."""
        cuts = self.tally["cuts"]

        def attempt():
            response = self.send(method, target, body, self.server.control.headers | (headers or {}))
            return response.status, response.read()

        status, reply = self.persist(attempt)
        assert status < 300 or (status == also and self.tally["cuts"] > cuts), (method, target, status, reply)
        return reply

    def headers(self, port):
        return self.server.client_for(self.access, port).headers

    def run(self, code):
        events, headers = [], self.headers(INTERPRETER_PORT) | {"Idempotency-Key": uuid.uuid4().hex}
        execution_id = None

        def attempt():
            nonlocal execution_id
            if execution_id:
                response = self.send(
                    "GET", f"/hutch/v1/executions/{execution_id}/events?from={len(events)}", b"", headers
                )
            else:
                response = self.send("POST", "/execute", {"code": code}, headers)
            assert response.status == 200, response.read()
            execution_id = execution_id or response.headers["Hutch-Execution-Id"]
            whole_lines = (json.loads(line) for line in response if line.endswith(b"\n"))
            events.extend(event for event in whole_lines if event["type"] != "keepalive")
            response.close()
            if not events or events[-1]["type"] != "end_of_execution":
                raise ConnectionError("the stream was cut")

        self.persist(attempt)
        assert {event["type"] for event in events} <= {"number_of_executions", "stdout", "end_of_execution"}, events
        return "".join(event["text"] for event in events if event["type"] == "stdout")

    def create(self):
        key = {"Idempotency-Key": uuid.uuid4().hex}
        self.access = json.loads(self.ask("POST", "/sandboxes", {"timeout": 3000}, key))
        self.path, self.turn = f"/sandboxes/{self.access['sandboxID']}", 0
        self.run(SETUP)

    def run_a_cell(self):
        lines, pause = self.rng.choice([(1, 0), (1, 0), (300, 0), (20, 0.02), (40, 0.05)])
        printed = self.run(CELL.format(lines=lines, pause=pause))
        assert printed == "".join(f"{self.turn} {line}\n" for line in range(lines))
        self.turn += 1

    def write_a_file(self):
        content, headers = self.rng.randbytes(50_000), self.headers(ENVD_PORT)
        self.ask("POST", "/files?path=data", content, headers | {"Content-Type": "application/octet-stream"})
        assert self.ask("GET", "/files?path=data", headers=headers) == content

    def move_the_deadline(self):
        before = json.loads(self.ask("GET", self.path))["endAt"]
        self.ask("POST", f"{self.path}/timeout", {"timeout": 3001})
        assert json.loads(self.ask("GET", self.path))["endAt"] >= before

    def pause_and_resume(self):
        self.ask("POST", f"{self.path}/pause", {}, also=409)
        assert json.loads(self.ask("GET", self.path))["state"] == "paused"
        self.ask("POST", f"{self.path}/connect", {"timeout": 3000})

    def start_afresh(self):
        self.ask("DELETE", self.path, also=404)
        self.create()

    def work(self, is_over):
        actions = [self.run_a_cell] * 8
        actions += [self.write_a_file, self.move_the_deadline, self.pause_and_resume, self.start_afresh]
        while not is_over.is_set():
            action = self.rng.choice(actions)
            action()
            self.tally[action.__name__] += 1
            time.sleep(self.rng.choice([0, 0, 0.3]))
        self.run_a_cell()


def under_load(clients, take_over):
    is_over, rng = threading.Event(), random.Random(0)
    with ThreadPoolExecutor(len(clients)) as pool:
        work = [pool.submit(client.work, is_over) for client in clients]
        try:
            for _ in range(ROUNDS):
                time.sleep(rng.uniform(0.1, 0.6))
                if any(each.done() for each in work):
                    break
                take_over()
        finally:
            is_over.set()
        for each in work:
            each.result()


@pytest.mark.timeout(180 + 30 * ROUNDS)
@pytest.mark.parametrize("mode", [(), REDUCED], ids=["usual", "reduced"])
def test_no_sandbox_cell_or_line_is_lost_or_repeated_and_nothing_leaks(start_server, mode):
    server = start_server("--pool-size", 0, "--frozen-seconds", 3600, *mode)
    holdings, may_be_cut = idle_holdings_of(server), threading.Event()
    clients = [Client(server, seed, may_be_cut) for seed in range(CLIENTS)]

    def replace():
        # A stream is cut once four servers have followed its own.
        wait_until(lambda: len(server.hutchd_pids()) <= 4, "the oldest server has finished")
        server.replace()

    under_load(clients, replace)
    may_be_cut.set()
    under_load(clients, server.crash)

    listed = {sandbox["sandboxID"] for sandbox in server.control.get("/v2/sandboxes").json()}
    assert listed == {client.access["sandboxID"] for client in clients}
    tally = sum((client.tally for client in clients), collections.Counter())
    print(dict(tally))
    assert tally["cuts"] > 0
    for client in clients:
        client.connection.close()
    server.kill_sandboxes()
    wait_for_holdings(server, holdings)
