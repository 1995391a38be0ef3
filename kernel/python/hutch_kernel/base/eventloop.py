"""The kernel's asyncio loop.

It runs between cells and during cells that await. A cell that does not await runs outside it, with the loop merely
marked as the running one: create_task() then works as in Jupyter, and run_until_complete() as in a script.
"""

import asyncio
import contextvars
import functools
import selectors
import signal
import sysconfig
from collections.abc import Callable, Coroutine
from types import FrameType
from typing import Any, ParamSpec, TypeVar

from . import stand_ins

_P = ParamSpec("_P")
_T = TypeVar("_T")

_LOOP_FILES = (__file__, sysconfig.get_path("stdlib") + "/", "<frozen ")


class KernelLoop(asyncio.SelectorEventLoop):
    cell_task: asyncio.Task[Any] | None = None
    is_dozing = False

    def is_running(self) -> bool:
        return self.is_dozing or super().is_running()

    def cancel_cell(self) -> None:
        if self.cell_task is not None:
            self.cell_task.cancel()


_loop: KernelLoop | None = None


def install() -> None:
    """Let cells call asyncio.run() and its kin, which refuse to start while any loop is marked as running."""
    stand_ins.put(asyncio, "run", _with_kernel_loop_unmarked(asyncio.run))
    for owner, name in [
        (asyncio.Runner, "run"),
        (asyncio.BaseEventLoop, "run_forever"),
        (asyncio.BaseEventLoop, "run_until_complete"),
    ]:
        setattr(owner, name, _with_kernel_loop_unmarked(getattr(owner, name)))


def activate() -> KernelLoop:
    """Return the loop, marked as running. A new one replaces one that a cell has closed."""
    global _loop
    if _loop is None or _loop.is_closed():
        _loop = KernelLoop()
    _loop.is_dozing = False
    asyncio._set_running_loop(_loop)
    return _loop


def doze() -> int:
    """Return a descriptor that is readable once the loop has work. Until then, other threads see it as running."""
    loop: Any = activate()
    loop.is_dozing = True
    return int(loop._selector.fileno())


def close() -> None:
    activate().close()
    asyncio._set_running_loop(None)


def repair(loop: Any) -> None:
    """Give a selector loop new descriptors for those that a standby shed. Its tasks and timers carry on."""
    loop._selector, dead_selector = selectors.DefaultSelector(), loop._selector
    for key in dead_selector.get_map().values():
        # One last call lets each transport find its descriptor dead, and tell whoever awaits it.
        for handle in key.data:
            if handle and not handle.cancelled() and handle._callback != loop._accept_connection:
                loop._ready.append(handle)
    dead_selector.close()
    loop._ssock.close()
    loop._csock.close()
    loop._make_self_pipe()
    if loop._signal_handlers:
        signal.set_wakeup_fd(loop._csock.fileno())


def repair_others(loops: list[Any]) -> None:
    """Repair the loops that cells made. One that a lost thread was running is closed, so that using it fails."""
    for loop in loops:
        if loop is not _loop and not loop.is_closed():
            repair(loop)
            if loop.is_running():
                loop._thread_id = None
                loop.close()


def wait_for_request(fd: int) -> None:
    """Run the cells' background tasks until fd is readable."""
    loop = activate()
    readable = False

    def on_readable() -> None:
        nonlocal readable
        readable = True
        loop.stop()

    loop.add_reader(fd, on_readable)
    while not readable:
        try:
            loop.run_forever()
        except BaseException as error:
            # A task that exits, or a cell's signal handler that raises, has no cell to end.
            # But a failed system call is the loop's own, and would only fail again.
            if isinstance(error, OSError) and error.errno is not None:
                raise
    loop.remove_reader(fd)


def run_cell_coroutine(cell: Coroutine[Any, Any, _T]) -> _T:
    loop = activate()
    if loop.is_running():
        cell.close()
        raise RuntimeError("a cell that awaits cannot be run from inside a task")
    context = contextvars.copy_context()
    task = loop.create_task(cell, context=context)
    loop.cell_task = task
    try:
        return loop.run_until_complete(task)
    finally:
        if not task.done():  # Another task stopped the loop. The cell must not go on in the background.
            task.cancel()
            loop.run_until_complete(asyncio.wait([task]))
        loop.cell_task = None
        for variable, value in context.items():  # A task has its own context, but cells share one.
            variable.set(value)


def cancel_waiting_cell(frame: FrameType | None) -> bool:
    """Cancel the awaiting cell if a signal found the loop in its own code, where an exception could lose a wake-up."""
    while frame is not None and frame.f_code.co_filename.startswith(_LOOP_FILES):
        if frame.f_code is run_cell_coroutine.__code__ and _loop is not None and not _loop.is_closed():
            _loop.call_soon_threadsafe(_loop.cancel_cell)
            return True
        frame = frame.f_back
    return False


def _with_kernel_loop_unmarked(function: Callable[_P, _T]) -> Callable[_P, _T]:
    @functools.wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        loop = asyncio._get_running_loop()
        if not isinstance(loop, KernelLoop):
            return function(*args, **kwargs)
        try:
            asyncio._set_running_loop(None)
            return function(*args, **kwargs)
        finally:
            asyncio._set_running_loop(loop)

    return wrapper
