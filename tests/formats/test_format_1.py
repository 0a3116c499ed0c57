"""The files in `1/` were written in format 1. `study` is simulated, and the model has shapes only."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

from reidsearch import api
from reidsearch.config.keys import build_config, diff_configs, get_effective_values
from reidsearch.config.recipes import load_config
from reidsearch.records import compute_run_key
from reidsearch.search.sampling_suggester import SamplingSuggester
from reidsearch.search.store import TrialStore, open_database
from reidsearch.study.directory import StudyDirectory
from tests.formats.stored_studies import restore_study
from tests.helpers import LR, TINY, run_to_completion, write_space, write_yaml
from tests.search.studies import replace_tune

STORED = Path(__file__).with_name("1")
ONE_WORKER = api.Launch(parallel=1)


def test_stored_study_opens_and_suggests_new_trial(tmp_path):
    directory = restore_study(STORED / "study", STORED / "study.sql", tmp_path / "study")
    trials, metadata = directory.load_trials(), directory.load_metadata()
    store = TrialStore(open_database(directory, None), directory, metadata, "trials", lambda stage, trial: None)
    assert store.trials == trials
    assert api.load_study(directory.path)["value"][0].as_py() == 51
    assert SamplingSuggester(store.trials, metadata.space, 3).ask().params not in [trial.params for trial in trials]


def test_exported_config_has_values_of_its_trial():
    trial = StudyDirectory(STORED / "study").load_trials()[1]
    assert get_effective_values(load_config(STORED / "exported.yaml")).items() >= trial.config.items()


def test_stored_search_and_sweep_resume_with_their_defaults(tmp_path, people):
    search = restore_study(STORED / "searched", STORED / "searched/study.sql", tmp_path / "search", people)
    sweep = restore_study(STORED / "swept", STORED / "swept/study.sql", tmp_path / "sweep", people, "test")
    stored_trials = search.load_trials(), sweep.load_trials()
    with replace_tune():
        for trial_count in (3, 4):
            space = write_space(tmp_path, LR | {"loss.ohem.keep": [0.8, 1.0]})
            api.search(space, data=people, out=search.path, trials=trial_count, launch=ONE_WORKER)
        file = write_yaml(tmp_path / "s.yaml", recipe="ratio-cpu", set=TINY, curves={"loss.ratio.weight": [0.5, 1]})
        api.sweep(file, data=people, out=sweep.path, seeds=2, launch=ONE_WORKER)
    for directory, old_trials in zip((search, sweep), stored_trials, strict=True):
        trials = directory.load_trials()
        assert trials[:2] == old_trials
        assert len(trials) == 4
        assert {trial.config["train.imprint"] for trial in trials} == {False}
        assert {trial.split for trial in trials} == {old_trials[0].split}
    assert "The best trials" in api.report(search.path, sweep.path).read_text()
    assert "imprint: false" in api.export(search.path)


@pytest.mark.parametrize("recipe", ["ratio", "bot", "jlsn", "pose", "tvtr", "ratio-cpu"])
def test_stored_config_retrains_to_same_loss(recipe, people, tmp_path):
    """The tolerance is for other processors' rounding."""
    expected = json.loads((STORED / "runs.json").read_text())[recipe]
    progress = run_to_completion(
        load_config(write_yaml(tmp_path / "old.yaml", **expected["config"]), data=people)
    ).progress
    assert progress.curves["loss.total"][0][1] == pytest.approx(expected["loss"], rel=5e-3)


def test_stored_run_keeps_its_key_when_later_keys_are_added():
    old = StudyDirectory(STORED / "study").load_trials()[1]
    new = get_effective_values(build_config(old.config))
    assert compute_run_key(new, old.split) == old.key
    assert diff_configs(old.config, new) == []


def test_stored_run_differs_from_run_with_changed_later_key():
    old = StudyDirectory(STORED / "study").load_trials()[1]
    new = get_effective_values(build_config(old.config)) | {"train.sampling": "images"}
    assert compute_run_key(new, old.split) != old.key
    assert diff_configs(old.config, new) == ["train.sampling: was identities, is now images"]


def test_stored_model_loads_its_weights(tmp_path):
    shapes = json.loads((STORED / "model-tensors.json").read_text())
    safetensors.torch.save_file(
        {name: torch.ones(shape) for name, shape in shapes.items()}, tmp_path / "model.safetensors"
    )
    shutil.copy(STORED / "model-config.yaml", tmp_path / "config.yaml")
    assert api.load_model(tmp_path).embedder.network.neck.weight.eq(1).all()
