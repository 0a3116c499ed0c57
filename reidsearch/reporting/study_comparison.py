"""The chapter that compares several studies. Scores are compared only if they were measured on the same images."""

import itertools
from collections import defaultdict
from functools import partial
from typing import NamedTuple

from reidsearch.analysis.bootstrap import bootstrap_identity_interval
from reidsearch.analysis.intervals import Estimate
from reidsearch.analysis.sweeps import build_groups
from reidsearch.config.keys import list_changed_keys
from reidsearch.records import Trial
from reidsearch.reporting import charts, sweeps
from reidsearch.reporting.elements import Chapter, Plot
from reidsearch.reporting.tables import Cell, Table, to_cell
from reidsearch.study.best_trial import rank_trials, select_best_trial
from reidsearch.study.metadata import StudyMetadata

_EVALUATION_KEYS = ("data.seed", "data.fold", "data.variant", "test.ap")
"""With the data's fingerprint, these determine the scored images and how they are scored."""


class NamedStudy(NamedTuple):
    """A loaded study, with a name that is unique in its report."""

    name: str
    metadata: StudyMetadata
    trials: list[Trial]
    final_runs: list[Trial]

    @property
    def winner(self) -> Trial | None:
        """The model that `auto` delivered, or the trial that `export` selects. None for a sweep, or without one."""
        if auto := self.metadata.auto:
            return self.final_runs[auto.delivered.run] if auto.delivered else None
        if not (self.metadata.space and rank_trials(self.trials, self.metadata.metric)):
            return None
        return select_best_trial(self.metadata, self.trials)[0]

    def get_evaluation_key(self, winner: Trial) -> tuple[object, ...]:
        """Return a key that is equal for studies whose `winner` was scored on the same images in the same way."""
        if winner.split == "validation":
            return self.metadata.data[0].fingerprint, *map(winner.config.get, ("data.validation", *_EVALUATION_KEYS))
        assert self.metadata.auto and self.metadata.auto.delivered
        # Release 0.3.0 did not record the test images, so their counts by identity stand in for them.
        assert winner.progress.final
        query_counts = tuple((winner.progress.final.by_identity or {}).get("queries", ()))
        fingerprint = self.metadata.auto.delivered.test_fingerprint or (self.metadata.data[0].fingerprint, query_counts)
        return "test", fingerprint, *map(winner.config.get, _EVALUATION_KEYS)


def build_comparison(studies: list[NamedStudy]) -> Chapter:
    """Return a chapter that ranks the comparable searches among `studies`, and lists what their sweeps share."""
    chapter = Chapter("The studies compared", ", ".join(study.name for study in studies))
    winners = {study.name: winner for study in studies if (winner := study.winner)}
    groups: dict[tuple[object, ...], list[NamedStudy]] = defaultdict(list)
    for study in (study for study in studies if study.name in winners):
        groups[winners[study.name].metric, *study.get_evaluation_key(winners[study.name])].append(study)
    differences: dict[str, Estimate] = {}
    plots = []
    for group in (group for group in groups.values() if len(group) > 1):
        data_name, metric = group[0].metadata.data[0].name, winners[group[0].name].metric
        leader, *others = sorted((study.name for study in group), key=lambda name: -winners[name].get_score(metric))
        for name in others:
            half_width = bootstrap_identity_interval([winners[name]], [winners[leader]], metric, len(others))
            differences[name] = Estimate(
                winners[name].get_score(metric) - winners[leader].get_score(metric), half_width
            )
        chapter.verdicts.append(_describe_lead(leader, others[0], differences[others[0]], data_name, winners[leader]))
        if any(study.metadata.auto for study in group):  # its trials differ in length, and continue each other
            continue
        draw = partial(charts.plot_study_progress, {study.name: study.trials for study in group}, metric)
        plots.append(Plot(f"race-{data_name}", "Each search's best score against its cumulative trial time.", draw))
    if len(groups) > 1:
        names = "; ".join(" and ".join(study.name for study in group) for group in groups.values())
        chapter.warnings.append(
            f"These were scored on different images or metrics, so their scores are not comparable: {names}."
        )
    sweep_table = _build_shared_sweep_table(studies)
    if sum(bool(study.metadata.sweep) for study in studies) > 1:
        chapter.verdicts.append(
            f"The sweeps share {len(sweep_table.rows)} of their settings. The table below compares them."
            if sweep_table.rows
            else "The sweeps have no finished setting in common on the same data set and split."
        )
    chapter.verdicts = chapter.verdicts or ["No two searches were scored on the same images, so they are not ranked."]
    tables = [_build_overview_table(studies, winners, differences), _build_settings_table(winners), sweep_table]
    chapter.sections["Side by side"] = [*(table for table in tables if table.rows), *plots]
    return chapter


def _describe_lead(leader: str, runner_up: str, difference: Estimate, data_name: str, winner: Trial) -> str:
    text = (
        f"On {data_name}, “{leader}” leads “{runner_up}” by {abs(difference.mean):.2f} {winner.split} {winner.metric}, "
        "on one seed"
    )
    if winner.progress.final and winner.progress.final.before_refit:
        text += " and before their refits"
    if difference.half_width is None:
        return f"{text}."
    relation = "outside" if difference.excludes_zero else "within"
    return f"{text}. That is {relation} the 95% interval for the sample of identities (± {difference.half_width:.2f})."


def _build_overview_table(
    studies: list[NamedStudy], winners: dict[str, Trial], differences: dict[str, Estimate]
) -> Table:
    rows: list[list[Cell]] = []
    for name, metadata, trials, _ in studies:
        data_names = ", ".join(dict.fromkeys(data.name for data in metadata.data))
        minutes = (metadata.seconds if metadata.auto else sum(trial.progress.seconds for trial in trials)) / 60
        scores: list[Cell] = [None] * 5
        if winner := winners.get(name):
            scores = [
                winner.split,
                winner.metric,
                None if metadata.auto else trials[0].get_value(winner.metric),
                winner.get_score(winner.metric),
                differences.get(name),
            ]
        rows.append([name, metadata.kind, data_names, len(trials), minutes, *scores])
    columns = [
        "study",
        "kind",
        "data",
        "trials",
        "minutes",
        "split",
        "metric",
        "recipe's score",
        "winner's score",
        "Δ from the leader",
    ]
    note = "A run of auto is shown with its model and its wall-clock minutes. "
    note += "With one seed: the ± covers the sample of identities, but not the seed."
    return Table("studies", "The studies", columns, rows, note)


def _build_settings_table(winners: dict[str, Trial]) -> Table:
    """Tabulate the config keys in which the `winners` differ."""
    configs = [trial.config for trial in winners.values()]
    changed_keys = {key for pair in itertools.pairwise(configs) for key in list_changed_keys(*pair)}
    keys = sorted(changed_keys - {"data.path", "runtime.threads"})
    rows: list[list[Cell]] = [[key, *(to_cell(config.get(key)) for config in configs)] for key in keys]
    return Table("winners", "Where the winners differ", ["setting", *winners], rows)


def _build_shared_sweep_table(studies: list[NamedStudy]) -> Table:
    """Tabulate the mAP of the curve points and variants that occur in more than one sweep."""
    sweep_studies = [study for study in studies if study.metadata.sweep]
    scores_by_label: dict[tuple[str, ...], dict[str, Estimate | None]] = defaultdict(dict)
    for name, metadata, trials, _ in sweep_studies:
        for group in build_groups(metadata, trials):
            for row in (row for row in group.rows if row.runs):
                label = sweeps.format_group_title(group), sweeps.format_row_name(row), sweeps.describe_protocol(group)
                scores_by_label[label][name] = group.estimate_score(row)
    rows: list[list[Cell]] = [
        [*label, *(scores.get(study.name) for study in sweep_studies)]
        for label, scores in scores_by_label.items()
        if len(scores) > 1
    ]
    columns = ["curve", "variant", "scored on", *(study.name for study in sweep_studies)]
    note = "Means with the 95% intervals of each sweep's own table, which exclude the offset of that sweep's seeds."
    return Table("sweeps", "mAP of the sweeps' shared settings", columns, rows, note)
