"""The files that `report` and `share` write."""

import csv
import re
import shutil

import numpy as np
import pytest

from reidsearch import api
from reidsearch.records import METRICS
from reidsearch.reporting.sections import build_chapter
from reidsearch.study.directory import StudyDirectory
from reidsearch.tracking.sync import sync_local_store
from tests.helpers import write_space
from tests.simulation import simulate_search

PHOTO_FIGURES = {"retrieval", "patches"}
CHART_FIGURES = {"history", "importance", "contours", "progress", "curves", "cmc", "training", "tsne"}
PHOTO_WARNING = "contains photos and names from the data set"


def read_csv_lines(file):
    return file.read_text(encoding="utf-8-sig").splitlines()


def test_each_figure_is_written_as_png_and_pdf(report_file):
    expected = {f"{stem}.{extension}" for stem in CHART_FIGURES | PHOTO_FIGURES for extension in ("png", "pdf")}
    assert {file.name for file in report_file.parent.glob("figures/*")} == expected


def test_table_is_written_as_csv_markdown_and_latex(report_file):
    assert {file.suffix for file in report_file.parent.glob("tables/failures.*")} == {".csv", ".md", ".tex"}


def test_importance_table_matches_simulated_response(report_file):
    rows = csv.DictReader(read_csv_lines(report_file.parent / "tables/importance.csv"))
    expected = {"train.lr": "matters", "loss.ratio.weight": "matters", "loss.ratio.epsilon": "no effect"}
    assert {row["parameter"]: row["finding"] for row in rows} == expected
    assert "under 0.1 mAP over this range" in report_file.read_text()


def test_page_references_no_external_resource(report_file):
    assert set(re.findall(r'(?:src|href)="(\w+):', report_file.read_text())) == {"data"}


def test_page_with_people_has_warning(report_file):
    html = report_file.read_text()
    assert "worst-queries.csv" in html
    assert PHOTO_WARNING in html


@pytest.mark.parametrize("has_manifest", [True, False])
def test_report_without_people_deletes_their_earlier_files(study_copy, has_manifest):
    if not has_manifest:
        (study_copy / "report/.written.json").unlink()
    page_file = api.report(study_copy, people=False)
    assert PHOTO_WARNING not in page_file.read_text()
    assert {file.stem for file in page_file.parent.glob("figures/*")} == CHART_FIGURES
    assert list(page_file.parent.glob("tables/worst-queries.*")) == []


def test_report_without_people_also_omits_generated_images(study_copy):
    directory = StudyDirectory(study_copy)
    metadata = directory.load_metadata()
    metadata.data[0].real_people = False
    directory.save_metadata(metadata)
    assert "data:image/" not in api.report(study_copy, people=False).read_text()


def test_table_files_have_same_cells_as_page(report_file):
    _, *csv_rows = csv.reader(read_csv_lines(report_file.parent / "tables/trials.csv"))
    html_rows = re.findall(r'<tr id="trial-.*', report_file.read_text())
    assert len(csv_rows) == 21
    assert csv_rows == [re.findall(r"<td[^>]*>(.*?)</td>", row) for row in html_rows]
    assert " & ".join(csv_rows[0][2:6]) in (report_file.parent / "tables/trials.tex").read_text()


def test_page_and_tables_have_only_shortened_paths(study, report_file, people):
    for file in (report_file, *report_file.parent.glob("tables/*")):
        for private_text in (str(study.parent), str(people.parent), "ann lee"):
            assert private_text not in file.read_text()
    assert "…/x.py" in report_file.read_text()
    assert "…/manifest.csv" in report_file.read_text()


@pytest.fixture(scope="module")
def shared_study(study, tmp_path_factory):
    """The output of `share`, for a study with a `confirm` preview. Both have been synchronized with MLflow."""
    root = tmp_path_factory.mktemp("share")
    source = StudyDirectory(shutil.copytree(study, root / "study"))
    source.save_trial("confirm", source.load_trials()[0])
    shutil.copy(source.get_trial_path("trials", 0, ".npz"), source.get_trial_path("confirm", 0, ".npz"))
    sync_local_store(source)
    shared_path = api.share(source.path, root / "shared")
    sync_local_store(StudyDirectory(shared_path))
    return shared_path


def test_shared_previews_have_no_image_array(shared_study):
    assert max(array.ndim for file in shared_study.rglob("*.npz") for array in np.load(file).values()) <= 2


def test_shared_report_and_its_mlflow_copy_have_no_photo(shared_study):
    pages = [file.read_text() for file in shared_study.rglob("*.html")]
    assert len(pages) == 2
    assert not any(re.search("figures/(retrieval|patches)", html) for html in pages)
    assert [file for stem in PHOTO_FIGURES for file in shared_study.rglob(f"{stem}*")] == []


def test_shared_study_has_same_trials_table(study, shared_study):
    assert api.load_study(shared_study) == api.load_study(study)


def test_share_rejects_non_empty_output_directory(study_copy):
    with pytest.raises(api.UserError, match="not empty"):
        api.share(study_copy, study_copy / "report")


@pytest.fixture(scope="module")
def comparison_file(study, tmp_path_factory):
    """A report on an empty study, two comparable searches, and a search with other validation images."""
    root = tmp_path_factory.mktemp("comparison")
    metadata = StudyDirectory(study).load_metadata()
    StudyDirectory(root / "empty").save_metadata(metadata.model_copy(update={"name": "empty", "recorded": {}}))
    for name, score, overrides in (("low", 50, {}), ("high", 53, {"train.images": 3}), ("other", 99, {"data.seed": 1})):
        simulate_search(write_space(root), root / name, lambda params, score=score: score, 1, **overrides)
    return api.report(*(root / name for name in ("empty", "low", "high", "other")), out=root / "out")


def test_comparison_includes_study_without_trials(comparison_file):
    assert "No trial has completed yet" in comparison_file.read_text()


def test_comparison_ranks_only_studies_with_same_validation_images(comparison_file):
    html = comparison_file.read_text()
    assert "not comparable: low and high; other" in html
    assert re.search("<strong>(.*?)</strong>", html)[1].startswith("On simulated, “high” leads “low” by 3.00")


def test_comparison_lists_settings_in_which_winners_differ(comparison_file):
    assert "train.images,2,3,2" in (comparison_file.parent / "tables/winners.csv").read_text()


@pytest.mark.parametrize(("raw_pixel_score", "expected_count"), [(48, 1), (10, 0)])
def test_first_screen_warns_if_raw_pixels_nearly_match_the_winner(tmp_path, raw_pixel_score, expected_count):
    store = simulate_search(write_space(tmp_path), tmp_path / "study", lambda params: 50, 1)
    final = store.trials[0].progress.final
    final.chance, final.raw_pixels = dict.fromkeys(METRICS, 1), dict.fromkeys(METRICS, raw_pixel_score)
    chapter = build_chapter("study", store.directory, store.directory.load_metadata(), store.trials)
    assert sum("Raw 16×16 pixels" in warning for warning in chapter.warnings) == expected_count
