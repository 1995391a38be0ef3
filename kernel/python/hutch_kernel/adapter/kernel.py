"""One Jupyter kernel: its process, and the flow of what it says.

Jupyter's protocol has no flow control, and a kernel drops output that is not read at once. So all of it is read, and
the kernel is stopped with SIGSTOP while too much is waiting, or while init takes no more.
"""

import os
import select
import signal
import string
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NoReturn

import zmq
from jupyter_client.kernelspec import KernelSpec

from . import processes
from .connection import Connection, Message

_BACKLOG_MAX_BYTES = 4 << 20
_MESSAGES_PER_TURN = 32
_PIPE_BYTES = 1 << 16
_START_LOG_BYTES = 8000
_START_MAX_SECONDS = 120
_PROBE_SECONDS = 0.1
_STALL_SECONDS = 0.05


class KernelStartError(Exception):
    pass


class Kernel:
    def __init__(self, spec: KernelSpec, transport: str, on_message: Callable[[Message], None]) -> None:
        self.transport = transport
        self.is_ready = False
        self.pids: set[int] = set()  # With any wrapper, but without what cells start.
        self._spec = spec
        self._on_message = on_message
        self._start_log = b""
        self._deadline = time.monotonic() + _START_MAX_SECONDS
        self._probe: str | None = None
        self._has_answered = self._has_published = self._is_held = False
        self._echoed: set[int] = set()
        self.connection = Connection(transport)
        try:
            self._process = self._spawn()
        except OSError as error:
            self.connection.close()
            raise KernelStartError(f"{spec.argv[0]} cannot be run: {error.strerror}") from None
        assert self._process.stdout
        assert self._process.stderr
        self._pipes = {self._process.stdout.fileno(): 1, self._process.stderr.fileno(): 2}
        self._ended_fd = os.pidfd_open(self._process.pid)

    def _spawn(self) -> "subprocess.Popen[bytes]":
        fields = {
            "connection_file": self.connection.file,
            "resource_dir": self._spec.resource_dir,
            "prefix": sys.prefix,
        }
        command = [str(word) for word in self._spec.argv]
        for name, value in fields.items():
            command = [word.replace(f"{{{name}}}", value) for word in command]
        envs = {name: string.Template(str(value)).safe_substitute(os.environ) for name, value in self._spec.env.items()}
        if self._spec.language.lower() == "r" and "TMPDIR" not in os.environ:
            # IRkernel leaves a file for each plot, which in /tmp would be listed among the cell's results.
            with suppress(OSError):
                os.makedirs(folder := os.path.expanduser("~/.cache/tmp"), exist_ok=True)
                envs.setdefault("TMPDIR", folder)
        return subprocess.Popen(command, env={**os.environ, **envs}, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def advance_start(self) -> None:
        """Wait a little for it to be ready. A subscription takes effect late, so it must be heard to publish first."""
        if time.monotonic() > self._deadline:
            self._fail_to_start(f"it did not answer within {_START_MAX_SECONDS} s")
        if self._probe is None and self.connection.is_connected():
            self._probe = self.connection.send("shell", "kernel_info_request", {})
        if not self.pump(_PROBE_SECONDS if self._probe else _PROBE_SECONDS / 5) and self._has_answered:
            self._probe, self._has_answered = None, False
        if self._has_answered and self._has_published:
            self.connection.remove_files()
            self.pids = set(processes.list_group())
            # A kernel that has put its own pipe there, as ipykernel does, both publishes that text and passes it on.
            self._echoed = {pipe for pipe, fd in self._pipes.items() if self._has_replaced(pipe, fd)}
            self.is_ready = True

    def _has_replaced(self, pipe: int, fd: int) -> bool:
        with suppress(OSError):
            return any(not os.path.samefile(f"/proc/{pid}/fd/{fd}", pipe) for pid in self._list_lineage())
        return False

    def _list_lineage(self) -> list[int]:
        """The process, and if that is a wrapper, its line of only children."""
        parents, lineage = processes.list_group(), [self._process.pid]
        while len(children := [pid for pid, parent in parents.items() if parent == lineage[-1]]) == 1:
            lineage += children
        return lineage

    def _fail_to_start(self, reason: str) -> NoReturn:
        processes.send(processes.list_group(), signal.SIGKILL)
        with self._process:
            self.connection.close()
            os.close(self._ended_fd)
        raise KernelStartError(self.add_start_log(reason))

    def add_start_log(self, text: str) -> str:
        return f"{text}\n{self._start_log.decode(errors='replace')}".strip()

    def pump(self, seconds: float | None, wake_fds: Iterable[int] = ()) -> bool:
        """Wait for something to happen, and pass on some output. If the kernel has died, so does this process."""
        watched: list[Any] = [*self.connection.sockets.values(), *self._pipes, self._ended_fd, *wake_fds]
        timeout_ms = 0 if self.connection.backlog_bytes or self._is_held else -1 if seconds is None else seconds * 1000
        ready: list[Any] = [
            source for source, _ in zmq.zmq_poll([(each, zmq.POLLIN) for each in watched], int(timeout_ms))
        ]
        if self._ended_fd in ready:
            self._end()
        self.read_pipes()
        self.connection.gather(_BACKLOG_MAX_BYTES)
        is_busy = bool(ready or self.connection.backlog_bytes)
        if self.connection.backlog_bytes >= _BACKLOG_MAX_BYTES:
            self.hold()
        elif not self.connection.backlog_bytes and self._is_held:
            self._is_held = False
            processes.send(self.pids, signal.SIGCONT)
        self._deliver()
        return is_busy

    def _deliver(self) -> None:
        for _ in range(_MESSAGES_PER_TURN):
            if not self.connection.backlog_bytes:
                return
            try:
                message = self.connection.take()
            except ValueError as error:
                self.write(2, f"[hutch] A message from the kernel was dropped: {error}\n".encode(errors="replace"))
                continue
            if self.is_ready:
                self._on_message(message)
            else:
                self._has_answered |= message["msg_type"] == "kernel_info_reply"
                self._has_published |= message["msg_type"] in ("status", "iopub_welcome")

    def read_pipes(self) -> None:
        """Pass on what it and its children wrote to their own standard output and error."""
        for pipe in select.select(list(self._pipes), [], [], 0)[0]:
            if not (text := os.read(pipe, _PIPE_BYTES)):
                del self._pipes[pipe]
            elif not self.is_ready:
                self._start_log = (self._start_log + text)[-_START_LOG_BYTES:]
            elif pipe not in self._echoed:
                self.write(self._pipes[pipe], text)

    def write(self, fd: int, text: bytes) -> None:
        rest = memoryview(text)
        while rest:
            self.hold_unless_writable(fd)
            rest = rest[os.write(fd, rest if self._is_held else rest[: select.PIPE_BUF]) :]

    def hold_unless_writable(self, fd: int) -> None:
        if not self._is_held and not select.select([], [fd], [], _STALL_SECONDS)[1]:
            self.hold()

    def hold(self) -> None:
        """Stop it until the backlog has been passed on."""
        if not self._is_held:
            self._is_held = True
            processes.send(self.pids, signal.SIGSTOP)

    def interrupt(self, spared: set[int]) -> None:
        if self._spec.interrupt_mode == "message":
            self.connection.send("control", "interrupt_request", {})
        else:
            processes.send(processes.list_all_but(spared), signal.SIGINT)

    def _end(self) -> NoReturn:
        returncode = self._process.wait()
        time.sleep(_STALL_SECONDS)  # Its last messages may still be with ZeroMQ's thread.
        self.read_pipes()
        self.connection.gather(2 * _BACKLOG_MAX_BYTES)
        while self.connection.backlog_bytes:
            self._deliver()
        if self.is_ready:
            processes.end_as(returncode)
        self._fail_to_start(f"it ended with {f'status {returncode}' if returncode >= 0 else f'signal {-returncode}'}")
