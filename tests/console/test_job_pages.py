import re
from email.utils import formatdate

from playwright.sync_api import expect

import blockx
from api_server import AMOUNTS, BAD_ROWS, FAILPOINT_SOURCE, make_backfill_request
from support import EVENTS, encode_word, load_logs, make_log

from .locators import locate_button, locate_code_block, locate_field, locate_heading, locate_link


def test_backfill_shows_progress_and_can_be_cancelled_and_retried(page, open_page, populated_server):
    populated_server.failpoints.enable("hold", 2001)
    populated_server.post("backfills", make_backfill_request())
    open_page(populated_server, "backfills")
    job = page.get_by_role("article", name=f"backfill {AMOUNTS}")
    expect(locate_field(job, "Done")).to_have_text("2 of 3")
    expect(locate_field(job, "Time left")).to_have_text(re.compile(r"\d s$"))

    page.once("dialog", lambda dialog: dialog.accept())
    locate_button(job, "Cancel").click()
    expect(job.locator(".state")).to_have_text("Cancelled")
    populated_server.failpoints.clear()
    locate_button(job, "Retry").click()
    expect(locate_field(job, "Done")).to_have_text("3 of 3")
    assert populated_server.get(f"tables/{AMOUNTS}")["ranges"] == [[1, 3000]]


def test_rate_and_time_left_use_recent_progress(page, open_page, populated_server):
    job = populated_server.run_backfill()["job"] | {"tasks": 1000, "created_ms": 0}
    job |= {"succeeded": 100, "input_rows": 50_000, "updated_ms": 100_000}
    headers = {"Date": formatdate(110, usegmt=True)}
    page.route("**/v1/jobs?*", lambda route: route.fulfill(json=[job], headers=headers))
    page.route("**/v1/jobs/*", lambda route: route.fulfill(json={"job": job, "delay": "no worker"}, headers=headers))
    open_page(populated_server, "backfills")
    expect(locate_field(page, "Rate")).to_have_text("60 spans/min · 500 rows/s")
    expect(locate_field(page, "Time left")).to_have_text("15 min")
    expect(page.get_by_text("Held up: no worker")).to_be_visible()
    job |= {"succeeded": 200, "input_rows": 100_000, "updated_ms": 110_000}
    expect(locate_field(page, "Rate")).to_have_text("600 spans/min · 5,000 rows/s")
    expect(locate_field(page, "Time left")).to_have_text("80 s")
    headers["Date"] = formatdate(410, usegmt=True)
    expect(locate_field(page, "Time left")).to_have_text("no span has finished for 5 min")


def test_live_pipeline_shows_lag_and_can_be_stopped(page, open_page, populated_server):
    populated_server.run_backfill()
    blockx.Pipeline([blockx.Trigger(EVENTS, blockx.Function(function_id="amount"))], AMOUNTS).deploy()
    populated_server.failpoints.enable("hold", 3001)
    load_logs([make_log(3001)], (3001, 3005))
    open_page(populated_server, "live")
    expect(locate_field(page, "Lag")).to_have_text("5 blocks")
    populated_server.failpoints.clear()
    expect(locate_field(page, "Written to")).to_have_text("3,005")
    page.once("dialog", lambda dialog: dialog.accept())
    locate_button(page, "Stop").click()
    expect(locate_heading(page, "No live pipelines")).to_be_visible()


def test_failure_can_be_reproduced_fixed_and_retried(page, open_page, populated_server):
    markup = "<img src=x onerror=alert(1)>"
    populated_server.save_function(
        "amount",
        FAILPOINT_SOURCE.replace("    return", f"    assert row['block_height'] != 1001, '{markup}'\n    return"),
    )
    populated_server.run_backfill()
    open_page(populated_server, "failures")
    expect(locate_code_block(page, "Traceback")).to_contain_text(f"AssertionError: {markup}")
    expect(locate_code_block(page, "Row")).to_contain_text(encode_word(2))
    expect(page.locator("main img")).to_have_count(0)

    locate_link(page, "Test on this row").click()
    locate_button(page, "Run").click()
    expect(page.locator(".error")).to_have_text(f"AssertionError: {markup}")
    page.get_by_label("Code", exact=True).fill(FAILPOINT_SOURCE)
    page.keyboard.press("Control+Enter")
    expect(locate_code_block(page, "Result")).to_have_text('{ "amount": 2 }')
    locate_button(page, "Save").click()
    expect(page.get_by_role("status")).to_have_text("Saved amount as version 3.")

    locate_link(page, "Failures").click()
    failure = page.get_by_role("article").filter(has=locate_link(page, AMOUNTS))
    locate_button(failure, "Retry").click()
    expect(failure).to_have_count(0)
    assert populated_server.wait_for_job("fill")["job"]["succeeded"] == 3


def test_failure_of_unsaved_code_opens_editor_with_code_arguments_and_event(page, open_page, populated_server):
    source = "def _(row, by):\n    return {'amount': by // (row['params']['value'] - 2) + 1}"
    event = "Transfer(address indexed sender, address indexed receiver, uint256 value)"
    trigger = {"table": EVENTS, "code": {"sourceCode": source}, "params": [f"${{{EVENTS}}}", 7], "event": event}
    populated_server.post("backfills", make_backfill_request() | {"source": {"triggerSources": [trigger]}})
    open_page(populated_server, "failures")
    locate_link(page, "Test on this row").click()
    expect(page.get_by_label("Code", exact=True)).to_have_value(source)
    page.get_by_label("Code", exact=True).fill(source.replace(" - 2", ""))
    locate_button(page, "Run").click()
    expect(locate_code_block(page, "Result")).to_have_text('{ "amount": 4 }')


def test_bad_rows_are_shown_with_traceback_and_input_row(page, open_page, populated_server):
    populated_server.failpoints.enable("fail", 1001, 2001)
    populated_server.run_backfill(maxBadRows=1)
    open_page(populated_server)
    locate_link(page, "2 bad rows").click()
    expect(locate_heading(page, f"2 rows set aside from {AMOUNTS}")).to_be_visible()
    bad_row = page.locator("details", has_text="Block 2,001")
    bad_row.locator("summary").press("Enter")
    expect(locate_code_block(bad_row, "Row")).to_contain_text(encode_word(3))
    expect(locate_code_block(bad_row, "Traceback")).to_be_visible()
    expect(locate_code_block(bad_row, "Traceback")).to_contain_text("call 2001 was told to fail")
    locate_link(page, BAD_ROWS).click()
    expect(page.locator("tbody tr")).to_have_count(2)
