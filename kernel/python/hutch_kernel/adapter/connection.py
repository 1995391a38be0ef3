"""The ZeroMQ sockets to a Jupyter kernel."""

import fcntl
import glob
import os
import shutil
import tempfile
from collections import deque
from contextlib import suppress
from typing import Any

import zmq
from jupyter_client.connect import write_connection_file
from jupyter_client.session import Session

Message = dict[str, Any]

_CHANNELS = {"shell": zmq.DEALER, "control": zmq.DEALER, "stdin": zmq.DEALER, "iopub": zmq.SUB}
_FOLDER_PREFIX = "/dev/shm/hutch-kernel-"  # No cell's results are sought there.
_MESSAGE_OVERHEAD_BYTES = 512
_RECONNECT_MS = 10


class Connection:
    def __init__(self, transport: str) -> None:
        self._session = Session(username="user")
        _remove_abandoned_folders()
        self._folder = tempfile.mkdtemp(prefix=_FOLDER_PREFIX)
        self._lock_fd = os.open(self._folder, os.O_RDONLY)
        fcntl.flock(self._lock_fd, fcntl.LOCK_EX)
        ip = f"{self._folder}/socket" if transport == "ipc" else "127.0.0.1"
        self.file, settings = write_connection_file(
            f"{self._folder}/kernel.json", ip=ip, key=self._session.key, transport=transport
        )
        self._context = zmq.Context()
        self.sockets = {channel: self._context.socket(kind) for channel, kind in _CHANNELS.items()}
        self.sockets["iopub"].subscribe(b"")
        for channel, socket in self.sockets.items():
            socket.identity = self._session.bsession
            socket.reconnect_ivl = _RECONNECT_MS
            socket.immediate = channel != "iopub"  # It is then writable only once it is connected.
            socket.rcvhwm = 0  # A kernel drops what a full subscriber cannot take. The backlog has its own bound.
            port = dict(settings)[f"{channel}_port"]
            socket.connect(f"ipc://{ip}-{port}" if transport == "ipc" else f"tcp://{ip}:{port}")
        self._backlog: deque[list[bytes]] = deque()
        self.backlog_bytes = 0

    def remove_files(self) -> None:
        """Connected sockets need none, and then no snapshot has them and no kill can leave them behind."""
        shutil.rmtree(self._folder, ignore_errors=True)

    def is_connected(self) -> bool:
        return all(socket.poll(0, zmq.POLLOUT) for channel, socket in self.sockets.items() if channel != "iopub")

    def close(self) -> None:
        self._context.destroy(linger=0)
        self.remove_files()
        os.close(self._lock_fd)

    def send(self, channel: str, kind: str, content: Message, parent: Message | None = None) -> str:
        """Returns the message's id. One to a kernel that is not connected is dropped."""
        message = self._session.msg(kind, content, parent)
        with suppress(zmq.Again):
            self.sockets[channel].send_multipart(self._session.serialize(message), zmq.NOBLOCK)
        return str(message["header"]["msg_id"])

    def gather(self, max_bytes: int) -> None:
        """Move what has arrived to the backlog, until that has this size."""
        for socket in self.sockets.values():
            with suppress(zmq.Again):
                while self.backlog_bytes < max_bytes:
                    self._backlog.append(frames := socket.recv_multipart(zmq.NOBLOCK))
                    self.backlog_bytes += _measure(frames)

    def take(self) -> Message:
        """The backlog's first message. Raises ValueError if it is malformed."""
        frames = self._backlog.popleft()
        self.backlog_bytes -= _measure(frames)
        try:
            message = self._session.deserialize(self._session.feed_identities(frames)[1])
        except Exception as error:
            raise ValueError(error) from error
        if not isinstance(message["content"], dict):
            raise ValueError("its content is not an object")
        return message


def _remove_abandoned_folders() -> None:
    """Those of contexts that were killed or copied while a kernel started. A folder is locked before it has a file."""
    for folder in {os.path.dirname(file) for file in glob.glob(f"{_FOLDER_PREFIX}*/*")}:
        with suppress(OSError):
            fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
            finally:
                os.close(fd)


def _measure(frames: list[bytes]) -> int:
    return sum(map(len, frames)) + _MESSAGE_OVERHEAD_BYTES
