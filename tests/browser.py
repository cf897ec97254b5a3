"""A real browser for tests. Import both fixtures: `from browser import chromium, page`."""

import shutil

import pytest


@pytest.fixture(scope="module")
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("there is no chromium on PATH (on Debian: apt-get install chromium)")
    playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=path, args=["--disable-gpu"])
        yield browser
        browser.close()


@pytest.fixture
def page(chromium):
    """A 1280x720 tab. A script error, or any request to a non-local URL, fails the test."""
    errors = []

    def block_request(route):
        errors.append(f"requested {route.request.url}")
        route.abort()

    context = chromium.new_context(viewport={"width": 1280, "height": 720})
    context.route(lambda url: not url.startswith(("http://127.0.0.1:", "file:")), block_request)
    context.set_default_timeout(120_000)  # A page may be waiting for a cold compile.
    tab = context.new_page()
    tab.on("pageerror", lambda error: errors.append(str(error)))
    tab.on(
        "console",
        lambda message: "Content Security" in message.text and errors.append(message.text),
    )
    yield tab
    context.close()
    assert not errors
