"""`auto` from end to end, on a tiny network."""

import html
import json
import math
import re
import shutil
import time
from pathlib import Path
from unittest.mock import patch

import pytest
import safetensors.torch
import torch

from reidsearch import api
from reidsearch.automl.request import TimeBudget
from reidsearch.automl.successive_halving import SuccessiveHalvingSuggester
from reidsearch.inference.latency import measure_deployed_latency
from reidsearch.study.automl_description import describe_plan, describe_selection
from reidsearch.study.directory import StudyDirectory
from reidsearch.training.refit import RefitTrainingLoop
from reidsearch.training.trainer import Trainer
from tests.data.mot_sequences import write_sequence
from tests.formats.stored_studies import restore_study
from tests.helpers import create_trainer, get_mlflow_runs, make_tiny_config, run_cli, write_smooth_image, write_space
from tests.search.studies import replace_tune

TINY_MODEL = {"model.backbone": "test_resnet", "model.pretrained": False, "input.size": [32, 16], "train.identities": 4}


@pytest.fixture(scope="module")
def auto_run(people, tmp_path_factory):
    """Return the study directory and the command's result."""
    output_directory = tmp_path_factory.mktemp("auto") / "a run"
    (output_directory / "checkpoints").mkdir(parents=True)
    (output_directory / "checkpoints" / "trials-0").write_bytes(b"damaged")
    options = [f"--set={key}={json.dumps(value)}" for key, value in TINY_MODEL.items()]
    result = run_cli("auto", people, "--time", "30s", "--out", output_directory, "--parallel", 1, *options)
    return StudyDirectory(output_directory), result


@pytest.fixture
def study(auto_run):
    return auto_run[0]


@pytest.fixture
def study_copy(study, tmp_path):
    return StudyDirectory(shutil.copytree(study.path, tmp_path / "copy"))


def load_weights(model_directory):
    return safetensors.torch.load_file(model_directory / "model.safetensors")


def load_metrics(study):
    return json.loads((study.path / "model/metrics.json").read_text())


def test_trials_use_validation_and_the_model_is_scored_on_test(study):
    assert set(api.load_study(study.path)["split"].to_pylist()) == {"validation"}
    assert load_metrics(study)["split"] == "test"


def test_console_and_report_give_the_score_and_the_reasons(auto_run):
    study, result = auto_run
    auto = study.load_metadata().auto
    explanation = [*describe_plan(auto), *describe_selection(auto, study.load_trials())]
    expected_texts = [f"scores {load_metrics(study)['mAP']:.2f} ± ", "first match is correct for", *explanation]
    page = html.unescape((study.path / "report/index.html").read_text())
    assert [text for text in expected_texts if text not in result.stdout] == []
    assert [text for text in expected_texts if text not in page] == []


def test_progress_gives_the_remaining_time_budget(auto_run):
    remaining_seconds = [int(match) for match in re.findall(r"about (\d+)s left", auto_run[1].stderr)]
    assert remaining_seconds == sorted(remaining_seconds, reverse=True)
    assert 0 < remaining_seconds[0] < 30


def test_delivered_model_embeds_images(study, people):
    assert len(api.load_model(study.path / "model").embed(list(people.parent.rglob("*.jpg"))[:3])) == 3


def test_mlflow_has_each_trial_and_the_final_run(study):
    assert len(get_mlflow_runs(study.path)[2]) == sum(
        len(study.load_trials(stage)) for stage in ("trials", "refit", "final")
    )


def test_corrupt_checkpoint_of_a_trial_is_reported_and_kept(auto_run):
    study, result = auto_run
    [checkpoint] = study.path.glob("checkpoints/corrupt-*")
    assert checkpoint.read_bytes() == b"damaged"
    assert checkpoint.name in result.stderr


def test_export_retrains_to_the_same_model(study, tmp_path):
    api.export(study.path, tmp_path / "best.yaml")
    metrics = api.train(tmp_path / "best.yaml", out=tmp_path / "model")
    final_run = study.load_trials("final")[-1]
    torch.testing.assert_close(load_weights(tmp_path / "model"), load_weights(study.path / "model"), rtol=0, atol=0)
    assert (metrics["steps"], metrics["mAP"]) == (final_run.progress.steps, final_run.get_value("mAP"))


def test_repeated_command_runs_no_trial(study, study_copy, people):
    api.auto(people, time="30s", out=study_copy.path, set=TINY_MODEL)
    assert study_copy.load_trials() == study.load_trials()
    assert study_copy.load_trials("final") == study.load_trials("final")


def test_resuming_with_other_overrides_is_refused(study_copy, people):
    with pytest.raises(api.UserError, match=r"train\.lr: was not set"):
        api.auto(people, time="30s", out=study_copy.path, set=TINY_MODEL | {"train.lr": 0.1})


def test_search_into_an_auto_study_is_refused(study_copy, people, tmp_path):
    with pytest.raises(api.UserError, match="run of auto"):
        api.search(write_space(tmp_path), data=people, out=study_copy.path)


def test_only_the_checkpoints_that_a_longer_time_needs_are_kept(study):
    [member], [refit_run] = study.load_metadata().auto.delivered.selection.trials, study.load_trials("refit")
    expected = {
        f"{kind}-{run}" for kind in ("state", "output") for run in (f"trials-{member}", f"refit-{refit_run.number}")
    }
    assert {file.name for file in study.path.glob("checkpoints/*") if "corrupt" not in file.name} == expected


@pytest.fixture
def slow_steps(monkeypatch):
    """Slow training down, so that deadlines end the runs, and remove the fixed parts of the time budget."""
    train = Trainer.train
    monkeypatch.setattr(Trainer, "train", lambda trainer, count: (time.sleep(0.1 * count), train(trainer, count)))
    monkeypatch.setattr("reidsearch.automl.request.MIN_SECONDS", 0)
    monkeypatch.setattr("reidsearch.automl.request._MIN_CLOSING_SECONDS", 0)
    monkeypatch.setattr("reidsearch.automl.request._MAX_CLOSING_FRACTION", 0)


def test_interrupted_refit_leaves_a_model_and_a_longer_time_continues_it(people, tmp_path, slow_steps):
    study = StudyDirectory(tmp_path / "out")
    options = {"out": study.path, "set": TINY_MODEL, "launch": api.Launch(parallel=1)}
    with replace_tune():
        with (
            patch.object(RefitTrainingLoop, "_finish_run", side_effect=KeyboardInterrupt),
            pytest.raises(KeyboardInterrupt),
        ):
            api.auto(people, time="4s", **options)
        trials = study.load_trials()
        assert study.load_metadata().auto.delivered.is_interim
        assert api.load_model(study.path / "model").config.train.steps == trials[-1].progress.steps < 60
        api.auto(people, time="4s", **options)
        first_model = study.load_metadata().auto.delivered
        options["time"] = f"{math.ceil(1.3 * study.load_metadata().seconds) + 4}s"
        with patch.object(SuccessiveHalvingSuggester, "ask", side_effect=[KeyboardInterrupt, None]):
            with pytest.raises(KeyboardInterrupt):
                api.auto(people, **options)
            api.auto(people, **options)
    second_model = study.load_metadata().auto.delivered
    assert study.load_trials() == trials
    assert second_model.config["train.refit_steps"] > first_model.config["train.refit_steps"] > 0
    assert second_model.archive_directory == f"models/run-{first_model.run}"
    api.train(study.path / "best.yaml", out=tmp_path / "retrained")
    torch.testing.assert_close(load_weights(tmp_path / "retrained"), load_weights(study.path / "model"), rtol=0, atol=0)


def test_trial_that_is_pruned_without_a_score_is_listed_and_repeated(people, tmp_path, slow_steps):
    def find_stop_cause(suggester, trial):
        return None if trial.number else "too slow"

    with replace_tune(), patch.object(SuccessiveHalvingSuggester, "find_stop_cause", find_stop_cause):
        api.auto(people, time="6s", out=tmp_path, set=TINY_MODEL, launch=api.Launch(parallel=1))
    pruned, repeated, *_ = StudyDirectory(tmp_path).load_trials()
    assert (pruned.state, pruned.cause, pruned.progress.history) == ("pruned", "too slow", [])
    assert (repeated.state, repeated.config["train.lr"]) == ("complete", pruned.config["train.lr"])
    assert "embeds too slowly" in (tmp_path / "report/index.html").read_text()
    statuses = {run.data.tags["run"]: run.info.status for run in get_mlflow_runs(tmp_path)[2]}
    assert (statuses["trials 0"], statuses["trials 1"]) == ("KILLED", "FINISHED")


def test_study_of_format_2_continues_with_a_longer_time(people, tmp_path, slow_steps):
    stored = Path(__file__).parents[1] / "formats/2/auto"
    study = restore_study(stored, stored / "study.sql", tmp_path / "auto", people)
    old_trials = study.load_trials()
    with (
        replace_tune(),
        patch("reidsearch.automl.delivery.restore_delivered_model"),
        patch.object(TimeBudget, "remaining_seconds", 2),
        patch.object(SuccessiveHalvingSuggester, "remaining_seconds", 1),
    ):
        api.auto(people, time="90s", out=study.path, set=TINY_MODEL, launch=api.Launch(parallel=1))
    assert study.load_trials()[: len(old_trials)] == old_trials
    assert [record.config["train.schedule"] for record in study.load_metadata().auto.models] == ["linear", "averaged"]
    assert api.load_model(study.path / "model").config.data.split_version == 1


@pytest.mark.parametrize("labels", ["tracks", "none"])
def test_footage_and_unlabelled_crops_end_in_a_model_that_is_selected_by_the_proxy(tmp_path, slow_steps, labels):
    for seed in range(4 if labels == "tracks" else 0):
        write_sequence(tmp_path / "data" / f"door{seed}", seed, video=not seed)
    for seed in range(80 if labels == "none" else 0):
        write_smooth_image(tmp_path / "data" / f"{seed}.png", seed)
    with replace_tune():
        path = api.auto(
            tmp_path / "data", time="3s", out=tmp_path / "out", set=TINY_MODEL, launch=api.Launch(parallel=1)
        )
        verdict = api.confirm(path, top=1, seeds=2, launch=api.Launch(parallel=1))
    study = StudyDirectory(path)
    assert (load_metrics(study)["labels"], study.load_metadata().metric) == (labels, "proxy")
    assert load_metrics(study)["refit_steps"] > 0
    assert "proxy on validation" in (path / "report/index.html").read_text()
    assert "auto's choice" in verdict.lower()


def test_label_free_study_with_a_labelled_test_split_continues_with_a_longer_time(people, tmp_path, slow_steps):
    options = {"out": tmp_path, "set": TINY_MODEL | {"data.labels": "tracks"}, "launch": api.Launch(parallel=1)}
    study = StudyDirectory(tmp_path)
    with replace_tune():
        api.auto(people, time="3s", **options)
        api.auto(people, time=f"{math.ceil(1.3 * study.load_metadata().seconds) + 3}s", **options)
    assert [run.metric for run in study.load_trials("refit")] == ["mAP"] * 2


def test_latency_is_measured_in_onnxruntime(people):
    pytest.importorskip("onnxruntime")
    with patch("reidsearch.training.embedder.Embedder.measure_latency", side_effect=AssertionError):
        assert 0 < measure_deployed_latency(create_trainer(make_tiny_config(people))) < 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "5s"}, "at least 30s"),
        ({"time": "soon"}, "not a duration"),
        ({"max_latency": 0}, "above 0"),
        ({"set": {"train.steps": 5}}, "auto chooses"),
        ({"set": {"train.schedule": "cosine"}}, "auto chooses"),
        ({"set": {"train.rate": 5}}, "Unknown key"),
        ({}, "its model would be replaced"),
    ],
)
def test_invalid_arguments_are_refused(people, tmp_path, options, message):
    (tmp_path / "model").mkdir()
    with pytest.raises(api.UserError, match=message):
        api.auto(people, out=tmp_path, **options)
