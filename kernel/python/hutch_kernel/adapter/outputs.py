"""What a Jupyter kernel publishes, as a cell's text, results and error."""

import re
from collections.abc import Mapping
from typing import Any

import _hutch

from ..display import events
from .kernel import Kernel

_ESCAPE_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")
_CHANNEL_FD = 3
_UPDATES_MAX = 16
_SMALL_RESULT_CHARS = 8000  # Its event fits in a socket that is writable.


class Outputs:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._updates: dict[str, Mapping[str, Any]] = {}
        self.error: Mapping[str, Any] | None = None

    def add(self, kind: str, content: Mapping[str, Any], *, is_of_cell: bool) -> None:
        data = content.get("data")
        if kind == "stream":
            self.print(2 if content.get("name") == "stderr" else 1, str(content.get("text", "")))
        elif kind == "error":
            # A cell has one error, which is its last.
            if other := self.error if is_of_cell else content:
                self.print(2, describe_error(other)[2] + "\n")
            if is_of_cell:
                self.error = content
        elif kind == "clear_output" and events.is_for_notebook:
            self._kernel.hold_unless_writable(_CHANNEL_FD)
            events.send_to_notebook(kind, wait=bool(content.get("wait")))
        elif kind not in ("display_data", "execute_result", "update_display_data") or not isinstance(data, dict):
            return
        elif not _hutch.is_in_cell():
            self.print(1, f"{data.get('text/plain', list(data))}\n")
        elif kind == "update_display_data" and not events.is_for_notebook:
            # Only a notebook can change a result, so others get the last update of each, at the cell's end.
            self._updates[str(content.get("transient"))] = content
            if len(self._updates) > _UPDATES_MAX:
                self._send(self._updates.pop(next(iter(self._updates))))
        else:
            is_main = is_of_cell and kind == "execute_result"
            self._send(content, is_main=is_main, kind=kind if kind == "update_display_data" else "result")

    def send_updates(self) -> None:
        updates, self._updates = self._updates, {}
        for content in updates.values():
            self._send(content)

    def print(self, fd: int, text: str) -> None:
        self._kernel.write(fd, text.encode(errors="replace"))

    def _send(self, content: Mapping[str, Any], *, is_main: bool = False, kind: str = "result") -> None:
        if len(str(content)) > _SMALL_RESULT_CHARS:
            self._kernel.hold()
        self._kernel.hold_unless_writable(_CHANNEL_FD)
        details = {name: content.get(name) for name in ("metadata", "transient")}
        events.send_result(content["data"], is_main=is_main, kind=kind, **details)


def describe_error(content: Mapping[str, Any]) -> tuple[str, str, str]:
    """Its name, value and traceback, in plain text. Agents are often shown only the last, so that has the cause."""
    lines = content.get("traceback")
    name, value, traceback = (
        _ESCAPE_CODE.sub("", str(text))
        for text in (
            content.get("ename") or "Error",
            content.get("evalue") or "",
            "\n".join(map(str, lines)) if isinstance(lines, list) else "",
        )
    )
    if not traceback or value.strip() not in traceback:
        traceback = f"{traceback}\n{name}: {value}".lstrip("\n")
    return name, value, traceback
