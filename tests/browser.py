"""Headless Chromium that reaches nothing but loopback."""

import contextlib
import os
from dataclasses import dataclass, field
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
    problems: list[str] = field(default_factory=list)

    def shows(self, text):
        """Wait until an element's whole text is this."""
        self.page.get_by_text(text, exact=True).first.wait_for()

    def plots(self):
        """Wait until Bokeh has drawn all that it has, and count its plots."""
        self.page.wait_for_function(
            "window.Bokeh?.documents.length && Bokeh.documents.every(d => d.is_idle)"
        )
        return self.page.locator(".bk-Figure").count()


@contextlib.contextmanager
def chromium():
    """Gives `visit(url)`, which opens a page, and closes the one before."""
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
            found = Visit(page)
            note, own = found.problems.append, (url, "http://127.0.0.1:", "data:", "blob:")
            page.on("pageerror", lambda error: note(f"error: {error}"))
            page.on("console", lambda line: line.type == "error" and note(line.text))
            page.on("dialog", lambda dialog: (note(f"dialog: {dialog.message}"), dialog.dismiss()))
            page.on("request", lambda r: r.url.startswith(own) or note(f"request: {r.url}"))
            page.goto(url)
            return found

        yield visit
        browser.close()
