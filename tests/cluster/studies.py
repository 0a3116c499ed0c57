"""The searches that run on several hosts, and their expected results."""

import shutil
from contextlib import contextmanager
from pathlib import Path

from reidsearch.config.keys import build_config
from tests.cluster.network import HOME
from tests.helpers import run_to_completion, write_space
from tests.search.studies import load_trials


def write_throttled_space(directory):
    """Write a space whose trials last eight minutes inside `throttle_trials`, and seconds outside. Return its path."""
    shutil.copy(Path(__file__).with_name("throttle.py"), directory)
    overrides = {"loss.terms": "normsoftmax+ratio+throttle", "train.steps": 80}
    return write_space(directory, set=overrides, plugins={"throttle": "throttle.py:Throttle"}, pruner="none")


@contextmanager
def throttle_trials(hosts):
    markers = [host.get_path(f"{HOME}/throttle") for host in hosts]
    for marker in markers:
        marker.touch()
    try:
        yield
    finally:
        for marker in markers:
            marker.unlink()


def assert_trials_match_undisturbed_runs(study, trial_count, stage="trials"):
    """Assert that `stage` has exactly `trial_count` complete trials, each scored like a local, uninterrupted run."""
    trials = load_trials(study, stage)
    assert [(trial.number, trial.state) for trial in trials] == [(number, "complete") for number in range(trial_count)]
    for trial in trials:
        expected = run_to_completion(build_config(trial.config), trial.split).progress.final
        assert trial.progress.final.scores == expected.scores
