import datetime as dt
import shutil
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.report.made_up import HOSTILE
from tilewright.report.blocks import Note
from tilewright.report.page import render_page

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
TIMEOUT_MS = 180_000  # for a busy machine
MARKS = ".point, .hm image"  # a dot, a bar or a map
RUN_NOTES = {
    "toy": [Note("Overdue.", tone="warn", hidden_until=dt.datetime(2026, 1, 15))],
    "ffts": [Note("Not due.", tone="warn", hidden_until=dt.datetime(2999, 1, 1))],
}

pytestmark = [
    pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH"),
    pytest.mark.xdist_group("report"),
]
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")
def opened(tabs, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    path.write_text(
        render_page([tabs["toy"], tabs["ffts"]], dt.datetime(2026, 1, 14), RUN_NOTES), "utf-8"
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        seen = SimpleNamespace(page=browser.new_page(offline=True), errors=[], requests=[])
        seen.page.set_default_timeout(TIMEOUT_MS)
        # What the page's own security policy blocks is reported on the console.
        seen.page.on("console", lambda message: seen.errors.append(message.text))
        seen.page.on("pageerror", seen.errors.append)
        seen.page.on("request", lambda request: seen.requests.append(request.url))
        seen.page.goto(path.as_uri())
        seen.page.wait_for_selector("body[data-drawn]")
        yield seen
        browser.close()


@pytest.fixture
def page(opened):
    yield opened.page
    assert opened.errors == []
    assert len([url for url in opened.requests if not url.startswith("data:")]) == 1


def test_every_chart_in_view_is_drawn(page):
    for name in ("regressions", "efficiency", "maps", "roofline", "coverage"):
        charts = page.locator(f"[id='toy/{name}'] .chart:visible").all()
        assert charts and all(chart.locator(MARKS).count() for chart in charts), name


def test_no_column_is_out_of_view_at_800_pixels(page):
    wide = page.viewport_size
    page.set_viewport_size({"width": 800, "height": 720})
    overflows = page.locator("#toy .scrolls").evaluate_all(
        "tables => tables.map(table => table.scrollWidth - table.clientWidth)"
    )
    page.set_viewport_size(wide)
    assert len(overflows) > 5 and max(overflows) == 0


def test_a_page_that_nothing_rewrote_shows_that_a_run_is_overdue(page):
    assert page.locator("main > .note:visible").all_inner_texts() == ["Overdue."]


def test_hostile_text_stays_text_in_tables_legends_and_hovers(page):
    assert page.locator("td", has_text=HOSTILE).count() >= 5
    roofline = page.locator("[id='toy/roofline'] .chart")
    assert f"{HOSTILE[:39]}…" in roofline.locator(".legendtext").all_text_contents()
    roofline.locator(".scatterlayer .point").first.scroll_into_view_if_needed()
    roofline.evaluate("chart => Plotly.Fx.hover(chart, [{curveNumber: 1, pointNumber: 0}])")
    expect(roofline.locator(".hovertext")).to_contain_text(HOSTILE)
    assert page.locator("img, svg a").count() == 0
    assert page.evaluate("window.hacked") is None


def test_another_view_and_another_target_are_drawn_when_picked(page):
    maps = page.locator("[id='toy/maps']")
    maps.locator("select").select_option(index=1)
    expect(maps.locator(".view:visible .hm image")).to_have_count(2)
    expect(maps.locator(".view:visible")).to_contain_text("128\N{MULTIPLICATION SIGN}64")
    page.click("header >> text=ffts")
    expect(page.locator("[id='ffts/roofline'] .scatterlayer .point")).to_have_count(2)
    expect(page.locator("#toy")).to_be_hidden()
    page.go_back()
    expect(page.locator("#toy")).to_be_visible()
