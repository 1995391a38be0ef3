"""Runs jupyter_kernel_test on one kernel. Its arguments are the kernel's name and the URL of its WebSocket."""

import collections
import json
import sys
import unittest

import jupyter_kernel_test
import websocket
from jupyter_client import BlockingKernelClient
from jupyter_kernel_test.msgspec_v5 import validate_message

NAME, URL = sys.argv[1:]
PATIENCE_SECONDS = 60

SAMPLES = {
    "python3": {
        "language_name": "python",
        "file_extension": ".py",
        "code_hello_world": "print('hello, world')",
        "code_stderr": "import sys; print('oh', file=sys.stderr)",
        "completion_samples": [{"text": "zi", "matches": {"zip"}}],
        "complete_code_samples": ["1", "print('hello')", "def f(x):\n  return x * 2\n\n\n"],
        "incomplete_code_samples": ["print('''hello", "def f(x):\n  x * 2"],
        "invalid_code_samples": ["import = 7q"],
        "code_generate_error": "raise ValueError('no')",
        "code_execute_result": [{"code": "1 + 2", "result": "3"}, {"code": "'a'", "result": "'a'"}],
        "code_display_data": [{"code": "from IPython.display import *; display(HTML('<b>'))", "mime": "text/html"}],
        "code_inspect_sample": "zip",
        "code_clear_output": "from IPython.display import clear_output; clear_output()",
    },
    "javascript": {
        "language_name": "javascript",
        "file_extension": ".js",
        "code_hello_world": "console.log('hello, world')",
        "code_stderr": "console.error('oh')",
        "completion_samples": [{"text": "parseI", "matches": {"parseInt"}}],
        "complete_code_samples": ["1", "let n: number = await 1"],
        "incomplete_code_samples": ["function f() {", "`text", "[1,", "/* note", "1 +"],
        "invalid_code_samples": ["const = 1", "'text"],
        "code_generate_error": "null.x",
        "code_execute_result": [{"code": "1 + 2", "result": "3"}, {"code": "'a'", "result": "'a'"}],
        "code_display_data": [{"code": "display.html('<b>')", "mime": "text/html"}],
        "code_inspect_sample": "parseInt",
    },
    "bash": {
        "language_name": "bash",
        "file_extension": ".sh",
        "code_hello_world": "echo 'hello, world'",
        "code_stderr": "echo oh >&2",
        "completion_samples": [{"text": "compge", "matches": {"compgen"}}],
        "complete_code_samples": ["ls", "if true; then ls; fi"],
        "incomplete_code_samples": ["if true; then", "echo 'a", "ls |", "ls \\", "cat <<END\na"],
        "invalid_code_samples": ["fi"],
        "code_generate_error": "false",
        "code_inspect_sample": "cd",
    },
}


class Socket:
    def __init__(self):
        self.socket = websocket.create_connection(URL, PATIENCE_SECONDS, suppress_origin=True)
        self.inboxes = collections.defaultdict(collections.deque)
        self.unfinished = set()

    def receive(self):
        message = json.loads(self.socket.recv())
        validate_message(message)
        self.inboxes[message["channel"]].append(message)
        if message["content"].get("execution_state") == "idle":
            self.unfinished.remove(message["parent_header"]["msg_id"])


class Channel:
    def __init__(self, socket, name):
        self.socket, self.name = socket, name

    def send(self, message):
        self.socket.unfinished.add(message["header"]["msg_id"])
        self.socket.socket.send(json.dumps(message | {"channel": self.name}, default=str))

    def get_msg(self, timeout=None):
        """The suite's timeouts are as short as 0.1 s, which a busy machine would miss."""
        while not self.socket.inboxes[self.name]:
            self.socket.receive()
        return self.socket.inboxes[self.name].popleft()


class Client(BlockingKernelClient):
    socket = Socket()
    shell_channel, iopub_channel = Channel(socket, "shell"), Channel(socket, "iopub")


class Tests(jupyter_kernel_test.KernelTests):
    supported_history_operations = ("tail",)

    @classmethod
    def setUpClass(cls):
        cls.kc = Client()
        for name, sample in SAMPLES[NAME].items():
            setattr(cls, name, sample)

    @classmethod
    def tearDownClass(cls):
        cls.kc.socket.socket.close()

    def flush_channels(self):
        while self.kc.socket.unfinished:
            self.kc.socket.receive()
        self.kc.socket.inboxes.clear()


unittest.main(argv=[NAME, "--verbose"])
