"""How far a client has read a command's events, and what it asks for next. They come in Connect's envelopes."""

import json
import secrets
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import httpx
from connectrpc.code import Code
from connectrpc.errors import ConnectError
from e2b import SandboxException
from e2b.connection_config import KEEPALIVE_PING_HEADER, KEEPALIVE_PING_INTERVAL_SEC
from e2b.envd.client_shared import plain_http_error
from e2b.envd.process import process_pb
from e2b.envd.utils import timeout_to_ms
from protobuf import Oneof

from ._connection import Request
from ._retry import ConnectionLostError, Cut, Retry

_HEAD = struct.Struct(">BI")
_IS_LAST = 2


@dataclass(frozen=True)
class CommandTail:
    """The end of what a command has written. A terminal's output is in stdout."""

    stdout: str
    stderr: str


class CommandStream:
    def __init__(self, timeout: float | None) -> None:
        self.retry = Retry(timeout)
        self.pid = 0
        """Known after the first event."""
        self.has_ended = False
        self._timeout_ms = timeout_to_ms(timeout)
        self._start: process_pb.StartRequest | None = None
        self._headers: Mapping[str, str] = {}
        self._selector: dict[str, object] = {}
        self._from: dict[str, int] = {}
        """What a first Connect asks for, and after the first event the offsets of the next bytes."""
        self._written: dict[str, int] = {}
        self._is_starting = False
        self._unread = bytearray()

    @classmethod
    def starting(
        cls, start: process_pb.StartRequest, headers: Mapping[str, str], timeout: float | None
    ) -> "CommandStream":
        """If the reply is lost, the tag shows whether the command was started."""
        stream = cls(timeout)
        start.tag = f"hutch-{secrets.token_hex(16)}"
        stream._start, stream._headers, stream._selector = start, headers, {"tag": start.tag}
        stream._is_starting = True
        return stream

    @classmethod
    def joining(cls, pid: int, last_bytes: int | None, timeout: float | None) -> "CommandStream":
        stream = cls(timeout)
        stream._selector, stream._from = {"pid": pid}, {} if last_bytes is None else {"last": last_bytes}
        return stream

    @property
    def has_caught_up(self) -> bool:
        """With what had been written when it first joined."""
        return all(self._from[name] >= size for name, size in self._written.items())

    def request(self) -> Request:
        headers = {"Content-Type": "application/connect+json", KEEPALIVE_PING_HEADER: str(KEEPALIVE_PING_INTERVAL_SEC)}
        if self._start and self._is_starting:
            method, message = "Start", self._start.to_json().encode()
            headers |= self._headers
            if self._timeout_ms:  # The command's lifetime. Otherwise the limit is this side's alone.
                headers["Connect-Timeout-Ms"] = str(self._timeout_ms)
        else:
            method, message = "Connect", json.dumps({"process": self._selector, "from": self._from}).encode()
        self._unread.clear()
        return {
            "method": "POST",
            "url": f"/process.Process/{method}",
            "headers": headers,
            "content": _HEAD.pack(0, len(message)) + message,
            "timeout": self.retry.time_left(),
        }

    def refuse(self, response: httpx.Response) -> None:
        """For a reply that is an error, and has been read."""
        self.retry.check(response)
        error = plain_http_error(response.status_code, response.headers.get("Content-Type", ""), response.content)
        raise error or _read_error(response.json())

    def take(self, piece: bytes) -> Iterator[process_pb.StartResponse]:
        self._unread += piece
        while len(self._unread) >= _HEAD.size:
            flags, size = _HEAD.unpack_from(self._unread)
            if len(self._unread) < (end := _HEAD.size + size):
                return
            payload = bytes(self._unread[_HEAD.size : end])
            del self._unread[:end]
            if flags & _IS_LAST:
                if error := json.loads(payload).get("error"):
                    raise _read_error(error)
            elif message := self._count(payload):
                yield message

    def finish(self) -> None:
        if not self.has_ended:
            raise Cut("the command's events stopped before its end")

    def note_loss(self) -> None:
        self._is_starting = False

    def note_refusal(self, error: ConnectError) -> None:
        """Returns only if the command turns out not to have been started."""
        if error.code is not Code.NOT_FOUND or self._is_starting:
            raise error
        if self.pid:
            raise ConnectionLostError(f"The connection was lost, and the sandbox no longer knows the command: {error}")
        if not self._start:
            raise error
        self._is_starting = True

    def _count(self, payload: bytes) -> process_pb.StartResponse | None:
        """Leaves out the start event of a later connection."""
        message = process_pb.StartResponse.from_json(payload, ignore_unknown_fields=True)
        match message.event.event if message.event else None:
            case Oneof(field="start"):
                return message if self._begin(json.loads(payload)["event"]["start"]) else None
            case Oneof(value=process_pb.ProcessEvent.DataEvent(output=Oneof(field=name, value=data))):
                self._from[name] = self._from.get(name, 0) + len(data)
            case Oneof(field="end"):
                self.has_ended = True
        return message

    def _begin(self, start: Mapping[str, Any]) -> bool:
        offsets: dict[str, int] = start.get("offsets", {})
        if not offsets and not self._is_starting:
            raise SandboxException("The server does not keep a command's output")
        if (self.pid or self._start) and any(at != self._from.get(name, 0) for name, at in offsets.items()):
            raise ConnectionLostError(
                "The connection was lost, and some of what the command wrote meanwhile is no longer kept"
            )
        is_first = not self.pid
        if is_first:
            self.pid, self._from, self._written = start["pid"], offsets, start.get("written", {})
            self.retry.is_patient = True
        return is_first


def _read_error(fields: Mapping[str, Any]) -> ConnectError:
    code = next((each for each in Code if each.value == fields.get("code")), Code.UNKNOWN)
    return ConnectError(code, fields.get("message", ""))


def describe_command(
    executable: str, args: list[str], envs: dict[str, str] | None, cwd: str | None, *, has_stdin: bool
) -> process_pb.StartRequest:
    config = process_pb.ProcessConfig(cmd=executable, args=args, envs=envs, cwd=cwd)
    return process_pb.StartRequest(process=config, stdin=has_stdin)


def describe_terminal(rows: int, cols: int, envs: dict[str, str] | None, cwd: str | None) -> process_pb.StartRequest:
    envs = {"TERM": "xterm-256color", "LANG": "C.UTF-8", "LC_ALL": "C.UTF-8", **(envs or {})}
    config = process_pb.ProcessConfig(cmd="/bin/bash", args=["-i", "-l"], envs=envs, cwd=cwd)
    return process_pb.StartRequest(process=config, pty=process_pb.PTY(size=process_pb.PTY.Size(rows=rows, cols=cols)))


def make_tail(messages: list[process_pb.StartResponse]) -> CommandTail:
    streams: dict[bool, list[bytes]] = {False: [], True: []}
    for message in messages:
        match message.event.event if message.event else None:
            case Oneof(value=process_pb.ProcessEvent.DataEvent(output=Oneof(field=name, value=data))):
                streams[name == "stderr"].append(data)
    return CommandTail(*(b"".join(pieces).decode(errors="replace") for pieces in streams.values()))


def explain_failure(error: httpx.TimeoutException | httpx.ConnectError) -> ConnectError:
    """As the SDK's own transport reports it, so that the SDK raises its usual exception."""
    if isinstance(error, httpx.TimeoutException):
        return ConnectError(Code.DEADLINE_EXCEEDED, "Request timed out")
    failure = ConnectError(Code.UNAVAILABLE, str(error))
    failure.__cause__ = ConnectionError(str(error))
    return failure
