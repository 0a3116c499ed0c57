"""The workers that `auto`'s refit gets on a mock cluster. tests/cluster runs such a refit."""

from unittest.mock import MagicMock

import pytest

from reidsearch import api
from reidsearch.automl import refit_workers
from reidsearch.config.keys import get_effective_values
from reidsearch.config.recipes import load_config
from reidsearch.execution import capacity
from reidsearch.records import Progress, Throughput, Trial
from reidsearch.training.error_classification import TrialError, WorkerError


@pytest.fixture
def choose_workers(monkeypatch):
    """Return a function that returns the workers and CPUs of each of two runs, whose steps take 1 s on one worker."""

    def choose_resources(node_count, group_seconds, seconds=600, trial_seconds=1, **launch):
        def measure_steps(*args):
            if isinstance(group_seconds, Exception):
                raise group_seconds
            return [(1, group_seconds)] * 2

        monkeypatch.setattr(capacity, "_list_node_resources", lambda: [{"CPU": 4, "memory": 1e11}] * node_count)
        monkeypatch.setattr(capacity, "get_memory_limit", lambda: 1e11)
        monkeypatch.setattr(refit_workers, "measure_parallel_steps", measure_steps)
        session = MagicMock(cluster=(capacity.Capacity(api.Launch(**launch), is_local=True), MagicMock()))
        session.metadata.space.relocate_paths = dict
        progress = Progress(throughput=Throughput(seconds_per_step=trial_seconds, seconds_per_image=0))
        config = get_effective_values(load_config("mobilenet-cpu", {}))
        member = Trial(number=0, params={}, config=config, split="validation", progress=progress)
        chosen = refit_workers.choose_refit_capacity(session, [member] * 2, [1, 0.5], seconds)
        return chosen.worker_count, chosen.launch.cpus

    return choose_resources


@pytest.mark.parametrize(("node_count", "expected"), [(1, (1, 2)), (3, (1, 4)), (6, (3, 4)), (64, (8, 4))])
def test_runs_share_the_nodes_up_to_two_identities_a_worker(choose_workers, node_count, expected):
    assert choose_workers(node_count, 0.5) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"group_seconds": 0.9},
        {"group_seconds": WorkerError(TrialError("machine", "NCCL failed"))},
        {"group_seconds": 0.5, "trial_seconds": 0.5},
        {"group_seconds": 0.5, "seconds": 30},
    ],
)
def test_run_keeps_one_worker_unless_several_are_measured_to_be_faster(choose_workers, options):
    assert choose_workers(8, **options) == (1, 4)


def test_limits_that_the_user_set_are_kept(choose_workers):
    assert choose_workers(8, 0.1, workers=2)[0] == 2
    assert choose_workers(8, 0.1, parallel=2)[0] == 1
