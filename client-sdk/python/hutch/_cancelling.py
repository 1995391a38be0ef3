"""A transport that never loses a task's cancellation.

The SDK's uses asyncio.wait_for, which in Python 3.11 drops a cancellation that comes together with a result.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import cast

import httpx


@contextlib.contextmanager
def _heeding_cancellation() -> Iterator[None]:
    task = cast("asyncio.Task[object]", asyncio.current_task())
    before = task.cancelling()
    try:
        yield
    except Exception:
        if task.cancelling() <= before:
            raise
    if task.cancelling() > before:
        raise asyncio.CancelledError


class _Body(httpx.AsyncByteStream):
    def __init__(self, inner: httpx.AsyncByteStream) -> None:
        self._inner = inner

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pieces = aiter(self._inner)
        while True:
            with _heeding_cancellation():
                piece = await anext(pieces, None)
            if piece is None:
                return
            yield piece

    async def aclose(self) -> None:
        await self._inner.aclose()


class CancellableTransport(httpx.AsyncBaseTransport):
    def __init__(self, inner: httpx.AsyncBaseTransport) -> None:
        self._inner = inner

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        async with contextlib.AsyncExitStack() as on_failure:
            with _heeding_cancellation():
                response = await self._inner.handle_async_request(request)
                on_failure.push_async_callback(response.aclose)
            on_failure.pop_all()
        response.stream = _Body(cast("httpx.AsyncByteStream", response.stream))
        return response
