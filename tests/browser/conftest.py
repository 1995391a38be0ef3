"""Debian's Chromium, which can resolve nothing but the names under localhost."""

import contextlib
import os
import shutil
import socket

import pytest
from playwright.sync_api import Error, expect, sync_playwright

pytest.register_assert_rewrite("console_page")

from console_page import Console  # noqa: E402

from harness.server import running_server  # noqa: E402
from harness.waiting import PATIENCE_SECONDS  # noqa: E402


def pytest_configure():
    for name in list(os.environ):
        if name.startswith("E2B_") or name.lower().endswith("_proxy"):
            del os.environ[name]
    expect.set_options(timeout=1000 * PATIENCE_SECONDS)


@pytest.fixture(scope="session")
def browser():
    rules = "--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP localhost 127.0.0.1, MAP * ~NOTFOUND"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[rules])
        # The rules hide even an address, so this proves them with no lookup.
        with socket.create_server(("127.0.0.1", 0)) as own, pytest.raises(Error, match="ERR_NAME_NOT_RESOLVED"):
            browser.new_page().goto(f"http://127.0.0.1:{own.getsockname()[1]}")
        yield browser


@pytest.fixture
def page(browser):
    """With cookies of its own. It accepts the certificates that the tests make."""
    with browser.new_context(ignore_https_errors=True) as context:
        context.set_default_timeout(1000 * PATIENCE_SECONDS)
        yield context.new_page()


@pytest.fixture
def console(page):
    """Fails the test on an error in the browser's log, a policy violation, another origin, or a key in a URL."""
    console = Console(page)
    yield console
    console.check()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def own_server(tmp_path, page):
    """For a test that crashes it or adds keys."""
    with running_server(tmp_path, preload=False) as server:
        yield server
        page.close()
        server.kill_sandboxes()


@pytest.fixture
def create_sandbox(server, page):
    """The page is closed first, or it would report the sandbox's end as failed requests."""
    with contextlib.ExitStack() as cleanup:
        yield lambda **options: cleanup.enter_context(server.create_sandbox(**options))
        page.close()


@pytest.fixture
def sandbox(create_sandbox):
    return create_sandbox()
