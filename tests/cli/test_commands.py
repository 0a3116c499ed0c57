"""The commands' start-up, error messages, output and logging options."""

import json
import logging
import shlex
import subprocess
import sys
from types import SimpleNamespace

import pytest

from reidsearch.cli import app
from reidsearch.execution import submission
from tests.helpers import COMMAND, ROOT, run_cli, write_space

HEAVY_MODULES = {"torch", "ray", "optuna", "mlflow", "pyarrow", "numpy"}


@pytest.fixture
def package_logger():
    """The `reidsearch` logger, whose level is restored after the test."""
    logger = logging.getLogger("reidsearch")
    level = logger.level
    yield logger
    logger.setLevel(level)


@pytest.mark.parametrize(
    "arguments",
    ["--help", "search laptop --set train.lrr=1", "search laptop --verbose --set loss.ratio.weight=-1"],
)
def test_help_and_config_errors_import_no_heavy_module(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "reidsearch", *arguments.split()]
    import_log = subprocess.run(command, capture_output=True, text=True).stderr
    imported_modules = {line.split()[-1] for line in import_log.splitlines()}
    assert "cyclopts" in imported_modules
    assert not imported_modules & HEAVY_MODULES


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("search quickstrat", "Did you mean quickstart"),
        ("search quickstart --time soon", "not a duration"),
        ("search quickstart --checkpoint-every 5", "not a duration"),
        ("search quickstart --parallel 0", "at least 1"),
        ("search quickstart --gpus 2", "use --workers"),
        ("search quickstart --trials 0", "at least 1"),
        ("search quickstart --set train.lr", "KEY=VALUE"),
        ("search quickstart --data nowhere", "does not exist"),
        ("train quickstart --set model.backbone=resnet5O", "Did you mean resnet5"),
        ("sweep ratio --seeds 1000000000", "at most 1,000"),
        ("confirm . --top 0", "--top must be at least 1, but is 0"),
        ("confirm . --seeds 1", "--seeds must be from 2 to 1,000, but is 1"),
        ("match model gallery images --threshold -2", "from -1 to 1, but is -2"),
        ("match model gallery images --false-accept-rate 1", "below 1, but is 1"),
        ("data crop video --out crops --min-visibility 2", "from 0 to 1, but is 2"),
        ("ui . --port 99999", "from 1 to 65535"),
        ("status .", "not a study directory"),
        ("evaluate missing.parquet", "does not exist"),
        ("evaluate missing.parquet --quiet", "does not exist"),
        ("evaluate . --data .", "--data needs a model directory"),
        ("data check .", "No known layout"),
        ("list --verbose --quiet", "Mutually exclusive"),
    ],
)
def test_invalid_input_prints_short_error_and_writes_nothing(arguments, expected_message, tmp_path):
    result = run_cli(*arguments.split(), ok=False, cwd=tmp_path)
    assert expected_message in result.stderr
    assert len(result.stderr.splitlines()) < 5
    assert not list(tmp_path.iterdir())


def test_space_that_does_not_fit_data_creates_no_study(tmp_path, people):
    space = write_space(tmp_path, {"train.identities": [4, 64]})
    result = run_cli("search", space, "--data", people, "--out", tmp_path / "study", ok=False)
    assert "train.identities is searched up to 64" in result.stderr
    assert not (tmp_path / "study").exists()


def test_search_does_not_overwrite_foreign_mlflow_store(tmp_path, people):
    (tmp_path / "mlflow.db").write_text("user data")
    result = run_cli("search", write_space(tmp_path), "--data", people, "--out", tmp_path, ok=False)
    assert "would be replaced" in result.stderr
    assert (tmp_path / "mlflow.db").read_text() == "user data"


def test_data_check_prints_split_counts_as_json(people, capsys):
    app(["data", "check", str(people), "--json"])
    splits = json.loads(capsys.readouterr().out)["splits"]
    assert {name: (counts["images"], counts["identities"]) for name, counts in splits.items()} == {
        "train": (144, 24),
        "query": (24, 8),
        "gallery": (24, 8),
    }


def test_evaluate_prints_scores_with_and_without_reranking_as_json():
    result = run_cli("evaluate", ROOT / "tests/evaluation/ranking/single_modal.parquet", "--rerank", "--json")
    scores = json.loads(result.stdout)
    assert (scores["mAP"], scores["without_rerank"]["mAP"]) == pytest.approx((73.4979, 64.3003), abs=0.01)


def test_list_shows_builtin_files():
    assert "quickstart-tvtr" in run_cli("list").stdout


def test_keys_shows_symbols():
    assert "λ" in run_cli("keys", "ratio").stdout


def test_copy_refuses_to_overwrite_file(tmp_path):
    run_cli("copy", "space", "laptop", cwd=tmp_path)
    assert "exists" in run_cli("copy", "space", "laptop", ok=False, cwd=tmp_path).stderr


def test_schema_describes_space_by_default():
    assert "search" in json.loads(run_cli("schema").stdout)["properties"]


@pytest.mark.parametrize(
    ("arguments", "expected_level"),
    [
        ("list", logging.INFO),
        ("list --verbose", logging.DEBUG),
        ("list --quiet", logging.WARNING),
        ("--quiet list", logging.WARNING),
    ],
)
def test_logging_option_sets_level(arguments, expected_level, package_logger):
    app.meta(arguments)
    assert package_logger.level == expected_level


def test_quiet_hides_messages_but_not_results(package_logger, capsys):
    app.meta("schema --quiet")
    logging.getLogger("reidsearch.search").info("progress")
    logging.getLogger("reidsearch.search").warning("warning")
    output = capsys.readouterr()
    assert output.err == "warning\n"
    assert "properties" in json.loads(output.out)


def test_interrupt_prints_command_to_resume_and_exits_with_130():
    script = (
        "from unittest.mock import patch; from reidsearch.cli import main\n"
        "with patch('reidsearch.config.catalogue.build_json_schema', side_effect=KeyboardInterrupt): main()"
    )
    result = subprocess.run([sys.executable, "-c", script, "schema", "config"], capture_output=True, text=True)
    assert result.returncode == 130
    assert result.stderr.endswith("To resume:\n  reidsearch schema config\n")


def test_verbose_adds_traceback_to_error(tmp_path):
    result = subprocess.run([*COMMAND, "status", ".", "--verbose"], capture_output=True, text=True, cwd=tmp_path)
    assert "Traceback" in result.stderr
    assert result.stderr.splitlines()[-1].startswith("Error: ")


@pytest.mark.parametrize("option", ["--verbose", "--quiet"])
def test_submitted_job_receives_logging_option(option, package_logger, monkeypatch):
    entrypoints = []
    client = SimpleNamespace(submit_job=lambda entrypoint, runtime_env: entrypoints.append(entrypoint))
    monkeypatch.setattr(submission, "JobSubmissionClient", lambda address: client)
    arguments = ["search", "quickstart", option, "--out", "/runs/study"]
    monkeypatch.setattr(sys, "argv", ["reidsearch", *arguments, "--address", "http://127.0.0.1:8265"])
    app.meta(sys.argv[1:])
    assert entrypoints == [shlex.join(["python", "-m", "reidsearch", *arguments, "--address", "auto"])]
