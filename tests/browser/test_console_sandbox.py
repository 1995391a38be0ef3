"""The console's page of one sandbox: its header and actions, graphs, log and network rules."""

import re

from playwright.sync_api import expect

from harness.cells import run
from harness.keys import Tenant
from harness.restarts import state_of

TAG = "<img src=x onerror=alert(1)>"


def act(page, button, confirmation=None):
    page.locator(".page-header").get_by_role("button", name=button).click()
    if confirmation:
        page.get_by_role("dialog").get_by_role("button", name=confirmation).click()


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()


def state(page):
    return page.locator(".page-header .state")


def test_looking_neither_extends_nor_resumes(server, create_sandbox, console):
    console.allow("status of 409")
    lifecycle = {"on_timeout": "pause", "auto_resume": True}
    sandbox = create_sandbox(timeout=200, lifecycle=lifecycle, metadata={TAG: TAG, "long": "x" * 500})
    ends_at = sandbox.get_info().end_at
    page = console.sign_in(server, f"sandboxes/{sandbox.sandbox_id}")
    expect(page.get_by_text("No Python cells yet")).to_be_visible()
    expect(page.locator(".sandbox-summary")).to_contain_text(f"{TAG}={TAG}")
    assert page.locator("main img").count() == 0
    assert sandbox.get_info().end_at == ends_at

    # The page goes on reading the history for as long as it has not heard of the pause.
    description = f"**/sandboxes/{sandbox.sandbox_id}"
    running = server.control.get(f"/sandboxes/{sandbox.sandbox_id}").json()
    page.route(description, lambda route: route.fulfill(json=running))
    with page.expect_response(lambda response: response.status == 409):
        sandbox.pause()
    page.unroute(description)
    expect(state(page)).to_have_text("paused")
    for tab in ["Terminal", "Files", "Network", "Notebook"]:
        open_tab(page, tab)
        expect(page.get_by_text("This sandbox is paused")).to_be_visible()
    console.look("sandbox-paused")
    assert state_of(server, sandbox) == "paused"


def test_pause_resume_snapshot_fork_and_kill(server, sandbox, console):
    console.allow("status of (404|409|502)")
    run(sandbox, "value = 7")
    page = console.sign_in(server, f"sandboxes/{sandbox.sandbox_id}")
    act(page, "Pause")
    expect(state(page)).to_have_text("paused")
    act(page, "Resume")
    page.get_by_label("Timeout in minutes").fill("20")
    page.keyboard.press("Enter")
    expect(state(page)).to_have_text("running")
    info = sandbox.get_info()
    assert round((info.end_at - info.started_at).total_seconds()) == 1200

    def snapshots():
        return server.control.get("/snapshots?name=kept").json()

    act(page, "Snapshot")
    page.get_by_label("Name").fill("kept")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_hidden()
    (first,) = snapshots()
    act(page, "Snapshot")
    page.get_by_label("Name").fill("kept")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("A snapshot named kept exists")
    assert snapshots() == [first]
    console.look("sandbox-snapshot")
    page.get_by_role("button", name="Replace").click()
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert snapshots()[0]["createdAt"] > first["createdAt"]

    act(page, "Fork", "Fork")
    expect(page.get_by_role("heading", level=1)).not_to_have_text(sandbox.sandbox_id)
    expect(page.get_by_role("article")).to_contain_text("value = 7")
    fork = f"/sandboxes/{page.get_by_role('heading', level=1).text_content()}"
    act(page, "Kill", "Cancel")
    assert server.control.get(fork).status == 200
    act(page, "Kill", "Kill")
    expect(state(page)).to_have_text("ended")
    expect(page.get_by_text("This sandbox ended because")).to_contain_text("killed")
    expect(page.get_by_label("Log entries").get_by_role("listitem").first).to_contain_text("killed")
    console.look("sandbox-ended")
    assert server.control.get(fork).status == 404
    assert sandbox.is_running()


def test_an_unknown_sandbox_is_explained(server, console):
    console.allow("status of 404")
    page = console.sign_in(server, "sandboxes/missing")
    expect(page.get_by_text("No such sandbox")).to_be_visible()
    console.look("sandbox-missing")


def test_a_lost_connection_is_told_once(server, sandbox, console):
    console.allow("ERR_INTERNET_DISCONNECTED")
    page = console.sign_in(server, f"sandboxes/{sandbox.sandbox_id}")
    page.get_by_label("Code to run").fill("a draft")
    expect(page.get_by_text("No Python cells yet")).to_be_visible()

    page.context.set_offline(True)
    for path in ["/sandboxes/", "/executions?context_id"]:
        page.wait_for_event("requestfailed", lambda request, path=path: path in request.url)
    expect(page.get_by_text("cannot be reached")).to_have_count(1)
    page.context.set_offline(False)
    expect(page.get_by_text("cannot be reached")).to_have_count(0)
    expect(page.get_by_label("Code to run")).to_be_focused()


def test_graphs_log_and_network_rules(server, create_sandbox, console):
    sandbox = create_sandbox(network={"allow_out": ["allowed.invalid"], "deny_out": ["0.0.0.0/0"]})
    sandbox.run_code("import os; os.abort()")
    # A name that the rules deny is never looked up.
    for _ in range(3):
        sandbox.run_code("import socket; socket.getaddrinfo('denied.invalid', 443)")
    page = console.sign_in(server, f"sandboxes/{sandbox.sandbox_id}/graphs")

    memory = page.get_by_role("region", name="Memory")
    expect(memory.locator(".graph-reading")).to_have_text(re.compile(r"^1?\d?\d(\.\d)? MiB"))
    run(sandbox, "held = b'x' * (300 << 20)")
    expect(memory.locator(".graph-reading")).to_have_text(re.compile(r"^[3-9]\d\d(\.\d)? MiB"))
    expect(memory).to_contain_text(f"Limit {sandbox.get_info().memory_mb // 1024} GiB")
    expect(page.get_by_role("img", name="CPU over time").locator("canvas")).to_be_visible()
    console.look("sandbox-graphs")

    # The tabs work by keyboard.
    page.get_by_role("tab", name="Graphs").press("ArrowRight")
    page.keyboard.press("Enter")
    entries = page.get_by_label("Log entries").get_by_role("listitem")
    expect(entries.filter(has_text="denied.invalid")).to_have_count(1)
    expect(entries.filter(has_text="denied.invalid")).to_contain_text("Since")
    console.look("sandbox-log")
    page.get_by_label("Errors").check()
    expect(entries).to_have_text([re.compile("SIGABRT")])
    page.get_by_label("Search the log").fill("nothing of the kind")
    expect(page.get_by_text("No entries match")).to_be_visible()

    open_tab(page, "Network")
    rules = page.get_by_role("region", name="The sandbox's rules")
    expect(rules.get_by_role("listitem")).to_have_text(["allowed.invalid", "0.0.0.0/0"])
    console.look("sandbox-network")


def test_an_administrator_reads_pauses_and_kills_another_keys_sandbox(own_server, console):
    console.allow("status of 404")
    admin, sandbox = Tenant(own_server, "boss", "--admin"), Tenant(own_server, "alice").create_sandbox()
    run(sandbox, "6 * 7")
    sandbox.files.write("note.txt", "hello")
    # The link need not name the owner.
    page = console.sign_in(own_server, f"sandboxes/{sandbox.sandbox_id}", admin.key)

    expect(page.locator(".cell-outputs")).to_have_text("42")
    expect(page.get_by_text("This sandbox belongs to the key alice")).to_contain_text("logged")
    expect(page.locator(".page-header .actions").get_by_role("button")).to_have_text(["Pause", "Kill"])
    expect(page.get_by_role("tab")).to_have_text(["Notebook", "Files", "Graphs", "Log", "Network"])
    expect(page.get_by_label("Code to run")).to_have_count(0)
    console.look("sandbox-admin")
    console.requests.clear()
    for _ in range(3):
        page.wait_for_event("response", lambda response: "/admin/sandboxes/" in response.url)
    assert not [url for url in console.requests if "/admin/sandboxes/" not in url]
    run(sandbox, "6 * 8")
    page.get_by_label("Refresh").click()
    expect(page.locator(".cell-outputs")).to_have_text(["42", "48"])

    open_tab(page, "Files")
    with page.expect_download() as download:
        page.get_by_label("Download note.txt").click()
    assert download.value.path().read_text() == "hello"
    expect(page.get_by_role("button", name=re.compile("Upload|Delete"))).to_have_count(0)
    for tab, text in [("Graphs", "Limit 1"), ("Network", "The sandbox's rules"), ("Log", "start")]:
        open_tab(page, tab)
        expect(page.get_by_role("tabpanel")).to_contain_text(text)

    act(page, "Pause", "Pause")
    expect(state(page)).to_have_text("paused")
    expect(page.get_by_role("button", name="Resume")).to_have_count(0)
    act(page, "Kill", "Kill")
    expect(page.get_by_text("This sandbox ended because")).to_contain_text("an administrator killed it")
    expect(page.get_by_label("Log entries")).to_contain_text("administrator")
