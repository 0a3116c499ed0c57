"""`train` keeps its progress through errors and interruptions."""

import json
import os
import signal

import pytest
import torch

from reidsearch import api
from reidsearch.training import loop, retry, train_command
from reidsearch.training.storage import CheckpointStorage
from reidsearch.training.trainer import Trainer
from tests.helpers import TINY
from tests.search.studies import PLUGINS

STEP_COUNT = TINY["train.steps"]


def train_model(data, directory, **overrides):
    return api.train("quickstart", data=data, out=directory, set=TINY | overrides)


@pytest.fixture(autouse=True)
def no_retry_delay(monkeypatch):
    monkeypatch.setattr(retry, "INITIAL_DELAY_SECONDS", 0)


@pytest.fixture
def executed_steps(monkeypatch):
    """The index of every optimisation step that runs during the test."""
    steps, run_step = [], Trainer._run_step

    def record_step(trainer, batch):
        steps.append(trainer.steps)
        run_step(trainer, batch)

    monkeypatch.setattr(Trainer, "_run_step", record_step)
    return steps


@pytest.fixture(scope="module")
def uninterrupted_metrics(people, tmp_path_factory):
    return train_model(people, tmp_path_factory.mktemp("uninterrupted"))


def inject_errors(monkeypatch, target, name, error, count):
    """Make the first `count` calls of the function `name` of `target` raise `error`. Return the pending errors."""
    function, pending_errors = getattr(target, name), [error] * count

    def raise_or_call(*arguments):
        if pending_errors:
            raise pending_errors.pop()
        return function(*arguments)

    monkeypatch.setattr(target, name, raise_or_call)
    return pending_errors


@pytest.mark.parametrize(("module", "name"), [(train_command, "save_model"), (loop, "build_final_evaluation")])
@pytest.mark.parametrize("error", [OSError("transient"), torch.OutOfMemoryError("used by another process")])
def test_error_after_the_last_step_repeats_no_step(
    people, tmp_path, monkeypatch, uninterrupted_metrics, executed_steps, module, name, error
):
    inject_errors(monkeypatch, module, name, error, retry.MAX_ATTEMPTS + 1)
    with pytest.raises(api.UserError, match="Run the same command to resume"):
        train_model(people, tmp_path)
    assert train_model(people, tmp_path)["mAP"] == uninterrupted_metrics["mAP"]
    assert executed_steps == list(range(STEP_COUNT))


def test_one_failed_checkpoint_write_repeats_no_step(people, tmp_path, monkeypatch, executed_steps):
    monkeypatch.setattr(loop.TrainingLoop.advance_training, "__defaults__", (0,))
    pending_errors = inject_errors(monkeypatch, CheckpointStorage, "save", OSError("transient"), 1)
    launch = api.Launch(checkpoint_every="0s")
    assert api.train("quickstart", data=people, out=tmp_path, set=TINY, launch=launch)["steps"] == STEP_COUNT
    assert pending_errors == []
    assert executed_steps == list(range(STEP_COUNT))


def test_sigint_saves_a_checkpoint_that_resumes(people, tmp_path, monkeypatch, executed_steps):
    advance_training = loop.TrainingLoop.advance_training

    def interrupt_after_first_step(run, seconds=0):
        advance_training(run, 0)
        if executed_steps == [0]:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(loop.TrainingLoop, "advance_training", interrupt_after_first_step)
    with pytest.raises(KeyboardInterrupt):
        train_model(people, tmp_path)
    assert executed_steps == [0]
    assert train_model(people, tmp_path)["steps"] == STEP_COUNT
    assert executed_steps == list(range(STEP_COUNT))


def test_truncated_metrics_are_restored_without_training(people, tmp_path, executed_steps):
    expected = train_model(people, tmp_path)["mAP"]
    os.truncate(tmp_path / "metrics.json", 50)
    assert train_model(people, tmp_path)["mAP"] == expected
    assert json.loads((tmp_path / "metrics.json").read_text())["mAP"] == expected
    assert len(executed_steps) == STEP_COUNT


def test_plugin_error_is_reported_with_its_line(people, tmp_path):
    overrides = {"plugins": PLUGINS, "loss.terms": "normsoftmax+faulty", "loss.faulty.fault": "error"}
    with pytest.raises(api.UserError, match=r"\.py, line \d+: ValueError: planted"):
        train_model(people, tmp_path, **overrides)
