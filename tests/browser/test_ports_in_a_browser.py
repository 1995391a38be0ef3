"""A dev server with live reload, and what a sandbox's page can and cannot do."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from harness.ports import PUBLIC, start_app
from harness.server import running_server

NODE_MODULES = Path(__file__).parent / "node_modules"
INDEX = '<title>{}</title><h1></h1><script type="module" src="/main.js"></script>'
MAIN = """
import { text } from './text.js'
const show = (words) => (document.querySelector('h1').textContent = words)
show(text)
import.meta.hot.accept('./text.js', (changed) => show(changed.text))
"""
READ = "([url, options]) => fetch(url, options).then((reply) => reply.text(), () => null)"
OPENS = """(url) => new Promise((settle) => Object.assign(new WebSocket(url), {
    onopen: () => settle(true), onerror: () => settle(false) }))"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    options = ["--domain", "hutch.localhost", "--mount", f"{NODE_MODULES}:/opt/node_modules"]
    with running_server(tmp_path_factory.mktemp("server"), options, preload=False) as server:
        yield server
        server.kill_sandboxes()


def start_vite(sandbox):
    for name, text in {
        "index.html": INDEX.format("one"),
        "main.js": MAIN,
        "text.js": "export const text = 'first'",
    }.items():
        sandbox.files.write(f"site/{name}", text)
    vite = sandbox.commands.run("node /opt/node_modules/vite/bin/vite.js site", background=True, timeout=0)
    assert any("5173" in (stdout or "") for stdout, _, _ in vite)
    vite.disconnect()


@pytest.mark.parametrize("mask", [{}, {"mask_request_host": "localhost:${PORT}"}], ids=["own name", "masked"])
def test_vite_reloads_live(server, page, mask):
    sandbox = server.create_sandbox(network=PUBLIC | mask)
    start_vite(sandbox)
    with page.expect_console_message(lambda message: message.text == "[vite] connected."):
        page.goto(f"http://{sandbox.get_host(5173)}")
    expect(page.locator("h1")).to_have_text("first")
    page.evaluate("window.isSamePage = true")

    sandbox.files.write("site/text.js", "export const text = 'second'")
    expect(page.locator("h1")).to_have_text("second")
    assert page.evaluate("window.isSamePage")

    sandbox.files.write("site/index.html", INDEX.format("two"))
    expect(page).to_have_title("two")
    expect(page.locator("h1")).to_have_text("second")


def test_an_open_page_resumes_its_sandbox_and_reloads_again(server, page):
    sandbox = server.create_sandbox(network=PUBLIC, lifecycle={"on_timeout": "pause", "auto_resume": True})
    start_vite(sandbox)

    def is_connected(message):
        return message.text == "[vite] connected."

    with page.expect_console_message(is_connected):
        page.goto(f"http://{sandbox.get_host(5173)}")
    with page.expect_console_message(is_connected):
        sandbox.pause()

    sandbox.files.write("site/text.js", "export const text = 'awake'")
    expect(page.locator("h1")).to_have_text("awake")


def test_a_private_sandbox_says_how_to_open_it(server, page):
    reply = page.goto(f"http://{server.create_sandbox().get_host(8000)}")

    assert reply.status == 403
    expect(page.locator("body")).to_contain_text("allowPublicTraffic")


def test_a_page_cannot_drive_the_api_even_with_credentials(server, page):
    hostile, victim = start_app(server.create_sandbox(network=PUBLIC)), start_app(server.create_sandbox())
    api, token = f"http://api.{server.env['E2B_DOMAIN']}", victim.traffic_access_token
    before = server.control.get("/v2/sandboxes").json()
    page.goto(f"http://{hostile.get_host(8000)}")
    for cookie in f"X-API-Key={server.api_key}", f"E2B-Traffic-Access-Token={token}":
        page.evaluate("(cookie) => { document.cookie = cookie + '; domain=hutch.localhost' }", cookie)
    create = {"method": "POST", "body": "{}", "credentials": "include"}
    keyed = create | {"headers": {"X-API-Key": server.api_key}}
    cell = create | {"body": "{\"code\": \"open('driven', 'w')\"}"}
    routed = {"headers": server.interpreter(victim).headers | {"E2b-Sandbox-Port": "8000"}}

    assert page.evaluate(READ, [f"{api}/sandboxes", keyed]) is None
    assert page.evaluate(READ, [f"{api}/sandboxes", create | {"mode": "no-cors"}]) == ""
    assert page.evaluate(READ, [f"http://{victim.get_host(49999)}/execute", cell | {"mode": "no-cors"}]) == ""
    assert page.evaluate(READ, [f"http://{victim.get_host(8000)}/", routed]) is None
    # Its own origin lets it send any header, and they all lead back to itself.
    assert '"target": "/sandboxes"' in page.evaluate(READ, ["/sandboxes", keyed])
    assert hostile.get_host(8000) in page.evaluate(READ, ["/", routed])
    assert page.evaluate(OPENS, f"ws://{hostile.get_host(8000)}/socket")
    assert not page.evaluate(OPENS, f"ws://{victim.get_host(8000)}/socket")

    assert page.goto(f"http://{victim.get_host(8000)}").status == 403
    assert page.goto(f"{api}/sandboxes").status == 401
    assert server.control.get("/v2/sandboxes").json() == before
    assert not victim.files.exists("driven")
