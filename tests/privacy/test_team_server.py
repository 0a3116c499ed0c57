"""Anonymization of uploads to an MLflow server, and handling of its errors. A SQLite store replaces the server."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from reidsearch import api
from reidsearch.data.training_history import HISTORY_FILE
from reidsearch.study.directory import StudyDirectory
from reidsearch.tracking.async_logger import AsyncLogger
from reidsearch.tracking.local_store import open_local_store
from reidsearch.tracking.runs import MlflowException, RunWriter, mlflow
from reidsearch.tracking.sync import upload_artifacts
from reidsearch.tracking.uploads import MLFLOW_HTTP_REQUEST_TIMEOUT, upload_public_file
from reidsearch.utils.files import compute_content_key
from tests.helpers import get_mlflow_runs, train_tiny_model


@pytest.fixture
def server(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("server")
    monkeypatch.chdir(directory)  # the store's default artifact location
    monkeypatch.setenv("REIDSEARCH_TRACKING_URI", uri := open_local_store(directory))
    return SimpleNamespace(directory=directory, uri=uri)


def create_writer(server, study_directory):
    return RunWriter(server.uri, study_directory.path, "0123456789abcdef", lambda trial: {})


def test_runs_config_and_report_have_no_private_byte(private_study, server, find_leaks):
    async_logger = AsyncLogger(server.uri, private_study.path, private_study.load_metadata().id)
    for trial in private_study.load_trials():
        async_logger.log_trial("trials", trial)
    api.export(private_study.path, private_study.path / "best.yaml")
    async_logger.close("FINISHED", {}, [private_study.path / "best.yaml"])
    api.report(private_study.path)
    assert {"best.yaml", "index.html"} <= {file.name for file in server.directory.rglob("*")}
    assert len(get_mlflow_runs(None, server.uri)[2]) == 3
    assert find_leaks(server.directory) == []


def test_uploaded_model_has_no_private_byte_and_loads(private_study, server, find_leaks, people):
    data = shutil.copytree(people.parent, private_study.path.parent / "people")
    train_tiny_model(data / people.name, model := private_study.path / "model", train__steps=1)
    format_2_entry = {"path": compute_content_key(str(data)), "identities": [compute_content_key("ann")], "images": []}
    (model / HISTORY_FILE).write_text(json.dumps([format_2_entry]))
    (model / "code/__pycache__").mkdir(parents=True)
    (model / "code/__pycache__/plugin.pyc").write_text("zqx")
    upload_artifacts(private_study, private_study.load_metadata(), [])
    assert find_leaks(server.directory) == []
    [history_file] = server.directory.rglob(HISTORY_FILE)
    assert compute_content_key("ann") not in history_file.read_text()
    assert compute_content_key(str(data)) not in history_file.read_text()
    assert api.load_model(history_file.parent).key == api.load_model(model).key


def test_resumed_trial_finishes_although_its_logged_path_differs(private_study, server):
    trial = private_study.load_trials()[0]
    paused_trial = trial.model_copy(
        update={"config": {"data.path": "/moved/photos"}, "state": "running", "finished": None}
    )
    create_writer(server, private_study).write_trial("trials", paused_trial, paused=True)
    create_writer(server, private_study).write_trial("trials", trial, paused=False)
    assert get_mlflow_runs(None, server.uri)[2][0].info.status == "FINISHED"


def test_read_only_experiment_of_same_name_is_avoided(private_study, server, monkeypatch, capsys):
    read_only_id = mlflow.MlflowClient(server.uri).create_experiment("study")
    create_run = mlflow.MlflowClient.create_run

    def create_run_with_permissions(client, experiment_id, *arguments):
        if experiment_id == read_only_id:
            raise MlflowException("Permission denied", mlflow.exceptions.PERMISSION_DENIED)
        return create_run(client, experiment_id, *arguments)

    monkeypatch.setattr(mlflow.MlflowClient, "create_run", create_run_with_permissions)
    writer = create_writer(server, private_study)
    assert writer.client.get_experiment(writer.experiment_id).name == "study-01234567"
    assert create_writer(server, private_study).parent_run_id == writer.parent_run_id
    assert "PERMISSION_DENIED" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("status", "error_code", "remedy"),
    [(401, "UNAUTHENTICATED", "MLFLOW_TRACKING_USERNAME"), (403, "PERMISSION_DENIED", "MLFLOW_SERVER_ALLOWED_HOSTS")],
)
def test_refused_request_prints_error_code_and_remedy(tmp_path, capsys, status, error_code, remedy):
    class RefusingHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), RefusingHandler) as http_server:
        threading.Thread(target=http_server.serve_forever, daemon=True).start()
        AsyncLogger(f"http://127.0.0.1:{http_server.server_port}", tmp_path, "0").close("FINISHED", {}, [])
        http_server.shutdown()
    output = capsys.readouterr().err
    assert f"({error_code})" in output
    assert remedy in output


def test_upload_timeout_grows_with_file_size(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    timeouts = []
    client = SimpleNamespace(log_artifact=lambda *arguments: timeouts.append(MLFLOW_HTTP_REQUEST_TIMEOUT.get()))
    with (tmp_path / "model.safetensors").open("wb") as sparse_file:
        sparse_file.truncate(10**9)
    upload_public_file(client, "run", tmp_path / "model.safetensors", "model")
    assert timeouts == [2010]
    assert MLFLOW_HTTP_REQUEST_TIMEOUT.get() == 10


def test_renamed_study_keeps_its_experiment_and_runs(private_study, server):
    trial = private_study.load_trials()[0]
    (writer := create_writer(server, private_study)).write_trial("trials", trial, paused=False)
    renamed_study = StudyDirectory(private_study.path.rename(private_study.path.with_name("renamed")))
    (new_writer := create_writer(server, renamed_study)).write_trial("trials", trial, paused=False)
    assert new_writer.experiment_id == writer.experiment_id
    assert len(get_mlflow_runs(None, server.uri)[2]) == 1
