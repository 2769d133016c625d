import pytest
from playwright.sync_api import expect, sync_playwright

from tests import needs
from tests.documents import FROM_OUR_RUNNER, document
from tests.services import prepared_site

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # Emulating a GPU costs more than drawing without one.
    "--disable-gpu",
    # Parts of Chromium's own window, which it would load for each visit at more cost than our page.
    "--disable-features=InitialWebUI,PreloadTopChromeWebUI,WebUIOmniboxAimPopup,WebUIOmniboxPopup",
]
# The limit only stops a hang. It is no measure of speed.
PATIENCE_MS = 120_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    with prepared_site(tmp_path_factory.mktemp("site")).started() as site:
        site.secret = site.token()
        runs = [{"samples_ms": [20 + n % 7 / 10 for n in range(70)]}] * 2
        site.measured = document(hardware="L4", runs=runs, **FROM_OUR_RUNNER)
        assert site.post(site.measured, site.secret)[0] == 201
        yield site


# Closed after each module: Django's ORM refuses to work while Playwright's event loop runs.
@pytest.fixture(scope="module")
def browser():
    chromium = needs.program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def visit(browser, site):
    """Opens a page. A script error, a policy violation or a request elsewhere fails the test."""
    problems, contexts = [], []

    def open_page(path, width=1440, **options):
        contexts.append(browser.new_context(viewport={"width": width, "height": 900}, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", problems.append)
        page.on("console", lambda line: line.type == "error" and problems.append(line.text))
        local = (site.url, "data:", "blob:")
        page.on("request", lambda sent: sent.url.startswith(local) or problems.append(sent.url))
        response = page.goto(site.url + path)
        assert "default-src 'self'" in response.headers["content-security-policy"]
        assert "unsafe" not in response.headers["content-security-policy"]
        if options.get("java_script_enabled", True):
            expect(page.locator(".plot:not([data-drawn])")).to_have_count(0)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert problems == []
