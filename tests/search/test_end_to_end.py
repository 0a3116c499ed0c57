"""One search from the command line, on a local Ray with the real Tune."""

import re
import shutil
import subprocess
from types import SimpleNamespace

import pyarrow.parquet
import pytest

from reidsearch import api
from reidsearch.config.keys import build_config
from reidsearch.study.directory import StudyDirectory
from tests.helpers import COMMAND, LR, get_mlflow_runs, run_cli, run_to_completion, write_noise_image, write_space


@pytest.fixture(scope="module")
def search(tmp_path_factory, people):
    """A finished search that was given relative paths with spaces. It runs under strace where that is available."""
    root = tmp_path_factory.mktemp("work")
    shutil.copytree(people.parent, root / "my data")
    write_space(root, LR | {"loss.ohem.keep": [0.8, 1.0]}, pruner="none")
    can_trace = shutil.which("strace") and not subprocess.run(["strace", "true"], capture_output=True).returncode
    trace_path = tmp_path_factory.mktemp("trace") / "calls"
    strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind,sendto,sendmsg", "-o", trace_path]
    arguments = ["search", "space.yaml", "--data", "my data", "--out", "my study", "--trials", "3", "--parallel", "1"]
    command = [*(strace if can_trace else []), *COMMAND, *arguments]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    study = root / "my study"
    trials = StudyDirectory(study).load_trials()
    return SimpleNamespace(root=root, study=study, trials=trials, result=result, trace_path=trace_path)


def test_search_writes_only_its_study_directory(search):
    assert sorted(path.name for path in search.root.iterdir()) == ["my data", "my study", "space.yaml"]


def test_trials_table_has_a_complete_row_for_each_trial(search):
    table = pyarrow.parquet.read_table(search.study / "trials.parquet")
    assert {"number", "state", "value", "steps", "seconds", "params.train.lr"} <= set(table.column_names)
    assert table["params.train.lr"][0].as_py() == 1e-3
    assert table["state"].to_pylist() == ["complete"] * 3
    assert table == api.load_study(search.study)


def test_summary_names_best_trial_and_export_command(search):
    scores = [trial.get_value("mAP") for trial in search.trials]
    best_number = scores.index(max(scores))
    comparison = f"{scores[best_number] - scores[0]:+.2f} over trial 0" if best_number else "the recipe"
    assert f"in trial {best_number}, {comparison}." in search.result.stdout
    assert "reidsearch export 'my study'" in search.result.stdout


def test_log_is_short_and_plain_without_a_terminal(search):
    assert "\x1b" not in search.result.stderr
    assert len(search.result.stderr.splitlines()) < 15


def test_status_counts_finished_trials(search):
    assert "3 of 3 trials done" in run_cli("status", search.study).stdout


def test_search_uses_loopback_addresses_only(search):
    if not search.trace_path.exists():
        pytest.skip("needs strace")
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', search.trace_path.read_text()))
    assert "127.0.0.1" in addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_mlflow_has_a_parent_run_and_a_child_run_for_each_trial(search):
    client, parent, children = get_mlflow_runs(search.study)
    assert [run.data.metrics["mAP"] for run in children] == [trial.get_value("mAP") for trial in search.trials]
    assert re.fullmatch(r"#0 \(mAP [\d.]+\) lr=0.001 ohem.keep=1", children[0].info.run_name)
    assert children[0].data.params["train.steps"] == "12"
    assert len(client.get_metric_history(children[0].info.run_id, "loss.ratio")) > 3
    assert [artifact.path for artifact in client.list_artifacts(parent.info.run_id)] == ["best.yaml"]


def test_reused_worker_gives_the_scores_of_standalone_runs(search):
    expected = [run_to_completion(build_config(trial.config)).progress.final for trial in search.trials]
    assert [trial.progress.final for trial in search.trials] == expected


def test_exported_config_reproduces_the_best_score(search, tmp_path):
    assert "not confirmed" in run_cli("export", search.study, "-o", tmp_path / "best.yaml").stdout
    metrics = api.train(tmp_path / "best.yaml", split="validation", out=tmp_path / "model")
    assert metrics["mAP"] == max(trial.get_value("mAP") for trial in search.trials)


def test_resuming_a_changed_study_lists_the_changes(search, tmp_path, people):
    shutil.copytree(people.parent, tmp_path / "data")
    write_noise_image(next((tmp_path / "data" / "demo0000").iterdir()))
    space = write_space(tmp_path, {"train.lr": {"low": 1e-4, "high": 1}}, {"train.steps": 13}, pruner="none")
    with pytest.raises(api.UserError) as error:
        api.search(space, data=tmp_path / "data", out=search.study)
    for change in ("train.steps: was 12, is now 13", "search.train.lr", "images and labels"):
        assert change in str(error.value)
