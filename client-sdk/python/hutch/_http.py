"""Sending a sandbox's requests, and sending again those for which that is safe."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, TypeVar

import httpx
from e2b.api import client_async, client_sync, proxy_to_config
from e2b.sandbox.main import SandboxBase
from e2b_code_interpreter.exceptions import format_request_timeout_error, format_sandbox_killed_error
from e2b_code_interpreter.models import aextract_exception, extract_exception

from . import _connection
from ._cancelling import CancellableTransport
from ._connection import Request
from ._retry import FAILURES, Retry, check_proxy

_T = TypeVar("_T")


def _urgent_transport(module: Any, sandbox: SandboxBase) -> Any:
    """No running cell can fill its pool, and it reports at once that nothing listens."""
    proxy = proxy_to_config(sandbox.connection_config.proxy)
    return module.get_httpx_transport(proxy, _connection.ANSWER_READ_TIMEOUT, http_version="1.1", retry_connect=False)


def _check(response: httpx.Response, retry: Retry | None) -> None:
    if retry:
        retry.check(response)
        if retry.has_lost and response.status_code == 502:
            raise format_sandbox_killed_error()


def _timed(request: Request, retry: Retry | None) -> Request:
    return {**request, "timeout": retry.time_left()} if retry else request


class Http:
    def __init__(self, sandbox: SandboxBase) -> None:
        self.sandbox = sandbox
        # Only under HTTP/1.1 does leaving a request close its connection, which is what interrupts a cell.
        self._client = httpx.Client(transport=client_sync.get_transport(sandbox.connection_config, http_version="1.1"))

    @contextlib.contextmanager
    def open(self, request: Request, retry: Retry | None = None) -> Iterator[httpx.Response]:
        """One try. Refusals are the official SDK's exceptions."""
        with self._client.stream(**_timed(request, retry)) as response:
            _check(response, retry)
            if failure := extract_exception(response):
                raise failure
            yield response

    def recover(self, retry: Retry, failure: Exception) -> None:
        """Returns once a server answers. While a new one starts, the probe waits in the listener's queue."""
        for pause, timeout in retry.probes(failure):
            time.sleep(pause)
            try:
                response = self.send_urgent(_connection.health(self.sandbox, timeout))
                check_proxy(response.status_code, response.headers.get("Content-Type", ""))
                retry.resume()
                return
            except (*FAILURES, httpx.TimeoutException) as error:
                retry.cause = error

    def send_urgent(self, request: Request) -> httpx.Response:
        return httpx.Client(transport=_urgent_transport(client_sync, self.sandbox)).request(**request)

    def fetch(self, request: Request, read: Callable[[httpx.Response], _T]) -> _T:
        """For a request that does no harm if the server gets it twice."""
        retry = Retry(request["timeout"])
        try:
            while True:
                try:
                    with self.open(request, retry) as response:
                        return read(response)
                except FAILURES as failure:
                    self.recover(retry, failure)
        except httpx.TimeoutException:
            raise format_request_timeout_error() from None

    def ask(self, request: Request) -> Any:
        """Likewise, for a reply in JSON."""
        return self.fetch(request, read_json)


class AsyncHttp:
    def __init__(self, sandbox: SandboxBase) -> None:
        self.sandbox = sandbox
        transport = client_async.get_transport(sandbox.connection_config, http_version="1.1")
        self._client = httpx.AsyncClient(transport=CancellableTransport(transport))

    @contextlib.asynccontextmanager
    async def open(self, request: Request, retry: Retry | None = None) -> AsyncIterator[httpx.Response]:
        async with self._client.stream(**_timed(request, retry)) as response:
            _check(response, retry)
            if failure := await aextract_exception(response):
                raise failure
            yield response

    async def recover(self, retry: Retry, failure: Exception) -> None:
        for pause, timeout in retry.probes(failure):
            await asyncio.sleep(pause)
            try:
                response = await self.send_urgent(_connection.health(self.sandbox, timeout))
                check_proxy(response.status_code, response.headers.get("Content-Type", ""))
                retry.resume()
                return
            except (*FAILURES, httpx.TimeoutException) as error:
                retry.cause = error

    async def send_urgent(self, request: Request) -> httpx.Response:
        transport = CancellableTransport(_urgent_transport(client_async, self.sandbox))
        return await httpx.AsyncClient(transport=transport).request(**request)

    async def fetch(self, request: Request, read: Callable[[httpx.Response], Awaitable[_T]]) -> _T:
        retry = Retry(request["timeout"])
        try:
            while True:
                try:
                    async with self.open(request, retry) as response:
                        return await read(response)
                except FAILURES as failure:
                    await self.recover(retry, failure)
        except httpx.TimeoutException:
            raise format_request_timeout_error() from None

    async def ask(self, request: Request) -> Any:
        return await self.fetch(request, aread_json)


def read_json(response: httpx.Response) -> Any:
    response.read()
    return response.json()


async def aread_json(response: httpx.Response) -> Any:
    await response.aread()
    return response.json()
