"""One cell, from its first event to its last."""

import json
import os
import sys
import traceback
from asyncio import CancelledError
from contextlib import suppress
from typing import Any, NoReturn

import _hutch

from .. import shell, tool_calls, tools
from ..base import environment, eventloop, streams, strict_json, tracebacks
from ..display import events
from ..packages import foreign_system, imports, system_libraries
from ..shell import background, interrupts
from . import contexts


def run_cell(code: str, envs: dict[str, str], declared_tools: str | None = None, notebook: str | None = None) -> None:
    """Run code with envs set for its duration. Whatever goes wrong becomes the cell's error; this never raises."""
    events.is_for_notebook = notebook is not None
    if contexts.adapter is not None:
        contexts.adapter.run_cell(code, envs)
        return
    cell = _Cell(code, envs, declared_tools, notebook)
    try:
        # Only what can run the user's code is interruptible, so that SIGINT cannot tear the clean-up.
        with environment.overridden(envs), tool_calls.keeping_connection():
            interrupts.call_interruptibly(cell.run)
    except BaseException as error:
        cell.fail(error)
    cell.finish()


class _Cell:
    def __init__(self, code: str, envs: dict[str, str], declared_tools: str | None, notebook: str | None) -> None:
        self._code = code.removeprefix("\ufeff")  # A file's byte-order mark, which open().read() keeps.
        self._declared_tools = declared_tools
        self._envs = envs
        self._shell = shell.current()
        self._options = json.loads(notebook) if notebook else {}
        # Init takes a context whose count is 0 to have no variables, so the first cell always counts.
        self._is_counted: bool = self._options.get("store_history", True) or self._shell.execution_count == 1
        self._number: int = self._shell.execution_count - (not self._is_counted)
        self._pid = os.getpid()
        self._started = False
        self._error_event: bytes | None = None

    def run(self) -> None:
        self._announce()
        if contexts.bash is not None:
            self._shell.execution_count = self._number + 1
            contexts.bash.run(self._code, self._envs)
            return
        self._reset_leftovers()
        if self._declared_tools is not None:
            self._define_tools(self._declared_tools)
        outcome = self._shell.run_cell(self._code, store_history=self._is_counted)
        self._shell.compile.end_cell(self._shell.user_ns)
        self._shell.display_pub.send_updates()
        imports.note_installs()
        system_libraries.note_replaced()
        foreign_system.note_other_versions()
        error = self._choose_error(outcome.error_in_exec, outcome.error_before_exec)
        if os.getpid() != self._pid:
            _exit_forked_child(error)
        if error is not None:
            foreign_system.explain(error)
            self._record(error)
        elif events.is_for_notebook:
            self._add_to_reply()
        streams.flush()

    def fail(self, error: BaseException) -> None:
        """Record an error that escaped the shell."""
        try:
            self._record(error)
        except BaseException:
            self._error_event = strict_json.encode(
                {"type": "error", "name": "RuntimeError", "value": "the cell's error cannot be shown", "traceback": ""}
            )
        with suppress(BaseException):
            streams.flush()

    def finish(self) -> None:
        self._announce()
        with suppress(Exception):
            background.report()
        if self._error_event is not None:
            _hutch.send_error(self._error_event)

    def _add_to_reply(self) -> None:
        ipython: Any = self._shell
        values = ipython.user_expressions(self._options.get("user_expressions", {}))
        payload = ipython.payload_manager.read_payload()  # Such as the next cell's text, from %load.
        if values or payload:
            events.send_to_notebook("execute_reply", user_expressions=values, payload=payload)

    def _define_tools(self, declarations: str) -> None:
        try:
            tools.define(declarations, self._shell.user_ns)
        except BaseException:
            self._shell.execution_count += 1  # This cell's number has been announced.
            raise

    def _record(self, error: BaseException) -> None:
        self._error_event = events.encode_error(error)
        if interrupts.received():
            # Release the abandoned work now: its memory, and any complaints from finalizers, are not the next cell's.
            traceback.clear_frames(error.__traceback__)

    def _announce(self) -> None:
        if not self._started:
            self._started = True
            _hutch.send_started(self._number)

    def _reset_leftovers(self) -> None:
        self._shell.compile.begin_cell(self._number, is_repeated=not self._is_counted)
        if events.is_for_notebook and (payloads := self._shell.payload_manager):
            payloads.clear_payload()
        self._shell.shown_errors.clear()
        self._shell.display_pub.updates.clear()
        # Python shows a warning once for each line number of a module, and all cells are one module.
        self._shell.user_ns.pop("__warningregistry__", None)
        streams.reopen_closed()
        imports.forget_working_directory()
        eventloop.activate()

    def _choose_error(self, *raised: BaseException | None) -> BaseException | None:
        """Prefer what ended the cell to what IPython caught on the way, in a repr, say. The rest go to stderr."""
        shown, self._shell.shown_errors = self._shell.shown_errors, []
        errors = [error for error in (*raised, *shown) if error is not None]
        error = errors[0] if errors else None
        for other in shown:
            if other is not error and not interrupts.received():
                streams.note(tracebacks.render(other).rstrip("\n"))
        if isinstance(error, CancelledError) and interrupts.received():
            return KeyboardInterrupt().with_traceback(error.__traceback__)
        return error


def _exit_forked_child(error: BaseException | None) -> NoReturn:
    """A process that the cell forked has reached the cell's end: it exits as a script would."""
    status = 0
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        status = (error.code or 0) & 0xFF
    elif error is not None:
        print(tracebacks.render(error), end="", file=sys.stderr)
        status = 1
    streams.flush()
    os._exit(status)
