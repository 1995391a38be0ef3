from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

import e2b_code_interpreter as official


@dataclass(frozen=True)
class Usage:
    """What a cell took. An interpreter that died reports neither CPU time nor memory."""

    wall_seconds: float
    cpu_seconds: float | None
    peak_memory_bytes: int | None


@dataclass(frozen=True)
class CellInfo:
    """What a sandbox remembers of a cell, apart from its events."""

    id: str
    context_id: str
    language: str
    code: str
    """Its first 256 KiB."""
    status: str
    """queued, running, ok, error, interrupted, timed_out, out_of_memory, crashed, aborted or lost."""
    detached: bool
    error_name: str | None
    error_value: str | None
    execution_count: int | None
    submitted_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    usage: Usage | None
    events: int
    events_dropped: int

    @classmethod
    def read(cls, record: Mapping[str, Any]) -> "CellInfo":
        error = record["error"] or {}
        known = {**record, "error_name": error.get("name"), "error_value": error.get("value")}
        known["usage"] = _read_usage(record)
        for name in "submitted_at", "started_at", "ended_at":
            known[name] = record[name] and datetime.fromisoformat(record[name])
        return cls(**{field.name: known[field.name] for field in fields(cls)})


class Execution(official.Execution):
    """The official Execution, with what the cell used and the files that it left."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.id: str | None = None
        """The cell's, in the sandbox's history."""
        self.events_dropped = 0
        """How many of its events the sandbox no longer had. A line in stderr marks the place."""
        self.usage: Usage | None = None
        """None if the cell never began."""
        self.files: list[str] = []
        """The paths of the files that were created or changed while it ran, apart from packages and caches."""
        self.files_complete = True
        """False if some may be missing: there were too many to look at, or a folder could not be read."""


def _read_usage(source: Mapping[str, Any]) -> Usage | None:
    if source.get("wall_us") is None:
        return None
    cpu_seconds = None if source["cpu_us"] is None else source["cpu_us"] / 1e6
    return Usage(source["wall_us"] / 1e6, cpu_seconds, source["peak_memory_bytes"])


def read_closing_event(execution: Execution, event: Mapping[str, Any]) -> None:
    execution.usage = _read_usage(event)
    execution.files = event.get("files", [])
    execution.files_complete = event.get("files_complete", True)
