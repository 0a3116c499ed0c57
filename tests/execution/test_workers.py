"""`--workers` on Ray Train. tests/training/test_distributed.py compares the workers' arithmetic with one process's."""

import sys
from pathlib import Path

import pytest

from reidsearch import api
from reidsearch.execution import capacity
from reidsearch.execution.connection import connect_ray
from reidsearch.utils.resources import get_cpu_limit
from tests.helpers import TINY, write_space
from tests.search.studies import load_trials

PLUGINS = {"lost": f"{Path(__file__).with_name('lost_follower.py')}:LostFollower"}


@pytest.mark.slow
@pytest.mark.skipif(get_cpu_limit() < 2, reason="needs two cores")
def test_export_reproduces_a_trial_on_two_workers_although_one_is_lost(people, tmp_path, capsys):
    marker = tmp_path / "marker"
    values = {"loss.terms": "normsoftmax+triplet+lost", "loss.lost.marker": str(marker)}
    space = write_space(
        tmp_path, {"loss.lost.factor": ["1", "nan", "2"]}, values, plugins=PLUGINS, sampler="grid", pruner="none"
    )
    with connect_ray(None):
        study = api.search(space, data=people, out=tmp_path / "study", launch=api.Launch(workers=2))
        trials = load_trials(study)
        assert [trial.state for trial in trials] == ["complete", "diverged", "complete"]
        assert {trial.config["runtime.workers"] for trial in trials} == {2}
        assert trials[0].progress.curves == trials[2].progress.curves
        marker.touch()
        launch = api.Launch(checkpoint_every="0s")
        metrics = api.train(study / "best.yaml", out=tmp_path / "model", split="validation", launch=launch)
    output = capsys.readouterr().err
    assert "a worker was lost" in output
    assert "Resuming at step" in output
    assert metrics["device"] == trials[0].progress.device == "CPU, 1 thread(s), 2 workers"
    assert metrics["mAP"] == trials[0].get_value("mAP")


def test_config_of_two_workers_trains_in_process_without_ray(people, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    options = {"data": people, "out": tmp_path, "set": TINY | {"runtime.workers": 2}}
    with pytest.raises(api.UserError, match=r"need Ray\. Install it, or use --workers 1"):
        api.train("quickstart", **options)
    assert api.train("quickstart", **options, launch=api.Launch(workers=1))["steps"] == TINY["train.steps"]
    assert "workers: 1" in (tmp_path / "config.yaml").read_text()


@pytest.mark.parametrize(("worker_count", "expected_slots"), [(1, 7), (2, 3), (7, 1)])
def test_trials_take_their_workers_from_all_nodes(monkeypatch, worker_count, expected_slots):
    monkeypatch.setattr(capacity, "_list_node_resources", lambda: [{"CPU": count, "memory": 1e11} for count in (4, 3)])
    monkeypatch.setattr(capacity, "get_memory_limit", lambda: 1e11)
    assert capacity.Capacity(api.Launch(workers=worker_count), is_local=True).count_slots() == expected_slots
    with pytest.raises(api.UserError, match=r"8 workers of 1 CPU.* room for only 7\. Use --workers 7"):
        capacity.Capacity(api.Launch(workers=8), is_local=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"workers": 0}, "--workers must be at least 1"), ({"workers": 2, "gpus": 0.5}, "cannot share a GPU")],
)
def test_invalid_workers_are_rejected(options, message):
    with pytest.raises(api.UserError, match=message):
        api.Launch(**options)


def test_option_of_a_study_is_rejected_by_train(tmp_path):
    with pytest.raises(api.UserError, match=r"launch\.parallel applies only to studies"):
        api.train("quickstart", out=tmp_path, launch=api.Launch(parallel=2))
