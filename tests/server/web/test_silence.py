"""A fleet that stops reporting makes no release, and must not look healthy."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import expect_share, visit
from tests.support.dashboard import category, release
from tests.support.metrics import HOUR, START


@pytest.mark.parametrize("browser_time", [START - 10_000 * HOUR, START + 10_000 * HOUR])
def test_silence_is_told_by_the_servers_clock_and_drawn_as_a_gap(page, serve, browser_time):
    page.clock.set_fixed_time(browser_time)
    server = serve(category("ab"))
    release(server, m={"a": 700, "b": 300})
    server.elapse(HOUR)  # The second epoch has ended, but its reports may still be on their way.
    visit(page, server)
    expect(page.get_by_role("status")).to_have_text("Live")
    expect(page.locator("#next")).to_contain_text("in 15 minutes")

    server.elapse(5.5 * HOUR)
    expect(page.locator("#silence")).to_contain_text("No report since 5 Jan 2026, 01:00 UTC")
    expect(page.locator("#reports .key").nth(2)).to_have_text("6 empty")
    expect_share(page, "a", 70)
    shown = page.locator("header.top, #span, #period, #histogram").all_inner_texts()
    assert [word for word in ("Live", "Last epoch", "Last 7", "fresh") if word in str(shown)] == []

    release(server, m={"a": 700, "b": 300})
    expect(page.get_by_role("status")).to_have_text("Live")
    expect(page.locator("#silence")).to_be_hidden()
