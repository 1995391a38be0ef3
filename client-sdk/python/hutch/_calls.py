"""Running a host tool for a cell. The call comes from the sandbox, so none of it is trusted."""

import asyncio
import builtins
import contextvars
import inspect
import json
import logging
import queue
import re
import threading
from collections.abc import Awaitable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from e2b import SandboxException

from . import _signatures, _values
from ._answers import Answer, Answers, AsyncAnswers
from ._tools import HostTool, SandboxTool

_ANSWER_MAX_BYTES = 16 << 20
_MESSAGE_MAX_CHARS = 10_000
# Above the server's own limit, since a call that has timed out there may still be running here.
_RUNNING_MAX = 64
_ID = re.compile(r"[A-Za-z0-9]{1,64}")
_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))

_logger = logging.getLogger("hutch")


class _Call:
    def __init__(self, event: Mapping[str, Any], tools: Sequence[HostTool | SandboxTool]) -> None:
        match event:
            case {"id": str(key), "name": str(name), "args": list(args), "kwargs": dict(kwargs)} if _ID.fullmatch(key):
                self._id, self._name, self._args, self._kwargs = key, name, args, kwargs
            case _:
                raise SandboxException("the sandbox sent a malformed tool call")
        self._tool = next((tool for tool in tools if isinstance(tool, HostTool) and tool.name == name), None)

    @property
    def is_async(self) -> bool:
        return self._tool is not None and inspect.iscoroutinefunction(self._tool.function)

    def invoke(self) -> Any:
        if self._tool is None:
            raise PermissionError(f"{self._name}(): the running cell did not declare this tool")
        try:
            _signatures.check(self._tool.function, self._tool.signature, self._args, self._kwargs)
        except TypeError as error:
            raise TypeError(f"{self._name}(): {error}") from None
        return self._tool.function(*self._args, **self._kwargs)

    def encode_value(self, value: object) -> Answer:
        try:
            answer = _ENCODER.encode({"value": _values.convert(value)}).encode()
        except (TypeError, ValueError) as error:
            raise TypeError(f"{self._name}() must return a JSON value: {error}") from None
        if len(answer) > _ANSWER_MAX_BYTES:
            raise ValueError(f"{self._name}() may return {_ANSWER_MAX_BYTES >> 20} MiB as JSON")
        return Answer(self._id, self._name, answer)

    def encode_error(self, error: BaseException) -> Answer:
        """Only the type and the message cross. The traceback goes to this side's log."""
        _logger.debug("the tool %r raised", self._name, exc_info=error)
        kind = type(error)
        base = next(each for each in kind.__mro__ if vars(builtins).get(each.__name__) is each)
        try:
            message = str(error)[:_MESSAGE_MAX_CHARS]
        except Exception:
            message = ""
        fields: dict[str, object] = {"name": kind.__name__, "base": base.__name__, "message": message}
        # A KeyError's message is the repr of its key, which would be quoted twice.
        if kind is KeyError and len(message) < _MESSAGE_MAX_CHARS and [*map(type, error.args)] in ([str], [int]):
            fields["args"] = error.args
        return Answer(self._id, self._name, json.dumps({"error": fields}).encode())

    def refuse(self) -> Answer:
        return self.encode_error(RuntimeError(f"{self._name}(): the client is still running {_RUNNING_MAX} calls"))


async def _awaited(value: Awaitable[Any]) -> Any:
    return await value


class Calls:
    """Runs each call on an idle thread or a new one, which neither the cell's end nor the program's exit waits for."""

    def __init__(self, tools: Sequence[HostTool | SandboxTool], answers: Answers) -> None:
        self._tools = tools
        self._answers = answers
        self._waiting: queue.SimpleQueue[tuple[contextvars.Context, _Call] | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._thread_count = 0

    def start(self, event: Mapping[str, Any]) -> None:
        call = _Call(event, self._tools)
        if not self._idle.acquire(blocking=False):
            if self._thread_count == _RUNNING_MAX:
                self._answers.send(call.refuse())
                return
            threading.Thread(target=self._work, daemon=True).start()
            self._thread_count += 1
        self._waiting.put((contextvars.copy_context(), call))

    def close(self, *, is_over: bool) -> None:
        """Calls that are running still send their answers."""
        for _ in range(self._thread_count):
            self._waiting.put(None)
        self._answers.close(is_over=is_over)

    def _work(self) -> None:
        for context, call in iter(self._waiting.get, None):
            context.run(self._serve, call)
            self._idle.release()

    def _serve(self, call: _Call) -> None:
        try:
            value = call.invoke()
            answer = call.encode_value(asyncio.run(_awaited(value)) if inspect.isawaitable(value) else value)
        except BaseException as error:
            answer = call.encode_error(error)
        self._answers.send(answer)


class AsyncCalls:
    """Runs each call as a task, and a plain function on a thread."""

    def __init__(self, tools: Sequence[HostTool | SandboxTool], answers: AsyncAnswers) -> None:
        self._tools = tools
        self._answers = answers
        self._tasks: set[asyncio.Task[None]] = set()
        self._threads = ThreadPoolExecutor(_RUNNING_MAX)  # The loop's own has only a few.
        self._is_closed = False

    async def start(self, event: Mapping[str, Any]) -> None:
        call = _Call(event, self._tools)
        if len(self._tasks) < _RUNNING_MAX:
            task = asyncio.create_task(self._serve(call))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        else:
            await self._answers.send(call.refuse())

    async def aclose(self) -> None:
        self._is_closed = True
        for task in self._tasks:
            task.cancel()
        self._threads.shutdown(wait=False)
        await self._answers.aclose()

    async def _serve(self, call: _Call) -> None:
        try:
            if call.is_async:
                value = call.invoke()
            else:
                in_context = contextvars.copy_context().run
                value = await asyncio.get_running_loop().run_in_executor(self._threads, in_context, _invoke, call)
            answer = call.encode_value(await value if inspect.isawaitable(value) else value)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if self._is_closed:  # Before that, a cancellation is the tool's own failure.
                return
            answer = call.encode_error(error)
        await self._answers.send(answer)


def _invoke(call: _Call) -> Any:
    try:
        return call.invoke()
    except StopIteration as error:  # A future that is given one never ends.
        raise RuntimeError("the tool raised StopIteration") from error
