"""Cells and inquiries, as requests to a Jupyter kernel. The kernel starts with the first of them."""

import json
import os
import select
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from jupyter_client.kernelspec import KernelSpec

import _hutch

from ..base import streams
from ..display import events
from . import envs, outputs, processes
from .connection import Message
from .kernel import Kernel, KernelStartError

# The JVM's ZeroMQ only pretends to have ipc sockets.
_TCP_LANGUAGES = {"clojure", "groovy", "java", "kotlin", "scala"}
# How long after these messages a kernel is taken to be in the cell's code. It may lose an earlier interrupt.
_SETTLE_SECONDS = {"status": 0.5, "execute_input": 0.1}
# A longer start counts as the cell's time. Init can end a cell that has not begun only by killing its context.
_FREE_START_SECONDS = 3.0
_ANSWER_MAX_BYTES = 1_000_000  # Init accepts a megabyte.
_TICK_SECONDS = 0.025
# How long a reply may lag behind the kernel's idle status. An interrupted cell has two seconds in all.
_LATE_ANSWER_SECONDS = 3.0
_LATE_REPLY_SECONDS = 0.5


@dataclass
class _Request:
    id: str
    is_cell: bool
    settled_at: float | None = None
    idle_at: float | None = None
    reply: Message | None = None


class Adapter:
    def __init__(self, language: str, spec_folder: str | None, last_cell: int) -> None:
        self._name = language
        self._spec_folder = spec_folder
        self._last_cell = last_cell
        self._language = ""  # The spec's.
        self._kernel: Kernel | None = None
        self._request: _Request | None = None
        self._given: dict[str, str] = {}  # The sandbox's variables that a running kernel has yet to get.
        self._is_interrupted = False
        self._signal_fd, wakeup_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup_fd, warn_on_full_buffer=False)
        signal.signal(signal.SIGINT, self._on_sigint)
        _hutch.note_idle_loop(-1)

    def _on_sigint(self, _number: int, _frame: object) -> None:
        self._is_interrupted = True

    def give(self, variables: Mapping[str, str]) -> None:
        self._given.update(variables)

    def wait_for_request(self, fd: int) -> None:
        while not select.select([fd], [], [], 0 if self._kernel else None)[0]:
            if self._kernel and self._kernel.is_ready:
                self._kernel.pump(None, [fd])
            else:
                with suppress(KernelStartError):  # The next request tries again, and is told.
                    self._advance_start()

    def run_cell(self, code: str, variables: Mapping[str, str]) -> None:
        self._last_cell += 1
        self._is_interrupted = False
        try:
            error = self._run(code.removeprefix("\ufeff"), variables)
        except (KernelStartError, ValueError) as failure:
            error = self._describe(failure)
        _hutch.send_started(self._last_cell)
        if error is not None:
            _hutch.send_error(events.encode_error_text(*outputs.describe_error(error)))

    def inquire(self, kind: str, content: Message) -> Message:
        """The content of the kernel's reply."""
        self._is_interrupted = False
        try:
            while not (kernel := self._advance_start()).is_ready:
                if self._is_interrupted:
                    return _make_error("TimeoutError", "the kernel is still starting")
        except KernelStartError as failure:
            return self._describe(failure)
        request = self._request = _Request(kernel.connection.send("shell", f"{kind}_request", content), is_cell=False)
        # Some kernels pass over a request that they do not know.
        while request.reply is None and not self._is_interrupted and _age(request.idle_at) < _LATE_ANSWER_SECONDS:
            self._pump(kernel, request)
        if request.reply is None and request.idle_at is None and request.settled_at is not None:
            kernel.interrupt(set(processes.list_group()) - kernel.pids)
        if len(json.dumps(request.reply)) > _ANSWER_MAX_BYTES:
            return _make_error("ValueError", "the kernel's answer is too long")
        if request.reply is None and self._is_interrupted:
            return _make_error("TimeoutError", "the answer took too long")
        return request.reply or _make_error("NotImplementedError", "the kernel did not answer")

    def _describe(self, failure: Exception) -> Message:
        value = (
            f"The {self._name} kernel did not start: {failure}" if isinstance(failure, KernelStartError) else failure
        )
        return _make_error(type(failure).__name__, str(value))

    def _run(self, code: str, variables: Mapping[str, str]) -> Mapping[str, object] | None:
        began_ns, began_at = time.process_time_ns(), time.monotonic()
        while not (kernel := self._advance_start()).is_ready:
            if self._is_interrupted:
                streams.note(
                    kernel.add_start_log(
                        f"[hutch] The {self._name} kernel is still starting, so this cell did not run."
                    )
                )
                return _make_error("KeyboardInterrupt")
            if _age(began_at) > _FREE_START_SECONDS:
                _hutch.send_started(self._last_cell)
        write = envs.WRITERS.get(self._language)
        if variables and write is None:
            raise ValueError(
                f"a {self._name} cell cannot have variables of its own, as Hutch knows no way to set them in that "
                "language; give them to the sandbox when you create it"
            )
        self._pass_on_given(kernel)
        restore = None
        if variables and write:
            change, restore = write(variables)
            self._run_silently(kernel, change)

        earlier_cpu_us, _ = processes.take_usage(kernel.pids)
        _hutch.send_started(self._last_cell)
        reply = self._execute(kernel, code, is_cell=True)
        kernel.read_pipes()
        self._outputs.send_updates()
        error, self._outputs.error = self._outputs.error, None
        cpu_us, peak_bytes = processes.take_usage(kernel.pids)
        if restore:
            try:
                self._run_silently(kernel, restore)
            except ValueError as failure:
                streams.note(f"[hutch] This cell's variables may outlast it: {failure}")
        own_cpu_us = (time.process_time_ns() - began_ns) // 1000
        _hutch.note_shell_usage(cpu_us - earlier_cpu_us - own_cpu_us, peak_bytes)
        if "ask_exit" in str(reply.get("payload")):
            streams.note(
                "[hutch] The cell asked to exit, which not every kernel does. Restart the context for a new session."
            )
        if error or reply.get("status") == "ok":
            return error
        return reply if "ename" in reply or not self._is_interrupted else _make_error("KeyboardInterrupt")

    def _pass_on_given(self, kernel: Kernel) -> None:
        given, self._given = self._given, {}
        if not given:
            return
        try:
            if self._language not in envs.WRITERS:
                raise ValueError("they were set after its kernel started")
            self._run_silently(kernel, envs.WRITERS[self._language](given)[0])
        except ValueError as failure:
            streams.note(f"[hutch] Until it is restarted, this context lacks {', '.join(given)}: {failure}")

    def _run_silently(self, kernel: Kernel, code: str) -> None:
        reply = self._execute(kernel, code, is_cell=False)
        if reply.get("status") != "ok":
            raise ValueError(f"the kernel could not set the variables: {outputs.describe_error(reply)[1]}")

    def _execute(self, kernel: Kernel, code: str, *, is_cell: bool) -> Message:
        content = {"code": code, "silent": not is_cell, "store_history": is_cell, "user_expressions": {}}
        content |= {"allow_stdin": False, "stop_on_error": False}
        spared = set(processes.list_group()) - kernel.pids  # What earlier cells left running.
        request = self._request = _Request(kernel.connection.send("shell", "execute_request", content), is_cell)
        may_interrupt = is_cell
        while request.idle_at is None or (
            request.reply is None and not (self._is_interrupted and _is_overdue(request))
        ):
            is_running = _age(request.settled_at) > 0 and request.idle_at is None and request.reply is None
            if may_interrupt and self._is_interrupted and is_running:
                may_interrupt = False
                kernel.interrupt(spared)
            self._pump(kernel, request)
        return request.reply or {}

    def _pump(self, kernel: Kernel, request: _Request) -> None:
        has_deadline = self._is_interrupted or request.idle_at is not None
        kernel.pump(_TICK_SECONDS if has_deadline else None, [self._signal_fd])
        with suppress(BlockingIOError):
            os.read(self._signal_fd, select.PIPE_BUF)

    def _on_message(self, message: Message) -> None:
        assert self._kernel
        kind, content, request = message["msg_type"], message["content"], self._request
        if request is not None and (message["parent_header"] or {}).get("msg_id") != request.id:
            request = None
        if kind == "input_request":  # Some ask although they were told not to.
            self._outputs.print(2, "[hutch] A cell has no standard input: pass the value in the code or in a file.\n")
            self._kernel.connection.send("stdin", "input_reply", {"value": ""}, message)
        elif request is None:
            self._outputs.add(kind, content, is_of_cell=False)
        elif kind == "execute_input" or (kind == "status" and content.get("execution_state") == "busy"):
            request.settled_at = time.monotonic() + _SETTLE_SECONDS[kind]
        elif kind == "status" and content.get("execution_state") == "idle":
            request.idle_at = time.monotonic()
        elif kind.endswith("_reply"):
            request.reply = content
        elif request.is_cell:
            self._outputs.add(kind, content, is_of_cell=True)

    def _advance_start(self) -> Kernel:
        kernel = self._kernel or self._launch(None)
        if not kernel.is_ready:
            try:
                kernel.advance_start()
            except KernelStartError:
                self._kernel = None
                if kernel.transport == "tcp":
                    raise
                kernel = self._launch("tcp")  # A spec does not say whether its kernel has ipc sockets.
        return kernel

    def _launch(self, transport: str | None) -> Kernel:
        if self._spec_folder is None:
            raise KernelStartError("it is no longer installed. Install it, and restart the context.")
        try:
            spec = KernelSpec.from_resource_dir(self._spec_folder)
            self._language = spec.language.lower()
            transport = transport or ("tcp" if self._language in _TCP_LANGUAGES else "ipc")
            self._kernel = Kernel(spec, transport, self._on_message)
        except KernelStartError:
            raise
        except Exception as error:
            raise KernelStartError(f"{type(error).__name__}: {error}") from None
        self._outputs = outputs.Outputs(self._kernel)
        if self._language != "java":  # It needs them as properties too.
            self._given.clear()
        return self._kernel


def _make_error(name: str, value: str = "") -> Message:
    return {"status": "error", "ename": name, "evalue": value, "traceback": []}


def _age(moment: float | None) -> float:
    return 0 if moment is None else time.monotonic() - moment


def _is_overdue(request: _Request) -> bool:
    return _age(request.idle_at) > _LATE_REPLY_SECONDS
