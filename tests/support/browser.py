"""Headless Chromium from the PATH, and a tab that notes errors and requests."""

import contextlib
import json
import os
import re
import shutil

import pytest

_FLAGS = (
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
)  # fmt: skip
_PATIENCE = 60_000


def data_of(page):
    """The data in a written page, which must be small enough to be plain JSON."""
    return json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', page)[1])


def find_chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


@contextlib.contextmanager
def chromium():
    path = find_chromium()
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on the PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=_PATIENCE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


class Tab:
    def __init__(self, browser, **options):
        self.page = browser.new_page(**{"viewport": {"width": 1280, "height": 800}, **options})
        self.page.set_default_timeout(_PATIENCE)
        self.errors = []
        self.requests = []
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("console", lambda message: self.errors.append(message.text))
        self.page.on("dialog", lambda dialog: (self.errors.append("dialog"), dialog.dismiss()))
        self.page.on("request", lambda request: self.requests.append(request.url))

    def open(self, url):
        self.page.goto(url)
        self.page.wait_for_selector("main[data-view]")
        return self.page

    def views(self):
        """Those in the navigation."""
        return self.page.locator("nav a").evaluate_all("all => all.map(a => a.hash.slice(1))")

    def visit(self, view):
        """Go to a view as a user would, by its link."""
        self.page.click(f'nav a[href="#{view}"]')
        self.page.wait_for_selector(f'main[data-view="{view}"]')
        return self.page.locator("main")
