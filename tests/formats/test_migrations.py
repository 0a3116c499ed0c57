"""Upgrades on loading, and files that a later release wrote."""

import json
import shutil
from pathlib import Path

import pytest

from reidsearch.cache.eviction import trim_cache
from reidsearch.errors import CorruptFileError, UserError
from reidsearch.migrations.formats import FORMAT
from reidsearch.records.model_files import read_threshold
from reidsearch.study.directory import StudyDirectory

STORED = Path(__file__).with_name("2")


def copy_study(name, tmp_path):
    return StudyDirectory(shutil.copytree(STORED / name, tmp_path / name))


def update_json(file, **values):
    file.write_text(json.dumps(json.loads(file.read_text()) | values))


@pytest.mark.parametrize("file_name", ["study.json", "trials/0.json"])
@pytest.mark.parametrize("values", [{"format": FORMAT + 1}, {"later_key": 1}], ids=["format", "key"])
def test_study_of_later_release_asks_for_upgrade_and_is_not_corrupt(tmp_path, file_name, values):
    directory = copy_study("searched", tmp_path)
    update_json(directory.path / file_name, **values)
    with pytest.raises(UserError, match="Upgrade reidsearch") as caught:
        directory.load_trials()
    assert not isinstance(caught.value, CorruptFileError)


@pytest.mark.parametrize("file_name", ["study.json", "trials/0.json"])
def test_file_with_invalid_value_is_corrupt_despite_unknown_key(tmp_path, file_name):
    directory = copy_study("searched", tmp_path)
    update_json(directory.path / file_name, id=None, number=None)
    with pytest.raises(CorruptFileError):
        directory.load_trials()


def test_threshold_of_later_release_asks_for_upgrade(tmp_path):
    update_json(Path(shutil.copy(STORED / "model/threshold.json", tmp_path)), later_key=1)
    with pytest.raises(UserError, match=r"later_key.*Upgrade reidsearch"):
        read_threshold(tmp_path)


@pytest.mark.parametrize(("state", "is_valid"), [("complete", True), ("failed", False)])
def test_format_1_confirmation_is_dropped_if_it_counted_failed_run(tmp_path, state, is_valid):
    directory = copy_study("searched", tmp_path)
    update_json(directory.path / "study.json", began_in_format=1)
    update_json(directory.get_trial_path("confirm", 0), state=state)
    assert (directory.load_metadata().confirmation is not None) == is_valid


def test_format_2_auto_study_gets_record_of_its_final_run():
    auto = StudyDirectory(STORED / "auto").load_metadata().auto
    assert auto.delivered.run == 0
    decision = json.loads((STORED / "auto" / "study.json").read_text())["auto"]["decision"]
    assert auto.delivered.config.items() >= decision["config"].items()
    assert (auto.delivered.selection.trials, auto.delivered.notes) == ([decision["trial"]], decision["reasons"])


def test_discarded_format_2_decision_is_rebuilt_from_final_run(tmp_path):
    directory = copy_study("auto", tmp_path)
    stored_auto = json.loads((directory.path / "study.json").read_text())["auto"]
    update_json(directory.path / "study.json", auto=stored_auto | {"decision": None})
    record = directory.load_metadata().auto.delivered
    assert record.selection.trials == [stored_auto["decision"]["trial"]]
    assert record.config == directory.load_trials("final")[0].config


def test_eviction_removes_format_1_images_but_no_other_file(tmp_path):
    (tmp_path / "images").mkdir()
    for name in (f"{'a' * 24}-32x16-1.npy", "other-1.npy"):
        (tmp_path / "images" / name).write_bytes(b"pixels")
    trim_cache(tmp_path, 0)
    assert [file.name for file in tmp_path.rglob("*.npy")] == ["other-1.npy"]
