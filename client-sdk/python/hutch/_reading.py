"""How far a client has read a cell's events, and what it asks for next."""

import json
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import httpx
from e2b import NotFoundException
from e2b.sandbox.main import SandboxBase

from . import _connection
from ._execution import Execution, read_closing_event
from ._retry import ConnectionLostError, Cut, Retry
from ._tools import HostTool, SandboxTool


class Event(NamedTuple):
    fields: dict[str, Any]
    line: str
    """For the official SDK's parser."""


class Reading:
    def __init__(
        self,
        sandbox: SandboxBase,
        tools: Sequence[HostTool | SandboxTool],
        *,
        submission: _connection.Request | None = None,
        cell_id: str | None = None,
        position: int = 0,
    ) -> None:
        self.tools = tools
        self.execution = Execution()
        self.execution.id = cell_id
        self.position = position
        self.has_ended = False
        self._sandbox = sandbox
        self._submission = submission
        self._is_caller = submission is not None
        self._unfinished = bytearray()
        self._may_be_empty = position > 0  # Once a line has come, the last must come too.

    def request(self) -> _connection.Request:
        """Once the server has named the cell, it is never sent again: a sandbox that forgot it would run it anew."""
        if self._submission:
            return self._submission
        if self.execution.id is None:
            raise ConnectionLostError("The connection was lost, and the server did not name the cell")
        return _connection.cell_events(self._sandbox, self.execution.id, self.position)

    def begin(self, response: httpx.Response, retry: Retry) -> None:
        if self._submission:
            self.execution.id, self._submission = response.headers.get("Hutch-Execution-Id"), None
        self._unfinished.clear()
        retry.is_patient = True

    def take(self, piece: bytes) -> Iterator[Event]:
        """Counts an event only as it is yielded, so that a reader may stop anywhere."""
        self._may_be_empty = False
        *lines, rest = piece.split(b"\n")
        if lines:
            lines[0] = bytes(self._unfinished + lines[0])
            self._unfinished.clear()
        self._unfinished += rest
        for line in map(bytes.decode, lines):
            match fields := json.loads(line):
                case {"type": "keepalive"}:
                    continue
                case {"type": "dropped", "count": int(count)}:
                    self.position += count
                    self.execution.events_dropped += count
                    note = f"[hutch] {count} events of this cell are no longer kept.\n"
                    line = json.dumps({"type": "stderr", "text": note, "timestamp": time.time_ns()})
                case {"type": "end_of_execution"}:
                    self.position += 1
                    self.has_ended = True
                    read_closing_event(self.execution, fields)
                case _:
                    self.position += 1
            yield Event(fields, line)

    def finish(self) -> None:
        """At the end of a reply. An empty first one says that an ended cell has no more events."""
        self.has_ended |= self._may_be_empty
        if not self.has_ended:
            raise Cut("the cell's events stopped before its end")

    def must_answer(self, event: Event) -> bool:
        """A client that did not send the cell leaves a call that it has no tool for to one that has."""
        if event.fields.get("type") != "tool_call":
            return False
        name = event.fields.get("name")
        return self._is_caller or any(isinstance(tool, HostTool) and tool.name == name for tool in self.tools)


def explain_absence(error: NotFoundException, retry: Retry) -> Exception:
    if retry.has_lost and retry.is_patient:
        return ConnectionLostError(f"The connection was lost, and the sandbox no longer knows the cell: {error}")
    return error
