"""Throughput through egress, beside the same client and origin on a direct loopback connection."""

import inspect
import os
import socket
import socketserver
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from bench import hutch
from bench.backend import PATIENCE_SECONDS

NAME = "relay"
ROUNDS = 9
ORIGIN_NAME = "origin.test"
TRANSFER_BYTES = 1 << 30
POLICIES = {"open": {}, "allow-list": {"allowOut": [ORIGIN_NAME], "denyOut": ["0.0.0.0/0"]}}
METHODS = {"download": "GET", "upload": "POST"}


@dataclass(frozen=True)
class Transfer:
    policy: str
    direction: str
    direct_mb_per_second: list[float] = field(default_factory=list)
    relayed_mb_per_second: list[float] = field(default_factory=list)


def _move(connection: socket.socket, size: int, sends: bool) -> None:
    block = memoryview(bytearray(1 << 20))
    while size > 0:
        count = connection.send(block[:size]) if sends else connection.recv_into(block[:size])
        if count == 0:
            raise EOFError(f"the connection ended {size} bytes short")
        size -= count


def _client(address: tuple[str, int], host: str, method: str, size: int) -> float:
    """Returns MB/s. It speaks HTTP so that an allow-list's check of the name has work to do."""
    sends = method == "POST"
    with socket.create_connection(address) as connection:
        start = time.perf_counter()
        connection.sendall(f"{method} / HTTP/1.1\r\nHost: {host}\r\nContent-Length: {size * sends}\r\n\r\n".encode())
        _move(connection, size, sends)
        _move(connection, 1, sends=False)
        return size / (time.perf_counter() - start) / 1e6


class _Origin(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := self.request.recv(1)):
            head += byte
        _move(self.request, TRANSFER_BYTES, sends=head.startswith(b"GET"))
        self.request.sendall(b".")


@contextmanager
def _serve_origin() -> Iterator[int]:
    with socketserver.TCPServer(("127.0.0.1", 0), _Origin) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def _client_call(address: tuple[str, int], direction: str) -> str:
    return f"_client({address}, {ORIGIN_NAME!r}, {METHODS[direction]!r}, {TRANSFER_BYTES})"


def measure(rounds: int) -> list[Transfer]:
    print(f"==> Measuring {NAME}, {rounds} rounds", file=sys.stderr)
    source = "\n".join(["import socket, time", inspect.getsource(_move), inspect.getsource(_client)])
    transfers = [Transfer(policy, direction) for policy in POLICIES for direction in METHODS]
    # The direct client has no CPU quota, so the sandbox gets one that it cannot reach.
    cpus = f"--cpus={len(os.sched_getaffinity(0))}"
    with _serve_origin() as port, hutch.serve([cpus, f"--service={ORIGIN_NAME}:80=127.0.0.1:{port}"]) as server:
        for transfer in transfers:
            direct = [sys.executable, "-c", f"{source}\nprint({_client_call(('127.0.0.1', port), transfer.direction)})"]
            relayed = f"{source}\n{_client_call((ORIGIN_NAME, 80), transfer.direction)}"
            with closing(server.create(network=POLICIES[transfer.policy])) as sandbox:
                for _ in range(rounds):
                    transfer.direct_mb_per_second.append(
                        float(subprocess.check_output(direct, timeout=PATIENCE_SECONDS))
                    )
                    transfer.relayed_mb_per_second.append(float(sandbox.run(relayed)))
    return transfers


def table(transfers: Sequence[Transfer]) -> str:
    lines = ["| Median MB/s | Through egress | Direct | Ratio | Samples each |", "|---|---|---|---|---|"]
    for transfer in transfers:
        relayed, direct = map(statistics.median, (transfer.relayed_mb_per_second, transfer.direct_mb_per_second))
        figures = f"{relayed:,.0f} | {direct:,.0f} | {relayed / direct:.2f} | {len(transfer.direct_mb_per_second)}"
        lines.append(f"| {transfer.direction.capitalize()}, {transfer.policy} | {figures} |")
    return "\n".join(lines)
