"""Jupyter's messages, through the WebSocket."""

import base64
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from e2b_code_interpreter import Sandbox

from harness.kernels import Kernel, close_code, jupyter_client
from harness.waiting import PATIENCE_SECONDS, wait_until

WAIT_FOR_GO = "import os, time\nprint('running', flush=True)\nwhile not os.path.exists('go'): time.sleep(0.01)\n"


@dataclass
class Exchange:
    """What a request caused, between its busy and its idle."""

    messages: list

    def contents(self, *types):
        return [message["content"] for message in self.messages if message["msg_type"] in types]

    @property
    def types(self):
        return [message["msg_type"] for message in self.messages]

    @property
    def reply(self):
        (content,) = (message["content"] for message in self.messages if message["channel"] != "iopub")
        return content

    @property
    def text(self):
        return "".join(content["text"] for content in self.contents("stream"))

    @property
    def value(self):
        (result,) = self.contents("execute_result")
        return result["data"]["text/plain"]


class Connection:
    def __init__(self, socket):
        self.socket, self.received = socket, []

    def send(self, msg_type, channel="shell", **content):
        header = {"msg_id": uuid.uuid4().hex, "msg_type": msg_type, "session": "tests", "version": "5.3"}
        self.socket.send(json.dumps({"header": header, "parent_header": {}, "content": content, "channel": channel}))
        return header

    def send_cell(self, code, **options):
        return self.send("execute_request", code=code, **options)

    def wait_for(self, header, is_last):
        def caused():
            return [message for message in self.received if message["parent_header"] == header]

        while not any(map(is_last, caused())):
            self.received.append(json.loads(self.socket.recv(PATIENCE_SECONDS)))
        return caused()

    def collect(self, header):
        *messages, _ = self.wait_for(header, lambda message: message["content"].get("execution_state") == "idle")
        return messages

    def finish(self, header):
        busy, *messages = self.collect(header)
        assert busy["content"] == {"execution_state": "busy"}
        return Exchange(messages)

    def ask(self, msg_type, channel="shell", **content):
        return self.finish(self.send(msg_type, channel, **content))

    def run(self, code, **options):
        return self.finish(self.send_cell(code, **options))

    def begin(self, code, **options):
        header = self.send_cell(code, **options)
        self.wait_for(header, lambda message: message["msg_type"] == "stream")
        return header


@pytest.fixture
def kernel(server, request):
    with Kernel(jupyter_client(server), name=getattr(request, "param", "python3")) as started:
        yield started


@pytest.fixture
def notebook(kernel):
    with kernel.connect() as socket:
        yield Connection(socket)


def sandbox_of(kernel):
    return Sandbox.connect(kernel.sandbox_id)


@pytest.mark.sanitized
def test_a_cells_messages_come_in_jupyters_order(notebook, kernel):
    code = "print('é'); display(1)\n'text'"
    cell = notebook.run(code)
    assert cell.types == ["execute_input", "stream", "display_data", "execute_result", "execute_reply"]
    assert [message["content"] for message in cell.messages] == [
        {"code": code, "execution_count": 1},
        {"name": "stdout", "text": "é\n"},
        {"data": {"text/plain": "1"}, "metadata": {}, "transient": {}},
        {"execution_count": 1, "data": {"text/plain": "'text'"}, "metadata": {}, "transient": {}},
        {"status": "ok", "execution_count": 1, "payload": [], "user_expressions": {}},
    ]
    assert [message["channel"] for message in cell.messages] == ["iopub"] * 4 + ["shell"]
    assert len({message["msg_id"] for message in cell.messages}) == 5
    for message in cell.messages:
        assert (message["msg_id"], message["msg_type"]) == (message["header"]["msg_id"], message["header"]["msg_type"])

    failed = notebook.run("x = [1]\n1 / 0")
    assert failed.types == ["execute_input", "error", "execute_reply"]
    (error,) = failed.contents("error")
    assert (error["ename"], error["traceback"][-1]) == ("ZeroDivisionError", "ZeroDivisionError: division by zero")
    assert "    1 / 0" in error["traceback"]
    assert failed.reply.items() >= {"status": "error", "execution_count": 2, **error}.items()
    assert notebook.run("input()").reply["ename"] == "StdinNotImplementedError"

    # The same context gives an SDK what it always did.
    sandbox = sandbox_of(kernel)
    assert (sandbox.run_code("x").results[0].json, sandbox.run_code("'text'").text) == ([1], "text")
    history = notebook.ask("history_request", hist_access_type="tail", n=2).reply["history"]
    assert history == [[0, 4, "x"], [0, 5, "'text'"]]


def test_results_are_plain_mime_bundles(notebook):
    def bundle(code):
        (shown,) = notebook.run(code).contents("execute_result", "display_data")
        return shown

    assert bundle("{'a': [1]}")["data"] == {"text/plain": "{'a': [1]}"}
    assert set(bundle("import pandas; pandas.DataFrame({'a': [1]})")["data"]) == {"text/plain", "text/html"}
    figure = bundle("import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()")["data"]
    assert set(figure) == {"text/plain", "image/png"}
    assert base64.b64decode(figure["image/png"]).startswith(b"\x89PNG")
    own = bundle("display({'application/vnd.x+json': {'a': 1}}, raw=True, metadata={'image/png': {'width': 7}})")
    assert (own["data"], own["metadata"]) == ({"application/vnd.x+json": {"a": 1}}, {"image/png": {"width": 7}})
    saved = notebook.run("from PIL import Image; Image.new('L', (1, 1)).save('a.png')")
    assert saved.types == ["execute_input", "execute_reply"]


@pytest.mark.sanitized
def test_output_can_be_updated_and_cleared(notebook):
    (shown,) = notebook.run("handle = display('old', display_id='it')").contents("display_data")
    assert shown["transient"] == {"display_id": "it"}
    cell = notebook.run("from IPython.display import *\nhandle.update(2); print(1); clear_output(True); clear_output()")
    assert cell.types[1:-1] == ["update_display_data", "stream", "clear_output", "clear_output"]
    assert cell.contents("update_display_data", "clear_output") == [
        {"data": {"text/plain": "2"}, "metadata": {}, "transient": {"display_id": "it"}},
        {"wait": True},
        {"wait": False},
    ]
    frames = notebook.run("for i in range(200): clear_output(); print(i)")
    assert frames.types[1:-1] == ["clear_output", "stream"] * 200
    assert "3/3" in notebook.run("from tqdm.auto import tqdm\nfor _ in tqdm(range(3)): pass").text
    assert "Return the number of items" in notebook.run("len?").text
    (payload,) = notebook.run("get_ipython().set_next_input('next')").reply["payload"]
    assert (payload["source"], payload["text"]) == ("set_next_input", "next")


def test_a_requests_options_are_honoured(notebook):
    notebook.run("def f():\n    raise KeyError('from the first cell')")
    silent = notebook.run("x = 6; print(x); x", silent=True, user_expressions={"good": "x * 7", "bad": "1 / 0"})
    assert (silent.types, silent.reply["execution_count"]) == (["execute_reply"], 1)
    assert silent.reply["user_expressions"]["good"]["data"] == {"text/plain": "42"}
    assert silent.reply["user_expressions"]["bad"]["ename"] == "ZeroDivisionError"
    unstored = notebook.run("x\nx", store_history=False)
    assert (unstored.value, unstored.reply["execution_count"]) == ("6", 1)
    last = notebook.run("print(len(In)); f()")
    assert (last.text, last.reply["execution_count"]) == ("3\n", 2)
    assert "    raise KeyError('from the first cell')" in last.reply["traceback"]


@pytest.mark.sanitized
@pytest.mark.parametrize(("stop_on_error", "status"), [(True, "aborted"), (False, "ok")])
def test_an_error_aborts_the_cells_behind_it(notebook, stop_on_error, status):
    first = notebook.begin("print('running', flush=True)\nwhile True: pass", stop_on_error=stop_on_error)
    queued = [notebook.send_cell("x = 1"), notebook.send("is_complete_request", code="1"), notebook.send_cell("y = 1")]
    assert notebook.ask("interrupt_request", "control").reply == {"status": "ok"}
    assert notebook.finish(first).reply["ename"] == "KeyboardInterrupt"
    assert [notebook.finish(header).reply["status"] for header in queued] == [status, "complete", status]
    assert notebook.run("'y' in dir()").value == str(status == "ok")


@pytest.mark.sanitized
def test_connections_share_output_and_a_cell_outlasts_them(kernel):
    with kernel.connect() as first_socket, kernel.connect() as second_socket:
        first, second = Connection(first_socket), Connection(second_socket)
        header = first.send_cell("1")
        assert first.finish(header).types == ["execute_input", "execute_result", "execute_reply"]
        assert second.finish(header).types == ["execute_input", "execute_result"]

        header = first.begin(WAIT_FOR_GO + "'done'")
        for channel in ("shell", "control"):
            info = second.ask("kernel_info_request", channel)
            assert (info.messages[0]["channel"], info.reply["language_info"]["file_extension"]) == (channel, ".py")
        assert kernel.model()["execution_state"] == "busy"

    wait_until(lambda: kernel.model()["connections"] == 0, "both have gone")
    sandbox_of(kernel).files.write("go", "")
    wait_until(lambda: kernel.model()["execution_state"] == "idle", "the cell has ended")
    with kernel.connect() as socket:
        missed = Exchange(Connection(socket).collect(header))
    assert (missed.value, missed.reply["status"]) == ("'done'", "ok")


@pytest.mark.sanitized
def test_a_crash_keeps_the_variables_and_a_restart_does_not(notebook, kernel):
    notebook.run("import os; x = 42")
    (error,) = notebook.run("os.kill(os.getpid(), 9)").contents("error")
    assert error["traceback"][-1].startswith("KernelCrash: ")
    assert notebook.run("x").value == "42"

    running, queued = notebook.begin(WAIT_FOR_GO, stop_on_error=False), notebook.send_cell("x = 1")
    notebook.ask("comm_info_request")
    assert kernel.client.post(f"{kernel.path}/restart").status == 200
    assert notebook.finish(running).reply["ename"] == "ContextRestarting"
    assert notebook.finish(queued).reply == {"status": "aborted"}
    fresh = notebook.run("x")
    assert (fresh.reply["ename"], fresh.reply["execution_count"]) == ("NameError", 1)
    assert notebook.ask("shutdown_request", "control", restart=True).reply == {"status": "ok", "restart": True}
    assert notebook.run("1").reply["execution_count"] == 1


def test_a_snapshot_has_an_open_notebooks_variables(notebook, kernel, create_sandbox):
    notebook.run("x = 41", silent=True)
    notebook.run("x += 1", store_history=False)
    running = notebook.begin(WAIT_FOR_GO)
    sandbox = sandbox_of(kernel)
    snapshot_id = sandbox.create_snapshot().snapshot_id
    try:
        assert create_sandbox(template=snapshot_id).run_code("x").text == "42"
    finally:
        Sandbox.delete_snapshot(snapshot_id)
    sandbox.files.write("go", "")
    assert notebook.finish(running).reply["status"] == "ok"


def test_python_completes_and_inspects_by_code_points(notebook):
    notebook.run("def greet(name):\n    'Says hello.'")
    reply = notebook.ask("complete_request", code="'😀😀'; gree + 1", cursor_pos=10).reply
    assert (reply["matches"], reply["cursor_start"], reply["cursor_end"]) == (["greet"], 6, 10)
    reply = notebook.ask("inspect_request", code="'😀😀'; greet(", cursor_pos=999, detail_level=1).reply
    assert "def greet(name):" in reply["data"]["text/plain"]
    assert notebook.ask("inspect_request", code="missing", cursor_pos=2).reply["found"] is False
    assert notebook.ask("is_complete_request", code="if 1:").reply == {"status": "incomplete", "indent": "    "}


@pytest.mark.sanitized
def test_a_crash_while_inspecting_keeps_the_variables(notebook):
    notebook.run("import os\nclass Mine:\n    def __repr__(self): os.kill(os.getpid(), 9)\nmine = Mine(); x = 42")
    for _ in range(5):  # More than a state that dies by itself is allowed.
        reply = notebook.ask("inspect_request", code="mine").reply
        assert (reply["status"], "The interpreter ended" in reply["evalue"]) == ("error", True)
    notebook.run("x", silent=True)  # It must leave the news for a cell that shows it.
    after = notebook.run("x")
    assert (after.value, "Variables were restored" in after.text) == ("42", True)


@pytest.mark.sanitized
def test_an_inspection_that_hangs_is_interrupted_and_then_killed(notebook, kernel):
    def interrupt(name):
        header = notebook.send("inspect_request", code=name)
        wait_until(lambda: sandbox.files.exists(name), "the inspection hangs")
        notebook.ask("interrupt_request", "control")
        return notebook.finish(header).reply

    sandbox = sandbox_of(kernel)
    notebook.run("""
import signal, time
class Stuck:
    def __repr__(self):
        if self is deaf: signal.signal(signal.SIGINT, signal.SIG_IGN)
        open('deaf' if self is deaf else 'slow', 'w').close()
        while True: time.sleep(0.01)
slow, deaf, x = Stuck(), Stuck(), 42""")
    assert interrupt("slow")["status"] == "error"
    assert "did not answer" in interrupt("deaf")["evalue"]
    assert notebook.run("x").value == "42"


@pytest.mark.sanitized
def test_an_sdks_cell_keeps_a_kernel_busy(kernel):
    sandbox = sandbox_of(kernel)
    with ThreadPoolExecutor() as pool:
        cell = pool.submit(sandbox.run_code, WAIT_FOR_GO)
        try:
            wait_until(lambda: kernel.model()["execution_state"] == "busy", "the kernel is busy")
        finally:
            sandbox.files.write("go", "")
        assert cell.result().error is None
    wait_until(lambda: kernel.model()["execution_state"] == "idle", "the kernel is idle")


@pytest.mark.parametrize("kernel", ["typescript"], indirect=True)
def test_node_answers_without_running_any_code(notebook):
    def complete(code):
        return notebook.ask("complete_request", code=code).reply["matches"]

    notebook.run("let ran = 0; const mine = { inner: { deep: 1 }, get lazy() { return [ran++] } }")
    notebook.run("const spied = new Proxy({}, { ownKeys: () => [`${ran++}`] }); function greet(name: string) {}")
    reply = notebook.ask("complete_request", code="'😀😀'; gree + 1", cursor_pos=10).reply
    assert (reply["matches"], reply["cursor_start"], reply["cursor_end"]) == (["greet"], 6, 10)
    assert [complete(code) for code in ("mine?.inner.dee", "process.cw", "[...mi")] == [["deep"], ["cwd"], ["mine"]]
    assert [complete(code) for code in ("mine.lazy.", "spied.", "greet().", "absent.")] == [[]] * 4
    assert "greet(name)" in notebook.ask("inspect_request", code="greet(").reply["data"]["text/plain"]
    assert notebook.ask("inspect_request", code="spied").reply["found"] is True
    assert notebook.ask("inspect_request", code="absent").reply["found"] is False
    assert notebook.run("2", store_history=False).value == "2"
    last = notebook.run("[ran]")
    assert last.contents("execute_result")[0]["data"] == {"text/plain": "[ 0 ]"}
    assert last.reply["execution_count"] == 3


@pytest.mark.parametrize("kernel", ["bash"], indirect=True)
def test_bash_answers_from_its_own_shell(notebook):
    def complete(code):
        reply = notebook.ask("complete_request", code=code).reply
        return [code[: reply["cursor_start"]] + match for match in reply["matches"]]

    notebook.run("set -eu; mkdir d; cd d; touch 'a file'; my_variable=7; my_function() { :; }")
    assert complete("true; my_f") == ["true; my_function"]
    assert complete("echo é$my_v") == ["echo é$my_variable"]
    assert complete("cat a\\ f") == ["cat a\\ file"]
    assert complete("cat $(touch${IFS}ran)/") != []
    assert complete("nothing_like_this") == []
    assert "Change the shell" in notebook.ask("inspect_request", code="cd ..", cursor_pos=1).reply["data"]["text/plain"]
    assert notebook.ask("inspect_request", code="nothing_like_this").reply["found"] is False
    assert notebook.run("ls; echo $my_variable").text == "a file\n7\n"
    assert "exit status 1" in notebook.run("false").reply["traceback"][-1]


@pytest.mark.sanitized
def test_every_request_is_answered_and_bad_messages_do_no_harm(notebook):
    assert notebook.ask("comm_info_request").reply == {"status": "ok", "comms": {}}
    assert notebook.ask("comm_open", comm_id="c", target_name="t").contents("comm_close") == [
        {"comm_id": "c", "data": {}}
    ]
    assert notebook.ask("comm_msg", comm_id="c").messages == []
    for name in ("debug", "create_subshell", "no_such"):
        answer = notebook.ask(f"{name}_request", "control")
        assert (answer.types, answer.reply["ename"]) == ([f"{name}_reply"], "NotImplementedError")

    long_header = {"header": {"msg_type": "execute_request", "msg_id": "x" * 5000}, "content": {"code": "1"}}
    for text in ("", "{", "[]", "{}", '{"header": {"msg_type": 1}}', "[" * 5000, json.dumps(long_header)):
        notebook.socket.send(text)
    notebook.send("input_reply", "stdin", value="")
    for content, naming in [({}, "code"), ({"code": "1", "silent": 3}, "silent")]:
        answer = notebook.ask("execute_request", **content)
        assert (answer.types, naming in answer.reply["evalue"]) == (["error", "execute_reply"], True)
    assert "cursor_pos" in notebook.ask("complete_request", code="a", cursor_pos=-1).reply["evalue"]
    assert notebook.run("1").reply["execution_count"] == 1


def test_a_client_that_does_not_read_is_closed_and_stalls_no_other(notebook, kernel):
    with kernel.connect(max_queue=1, ping_interval=None) as stalled:
        for _ in range(8):
            assert len(notebook.run("print('x' * 8_000_000)").text) == 8_000_001
            notebook.received.clear()
        assert close_code(stalled) == 1011


def test_a_slow_client_gets_all_of_a_cells_output(kernel):
    with kernel.connect(max_queue=1, ping_interval=None) as socket:
        slow = Connection(socket)
        header = slow.begin("for i in range(200): print(str(i % 10) * 100_000)")
        assert sandbox_of(kernel).commands.run("echo served").stdout == "served\n"
        assert slow.finish(header).text == "".join(f"{str(i % 10) * 100_000}\n" for i in range(200))
