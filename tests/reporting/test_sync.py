"""Uploads of the report and the model to a study's local MLflow store."""

import subprocess
import sys

import numpy as np
import pytest

from reidsearch import api
from reidsearch.records import PROXY, Progress
from reidsearch.reporting.page import write_report
from reidsearch.study.directory import StudyDirectory
from reidsearch.tracking.runs import RunWriter
from reidsearch.tracking.sync import sync_local_store
from tests.helpers import get_mlflow_runs, train_tiny_model, write_noise_image, write_space
from tests.simulation import make_progress, simulate_search


@pytest.fixture
def tracked_study(tmp_path):
    """The directory of a one-trial search that has a local store."""
    store = simulate_search(write_space(tmp_path, evaluations=1), tmp_path / "study", lambda params: 50, 1)
    directory = StudyDirectory(store.directory.path)
    sync_local_store(directory)
    return directory


def list_uploaded_pages(directory):
    return list(directory.path.glob("mlartifacts/**/index.html"))


def test_write_report_uploads_nothing(tracked_study):
    write_report([tracked_study], tracked_study.path / "report", include_people=True)
    assert (tracked_study.path / "report/index.html").is_file()
    assert list_uploaded_pages(tracked_study) == []


def test_api_report_uploads_page_without_download_links(tracked_study):
    assert "trials.csv" in api.report(tracked_study.path).read_text()
    [uploaded_page] = list_uploaded_pages(tracked_study)
    assert "What won" in uploaded_page.read_text()
    assert "trials.csv" not in uploaded_page.read_text()


def test_model_trained_into_study_is_uploaded_and_loads_as_pyfunc(tracked_study, people, tmp_path):
    import mlflow.pyfunc  # after its telemetry has been turned off

    train_tiny_model(people, tracked_study.path / "model")
    client, parent_run, _ = get_mlflow_runs(tracked_study.path)
    uploaded_model = mlflow.pyfunc.load_model(client.download_artifacts(parent_run.info.run_id, "model", tmp_path))
    images = [str(write_noise_image(tmp_path / "photo.png"))]
    expected = api.load_model(tracked_study.path / "model").embed(images)
    np.testing.assert_allclose(uploaded_model.predict(images), expected)


def test_code_in_the_parent_runs_description_loads_the_model(tracked_study, people, tmp_path):
    train_tiny_model(people, tracked_study.path / "model")
    code = get_mlflow_runs(tracked_study.path)[1].data.tags["mlflow.note.content"].split("```")[1]
    script = f"import reidsearch.tracking, mlflow\n{code}"  # the first import turns telemetry off
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_zero_that_an_earlier_release_logged_for_a_diverged_trial_is_superseded(tracked_study):
    trial = tracked_study.load_trials()[0].model_copy(update={"number": 1, "state": "diverged"})
    tracked_study.save_trial("trials", trial)
    client, parent_run, _ = get_mlflow_runs(tracked_study.path)
    tags = {"study": parent_run.data.tags["study"], "run": "trials 1", "mlflow.parentRunId": parent_run.info.run_id}
    run_id = client.create_run(parent_run.info.experiment_id, tags=tags).info.run_id
    client.log_metric(run_id, "mAP", 0, step=trial.progress.steps)
    client.set_terminated(run_id, "FAILED")
    sync_local_store(tracked_study)
    assert np.isnan(client.get_run(run_id).data.metrics["mAP"])


def test_final_score_supersedes_the_placeholder_of_a_running_trial(tracked_study):
    trial = tracked_study.load_trials()[0].model_copy(update={"number": 1, "progress": make_progress(0, steps=0)})
    running_trial = trial.model_copy(update={"state": "running", "progress": Progress(), "finished": None})
    for state, expected in ((running_trial, np.nan), (trial, 0)):
        tracked_study.save_trial("trials", state)
        sync_local_store(tracked_study)
        [run] = [run for run in get_mlflow_runs(tracked_study.path)[2] if run.data.tags["run"] == "trials 1"]
        np.testing.assert_equal([run.data.metrics["mAP"], run.data.metrics["validation.mAP"]], [expected] * 2)


def test_proxy_score_is_never_logged_as_map(tracked_study):
    trial, scores = tracked_study.load_trials()[0], {PROXY: 70.0}
    trial.progress.history, trial.progress.final.scores = [(12, scores)], scores
    writer = RunWriter(None, tracked_study.path, "unlabelled", lambda trial: {}, PROXY)
    writer.write_trial("trials", trial, paused=False)
    writer.write_trial(
        "trials", trial.model_copy(update={"number": 1, "state": "failed", "progress": Progress()}), False
    )
    _, complete_run, failed_run = (writer.client.get_run(run.run_id) for run in writer.list_runs())
    assert complete_run.info.run_name.startswith("#0 (proxy 70.00)")
    assert (
        complete_run.data.metrics.keys() - {"loss.total"}
        == failed_run.data.metrics.keys()
        == {"proxy", "validation.proxy"}
    )
