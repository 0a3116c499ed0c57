"""URLs of MLflow's pages. A URL cannot select the columns of the run list, but it can name a saved view."""

import json
import re
import time
from collections.abc import Iterable
from typing import NamedTuple

from reidsearch.records.anonymization import anonymize_trial
from reidsearch.study.directory import Stage, StudyDirectory
from reidsearch.study.metadata import StudyMetadata
from reidsearch.study.sharing import anonymize_study
from reidsearch.tracking import REPORT_PATH
from reidsearch.tracking.runs import WORKFLOW_QUERY, RunWriter

_RUN_NAME_COLUMN = "attributes.`Run Name`"
_STAGE_TITLES: dict[Stage, str] = {"confirm": "The reruns of confirm", "around": "The runs of sweep --around"}
_PIXELS_PER_CHARACTER = 7
_CELL_PADDING_PIXELS = 40
_MIN_COLUMN_PIXELS = 100
_MAX_COLUMN_PIXELS = 900
_MAX_PARAM_COLUMNS = 25
"""A view is stored in an experiment tag, which holds 5,000 characters."""


class _View(NamedTuple):
    """A state of MLflow's run list."""

    key: str
    title: str
    search_filter: str
    sort_column: str
    is_ascending: bool
    column_widths: dict[str, int]
    group_tag: str | None = None


def save_views(writer: RunWriter, directory: StudyDirectory) -> dict[str, str]:
    """Save the views of the study in `directory`, and return its server-relative page URLs by title."""
    metadata = directory.load_metadata()
    # The test scores of confirm and auto, and the validation scores of a sweep on test, must not be ranked with these.
    trial_filter = (
        f"tags.run LIKE 'trials %' AND tags.split = '{metadata.sweep.split if metadata.sweep else 'validation'}'"
    )
    score_column = f"metrics.`{metadata.metric}`"
    widths = {score_column: _MIN_COLUMN_PIXELS} | _compute_setting_widths(writer, metadata)
    views = [_View("trials", "The trials, best first", trial_filter, score_column, False, widths)]
    if metadata.sweep:
        views.append(_create_grouped_view(writer, directory, score_column))
    name_width = _compute_width(["confirm#00 (test mAP 00.00) trial=000 seed=0000"])
    for stage, title in _STAGE_TITLES.items():
        if directory.list_trial_numbers(stage):
            stage_filter, stage_widths = f"tags.run LIKE '{stage} %'", {_RUN_NAME_COLUMN: name_width} | widths
            views.append(_View(stage, title, stage_filter, "attributes.start_time", True, stage_widths))
    urls = {view.title: _save_view(writer, view, metadata.id, directory.path.name) for view in views}
    artifact_path = REPORT_PATH.name if (directory.path / REPORT_PATH).is_file() else ""
    parent_url = f"/#/experiments/{writer.experiment_id}/runs/{writer.parent_run_id}"
    return urls | {"The study's report and files": f"{parent_url}/artifacts/{artifact_path}?{WORKFLOW_QUERY}"}


def _create_grouped_view(writer: RunWriter, directory: StudyDirectory, score_column: str) -> _View:
    """Tag each run of the sweep in `directory` with its table row, and return a view that groups by that tag."""
    from reidsearch.tracking.sweep_rows import ROW_INDEX_TAG, ROW_TAG, build_row_tags  # imports SciPy

    metadata, trials = directory.load_metadata(), directory.load_trials()
    if writer.is_remote:
        metadata, trials = anonymize_study(metadata), list(map(anonymize_trial, trials))
    tags_by_number = build_row_tags(metadata, trials)
    for number, tags in tags_by_number.items():
        writer.write_trial_tags("trials", number, tags)
    name_width = _compute_width(f"Group: {tags[ROW_TAG]} (count)" for tags in tags_by_number.values())
    widths = {_RUN_NAME_COLUMN: name_width, score_column: _MIN_COLUMN_PIXELS}
    sort_column = f"tags.`{ROW_INDEX_TAG}`"  # MLflow groups only the runs that it has loaded, a page at a time
    return _View(
        "grouped", "The rows of the sweep's tables", f"tags.{ROW_TAG} != ''", sort_column, True, widths, ROW_TAG
    )


def _save_view(writer: RunWriter, view: _View, study_id: str, study_name: str) -> str:
    """Save `view` for the study `study_id`, list it in MLflow's Views menu, and return its server-relative URL."""
    state = {
        # On a server, studies with the same directory name share an experiment.
        "searchFilter": f"{view.search_filter} AND tags.study = '{study_id}'",
        "orderByKey": view.sort_column,
        "orderByAsc": view.is_ascending,
        "selectedColumns": list(view.column_widths),
        "columnOrder": list(view.column_widths),
        "columnWidths": view.column_widths,
    }
    if view.group_tag:
        group_keys = [{"mode": "tag", "groupByData": view.group_tag}]
        state["groupBy"] = {"aggregateFunction": "average", "groupByKeys": group_keys}
    key = f"{view.key}-{study_id[:8]}"
    record = {"name": f"{study_name}: {view.title}", "createdAt": int(time.time() * 1000), "state": json.dumps(state)}
    writer.client.set_experiment_tag(writer.experiment_id, f"mlflow.sharedViewState.{key}", json.dumps(record))
    return f"/#/experiments/{writer.experiment_id}/runs?viewStateShareKey={key}&{WORKFLOW_QUERY}"


def _compute_setting_widths(writer: RunWriter, metadata: StudyMetadata) -> dict[str, int]:
    """Return the width of each column that distinguishes the trials of the study in `metadata`."""
    runs = writer.list_runs()
    widths = {}
    for tag in ["data", "curve", "variant"] if metadata.sweep else []:
        widths[f"tags.`{tag}`"] = _compute_width([tag, *(run.tags.get(tag, "")[:40] for run in runs)])
    for key in _list_varied_keys(metadata)[:_MAX_PARAM_COLUMNS]:
        widths[f"params.`{key}`"] = _compute_width([key, *(_shorten_number(run.params.get(key, "")) for run in runs)])
    return widths


def _compute_width(texts: Iterable[str]) -> int:
    """Return the width in pixels of a column that shows each of `texts`."""
    width = _CELL_PADDING_PIXELS + _PIXELS_PER_CHARACTER * max(map(len, texts), default=0)
    return min(max(width, _MIN_COLUMN_PIXELS), _MAX_COLUMN_PIXELS)


def _shorten_number(text: str) -> str:
    """Return the part of `text` that a column must show: of a decimal fraction, up to four significant digits."""
    return re.sub(r"^(-?(?:0\.0*|\d+\.)\d{4})\d+$", r"\1", text)[:30]


def _list_varied_keys(metadata: StudyMetadata) -> list[str]:
    """Return the config keys that the study searches or sweeps."""
    if metadata.space:
        return list(metadata.space.search)
    conditions = metadata.sweep.conditions if metadata.sweep else []
    return list(dict.fromkeys(key for condition in conditions for option in condition.options for key in option.params))
