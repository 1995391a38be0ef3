"""The official commands and terminals, with streams that are joined again when they are cut."""

import contextlib
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

import httpx
from connectrpc.errors import ConnectError
from e2b import CommandHandle, PtySize
from e2b.envd.api import check_sandbox_health
from e2b.envd.process import process_pb
from e2b.envd.rpc import handle_rpc_exception_with_health
from e2b.envd.utils import authentication_header
from e2b.sandbox.commands.main import shell_command
from e2b.sandbox_sync.commands import command, pty
from packaging.version import Version

from . import _command_stream
from ._command_stream import CommandStream, CommandTail
from ._http import Http
from ._retry import FAILURES

_F = TypeVar("_F")
_Events = Generator[process_pb.StartResponse, Any, None]


def typed_as(official: _F) -> Callable[[Callable[..., Any]], _F]:
    """Keeps the overloads and the documentation of the method that is overridden."""

    def adopt(function: Any) -> Any:
        function.__doc__ = official.__doc__
        return function

    return adopt


class _Streams:
    def __init__(self, http: Http, envd_version: Version, envd_api: httpx.Client) -> None:
        self._http = http
        self._envd_version = envd_version
        self._envd_api = envd_api

    def start(self, start: process_pb.StartRequest, user: str | None, timeout: float | None) -> CommandStream:
        return CommandStream.starting(start, authentication_header(self._envd_version, user), timeout)

    def open(self, stream: CommandStream) -> _Events:
        """Returns the events that follow the first."""
        events = self._receive(stream)
        try:
            next(events)
        except ConnectError as error:
            raise self.explain(error) from None
        return events

    def explain(self, error: ConnectError) -> Exception:
        failure: Exception = handle_rpc_exception_with_health(error, lambda: check_sandbox_health(self._envd_api))
        return failure

    def _receive(self, stream: CommandStream) -> _Events:
        try:
            while not stream.has_ended:
                try:
                    with self._envd_api.stream(**stream.request()) as response:
                        if not response.is_success:
                            response.read()
                            stream.refuse(response)
                        for piece in response.iter_bytes():
                            yield from stream.take(piece)
                    stream.finish()
                except ConnectError as error:
                    stream.note_refusal(error)
                except FAILURES as failure:
                    stream.note_loss()
                    if not stream.has_ended:
                        self._http.recover(stream.retry, failure)
        except (httpx.TimeoutException, httpx.ConnectError) as error:
            failed = _command_stream.explain_failure(error)
            raise failed from failed.__cause__


class Commands(command.Commands):
    def __init__(self, http: Http, envd_version: Version, envd_api: httpx.Client) -> None:
        super().__init__(http.sandbox.envd_api_url, http.sandbox.connection_config, envd_version, envd_api)
        self._streams = _Streams(http, envd_version, envd_api)
        self._config = http.sandbox.connection_config

    @typed_as(command.Commands.run)
    def run(
        self,
        cmd: str,
        background: bool | None = None,
        envs: dict[str, str] | None = None,
        user: str | None = None,
        cwd: str | None = None,
        on_stdout: Callable[[str], None] | None = None,
        on_stderr: Callable[[str], None] | None = None,
        stdin: bool | None = None,
        timeout: float | None = 60,
        request_timeout: float | None = None,
        *,
        retain_output: bool = True,
        shell: Sequence[str] | None = None,
    ) -> Any:
        start = _command_stream.describe_command(*shell_command(shell, cmd), envs, cwd, has_stdin=bool(stdin))
        handle = self._attend(self._streams.start(start, user, timeout), retain_output)
        return handle if background else handle.wait(on_stdout=on_stdout, on_stderr=on_stderr)

    @typed_as(command.Commands.connect)
    def connect(
        self, pid: int, timeout: float | None = 60, request_timeout: float | None = None, *, retain_output: bool = True
    ) -> Any:
        return self._attend(CommandStream.joining(pid, 0, timeout), retain_output)

    def follow(self, pid: int, timeout: float | None = 60, *, max_bytes: int | None = None) -> CommandHandle:
        """As connect(), but the output begins with what the sandbox has kept, or the last max_bytes of each stream."""
        return self._attend(CommandStream.joining(pid, max_bytes, timeout), retain_output=True)

    def tail(self, pid: int, max_bytes: int | None = None, request_timeout: float | None = None) -> CommandTail:
        """What the sandbox has kept of the output of a command or a terminal, without waiting for more."""
        stream = CommandStream.joining(pid, max_bytes, self._config.get_request_timeout(request_timeout))
        messages = []
        with contextlib.closing(self._streams.open(stream)) as events:
            try:
                while not stream.has_caught_up and not stream.has_ended:
                    messages.append(next(events))
            except ConnectError as error:
                raise self._streams.explain(error) from None
        return _command_stream.make_tail(messages)

    def _attend(self, stream: CommandStream, retain_output: bool) -> CommandHandle[Any]:
        events = self._streams.open(stream)
        pid = stream.pid
        return CommandHandle(
            pid=pid,
            events=events,
            handle_kill=lambda: self.kill(pid),
            handle_send_stdin=lambda data, request_timeout: self.send_stdin(pid, data, request_timeout),
            handle_close_stdin=lambda request_timeout: self.close_stdin(pid, request_timeout),
            retain_output=retain_output,
        )


class Pty(pty.Pty):
    def __init__(self, http: Http, envd_version: Version, envd_api: httpx.Client) -> None:
        super().__init__(http.sandbox.envd_api_url, http.sandbox.connection_config, envd_version, envd_api)
        self._streams = _Streams(http, envd_version, envd_api)

    def create(
        self,
        size: PtySize,
        user: str | None = None,
        cwd: str | None = None,
        envs: dict[str, str] | None = None,
        timeout: float | None = 60,
        request_timeout: float | None = None,
    ) -> CommandHandle:
        start = _command_stream.describe_terminal(size.rows, size.cols, envs, cwd)
        return self._attend(self._streams.start(start, user, timeout))

    def connect(self, pid: int, timeout: float | None = 60, request_timeout: float | None = None) -> CommandHandle:
        return self._attend(CommandStream.joining(pid, 0, timeout))

    def _attend(self, stream: CommandStream) -> CommandHandle:
        events = self._streams.open(stream)
        return CommandHandle(pid=stream.pid, events=events, handle_kill=lambda: self.kill(stream.pid))
