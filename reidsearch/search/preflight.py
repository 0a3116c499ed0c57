"""Validation before the first trial, and the dry run."""

import itertools
import math
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from reidsearch.config.keys import nest_config, parse_model
from reidsearch.config.launch import Launch
from reidsearch.config.schema import Config, DataConfig
from reidsearch.config.space import SearchSpace
from reidsearch.config.sweep import Sweep
from reidsearch.data.overview import save_split
from reidsearch.data.prepared_splits import Split, compute_fingerprint, plan_splits
from reidsearch.errors import UserError
from reidsearch.execution.capacity import Capacity
from reidsearch.execution.connection import connect_ray
from reidsearch.execution.profiling import measure_throughput, run_on_worker
from reidsearch.execution.staging import WorkloadStager
from reidsearch.models.backbone import Backbone
from reidsearch.search.session import get_checkpoint_location, with_stored_services
from reidsearch.search.store import open_database
from reidsearch.study.directory import StudyDirectory
from reidsearch.study.metadata import DataInfo, StudyMetadata
from reidsearch.training.devices import preserve_rng_and_threads
from reidsearch.training.workload import WorkloadFactory
from reidsearch.utils.console import format_duration, get_logger

logger = get_logger(__name__)


def validate_study(
    name: str | Path, configs: Iterable[Config], split: Split, workloads: WorkloadFactory, **fields: Any
) -> StudyMetadata:
    """Prepare the data and build the network of every config, so that errors surface before any trial runs.

    Parameters
    ----------
    name
        The name or path whose stem names the study.
    configs
        Configs that cover the study's datasets, plugins and networks.
    split
        The split on which trials are scored.
    workloads
        The factory that prepares the data and caches it for the trials.
    **fields
        Further fields of the metadata.

    Returns
    -------
    StudyMetadata
        New metadata, with the fingerprints of the data, plugins and weights.
    """
    data_infos: dict[object, DataInfo] = {}
    content_files: set[str] = set()
    for config in configs:
        dataset = workloads.get_dataset(config.data)
        if is_new_data := config.data not in data_infos:
            logger.info(dataset.describe_data())
        workload = workloads.prepare_workload(config, split)
        if is_new_data:
            paths = {info.path for info in data_infos.values() if info.name == dataset.name}
            conflicting_paths = paths - {config.data.path}
            data_infos[config.data] = DataInfo(
                path=config.data.path,
                name=f"{dataset.name} ({len(data_infos) + 1})" if conflicting_paths else dataset.name,
                protocol=workload.splits.protocol,
                real_people=dataset.real_people,
                fingerprint=compute_fingerprint(dataset, split),
            )
        content_files.update(workload.source_entries.values())
        if config.model.weights:
            content_files.add(str(workload.weights))
        workloads.check_network(config)
    files = {"the content of plugins and weights": sorted(Path(file).stem[:8] for file in content_files)}
    return StudyMetadata(
        id=uuid.uuid4().hex[:16], name=Path(name).stem, data=list(data_infos.values()), files=files, **fields
    )


def check_sweep_data(sweep: Sweep, seed_count: int, workloads: WorkloadFactory) -> None:
    """Raise UserError for the data of any run, including later folds and the validation runs of `best_of`."""
    required_splits: dict[tuple[DataConfig, Split], None] = {}
    for condition in sweep.conditions:
        splits: list[Split] = ["validation", sweep.split] if len(condition.options) > 1 else [sweep.split]
        for option, repeat, split in itertools.product(condition.options, range(seed_count), splits):
            data_values = {
                key: value for key, value in sweep.get_repeat_config(option, repeat).items() if key.startswith("data.")
            }
            required_splits[parse_model(DataConfig, nest_config(data_values)["data"], "data."), split] = None
    for data, split in required_splits:
        plan_splits(workloads.get_dataset(data), data, split)


def check_searched_keys_effective(
    space: SearchSpace, boundary_configs: list[Config], workloads: WorkloadFactory
) -> None:
    """Raise UserError if the data or the backbone makes a searched key of `space` ineffective.

    `boundary_configs` is the result of `space.build_boundary_configs`.
    """
    identity_count = workloads.prepare_workload(boundary_configs[0], "validation").splits.class_count
    max_identities = max(filter(None, (config.train.identities for config in boundary_configs)), default=identity_count)
    if "train.identities" in space.search and max_identities > identity_count:
        raise UserError(
            f"train.identities is searched up to {max_identities}, but the data has only {identity_count} "
            "training identities. Lower its range."
        )
    if "model.last_stride" in space.search:
        with preserve_rng_and_threads():
            backbones = (Backbone(config, None) for config in boundary_configs if config.model.is_timm_backbone)
            if not any(backbone.find_last_strided_layers() for backbone in backbones):
                raise UserError("model.last_stride would have no effect: it needs a backbone with strided stages.")


def save_splits(directory: StudyDirectory, config: Config, workloads: WorkloadFactory, name: str = "split.csv") -> None:
    """Write the split of the data of `config` to the file `name` in `directory`, if reidsearch made the split."""
    if (dataset := workloads.get_dataset(config.data)).split_made:
        save_split(dataset, config.data, directory.path / name)


def run_dry_run(
    directory: StudyDirectory,
    metadata: StudyMetadata,
    launch: Launch,
    workloads: WorkloadFactory,
    config: Config,
    trial_count: int | None,
) -> None:
    """Check the cluster, storage and database, time a few steps of `config` on a worker, and log an estimate.

    The estimate is for one trial, and also for `trial_count` trials if that is set. No study is created.
    """
    launch = with_stored_services(launch, metadata)
    if launch.database:
        open_database(directory, launch.database).engine.dispose()
    with connect_ray(launch.address) as is_local:
        capacity = Capacity(launch, is_local)
        stager = WorkloadStager(workloads, get_checkpoint_location(launch, directory, metadata), is_remote=not is_local)
        config = config.with_runtime(threads=launch.cpus, compile=False)
        evaluation_count = metadata.space.strategy.evaluations if metadata.space else 1
        split = metadata.sweep.split if metadata.sweep else "validation"
        throughput = run_on_worker(measure_throughput, config, stager.stage_workload(config, split), capacity.request)
        scored_count = len(workloads.prepare_workload(config, split).splits.scored)
        embedded_count = evaluation_count * scored_count * (1 + config.test.mirror)
        trial_seconds = throughput.seconds_per_step * config.train.steps + throughput.seconds_per_image * embedded_count
        slot_count = max(1, capacity.count_slots())
    logger.info(
        "The space, data, resources and storage are valid. "
        f"A trial takes about {format_duration(trial_seconds)}, with {slot_count} running at once."
    )
    if trial_count:
        duration = format_duration(trial_seconds * math.ceil(trial_count / slot_count))
        logger.info(f"{trial_count} trials take about {duration} without pruning or compilation.")
