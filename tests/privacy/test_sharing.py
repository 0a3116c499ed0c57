"""`share`, and the anonymization behind it."""

import shutil

import pytest

from reidsearch import api
from reidsearch.config.sweep import load_sweep
from reidsearch.records import Trial
from reidsearch.records.anonymization import anonymize_paths, anonymize_trial
from reidsearch.reporting.tables import shorten_paths
from reidsearch.study.metadata import StudyMetadata
from reidsearch.study.sharing import anonymize_study
from reidsearch.study.sweep_runs import create_run_labeller
from tests.helpers import write_yaml


def test_shared_copy_has_no_private_byte_and_same_results(private_study, find_leaks, tmp_path):
    table = api.load_study(private_study.path)
    copy = api.share(private_study.path, tmp_path / "shared")
    assert find_leaks(copy) == []
    assert api.load_study(copy) == table
    shutil.rmtree(private_study.path.parent)
    assert api.export(copy) == (copy / "best.yaml").read_text()


@pytest.mark.parametrize(
    "text",
    ["/home/zqx/data", "/zqx a, b='c'/d\ne/data", "Cannot load /home/zqx/data", "w='/zqx/x' + w=/zqx/data"],
)
def test_anonymized_text_keeps_only_last_path_component(text):
    anonymized = anonymize_paths(text)
    assert "zqx" not in anonymized
    assert anonymized.endswith("/data")


@pytest.mark.parametrize("text", ["hf-hub:timm/resnet18", "w/o BN", "CE / triplet", "3 +/- 1 ms/image", "code/a.py:A"])
def test_text_without_absolute_path_is_unchanged(text):
    assert anonymize_paths(text) == text


def test_local_report_shortens_path_with_punctuation_in_directory():
    assert shorten_paths("a='/home/o'brien/k=4,v2/data', b=/runs/model") == "a='…/data', b=…/model"


def test_anonymized_paths_stay_distinct():
    assert len(set(anonymize_paths(["/a/data", "/b/data", "/a/data"]))) == 2


def test_anonymized_sweep_still_labels_its_runs(tmp_path):
    weights = [f"/zqx/{name}/weights.pth" for name in "ab"]
    file = write_yaml(tmp_path / "sweep.yaml", recipe="ratio-cpu", curves={"model.weights": weights})
    sweep, _ = load_sweep(file, None, [], cpu_size=False)
    metadata = StudyMetadata(id="0", name="sweep", sweep=sweep, data=[])
    trials = [Trial(number=0, params={}, config=condition.options[0].config) for condition in sweep.conditions]
    labels = [create_run_labeller(anonymize_study(metadata))(anonymize_trial(trial))["variant"] for trial in trials]
    assert labels == [f"model.weights={path}" for path in anonymize_paths(weights)]


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        ("the loss was not finite by step 20", "the loss was not finite by step 20"),
        ("OSError: cannot read anna_1.jpg", "OSError"),
        ("anna has no second image", "an error"),
    ],
)
def test_anonymized_cause_keeps_only_its_kind(cause, expected):
    assert anonymize_trial(Trial(number=0, params={}, config={}, cause=cause)).cause == expected
