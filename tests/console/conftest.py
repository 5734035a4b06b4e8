import pytest
from playwright.sync_api import expect, sync_playwright

from api_server import populated_server, server, shared_server  # noqa: F401
from stack.programs import get_program_path

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        browser_arguments = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=get_program_path("chromium"), args=browser_arguments)


@pytest.fixture
def page(browser):
    """A page that fails the test on an uncaught error, a CSP violation or a request to a host other than loopback."""

    def record_policy_violation(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    def record_external_request(request):
        if not request.url.startswith("http://127.0.0.1:"):
            errors.append(request.url)

    context = browser.new_context(viewport={"width": 1200, "height": 900})
    page = context.new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("console", record_policy_violation)
    page.on("request", record_external_request)
    yield page
    context.close()
    assert errors == []


@pytest.fixture
def open_page(page):
    """Returns a function that stores the token of `target_server` and opens the console at `route`."""

    def open_page(target_server, route=""):
        page.add_init_script(f"sessionStorage.setItem('blockx-token', '{target_server.token}')")
        page.goto(f"{target_server.url}/#/{route}")

    return open_page
