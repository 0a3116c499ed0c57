"""MLflow's pages in Chromium, as `reidsearch ui` serves them."""

import itertools
import math
import re
import shutil
import signal
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from reidsearch.config.sweep import load_sweep
from reidsearch.records import Progress, Trial
from reidsearch.reporting.sweeps import build_sweep_tables
from reidsearch.study.best_trial import rank_trials
from reidsearch.study.directory import StudyDirectory
from reidsearch.study.metadata import StudyMetadata
from tests.helpers import find_free_port, is_listening, wait_until, write_yaml
from tests.search.studies import start_command
from tests.simulation import DATA, make_progress

expect.set_options(timeout=60_000)

SMALL_LEARNING_RATE = 8.512345678901234e-05
SEARCH_COLUMNS = ("mAP", "train.lr", "loss.ratio.weight", "loss.ratio.epsilon")


@contextmanager
def open_mlflow_ui(directory, browser):
    """Run `reidsearch ui`, and yield its process and port, the URLs that it prints, and a new tab."""
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under `nohup`, the command would ignore SIGHUP
    with start_command("ui", directory.path, "--port", port := find_free_port()) as process:
        signal.signal(signal.SIGHUP, previous_handler)
        matches = iter(lambda: re.search(r"http\S+", process.stdout.readline()), None)
        urls = [match[0] for match in matches]
        with browser.new_page(viewport={"width": 1600, "height": 900}) as page:
            yield SimpleNamespace(directory=directory, process=process, port=port, urls=urls, page=page)


@pytest.fixture(scope="module")
def search_ui(study, browser, tmp_path_factory):
    """The UI of a search that also has diverged, failed and running trials. Some scored above the best trial first."""
    directory = StudyDirectory(shutil.copytree(study, tmp_path_factory.mktemp("ui") / "study"))
    first_trial, *_, failed_trial = directory.load_trials()
    early_progress = make_progress(99).model_copy(update={"final": None})
    updates = [
        {"state": "diverged", "progress": early_progress},
        {"state": "failed", "progress": early_progress},
        {"state": "diverged", "progress": Progress()},
        {"state": "running", "progress": Progress(), "finished": None},
        {"config": first_trial.config | {"train.lr": SMALL_LEARNING_RATE}},
    ]
    for number, update in enumerate(updates, failed_trial.number + 1):
        directory.save_trial("trials", first_trial.model_copy(update=update | {"number": number}))
    with open_mlflow_ui(directory, browser) as ui:
        yield ui


def save_simulated_sweep(path):
    """Write a sweep on two data sets, with a `best_of` variant, a shared run and a diverged run."""
    variants = {"recipe": {}, "LMCL": {"set": {"loss.terms": "lmcl"}, "best_of": {"loss.lmcl.margin": [0.1, 0.3]}}}
    sweep_file = write_yaml(
        path / "sweep.yaml", recipe="ratio-cpu", curves={"loss.ratio.weight": [1.0, 2.0]}, variants=variants
    )
    data = [DATA.model_copy(update={"path": str(path / name), "name": name}) for name in ("market", "duke")]
    for data_set in data:
        (path / data_set.name).mkdir()
    sweep, _ = load_sweep(sweep_file, None, [data_set.path for data_set in data], False)
    directory = StudyDirectory(path / "study")
    directory.save_metadata(StudyMetadata(id="1", name="sweep", sweep=sweep, data=data, seeds=2))
    options = [option for condition in sweep.conditions for option in condition.options]
    configs = [sweep.get_repeat_config(option, repeat) for repeat, option in itertools.product(range(2), options)]
    for number, config in enumerate({str(config): config for config in configs}.values()):
        state, progress = "diverged" if number == 1 else "complete", make_progress(40 + 1.3 * number)
        trial = Trial(number=number, params={}, config=config, state=state, progress=progress, started=1, finished=2)
        directory.save_trial("trials", trial)
    return directory


@pytest.fixture(scope="module")
def sweep_ui(browser, tmp_path_factory):
    with open_mlflow_ui(save_simulated_sweep(tmp_path_factory.mktemp("sweep")), browser) as ui:
        yield ui


def assert_columns_visible(page, names):
    for name in names:
        expect(page.get_by_role("columnheader").get_by_text(name, exact=True)).to_be_in_viewport()


def is_text_visible(locator, character_count=None):
    """Return whether no ancestor clips the first `character_count` characters of the element's text, by default all."""
    return locator.evaluate(
        """(element, count) => {
            const range = new Range();
            range.selectNodeContents(element);
            if (count) range.setEnd(element.firstChild, count);
            for (; element; element = element.parentElement) {
                const isClipped = range.getBoundingClientRect().right > element.getBoundingClientRect().right + 1;
                if (isClipped && getComputedStyle(element).overflowX !== "visible") return false;
            }
            return true;
        }""",
        character_count,
    )


def test_run_list_has_best_trial_first_and_keeps_its_columns_after_back_and_reload(search_ui):
    page, best_trial = search_ui.page, rank_trials(search_ui.directory.load_trials(), "mAP")[0]
    page.goto(search_ui.urls[0])
    first_run = page.get_by_text("(mAP ").first
    expect(first_run).to_contain_text(f"#{best_trial.number} ")
    assert_columns_visible(page, SEARCH_COLUMNS)
    first_run.click()
    expect(page.get_by_text("About this run")).to_be_visible()
    for navigate in (page.go_back, page.reload):
        navigate()
        assert_columns_visible(page, SEARCH_COLUMNS)
        expect(first_run).to_contain_text(f"#{best_trial.number} ")


def test_small_learning_rate_is_readable_in_run_list(search_ui):
    search_ui.page.goto(search_ui.urls[0])
    cell = search_ui.page.get_by_role("gridcell").get_by_text(re.compile(r"^0\.0000851"))
    assert float(cell.inner_text()) == SMALL_LEARNING_RATE
    assert is_text_visible(cell, len("0.00008512"))


def test_parallel_coordinates_draw_only_measured_scores(search_ui):
    page, trials = search_ui.page, search_ui.directory.load_trials()
    page.goto(search_ui.urls[0])
    expect(page.get_by_text("(mAP ").first).to_be_visible()
    page.get_by_role("columnheader").get_by_role("checkbox").first.check()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".pcp-plot .axis-title").first).to_be_visible()
    page.get_by_test_id("clear-button").click()
    expected = sorted(score for trial in trials if (score := trial.get_value("mAP")) is not None)
    for metric in ("mAP", "validation.mAP"):
        (metric_selector := page.get_by_role("combobox").last).click(force=True)
        metric_selector.fill(metric)
        page.get_by_title(metric, exact=True).last.click()
        expect(page.locator(".pcp-plot .axis-title").last).to_have_text(metric)
        values = page.locator(".pcp-plot").evaluate("plot => plot.data[0].dimensions.at(-1).values")
        assert len(values) == len(trials)
        assert sorted(value for value in values if not math.isnan(value)) == pytest.approx(expected)


def test_parent_run_shows_report_with_working_links_and_config(search_ui):
    page = search_ui.page
    page.goto(search_ui.urls[-1])
    frame = page.frame_locator("iframe")
    expect(frame.get_by_text("What won")).to_be_visible()
    frame.get_by_role("link", name="How to read this page").click()
    expect(frame.locator("#methods")).to_be_in_viewport()
    page.get_by_text("best.yaml").click()
    expect(page.get_by_text("the best on validation with one seed")).to_be_visible()


def test_grouped_view_has_the_sweeps_own_figures_under_readable_names(sweep_ui):
    page, directory = sweep_ui.page, sweep_ui.directory
    page.goto(sweep_ui.urls[1])
    groups = page.get_by_text("Group:")
    expect(groups).to_have_count(6)
    expected = [
        "market · validation mAP 45.20 (2 seeds) · ratio.weight=1 + recipe",
        "market · validation mAP 25.85 (2 seeds, 1 diverged and counted as 0) · ratio.weight=2",
        "market · validation mAP 49.10 (2 seeds) · LMCL (lmcl.margin=0.3)",
        "duke · validation mAP 50.40 (2 seeds) · ratio.weight=1 + recipe",
        "duke · validation mAP 51.70 (2 seeds) · ratio.weight=2",
        "duke · validation mAP 54.30 (2 seeds) · LMCL (lmcl.margin=0.3)",
    ]
    assert [text.partition("Group: ")[2] for text in groups.all_inner_texts()] == expected
    assert all(map(is_text_visible, groups.all()))
    tables = "".join(
        table.to_markdown() for table in build_sweep_tables(directory.load_metadata(), directory.load_trials())
    )
    assert all(re.search(r"mAP (\S+)", name)[1] in tables for name in expected)
    means = page.locator("[role=gridcell][col-id='metrics.`mAP`']", has_text="(average)").all_inner_texts()
    assert means[1].startswith("-")  # MLflow has no mean for the row with a diverged run
    assert [round(float(mean.split()[0]), 2) for mean in means[:1] + means[2:]] == [45.2, 49.1, 50.4, 51.7, 54.3]


def test_grouping_stays_after_reload_and_back(sweep_ui):
    page, (trials_url, grouped_url, _) = sweep_ui.page, sweep_ui.urls
    page.goto(grouped_url)
    expect(groups := page.get_by_text("Group:")).to_have_count(6)
    page.reload()
    expect(groups).to_have_count(6)
    page.goto(trials_url)
    assert_columns_visible(page, ["data", "variant"])
    expect(groups).to_have_count(0)
    page.go_back()
    expect(groups).to_have_count(6)


def test_closing_the_terminal_stops_the_server(sweep_ui):
    """This stops the fixture's server, so it is the last test that uses it."""
    assert is_listening(sweep_ui.port)
    sweep_ui.process.send_signal(signal.SIGHUP)
    assert wait_until(lambda: not is_listening(sweep_ui.port), 60)
    assert "Traceback" not in sweep_ui.process.communicate(timeout=60)[0]
