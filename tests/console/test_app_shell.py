from playwright.sync_api import expect

from .locators import locate_button, locate_heading, locate_link


def test_sign_in_form_is_shown_until_token_is_valid(page, shared_server):
    assert page.goto(shared_server.url).status == 401
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("The scheduler refused that token.")).to_be_visible()
    page.keyboard.type(shared_server.token)
    page.keyboard.press("Enter")
    expect(locate_heading(page, "No tables yet")).to_be_visible()

    page.reload()
    expect(locate_heading(page, "No tables yet")).to_be_visible()
    locate_button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_focused()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0


def test_token_in_url_fragment_is_used_and_removed(page, shared_server):
    page.goto(f"{shared_server.url}/#token={shared_server.token}")
    expect(locate_heading(page, "No tables yet")).to_be_visible()
    assert page.url == f"{shared_server.url}/"


def test_keyboard_navigation_reaches_every_page_and_its_empty_state(page, open_page, shared_server):
    open_page(shared_server)
    text_by_page = {
        "Backfills": "No backfills yet",
        "Live": "No live pipelines",
        "Workers": "Idle",
        "Failures": "No failures",
    }
    previous_name = "Tables"
    for name, text in (text_by_page | {"Functions": "New function"}).items():
        locate_link(page, previous_name).focus()
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.get_by_text(text, exact=True)).to_be_visible()
        expect(locate_link(page, name)).to_have_attribute("aria-current", "page")
        previous_name = name


def test_color_scheme_follows_system_preference(page, open_page, shared_server):
    open_page(shared_server)
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 24)")


def test_unknown_table_is_named_in_error(page, open_page, shared_server):
    open_page(shared_server, "tables/no.table")
    expect(page.locator(".error")).to_contain_text("no.table")


def test_outage_banner_is_shown_until_scheduler_recovers(page, open_page, server):
    open_page(server)
    expect(locate_heading(page, "No tables yet")).to_be_visible()
    server.process.kill()
    outage_banner = page.get_by_text("The scheduler is unreachable.")
    expect(outage_banner).to_be_visible()
    expect(locate_heading(page, "No tables yet")).to_be_visible()
    server.process.start()
    expect(outage_banner).to_be_hidden()
