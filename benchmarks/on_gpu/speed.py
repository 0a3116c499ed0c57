"""Throughput in images per second, including loading and augmentation, against a conventional loop in the same run."""

import itertools
import multiprocessing
from collections.abc import Callable
from dataclasses import replace
from threading import Barrier

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.harness import BenchmarkRunner, measure_seconds, summarize_values
from benchmarks.on_gpu import conventional
from reidsearch.config.keys import FlatConfig
from reidsearch.data.dataset import TRAINING_SPLITS
from reidsearch.evaluation.evaluator import Evaluator
from reidsearch.training.devices import get_default_device
from reidsearch.training.embedder import Embedder
from reidsearch.training.trainer import Trainer
from reidsearch.training.workload import WorkloadFactory

_REPEATS = 3
_workloads = WorkloadFactory()


def _create_trainer(runner: BenchmarkRunner, recipe: str, overrides: FlatConfig) -> Trainer:
    config = runner.make_config(recipe, overrides)
    return Trainer(config, _workloads.prepare_workload(config, "test"))


def _measure_matmul_flops(runner: BenchmarkRunner) -> float:
    matrix = torch.randn((runner.select_size(8192, 64),) * 2, device=get_default_device(), dtype=torch.bfloat16)
    return 20 * len(matrix) ** 3 / min(measure_seconds(lambda: [matrix @ matrix for _ in range(10)]) for _ in range(3))


def _compare_throughput(
    runner: BenchmarkRunner,
    recipe: str,
    overrides: FlatConfig,
    make_extractor: Callable[[Trainer], Callable],
    steps: int,
) -> None:
    steps, is_cuda = runner.select_size(steps, 2), get_default_device().type == "cuda"
    trainer = _create_trainer(runner, recipe, overrides | {"runtime.compile": False})
    image_count = steps * trainer.batch_size
    paths = _workloads.get_dataset(trainer.config.data).select_rows(*TRAINING_SPLITS)["path"].to_pylist()
    loop = conventional.iter_training_steps(trainer, paths, make_extractor(trainer), steps * (_REPEATS + 1))
    throughputs = [
        image_count / measure_seconds(lambda: list(itertools.islice(loop, steps))) for _ in range(_REPEATS + 1)
    ]
    baseline = summarize_values(throughputs[1:])
    loop.close()
    runner.record_result(f"{recipe}, conventional loop", images_per_second=baseline, peak_gb=is_cuda and _pop_peak_gb())
    with FlopCounterMode(display=False) as counter:
        trainer.graph = None
        trainer.train(1)
    flops_per_image, matmul_flops = counter.get_total_flops() / trainer.batch_size, _measure_matmul_flops(runner)
    for compiled in (False,) if runner.rehearse else (False, True):
        trainer = _create_trainer(runner, recipe, overrides | {"runtime.compile": compiled})
        if is_cuda:
            torch.cuda.reset_peak_memory_stats()
        warmup_seconds = measure_seconds(lambda trainer=trainer: trainer.train(4))
        throughput = summarize_values(
            image_count / measure_seconds(lambda trainer=trainer: trainer.train(steps)) for _ in range(_REPEATS)
        )
        runner.record_result(
            f"{recipe}, {'compiled' if compiled else 'graph only'}",
            images_per_second=throughput,
            times_conventional=throughput["median"] / baseline["median"],
            start_seconds=warmup_seconds,
            matrix_tflops=matmul_flops / 1e12,
            share_of_matrix_rate=throughput["median"] * flops_per_image / matmul_flops,
            peak_gb=is_cuda and _pop_peak_gb(),
        )


def _pop_peak_gb() -> float:
    peak = torch.cuda.max_memory_allocated() / 1e9
    torch.cuda.reset_peak_memory_stats()
    return peak


def profile_step(runner: BenchmarkRunner) -> None:
    """Record the most expensive kernels of a compiled ResNet-50 step, in milliseconds per step."""
    trainer, steps = _create_trainer(runner, "bot", {"runtime.compile": not runner.rehearse}), runner.select_size(20, 1)
    trainer.graph = None
    trainer.train(4)
    with torch.profiler.profile() as profiler:
        measure_seconds(lambda: trainer.train(steps))
    is_cuda = trainer.device.type == "cuda"
    events = [event for event in profiler.key_averages() if event.device_type.name.lower() == trainer.device.type]
    times = {
        event.key[:100]: (event.self_device_time_total if is_cuda else event.self_cpu_time_total) / steps / 1e3
        for event in events
    }
    runner.record_result(
        "profile", total=sum(times.values()), kernels=dict(sorted(times.items(), key=lambda item: -item[1])[:25])
    )


def measure_resnet(runner: BenchmarkRunner) -> None:
    _compare_throughput(runner, "bot", {}, conventional.make_cnn_extractor, 60)


def measure_tvtr(runner: BenchmarkRunner) -> None:
    _compare_throughput(runner, "tvtr", {"model.pretrained": False}, conventional.make_naive_tvtr_extractor, 20)


def measure_evaluation(runner: BenchmarkRunner) -> None:
    """Time evaluation and re-ranking. The first run includes copying images to the GPU and kernel autotuning."""
    trainer = _create_trainer(runner, "bot", {"runtime.compile": False, "rerank.enabled": True, "train.steps": 200})
    trainer.train(trainer.config.train.steps)
    config, splits = trainer.config, _workloads.prepare_workload(trainer.config, "test").splits
    evaluators: list[Evaluator] = []

    def evaluate_network() -> None:
        evaluators.append(
            Evaluator(Embedder(trainer.network, config).embed_images(splits.scored), splits.draws, splits.protocol)
        )
        evaluators[-1].compute_scores()

    plain_seconds = [measure_seconds(evaluate_network) for _ in range(_REPEATS + 1)]
    rerank_seconds = [
        measure_seconds(lambda evaluator=evaluator: evaluator.compute_reranked_scores(config.rerank))
        for evaluator in evaluators
    ]
    runner.record_result(
        f"evaluation of {splits.name}", first_seconds=plain_seconds[0], seconds=summarize_values(plain_seconds[1:])
    )
    runner.record_result(
        f"re-ranking of {splits.name}", first_seconds=rerank_seconds[0], seconds=summarize_values(rerank_seconds[1:])
    )


def _measure_shared_throughput(
    runner: BenchmarkRunner, worker_index: int, barrier: Barrier, worker_counts: tuple[int, ...]
) -> list[float]:
    throughputs = []
    for recipe, steps in (("bot", runner.select_size(100, 2)), ("ratio-cpu", runner.select_size(300, 2))):
        trainer = _create_trainer(
            runner, recipe, {"runtime.compile": False, "runtime.threads": 1, "model.pretrained": False}
        )
        trainer.train(4)
        for worker_count in worker_counts:
            barrier.wait(300)
            elapsed_seconds = measure_seconds(lambda: worker_index < worker_count and trainer.train(steps))  # noqa: B023
            throughputs.append(
                worker_count * steps * trainer.batch_size / elapsed_seconds
                if worker_index < worker_count
                else float("inf")
            )
    return throughputs


def measure_gpu_sharing(runner: BenchmarkRunner) -> None:
    """Record the total throughput of 1, 2 and 4 trials on one GPU, based on the slowest trial."""
    worker_counts = (1,) if runner.rehearse else (1, 2, 4)
    with multiprocessing.get_context("spawn").Manager() as manager:
        barrier = manager.Barrier(worker_counts[-1])
        throughputs = replace(runner, jobs=worker_counts[-1]).map_jobs(
            _measure_shared_throughput,
            [(worker_index, barrier, worker_counts) for worker_index in range(worker_counts[-1])],
        )
    settings = itertools.product(("bot", "ratio-cpu"), worker_counts)
    for (recipe, worker_count), worker_throughputs in zip(settings, zip(*throughputs, strict=True), strict=True):
        runner.record_result(f"{recipe}, {worker_count} on the card", images_per_second=min(worker_throughputs))
