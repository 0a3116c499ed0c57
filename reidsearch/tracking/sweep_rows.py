"""Tags that group a sweep's runs into the rows of its tables."""

import statistics
from collections import defaultdict

from reidsearch.analysis.sweeps import SweepGroup, SweepRow, build_groups
from reidsearch.records import Trial, format_params, get_primary_metric
from reidsearch.study.metadata import StudyMetadata

ROW_TAG = "row"
ROW_INDEX_TAG = "row_index"


def build_row_tags(metadata: StudyMetadata, trials: list[Trial]) -> dict[int, dict[str, str]]:
    """Return the tags `ROW_TAG` and `ROW_INDEX_TAG` by trial number, for the `trials` of the sweep in `metadata`.

    `ROW_TAG` has the row's mean score and its name. A run can be in only one MLflow group, so rows that share their
    runs are joined by a plus sign. The tags are empty for a run in no row, such as one of a rejected `best_of` value.
    """
    groups = build_groups(metadata, trials)
    has_several_data_sets = len({group.data_name for group in groups}) > 1
    row_names: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))  # by trial number and result
    for group in groups:
        prefix = f"{group.data_name} · " if has_several_data_sets else ""
        for row in group.rows:
            for run in row.runs.values():
                row_names[run.number][prefix + _format_result(group, row)].append(_format_name(group, row))
    labels = {
        number: " + ".join(f"{result} · {' + '.join(names)}" for result, names in names_by_result.items())
        for number, names_by_result in row_names.items()
    }
    row_indices = {label: f"{index:04}" for index, label in enumerate(dict.fromkeys(labels.values()))}
    return {
        trial.number: {ROW_TAG: (label := labels.get(trial.number, "")), ROW_INDEX_TAG: row_indices.get(label, "")}
        for trial in trials
    }


def _format_result(group: SweepGroup, row: SweepRow) -> str:
    counts = f"{len(row.runs)} seed{'s' if len(row.runs) > 1 else ''}"
    if diverged_count := sum(run.state == "diverged" for run in row.runs.values()):
        counts += f", {diverged_count} diverged and counted as 0"
    metric = get_primary_metric({run.metric for run in group.runs})
    return f"{group.split} {metric} {statistics.mean(row.get_scores().values()):.2f} ({counts})"


def _format_name(group: SweepGroup, row: SweepRow) -> str:
    name = format_params({group.key: row.label}) if group.is_curve else str(row.label)
    selected_values = ", ".join(dict.fromkeys(map(format_params, row.selected_params)))
    return f"{name} ({selected_values})" if selected_values else name
