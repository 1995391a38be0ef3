"""Work that goes on between cells: threads, and the tasks and callbacks of the shared loop."""

import asyncio
import sys
from typing import Any

import _hutch

from ..base import eventloop


def report() -> None:
    """Tell the host whether the variables can change before the next cell, and so outdate a checkpoint."""
    loop: Any = eventloop.activate()
    has_callbacks = bool(loop._ready or loop._scheduled)
    # The loop always watches one descriptor of its own.
    if has_callbacks or len(loop._selector._fd_to_key) > 1 or len(sys._current_frames()) > 1:
        _hutch.note_background_work()
    if not has_callbacks:
        _hutch.note_idle_loop(eventloop.doze())


def task_names() -> list[str]:
    return [
        getattr(task.get_coro(), "__qualname__", task.get_name()) for task in asyncio.all_tasks(eventloop.activate())
    ]


def cancel_tasks() -> None:
    loop: Any = eventloop.activate()
    for task in asyncio.all_tasks(loop):
        task.cancel()
    for timer in list(loop._scheduled):
        timer.cancel()
