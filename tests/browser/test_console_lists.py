"""The console's sign-in, overview and lists."""

import re
from types import SimpleNamespace

import pytest
from console_page import NARROW
from e2b import Secret, Volume
from playwright.sync_api import expect

from harness.accounts import needs_root
from harness.builds import Builder, base
from harness.keys import Tenant, keys
from harness.restarts import REDUCED
from harness.server import running_server

MARKUP = '<img src=x onerror="alert(1)">'
SET_HIDDEN = """(hidden) => {
    Object.defineProperty(document, 'hidden', { value: hidden, configurable: true })
    document.dispatchEvent(new Event('visibilitychange'))
}"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    options = ["--max-sandboxes", 80, "--metrics-key", "scraper"]
    with running_server(tmp_path_factory.mktemp("server"), options, preload=False) as server:
        keys(server.state_dir, "create", "scraper")  # An administrator's lists must cope with it.
        yield server


@pytest.fixture
def team(server):
    """Two keys and an administrator, whose things end with the test."""
    options = {"research": ["--max-sandboxes", 60], "support": [], "ops": ["--admin"]}
    yield SimpleNamespace(**{name: Tenant(server, name, *given) for name, given in options.items()})
    for name in options:
        keys(server.state_dir, "revoke", name)


def rows(page, table):
    return page.get_by_role("table", name=table, exact=True).locator("tbody tr")


def open_section(page, name):
    page.get_by_role("navigation", name="Main").get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)


def agree(page, button, action):
    page.get_by_role("button", name=button).click()
    page.get_by_role("dialog").get_by_role("button", name=action).click()


def test_a_key_is_kept_for_the_tab_until_it_signs_out(console, page, server):
    console.allow("status of 401")
    console.open(server, "usage")
    expect(page.get_by_label("API key")).to_be_focused()
    console.look("sign-in")
    for wrong in ("e2b_0000", "ключ"):
        console.enter_key(wrong)
        expect(page.get_by_role("alert")).to_contain_text("does not accept this key")

    console.enter_key(server.api_key)
    expect(page.get_by_role("heading", level=1)).to_have_text("Usage")
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text("Usage")
    assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("API key")).to_be_empty()
    assert page.evaluate("sessionStorage.length") == 0


def test_the_servers_address_leads_to_the_console(console, page, server):
    console.open(server)
    page.goto(console.url.removesuffix("console/"))
    expect(page).to_have_title("Sign in · Hutch")


def test_a_revoked_key_is_signed_out(console, page, server):
    console.allow("status of 401")
    console.sign_in(server, "sandboxes", Tenant(server, "leaving").key)
    expect(page.get_by_text("No live sandboxes")).to_be_visible()
    console.look("sandboxes-empty")
    keys(server.state_dir, "revoke", "leaving")
    expect(page.get_by_role("alert")).to_contain_text("It may have been revoked")
    assert page.evaluate("sessionStorage.length") == 0


def test_only_an_administrators_overview_tells_of_the_whole_server(console, page, server, team):
    team.research.create_sandbox()
    team.support.create_sandbox().pause()
    team.support.create_sandbox()
    server.anonymous.get("/sandboxes").assert_error(401)

    console.sign_in(server, secret=team.research.key)
    expect(page.get_by_role("region", name="Running")).to_contain_text("1 of 60")
    expect(page.get_by_role("region", name="Boundary")).to_contain_text("Namespaces")
    expect(page.get_by_role("region", name="Pools")).to_have_count(0)
    console.look("overview-own")

    page.get_by_role("button", name="Sign out").click()
    console.sign_in(server, secret=team.ops.key)
    expect(page.get_by_role("region", name="Running")).to_contain_text("2 of 80")
    expect(rows(page, "Pools")).to_contain_text(["code-interpreter-v1"])
    expect(rows(page, "Latency").first).to_contain_text(re.compile(r"Start.*\d m?s"))
    expect(rows(page, "Refusals")).to_contain_text(["A missing or wrong credential"])
    console.look("overview")


def test_the_list_is_live_and_searches_across_keys(console, page, server, team):
    first = team.research.create_sandbox(metadata={"user": "Ada", "task": "forecast", "run": "41"})
    console.sign_in(server, "sandboxes", team.ops.key)
    listed = rows(page, "Sandboxes")
    expect(listed).to_contain_text([first.sandbox_id])
    second = team.support.create_sandbox(metadata={"ticket": MARKUP})
    third = team.support.create_sandbox(metadata={"ticket": "5120"})
    third.pause()
    expect(listed).to_contain_text(["paused", MARKUP, "user=Ada"])
    console.look("sandboxes")

    search = page.get_by_role("searchbox")
    for words, found in [("ada", first), (second.sandbox_id[3:14], second), ("interpreter support ticket=51", third)]:
        search.fill(words)
        expect(listed).to_have_text([re.compile(found.sandbox_id)])
    page.reload()
    expect(search).to_have_value("interpreter support ticket=51")
    search.fill("")
    page.get_by_role("radio", name="Running").check()
    expect(listed).to_have_count(2)
    page.get_by_label("Owner", exact=True).select_option("research")
    expect(listed).to_have_text([re.compile(first.sandbox_id)])
    expect(listed.get_by_role("link")).to_have_attribute("href", f"#/sandboxes/{first.sandbox_id}?owner=research")

    agree(page, f"Pause {first.sandbox_id}", "Pause")
    expect(page.get_by_text("No live sandbox matches")).to_be_visible()
    page.get_by_role("radio", name="Paused").check()
    agree(page, f"Kill {first.sandbox_id}", "Kill")
    page.get_by_role("button", name="Look among the ended ones").click()
    expect(rows(page, "Ended sandboxes")).to_have_text([re.compile(f"{first.sandbox_id}.*An administrator killed it")])
    console.look("sandboxes-ended")


def test_a_long_list_is_read_whole_and_shown_in_pages(console, page, server, team):
    for number in range(103):
        created = team.research.control.post("/sandboxes", json={"templateID": "base", "metadata": {"n": f"{number}."}})
        team.research.control.request("DELETE", f"/sandboxes/{created.json()['sandboxID']}")
    console.sign_in(server, "sandboxes?state=ended", team.research.key)
    listed = rows(page, "Ended sandboxes")
    expect(page.get_by_text("1–50 of 103")).to_be_visible()  # noqa: RUF001
    for _ in range(2):
        page.get_by_role("button", name="Next page").click()
    expect(listed).to_contain_text(["n=2.", "n=1.", "n=0."])
    page.get_by_role("searchbox").fill("n=0.")
    expect(listed).to_have_count(1)


def test_a_sandbox_is_created_and_killed_by_keyboard(console, page, server, team):
    team.support.create_sandbox()
    console.sign_in(server, "sandboxes", team.research.key)
    expect(page.get_by_role("main")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    dialog = page.get_by_role("dialog", name="New sandbox")
    dialog.get_by_label("Metadata").fill("no sign")
    dialog.get_by_label("Timeout").press("Enter")
    expect(dialog.get_by_role("alert")).to_contain_text("name=value")
    console.look("create")
    dialog.get_by_label("Metadata").fill("user = ada\nquery=a=b")
    dialog.get_by_label("Block internet access").press("Space")
    dialog.get_by_label("Timeout").press("Enter")
    expect(page).to_have_url(re.compile(r"#/sandboxes/\w+"))
    [sandbox_id] = team.research.listed()
    made = team.research.control.get(f"/sandboxes/{sandbox_id}").json()
    assert (made["metadata"], made["allowInternetAccess"]) == ({"user": "ada", "query": "a=b"}, False)

    open_section(page, "Sandboxes")
    expect(rows(page, "Sandboxes")).to_have_count(1)
    kill = page.get_by_role("button", name=f"Kill {sandbox_id}")
    kill.press("Enter")
    expect(page.get_by_role("button", name="Cancel")).to_be_focused()
    console.look("confirm")
    page.keyboard.press("Escape")
    expect(kill).to_be_focused()
    expect(kill).not_to_have_attribute("aria-busy", "true")
    assert team.research.listed() == [sandbox_id]
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Cancel")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No live sandboxes")).to_be_visible()
    assert team.research.listed() == []


@needs_root
def test_a_template_shows_its_builds_and_their_logs(console, page, server, team):
    builder = Builder(team.research)
    builder.build(base().run_cmd(f"seq 250; echo '{MARKUP}'"), "team/report")
    builder.failure(base().run_cmd("echo about to fail; exit 3"), "team/report:next")
    console.sign_in(server, "templates", team.ops.key)
    expect(rows(page, "Templates")).to_contain_text(["code-interpreter-v1the server", "team/reportresearch"])
    expect(page.get_by_role("button", name="Delete")).to_have_count(0)
    console.look("templates")

    page.get_by_role("link", name="team/report").click()
    log = page.get_by_role("log")
    expect(log).to_contain_text("about to fail")
    expect(page.get_by_role("alert")).to_contain_text("3")
    console.look("template")
    rows(page, "Builds").last.get_by_role("link").click()
    expect(log.get_by_text(MARKUP, exact=True)).to_be_visible()
    assert [line for line in log.locator("pre").all_inner_texts() if line.isdigit()] == [str(n + 1) for n in range(250)]

    page.get_by_role("button", name="Sign out").click()
    console.sign_in(server, "templates", team.research.key)
    agree(page, "Delete team/report", "Delete")
    expect(rows(page, "Templates")).to_have_count(1)
    page.get_by_role("link", name="code-interpreter-v1").click()
    expect(page.get_by_text("belongs to the server")).to_be_visible()


@needs_root
@pytest.mark.parametrize("section", ["Snapshots", "Volumes", "Secrets"])
def test_a_key_deletes_its_own_things_and_an_administrator_sees_everyones(console, page, server, team, section):
    for tenant, name in [(team.research, "first"), (team.support, "second")]:
        if section == "Snapshots":
            tenant.create_sandbox().create_snapshot(name=name)
        elif section == "Volumes":
            Volume.create(name, **tenant.sdk_options)
        else:
            Secret.create(name, "never-shown", **tenant.sdk_options)
    console.sign_in(server, section.lower(), team.ops.key)
    expect(rows(page, section)).to_have_text([re.compile("first.*research"), re.compile("second.*support")])
    console.look(section.lower())
    page.get_by_label("Owner", exact=True).select_option("support")
    expect(rows(page, section)).to_have_text([re.compile("second")])

    page.get_by_role("button", name="Sign out").click()
    console.sign_in(server, section.lower(), team.research.key)
    expect(rows(page, section)).to_have_text([re.compile("first")])
    agree(page, "Delete first", "Delete")
    expect(page.get_by_text(f"No {section.lower()} yet")).to_be_visible()
    assert team.research.control.get(f"/{section.lower()}").json() == []


def test_usage_shows_each_key_against_its_quotas(console, page, server, team):
    for _ in range(3):
        team.research.create_sandbox().run_code("sum(range(10**6))")
    console.sign_in(server, "usage", team.ops.key)
    expect(rows(page, "Keys").filter(has_text="research")).to_contain_text("3 of 60")
    console.look("usage")
    page.get_by_role("link", name="research").click()
    expect(page.get_by_role("region", name="Total usage")).to_contain_text("Sandboxes created3")
    console.look("usage-key")
    page.get_by_role("link", name="Show its sandboxes").click()
    expect(rows(page, "Sandboxes")).to_have_count(3)


def test_a_hidden_tab_does_not_poll(console, page, server, team):
    page.clock.install()
    console.sign_in(server, "sandboxes", team.research.key)
    expect(page.get_by_text("No live sandboxes")).to_be_visible()
    page.evaluate(SET_HIDDEN, True)
    page.evaluate("window.fetches = 0; const real = fetch; window.fetch = (...all) => (fetches++, real(...all)); 0")
    team.research.create_sandbox()
    page.clock.run_for(60_000)
    assert page.evaluate("fetches") == 0
    page.evaluate(SET_HIDDEN, False)
    expect(rows(page, "Sandboxes")).to_have_count(1)


def test_the_theme_is_remembered_and_a_narrow_screen_has_a_menu(console, page, server):
    console.sign_in(server, "nowhere")
    expect(page.get_by_text("no such page")).to_be_visible()
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 19, 20)")
    page.get_by_role("radio", name="Light").check()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(247, 247, 245)")

    page.set_viewport_size(NARROW)
    page.get_by_role("button", name="Menu").click()
    open_section(page, "Usage")
    expect(page.get_by_role("navigation", name="Main")).to_be_hidden()


def test_a_missing_feature_and_a_server_that_has_gone_are_explained(console, page, tmp_path):
    console.allow("status of 50[13]|ERR_CONNECTION|ERR_EMPTY_RESPONSE")
    with running_server(tmp_path, [*REDUCED, "--pool-size", 0], preload=False) as reduced:
        console.sign_in(reduced, "volumes")
        expect(page.get_by_role("alert")).to_contain_text("in the reduced mode")
        console.look("volumes-reduced")
        open_section(page, "Overview")
        expect(page.get_by_text("Reduced mode", exact=True)).to_be_visible()
    expect(page.get_by_role("status")).to_contain_text("cannot be reached. What you see may be out of date")
    open_section(page, "Sandboxes")
    expect(page.get_by_role("alert")).to_contain_text("Check that hutchd is running")
    console.look("server-down")

    again = {"listen": reduced.url.removeprefix("http://"), "preload": False}
    with running_server(tmp_path, [*REDUCED, "--pool-size", 0], **again):
        expect(page.get_by_text("No live sandboxes")).to_be_visible()
