"""The framing of saved variables. It is a stored format: docs/formats.md describes it."""

import enum
import json
import os
import re
import struct
from typing import Any

from ..base import alarm

VERSION = 2
PIECE_BYTES = 1 << 20
DAMAGED = "the saved state is damaged"

_FIRST_LINE = re.compile(rb"hutch-variables (\d{1,9})\n")
_FIRST_LINE_MAX_BYTES = 32
_FRAME_HEAD = struct.Struct("<cI")


class Kind(bytes, enum.Enum):
    CONTEXT = b"C"
    NOT_SAVED = b"N"
    MEMO = b"M"
    PICKLE = b"P"
    BUFFER = b"B"
    WHOLE = b"W"
    REGION = b"R"
    SHARE = b"S"
    DATA = b"D"
    ZEROS = b"Z"
    VARIABLE_END = b"V"
    END = b"E"


class StreamError(Exception):
    """Nothing more can be read. The message says why."""


class WriteError(OSError):
    """The stream's own failure, as opposed to one of a variable."""


class Writer:
    def __init__(self, fd: int) -> None:
        self._file = open(fd, "wb", closefd=False)  # noqa: SIM115
        self._file.write(b"hutch-variables %d\n" % VERSION)

    def frame(self, kind: Kind, payload: bytes | memoryview = b"") -> None:
        with alarm.postponed():  # Half a frame would cost all that follows.
            try:
                self._file.write(_FRAME_HEAD.pack(kind.value, len(payload)))
                self._file.write(payload)
                self._file.flush()
            except OSError as error:
                raise WriteError(error.errno, error.strerror) from None

    def json(self, kind: Kind, value: object) -> None:
        self.frame(kind, json.dumps(value).encode())


class Reader:
    """It reads nothing ahead, so the descriptor may be replaced by a duplicate at any time."""

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def check_version(self) -> None:
        line = b""
        while len(line) < _FIRST_LINE_MAX_BYTES and not line.endswith(b"\n") and (byte := os.read(self.fd, 1)):
            line += byte
        if not (match := _FIRST_LINE.fullmatch(line)):
            raise StreamError(DAMAGED if line else "saving was cut short")
        if (version := int(match[1])) > VERSION:
            raise StreamError(f"the saved state has format {version}, and this release of Hutch reads up to {VERSION}")

    def head(self) -> tuple[Kind, int]:
        """The next frame's kind, and the size of its payload, which is to be read next."""
        code, size = _FRAME_HEAD.unpack(self.read(_FRAME_HEAD.size))
        try:
            return Kind(code), size
        except ValueError:
            raise StreamError(DAMAGED) from None

    def json(self, expected: Kind) -> Any:
        kind, size = self.head()
        if kind is not expected:
            raise StreamError(DAMAGED)
        return json.loads(self.read(size))

    def read(self, size: int) -> bytearray:
        self.fill(memoryview(data := bytearray(size)))
        return data

    def fill(self, room: memoryview) -> None:
        while room:
            if not (count := os.readv(self.fd, [room])):
                raise StreamError("saving was cut short")
            room = room[count:]
