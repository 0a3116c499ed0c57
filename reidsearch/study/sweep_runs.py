"""Lookup of the runs of each curve point and table row of a sweep."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable

from reidsearch.config.sweep import VARIANTS_GROUP, Condition, Option, Sweep
from reidsearch.records import Trial, compute_run_key
from reidsearch.study.metadata import StudyMetadata


class SweepRuns:
    """An index of the complete and diverged `trials` of `sweep`, which has `seeds` repeats."""

    def __init__(self, sweep: Sweep, seeds: int, trials: list[Trial]) -> None:
        self.sweep, self.seeds = sweep, seeds
        self._runs_by_key = {trial.key: trial for trial in trials if trial.state in ("complete", "diverged")}

    def get_run(self, option: Option, repeat: int, split: str) -> Trial | None:
        """Return the run of `option` for `repeat` that is scored on `split`, or None if it has not finished."""
        return self._runs_by_key.get(compute_run_key(self.sweep.get_repeat_config(option, repeat), split))

    def select_options(self, condition: Condition) -> dict[int, Option]:
        """Return the option of `condition` with the best validation mAP, for each repeat whose runs have all finished.

        The mean over all repeats selects one option, unless they are folds: each fold then selects separately, because
        its validation identities are test identities of another fold.
        """
        repeats = range(self.seeds)
        if self.sweep.folds:
            return {repeat: option for repeat in repeats if (option := self._select_best_option(condition, [repeat]))}
        return dict.fromkeys(repeats, option) if (option := self._select_best_option(condition, repeats)) else {}

    def _select_best_option(self, condition: Condition, repeats: Iterable[int]) -> Option | None:
        if len(condition.options) == 1:
            return condition.options[0]
        runs = [[self.get_run(option, repeat, "validation") for repeat in repeats] for option in condition.options]
        if any(None in option_runs for option_runs in runs):
            return None
        means = [statistics.mean(run.get_score("mAP") for run in option_runs if run) for option_runs in runs]
        return condition.options[means.index(max(means))]


def create_run_labeller(metadata: StudyMetadata) -> Callable[[Trial], dict[str, str]]:
    """Return a function that gives the `data`, `curve` and `variant` labels of a sweep's run, and none otherwise.

    The labels of a run that belongs to several conditions are joined by a plus sign.
    """
    if not (sweep := metadata.sweep):
        return lambda trial: {}
    conditions_by_key: dict[str, list[Condition]] = defaultdict(list)
    for condition in sweep.conditions:
        for option, repeat in itertools.product(condition.options, range(metadata.seeds)):
            conditions_by_key[compute_run_key(sweep.get_repeat_config(option, repeat), "")].append(condition)

    def get_labels(trial: Trial) -> dict[str, str]:
        conditions = conditions_by_key.get(compute_run_key(trial.config, ""), [])
        curves = [condition.group for condition in conditions]
        variants = [
            str(condition.label) if condition.group == VARIANTS_GROUP else f"{condition.group}={condition.label}"
            for condition in conditions
        ]
        data_name = next((data.name for data in metadata.data if data.path == trial.config.get("data.path")), "")
        return {
            "data": data_name,
            "curve": " + ".join(dict.fromkeys(curves)),
            "variant": " + ".join(dict.fromkeys(variants)),
        }

    return get_labels
