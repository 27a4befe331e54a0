import os

import pytest

from book_tools import SITE
from book_tools.chromium import MISSING, find_chromium

PATIENCE = 120_000  # ms


def lacking(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def site():
    if not (SITE / "index.html").exists():
        lacking("the book is not built: run make book")
    return SITE


@pytest.fixture(scope="session")
def browser():
    program = find_chromium()
    if program is None:
        lacking(MISSING)
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=program)
        # Playwright's own limits, 5 s and 30 s, are too short for a busy machine.
        api.expect.set_options(timeout=PATIENCE)
        make_context = launched.new_context

        def new_context(**options):
            context = make_context(**options)
            context.set_default_timeout(PATIENCE)
            return context

        launched.new_context = new_context
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    """A page with the network blocked. The test fails if it logs an error or asks another host."""
    context = browser.new_context(viewport={"width": 1280, "height": 720})
    problems = []

    def gate(route):
        if route.request.url.startswith(("file:", "http://127.0.0.1:")):
            route.continue_()
        else:
            problems.append(f"asked for {route.request.url}")
            route.abort()

    context.route("**/*", gate)
    opened = context.new_page()
    opened.on("pageerror", lambda error: problems.append(str(error)))
    opened.on("console", lambda said: said.type == "error" and problems.append(said.text))
    yield opened
    context.close()
    assert problems == []
