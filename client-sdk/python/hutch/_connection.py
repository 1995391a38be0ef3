"""The requests of both clients, without the sending."""

import contextlib
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from ipaddress import ip_address
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, urlsplit
from urllib.request import getproxies_environment

from e2b import ApiParams, InvalidArgumentException, SandboxException
from e2b.sandbox.main import SandboxBase
from e2b_code_interpreter import Context
from e2b_code_interpreter.constants import DEFAULT_TIMEOUT, JUPYTER_PORT

from . import _tools

Request = dict[str, Any]
"""Keyword arguments for httpx."""

ANSWER_READ_TIMEOUT = 3600.0
"""The SDK keeps a pool of connections for each read timeout. No cell or download uses this one, so none can fill it."""

_NO_DOMAIN = "hutch.invalid"
_ABANDON_SECONDS = 3.0


class NotConfiguredError(SandboxException):
    """No Hutch server is named, and the official SDK would have gone to E2B's cloud."""


def require_server(params: ApiParams) -> ApiParams:
    api_url = params.get("api_url") or os.environ.get("E2B_API_URL")
    if not api_url:
        raise NotConfiguredError(
            "no Hutch server is configured: source the env file that hutchd writes, or pass api_url"
        )
    # One port serves both, so the environment's second URL goes only with its first.
    from_environment = os.environ.get("E2B_SANDBOX_URL") if api_url == os.environ.get("E2B_API_URL") else None
    sandbox_url = params.get("sandbox_url") or from_environment or api_url
    domain = params.get("domain") or os.environ.get("E2B_DOMAIN") or _NO_DOMAIN
    for url in api_url, sandbox_url:
        _bypass_proxy_for_loopback(urlsplit(url).hostname or "")
    return {**params, "api_url": api_url, "sandbox_url": sandbox_url, "domain": domain}


def _bypass_proxy_for_loopback(host: str) -> None:
    """A proxy would be sent the key, and could not reach the server. The SDK takes exceptions only from here."""
    try:
        is_loopback = ip_address(host).is_loopback
    except ValueError:
        is_loopback = host == "localhost"
    if is_loopback and getproxies_environment().keys() & {"http", "https", "all"}:
        hosts = os.environ.get("NO_PROXY") or os.environ.get("no_proxy", "")
        if hosts == "*":
            os.environ.setdefault("no_proxy", hosts)  # urllib and curl read this first, and know "*" only by itself.
        if host not in hosts.split(","):
            hosts = f"{hosts},{host}".removeprefix(",")
        os.environ["NO_PROXY"] = hosts


def _to_sandbox(sandbox: SandboxBase, method: str, path: str, headers: Mapping[str, str], **more: Any) -> Request:
    config = sandbox.connection_config
    return {
        "method": method,
        "url": sandbox.envd_api_url.rstrip("/") + path,
        "headers": {**config.sandbox_headers, **headers},
        "timeout": config.request_timeout,
        **more,
    }


def _interpreter_headers(sandbox: SandboxBase, content_type: str) -> dict[str, str]:
    return {
        "Content-Type": content_type,
        "E2b-Sandbox-Port": str(JUPYTER_PORT),
        "E2B-Traffic-Access-Token": sandbox.traffic_access_token or "",
    }


def _to_interpreter(
    sandbox: SandboxBase, method: str, path: str, timeout: float | None = None, key: str | None = None, **more: Any
) -> Request:
    headers = _interpreter_headers(sandbox, "application/json") | ({"Idempotency-Key": key} if key else {})
    request = _to_sandbox(sandbox, method, path, headers, **more)
    return request | {"timeout": sandbox.connection_config.get_request_timeout(timeout)}


def _context_id(context: Context | str | None) -> str:
    return "python" if context is None else context if isinstance(context, str) else context.id


def execute(
    sandbox: SandboxBase,
    code: str,
    *,
    language: str | None,
    context: Context | None,
    envs: Mapping[str, str] | None,
    tools: Sequence[_tools.HostTool | _tools.SandboxTool],
    cell_timeout: float | None,
    timeout: float | None,
    idempotency_key: str | None,
    detach: bool = False,
) -> Request:
    """The timeout is for the whole cell, or for a detached one until the server has taken it."""
    if language and context:
        raise InvalidArgumentException("give context or language, not both")
    names = {tool.name for tool in tools}
    body: dict[str, object] = {
        "code": code,
        "language": language,
        "context_id": context.id if context else None,
        "env_vars": envs,
        "timeout": cell_timeout,
        "tools": [_tools.declare(tool, names) for tool in tools],
    }
    if detach:
        body["detach"] = True
    elif timeout is None:
        timeout = DEFAULT_TIMEOUT + (cell_timeout or 0)
    return _to_interpreter(sandbox, "POST", "/execute", timeout, idempotency_key or secrets.token_hex(16), json=body)


def abandon(sandbox: SandboxBase, submission: Request) -> Request:
    key = submission["headers"]["Idempotency-Key"]
    return _to_interpreter(sandbox, "POST", "/hutch/v1/executions/abandon", _ABANDON_SECONDS, key)


def _cell_path(cell_id: str) -> str:
    if not cell_id.isalnum():
        raise InvalidArgumentException(f"{cell_id!r} is not a cell's id")
    return f"/hutch/v1/executions/{cell_id}"


def cell_events(sandbox: SandboxBase, cell_id: str, position: int) -> Request:
    return _to_interpreter(sandbox, "GET", f"{_cell_path(cell_id)}/events", params={"from": position})


def cell_record(sandbox: SandboxBase, cell_id: str, timeout: float | None) -> Request:
    return _to_interpreter(sandbox, "GET", _cell_path(cell_id), timeout)


def interrupt_cell(sandbox: SandboxBase, cell_id: str, timeout: float | None) -> Request:
    return _to_interpreter(sandbox, "POST", f"{_cell_path(cell_id)}/interrupt", timeout)


def cell_records(
    sandbox: SandboxBase, context: Context | str | None, limit: int | None, timeout: float | None
) -> Request:
    query = {"context_id": context and _context_id(context), "limit": limit}
    given = {name: value for name, value in query.items() if value is not None}
    return _to_interpreter(sandbox, "GET", "/hutch/v1/executions", timeout, params=given)


def notebook(sandbox: SandboxBase, context: Context | str | None, timeout: float | None) -> Request:
    path = f"/hutch/v1/contexts/{quote(_context_id(context), safe='')}/notebook"
    return _to_interpreter(sandbox, "GET", path, timeout)


def health(sandbox: SandboxBase, timeout: float) -> Request:
    """The server's own."""
    config = sandbox.connection_config
    url = f"{config.api_url.rstrip('/')}/health"
    return {"method": "GET", "url": url, "headers": config.headers, "timeout": timeout}


def answer(sandbox: SandboxBase, call_id: str | None) -> Request:
    """Without an id, the body is lines that each have one."""
    if call_id is None:
        return _to_sandbox(sandbox, "POST", "/hutch/v1/tool-calls", _interpreter_headers(sandbox, "text/plain"))
    return _to_interpreter(sandbox, "POST", f"/hutch/v1/tool-calls/{call_id}")


def act_on_context(sandbox: SandboxBase, context: Context | str | None, action: str, timeout: float | None) -> Request:
    path = f"/hutch/v1/contexts/{quote(_context_id(context), safe='')}/{action}"
    return _to_interpreter(sandbox, "POST", path, timeout)


def policy(sandbox: SandboxBase, timeout: float | None) -> Request:
    config = sandbox.connection_config
    return {
        "method": "GET",
        "url": f"{config.api_url.rstrip('/')}/hutch/v1/sandboxes/{quote(sandbox.sandbox_id, safe='')}/policy",
        "headers": {**config.headers, "X-API-Key": config.api_key or ""},
        "timeout": config.get_request_timeout(timeout),
    }


def folder(sandbox: SandboxBase, path: str, destination: Path, timeout: float | None, user: str | None) -> Request:
    query = {"path": path, "format": "tar.gz" if destination.name.endswith("gz") else "tar"}
    if user:
        query["username"] = user
    limit = DEFAULT_TIMEOUT if timeout is None else timeout or None
    return _to_sandbox(sandbox, "GET", "/hutch/v1/files/archive", {}, params=query, timeout=limit)


@contextlib.contextmanager
def replacing(destination: Path) -> Iterator[BinaryIO]:
    """A download that fails leaves the destination as it was."""
    partial = destination.with_name(f".hutch-{secrets.token_hex(8)}")
    try:
        with partial.open("xb") as file:
            yield file
        partial.replace(destination)
    finally:
        partial.unlink(missing_ok=True)
