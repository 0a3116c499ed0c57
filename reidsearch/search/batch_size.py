"""Limiting P, the identities per batch that a constant batch size implies, to the number of training identities."""

from reidsearch.config.keys import build_config
from reidsearch.config.space import SearchSpace
from reidsearch.config.sweep import Condition, Option, Sweep
from reidsearch.data.prepared_splits import Split
from reidsearch.training.workload import WorkloadFactory
from reidsearch.utils.console import get_logger, warn_once

logger = get_logger(__name__)


def fit_space_to_data(space: SearchSpace, workloads: WorkloadFactory) -> SearchSpace:
    """Return `space` with the identity count in its reference batch, and log the resulting batch shapes."""
    if not space.reference_batch:
        return space
    recipe = build_config(space.base)
    reference = space.reference_batch.limit_identities(
        workloads.prepare_workload(recipe, "validation").splits.class_count
    )
    logger.info(reference.describe_shapes({recipe.train.images, *space.search["train.images"].samples}))
    return space.model_copy(update={"reference_batch": reference})


def fit_sweep_to_data(sweep: Sweep, workloads: WorkloadFactory) -> Sweep:
    """Return `sweep` with P and the steps derived again for each option that sets `train.images`."""
    conditions = [
        condition.model_copy(update={"options": _fit_options(condition, sweep.split, workloads)})
        for condition in sweep.conditions
    ]
    return sweep.model_copy(update={"conditions": conditions})


def _fit_options(condition: Condition, split: Split, workloads: WorkloadFactory) -> list[Option]:
    splits: list[Split] = ["validation", split] if len(condition.options) > 1 else [split]
    options = []
    for option in condition.options:
        if option.reference_batch:
            config = build_config(option.config)
            identity_count = min(workloads.prepare_workload(config, name).splits.class_count for name in splits)
            reference = option.reference_batch.limit_identities(identity_count)
            warn_once(reference.describe_shapes([config.train.images]))
            values = option.config | reference.compute_overrides(config.train.images)
            option = Option(params=option.params, config=values, reference_batch=reference)
        options.append(option)
    return options
