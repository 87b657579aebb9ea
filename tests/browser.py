"""Headless Chromium that reaches nothing but loopback."""

import contextlib
import os
from dataclasses import dataclass
from typing import Any

import pytest

from tests.support import program

AWKWARD_NAMES = ("<script>alert(1)</script>", "[red]", "$$x$$", '"><img src=x onerror=alert(2)>')

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@dataclass
class Visit:
    """An open page. `problems` holds its errors, dialogs and requests to other hosts."""

    page: Any
    problems: list[str]

    def shows(self, text):
        """Wait until an element's whole text is this."""
        self.page.get_by_text(text, exact=True).first.wait_for()

    def plots(self):
        """Wait until Bokeh has drawn all that it has, and count its plots."""
        self.page.wait_for_function(
            "window.Bokeh?.documents.length && Bokeh.documents.every(d => d.is_idle)"
        )
        return self.page.locator(".bk-Figure").count()


def _problems_of(page, url):
    """Return a list that gets a page's errors, dialogs and foreign requests as they come."""
    problems = []

    def on_console(line):
        if line.type == "error":
            problems.append(line.text)

    def on_dialog(dialog):
        problems.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    def on_request(request):
        if not request.url.startswith((url, "http://127.0.0.1:", "data:", "blob:")):
            problems.append(f"request: {request.url}")

    page.on("pageerror", lambda error: problems.append(f"error: {error}"))
    page.on("console", on_console)
    page.on("dialog", on_dialog)
    page.on("request", on_request)
    return problems


@contextlib.contextmanager
def chromium():
    """Yield `visit(url)`, which opens a page, and closes the one before."""
    path = program("chromium")
    api = pytest.importorskip("playwright.sync_api", reason="needs the package playwright")
    root = hasattr(os, "geteuid") and os.geteuid() == 0
    with api.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=path, args=_FLAGS, chromium_sandbox=not root
        )

        def visit(url):
            for earlier in browser.contexts:
                earlier.close()
            page = browser.new_page(viewport={"width": 1200, "height": 800})
            page.set_default_timeout(120_000)
            found = Visit(page, _problems_of(page, url))
            page.goto(url)
            return found

        yield visit
        browser.close()
