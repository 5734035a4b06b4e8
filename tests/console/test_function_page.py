from playwright.sync_api import expect

import blockx
from api_server import MAX_UINT256
from support import EVENTS

from .locators import locate_button, locate_code_block, locate_link


def triple(number):
    return 3 * number


def test_256_bit_arguments_and_results_stay_exact(page, open_page, shared_server):
    open_page(shared_server, "functions")
    page.get_by_label("Code", exact=True).fill("def _(n):")
    page.keyboard.type("\nprint(n)\nreturn n - 1")
    page.get_by_label("Arguments").fill(f"[{MAX_UINT256}]")
    page.keyboard.press("Enter")
    expect(locate_code_block(page, "Result")).to_have_text(f'"{MAX_UINT256 - 1}"')
    expect(locate_code_block(page, "Printed")).to_have_text(str(MAX_UINT256))

    page.get_by_label("Arguments").fill('[1], "functionId": "other"')
    page.keyboard.press("Enter")
    expect(page.locator(".error")).to_contain_text("must be a JSON array")


def test_new_function_is_saved_only_if_it_parses(page, open_page, shared_server):
    open_page(shared_server, "functions")
    page.get_by_label("Function id").fill("math/one")
    page.get_by_label("Code", exact=True).fill("def _(:")
    locate_button(page, "Save").click()
    expect(page.locator(".error")).to_contain_text("line 1")
    page.get_by_label("Code", exact=True).fill("def _():\n    return 1")
    locate_button(page, "Save").click()
    expect(page.get_by_role("link", name="math/one")).to_have_attribute("aria-current", "page")
    assert shared_server.post("functions/math%2Fone/call", {})["result"] == 1


def test_unsaved_code_persists_across_navigation(page, open_page, shared_server):
    open_page(shared_server, "functions")
    page.get_by_label("Code", exact=True).fill("def _():\n    return 'draft'")
    locate_link(page, "Workers").click()
    expect(page.get_by_text("Idle")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("Code", exact=True)).to_have_value("def _():\n    return 'draft'")
    expect(page.get_by_text("Unsaved changes")).to_be_visible()


def test_function_saved_from_callable_is_editable(page, open_page, server):
    blockx.function.save("triple", triple)
    open_page(server, "functions/triple")
    page.get_by_label("test_function_page.py").fill("def triple(number):\n    return 30 * number")
    locate_button(page, "Save").click()
    expect(page.get_by_text("Version 2", exact=True)).to_be_visible()
    assert blockx.function.call("triple", 2) == 60


def test_block_without_row_id_selects_first_row(page, open_page, populated_server):
    open_page(populated_server, "functions/amount")
    page.get_by_label("On a stored row").check()
    page.get_by_label("Table", exact=True).fill(EVENTS)
    page.get_by_label("Block", exact=True).fill("1")
    locate_button(page, "Run").click()
    expect(locate_code_block(page, "Result")).to_have_text(f'{{ "amount": "{MAX_UINT256}" }}')
    page.get_by_label("Block", exact=True).fill("2")
    locate_button(page, "Run").click()
    expect(page.locator(".error")).to_have_text(f"{EVENTS} has no row at block 2.")
