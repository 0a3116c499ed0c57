"""Training throughput on one core, on N threads and on N workers. It needs N idle cores.

    python -m benchmarks.data_parallel [--recipe dinov2-cpu] [--cores 2] [--rounds 5]

The three take turns, so that other load affects them alike. Each figure is the median over the rounds.
"""

import argparse
import math
import statistics
import time

import torch

from reidsearch.config.launch import Launch
from reidsearch.config.recipes import load_config
from reidsearch.config.schema import Config
from reidsearch.execution.capacity import Capacity
from reidsearch.execution.connection import connect_ray
from reidsearch.execution.worker_group import WorkerGroup
from reidsearch.training.distributed import create_trainer
from reidsearch.training.trainer import Trainer
from reidsearch.training.workload import Workload, WorkloadFactory

_MIN_ROUND_SECONDS = 0.5


def measure_throughput(config: Config, workload: Workload, core_count: int, round_count: int) -> dict[str, float]:
    """Return the images a second of each arrangement, by its name. Call this on rank 0 of `core_count` workers."""
    cpu = torch.device("cpu")
    single, parallel = Trainer(config, workload, cpu), create_trainer(config, workload, cpu)
    arrangements = {
        "1 core": (single, 1),
        f"{core_count} threads": (single, core_count),
        f"{core_count} workers": (parallel, 1),
    }
    samples: dict[str, list[float]] = {name: [] for name in arrangements}
    step_count = 2  # of the warm-up round, in which DDP rebuilds its buckets
    for _ in range(1 + round_count):
        for name, (trainer, thread_count) in arrangements.items():
            torch.set_num_threads(thread_count)
            start_time = time.perf_counter()
            trainer.train(step_count)
            samples[name].append(step_count * trainer.batch_size / (time.perf_counter() - start_time))
        step_count = math.ceil(_MIN_ROUND_SECONDS * samples["1 core"][-1] / single.batch_size)
    return {name: statistics.median(values[1:]) for name, values in samples.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--recipe", default="dinov2-cpu")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    config = load_config(options.recipe, {"runtime.threads": 1, "train.imprint": False})
    workload = WorkloadFactory().prepare_timing_workload(config, "validation")
    with connect_ray(None) as is_local:
        group = WorkerGroup(options.cores, Capacity(Launch(workers=options.cores, gpus=0), is_local).request)
        throughput = group.call(measure_throughput, config, workload, options.cores, options.rounds)
        group.close()
    for name, images_per_second in throughput.items():
        print(f"{name:>10}: {images_per_second:7.1f} images/s, {images_per_second / throughput['1 core']:.2f}x")


if __name__ == "__main__":
    main()
