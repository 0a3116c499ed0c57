"""The files in `2/` were written by release 0.3.0, on generated data. Its model has shapes only."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

from reidsearch import api
from reidsearch.config.recipes import load_config
from reidsearch.errors import UserError
from tests.data.burst_images import write_photos
from tests.formats.stored_studies import restore_study
from tests.helpers import LR, run_to_completion, write_space
from tests.search.studies import replace_tune

STORED = Path(__file__).with_name("2")
ONE_WORKER = api.Launch(parallel=1)
SEARCH = LR | {"loss.ohem.keep": [0.8, 1.0]}


def restore_named_study(name, directory, people):
    return restore_study(STORED / name, STORED / name / "study.sql", directory / name, people)


@pytest.mark.parametrize(("name", "stage"), [("searched", "trials"), ("swept", "trials"), ("auto", "final")])
def test_stored_study_opens_and_reports_its_score(tmp_path, people, name, stage):
    study = restore_named_study(name, tmp_path, people)
    stored_score = json.loads((STORED / name / stage / "0.json").read_text())["progress"]["final"]["scores"]["mAP"]
    assert study.load_metadata().began_in_format == 2
    assert f"{stored_score:.2f}" in api.report(study.path).read_text()


@pytest.mark.parametrize("name", ["searched", "auto"])
def test_export_of_stored_study_keeps_split_version_1(tmp_path, people, name):
    api.export(restore_named_study(name, tmp_path, people).path, tmp_path / "best.yaml")
    assert load_config(tmp_path / "best.yaml").data.split_version == 1


def test_resumed_study_scores_new_trials_on_its_old_queries(tmp_path, people):
    study = restore_named_study("searched", tmp_path, people)
    confirmed = study.load_trials("confirm")
    with replace_tune():
        api.confirm(study.path, top=1, seeds=2, launch=ONE_WORKER)
        api.search(write_space(tmp_path, SEARCH), data=people, out=study.path, trials=3, launch=ONE_WORKER)
    assert study.load_trials("confirm") == confirmed
    query_counts = [trial.progress.final.queries for trial in study.load_trials()]
    assert query_counts == [query_counts[0]] * 3


def test_resuming_under_split_version_2_is_refused(tmp_path, people):
    study, overrides = restore_named_study("searched", tmp_path, people), {"data.split_version": 2}
    with pytest.raises(UserError, match="scores would not be comparable"):
        api.search(write_space(tmp_path, SEARCH), data=people, out=study.path, trials=3, set=overrides, dry_run=True)


@pytest.mark.parametrize("individuals", ["unseen", "known"])
def test_export_retrains_on_the_same_images_to_the_same_loss(tmp_path, individuals):
    """The tolerance is for other processors' rounding."""
    expected = json.loads((STORED / "runs.json").read_text())[individuals]
    config = load_config(STORED / "exported.yaml", {"data.individuals": individuals}, write_photos(tmp_path, 10, 4, 3))
    run = run_to_completion(config, "test")
    assert run.splits.train.rows.tolist() == expected["train_rows"]
    assert run.progress.final.queries == expected["queries"]
    assert run.progress.curves["loss.total"][0][1] == pytest.approx(expected["loss"], rel=5e-3)
    assert config.train.refit_steps == 0


def test_model_loads_with_its_threshold_and_is_scored_under_split_version_2(tmp_path):
    directory = shutil.copytree(STORED / "model", tmp_path / "model")
    shapes = json.loads((STORED / "model-tensors.json").read_text())
    safetensors.torch.save_file(
        {name: torch.ones(shape) for name, shape in shapes.items()}, directory / "model.safetensors"
    )
    model = api.load_model(directory)
    assert model.calibration.threshold == json.loads((directory / "threshold.json").read_text())["threshold"]
    assert (model.config.data.split_version, model.data.split_version) == (1, 2)


def test_auto_study_that_is_rebuilt_from_its_database_keeps_its_delivered_model(tmp_path, people):
    study = restore_named_study("auto", tmp_path, people)
    expected = study.load_metadata().auto.delivered
    (study.path / "study.json").write_text("{")
    assert api.open_study(study.path).load_metadata().auto.delivered.run == expected.run
