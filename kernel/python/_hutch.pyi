"""The module that the C host builds into its interpreter: a cell's channel to the sandbox's init, and forks.

The functions that send are thread-safe and cannot be torn by a signal. They do nothing in the template, in a forked
child or between cells. An event is one line of strict, ASCII-only JSON; one over EVENT_MAX_BYTES raises ValueError.
"""

from typing import Final

EVENT_MAX_BYTES: Final[int]

def send_started(execution_count: int, /) -> None:
    """Open a cell. From now on init may send SIGINT."""

def send_result(event: bytes, /) -> None:
    """Send one `result` event."""

def send_error(event: bytes, /) -> None:
    """Send the cell's one `error` event."""

def wait_for_init() -> None:
    """In a notebook's cell, wait until init has the events so far, so that later text cannot overtake them."""

def note_background_work() -> None:
    """Say that threads or tasks outlive this cell, so that init asks before the next whether they have run."""

def note_idle_loop(fd: int, /) -> None:
    """Say that the loop need not run until this descriptor is readable or a signal arrives."""

def restart_workers() -> list[str]:
    """In a resumed standby, let native libraries' threads go on. Returns the names of those that cannot."""

def fork() -> int:
    """Like os.fork(), but native libraries keep their threads, and no Python hook runs."""

def die_after(milliseconds: int, /) -> None:
    """Have Linux kill this process then, whatever it is doing. Each call replaces the last, and 0 cancels it."""

def is_in_cell() -> bool:
    """Whether an event would reach a cell's caller."""

def note_shell_usage(cpu_us: int, peak_bytes: int, /) -> None:
    """Add to the cell's CPU time and, unless peak_bytes is 0, replace its peak memory."""
