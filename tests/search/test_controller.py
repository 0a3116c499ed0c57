"""Configuration errors, infrastructure errors and time budgets, on one shared Ray."""

import math
import os
import time
from types import SimpleNamespace

import pytest

from reidsearch import api
from reidsearch.search import controller, session
from reidsearch.search.controller import MAX_CONSECUTIVE_FAILURES, MAX_PREVIEWS, TrialController
from reidsearch.study.directory import StudyDirectory
from reidsearch.utils.files import get_cache_directory
from tests.helpers import TINY, get_mlflow_runs, write_space, write_yaml
from tests.search.studies import (
    PLUGINS,
    SEQUENTIAL,
    load_trials,
    replace_tune,
    restore_tune,
    write_faulty_space,
    write_slow_space,
)


@pytest.fixture(scope="module", autouse=True)
def shared_ray(cache):
    with replace_tune():
        yield


@pytest.fixture
def options(tmp_path, people):
    return {"data": people, "out": tmp_path / "study", "launch": SEQUENTIAL}


@pytest.fixture
def clock(monkeypatch):
    """The monotonic clock of the controller and the session, which a test advances by setting `offset`."""
    clock = SimpleNamespace(offset=0, time=time.time, monotonic=lambda: time.monotonic() + clock.offset)
    monkeypatch.setattr(controller, "time", clock)
    monkeypatch.setattr(session, "time", clock)
    return clock


def inject_fault(directory, fault, count):
    """Return the config values with which the next `count` attempts raise `fault`."""
    (directory / "marker").write_text("x" * count)
    return {"loss.faulty.fault": fault, "loss.faulty.marker": str(directory / "marker")}


def add_controller_hook(monkeypatch, method_name, hook):
    """Call `hook` with the method's arguments after each call of a TrialController method."""
    method = getattr(TrialController, method_name)

    def call_with_hook(self, *arguments):
        result = method(self, *arguments)
        hook(*arguments)
        return result

    monkeypatch.setattr(TrialController, method_name, call_with_hook)


def list_states(study, stage="trials"):
    return [trial.state for trial in load_trials(study, stage)]


@pytest.fixture(scope="module")
def faulty_study(tmp_path_factory, people):
    """A search on Tune's workers, whose trials 1 to 3 diverge, run out of memory and raise an exception."""
    root = tmp_path_factory.mktemp("faulty")
    search = {"loss.faulty.fault": ["none", "nan", "memory", "error", "harmless"]}
    space = write_faulty_space(root, search, {"train.steps": 40}, sampler="grid")
    with restore_tune():
        return api.search(space, data=people, out=root / "study", launch=SEQUENTIAL)


def test_configuration_error_stops_only_its_trial(faulty_study):
    assert list_states(faulty_study) == ["complete", "diverged", "diverged", "failed", "complete"]


def test_diverged_trial_stops_at_once_without_a_score(faulty_study):
    trial = load_trials(faulty_study)[1]
    assert trial.progress.steps == 1
    assert trial.get_value("mAP") is None


def test_configuration_error_is_recorded_as_the_cause(faulty_study):
    trials = load_trials(faulty_study)
    assert "out of memory" in trials[2].cause
    assert trials[3].cause == "ValueError: planted"


def test_mlflow_distinguishes_diverged_and_failed_trials(faulty_study):
    runs = get_mlflow_runs(faulty_study)[2]
    assert [run.data.tags["state"] for run in runs] == list_states(faulty_study)
    assert all(math.isnan(runs[index].data.metrics[name]) for index in (1, 3) for name in ("mAP", "validation.mAP"))


def test_consecutive_failures_stop_the_search(tmp_path, options):
    space = write_faulty_space(tmp_path, set={"loss.faulty.fault": "error"})
    with restore_tune(), pytest.raises(api.UserError, match="Trial 0: ValueError: planted"):
        api.search(space, trials=50, **options)
    assert list_states(options["out"]) == ["failed"] * MAX_CONSECUTIVE_FAILURES
    with pytest.raises(api.UserError, match="nothing to export"):
        api.export(options["out"])


@pytest.mark.parametrize("fault", ["oserror", "gpu_memory"])
def test_trial_that_exhausts_its_retries_completes_on_resume(fault, tmp_path, options):
    space = write_faulty_space(tmp_path, set=inject_fault(tmp_path, fault, 4))
    with pytest.raises(api.UserError, match="Run the same command to retry"):
        api.search(space, trials=1, **options)
    assert list_states(options["out"]) == ["running"]
    assert list_states(api.search(space, trials=1, **options)) == ["complete"]


def test_postponed_trial_blocks_no_others_and_fails_once_outside_the_space(tmp_path, options):
    marker = inject_fault(tmp_path, "oserror", 9)["loss.faulty.marker"]
    options["set"] = {"loss.faulty.marker": marker, "sampler": "grid"}
    with pytest.raises(api.UserError, match="trial 1: OSError"):
        api.search(write_faulty_space(tmp_path, {"loss.faulty.fault": ["oserror", "harmless"]}), **options)
    study = api.search(write_faulty_space(tmp_path, {"loss.faulty.fault": ["harmless"]}), **options)
    assert list_states(study) == ["complete", "failed", "complete"]


def test_out_of_memory_is_not_a_score_in_a_confirmation(tmp_path, options):
    study = api.search(write_faulty_space(tmp_path, set=inject_fault(tmp_path, "gpu_memory", 0)), trials=2, **options)
    inject_fault(tmp_path, "gpu_memory", 1)
    api.confirm(study, top=1, seeds=2, launch=SEQUENTIAL)
    assert set(list_states(study, "confirm")) == {"complete"}


def test_out_of_memory_is_not_a_score_in_a_sweep(tmp_path, options):
    values = TINY | {"loss.terms": "normsoftmax+faulty"} | inject_fault(tmp_path, "gpu_memory", 3)
    path = write_yaml(tmp_path / "sweep.yaml", recipe="ratio-cpu", plugins=PLUGINS, set=values, variants={"a": {}})
    with pytest.raises(api.UserError, match="out of memory"):
        api.sweep(path, seeds=1, **options)
    runs = load_trials(api.sweep(path, seeds=1, **options))
    assert [(run.state, run.split) for run in runs] == [("complete", "validation")]


def test_cache_truncated_between_trials_is_rebuilt(tmp_path, options, monkeypatch):
    def truncate_cache(*arguments):
        for pattern in ("images/*-40x24-*.npy", "untrained/*.json"):
            for file in get_cache_directory().glob(pattern):
                os.truncate(file, 20)

    add_controller_hook(monkeypatch, "_finish_trial", truncate_cache)
    study = api.search(write_space(tmp_path, set={"input.size": [40, 24]}), trials=3, **options)
    assert list_states(study) == ["complete"] * 3


def test_only_a_resumed_trial_is_parsed_from_flat_values(tmp_path, options, monkeypatch):
    space = write_faulty_space(tmp_path, set=inject_fault(tmp_path, "oserror", 3))
    with pytest.raises(api.UserError, match="trial 0: OSError"):
        api.search(space, trials=1, **options)
    build_config, parsed_values = controller.build_config, []
    monkeypatch.setattr(controller, "build_config", lambda values: parsed_values.append(values) or build_config(values))
    resumed_trial, _ = load_trials(api.search(space, trials=2, **options))
    assert parsed_values == [resumed_trial.config]


def test_hard_deadline_stops_a_running_trial_and_keeps_its_checkpoint(tmp_path, options, clock, monkeypatch):
    add_controller_hook(monkeypatch, "receive_update", lambda *arguments: setattr(clock, "offset", 1.05 * 3600))
    with pytest.raises(api.UserError, match=r"No trial could finish in --time 1h.*saved at step.*a larger --time"):
        api.search(write_slow_space(tmp_path, 2000), time="1h", **options)
    assert list_states(options["out"]) == ["running"]
    assert (options["out"] / "checkpoints" / "trials-0").exists()


def test_no_trial_starts_after_the_time_budget(tmp_path, options, clock, monkeypatch):
    trial_count = MAX_PREVIEWS + 3

    def advance_clock(trial, *outcome):
        clock.offset = 3600 if trial.number == trial_count - 1 else 0

    add_controller_hook(monkeypatch, "_finish_trial", advance_clock)
    space = write_space(tmp_path, pruner="none")
    study = api.search(space, time="1h", **options)
    assert list_states(study) == ["complete"] * trial_count
    assert MAX_PREVIEWS <= len(list(study.glob("trials/*.npz"))) <= MAX_PREVIEWS + 1
    elapsed_seconds = StudyDirectory(study).load_metadata().seconds
    assert elapsed_seconds > 3600
    monkeypatch.undo()
    assert len(load_trials(api.search(space, time=f"{elapsed_seconds + 0.01:.2f}s", **options))) == trial_count
