"""Kernel specs, and kernels as sandboxes."""

import datetime
import re

import pytest
from e2b_code_interpreter import Sandbox

from harness.kernels import Kernel, jupyter_client

pytestmark = pytest.mark.sanitized


@pytest.fixture
def client(server):
    return jupyter_client(server)


def test_the_key_is_the_token(server):
    for target, headers in [
        ("/api", {"Authorization": f"token {server.api_key}"}),
        ("/api", {"Authorization": f"Bearer {server.api_key}"}),
        (f"/api?token={server.api_key}", {}),
    ]:
        assert server.anonymous.get(target, headers=headers).json() == {"version": "2.0.0"}
    for target in ["/api", "/api/kernelspecs?token=wrong", "/api/kernels?token", "/api/kernels/a-b-c-d-e/channels"]:
        server.anonymous.get(target).assert_error(401, "token")
    server.anonymous.get(f"/v2/sandboxes?token={server.api_key}").assert_error(401)


def test_a_route_that_is_missing_does_not_blame_the_token(server, client):
    client.get("/api/sessions").assert_error(404, "/api/sessions")
    server.anonymous.get(f"/api/contents?token={server.api_key}").assert_error(404, "/api/contents")
    server.anonymous.get("/api/contents?token=wrong").assert_error(401)


@pytest.mark.one_server
def test_a_kernel_is_a_sandbox_of_its_key(server, tenant):
    owner = tenant("jupyter", "--max-sandboxes", 2)
    client, stranger = jupyter_client(server, owner.key), jupyter_client(server)
    reply = client.post("/api/kernels")
    model = reply.json()
    path = reply.headers["Location"]
    assert (reply.status, path) == (201, f"/api/kernels/{model['id']}")
    assert re.fullmatch(r"\w+-\w+-\w+-\w+-\w+", model["id"])
    assert (model["name"], model["execution_state"], model["connections"]) == ("python3", "idle", 0)
    datetime.datetime.strptime(model["last_activity"], "%Y-%m-%dT%H:%M:%S.%fZ")
    [listed] = owner.control.get("/v2/sandboxes").json()
    assert (listed["sandboxID"], listed["metadata"]["jupyterKernel"]) == (model["id"].replace("-", ""), "python3")

    plain = owner.create_sandbox()
    assert client.get("/api/kernels").json() == [model]
    client.request("DELETE", f"/api/kernels/{plain.sandbox_id}").assert_error(404, "Kernel does not exist")
    client.post("/api/kernels").assert_error(429)

    assert model not in stranger.get("/api/kernels").json()
    for method, rest in [
        ("GET", ""),
        ("DELETE", ""),
        ("POST", "/interrupt"),
        ("POST", "/restart"),
        ("GET", "/channels"),
    ]:
        stranger.request(method, path + rest).assert_error(404, "Kernel does not exist")
    client.get(path + "0").assert_error(404)
    assert client.request("DELETE", path).status == 204
    assert owner.listed() == [plain.sandbox_id]


def test_env_becomes_the_sandboxs_variables(server, client):
    with Kernel(client, name="bash", env={"KERNEL_USERNAME": "ada"}) as kernel:
        sandbox = Sandbox.connect(kernel.sandbox_id, **server.sdk_options)
        assert sandbox.commands.run("echo $KERNEL_USERNAME").stdout == "ada\n"
        assert client.post(f"{kernel.path}/interrupt").status == 204
        assert client.post(f"{kernel.path}/restart").json()["name"] == "bash"


@pytest.mark.parametrize(
    ("body", "status", "naming"),
    [
        ({"name": 3}, 400, "name"),
        ({"env": {"A": 1}}, 400, "env"),
        ({"name": "x" * 65}, 404, "No such kernel"),
        ({"name": "-in-base"}, 404, "No such kernel"),
        ({"name": "python3-in-absent"}, 404, "absent"),
    ],
)
def test_a_bad_start_is_refused(client, body, status, naming):
    client.post("/api/kernels", json=body).assert_error(status, naming)


@pytest.mark.one_server
def test_a_language_that_is_not_installed_leaves_no_sandbox(server, tenant):
    owner = tenant("polyglot")
    jupyter_client(server, owner.key).post("/api/kernels", json={"name": "cobol"}).assert_error(400, "not installed")
    assert owner.listed() == []


def test_specs_follow_the_templates(start_server, tmp_path):
    (tmp_path / "conf").write_text(
        "[template one]\njupyter-language = r, bash\nenv = WHERE=one\n[template two]\njupyter-language = r\n"
    )
    server = start_server("--config", tmp_path / "conf", "--pool-size", 0)
    client = jupyter_client(server)
    listing = client.get("/api/kernelspecs").json()
    assert listing["default"] == "python3"
    assert {name: each["spec"]["display_name"] for name, each in listing["kernelspecs"].items()} == {
        "python3": "Python 3 (Hutch)",
        "bash": "Bash (Hutch)",
        "javascript": "JavaScript (Hutch)",
        "typescript": "TypeScript (Hutch)",
        "python3-in-one": "Python 3 (Hutch, one)",
        "r": "R (Hutch)",
        "bash-in-one": "Bash (Hutch, one)",
        "python3-in-two": "Python 3 (Hutch, two)",
        "r-in-two": "R (Hutch, two)",
    }
    assert client.get("/api/kernelspecs/bash-in-one").json() == listing["kernelspecs"]["bash-in-one"]
    client.get("/api/kernelspecs/absent").assert_error(404, "absent")
    with Kernel(client, name="bash-in-one") as kernel:
        assert Sandbox.connect(kernel.sandbox_id, **server.sdk_options).commands.run("echo $WHERE").stdout == "one\n"
