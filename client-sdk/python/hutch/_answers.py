"""Sending host tools' answers: each in a request of its own, or many in a streamed one while they come quickly.

The server takes an answer once, by its call's id. So all that a failed stream carried can be sent again.
"""

import asyncio
import contextlib
import logging
import queue
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import NamedTuple

from pyqwest import FullResponse

from ._retry import ConnectionLostError

_LINE_MAX_BYTES = 64 << 10
# A stream ends at the first of these. A proxy that buffers requests holds its answers back until then.
_GAP_SECONDS = 0.02
_STREAM_SECONDS = 0.5
_STREAM_BYTES = 1 << 20
_UNANSWERED_MAX = 16  # The server's limit. A stream that carried more was not held back.
_CLOSE_SECONDS = 1.0

_logger = logging.getLogger("hutch")


class Answer(NamedTuple):
    call_id: str
    tool_name: str
    json: bytes

    def report(self, outcome: FullResponse | Exception) -> None:
        """404 says that nobody waits any longer, and 502 that the sandbox has ended."""
        cause = outcome if isinstance(outcome, Exception) else outcome.status
        if cause not in (200, 404, 502):
            _logger.warning("the answer of the tool %r was not delivered: %r", self.tool_name, cause)


class _Stream:
    """What one request carries. An empty line ends its body."""

    def __init__(self, put_line: Callable[[bytes], None]) -> None:
        self.answers: list[Answer] = []
        self.is_open = True
        self._put_line = put_line
        self._room_bytes = _STREAM_BYTES
        self._deadline = time.monotonic() + _STREAM_SECONDS

    def add(self, answer: Answer) -> None:
        self.answers.append(answer)
        self._put_line(b"%b %b\n" % (answer.call_id.encode(), answer.json))
        self._room_bytes -= len(answer.json)
        if self._room_bytes < 0 or time.monotonic() > self._deadline:
            self.end()

    def end(self) -> None:
        if self.is_open:
            self.is_open = False
            self._put_line(b"")


class _Chooser:
    """Streams after a run of quick answers, and waits for a longer run each time that a stream was of no use."""

    def __init__(self, open_stream: Callable[[], _Stream]) -> None:
        self._open_stream = open_stream
        self._stream: _Stream | None = None
        self._last_at = 0.0
        self._run = 0
        self._run_needed: float = 8
        self._is_closed = self._is_over = False

    def try_stream(self, answer: Answer) -> bool:
        now = time.monotonic()
        self._run = self._run + 1 if now - self._last_at < _GAP_SECONDS else 0
        self._last_at = now
        if len(answer.call_id) + len(answer.json) >= _LINE_MAX_BYTES:
            return False
        if self._stream and not self._stream.is_open:
            if len(self._stream.answers) <= _UNANSWERED_MAX:
                self._run_needed *= 4
            self._stream = None
        if not self._stream:
            if self._is_closed or self._run < self._run_needed:
                return False
            self._stream = self._open_stream()
        self._stream.add(answer)
        return True

    def settle(self, stream: _Stream, *, was_taken: bool) -> list[Answer]:
        """Return what to send again, beginning with those that are likeliest to be awaited."""
        stream.end()
        if not was_taken:
            self._run_needed = float("inf")
        return [] if was_taken or self._is_over else stream.answers[::-1]

    def close(self, *, is_over: bool) -> None:
        """Unless the cell is over, it still waits for what a stream failed to carry."""
        self._is_closed, self._is_over = True, is_over
        if self._stream:
            self._stream.end()


class Answers:
    def __init__(self, post: Callable[[str | None, bytes | Iterator[bytes]], FullResponse]) -> None:
        self._post = post
        self._lock = threading.Lock()
        self._chooser = _Chooser(self._open_stream)
        self._threads: list[threading.Thread] = []

    def send(self, answer: Answer) -> None:
        with self._lock:
            is_streamed = self._chooser.try_stream(answer)
        if not is_streamed:
            self._send_alone(answer)

    def close(self, *, is_over: bool) -> None:
        """Waits briefly, so that the program does not exit while the transport is reading a body from Python."""
        with self._lock:
            self._chooser.close(is_over=is_over)
        deadline = time.monotonic() + _CLOSE_SECONDS
        for thread in self._threads:
            thread.join(deadline - time.monotonic())

    def _send_alone(self, answer: Answer) -> bool:
        """Returns whether the server is still there."""
        try:
            answer.report(self._post(answer.call_id, answer.json))
        except Exception as error:
            answer.report(error)
            return not isinstance(error, ConnectionLostError)
        return True

    def _open_stream(self) -> _Stream:
        lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        stream = _Stream(lines.put)
        thread = threading.Thread(target=self._carry, args=(stream, self._read(stream, lines)), daemon=True)
        thread.start()
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        return stream

    def _read(self, stream: _Stream, lines: queue.SimpleQueue[bytes]) -> Iterator[bytes]:
        while stream.is_open or not lines.empty():
            try:
                ready = [lines.get(timeout=_GAP_SECONDS), *(lines.get() for _ in range(lines.qsize()))]
            except queue.Empty:
                with self._lock:
                    stream.end()
                continue
            if ready[0]:
                yield b"".join(ready)

    def _carry(self, stream: _Stream, body: Iterator[bytes]) -> None:
        was_taken = False
        with contextlib.suppress(Exception):
            was_taken = self._post(None, body).status == 200
        with self._lock:
            again = self._chooser.settle(stream, was_taken=was_taken)
        for answer in again:
            if not self._send_alone(answer):
                break


class AsyncAnswers:
    def __init__(self, post: Callable[[str | None, bytes | AsyncIterator[bytes]], Awaitable[FullResponse]]) -> None:
        self._post = post
        self._chooser = _Chooser(self._open_stream)
        self._tasks: set[asyncio.Task[None]] = set()

    async def send(self, answer: Answer) -> None:
        if not self._chooser.try_stream(answer):
            await self._send_alone(answer)

    async def aclose(self) -> None:
        self._chooser.close(is_over=True)
        try:
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=_CLOSE_SECONDS)
        finally:
            for task in self._tasks:
                task.cancel()

    async def _send_alone(self, answer: Answer) -> bool:
        try:
            answer.report(await self._post(answer.call_id, answer.json))
        except Exception as error:
            answer.report(error)
            return not isinstance(error, ConnectionLostError)
        return True

    def _open_stream(self) -> _Stream:
        lines: asyncio.Queue[bytes] = asyncio.Queue()
        stream = _Stream(lines.put_nowait)
        task = asyncio.create_task(self._carry(stream, self._read(stream, lines)))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return stream

    async def _read(self, stream: _Stream, lines: asyncio.Queue[bytes]) -> AsyncIterator[bytes]:
        while stream.is_open or not lines.empty():
            gap = asyncio.get_running_loop().call_later(_GAP_SECONDS, stream.end)
            ready = [await lines.get(), *(lines.get_nowait() for _ in range(lines.qsize()))]
            gap.cancel()
            if ready[0]:
                yield b"".join(ready)

    async def _carry(self, stream: _Stream, body: AsyncIterator[bytes]) -> None:
        was_taken = False
        with contextlib.suppress(Exception):
            was_taken = (await self._post(None, body)).status == 200
        for answer in self._chooser.settle(stream, was_taken=was_taken):
            if not await self._send_alone(answer):
                break
