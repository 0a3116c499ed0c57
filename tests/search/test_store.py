"""Missing or corrupt files of a study directory are restored from its database. The trials are simulated."""

import os
import re
import sqlite3
from contextlib import closing

import pytest

from reidsearch import api
from reidsearch.study.directory import StudyDirectory
from reidsearch.tracking.sync import sync_local_store
from tests.helpers import get_mlflow_runs, write_space
from tests.simulation import simulate_search


@pytest.fixture
def directory(tmp_path):
    store = simulate_search(write_space(tmp_path), tmp_path / "study", lambda params: 1000 * params["train.lr"], 3)
    store.save_metadata(store.directory.load_metadata().model_copy(update={"recorded": {"trials": 3}}))
    return store.directory


@pytest.mark.parametrize("name", ["trials/0.json", "trials/2.json", "study.json"])
@pytest.mark.parametrize(
    "corrupt_file", [os.unlink, lambda file: os.truncate(file, 100), lambda file: os.truncate(file, 0)]
)
def test_missing_or_truncated_file_is_restored(directory, name, corrupt_file):
    table, config = api.load_study(directory.path), api.export(directory.path)
    corrupt_file(directory.path / name)
    assert (api.load_study(directory.path), api.export(directory.path)) == (table, config)


@pytest.mark.parametrize("name", ["trials/1.json", "study.json", "mlflow.db"])
def test_damaged_file_is_reported_and_kept(directory, name, capsys):
    for content in ("first damage", "second damage"):
        (directory.path / name).write_text(content)
        sync_local_store(api.open_study(directory.path))
    assert (directory.path / f"{name}.damaged").read_text() == "first damage"
    assert (directory.path / f"{name}.damaged-2").read_text() == "second damage"
    assert capsys.readouterr().err.count(f"{name} is damaged") == 2


def test_shared_copy_is_rebuilt_from_its_own_database(directory, tmp_path, monkeypatch):
    monkeypatch.setattr("reidsearch.reporting.page.write_report", lambda *arguments, **options: None)
    copy = api.share(directory.path, tmp_path / "shared")
    (copy / "trials/1.json").unlink()
    assert api.open_study(copy).load_trials() == directory.load_trials()


def test_error_names_the_file_that_cannot_be_restored(directory):
    os.truncate(directory.path / "trials/1.json", 100)
    os.truncate(directory.path / "study.db", 5000)
    with pytest.raises(api.UserError, match=r"study\.db"):
        api.export(directory.path)
    (directory.path / "study.db").unlink()
    with pytest.raises(api.UserError, match=r"1\.json is missing or damaged"):
        api.export(directory.path)


def test_report_warns_about_a_corrupt_preview_and_succeeds(directory, capsys):
    directory.get_trial_path("trials", 0, ".npz").write_bytes(b"PK\x03\x04 truncated")
    assert "The best trials" in api.report(directory.path).read_text()
    assert "0.npz is damaged" in capsys.readouterr().err


@pytest.mark.parametrize("size", [0, 100, 50_000])
def test_truncated_mlflow_store_is_rebuilt(directory, size):
    sync_local_store(directory)
    os.truncate(directory.path / "mlflow.db", size)
    sync_local_store(StudyDirectory(directory.path))
    assert len(get_mlflow_runs(directory.path)[2]) == 3


def test_sync_restores_the_missing_score_of_a_pruned_run(directory):
    trial = directory.load_trials()[1].model_copy(update={"state": "pruned"})
    directory.save_trial("trials", trial)
    sync_local_store(directory)
    with closing(sqlite3.connect(directory.path / "mlflow.db")) as database, database:
        for table in ("metrics", "latest_metrics"):
            database.execute(f"DELETE FROM {table} WHERE key = 'mAP'")
    sync_local_store(directory)
    assert get_mlflow_runs(directory.path)[2][1].data.metrics["mAP"] == trial.get_value("mAP")


def test_deleted_mlflow_experiment_is_restored(directory):
    experiment = sync_local_store(directory)
    get_mlflow_runs(directory.path)[0].delete_experiment(re.search(r"experiments/(\d+)", str(experiment))[1])
    assert sync_local_store(directory) == experiment
    assert len(get_mlflow_runs(directory.path)[2]) == 3
