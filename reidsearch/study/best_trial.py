"""Selection of a search's best trial, and the config that is exported for it."""

import math

from reidsearch.config.keys import FlatConfig, to_document
from reidsearch.config.yaml_files import dump_yaml
from reidsearch.errors import UserError
from reidsearch.migrations.trials import resolve_untrained_scores
from reidsearch.records import Trial, format_untrained_warning
from reidsearch.study.automl_record import MAX_LATENCY_KEY, MODEL_DIRECTORY
from reidsearch.study.metadata import StudyMetadata


def rank_trials(trials: list[Trial], metric: str) -> list[Trial]:
    """Return the complete `trials` in descending order of `metric`. Ties keep their order."""
    complete_trials = (trial for trial in trials if trial.state == "complete")
    return sorted(complete_trials, key=lambda trial: -trial.get_score(metric))


def find_untrained_scores(trial: Trial, trials: list[Trial]) -> dict[str, float] | None:
    """Return the untrained-backbone scores that `trial`, one of a search's `trials`, is compared with."""
    return resolve_untrained_scores(trial.progress.untrained, trials[0].progress.untrained)


def get_untrained_warning(trial: Trial, trials: list[Trial], metric: str) -> str | None:
    """Return a warning if `trial` scores no better on `metric` than the untrained backbone."""
    final, untrained = trial.progress.final, find_untrained_scores(trial, trials)
    return format_untrained_warning(metric, final.to_summary(), untrained) if final else None


def select_best_trial(
    metadata: StudyMetadata, trials: list[Trial], max_latency: float | None = None
) -> tuple[Trial, str]:
    """Return the trial to export, and a description of how it was selected.

    The confirmed winner takes precedence, then the trial that `auto` selected, then the best validation score.
    Only `trials` within `max_latency`, in milliseconds per image, are eligible. Raise UserError if none is.
    """
    if not metadata.space:
        raise UserError("A sweep compares settings, and has no best trial to export. Run a search instead.")
    ranked_trials = rank_trials(trials, metadata.metric)
    if not ranked_trials:
        cause = next((f" Trial {trial.number}: {trial.cause}" for trial in trials if trial.cause), "")
        raise UserError(f"No trial has completed, so there is nothing to export.{cause}")
    if metadata.auto and not metadata.auto.delivered:
        raise UserError("auto has no model yet, so there is nothing to export. Run the same command to resume.")
    if max_latency is not None and metadata.auto:
        raise UserError("auto has selected its model. Pass --max-latency to auto, with another --out.")
    if max_latency is not None:
        if not metadata.space.strategy.latency:
            raise UserError("--max-latency needs a search that measured latency. Set `latency: true` in its space.")
        min_latency = min(trial.progress.latency or math.inf for trial in ranked_trials)
        if not (
            ranked_trials := [trial for trial in ranked_trials if (trial.progress.latency or math.inf) <= max_latency]
        ):
            raise UserError(
                f"No trial embeds an image within {max_latency:g} ms. The fastest takes {min_latency:.2f} ms."
            )
    if (confirmation := metadata.current_confirmation) and (trial := trials[confirmation.winner]) in ranked_trials:
        description = f"the choice of confirm on {confirmation.seeds} fresh seeds"
        if later_count := len(trials) - confirmation.searched:
            description += f", before {later_count} later trials"
        if metadata.auto:
            is_delivered = trial.number == confirmation.baseline
            description += (
                f", which is the model in {MODEL_DIRECTORY}/"
                if is_delivered
                else f", at the training cost of the model in {MODEL_DIRECTORY}/"
            )
    elif (
        metadata.auto
        and (record := metadata.auto.delivered)
        and (trial := trials[record.selection.trials[0]]) in ranked_trials
    ):
        description = f"auto's choice, which is the model in {MODEL_DIRECTORY}/"
    else:
        trial, description = ranked_trials[0], "the best on validation with one seed, not confirmed"
        if max_latency:
            description += f", within {max_latency} ms"
    if warning := get_untrained_warning(trial, trials, metadata.metric):
        description = f"{warning}, though {description}"
    return trial, description


def get_full_length_config(metadata: StudyMetadata, trial: Trial) -> FlatConfig:
    """Return the flat config that `trial` represents, with the current paths.

    For `auto`, the first trial of its model represents that model. Any other one represents a run of the same cost.
    """
    assert metadata.space
    if not ((auto := metadata.auto) and (record := auto.delivered)):
        return metadata.space.relocate_paths(trial.config)
    if trial.number == record.selection.trials[0]:
        return metadata.space.relocate_paths(record.config)

    def get_step_seconds(config: FlatConfig) -> float:
        return auto.get_candidate(config).seconds_per_step or 1

    members = [record.config, *(record.config | member for member in record.config.get("ensemble.members", ()))]
    overrides: FlatConfig = {
        key: math.ceil(
            sum(member.get(key, 0) * (get_step_seconds(member) / get_step_seconds(trial.config)) for member in members)
        )
        for key in ("train.steps", "train.refit_steps")
        if key in trial.config
    }
    overrides["train.steps"] = max(overrides["train.steps"], trial.config["train.steps"])
    overrides["runtime.threads"] = record.config["runtime.threads"]
    if MAX_LATENCY_KEY not in auto.overrides:  # a flipped copy doubles the latency
        overrides["test.mirror"] = record.config["test.mirror"]
    return metadata.space.relocate_paths(trial.config) | overrides


def format_export(metadata: StudyMetadata, trial: Trial, description: str) -> str:
    """Return the YAML of the exported config of `trial`, under a comment with its score and `description`.

    The config trains on the thread count of the space, by default all cores, and records the trial's to reproduce it.
    """
    assert metadata.space
    config = get_full_length_config(metadata, trial)
    if not (metadata.auto or metadata.space.base["runtime.threads"]):
        config |= {"runtime.threads": None, "runtime.threads_of_trial": config["runtime.threads"]}
    subject, score = f"Trial {trial.number}", trial.get_score(metadata.metric)
    if "ensemble.members" in config and metadata.auto and (record := metadata.auto.delivered):
        subject, score = f"Trials {' and '.join(map(str, record.selection.trials))}", record.selection.score
    return f"# {subject}, validation {metadata.metric} {score:.2f}: {description}.\n{dump_yaml(to_document(config))}"
