"""Programs that run code through a Jupyter server, pointed at Hutch as the manual says."""

import base64
import json
import os
import re
import ssl
import subprocess
import uuid

import httpx
import nbformat
import pytest

from harness.certificates import make_certificate
from harness.gateway import running_jupyter
from harness.kernels import Kernel, answers_to, begin_cell, close_code, execute_request, jupyter_client, run, shown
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


def example(beginning):
    [code] = re.findall(rf"(?s)```python\n({beginning}.*?)```", (ROOT / "docs/jupyter.md").read_text())
    return code


def run_program(code, folder, **environ):
    environ = os.environ | {"TMPDIR": str(folder)} | environ
    command = [JUPYTER_PYTHON, "-c", code]
    result = subprocess.run(command, cwd=folder, env=environ, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert result.returncode == 0, result.stderr
    return result.stdout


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
    printed = run_program(example("import asyncio") + MORE_AUTOGEN, tmp_path)
    assert printed.split() == ["42", "6", r"b'\x89PNG'", "1", "NameError"]


def test_nbclient_and_a_stop_over_tls(start_server, tmp_path):
    make_certificate(tmp_path, "root", "keyUsage=critical,keyCertSign")
    make_certificate(tmp_path, "leaf", "basicConstraints=CA:FALSE", "subjectAltName=IP:127.0.0.1", issuer="root")
    server = start_server("--tls-cert", tmp_path / "leaf.crt", "--tls-key", tmp_path / "leaf.key", "--pool-size", 1)
    root, path, text = str(tmp_path / "root.crt"), tmp_path / "report.ipynb", "é" * 200_000
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(f"print('{text}')")]), path)
    run_program(
        example("import functools"),
        tmp_path,
        JUPYTER_GATEWAY_URL=server.url,
        JUPYTER_GATEWAY_AUTH_TOKEN=server.api_key,
        SSL_CERT_FILE=root,
    )
    [cell] = nbformat.read(path, as_version=4).cells
    assert "".join(output.text for output in cell.outputs) == text + "\n"

    client, trust = jupyter_client(server), ssl.create_default_context(cafile=root)
    with httpx.Client(headers=client.headers, verify=trust, trust_env=False, timeout=PATIENCE_SECONDS) as https:
        assert https.get(f"{server.url}/api/kernels").json() == []
        location = https.post(f"{server.url}/api/kernels").headers["Location"]
    with open_websocket(client, f"{location}/channels", ssl=trust) as channels:
        server.stop()
        assert close_code(channels) == 1012


def test_a_first_completion_needs_no_parser_of_libraries(server):
    """Loading one takes longer than JupyterLab waits."""

    def complete(code):
        request = execute_request(code)
        request["header"]["msg_type"] = "complete_request"
        channels.send(json.dumps(request))
        [reply] = [each["content"] for each in answers_to(channels, request) if each["channel"] == "shell"]
        return [code[: reply["cursor_start"]] + match for match in reply["matches"]]

    with Kernel(jupyter_client(server)) as kernel, kernel.connect() as channels:
        run(channels, "import sys; rows = [{'total': 42}]")
        assert complete("rows[0]['total'].bit_l") == ["rows[0]['total'].bit_length"]
        assert run(channels, "print('parso' in sys.modules)") == "False"
        run(channels, "%config Completer.use_jedi = True")
        assert complete("def f(unheard_of): unheard") == ["def f(unheard_of): unheard_of"]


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
