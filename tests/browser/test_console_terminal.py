"""The console's terminal, which the `console` fixture also holds to the content policy."""

import re

from playwright.sync_api import expect

from harness.restarts import connect
from harness.waiting import wait_until

SET_HIDDEN = """(hidden) => {
    Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
    document.dispatchEvent(new Event("visibilitychange"));
}"""


def open_terminal(console, server, sandbox):
    page = console.sign_in(server, f"sandboxes/{sandbox.sandbox_id}/terminal")
    expect(screen(page)).to_contain_text("$")
    return page


def screen(page):
    return page.locator(".xterm-rows")


def status(page):
    return page.locator(".terminal-panel .badge")


def enter(page, line):
    page.get_by_label("Terminal input").focus()
    page.keyboard.type(f"{line}\n")


def test_a_shell_takes_input_in_order_and_follows_the_window(server, sandbox, console):
    page = open_terminal(console, server, sandbox)
    digits = "".join(map(str, range(60)))
    enter(page, f"echo {digits} é > typed; ls --color -d /usr; printf '\\e[38;2;250;200;100m%s\\e[0m\\n' $((6 * 7))x")
    expect(screen(page).get_by_text("42x")).to_have_css("color", "rgb(250, 200, 100)")
    expect(screen(page).get_by_text("/usr", exact=True).last).to_have_css("font-weight", "700")
    assert sandbox.files.read("typed") == f"{digits} é\n"
    console.look("terminal")

    enter(page, "clear; while sleep 0.1; do printf '\\r%s columns ' $(stty size | cut -d' ' -f2); done")
    expect(screen(page)).to_contain_text(re.compile(r"1\d\d columns"))
    page.set_viewport_size({"width": 500, "height": 700})
    expect(screen(page)).to_contain_text(re.compile(r"(?<!\d)[45]\d columns"))
    page.keyboard.press("Control+c")

    page.keyboard.press("Shift+Tab")
    expect(page.get_by_role("button", name="New shell")).to_be_focused()
    enter(page, "exit 3")
    expect(page.get_by_text("The shell ended (exit status 3)")).to_be_visible()
    page.get_by_role("button", name="New shell").click()
    expect(status(page)).to_have_text("Connected")


def test_a_program_makes_no_links_and_cannot_write_the_clipboard(server, sandbox, console):
    page = open_terminal(console, server, sandbox)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("navigator.clipboard.writeText('mine')")
    dialogs = []
    page.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.dismiss()))
    sandbox.files.write(
        "escapes", f"\x1b]52;c;ZXZpbA==\x07\x1b]0;evil\x07\x1b]8;;{console.url}\x07<b>here\x1b]8;;\x07\n"
    )

    enter(page, "cat escapes")
    screen(page).get_by_text("<b>here").click(force=True)

    expect(page.locator(".xterm-cursor-pointer, .xterm [class*=xterm-underline]")).to_have_count(0)
    assert page.evaluate("navigator.clipboard.readText()") == "mine"
    assert (dialogs, page.context.pages, page.title()) == ([], [page], f"{sandbox.sandbox_id} · Hutch")


def test_the_shell_lasts_until_the_page_is_left(server, sandbox, console):
    page = open_terminal(console, server, sandbox)
    enter(page, "kept=41")
    page.get_by_role("tab", name="Files").click()
    page.get_by_role("tab", name="Terminal").click()
    enter(page, "echo $((kept + 1))x")
    expect(screen(page)).to_contain_text("42x")

    # A hidden page gives its connection up, and later catches up.
    with page.expect_event("requestfailed", lambda request: request.url.endswith("/Start")):
        page.evaluate(SET_HIDDEN, True)
    (shell,) = sandbox.commands.list()
    sandbox.pty.send_stdin(shell.pid, b"echo $((kept + 2))x\n")
    page.evaluate(SET_HIDDEN, False)
    expect(screen(page)).to_contain_text("43x")
    assert screen(page).text_content().count("42x") == 1

    page.get_by_role("navigation", name="Main").get_by_role("link", name="Sandboxes").click()
    wait_until(lambda: not sandbox.commands.list(), "leaving the page ends the shell")
    page.go_back()
    expect(screen(page)).to_contain_text("$")
    page.goto("about:blank")
    wait_until(lambda: not sandbox.commands.list(), "leaving the console ends the shell")


def test_the_shell_goes_on_after_a_crash_of_the_server_and_a_pause(own_server, console):
    console.allow("ERR_|status of (409|503)")
    sandbox = own_server.create_sandbox()
    page = open_terminal(console, own_server, sandbox)
    enter(page, "kept=41; echo $((kept - 1))x; until [ -e flag ]; do sleep 0.05; done; echo $((kept + 1))x")
    expect(screen(page)).to_contain_text("40x")

    own_server.crash()
    sandbox.files.write("flag", "")
    expect(screen(page)).to_contain_text("42x")

    sandbox.pause()
    expect(page.get_by_text("This sandbox is paused")).to_be_visible()
    connect(own_server, sandbox)
    expect(status(page)).to_be_visible()
    expect(status(page)).to_have_text("Connected")
    enter(page, "echo $((kept + 2))x")
    expect(screen(page)).to_contain_text("43x")
