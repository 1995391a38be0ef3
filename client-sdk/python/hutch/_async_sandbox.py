import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

import httpx
from e2b import ApiParams, SandboxException
from e2b.api import proxy_to_config
from e2b.api.client_async import get_pyqwest_transport
from e2b_code_interpreter import Context, ExecutionError, OutputMessage, Result
from e2b_code_interpreter import code_interpreter_async as official
from e2b_code_interpreter.exceptions import format_execution_timeout_error, format_request_timeout_error
from e2b_code_interpreter.models import OutputHandlerWithAsync
from pyqwest import Client, FullResponse

from . import _connection, _retry, _tools
from ._answers import AsyncAnswers
from ._async_commands import AsyncCommands, AsyncPty
from ._cells import AsyncCell
from ._execution import CellInfo, Execution
from ._http import AsyncHttp, aread_json
from ._reading import Reading


class AsyncSandbox(official.AsyncSandbox):
    """The official AsyncSandbox, for a Hutch server only."""

    @classmethod
    def _resolve_api_params(cls, **opts: Unpack[ApiParams]) -> ApiParams:
        """Every call that is not on a sandbox's instance passes through here."""
        return _connection.require_server(super()._resolve_api_params(**opts))

    @cached_property
    def commands(self) -> AsyncCommands:
        """The official module, with tail() and follow()."""
        return AsyncCommands(self._http, self._envd_version, self._envd_api)

    @cached_property
    def pty(self) -> AsyncPty:
        return AsyncPty(self._http, self._envd_version, self._envd_api)

    @cached_property
    def _http(self) -> AsyncHttp:
        return AsyncHttp(self)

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
        idempotency_key: str | None = None,
    ) -> Execution:
        """Run a cell as the official method does, and go on reading it if the server is killed or replaced.

        :param tools: Functions that the cell can call. They run here, unless made by sandbox_tool()
        :param cell_timeout: Seconds after which the server ends the cell with a CellTimeout error
        :param idempotency_key: A repeat with the same key joins the first cell, and does not run the code again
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
            idempotency_key=idempotency_key,
        )
        cell = self._make_cell(Reading(self, declared, submission=request))
        try:
            return await cell._run((on_stdout, on_stderr, on_result, on_error), request)
        except httpx.TimeoutException as error:
            is_overdue = isinstance(error, httpx.ReadTimeout)
            raise (format_execution_timeout_error() if is_overdue else format_request_timeout_error()) from None

    async def start_code(
        self,
        code: str,
        language: str | None = None,
        context: Context | None = None,
        envs: dict[str, str] | None = None,
        request_timeout: float | None = None,
        *,
        tools: Sequence[_tools.Tool] = (),
        cell_timeout: float | None = None,
        idempotency_key: str | None = None,
    ) -> AsyncCell:
        """As run_code(), but return at once. The cell goes on without this client, and tools' calls wait for one."""
        declared = _tools.resolve(tools)
        request = _connection.execute(
            self,
            code,
            language=language,
            context=context,
            envs=envs,
            tools=declared,
            cell_timeout=cell_timeout,
            timeout=request_timeout,
            idempotency_key=idempotency_key,
            detach=True,
        )

        async def read_id(response: httpx.Response) -> str:
            if "Hutch-Execution-Id" not in response.headers:
                raise SandboxException("The server cannot detach a cell, and has interrupted this one")
            return response.headers["Hutch-Execution-Id"]

        return self.get_cell(await self._http.fetch(request, read_id), tools=declared)

    def get_cell(self, cell_id: str, *, from_event: int = 0, tools: Sequence[_tools.Tool] = ()) -> AsyncCell:
        """A handle on any cell that the sandbox remembers. This sends nothing.

        :param from_event: How many of its events to leave out
        :param tools: They answer the calls that still wait, and later ones
        """
        return self._make_cell(Reading(self, _tools.resolve(tools), cell_id=cell_id, position=from_event))

    async def list_cells(
        self, context: Context | str | None = None, limit: int | None = None, request_timeout: float | None = None
    ) -> list[CellInfo]:
        """The cells that the sandbox remembers, oldest first: of every context or of one, and all or the newest."""
        records = await self._http.ask(_connection.cell_records(self, context, limit, request_timeout))
        return [CellInfo.read(record) for record in records]

    async def download_notebook(
        self,
        destination: str | os.PathLike[str],
        context: Context | str | None = None,
        request_timeout: float | None = None,
    ) -> None:
        """Save the cells that the sandbox remembers of a context, by default the Python one, as an .ipynb file."""
        await self._download(_connection.notebook(self, context, request_timeout), Path(destination))

    async def fork_code_context(
        self, context: Context | str | None = None, request_timeout: float | None = None
    ) -> Context:
        """Make a context with a copy of all the variables of this one, by default the default Python context."""
        reply = await self._ask_once(_connection.act_on_context(self, context, "fork", request_timeout))
        return Context(reply["id"], reply["language"], reply["cwd"])

    async def interrupt_code_context(
        self, context: Context | str | None = None, request_timeout: float | None = None
    ) -> bool:
        """Interrupt the context's running cell, and return whether there was one."""
        reply = await self._ask_once(_connection.act_on_context(self, context, "interrupt", request_timeout))
        return bool(reply["interrupted"])

    async def get_policy(self, request_timeout: float | None = None) -> dict[str, Any]:
        """The boundary in force: namespaces, limits, mounts and network rules."""
        policy: dict[str, Any] = await self._http.ask(_connection.policy(self, request_timeout))
        return policy

    async def download_folder(
        self, path: str, destination: str | os.PathLike[str], timeout: float | None = None, *, user: str | None = None
    ) -> None:
        """Save a folder as a tar file, compressed if the destination's name ends in gz. Nothing is unpacked."""
        await self._download(_connection.folder(self, path, Path(destination), timeout, user), Path(destination))

    def _make_cell(self, reading: Reading) -> AsyncCell:
        return AsyncCell(self._http, reading, AsyncAnswers(self._post_answer))

    async def _download(self, request: _connection.Request, destination: Path) -> None:
        async def save(response: httpx.Response) -> None:
            with _connection.replacing(destination) as file:
                async for piece in response.aiter_bytes():
                    file.write(piece)

        await self._http.fetch(request, save)

    async def _post_answer(self, call_id: str | None, body: bytes | AsyncIterator[bytes]) -> FullResponse:
        proxy = proxy_to_config(self.connection_config.proxy)
        client = Client(get_pyqwest_transport(proxy, _connection.ANSWER_READ_TIMEOUT, http_version="1.1"))
        request = _connection.answer(self, call_id)
        retry = _retry.Retry(None, is_patient=True)
        while True:
            try:
                async with asyncio.timeout(request["timeout"]):
                    reply = await client.post(request["url"], request["headers"], body)
                _retry.check_proxy(reply.status, reply.headers.get("content-type") or "")
                return reply
            except _retry.BARE_FAILURES as failure:
                if call_id is None:  # Its answers are sent again one by one.
                    raise
                await self._http.recover(retry, failure)

    async def _ask_once(self, request: _connection.Request) -> Any:
        """For a request that must not arrive twice. Failures are the official SDK's exceptions."""
        try:
            async with self._http.open(request) as response:
                return await aread_json(response)
        except httpx.TimeoutException:
            raise format_request_timeout_error() from None
        except _retry.CUT_OFF as error:
            await self._handle_connection_error(error)
            raise
