"""The private names of Ray on which reidsearch.execution.ray_internals relies."""

import re
from pathlib import Path
from types import SimpleNamespace

from ray._private import parameter, ray_constants, state
from ray._raylet import AuthenticationTokenLoader
from ray.air._internal import usage
from ray.core.generated.autoscaler_pb2 import ClusterConfig, NodeGroupConfig
from ray.tune.execution import class_cache
from ray.tune.experiment.trial import _TemporaryTrialState

from reidsearch.execution import ray_internals
from tests.helpers import ROOT


def test_override_constants_sets_rays_constants():
    with ray_internals.override_constants(ENABLE_RAY_CLUSTER="first", RAY_ENABLE_UV_RUN_RUNTIME_ENV="second"):
        assert ray_constants.ENABLE_RAY_CLUSTER == "first"
        assert ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV == "second"


def test_reset_auth_token_makes_ray_read_the_environment_again(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "first")
    ray_internals.reset_auth_token()
    loader = AuthenticationTokenLoader.instance()
    try:
        assert loader.has_token(ignore_auth_mode=True)
        monkeypatch.setenv("RAY_AUTH_TOKEN", "second")
        ray_internals.reset_auth_token()
        assert loader.get_raw_token(ignore_auth_mode=True) == "second"
    finally:
        ray_internals.reset_auth_token()


def test_list_node_types_omits_types_that_cannot_be_added(monkeypatch):
    groups = [NodeGroupConfig(resources={"CPU": 4}, max_count=2), NodeGroupConfig(resources={"CPU": 1})]
    monkeypatch.setattr(state.state, "get_cluster_config", lambda: ClusterConfig(node_group_configs=groups))
    assert ray_internals.list_node_types() == [{"CPU": 4}]


def test_get_actor_reads_tunes_trial_state():
    assert ray_internals.get_actor(SimpleNamespace(temporary_state=_TemporaryTrialState())) is None


def test_disable_node_services_replaces_the_worker_script():
    with ray_internals.disable_node_services("script.py"):
        assert parameter.RayParams().worker_path == "script.py"


def test_default_worker_script_exists():
    assert Path(ray_internals.DEFAULT_WORKER_SCRIPT).is_file()


def test_disable_actor_runtime_env_clears_tunes_variables():
    assert class_cache.DEFAULT_ENV_VARS
    with ray_internals.disable_actor_runtime_env():
        assert not class_cache.DEFAULT_ENV_VARS
        assert not class_cache.ENV_VARS_TO_PROPAGATE


def test_disable_callback_tagging_replaces_tunes_function():
    tag_callbacks = usage.tag_callbacks
    with ray_internals.disable_callback_tagging():
        assert usage.tag_callbacks is not tag_callbacks


def test_no_other_module_uses_rays_private_names():
    pattern = re.compile(r"\bray\._|temporary_state")
    module_names = [file.name for file in ROOT.glob("reidsearch/**/*.py") if pattern.search(file.read_text())]
    assert module_names == ["ray_internals.py"]
