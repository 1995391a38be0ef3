import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Unpack

import httpx
from e2b import ApiParams
from e2b.api import proxy_to_config
from e2b.api.client_sync import get_pyqwest_transport
from e2b_code_interpreter import Context, ExecutionError, OutputMessage, Result
from e2b_code_interpreter import code_interpreter_sync as official
from e2b_code_interpreter.models import OutputHandler, extract_exception, parse_output
from pyqwest import FullResponse, SyncClient

from . import _connection, _tools
from ._answers import Answers
from ._calls import Calls
from ._execution import Execution, read_closing_event


class Sandbox(official.Sandbox):
    """The official Sandbox, for a Hutch server only."""

    @classmethod
    def _resolve_api_params(cls, **opts: Unpack[ApiParams]) -> ApiParams:
        """Every call that is not on a sandbox's instance passes through here."""
        return _connection.require_server(super()._resolve_api_params(**opts))

    def run_code(
        self,
        code: str,
        language: str | None = None,
        context: Context | None = None,
        on_stdout: OutputHandler[OutputMessage] | None = None,
        on_stderr: OutputHandler[OutputMessage] | None = None,
        on_result: OutputHandler[Result] | None = None,
        on_error: OutputHandler[ExecutionError] | None = None,
        envs: dict[str, str] | None = None,
        timeout: float | None = None,
        request_timeout: float | None = None,
        *,
        tools: Sequence[_tools.Tool] = (),
        cell_timeout: float | None = None,
    ) -> Execution:
        """Run a cell as the official method does.

        :param tools: Functions that the cell can call. They run here, unless made by sandbox_tool()
        :param cell_timeout: Seconds after which the server ends the cell with a CellTimeout error
        """
        declared = _tools.resolve(tools)
        request = _connection.execute(
            self,
            code,
            language=language,
            context=context,
            envs=envs,
            tools=declared,
            cell_timeout=cell_timeout,
            timeout=timeout,
            request_timeout=request_timeout,
        )
        execution = Execution()
        with (
            contextlib.closing(Calls(declared, Answers(self._post_answer))) as calls,
            self._open(request, is_cell=True) as response,
        ):
            for line in response.iter_lines():
                match event := json.loads(line):
                    case {"type": "tool_call"}:
                        calls.start(event)
                    case {"type": "end_of_execution"}:
                        read_closing_event(execution, event)
                    case _:
                        parse_output(execution, line, on_stdout, on_stderr, on_result, on_error)
        return execution

    def fork_code_context(self, context: Context | str | None = None, request_timeout: float | None = None) -> Context:
        """Make a context with a copy of all the variables of this one, by default the default Python context."""
        reply = self._ask(_connection.act_on_context(self, context, "fork", request_timeout))
        return Context(reply["id"], reply["language"], reply["cwd"])

    def interrupt_code_context(
        self, context: Context | str | None = None, request_timeout: float | None = None
    ) -> bool:
        """Interrupt the context's running cell, and return whether there was one."""
        reply = self._ask(_connection.act_on_context(self, context, "interrupt", request_timeout))
        return bool(reply["interrupted"])

    def get_policy(self, request_timeout: float | None = None) -> dict[str, Any]:
        """The boundary in force: namespaces, limits, mounts and network rules."""
        return self._ask(_connection.policy(self, request_timeout))

    def download_folder(
        self, path: str, destination: str | os.PathLike[str], timeout: float | None = None, *, user: str | None = None
    ) -> None:
        """Save a folder as a tar file, compressed if the destination's name ends in gz. Nothing is unpacked."""
        request = _connection.folder(self, path, Path(destination), timeout, user)
        with self._open(request) as response, _connection.replacing(Path(destination)) as file:
            for piece in response.iter_bytes():
                file.write(piece)

    def _post_answer(self, call_id: str | None, body: bytes | Iterator[bytes]) -> FullResponse:
        """On the SDK's transport, without httpx above it, which would take twice as long as the rest."""
        proxy = proxy_to_config(self.connection_config.proxy)
        client = SyncClient(get_pyqwest_transport(proxy, _connection.ANSWER_READ_TIMEOUT, http_version="1.1"))
        request = _connection.answer(self, call_id)
        return client.post(request["url"], request["headers"], body, timeout=request["timeout"])

    def _ask(self, request: _connection.Request) -> dict[str, Any]:
        with self._open(request) as response:
            reply: dict[str, Any] = json.loads(response.read())
            return reply

    @contextlib.contextmanager
    def _open(self, request: _connection.Request, *, is_cell: bool = False) -> Iterator[httpx.Response]:
        """Failures are the official SDK's exceptions."""
        try:
            with self._client.stream(**request) as response:
                if failure := extract_exception(response):
                    raise failure
                yield response
        except httpx.TimeoutException as error:
            raise _connection.explain_timeout(error, is_cell=is_cell) from None
        except _connection.CUT_OFF as error:
            self._handle_connection_error(error)
            raise
