"""Handles on a sandbox's cells. Each reads the events once, over as many connections as that takes."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any, NamedTuple

import httpx
from e2b import NotFoundException, TimeoutException
from e2b_code_interpreter import ExecutionError, OutputMessage, Result
from e2b_code_interpreter.models import OutputHandler, OutputHandlerWithAsync, async_parse_output, parse_output

from . import _connection
from ._answers import Answers, AsyncAnswers
from ._calls import AsyncCalls, Calls
from ._execution import CellInfo, Execution
from ._http import AsyncHttp, Http
from ._reading import Event, Reading, explain_absence
from ._retry import FAILURES, Retry

_abandonings: set[asyncio.Task[None]] = set()


class _Handlers(NamedTuple):
    on_stdout: Any = None
    on_stderr: Any = None
    on_result: Any = None
    on_error: Any = None


class _Handle:
    _reading: Reading

    @property
    def id(self) -> str:
        """For get_cell(), in any process."""
        return self._reading.execution.id or ""

    @property
    def position(self) -> int:
        """How many events come before the next one that this handle reads. As from_event, it gives exactly the rest."""
        return self._reading.position

    def __repr__(self) -> str:
        return f"{type(self).__name__}(id={self.id!r}, position={self.position})"

    def _explain_timeout(self, timeout: float | None) -> Exception:
        return TimeoutException(f"The cell {self.id} has not ended after {timeout} s, and goes on")


class Cell(_Handle):
    """A cell that goes on whether or not anybody reads it. Use a handle in one thread at a time."""

    def __init__(self, http: Http, reading: Reading, make_answers: Callable[[], Answers]) -> None:
        self._http = http
        self._reading = reading
        self._make_answers = make_answers

    def wait(
        self,
        on_stdout: OutputHandler[OutputMessage] | None = None,
        on_stderr: OutputHandler[OutputMessage] | None = None,
        on_result: OutputHandler[Result] | None = None,
        on_error: OutputHandler[ExecutionError] | None = None,
        timeout: float | None = None,
    ) -> Execution:
        """Read on to the cell's end, answering its tools' calls, and return all that this handle has read.

        :param timeout: Seconds until TimeoutException. The cell then goes on, and you may wait again
        """
        try:
            return self._drain(_Handlers(on_stdout, on_stderr, on_result, on_error), timeout)
        except httpx.TimeoutException:
            raise self._explain_timeout(timeout) from None

    def events(self, timeout: float | None = None) -> Generator[dict[str, Any], None, None]:
        """As wait(), but yield each event as the server describes it."""
        try:
            yield from self._read(_Handlers(), timeout)
        except httpx.TimeoutException:
            raise self._explain_timeout(timeout) from None

    def get_info(self, request_timeout: float | None = None) -> CellInfo:
        return CellInfo.read(self._http.ask(_connection.cell_record(self._http.sandbox, self.id, request_timeout)))

    def interrupt(self, request_timeout: float | None = None) -> bool:
        """Interrupt the cell or take it out of its queue, and return whether it had yet to end."""
        reply = self._http.ask(_connection.interrupt_cell(self._http.sandbox, self.id, request_timeout))
        return bool(reply["interrupted"])

    def _run(self, handlers: tuple[Any, ...], request: _connection.Request) -> Execution:
        """As the caller of an ordinary cell, which ends without it."""
        try:
            return self._drain(_Handlers(*handlers), request["timeout"], is_final=True)
        except BaseException as error:
            if _must_abandon(self._reading, error):
                with contextlib.suppress(httpx.HTTPError):
                    self._http.send_urgent(_connection.abandon(self._http.sandbox, request))
            raise

    def _drain(self, handlers: _Handlers, timeout: float | None, *, is_final: bool = False) -> Execution:
        for _ in self._read(handlers, timeout, is_final=is_final):
            pass
        return self._reading.execution

    def _read(
        self, handlers: _Handlers, timeout: float | None, *, is_final: bool = False
    ) -> Generator[dict[str, Any], None, None]:
        reading = self._reading
        calls = Calls(reading.tools, self._make_answers())
        try:
            with contextlib.closing(self._receive(Retry(timeout))) as events:
                for event in events:
                    if reading.must_answer(event):
                        calls.start(event.fields)
                    else:
                        parse_output(reading.execution, event.line, *handlers)
                    yield event.fields
        finally:
            calls.close(is_over=is_final or reading.has_ended)

    def _receive(self, retry: Retry) -> Generator[Event, None, None]:
        reading = self._reading
        while not reading.has_ended:
            try:
                with self._http.open(reading.request(), retry) as response:
                    reading.begin(response, retry)
                    for piece in response.iter_bytes():
                        yield from reading.take(piece)
                reading.finish()
            except NotFoundException as error:
                raise explain_absence(error, retry) from None
            except FAILURES as failure:
                if not reading.has_ended:
                    self._http.recover(retry, failure)


class AsyncCell(_Handle):
    """A cell that goes on whether or not anybody reads it. Use a handle in one task at a time."""

    def __init__(self, http: AsyncHttp, reading: Reading, answers: AsyncAnswers) -> None:
        self._http = http
        self._reading = reading
        self._calls = AsyncCalls(reading.tools, answers)  # They go on between one wait and the next.

    async def wait(
        self,
        on_stdout: OutputHandlerWithAsync[OutputMessage] | None = None,
        on_stderr: OutputHandlerWithAsync[OutputMessage] | None = None,
        on_result: OutputHandlerWithAsync[Result] | None = None,
        on_error: OutputHandlerWithAsync[ExecutionError] | None = None,
        timeout: float | None = None,
    ) -> Execution:
        """Read on to the cell's end, answering its tools' calls, and return all that this handle has read.

        :param timeout: Seconds until TimeoutException. The cell then goes on, and you may wait again
        """
        try:
            return await self._drain(_Handlers(on_stdout, on_stderr, on_result, on_error), timeout)
        except httpx.TimeoutException:
            raise self._explain_timeout(timeout) from None

    async def events(self, timeout: float | None = None) -> AsyncGenerator[dict[str, Any], None]:
        """As wait(), but yield each event as the server describes it."""
        try:
            async with contextlib.aclosing(self._read(_Handlers(), timeout)) as events:
                async for event in events:
                    yield event
        except httpx.TimeoutException:
            raise self._explain_timeout(timeout) from None

    async def get_info(self, request_timeout: float | None = None) -> CellInfo:
        request = _connection.cell_record(self._http.sandbox, self.id, request_timeout)
        return CellInfo.read(await self._http.ask(request))

    async def interrupt(self, request_timeout: float | None = None) -> bool:
        """Interrupt the cell or take it out of its queue, and return whether it had yet to end."""
        reply = await self._http.ask(_connection.interrupt_cell(self._http.sandbox, self.id, request_timeout))
        return bool(reply["interrupted"])

    async def _run(self, handlers: tuple[Any, ...], request: _connection.Request) -> Execution:
        try:
            return await self._drain(_Handlers(*handlers), request["timeout"])
        except BaseException as error:
            if _must_abandon(self._reading, error) and not isinstance(error, GeneratorExit):
                await self._abandon(request)
            raise
        finally:
            await self._calls.aclose()

    def _abandon(self, request: _connection.Request) -> Awaitable[None]:
        """In a task of its own, which a second cancellation does not reach."""

        async def send() -> None:
            with contextlib.suppress(httpx.HTTPError):
                await self._http.send_urgent(_connection.abandon(self._http.sandbox, request))

        task = asyncio.create_task(send())
        _abandonings.add(task)
        task.add_done_callback(_abandonings.discard)
        return asyncio.shield(task)

    async def _drain(self, handlers: _Handlers, timeout: float | None) -> Execution:
        async for _ in self._read(handlers, timeout):
            pass
        return self._reading.execution

    async def _read(self, handlers: _Handlers, timeout: float | None) -> AsyncGenerator[dict[str, Any], None]:
        reading = self._reading
        async with contextlib.aclosing(self._receive(Retry(timeout))) as events:
            async for event in events:
                if reading.must_answer(event):
                    await self._calls.start(event.fields)
                else:
                    await async_parse_output(reading.execution, event.line, *handlers)
                yield event.fields
        await self._calls.aclose()

    async def _receive(self, retry: Retry) -> AsyncGenerator[Event, None]:
        reading = self._reading
        while not reading.has_ended:
            try:
                async with self._http.open(reading.request(), retry) as response:
                    reading.begin(response, retry)
                    async for piece in response.aiter_bytes():
                        for event in reading.take(piece):
                            yield event
                reading.finish()
            except NotFoundException as error:
                raise explain_absence(error, retry) from None
            except FAILURES as failure:
                if not reading.has_ended:
                    await self._http.recover(retry, failure)


def _must_abandon(reading: Reading, error: BaseException) -> bool:
    """Closing the connection is not enough if a server that was killed or replaced had let go of the cell."""
    has_left = isinstance(error, httpx.TimeoutException) or not isinstance(error, Exception)
    return not reading.has_ended and (has_left or reading.execution.id is not None)
