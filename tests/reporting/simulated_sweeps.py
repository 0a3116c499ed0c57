"""Finished sweeps whose scores are a known function of the config."""

from reidsearch.config.sweep import load_sweep
from reidsearch.records import Trial
from reidsearch.study.metadata import StudyMetadata
from tests.helpers import write_yaml
from tests.simulation import DATA, make_progress

CURVE = {"curves": {"loss.ratio.weight": [0.5, 1.0, 2.0]}}


def simulate_sweep(directory, compute_score, seeds=3, **file_keys):
    """Return a sweep's metadata and its trials, which alternate between the validation and the test split."""
    sweep, _ = load_sweep(write_yaml(directory / "sweep.yaml", recipe="ratio-cpu", **file_keys), None, [], False)
    options = [option for condition in sweep.conditions for option in condition.options]
    configs = [sweep.get_repeat_config(option, repeat) for option in options for repeat in range(seeds)]
    trials = []
    for config in configs:
        for split in ("validation", "test"):
            progress = make_progress(compute_score(config))
            trials.append(Trial(number=0, params={}, config=config, split=split, state="complete", progress=progress))
    return StudyMetadata(id="", name="", sweep=sweep, data=[DATA], seeds=seeds), trials
