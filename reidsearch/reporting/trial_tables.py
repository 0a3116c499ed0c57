"""Tables of a study's trials: the best, the pruned, the failed, and all of them."""

import itertools
from collections.abc import Callable
from dataclasses import replace

from reidsearch.analysis.rungs import list_rungs
from reidsearch.config.keys import FlatConfig
from reidsearch.config.space import SearchSpace
from reidsearch.records import PROXY, Trial, format_params, get_baseline_name
from reidsearch.reporting.findings import format_rung
from reidsearch.reporting.tables import Cell, Table, to_cell
from reidsearch.study.best_trial import rank_trials

_MAX_LISTED_TRIALS = 5


def build_best_table(space: SearchSpace, trials: list[Trial]) -> Table:
    """Tabulate the best `trials` of `space`, then the recipe, the untrained backbone and chance.

    At least one trial must be complete.
    """
    metric = space.strategy.metric
    candidates = [*rank_trials(trials, metric)[:_MAX_LISTED_TRIALS], *rank_trials(trials[:1], metric)]
    best_trials = list({trial.number: trial for trial in candidates}.values())
    finals = [trial.progress.final for trial in best_trials if trial.progress.final]
    columns: dict[str, list[Cell]] = {"trial": [str(trial.number or "0 (recipe)") for trial in best_trials]}
    columns |= {
        name: [final.scores[name] for final in finals]
        for name in ([PROXY] if metric == PROXY else ["mAP", "rank1", "mINP"])
    }
    if any(final.without_rerank for final in finals):
        columns["mAP without re-ranking"] = [(final.without_rerank or final.scores)["mAP"] for final in finals]
    if space.strategy.latency:
        columns["ms an image"] = [trial.progress.latency for trial in best_trials]
    columns["parameters"] = [format_params(trial.params) for trial in best_trials]
    baselines = {get_baseline_name(finals[0].to_summary()): trials[0].progress.untrained, "chance": finals[0].chance}
    for label, scores in baselines.items():
        if scores:
            row: dict[str, Cell] = {"trial": label, **scores}
            for name, column in columns.items():
                column.append(row.get(name))
    note = "On the validation split, with one shared seed. "
    note += f"{finals[0].protocol.capitalize()} protocol, {finals[0].ap} AP."
    return Table.from_columns("best-trials", "The best trials", columns, note)


def build_pruning_table(space: SearchSpace, trials: list[Trial]) -> Table:
    """Tabulate each early rung of `space`: the `trials` pruned there, and its correlation with the final score."""
    pruned_trials = [trial for trial in trials if trial.state == "pruned"]
    rows: list[list[Cell]] = [
        [
            format_rung(rung),
            sum(len(trial.progress.history) == rung.number for trial in pruned_trials),
            rung.correlation,
            "yes" if rung.is_predictive else "no" if rung.correlation is not None else "not known",
        ]
        for rung in list_rungs(space.strategy, trials)[:-1]
    ]
    planned_steps = sum(trial.config["train.steps"] for trial in trials if trial.state in ("complete", "pruned"))
    saved_steps = sum(trial.config["train.steps"] - trial.progress.steps for trial in pruned_trials)
    saved_fraction = saved_steps / max(1, planned_steps)
    ranked_trials = rank_trials(trials, space.strategy.metric)
    note = (
        f"Pruning stopped {len(pruned_trials)} trials and saved {saved_fraction:.0%} of the steps. "
        f"A correlation of 1 means that the {len(ranked_trials)} complete trials were already in their final order."
    )
    if ranks := [rank for rank, trial in enumerate(ranked_trials, 1) if trial.spared_at is not None]:
        note += (
            f" {len(ranks)} of them met the pruning rule, but ran to completion to check it. "
            f"Final ranks: {', '.join(map(str, ranks[:_MAX_LISTED_TRIALS]))}."
        )
    columns = ["after", "trials pruned", "correlation with the final score", "predicts it"]
    return Table("pruning", "Pruning, and early scores", columns, rows, note)


def build_failure_table(trials: list[Trial]) -> Table:
    """Tabulate the `trials` that diverged or failed, with the cause."""
    rows: list[list[Cell]] = [
        [trial.number, trial.state, trial.cause, format_params(trial.params)] for trial in trials if trial.cause
    ]
    return Table("failures", "Diverged and failed trials", ["trial", "state", "cause", "parameters"], rows)


def build_trial_list(trials: list[Trial], metric: str, get_settings: Callable[[Trial], FlatConfig]) -> Table:
    """Tabulate all `trials`, the complete ones first and by descending `metric`.

    `get_settings` returns a trial's additional columns. If any trial has a test score, the order is left unchanged,
    because nothing is ranked by a test score.
    """
    if all(trial.split != "test" for trial in trials):
        trials = sorted(trials, key=lambda trial: (trial.state != "complete", -(trial.get_value(metric) or 0)))
    columns: dict[str, list[Cell]] = {
        "trial": [trial.number for trial in trials],
        "state": [trial.state for trial in trials],
        metric: [trial.get_value(metric) for trial in trials],
        "steps": [trial.progress.steps for trial in trials],
        "seconds": [round(trial.progress.seconds) for trial in trials],
    }
    trial_settings = list(map(get_settings, trials))
    for key in dict.fromkeys(itertools.chain(*trial_settings)):
        columns[key] = [to_cell(settings.get(key)) for settings in trial_settings]
    note = ""
    if any(trial.state == "pruned" for trial in trials):
        note = "A pruned trial was stopped early. Its score is from that step, and is not a final score."
    return replace(Table.from_columns("trials", "Every trial", columns, note), trials=trials)
