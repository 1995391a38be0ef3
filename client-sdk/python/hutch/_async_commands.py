"""The official asynchronous commands and terminals, with streams that are joined again when they are cut."""

import contextlib
from collections.abc import AsyncGenerator, Sequence
from typing import Any

import httpx
from connectrpc.errors import ConnectError
from e2b import AsyncCommandHandle, PtySize
from e2b.api.client_async import get_transport
from e2b.envd.api import acheck_sandbox_health
from e2b.envd.client_async import first_event
from e2b.envd.process import process_pb
from e2b.envd.rpc import ahandle_rpc_exception_with_health
from e2b.envd.utils import authentication_header
from e2b.sandbox.commands.main import shell_command
from e2b.sandbox_async.commands import command, pty
from e2b.sandbox_async.utils import OutputHandler
from packaging.version import Version

from . import _command_stream
from ._cancelling import CancellableTransport
from ._command_stream import CommandStream, CommandTail
from ._commands import typed_as
from ._http import AsyncHttp
from ._retry import FAILURES

_Events = AsyncGenerator[process_pb.StartResponse, Any]


class _Streams:
    def __init__(self, http: AsyncHttp, envd_version: Version, envd_api: httpx.AsyncClient) -> None:
        self._http = http
        self._envd_version = envd_version
        self._envd_api = httpx.AsyncClient(
            base_url=envd_api.base_url,
            headers=envd_api.headers,
            event_hooks=envd_api.event_hooks,
            transport=CancellableTransport(get_transport(http.sandbox.connection_config)),
        )

    def start(self, start: process_pb.StartRequest, user: str | None, timeout: float | None) -> CommandStream:
        return CommandStream.starting(start, authentication_header(self._envd_version, user), timeout)

    async def open(self, stream: CommandStream, request_timeout: float | None) -> _Events:
        """Returns the events that follow the first."""
        events = self._receive(stream)
        try:
            await first_event(events, self._http.sandbox.connection_config.get_request_timeout(request_timeout))
        except ConnectError as error:
            raise await self.explain(error) from None
        return events

    async def explain(self, error: ConnectError) -> Exception:
        failure: Exception = await ahandle_rpc_exception_with_health(
            error, lambda: acheck_sandbox_health(self._envd_api)
        )
        return failure

    async def _receive(self, stream: CommandStream) -> _Events:
        try:
            while not stream.has_ended:
                try:
                    async with self._envd_api.stream(**stream.request()) as response:
                        if not response.is_success:
                            await response.aread()
                            stream.refuse(response)
                        async for piece in response.aiter_bytes():
                            for message in stream.take(piece):
                                yield message
                    stream.finish()
                except ConnectError as error:
                    stream.note_refusal(error)
                except FAILURES as failure:
                    stream.note_loss()
                    if not stream.has_ended:
                        await self._http.recover(stream.retry, failure)
        except (httpx.TimeoutException, httpx.ConnectError) as error:
            failed = _command_stream.explain_failure(error)
            raise failed from failed.__cause__


class AsyncCommands(command.Commands):
    def __init__(self, http: AsyncHttp, envd_version: Version, envd_api: httpx.AsyncClient) -> None:
        super().__init__(http.sandbox.envd_api_url, http.sandbox.connection_config, envd_version, envd_api)
        self._streams = _Streams(http, envd_version, envd_api)
        self._config = http.sandbox.connection_config

    @typed_as(command.Commands.run)
    async def run(
        self,
        cmd: str,
        background: bool | None = None,
        envs: dict[str, str] | None = None,
        user: str | None = None,
        cwd: str | None = None,
        on_stdout: OutputHandler[str] | None = None,
        on_stderr: OutputHandler[str] | None = None,
        stdin: bool | None = None,
        timeout: float | None = 60,
        request_timeout: float | None = None,
        *,
        retain_output: bool = True,
        shell: Sequence[str] | None = None,
    ) -> Any:
        start = _command_stream.describe_command(*shell_command(shell, cmd), envs, cwd, has_stdin=bool(stdin))
        stream = self._streams.start(start, user, timeout)
        handle = await self._attend(
            stream, request_timeout, on_stdout=on_stdout, on_stderr=on_stderr, retain_output=retain_output
        )
        return handle if background else await handle.wait()

    @typed_as(command.Commands.connect)
    async def connect(
        self,
        pid: int,
        timeout: float | None = 60,
        request_timeout: float | None = None,
        on_stdout: OutputHandler[str] | None = None,
        on_stderr: OutputHandler[str] | None = None,
        *,
        retain_output: bool = True,
    ) -> Any:
        stream = CommandStream.joining(pid, 0, timeout)
        return await self._attend(
            stream, request_timeout, on_stdout=on_stdout, on_stderr=on_stderr, retain_output=retain_output
        )

    async def follow(
        self,
        pid: int,
        timeout: float | None = 60,
        *,
        max_bytes: int | None = None,
        on_stdout: OutputHandler[str] | None = None,
        on_stderr: OutputHandler[str] | None = None,
        on_pty: OutputHandler[bytes] | None = None,
    ) -> AsyncCommandHandle:
        """As connect(), but the output begins with what the sandbox has kept, or the last max_bytes of each stream."""
        stream = CommandStream.joining(pid, max_bytes, timeout)
        return await self._attend(stream, None, on_stdout=on_stdout, on_stderr=on_stderr, on_pty=on_pty)

    async def tail(self, pid: int, max_bytes: int | None = None, request_timeout: float | None = None) -> CommandTail:
        """What the sandbox has kept of the output of a command or a terminal, without waiting for more."""
        stream = CommandStream.joining(pid, max_bytes, self._config.get_request_timeout(request_timeout))
        messages = []
        async with contextlib.aclosing(await self._streams.open(stream, request_timeout)) as events:
            try:
                while not stream.has_caught_up and not stream.has_ended:
                    messages.append(await anext(events))
            except ConnectError as error:
                raise await self._streams.explain(error) from None
        return _command_stream.make_tail(messages)

    async def _attend(
        self, stream: CommandStream, request_timeout: float | None, **options: Any
    ) -> AsyncCommandHandle[Any]:
        events = await self._streams.open(stream, request_timeout)
        pid = stream.pid
        return AsyncCommandHandle(
            pid=pid,
            events=events,
            handle_kill=lambda: self.kill(pid),
            handle_send_stdin=lambda data, request_timeout: self.send_stdin(pid, data, request_timeout),
            handle_close_stdin=lambda request_timeout: self.close_stdin(pid, request_timeout),
            **options,
        )


class AsyncPty(pty.Pty):
    def __init__(self, http: AsyncHttp, envd_version: Version, envd_api: httpx.AsyncClient) -> None:
        super().__init__(http.sandbox.envd_api_url, http.sandbox.connection_config, envd_version, envd_api)
        self._streams = _Streams(http, envd_version, envd_api)

    async def create(
        self,
        size: PtySize,
        on_data: OutputHandler[bytes],
        user: str | None = None,
        cwd: str | None = None,
        envs: dict[str, str] | None = None,
        timeout: float | None = 60,
        request_timeout: float | None = None,
    ) -> AsyncCommandHandle:
        start = _command_stream.describe_terminal(size.rows, size.cols, envs, cwd)
        return await self._attend(self._streams.start(start, user, timeout), on_data, request_timeout)

    async def connect(
        self, pid: int, on_data: OutputHandler[bytes], timeout: float | None = 60, request_timeout: float | None = None
    ) -> AsyncCommandHandle:
        return await self._attend(CommandStream.joining(pid, 0, timeout), on_data, request_timeout)

    async def _attend(
        self, stream: CommandStream, on_data: OutputHandler[bytes], request_timeout: float | None
    ) -> AsyncCommandHandle:
        events = await self._streams.open(stream, request_timeout)
        return AsyncCommandHandle(
            pid=stream.pid, events=events, handle_kill=lambda: self.kill(stream.pid), on_pty=on_data
        )
