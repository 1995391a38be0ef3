"""How the console's files are served. tests/browser tries the console itself."""

import base64
import hashlib
import re
import shutil

import pytest

from harness.images import RUNTIME
from harness.paths import HUTCHD
from harness.ports import PUBLIC

pytestmark = pytest.mark.one_server


def policy_of(reply):
    directives = (directive.split() for directive in reply.headers["Content-Security-Policy"].split(";"))
    return {name: sources for name, *sources in directives}


def files_named_in(reply):
    return re.findall(r'(?:src|href)="([^"]+)"', reply.body.decode())


def test_the_page_needs_no_key_and_may_load_nothing_from_elsewhere(server):
    page = server.anonymous.get("/console/")
    assert (page.status, page.headers["Content-Type"]) == (200, "text/html; charset=utf-8")
    policy = policy_of(page)
    assert policy["script-src"] == policy["connect-src"] == policy["frame-src"] == ["'self'"]
    for directive in ("default-src", "frame-ancestors", "base-uri", "form-action", "trusted-types"):
        assert policy[directive] == ["'none'"]
    assert policy["require-trusted-types-for"] == ["'script'"]
    assert page.headers["Referrer-Policy"] == "no-referrer"
    assert f"Console     {server.url}/console/\n" in server.log()


def test_the_frame_has_no_origin_and_no_network(server):
    frame = server.anonymous.get("/console/frame.html")
    (script,) = re.findall(rb"<script>(.*?)</script>", frame.body, re.DOTALL)
    assert b"content=\"script-src 'sha256-%s'\"" % base64.b64encode(hashlib.sha256(script).digest()) in frame.body
    policy = policy_of(frame)
    assert policy["sandbox"] == ["allow-scripts"]
    assert policy["default-src"] == ["'none'"]
    assert policy["img-src"] == ["data:"]
    assert "connect-src" not in policy


def test_documents_are_never_kept_and_what_they_name_is_kept_for_good(server):
    documents = [server.anonymous.get(f"/console/{name}") for name in ("", "frame.html")]
    assert [document.headers["Cache-Control"] for document in documents] == ["no-store"] * 2
    types = set()
    for name in [name for document in documents for name in files_named_in(document)]:
        assert re.fullmatch(r"\w+-\w{8}\.\w+", name)
        reply = server.anonymous.get(f"/console/{name}")
        assert reply.body == (HUTCHD.parents[1] / "lib/hutch/console" / name).read_bytes()
        assert "immutable" in reply.headers["Cache-Control"]
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
        types.add(reply.headers["Content-Type"].split(";")[0])
    assert types == {"text/javascript", "text/css", "image/svg+xml"}

    head = server.anonymous.request("HEAD", "/console/")
    assert (head.status, head.body, int(head.headers["Content-Length"])) == (200, b"", len(documents[0].body))


def test_a_browser_is_led_to_it_and_a_program_is_not(server):
    for reply in (server.anonymous.get("/console"), server.anonymous.get("/", headers={"Accept": "text/html,*/*"})):
        assert (reply.status, reply.headers["Location"]) == (302, "/console/")
    server.anonymous.get("/").assert_error(401)
    server.anonymous.post("/console/").assert_error(401)


def test_nothing_but_its_own_files_is_served(server):
    for name in ("missing.js", "../kernel/node/main.js", "%2e%2e/handover.version", "/etc/passwd", "index.html/"):
        reply = server.anonymous.get(f"/console/{name}")
        reply.assert_error(404, "no such file")
        assert "immutable" not in reply.headers.get("Cache-Control", "")


def test_only_its_own_origin_may_use_the_api(server):
    assert server.control.get("/v2/sandboxes", headers={"Origin": server.url}).status == 200
    for origin in ("null", "http://127.0.0.1:1", "http://page.test"):
        server.control.get("/v2/sandboxes", headers={"Origin": origin}).assert_error(403, "foreign")
    server.anonymous.get("/console/", headers={"Host": "page.test"}).assert_error(403, "--allow-host")


def test_it_is_not_served_under_a_sandboxs_name_and_survives_an_upgrade(start_server, tmp_path):
    prefix = tmp_path / "prefix"
    shutil.copytree(HUTCHD.parents[1] / "lib/hutch", prefix / "lib/hutch", ignore=shutil.ignore_patterns("runtime*"))
    (prefix / "bin").mkdir()
    program = shutil.copy(HUTCHD, prefix / "bin")
    server = start_server("--domain", "hutch.localhost", "--pool-size", 0, "--runtime", RUNTIME, program=program)
    sandbox = server.create_sandbox(network=PUBLIC)

    def status_under(host):
        return server.anonymous.get("/console/", headers={"Host": host}).status

    assert [status_under(sandbox.get_host(port)) for port in (8000, 49983)] == [502, 401]
    assert status_under("api.hutch.localhost") == 200
    from_its_page = {"Host": "api.hutch.localhost", "Origin": f"http://{sandbox.get_host(8000)}"}
    server.control.get("/v2/sandboxes", headers=from_its_page).assert_error(403, "foreign")
    sandbox.kill()

    index = prefix / "lib/hutch/console/index.html"
    old = index.read_bytes()
    index.write_text("the next release")
    assert server.anonymous.get("/console/").body == old
    server.replace()
    assert server.anonymous.get("/console/").body == b"the next release"

    shutil.rmtree(index.parent)
    server.crash()
    server.anonymous.get("/console/").assert_error(501, "the server's log says why")
    assert "there is no console: open lib/hutch/console" in server.log()
