"""The report in Chromium."""

import re

import pytest
from playwright.sync_api import expect

expect.set_options(timeout=60_000)


@pytest.fixture
def page(browser, report_file):
    """The report in a tab. A script error or a dialog fails the test."""
    errors = []
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: errors.append(dialog))
    page.goto(report_file.as_uri())
    yield page
    page.close()
    assert not errors


def read_trial_column(page, column_number):
    return page.locator(f".trials tbody tr:visible td:nth-child({column_number})").all_inner_texts()


def test_summary_has_winner_changes_significance_effects_and_next_command(page):
    pattern = r"Trial \d+, with.*train.lr: 0.001 → .*Not known yet.*moves mAP.*reidsearch confirm moved"
    assert re.search(pattern, page.locator("dl").inner_text(), re.S)


def test_summary_fits_first_screen(page):
    box = page.locator("dl").bounding_box()
    assert box["y"] + box["height"] < 720


def test_markup_in_study_name_is_shown_as_text(page):
    assert page.locator("h1").inner_text().startswith("<img src=x")


def test_every_link_targets_an_element_or_a_file(page, report_file):
    targets = set(page.eval_on_selector_all("a", "links => links.map(link => link.getAttribute('href'))"))
    anchors = set(page.eval_on_selector_all("[id]", "elements => elements.map(element => '#' + element.id)"))
    assert len(targets) > 50
    assert [target for target in targets - anchors if not (report_file.parent / target).is_file()] == []


def test_every_figure_has_download_links(page):
    assert page.locator("figure").count() == page.locator("figure:has(a:text-matches('^(CSV|PDF)$'))").count()


def test_contents_has_link_for_each_section(page):
    assert page.locator("nav a").count() == page.locator("h2").count()


def test_clicking_column_heading_sorts_descending_then_ascending(page):
    for descending in (True, False):
        page.locator(".trials th", has_text="train.lr").get_by_role("button").click()
        learning_rates = list(map(float, read_trial_column(page, 6)))
        assert learning_rates == sorted(learning_rates, reverse=descending)


def test_filter_shows_only_matching_trials(page):
    assert len(read_trial_column(page, 1)) == 21
    page.get_by_label("Filter the trials").fill("Pruned")
    assert read_trial_column(page, 1) == ["5"]


def test_pruned_trial_is_italic(page):
    expect(page.locator("tr.pruned td").first).to_have_css("font-style", "italic")


def test_chart_point_has_tooltip_and_links_to_its_row(page):
    point = page.locator("svg a").last
    trial_number = point.get_attribute("aria-label").removeprefix("trial ")
    point.hover(force=True)
    expect(page.get_by_role("tooltip")).to_contain_text(f"trial: {trial_number}\nstate:")
    point.click(force=True)
    expect(page.locator("tr:target td").first).to_have_text(trial_number)


def test_overlapping_points_each_link_to_their_own_row(page):
    points = page.locator("svg:has(a)").first.locator("a")
    points.first.scroll_into_view_if_needed()
    first_box, second_box = (points.nth(index).bounding_box() for index in (0, 1))
    # The second point is drawn above the first. Move it to four pixels beside the first.
    points.nth(1).evaluate(
        """(link, [x, y]) => {
            const scale = link.parentElement.getScreenCTM().a;
            link.setAttribute("transform", `translate(${x / scale} ${y / scale})`);
        }""",
        [first_box["x"] + 4 - second_box["x"], first_box["y"] - second_box["y"]],
    )
    page.mouse.click(first_box["x"] + first_box["width"] / 2, first_box["y"] + first_box["height"] / 2)
    expected = points.first.get_attribute("aria-label").removeprefix("trial ")
    assert page.locator("tr:target td").first.inner_text() == expected


@pytest.mark.parametrize(("width", "media"), [(360, "screen"), (700, "print")])
def test_page_does_not_overflow_narrow_viewport(page, width, media):
    page.set_viewport_size({"width": width, "height": 700})
    page.emulate_media(media=media)
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_printed_table_headings_have_no_button_box(page):
    page.emulate_media(media="print")
    expect(page.locator(".trials th button").first).to_have_css("display", "contents")


def test_printed_table_does_not_break_words_on_a_narrow_page(page):
    page.set_viewport_size({"width": 300, "height": 700})
    page.emulate_media(media="print")
    line_count = page.locator(".trials td", has_text="complete").first.evaluate(
        "cell => { const range = new Range(); range.selectNodeContents(cell); return range.getClientRects().length; }"
    )
    assert line_count == 1


def test_dark_colour_scheme_has_dark_background(page):
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(22, 22, 22)")
