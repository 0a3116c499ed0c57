"""The checks of a cluster's nodes. The driver's AWS credentials go to the cluster only for S3 storage."""

from unittest.mock import MagicMock

import pytest
import ray
from ray.tune.execution import class_cache

from reidsearch.errors import UserError
from reidsearch.execution import node_checks, node_probe, ray_internals, staging
from reidsearch.training import storage


@pytest.fixture
def mock_ray(monkeypatch):
    """A cluster of one node, on which the probe succeeds."""
    mock = MagicMock()
    mock.nodes.return_value = [{"Alive": True, "Resources": {"CPU": 1}, "NodeID": "ab" * 28, "NodeName": "node"}]
    mock.get.return_value = None
    mock.exceptions = ray.exceptions
    monkeypatch.setattr(staging, "ray", mock)
    monkeypatch.setattr(node_checks, "ray", mock)
    monkeypatch.setattr(staging, "CheckpointStorage", MagicMock())
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    return mock


@pytest.mark.parametrize(("location", "expected"), [("s3://bucket/runs", "hunter2"), ("/shared/runs", None)])
def test_probe_gets_aws_credentials_for_s3_only(mock_ray, location, expected):
    staging.WorkloadStager(None, location, is_remote=True)
    assert mock_ray.remote.call_args.kwargs["runtime_env"]["env_vars"].get("AWS_SECRET_ACCESS_KEY") == expected


@pytest.mark.parametrize("denied_method", ["list_names", "write_bytes"])
def test_denied_probe_names_cause_and_credentials(mock_ray, monkeypatch, denied_method):
    node_storage = MagicMock(**{"list_names.return_value": ["marker"]})
    getattr(node_storage, denied_method).side_effect = OSError("ACCESS_DENIED")
    monkeypatch.setattr(storage, "CheckpointStorage", lambda location: node_storage)
    mock_ray.remote()().options.return_value.remote = node_probe.probe_node
    mock_ray.get = lambda result: result
    with pytest.raises(UserError, match=r"ACCESS_DENIED.*AWS_ACCESS_KEY_ID"):
        node_checks.check_nodes("s3://bucket/runs", "marker", is_s3=True)


def test_failed_probe_is_an_error_unless_its_node_was_lost(mock_ray):
    mock_ray.get.side_effect = ray.exceptions.RayError("the worker crashed")
    with pytest.raises(UserError, match="Node node cannot run trials: the worker crashed"):
        node_checks.check_nodes("/shared/runs", "marker", is_s3=False)
    mock_ray.nodes.side_effect = [mock_ray.nodes.return_value, []]
    node_checks.check_nodes("/shared/runs", "marker", is_s3=False)


def test_node_that_joins_with_another_version_refuses_a_workload(mock_ray):
    mock_ray.get.return_value = None, {}, ("0.3.0", "00000000")
    with pytest.raises(OSError, match=r"but the driver has reidsearch 0\.3\.0"):
        staging.fetch_workload(None)


def test_node_without_the_package_is_named(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert node_probe.probe_node(("0.4.0", "00000000"), "/shared/runs", "marker", "").startswith("has no reidsearch")


def test_withheld_credentials_are_not_in_tunes_actors(mock_ray, monkeypatch):
    monkeypatch.setattr(class_cache, "ray", mock_ray)
    class_cache._ActorClassCache().get(object)
    assert "hunter2" in str(mock_ray.remote.call_args)
    with ray_internals.withhold_aws_credentials():
        class_cache._ActorClassCache().get(object)
    assert "hunter2" not in str(mock_ray.remote.call_args)
