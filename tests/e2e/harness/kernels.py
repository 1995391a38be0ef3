"""Jupyter's kernel API, by plain HTTP and WebSocket."""

import json
import uuid

import pytest
from websockets.exceptions import ConnectionClosed

from harness.ports import open_websocket
from harness.waiting import PATIENCE_SECONDS


def jupyter_client(server, key=None):
    return server.anonymous.with_headers({"Authorization": f"token {key or server.api_key}"})


class Kernel:
    """A new kernel. As a context manager, it is deleted at the end."""

    def __init__(self, client, **body):
        reply = client.post("/api/kernels", json=body)
        assert reply.status == 201, reply.body
        self.client, self.id = client, reply.json()["id"]
        self.path, self.sandbox_id = f"/api/kernels/{self.id}", self.id.replace("-", "")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.request("DELETE", self.path)

    def model(self):
        return self.client.get(self.path).json()

    def exists(self):
        return self.client.get(self.path).status == 200

    def connect(self, **options):
        return open_websocket(self.client, f"{self.path}/channels", **options)


def execute_request(code):
    header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "session": "tests", "version": "5.3"}
    return {"header": header, "parent_header": {}, "metadata": {}, "content": {"code": code}, "channel": "shell"}


def answers_to(socket, request):
    """Yields the messages that it causes, until the kernel is idle again."""
    while True:
        message = json.loads(socket.recv(PATIENCE_SECONDS))
        if message["parent_header"].get("msg_id") == request["header"]["msg_id"]:
            if message["content"].get("execution_state") == "idle":
                return
            yield message


def send_cell(socket, code):
    request = execute_request(code)
    socket.send(json.dumps(request))
    return answers_to(socket, request)


def begin_cell(socket, code):
    """Returns once the Python code is running, with the rest of its messages."""
    messages = send_cell(socket, f"print('running', flush=True)\n{code}")
    assert any(message["msg_type"] == "stream" for message in messages)
    return messages


def shown(messages):
    """What a cell printed, followed by the name of any error."""
    contents = [message["content"] for message in messages if message["msg_type"] in ("stream", "error")]
    return "".join(content.get("text") or content["ename"] for content in contents).strip()


def run(socket, code):
    return shown(send_cell(socket, code))


def close_code(socket):
    """Reads until the server closes it. None if it was only cut."""
    with pytest.raises(ConnectionClosed) as closed:
        list(iter(lambda: socket.recv(PATIENCE_SECONDS), None))
    return closed.value.rcvd and closed.value.rcvd.code
