"""A team's services on loopback: PostgreSQL, S3, and an MLflow server with logins that uses both."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import requests

from reidsearch import api
from reidsearch.study.directory import StudyDirectory
from tests.helpers import (
    find_free_port,
    get_mlflow_runs,
    is_listening,
    run_cli,
    train_tiny_model,
    wait_until,
    write_noise_image,
)
from tests.search.studies import assert_study_complete, start_background, start_command, write_slow_space

USER, PASSWORD = "me", "hunter2-hunter2"
AWS_ENVIRONMENT = {"AWS_EC2_METADATA_DISABLED": "true"}


@pytest.fixture
def postgres():
    if not (programs := sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))):
        pytest.skip("needs PostgreSQL")
    user, port, programs = "postgres" if os.geteuid() == 0 else None, find_free_port(), programs[-1].parent
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "password").write_text("hunter2")
        if user:
            shutil.chown(directory, user)
        options = {"user": user, "cwd": directory, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(
            [programs / "initdb", "data", "-N", "-U", "me", "-A", "scram-sha-256", "--pwfile", "password"],
            check=True,
            **options,
        )
        with start_background(
            programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", directory, **options
        ):
            create = [programs / "createdb", "-h", "127.0.0.1", "-p", str(port), "-U", "me", "studies"]
            wait_until(
                lambda: not subprocess.run(create, env={"PGPASSWORD": "hunter2"}, capture_output=True).returncode
            )
            yield f"postgresql+psycopg2://me:hunter2@127.0.0.1:{port}"


@pytest.fixture
def s3():
    """A client of an S3 server that has the bucket "runs"."""
    import boto3
    from moto.server import ThreadedMotoServer

    (server := ThreadedMotoServer("127.0.0.1", port := find_free_port(), verbose=False)).start()
    keys = {"aws_access_key_id": USER, "aws_secret_access_key": PASSWORD, "region_name": "us-east-1"}
    (client := boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}", **keys)).create_bucket(Bucket="runs")
    yield client
    server.stop()


def list_s3_keys(s3):
    return [item["Key"] for item in s3.list_objects_v2(Bucket="runs").get("Contents", [])]


@contextmanager
def start_mlflow_server(directory, port, postgres, s3):
    """Run an MLflow server on which USER has a login without admin rights. Only the server has the S3 credentials."""
    import reidsearch.tracking  # noqa: F401 (turns the server's telemetry off)

    auth_file = directory / "auth.ini"
    auth_settings = ["default_permission = READ", f"database_uri = {postgres}/postgres", "admin_username = admin"]
    auth_file.write_text("\n".join(["[mlflow]", *auth_settings, "auth_cache_ttl_seconds = 600"]))
    environment = {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_AUTH_CONFIG_PATH": str(auth_file),
        "MLFLOW_AUTH_ADMIN_PASSWORD": PASSWORD,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": "test",
        "MLFLOW_S3_ENDPOINT_URL": s3.meta.endpoint_url,
        "AWS_ACCESS_KEY_ID": USER,
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
    }
    command = [sys.executable, "-m", "mlflow", "server", "--app-name", "basic-auth", "--port", port, "--workers", 1]
    command += ["--backend-store-uri", f"{postgres}/postgres", "--artifacts-destination", "s3://runs/mlflow"]
    with start_background(*command, cwd=directory, env=os.environ | AWS_ENVIRONMENT | environment) as server:
        wait_until(lambda: is_listening(port) or server.poll() is not None)
        users_url, user = f"http://127.0.0.1:{port}/api/2.0/mlflow/users", {"username": USER, "password": PASSWORD}
        if not requests.get(f"{users_url}/get", {"username": USER}, auth=("admin", PASSWORD)).ok:
            requests.post(f"{users_url}/create", json=user, auth=("admin", PASSWORD)).raise_for_status()
        yield


def has_trial_run(address):
    """Return whether the first experiment on the server at `address` has a run other than the parent run."""
    query = {"experiment_ids": ["1"], "filter": "tags.run = 'trials 0'"}
    return "runs" in requests.post(f"{address}/api/2.0/mlflow/runs/search", json=query, auth=(USER, PASSWORD)).json()


def assert_description_loads_model(description, address, model_directory, tmp_path):
    """Run the code in the parent run's `description` in a new process that has only the server's address and login."""
    image = str(write_noise_image(tmp_path / "photo.png"))
    code = re.search(r"`(mlflow.pyfunc.load_model.*)`", description)[1]
    script = f"import mlflow\nmodel = {code}\nprint(model.predict([{image!r}])[0].tolist())"
    login = {"MLFLOW_TRACKING_URI": address, "MLFLOW_TRACKING_USERNAME": USER, "MLFLOW_TRACKING_PASSWORD": PASSWORD}
    environment = os.environ | AWS_ENVIRONMENT | login
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == pytest.approx(api.load_model(model_directory).embed([image])[0], abs=1e-5)


@pytest.mark.slow
def test_search_survives_mlflow_outage_and_finished_renamed_study_is_published(tmp_path, people, postgres, s3):
    """One test, so that the servers start once for all of its checks."""
    study, port = tmp_path / "study", find_free_port()
    address, uri = f"http://127.0.0.1:{port}", f"http://{USER}:{PASSWORD}@127.0.0.1:{port}"
    command = ["search", write_slow_space(tmp_path), "--data", people, "--trials", 3, "--parallel", 1]
    s3_query = f"endpoint_override={s3.meta.endpoint_url.removeprefix('http://')}&scheme=http&region=us-east-1"
    services = ["--tracking-uri", uri, "--database", f"{postgres}/studies", "--checkpoint-every", "0.5s"]
    services += ["--storage", f"s3://{USER}:{PASSWORD}@runs/team?{s3_query}"]
    with ExitStack() as driver_stack:
        with start_mlflow_server(tmp_path, port, postgres, s3):
            driver = driver_stack.enter_context(start_command(*command, "--out", study, *services, env=AWS_ENVIRONMENT))
            wait_until(lambda: any("trials-" in key for key in list_s3_keys(s3)))
            wait_until(lambda: has_trial_run(address))
        first_output = driver.communicate(timeout=200)[0]
    assert driver.returncode == 0, first_output
    assert "Cannot write to MLflow" in first_output
    assert "with its credentials" in run_cli(*command, "--out", study, ok=False).stderr

    # These are not uploaded, because the study stores no credentials.
    directory = StudyDirectory(study := study.rename(tmp_path / "renamed"))
    api.report(study)
    train_tiny_model(people, study / "model")
    directory.save_trial("confirm", directory.load_trials()[0].model_copy(update={"split": "test"}))

    with start_mlflow_server(tmp_path, port, postgres, s3):
        result = run_cli(*command, "--out", study, *services, env=os.environ | AWS_ENVIRONMENT)
        assert "Cannot write to MLflow" not in result.stderr
        assert "hunter2" not in first_output + result.stdout + result.stderr + api.export(study)
        assert not (study / "study.db").exists()
        assert not [file for file in study.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]
        assert_study_complete(study, 3, uri)
        client, parent_run, children = get_mlflow_runs(None, uri)
        assert len(children) == 4
        assert {experiment.name for experiment in client.search_experiments()} == {"Default", "study"}
        assert {"index.html", "best.yaml", "model.safetensors"} <= {Path(key).name for key in list_s3_keys(s3)}
        assert requests.get(f"{address}/api/2.0/mlflow/experiments/get?experiment_id=1").status_code == 401
        description = parent_run.data.tags["mlflow.note.content"]
        assert_description_loads_model(description, address, study / "model", tmp_path)
        trials_url, confirm_url, report_url = re.findall(rf"{address}/#/\S+", result.stderr)
        tags = client.get_experiment(parent_run.info.experiment_id).tags
        for url in (trials_url, confirm_url):
            assert "mlflow.sharedViewState." + re.search(r"viewStateShareKey=([^&]+)", url)[1] in tags
        assert f"{parent_run.info.run_id}/artifacts/index.html" in report_url
