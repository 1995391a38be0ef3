"""Programs that run code through a Jupyter server, pointed at Hutch as the manual says."""

import base64
import json
import os
import re
import subprocess
import uuid

import pytest

from harness.gateway import running_jupyter
from harness.kernels import Kernel, answers_to, begin_cell, jupyter_client, run, shown
from harness.paths import JUPYTER_PYTHON, ROOT
from harness.ports import open_websocket
from harness.waiting import PATIENCE_SECONDS

pytestmark = pytest.mark.plain_only

FIGURE = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()"
MORE_AUTOGEN = f"""
async def more():
    async with DockerJupyterCodeExecutor(hutch, output_dir=".") as executor:
        async def run(code):
            return await executor.execute_code_blocks([CodeBlock(code, "python")], CancellationToken())

        await run("kept = 5")
        print((await run("kept + 1")).output)
        [figure] = (await run({FIGURE!r})).output_files
        print(open(figure, "rb").read(4))
        await executor.restart()
        failed = await run("kept")
        print(failed.exit_code, failed.output.split(":")[2])

asyncio.run(more())
"""


def test_jupyter_servers_gateway(server, tmp_path):
    with running_jupyter(JUPYTER_PYTHON, "jupyter_server", server, tmp_path) as front:
        assert front.get("/api/kernelspecs").json()["kernelspecs"]["bash"]["spec"]["language"] == "bash"
        with Kernel(front, name="python3") as kernel, kernel.connect() as channels:
            assert run(channels, "import os, time; print(os.environ['KERNEL_USERNAME'])") == "ada"
            assert [each["id"] for each in front.get("/api/kernels").json()] == [kernel.id]
            cell = begin_cell(channels, "while True: time.sleep(0.02)")
            assert front.post(f"{kernel.path}/interrupt").status == 204
            assert shown(cell) == "KeyboardInterrupt"
            assert front.post(f"{kernel.path}/restart").status == 200
            assert run(channels, "os") == "NameError"
        jupyter_client(server).get(kernel.path).assert_error(404)


def test_autogens_executor(server, tmp_path):
    [example] = re.findall(r"(?s)```python\n(import asyncio.*?)```", (ROOT / "docs/jupyter.md").read_text())
    command = [JUPYTER_PYTHON, "-c", example + MORE_AUTOGEN]
    environ = os.environ | {"TMPDIR": str(tmp_path)}
    result = subprocess.run(
        command, cwd=tmp_path, env=environ, capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )
    assert result.stdout.split() == ["42", "6", r"b'\x89PNG'", "1", "NameError"], result.stderr


def test_the_exchange_that_open_webui_makes(server):
    """It starts a kernel with no body, has its token in every URL, and sends no date and no kernel_info_request."""
    query = f"?token={server.api_key}"
    path = "/api/kernels/" + server.anonymous.post(f"/api/kernels{query}").json()["id"]
    header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "username": "user", "date": ""}
    header |= {"session": uuid.uuid4().hex, "version": "5.3"}
    content = {"code": f"import sys\nprint('out')\nprint('err', file=sys.stderr)\n{FIGURE}\ndisplay(6 * 7)\n1 / 0"}
    content |= {"silent": False, "store_history": True, "user_expressions": {}}
    content |= {"allow_stdin": False, "stop_on_error": True}
    request = {"header": header, "parent_header": {}, "metadata": {}, "content": content, "channel": "shell"}
    with open_websocket(server.anonymous, f"{path}/channels{query}") as channels:
        channels.send(json.dumps(request))
        messages = list(answers_to(channels, request))
    assert server.anonymous.request("DELETE", path + query).status == 204

    def contents(kind):
        return [message["content"] for message in messages if message["msg_type"] == kind]

    for name, text in ("stdout", "out\n"), ("stderr", "err\n"):
        assert "".join(each["text"] for each in contents("stream") if each["name"] == name) == text
    figure, number = (each["data"] for each in contents("display_data"))
    assert base64.b64decode(figure["image/png"]).startswith(b"\x89PNG")
    assert number["text/plain"] == "42"
    # It shows nothing of an error but this.
    [error] = contents("error")
    assert re.search("ZeroDivisionError.*division by zero", "\n".join(error["traceback"]))
