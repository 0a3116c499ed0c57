"""Measuring a config on a worker, before it runs: its throughput, its latency, or its speed-up on several workers."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

import ray

from reidsearch.config.schema import Config
from reidsearch.errors import UserError
from reidsearch.execution.capacity import Capacity
from reidsearch.execution.connection import restore_home
from reidsearch.execution.devices import get_trial_device
from reidsearch.execution.staging import fetch_workload
from reidsearch.execution.worker_group import WorkerGroup, fetch_workload_on_all_ranks
from reidsearch.records import Throughput
from reidsearch.training.distributed import create_trainer
from reidsearch.training.embedder import Embedder
from reidsearch.training.error_classification import TrialError, WorkerError, classify_error
from reidsearch.training.trainer import Trainer
from reidsearch.utils.console import format_duration

_WARMUP_STEPS = {"cpu": 1, "cuda": 4}
_SAMPLE_COUNT = 3
_MIN_SAMPLE_SECONDS = 0.1
_MAX_EMBEDDING_BATCH_SIZE = {"cpu": 32, "cuda": 512}

T = TypeVar("T")


def run_on_worker(
    measure: Callable[[Trainer], T], config: Config, workload_ref: ray.ObjectRef, request: dict[str, float]
) -> T:
    """Return `measure` of a trainer of `config` with a negligible learning rate, on a worker with `request`.

    `workload_ref` is from `WorkloadStager.stage_workload`. Raise UserError if it fails.
    """
    task = ray.remote(num_cpus=request["CPU"], num_gpus=request["GPU"])(_measure_trainer)
    try:
        return ray.get(task.remote(measure, config, [workload_ref]))  # Ray does not resolve a nested reference
    except ray.exceptions.RayError as error:
        raise UserError(f"The first steps failed: {classify_error(getattr(error, 'cause', error)).cause}") from None


def _measure_trainer(measure: Callable[[Trainer], T], config: Config, workload_refs: list[ray.ObjectRef]) -> T:
    restore_home()
    return measure(Trainer(_to_timing_config(config), fetch_workload(*workload_refs), get_trial_device()))


def _to_timing_config(config: Config) -> Config:
    return config.model_copy(update={"train": config.train.model_copy(update={"imprint": False, "lr": 1e-9})})


def measure_parallel_steps(
    runs: list[tuple[Config, ray.ObjectRef]], capacity: Capacity, timeout_seconds: float
) -> list[tuple[float, float]]:
    """Return the seconds per step on one worker, and on a group with `capacity`, of each config and workload in `runs`.

    Raise WorkerError if the group fails, or has not finished in `timeout_seconds`.
    """

    def check_timeout(waited_seconds: float) -> None:
        if waited_seconds > timeout_seconds:
            raise WorkerError(TrialError("machine", f"timing them took over {format_duration(timeout_seconds)}"))

    with closing(WorkerGroup(capacity.worker_count, capacity.request)) as group:
        return group.call(_measure_on_rank_zero, runs, on_wait=check_timeout)


def _measure_on_rank_zero(runs: list[tuple[Config, ray.ObjectRef]]) -> list[tuple[float, float]]:
    results, device = [], get_trial_device()
    for config, workload_ref in runs:
        arguments = _to_timing_config(config).with_runtime(compile=False), fetch_workload_on_all_ranks(workload_ref)
        single_seconds = _measure_step_seconds(Trainer(*arguments, device))
        results.append((single_seconds, _measure_step_seconds(create_trainer(*arguments, device))))
    return results


def measure_throughput(trainer: Trainer) -> Throughput:
    """Time a few steps of `trainer`, and a few batches of embeddings."""
    embedder = Embedder(trainer.network, trainer.config)
    embedder.mirror = False
    step_seconds = _measure_step_seconds(trainer)
    batch_size = min(embedder.batch_size, _MAX_EMBEDDING_BATCH_SIZE[trainer.device.type])
    batch = embedder.example.expand(batch_size, -1, -1, -1).contiguous()
    batch_seconds = _measure_median_seconds(lambda count: embedder.embed_batches([batch] * count)["embedding"].cpu())
    return Throughput(seconds_per_step=step_seconds, seconds_per_image=batch_seconds / batch_size)


def _measure_step_seconds(trainer: Trainer) -> float:
    trainer.train(_WARMUP_STEPS[trainer.device.type])
    return _measure_median_seconds(trainer.train)


def _measure_median_seconds(run_iterations: Callable[[int], object]) -> float:
    """Return the median seconds per iteration, doubling the iterations until a sample is long enough to time."""
    iteration_count = 1
    samples: list[float] = []
    while len(samples) < _SAMPLE_COUNT:
        start_time = time.monotonic()
        run_iterations(iteration_count)
        if (elapsed_seconds := time.monotonic() - start_time) < _MIN_SAMPLE_SECONDS:
            iteration_count *= 2
        else:
            samples.append(elapsed_seconds / iteration_count)
    return sorted(samples)[_SAMPLE_COUNT // 2]
