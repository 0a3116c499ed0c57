"""Complete searches: the end times of their trials, and the overhead per trial."""

import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from reidsearch.cache.entries import get_or_build_entry
from reidsearch.config.space import load_space
from reidsearch.data.readers.demo import generate_dataset
from reidsearch.study.directory import StudyDirectory

SPACE = Path(__file__).parents[1] / "space.yaml"
TORCHREID_OVERRIDES = {"train.sampling": "images", "train.imprint": False}
"""torchreid's sampler draws identities in proportion to their images, and its class weights start at random."""
_MINIMAL_TRIAL = {"train.steps": 1, "train.identities": 2, "train.images": 2, "input.size": [32, 16], "evaluations": 1}
_MINIMAL_TRIAL["train.imprint"] = False
_THEIR_LOG = "ends.jsonl"


class TrialEnd(NamedTuple):
    """The end time and last validation score of a completed or pruned trial."""

    at: float
    number: int
    steps: int
    mAP: float


def read_our_trial_ends(output_directory: Path) -> list[TrialEnd]:
    """Return the trials that have ended so far. The search may still be running."""
    directory = StudyDirectory(output_directory)
    trials = [
        trial
        for trial in (directory.load_trials() if directory.exists else [])
        if trial.state in ("complete", "pruned")
    ]
    return sorted(
        TrialEnd(trial.finished, trial.number, trial.progress.steps, trial.get_score("mAP")) for trial in trials
    )


def read_their_trial_ends(output_directory: Path) -> list[TrialEnd]:
    complete_lines = (
        (output_directory / _THEIR_LOG).read_text().split("\n")[:-1] if (output_directory / _THEIR_LOG).exists() else []
    )
    return sorted(TrialEnd(**json.loads(line)) for line in complete_lines)


def run_search_theirs(
    data: Path, overrides: dict[str, Any], trials: int, output_directory: Path, parallel: int = 2, reuse: bool = True
) -> dict[str, Any]:
    from benchmarks.baselines import textbook

    output_directory.mkdir(exist_ok=True)
    textbook.run_search(load_space(SPACE, overrides, data)[0], trials, output_directory / _THEIR_LOG, reuse, parallel)
    return {}


def _get_small_dataset() -> Path:
    return get_or_build_entry(
        "a-few-people",
        lambda directory: generate_dataset(
            directory, train_identities=10, test_identities=2, cameras_per_identity=2, images_per_camera=2
        ),
    )


def _compute_seconds_per_trial(ends: list[TrialEnd]) -> dict[str, Any]:
    """Return the mean interval between trial ends, which includes one step and the scoring of 8 images."""
    return {"seconds": (ends[-1].at - ends[1].at) / (len(ends) - 2)}


def measure_overhead_ours(reuse: bool) -> dict[str, Any]:
    from reidsearch import api

    with tempfile.TemporaryDirectory() as output_directory:
        api.search(
            SPACE,
            data=_get_small_dataset(),
            out=output_directory,
            trials=20,
            set=_MINIMAL_TRIAL,
            launch=api.Launch(parallel=1, gpus=0),
        )
        return _compute_seconds_per_trial(read_our_trial_ends(Path(output_directory)))


def measure_overhead_theirs(reuse: bool) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as output_directory:
        run_search_theirs(_get_small_dataset(), _MINIMAL_TRIAL, 20 if reuse else 4, Path(output_directory), 1, reuse)
        return _compute_seconds_per_trial(read_their_trial_ends(Path(output_directory)))
