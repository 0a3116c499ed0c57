"""The sentences on the plan of an `auto` study, and on the selection of its model."""

from collections.abc import Iterator

from reidsearch.config.keys import FlatConfig
from reidsearch.records import Trial, format_params
from reidsearch.study.automl_record import AutoRecord, SkippedCandidate, compute_setting_key, format_network_name


def describe_plan(auto: AutoRecord) -> Iterator[str]:
    """Yield sentences on the data and the candidates of `auto`."""
    yield from auto.notes
    if not (dataset := auto.dataset):
        return
    groups = "" if dataset.labels == "none" else f" of {dataset.identities:,} {dataset.labels}"
    yield (
        f"There are {dataset.images:,} training images{groups}, typically {dataset.height} pixels high and "
        f"{dataset.width} wide. Trials are scored on {dataset.validation_identities:,} of those "
        f"{dataset.labels if groups else 'images'}."
    )
    yield f"The candidates are {' and '.join(dict.fromkeys(candidate.name for candidate in auto.candidates))}."
    yield from map(describe_skipped_candidate, auto.skipped)
    if auto.on_gpu:
        yield "The GPU candidates are based on published recipes and CPU runs, and have not been measured on a GPU."


def describe_skipped_candidate(skipped: SkippedCandidate) -> str:
    """Return a sentence with the reason why the recipe `skipped` is not tried."""
    reasons = {
        "download": "its weights cannot be downloaded",
        "overrides": "it conflicts with --set",
        "time": "the time budget allows it too few training steps",
        "latency": f"it takes {skipped.latency or 0:.1f} ms per image, which exceeds --max-latency",
    }
    return f"Skipping {skipped.name}: {reasons[skipped.reason]}."


def describe_selection(auto: AutoRecord, trials: list[Trial]) -> Iterator[str]:
    """Yield sentences on the networks and settings of the model that `auto` delivered after its search `trials`."""
    if not (record := auto.delivered):
        return
    if record.notes or not auto.dataset:
        yield from record.notes
        return
    members, weights = [trials[number] for number in record.selection.trials], record.selection.weights
    metric = members[0].metric
    if len(members) > 1:
        yield (
            f"The model concatenates the embeddings of {len(members)} networks, which together scored "
            f"{record.selection.score:.1f} {metric} on validation."
        )
    for member, weight in zip(members, weights, strict=True):
        candidate = auto.get_candidate(member.config)
        setting_count = len({compute_setting_key(trial) for trial in trials if candidate.contains_config(trial.config)})
        if changed_params := get_changed_params(auto, member):
            tuning = f"It was the best of {setting_count} settings, with {format_params(changed_params)}."
        elif setting_count > 1:
            tuning = f"Of {setting_count} settings, none was clearly better than the recipe's."
        else:
            tuning = "It has the recipe's settings: the time went into longer training."
        role = f", which has {weight / sum(weights):.0%} of the weight," if len(members) > 1 else ""
        yield (
            f"{format_network_name(member.config)}{role} scored {member.get_score(metric):.1f} {metric} on "
            f"validation after {member.progress.steps:,} steps, in trial {member.number}. {tuning}"
        )
    if record.config["test.mirror"]:
        yield "Each embedding is averaged with that of the horizontally flipped image."


def get_changed_params(auto: AutoRecord, trial: Trial) -> FlatConfig:
    """Return the tuned values in which `trial` differs from its candidate in `auto`."""
    space = auto.get_candidate(trial.config).space
    return {key: trial.config[key] for key in ("input.flip", *space.search) if trial.config[key] != space.base[key]}
