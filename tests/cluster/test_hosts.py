"""The commands on three hosts that share only a network. The tests share one cluster, and run in order."""

import json
import re
import time

import pytest

from tests.cluster.network import HOME
from tests.cluster.ray_cluster import ADDRESS, JOBS_ADDRESS, SERVICES, start_ray_cluster
from tests.cluster.studies import assert_trials_match_undisturbed_runs, throttle_trials, write_throttled_space
from tests.helpers import ROOT, TINY, wait_until, write_space, write_yaml
from tests.search.studies import load_trials

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("hosts")]

_TIMEOUT_SECONDS = 600
_TINY_MODEL_OPTIONS = [
    f"--set={key}={json.dumps(TINY[key])}"
    for key in ("model.backbone", "model.pretrained", "input.size", "train.identities")
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with start_ray_cluster([tmp_path_factory.getbasetemp()], tmp_path_factory.mktemp("logs")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def search_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("search")


def run_on_cluster(cluster, is_job, *arguments):
    """Run a command as a Ray job or by the cluster's address, and assert that it succeeds."""
    if not is_job:
        cluster.run_command(*arguments, "--address", ADDRESS)
        return
    job_address = re.search(r"status (\S+)", cluster.run_command(*arguments, "--address", JOBS_ADDRESS))[1]
    assert "state: succeeded" in cluster.run_command("status", job_address, "--follow")


def list_mlflow_runs(cluster, study):
    """Return the sorted names and statuses of the runs of the study's trials on the MLflow server."""
    import reidsearch.tracking  # noqa: F401 (turns telemetry off)

    import mlflow  # isort: skip

    with cluster.network.switch.enter_network():
        client = mlflow.MlflowClient(SERVICES["REIDSEARCH_TRACKING_URI"])
        experiments = [item.experiment_id for item in client.search_experiments() if study.name in item.name]
        runs = client.search_runs(experiments)
    statuses = [(run.data.tags["run"], run.info.status) for run in runs]
    return sorted((name, status) for name, status in statuses if name.startswith("trials "))


def wait_for_new_checkpoints(cluster, driver):
    """Wait until two trials have each written a new checkpoint."""
    earlier_tags = cluster.get_checkpoint_tags().items()

    def has_new_checkpoints():
        assert driver.poll() is None, driver.stdout.read()
        time.sleep(1)
        return len(cluster.get_checkpoint_tags().items() - earlier_tags) >= 2

    wait_until(has_new_checkpoints, _TIMEOUT_SECONDS)


@pytest.mark.parametrize(
    ("statement", "expected"),
    [("ray.__version__ = '2.0.0'", "Ray: 2.0.0"), ("sys.version_info = (3, 11, 99)", "Python: 3.11.99")],
)
def test_driver_with_another_ray_or_python_version_is_refused(cluster, statement, expected):
    code = f"import sys, ray; from reidsearch.execution.connection import connect_ray; {statement}"
    output = cluster.head.run_command("python", "-c", f"{code}; connect_ray('{ADDRESS}').__enter__()", ok=False)
    assert expected in output.partition("UserError: Cannot join")[2]


def test_driver_with_a_wrong_token_is_refused(cluster):
    code = f"from reidsearch.execution.connection import connect_ray; connect_ray('{ADDRESS}').__enter__()"
    output = cluster.head.run_command("python", "-c", code, ok=False, env={"RAY_AUTH_TOKEN": "wrong"})
    assert "UserError: Cannot join" in output


def test_another_reidsearch_version_and_unshared_storage_are_named_before_any_trial(cluster, tmp_path, people):
    node, module = cluster.nodes[1], ROOT / "reidsearch/__main__.py"
    node.run_command("mount", "--bind", "/dev/null", module)
    try:
        command = ["search", write_throttled_space(tmp_path), "--data", people, "--out", tmp_path / "study"]
        output = cluster.run_command(*command, "--address", ADDRESS, ok=False, env={})
    finally:
        node.run_command("umount", module)
    assert re.search(rf"Node {cluster.nodes[0].address} cannot access .* Set --storage", output)
    assert re.search(rf"Node {node.address} has reidsearch .*, but the driver has reidsearch", output)
    assert not load_trials(tmp_path / "study")


def test_search_survives_a_partition_the_loss_of_the_head_and_a_lossy_link(cluster, search_directory, people):
    study, (first_node, second_node) = search_directory / "disturbed", cluster.nodes
    assert not any(node.get_path(path).exists() for node in cluster.nodes for path in (people, search_directory))
    command = ["search", write_throttled_space(search_directory), "--data", people, "--out", study, "--trials", 3]
    command += ["--address", ADDRESS, "--checkpoint-every", "2s"]
    with throttle_trials(cluster.nodes):
        driver = cluster.start_command(*command)
        wait_for_new_checkpoints(cluster, driver)
        with cluster.network.partition_host(second_node):
            assert any("will be retried" in line for line in driver.stdout)
        # Ray never readmits a node that it has declared dead: its raylet exits, and it joins as a new node.
        wait_until(lambda: "raylet" not in [process.name() for process in second_node.list_processes()])
        cluster.start_ray(second_node)
        wait_for_new_checkpoints(cluster, driver)

        cluster.head.kill_processes()
        for node in cluster.nodes:  # their raylets would exit after a minute without the head
            node.kill_processes()
        cluster.start_ray(cluster.head, *cluster.nodes)
    assert {trial.state for trial in load_trials(study)} == {"running"}
    with cluster.network.degrade_link(first_node, delay_seconds=0.02, loss_rate=0.02) as dropped_sizes:
        output = cluster.run_command(*command)
    assert dropped_sizes
    assert "up to 2 at once" in output
    assert_trials_match_undisturbed_runs(study, 3)
    assert list_mlflow_runs(cluster, study) == [(f"trials {number}", "FINISHED") for number in range(3)]
    assert not cluster.get_checkpoint_tags()
    assert not (study / "study.db").exists()
    for node in cluster.nodes:
        assert len(list(node.get_path(HOME).glob(".cache/reidsearch/images/*.npy"))) == 1


@pytest.mark.parametrize("is_job", [False, True])
def test_confirm_runs_by_address_and_as_a_job(cluster, search_directory, is_job):
    study, seed_count = search_directory / "disturbed", 2 + is_job
    run_on_cluster(cluster, is_job, "confirm", study, "--top", 1, "--seeds", seed_count)
    trial_count = len(load_trials(study, "confirm"))
    assert trial_count >= seed_count
    assert_trials_match_undisturbed_runs(study, trial_count, "confirm")


@pytest.mark.parametrize("is_job", [False, True])
def test_sweep_runs_by_address_and_as_a_job(cluster, tmp_path, people, is_job):
    sweep = write_yaml(tmp_path / "sweep.yaml", recipe="ratio-cpu", set=TINY, curves={"loss.ratio.weight": [0.5, 1]})
    study = tmp_path / f"curve-{is_job}"
    run_on_cluster(cluster, is_job, "sweep", sweep, "--data", people, "--out", study, "--seeds", 1)
    assert_trials_match_undisturbed_runs(study, 2)
    assert [status for _, status in list_mlflow_runs(cluster, study)] == ["FINISHED"] * 2


def test_search_runs_as_a_job(cluster, tmp_path, people):
    space = write_space(tmp_path, pruner="none")
    run_on_cluster(cluster, True, "search", space, "--data", people, "--out", tmp_path / "job", "--trials", 2)
    assert_trials_match_undisturbed_runs(tmp_path / "job", 2)


def test_auto_runs_as_a_job(cluster, tmp_path, people):
    run_on_cluster(cluster, True, "auto", people, "--time", "45s", "--out", tmp_path / "auto", *_TINY_MODEL_OPTIONS)
    assert (tmp_path / "auto/model/model.safetensors").is_file()
    assert (tmp_path / "auto/report/index.html").is_file()


def test_auto_refits_on_both_nodes_and_its_export_retrains_to_the_same_weights(cluster, tmp_path, people):
    study, model = tmp_path / "refit", tmp_path / "model"
    code = (  # a tiny network would never gain from a second worker
        "from reidsearch import cli; from reidsearch.automl import refit_workers;"
        "vars(refit_workers).update(_MIN_REFIT_SECONDS=0, _MIN_SPEEDUP=0, _MAX_TIMING_FRACTION=100); cli.main()"
    )
    command = ["auto", people, "--time", "40s", "--out", study, "--address", ADDRESS, *_TINY_MODEL_OPTIONS]
    cluster.head.run_command("python", "-c", code, *command, env=SERVICES)
    [run] = load_trials(study, "refit")
    assert (run.config["runtime.workers"], run.config["runtime.parallel_phase"]) == (2, "refit")
    assert run.progress.refit_steps > 0
    cluster.run_command("train", study / "best.yaml", "--out", model, "--address", ADDRESS)
    assert (model / "model.safetensors").read_bytes() == (study / "model/model.safetensors").read_bytes()
