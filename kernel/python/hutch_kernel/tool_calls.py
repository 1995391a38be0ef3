"""Calling a host tool: each call has a connection to init (sandbox/init/cells/host_calls.h).

Spawned workers use this module too, so it imports only the standard library and modules that do the same. Saved
variables name call() and call_async().
"""

import asyncio
import builtins
import functools
import json
import os
import re
import select
import socket
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from .base import strict_json, tool_values

# In the environment, so that workers inherit it however they are started.
ADDRESS_VARIABLE = "HUTCH_TOOLS_SOCKET"

_CALL_MAX_BYTES = 4 << 20
_READ_BYTES = 64 << 10
_RETRY_SECONDS = 0.05
_HEADER = struct.Struct("=II")
_CALL, _PIECE, _END, _FAILURE, _END_KEPT, _AFRESH = range(1, 7)
# The escapes of a backslash, of a surrogate pair, and of half of one.
_ESCAPES = re.compile(rb"\\(?:\\|u[dD][89abAB]..\\u[dD][c-fC-F]..|(u[dD][89a-fA-F][0-9a-fA-F]{2}))")

# The connection that init has left open, if any. None outside the kernel and between cells.
_kept: list[socket.socket] | None = None


@contextmanager
def keeping_connection() -> Iterator[None]:
    """For one cell only, so that no checkpoint has a descriptor to lose."""
    global _kept
    _kept = []
    try:
        yield
    finally:
        _stop_keeping()


def _stop_keeping() -> None:
    global _kept
    kept, _kept = _kept, None
    while connection := _take(kept):
        connection.close()


os.register_at_fork(after_in_child=_stop_keeping)


def _take(kept: list[socket.socket] | None) -> socket.socket | None:
    try:
        return kept.pop() if kept else None
    except IndexError:  # Another thread was first.
        return None


def call(name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
    request, answer = _encode(name, args, kwargs), _Answer(name)
    connection = _take(_kept) or _connect(_address(name))
    try:
        connection.sendall(request, socket.MSG_NOSIGNAL)
        # Linux would also wake a blocked recv when init reads the request.
        poller = select.poll()
        poller.register(connection, select.POLLIN)
        poller.poll()
        while not answer.add(connection.recv(_READ_BYTES)):
            pass
    except BaseException:
        connection.close()
        raise
    if answer.leaves_connection_open and (kept := _kept) is not None:
        kept.append(connection)
    else:
        connection.close()
    return answer.outcome()


def _connect(address: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(None)  # Init keeps the time, whatever default the cell has set.
        connection.connect(address)
    except BaseException:
        connection.close()
        raise
    return connection


async def call_async(name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
    request, address, answer = _encode(name, args, kwargs), _address(name), _Answer(name)
    loop = asyncio.get_running_loop()
    async with _turns(loop):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.setblocking(False)
            while not _try_connect(connection, address):
                await asyncio.sleep(_RETRY_SECONDS)
            await loop.sock_sendall(connection, request)
            while not answer.add(await loop.sock_recv(connection, _READ_BYTES)):
                pass
    return answer.outcome()


def _turns(loop: asyncio.AbstractEventLoop) -> asyncio.Semaphore:
    """Without it, gathering some thousand calls would use up the process's descriptors."""
    turns: asyncio.Semaphore = vars(loop).setdefault("_hutch_tool_turns", asyncio.Semaphore(32))
    return turns


def _try_connect(connection: socket.socket, address: str) -> bool:
    """asyncio would take a Unix socket's full queue for a connection in progress."""
    try:
        connection.connect(address)
    except BlockingIOError:
        return False
    return True


def _address(name: str) -> str:
    if ADDRESS_VARIABLE not in os.environ:
        raise PermissionError(f"{name}(): the running cell did not declare this tool")
    return "\0" + os.environ[ADDRESS_VARIABLE]


def _encode(name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> bytes:
    try:
        request = tool_values.convert({"name": name, "args": args, "kwargs": kwargs}, max_values=_CALL_MAX_BYTES)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{name}() takes only JSON values: {error}") from None
    text = strict_json.encode(request)
    if len(text) > _CALL_MAX_BYTES:
        raise ValueError(f"{name}(): a call's arguments may take {_CALL_MAX_BYTES >> 20} MiB as JSON")
    return _HEADER.pack(_CALL, len(text)) + text


class _Answer:
    def __init__(self, name: str) -> None:
        self.leaves_connection_open = False
        self._name = name
        self._unread = bytearray()
        self._text = bytearray()

    def add(self, received: bytes) -> bool:
        """Return whether it is complete."""
        if not received:
            raise ConnectionError(f"{self._name}(): the call was cut off")
        self._unread += received
        while len(self._unread) >= _HEADER.size:
            kind, size = _HEADER.unpack_from(self._unread)
            if len(self._unread) < (end := _HEADER.size + size):
                break
            if kind in (_FAILURE, _AFRESH):
                self._text.clear()
            self._text += self._unread[_HEADER.size : end]
            del self._unread[:end]
            if kind not in (_PIECE, _AFRESH):
                self.leaves_connection_open = kind == _END_KEPT
                return True
        return False

    def outcome(self) -> Any:
        try:
            answer = json.loads(_ESCAPES.sub(lambda found: rb"\ufffd" if found[1] else found[0], self._text))
        except ValueError as error:
            raise ValueError(f"{self._name}(): the client's answer is not JSON: {error}") from None
        match answer:
            case {"error": {"name": str(name)} as error} if name.isidentifier():
                raise _rebuild(name, error)
            case {"value": value} if answer.get("error") is None:
                return value
        raise ValueError(f'{self._name}(): the client\'s answer needs a "value", or an "error" with a "name"')


def _rebuild(name: str, error: Mapping[str, Any]) -> Exception:
    message = error.get("message") or ""
    kind = _built_in(name) or _derived(name, str(error.get("base")))
    try:
        return kind(*(error["args"] if isinstance(error.get("args"), list) else [message]))
    except TypeError:  # Such as UnicodeDecodeError, which wants bytes.
        return _derived(name, "ValueError" if issubclass(kind, ValueError) else "Exception")(message)


def _built_in(name: str) -> type[Exception] | None:
    kind = vars(builtins).get(name)
    # These two would end the loop around the call in silence.
    is_usable = isinstance(kind, type) and issubclass(kind, Exception) and not name.startswith("Stop")
    return kind if is_usable else None


@functools.lru_cache(256)
def _derived(name: str, base_name: str) -> type[Exception]:
    base = _built_in(base_name) or Exception

    def reduce(error: Exception) -> tuple[object, ...]:
        """No other process has the class, and a pool would hang on it."""
        return base, (f"{name}: {error}",)

    return type(name, (base,), {"__module__": "__main__", "__reduce__": reduce})
