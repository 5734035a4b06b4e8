from playwright.sync_api import expect

import blockdb
from api_server import AMOUNTS, FAILPOINT_SOURCE, MAX_UINT256, make_backfill_request
from support import EVENTS, load_logs, make_log

from .locators import locate_button, locate_field, locate_heading, locate_link

# Counts the canvas pixels that have the color of each state.
COUNT_PIXELS_SCRIPT = """(canvas, states) => {
  const pixels = new Uint32Array(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer);
  return states.map((state) => {
    const hex = getComputedStyle(canvas).getPropertyValue(`--${state}`).slice(1);
    const colour = parseInt(`ff${hex.match(/../g).reverse().join("")}`, 16);
    return pixels.filter((pixel) => pixel === colour).length;
  });
}"""


def test_bundle_map_updates_after_backfill_and_function_change(page, open_page, populated_server):
    populated_server.failpoints.enable("fail", 1001)
    populated_server.failpoints.enable("hold", 2001)
    populated_server.post("backfills", make_backfill_request())
    open_page(populated_server)
    legend = page.get_by_role("article", name=AMOUNTS).locator(".legend .state")
    expect(legend).to_have_text(["Done 1", "Running 1", "Failed 1"])
    expect(page.get_by_role("link", name="Failed tasks")).to_contain_text("1")

    locate_link(page.get_by_role("article"), AMOUNTS).focus()
    populated_server.post("jobs/fill/cancel")
    populated_server.save_function("amount", FAILPOINT_SOURCE.replace("16)", "16) // 2"))
    expect(legend).to_have_text(["Failed 1", "Stale 1", "Missing 1"])
    expect(locate_link(page.get_by_role("article"), AMOUNTS)).to_be_focused()


def test_bundle_map_renders_25_000_bundles_with_tooltips(page, open_page, populated_server):
    large_table = populated_server.get(f"tables/{AMOUNTS}") | {
        "ranges": [[1, 12_000_000], [12_001_001, 24_000_000]],
        "gaps": [[12_000_001, 12_001_000], [24_000_001, 25_000_000]],
        "failed": [[12_000_001, 12_001_000]],
        "stale": [[5_000_001, 6_000_000]],
        "running": [[24_000_001, 24_008_000]],
        "bad_rows": [[[1, 1000], 7]],
    }
    page.route(f"**/v1/tables/{AMOUNTS}", lambda route: route.fulfill(json=large_table))
    open_page(populated_server, f"tables/{AMOUNTS}")
    legend = ["Done 22,998", "Running 8", "Queued 0", "Failed 1", "Stale 1,000", "Missing 992", "With bad rows 1"]
    expect(page.locator(".legend .state")).to_have_text(legend)
    canvas = page.locator("canvas")
    tooltip = page.locator(".tooltip")
    pixel_counts = canvas.evaluate(COUNT_PIXELS_SCRIPT, ["done", "running", "failed", "stale", "missing", "bad"])
    done, running, failed, *rest = (pixels / 16 for pixels in pixel_counts)
    assert (running, *rest) == (8, 1000, 992, 1)
    assert 22_980 < done < 22_998 and failed > 1, "a ring is drawn around the failure"

    row, column = divmod(12_000, int(canvas.bounding_box()["width"]) // 4)
    canvas.hover(position={"x": 4 * column + 2, "y": 4 * row + 2})
    expect(tooltip).to_contain_text("Bundle 12,001 Failed: 12,000,001")
    canvas.press("Home")
    expect(tooltip).to_contain_text("7 bad rows set aside")
    canvas.press("ArrowRight")
    expect(tooltip).to_contain_text("Bundle 2 Done: 1,001")
    canvas.press("End")
    expect(tooltip).to_contain_text("Bundle 25,000 Missing")


def test_dependency_graph_links_to_target_table_rows(page, open_page, populated_server):
    populated_server.run_backfill()
    open_page(populated_server)
    graph = page.locator(".graph")
    expect(graph.locator("title")).to_have_text([f"{EVENTS} feeds {AMOUNTS}"])
    assert locate_link(graph, EVENTS).bounding_box()["x"] < locate_link(graph, AMOUNTS).bounding_box()["x"]
    locate_link(graph, AMOUNTS).click()
    expect(locate_heading(page, AMOUNTS)).to_be_visible()
    expect(locate_field(page, "Ready to")).to_have_text("3,000")
    expect(page.locator("tbody td:last-child")).to_have_text([str(MAX_UINT256), "2", "3"])


def test_rows_are_paginated_and_filtered(page, open_page, server):
    load_logs([make_log(height) for height in range(1, 31)], (1, 30))
    open_page(server, f"tables/{EVENTS}")
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(25)
    locate_button(page, "Next").click()
    expect(rows).to_have_count(5)
    expect(locate_button(page, "Next")).to_be_disabled()
    page.get_by_label("Filter").fill("block_height > 28")
    page.keyboard.press("Enter")
    expect(rows).to_have_count(2)
    page.get_by_label("Filter").fill("colour = 1")
    page.keyboard.press("Enter")
    expect(page.locator(".error")).to_contain_text("colour")


def test_cell_markup_and_control_characters_are_escaped(page, open_page, server):
    markup = "<img src=x onerror=alert(1)></td><script>alert(1)</script>"
    table = blockdb.create_table("token.name", kind="normal", columns={"name": "STRING"})
    table.upsert([{"id": "a", "name": markup}, {"id": "b", "name": "\u202eCDSU\x1b"}])
    open_page(server, "tables/token.name")
    expect(page.locator("tbody td:last-child")).to_have_text([markup, r"\u202eCDSU\u001b"])
    expect(page.locator("main img, main script")).to_have_count(0)
