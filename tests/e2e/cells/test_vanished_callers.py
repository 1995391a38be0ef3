"""What a vanished client or a dead kernel leaves behind must not harm the next caller."""

import os

import pytest

from harness.cells import run, value_of
from harness.waiting import wait_until

pytestmark = pytest.mark.sanitized


def test_clients_that_leave_with_their_last_bytes_are_noticed(start_server):
    server = start_server("--pool-size", 0)
    sandbox = server.create_sandbox()
    envd = server.envd(sandbox)
    descriptors = f"/proc/{server.pid}/fd"
    before = len(os.listdir(descriptors)) if os.geteuid() == 0 else None

    for _ in range(300):
        with envd.begin("POST", "/files?path=a", "Content-Length: 100000") as upload:
            upload.sendall(b"x" * 1000)
        with envd.connect() as stranger:
            stranger.sendall(b"GET /hea")

    wait_until(lambda: envd.get("/files?path=a").status == 404, "the sandbox takes requests again")
    if before is not None:
        wait_until(lambda: len(os.listdir(descriptors)) <= before + 2, "the server has closed their sockets")


def test_a_new_kernel_has_working_pipes_and_a_home(sandbox):
    sandbox.run_code("import os, shutil; shutil.rmtree('/home/user'); os.set_blocking(1, False); os._exit(0)")

    assert value_of(sandbox, "os.getcwd(), os.get_blocking(1)") == ("/home/user", True)


def test_a_kernel_that_closes_its_socket_is_told_so(sandbox):
    error = sandbox.run_code("import os, time; os.close(3); time.sleep(60)").error

    assert error.name == "KernelCrash"
    assert "control socket" in error.value
    assert "SIGKILL" in sandbox.run_code("import os; os.kill(os.getpid(), 9)").error.value


def test_an_upload_goes_through_a_dangling_link(server, sandbox):
    run(sandbox, "import os; os.symlink('far/real', 'link'); os.symlink('loop', 'loop')")

    sandbox.files.write("link", "text")

    assert value_of(sandbox, "os.path.islink('link'), read('far/real')") == (True, "text")
    server.envd(sandbox).post("/files?path=loop", body=b"x").assert_error(400, "loop")
    server.envd(sandbox).post("/files?path=folder/", body=b"x").assert_error(400, "directory")


@pytest.mark.parametrize(
    "forged", ['{"type":"result","text":NaN}', '{"type":"result","self":1}', '{"type":"result","type":"error"}', "{"]
)
def test_a_forged_result_never_reaches_the_sdk(sandbox, forged):
    genuine = '{"type":"result","json":[-1.5e3,{"a":[]},null,"\\u00e9"]}'

    execution = run(sandbox, f"import _hutch\nfor event in {[forged, genuine]}: _hutch.send_result(event.encode())")

    assert [result.json for result in execution.results] == [[-1500.0, {"a": []}, None, "é"]]
    assert "left out" in "".join(execution.logs.stderr)
