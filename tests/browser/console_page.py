"""The console in a page, watched for what it must never do. With $HUTCH_SCREENSHOTS, pictures go to that folder."""

import os
import re
from pathlib import Path

from playwright.sync_api import expect

WIDE, NARROW = {"width": 1280, "height": 800}, {"width": 380, "height": 760}
REPORT_VIOLATIONS = """addEventListener('securitypolicyviolation', (event) =>
    console.error(`policy violation: ${event.violatedDirective} ${event.blockedURI}`))"""


class Console:
    def __init__(self, page):
        self.page = page
        self.url = None
        self.requests = []
        self._secrets, self._origins, self._complaints, self._allowed = [], [], [], []
        page.set_viewport_size(WIDE)
        page.add_init_script(REPORT_VIOLATIONS)
        page.on("console", lambda message: message.type == "error" and self._complaints.append(message.text))
        page.on("pageerror", lambda error: self._complaints.append(f"uncaught: {error}"))
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("framenavigated", lambda frame: self.requests.append(frame.url))

    def open(self, server, route=""):
        origin = server.url.replace("127.0.0.1", "localhost")  # The browser may reach only such names.
        self.url = f"{origin}/console/"
        self._origins.append(f"{origin}/")
        self.go(route)

    def go(self, route):
        self.page.goto(f"{self.url}#/{route}")

    def enter_key(self, secret):
        self._secrets.append(secret)
        self.page.get_by_label("API key").fill(secret)
        self.page.keyboard.press("Enter")

    def sign_in(self, server, route="", secret=None):
        """With the server's own key, unless another is given. Returns the page."""
        self.open(server, route)
        self.enter_key(secret or server.api_key)
        expect(self.page.get_by_role("navigation", name="Main")).to_be_visible()
        return self.page

    def allow(self, pattern):
        """Passes over errors that match. Chromium reports each failed request as one: "status of 404", say."""
        self._allowed.append(re.compile(pattern))

    def look(self, name):
        """Checks that the screen fits in each theme and width, and takes its pictures."""
        for look, scheme, size in [("dark", "dark", WIDE), ("narrow", "light", NARROW), ("light", "light", WIDE)]:
            self.page.emulate_media(color_scheme=scheme)
            self.page.set_viewport_size(size)
            expect(self.page.locator("html"), f"{name} is too wide").to_have_js_property("scrollWidth", size["width"])
            if folder := os.environ.get("HUTCH_SCREENSHOTS"):
                self.page.screenshot(path=Path(folder, f"{name}-{look}.png"), full_page=True, caret="initial")

    def check(self):
        assert not [text for text in self._complaints if not any(known.search(text) for known in self._allowed)]
        own = ("data:", "blob:", "about:", *self._origins)
        assert not [url for url in self.requests if url and not url.startswith(own)], "requests to another origin"
        assert not [url for url in self.requests for secret in self._secrets if secret in url], "a key in a URL"
