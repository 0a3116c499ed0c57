"""Choosing `auto`'s candidates from the data, the hardware and the time budget."""

import math
from collections.abc import Iterator
from functools import partial

from reidsearch.automl import portfolio
from reidsearch.config.keys import FlatConfig, drop_prefixes
from reidsearch.config.schema import DataConfig
from reidsearch.config.space import Choice, Range, SearchSpace
from reidsearch.data.prepared_splits import check_compatibility, plan_splits
from reidsearch.data.statistics import DatasetStatistics, compute_statistics
from reidsearch.errors import UserError
from reidsearch.execution.capacity import Capacity
from reidsearch.execution.profiling import run_on_worker
from reidsearch.inference.latency import measure_deployed_latency
from reidsearch.models.weights import WeightsUnavailableError
from reidsearch.search.metric_selection import fit_metric_to_data
from reidsearch.search.session import Session
from reidsearch.study.automl_description import describe_skipped_candidate
from reidsearch.study.automl_record import MAX_LATENCY_KEY, AutoRecord, Candidate, DatasetSummary, SkippedCandidate
from reidsearch.training.workload import WorkloadFactory

_MAX_CANDIDATES = 2
"""For each plan."""
_MIN_AREA_GROWTH = 1.5
"""A longer time budget adds a backbone again only if its input would grow by this factor."""
_MIN_LATENCY_AREA, _LATENCY_MARGIN = 12, 0.8
"""A candidate that is too slow shrinks in proportion, with this margin, to at least this many patches."""


def check_data(workloads: WorkloadFactory, data: DataConfig, overrides: FlatConfig, seconds: float) -> None:
    """Raise UserError for data that `auto` cannot train or score on. It needs no cluster, and decodes no image."""
    dataset = workloads.get_dataset(data)
    splits, statistics = plan_splits(dataset, data, "test"), compute_statistics(dataset)
    errors = []
    for on_gpu in (False, True):  # which one applies is known only once Ray runs
        try:
            plan_splits(dataset, _with_validation_fraction(data, statistics, overrides, seconds, on_gpu), "validation")
        except UserError as error:
            errors.append(error)
    if len(errors) == 2:
        raise errors[0]
    area = portfolio.choose_input_area(statistics, seconds, False)
    for family in portfolio.CPU_FAMILIES:
        try:
            fixed_values = next(_iter_fixed_values(data, overrides))
            space = portfolio.fit_family_to_data(family, statistics, splits.class_count, area, fixed_values)
            config = space.build_config({"train.identities": None})
        except UserError:  # `plan_candidates` reports the recipes that conflict with --set
            continue
        check_compatibility(config, splits)


def _with_validation_fraction(
    data: DataConfig, statistics: DatasetStatistics, overrides: FlatConfig, seconds: float, on_gpu: bool
) -> DataConfig:
    if statistics.has_validation_split or "data.validation" in overrides:
        return data
    return data.model_copy(update={"validation": portfolio.choose_validation_fraction(statistics, seconds, on_gpu)})


def _iter_fixed_values(data: DataConfig, overrides: FlatConfig) -> Iterator[FlatConfig]:
    """Yield the user's settings: once, or for each network of an ensemble that is fine-tuned."""
    values = drop_prefixes(overrides, MAX_LATENCY_KEY, "ensemble.") | {"data.path": data.path}
    yield values
    for member in overrides.get("ensemble.members", ()):
        yield values | {key: value for key, value in member.items() if key.startswith("model.")}


def plan_candidates(session: Session, auto: AutoRecord, data: DataConfig, capacity: Capacity, seconds: float) -> None:
    """Add to `auto` the candidates that it lacks for a time budget of `seconds`. Raise UserError if none is usable."""
    dataset, workloads = session.workloads.get_dataset(data), session.workloads
    statistics, auto.on_gpu, auto.skipped = compute_statistics(dataset), bool(capacity.request["GPU"]), []
    data = _with_validation_fraction(data, statistics, auto.overrides, seconds, auto.on_gpu)
    if session.metadata.space:  # a resumed study keeps its splits
        data = session.metadata.space.build_config({}).data
    data_values = {f"data.{name}": value for name, value in data.model_dump(exclude={"hold_out_validation"}).items()}
    splits = plan_splits(dataset, data, "validation")
    pseudo_label_values = portfolio.choose_pseudo_label_settings(statistics, dataset.labels)
    auto.dataset = DatasetSummary(
        labels=dataset.labels,
        validation_identities=len(set(splits.scored.identity)),
        **{name: getattr(statistics, name) for name in ("images", "identities", "height", "width")},
    )
    core_seconds = math.inf if auto.on_gpu else seconds * capacity.launch.cpus
    area = portfolio.choose_input_area(statistics, core_seconds, auto.on_gpu)
    families = (*portfolio.GPU_FAMILIES, *portfolio.CPU_FAMILIES) if auto.on_gpu else portfolio.CPU_FAMILIES

    def create_space(family: portfolio.BackboneFamily, fixed_values: FlatConfig, input_area: float) -> SearchSpace:
        space = portfolio.fit_family_to_data(family, statistics, splits.class_count, input_area, fixed_values)
        space = fit_metric_to_data(space, dataset)
        space.base.update(data_values | drop_prefixes(pseudo_label_values, *fixed_values))
        workloads.check_network(space.build_config({}))
        return space

    planned: dict[tuple[object, ...], tuple[portfolio.BackboneFamily, partial[SearchSpace]]] = {}
    errors = []
    for fixed_values in _iter_fixed_values(data, auto.overrides):
        for family in families:
            if len(planned) >= _MAX_CANDIDATES:
                break
            try:
                network = _get_network_key(create_space(family, fixed_values, area).base)
                planned.setdefault(network, (family, partial(create_space, family, fixed_values)))
            except UserError as error:
                errors.append(error)
                reason = "download" if isinstance(error, WeightsUnavailableError) else "overrides"
                auto.skipped.append(SkippedCandidate(name=f"recipe {family.space}", reason=reason))  # type: ignore[arg-type]
    if not planned:
        raise errors[-1]
    affordable = [
        family for family, _ in planned.values() if family.is_affordable(core_seconds, statistics, dataset.labels)
    ]
    for family, create_sized_space in planned.values():
        candidate = Candidate(space=create_sized_space(area))
        if affordable and family not in affordable:
            auto.skipped.append(SkippedCandidate(name=candidate.name, reason="time"))
        elif _is_new(candidate, auto):
            if max_latency := auto.overrides.get(MAX_LATENCY_KEY):
                candidate = _shrink_to_latency(session, create_sized_space, area, max_latency)
            if max_latency and (candidate.latency or 0) > max_latency:
                auto.skipped.append(SkippedCandidate(name=candidate.name, reason="latency", latency=candidate.latency))
            elif _is_new(candidate, auto):
                auto.candidates.append(candidate)
    if not auto.candidates:
        advice = f"No model meets --max-latency {auto.overrides[MAX_LATENCY_KEY]:g}. Raise it, or raise --cpus."
        raise UserError("\n  ".join([advice, *map(describe_skipped_candidate, auto.skipped)]))


def _get_network_key(config: FlatConfig) -> tuple[object, ...]:
    return config["model.backbone"], config.get("model.weights_member"), config["train.schedule"]


def _is_new(candidate: Candidate, auto: AutoRecord) -> bool:
    """Return whether `auto` lacks the network of `candidate`, or has it only with much smaller inputs."""
    base = candidate.space.base
    return all(
        math.prod(base["input.size"]) >= _MIN_AREA_GROWTH * math.prod(other.space.base["input.size"])
        for other in auto.candidates
        if _get_network_key(other.space.base) == _get_network_key(base)
    )


def _shrink_to_latency(
    session: Session, create_space: partial[SearchSpace], area: float, max_latency: float
) -> Candidate:
    """Return a candidate of at most `area` patches within `max_latency`, or else the smallest that was measured."""
    (capacity, _), candidate = session.cluster, None
    while area >= _MIN_LATENCY_AREA:
        space = create_space(area)
        if candidate and space.base["input.size"] == candidate.space.base["input.size"]:  # the user has fixed it
            break
        config = space.build_config({"runtime.threads": space.base["runtime.threads"] or capacity.launch.cpus})
        workload = session.cluster[1].stage_workload(config, "validation", for_timing=True)
        latency = run_on_worker(measure_deployed_latency, config, workload, capacity.request)
        candidate = Candidate(space=space, latency=latency)
        if latency <= max_latency:
            break
        area *= _LATENCY_MARGIN * max_latency / latency
    assert candidate
    return candidate


def build_combined_space(auto: AutoRecord) -> SearchSpace:
    """Return a space that contains the trials of every candidate of `auto`."""
    spaces = [candidate.space for candidate in auto.candidates]
    search: dict[str, Range | Choice] = {}
    for key in ("model.backbone", "input.size", "input.flip"):
        values = [space.base[key] for space in spaces] + ([0.0] if key == "input.flip" else [])
        search[key] = Choice(values=[value for index, value in enumerate(values) if value not in values[:index]])
    search["train.steps"] = Range(low=1, high=10**9, log=True, integer=True)
    for key in dict.fromkeys(key for space in spaces for key in space.search):
        ranges = [item for space in spaces if isinstance(item := space.search.get(key), Range)]
        bounds = [bound for item in ranges for bound in (item.low, item.high)] + [space.base[key] for space in spaces]
        search[key] = Range(low=min(bounds), high=max(bounds), log=all(item.log for item in ranges) and min(bounds) > 0)
    strategy = spaces[0].strategy.model_copy(update={"evaluations": 1, "pruner": "none"})
    return SearchSpace(base=spaces[0].base, search=search, strategy=strategy)
