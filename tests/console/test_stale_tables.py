"""How the console shows stale heights, their causes and requeues."""

from playwright.sync_api import expect

import blockdb
import blockx
from api_server import AMOUNTS, FAILPOINT_SOURCE, MAX_UINT256

from .locators import locate_button, locate_code_block, locate_field

STALE_MESSAGE = f"{AMOUNTS} is stale in blocks"


def save_halving_function(server):
    """Saves a new version of `amount`, which makes every written span of AMOUNTS stale."""
    server.save_function("amount", FAILPOINT_SOURCE.replace("16)", "16) // 2"))


def get_causes_section(page):
    return page.get_by_role("region", name="Stale heights")


def test_stale_causes_are_shown_until_the_backfill(page, open_page, populated_server):
    populated_server.run_backfill()
    save_halving_function(populated_server)
    [cause] = populated_server.get(f"tables/{AMOUNTS}")["stale_causes"]
    open_page(populated_server, f"tables/{AMOUNTS}")
    expect(get_causes_section(page).locator("td")).to_have_text(["1\u20133,000", cause["message"]])
    populated_server.run_backfill("repair")
    expect(get_causes_section(page)).to_have_count(0)


def test_stale_rows_require_an_opt_in(page, open_page, populated_server):
    populated_server.run_backfill()
    save_halving_function(populated_server)
    open_page(populated_server, f"tables/{AMOUNTS}")
    error = page.locator("main .error")
    amounts = page.locator(".rows tbody td:last-child")
    expect(error).to_contain_text(STALE_MESSAGE)
    expect(amounts).to_have_count(0)

    page.get_by_label("Allow stale rows").check()
    locate_button(page, "Show rows").click()
    expect(amounts).to_have_text([str(MAX_UINT256), "2", "3"])

    page.get_by_label("Allow stale rows").uncheck()
    locate_button(page, "Show rows").click()
    expect(error).to_contain_text(STALE_MESSAGE)


def test_cause_messages_are_rendered_as_text(page, open_page, populated_server):
    markup = "<img src=x onerror=alert(1)></td><script>alert(1)</script>"
    causes = [{"heights": [[1, 5], [9, 9]], "message": markup}, {"heights": [[7, 7]], "message": "second cause"}]
    description = populated_server.get(f"tables/{AMOUNTS}") | {"stale_causes": causes}
    page.route(f"**/v1/tables/{AMOUNTS}", lambda route: route.fulfill(json=description))
    open_page(populated_server, f"tables/{AMOUNTS}")
    expect(get_causes_section(page).locator("td")).to_have_text(["1\u20135, 9", markup, "7", "second cause"])
    expect(page.locator("main img, main script")).to_have_count(0)


def test_call_on_stale_row_shows_error(page, open_page, populated_server):
    populated_server.run_backfill()
    save_halving_function(populated_server)
    open_page(populated_server, f"functions/amount?table={AMOUNTS}&block=1001")
    locate_button(page, "Run").click()
    expect(page.locator("main .error")).to_contain_text(STALE_MESSAGE)


def test_a_bad_row_is_shown_when_its_source_is_stale(page, open_page, populated_server):
    populated_server.run_backfill()
    target = blockdb.create_table("token.inverse.eth", "block_event", {"amount": "INT"})
    function = blockx.Function(source_code="def _(row): return {'amount': 1 // (row['amount'] - 2)}")
    blockx.Pipeline([blockx.Trigger(AMOUNTS, function)], target, max_bad_rows=1).backfill(1, 3000)
    save_halving_function(populated_server)
    open_page(populated_server, "failures")
    bad_row = page.locator("details", has_text="Block 1,001")
    bad_row.locator("summary").press("Enter")
    expect(locate_code_block(bad_row, "Row")).to_contain_text('"amount": "2"')


def test_requeues_are_shown_only_above_zero(page, open_page, populated_server):
    job = populated_server.run_backfill()["job"] | {"requeues": 0}
    page.route("**/v1/jobs?*", lambda route: route.fulfill(json=[job]))
    open_page(populated_server, "backfills")
    expect(locate_field(page, "Done")).to_have_text("3 of 3")
    expect(locate_field(page, "Requeues")).to_have_count(0)
    job["requeues"] = 4
    expect(locate_field(page, "Requeues")).to_have_text("4")
