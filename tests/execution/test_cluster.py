"""Several nodes and Ray Jobs on loopback, and the cluster files."""

import json
import os
import re
import subprocess
from pathlib import Path

import jsonschema
import pytest
import ray
import yaml

from tests.helpers import COMMAND, ROOT, run_cli, wait_until
from tests.search.studies import (
    assert_study_complete,
    start_local_cluster,
    write_faulty_space,
)


@pytest.mark.slow
def test_submitted_job_runs_detached_and_status_follows_it(tmp_path, people):
    with start_local_cluster(tmp_path / "ray", "--nodes", 1, "--jobs") as (cluster, auth_environment):
        space = write_faulty_space(tmp_path, pruner="none")
        command = ["search", space, "--data", people, "--out", tmp_path / "study", "--trials", 2]
        assert "Ray Jobs" in run_cli(*command, "--address", cluster["jobs"], ok=False).stderr
        submit = [*COMMAND, *map(str, command), "--address", cluster["jobs"]]

        def try_submit():
            """Return the command's result, or None while the job agent of the new cluster is still starting."""
            result = subprocess.run(submit, capture_output=True, text=True, env=os.environ | auth_environment)
            return None if "No available agent" in result.stderr else result

        submission = wait_until(try_submit)
        assert submission.returncode == 0, submission.stderr
        job = re.search(r"status (\S+)", submission.stdout)[1]
        output = run_cli("status", job, "--follow", env=os.environ | auth_environment).stdout
    assert "2 of 2 trials done" in output
    assert "state: succeeded" in output
    assert_study_complete(tmp_path / "study", 2)


def test_launcher_file_matches_rays_schema():
    schema = json.loads((Path(ray.__file__).parent / "autoscaler" / "ray-schema.json").read_text())
    jsonschema.validate(yaml.safe_load((ROOT / "cluster" / "launcher.yaml").read_text()), schema)


def test_compose_publishes_on_loopback_only():
    services = yaml.safe_load((ROOT / "cluster" / "compose.yaml").read_text())["services"]
    assert all(port.startswith("127.0.0.1:") for service in services.values() for port in service["ports"])


def test_mlflow_in_compose_allows_only_its_configured_hosts():
    from mlflow.server.security_utils import is_allowed_host_header

    environment = yaml.safe_load((ROOT / "cluster" / "compose.yaml").read_text())["services"]["mlflow"]["environment"]
    allowed = environment["MLFLOW_SERVER_ALLOWED_HOSTS"].replace("${MLFLOW_HOST:-localhost}", "runs.test").split(",")
    hosts = ["runs.test", "runs.test:5000", "mlflow:5000", "localhost:5000", "other.test:5000"]
    assert [is_allowed_host_header(allowed, host) for host in hosts] == [True, True, True, True, False]
