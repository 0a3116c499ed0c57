"""A model directory is complete or absent, and a damaged file in it is reported and kept."""

import shutil

import pytest

from reidsearch import api
from reidsearch.records.model_files import read_threshold
from reidsearch.training import directory_swap
from reidsearch.training.directory_swap import replace_directory
from tests.helpers import TINY
from tests.interruptions import copy_before_each_write, read_files


def train_model(data, directory, **overrides):
    return api.train("quickstart", data=data, out=directory, set=TINY | overrides)


@pytest.fixture(scope="module")
def trained_directory(people, tmp_path_factory):
    train_model(people, directory := tmp_path_factory.mktemp("trained") / "model")
    return directory


@pytest.fixture
def model_directory(trained_directory, tmp_path):
    return shutil.copytree(trained_directory, tmp_path / "model")


def test_train_killed_at_any_write_leaves_a_complete_model_or_no_weights(people, tmp_path):
    with copy_before_each_write(tmp_path / "model", tmp_path / "copies") as copies:
        train_model(people, tmp_path / "model")
    expected_files = read_files(tmp_path / "model")
    complete = [copy for copy in copies if (copy / "model.safetensors").exists()]
    assert complete
    assert all(read_files(copy).items() >= expected_files.items() for copy in complete)
    last_incomplete = copies[-len(complete) - 1]
    train_model(people, last_incomplete)
    assert read_files(last_incomplete).keys() == expected_files.keys()
    assert read_files(last_incomplete)["model.safetensors"] == expected_files["model.safetensors"]


@pytest.mark.parametrize("has_exchange", [True, False])
def test_replace_directory_completes_after_a_kill_at_any_rename(tmp_path, monkeypatch, has_exchange):
    if not has_exchange:
        monkeypatch.setattr(directory_swap, "_exchange_paths", lambda first, second: False)
    for name, content in (("source", "new"), ("target", "old")):
        (tmp_path / "root" / name).mkdir(parents=True)
        (tmp_path / "root" / name / "file").write_text(content)
    names = ("source", "target", "backup")
    with copy_before_each_write(tmp_path / "root", tmp_path / "copies") as copies:
        replace_directory(*(tmp_path / "root" / name for name in names))
    for copy in copies[:-1]:
        replace_directory(*(copy / name for name in names))
    assert all(read_files(copy) == {"target/file": b"new", "backup/file": b"old"} for copy in copies)


def test_loaded_model_keeps_its_threshold_after_its_directory_is_replaced(people, model_directory, tmp_path):
    model, expected = api.load_model(model_directory), read_threshold(model_directory)
    train_model(people, tmp_path / "other", **{"train.seed": 1})
    replace_directory(tmp_path / "other", model_directory, tmp_path / "backup")
    assert model.calibration == expected != read_threshold(model_directory)


def test_threshold_is_not_saved_beside_the_weights_of_another_model(people, model_directory, tmp_path):
    model = api.load_model(model_directory)
    train_model(people, tmp_path / "other", **{"train.seed": 1})
    expected_files = read_files(tmp_path / "other")
    replace_directory(tmp_path / "other", model_directory, tmp_path / "backup")
    with pytest.raises(api.UserError, match="replaced during calibration"):
        model.snapshot.save_calibration(model.calibration, people)
    assert read_files(model_directory) == expected_files


def test_rescoring_keeps_the_users_threshold(people, other_people, model_directory):
    expected = api.calibrate(model_directory, other_people)
    (model_directory / "metrics.json").unlink()
    train_model(people, model_directory)
    assert read_threshold(model_directory) == expected


def test_corrupt_weights_and_their_threshold_are_backed_up(people, other_people, model_directory, capsys):
    api.calibrate(model_directory, other_people)
    user_threshold = (model_directory / "threshold.json").read_bytes()
    (model_directory / "model.safetensors").write_bytes(b"damaged")
    train_model(people, model_directory)
    [backup] = model_directory.glob("model.safetensors.damaged")
    assert backup.read_bytes() == b"damaged"
    assert backup.name in capsys.readouterr().err
    assert (model_directory / "previous-threshold.json").read_bytes() == user_threshold
