import asyncio
import contextlib
import json
import os
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any, Unpack

import httpx
from e2b import ApiParams
from e2b.api import proxy_to_config
from e2b.api.client_async import get_pyqwest_transport
from e2b_code_interpreter import Context, ExecutionError, OutputMessage, Result
from e2b_code_interpreter import code_interpreter_async as official
from e2b_code_interpreter.models import OutputHandlerWithAsync, aextract_exception, async_parse_output
from pyqwest import Client, FullResponse

from . import _connection, _tools
from ._answers import AsyncAnswers
from ._calls import AsyncCalls
from ._execution import Execution, read_closing_event


class AsyncSandbox(official.AsyncSandbox):
    """The official AsyncSandbox, for a Hutch server only."""

    @classmethod
    def _resolve_api_params(cls, **opts: Unpack[ApiParams]) -> ApiParams:
        """Every call that is not on a sandbox's instance passes through here."""
        return _connection.require_server(super()._resolve_api_params(**opts))

    async def run_code(
        self,
        code: str,
        language: str | None = None,
        context: Context | None = None,
        on_stdout: OutputHandlerWithAsync[OutputMessage] | None = None,
        on_stderr: OutputHandlerWithAsync[OutputMessage] | None = None,
        on_result: OutputHandlerWithAsync[Result] | None = None,
        on_error: OutputHandlerWithAsync[ExecutionError] | None = None,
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
        async with (
            contextlib.aclosing(AsyncCalls(declared, AsyncAnswers(self._post_answer))) as calls,
            self._open(request, is_cell=True) as response,
        ):
            async for line in response.aiter_lines():
                match event := json.loads(line):
                    case {"type": "tool_call"}:
                        await calls.start(event)
                    case {"type": "end_of_execution"}:
                        read_closing_event(execution, event)
                    case _:
                        await async_parse_output(execution, line, on_stdout, on_stderr, on_result, on_error)
        return execution

    async def fork_code_context(
        self, context: Context | str | None = None, request_timeout: float | None = None
    ) -> Context:
        """Make a context with a copy of all the variables of this one, by default the default Python context."""
        reply = await self._ask(_connection.act_on_context(self, context, "fork", request_timeout))
        return Context(reply["id"], reply["language"], reply["cwd"])

    async def interrupt_code_context(
        self, context: Context | str | None = None, request_timeout: float | None = None
    ) -> bool:
        """Interrupt the context's running cell, and return whether there was one."""
        reply = await self._ask(_connection.act_on_context(self, context, "interrupt", request_timeout))
        return bool(reply["interrupted"])

    async def get_policy(self, request_timeout: float | None = None) -> dict[str, Any]:
        """The boundary in force: namespaces, limits, mounts and network rules."""
        return await self._ask(_connection.policy(self, request_timeout))

    async def download_folder(
        self, path: str, destination: str | os.PathLike[str], timeout: float | None = None, *, user: str | None = None
    ) -> None:
        """Save a folder as a tar file, compressed if the destination's name ends in gz. Nothing is unpacked."""
        request = _connection.folder(self, path, Path(destination), timeout, user)
        async with self._open(request) as response:
            with _connection.replacing(Path(destination)) as file:
                async for piece in response.aiter_bytes():
                    file.write(piece)

    async def _post_answer(self, call_id: str | None, body: bytes | AsyncIterator[bytes]) -> FullResponse:
        proxy = proxy_to_config(self.connection_config.proxy)
        client = Client(get_pyqwest_transport(proxy, _connection.ANSWER_READ_TIMEOUT, http_version="1.1"))
        request = _connection.answer(self, call_id)
        async with asyncio.timeout(request["timeout"]):
            return await client.post(request["url"], request["headers"], body)

    async def _ask(self, request: _connection.Request) -> dict[str, Any]:
        async with self._open(request) as response:
            reply: dict[str, Any] = json.loads(await response.aread())
            return reply

    @contextlib.asynccontextmanager
    async def _open(self, request: _connection.Request, *, is_cell: bool = False) -> AsyncIterator[httpx.Response]:
        """Failures are the official SDK's exceptions."""
        try:
            async with self._client.stream(**request) as response:
                if failure := await aextract_exception(response):
                    raise failure
                yield response
        except httpx.TimeoutException as error:
            raise _connection.explain_timeout(error, is_cell=is_cell) from None
        except _connection.CUT_OFF as error:
            await self._handle_connection_error(error)
            raise
