"""Fine-tuning a saved model, and scoring it on other data."""

import json
import shutil

import pyarrow.csv
import pyarrow.parquet
import pytest

from reidsearch import api
from reidsearch.cli import app
from reidsearch.errors import UserError
from tests.helpers import LR, train_tiny_model, write_noise_image, write_yaml
from tests.search.studies import replace_tune


def write_identities(directory, names):
    for name in names:
        for index in range(3):
            write_noise_image(directory / str(name) / f"{index}.png")
    return directory


def train_from_model(model, data, output_directory, step_count=2, **options):
    overrides = {"model.weights": model, "train.steps": step_count, "runtime.threads": 1}
    return api.train("ratio-cpu", data=data, out=output_directory, set=overrides, **options)


def read_split_by_identity(model_directory):
    options = pyarrow.csv.ConvertOptions(column_types={"identity": "string"})
    table = pyarrow.csv.read_csv(model_directory / "split.csv", convert_options=options)
    return dict(zip(table["identity"].to_pylist(), table["split"].to_pylist(), strict=True))


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [("jlsn-cpu", {"model__whitening": 0.5, "test__mirror": True}), ("pose-cpu", {}), ("tvtr-cpu", {})],
)
def test_fine_tuning_for_zero_steps_keeps_the_score(people, tmp_path, recipe, overrides):
    base_metrics = train_tiny_model(people, tmp_path / "base", recipe, **overrides)
    metrics = train_from_model(tmp_path / "base", people, tmp_path / "tuned", 0)
    map_without_rerank = base_metrics.get("without_rerank", base_metrics)["mAP"]
    assert metrics["fine_tuned"]
    assert metrics["mAP"] == base_metrics["mAP"]
    assert metrics["untrained"]["mAP"] == map_without_rerank
    shutil.rmtree(tmp_path / "base")
    assert api.evaluate(tmp_path / "tuned", data=people)["mAP"] == pytest.approx(map_without_rerank, abs=0.01)


def test_generated_split_never_scores_identities_of_any_earlier_model(tmp_path):
    data = write_identities(tmp_path / "data", range(12))
    first_metrics = train_tiny_model(data, tmp_path / "first")
    assert train_from_model(tmp_path / "first", data, tmp_path / "same", 0)["mAP"] == first_metrics["mAP"]
    with pytest.raises(UserError, match="has trained on the rest"):
        train_from_model(tmp_path / "first", data, tmp_path / "rejected", split="validation")
    train_from_model(tmp_path / "first", write_identities(tmp_path / "other", "abcdefgh"), tmp_path / "second")
    train_from_model(tmp_path / "second", write_identities(data, range(12, 20)), tmp_path / "third")
    first_splits, third_splits = (read_split_by_identity(tmp_path / name) for name in ("first", "third"))
    trained_names = {name for name, split in first_splits.items() if split in ("train", "validation")}
    assert {third_splits[name] for name in trained_names} == {"train"}


@pytest.mark.parametrize("has_history", [True, False])
def test_explicit_test_split_with_trained_identities_is_rejected(tmp_path, has_history):
    write_identities(tmp_path / "first/train", ["ann", "bo", "7", "8"])
    write_identities(tmp_path / "first/test", ["cy", "di"])
    train_tiny_model(tmp_path / "first", model := tmp_path / "model")
    if not has_history:
        (model / "trained_on.json").unlink()
    write_identities(tmp_path / "second/train", ["ed", "flo"])
    write_identities(tmp_path / "second/test", ["7", "gus"])
    assert api.evaluate(model, data=tmp_path / "second")["identities"] == 2
    write_identities(tmp_path / "second/test", ["Ann"])
    shutil.copytree(tmp_path / "first/train/bo", tmp_path / "second/test/renamed")
    message = r"trained on 2 identities.*Ann, renamed"
    with pytest.raises(UserError, match=message):
        train_from_model(model, tmp_path / "second", tmp_path / "out")
    with pytest.raises(UserError, match=message):
        api.evaluate(model, data=tmp_path / "second")


def test_export_of_a_fine_tuning_search_reproduces_its_best_trial(model, tmp_path):
    data = write_identities(tmp_path / "data", "abcdefghijkl")
    space = write_yaml(tmp_path / "space.yaml", recipe="ratio-cpu", search=LR)
    overrides = {"model.weights": model, "train.steps": 4}
    with replace_tune():
        study = api.search(
            space, data=data, out=tmp_path / "study", trials=2, set=overrides, launch=api.Launch(parallel=1)
        )
    api.export(study, tmp_path / "best.yaml")
    metrics = api.train(tmp_path / "best.yaml", out=tmp_path / "retrained", split="validation")
    assert metrics["mAP"] == max(api.load_study(study)["value"].to_pylist())
    assert metrics["fine_tuned"]


def test_fine_tuning_with_another_architecture_is_rejected(model, people, tmp_path):
    with pytest.raises(UserError, match="does not fit this config"):
        api.train("ratio-cpu", data=people, out=tmp_path, set={"model.weights": model, "model.head": "fc"})


def test_evaluate_scores_all_identities_of_a_new_data_set(model, tmp_path):
    assert api.evaluate(model, data=write_identities(tmp_path, "abcdefg"))["identities"] == 7


def test_evaluate_on_the_training_data_set_reproduces_the_stored_score(model, people):
    expected_map = json.loads((model / "metrics.json").read_text())["mAP"]
    assert api.evaluate(model, data=people)["mAP"] == pytest.approx(expected_map, abs=0.01)


def test_camera_pair_score_equals_the_score_of_those_cameras_alone(model, people, tmp_path):
    table = api.embed(model, people, tmp_path / "all.parquet")
    pairs = api.evaluate(tmp_path / "all.parquet", by_camera=True)["camera_pairs"]
    assert len(pairs) > 5
    assert all(pair["query_camera"] != pair["gallery_camera"] for pair in pairs)
    for pair in pairs[:3]:
        is_in_pair = [row["camera"].lstrip("c") == pair[f"{row['split']}_camera"] for row in table.to_pylist()]
        pyarrow.parquet.write_table(table.filter(is_in_pair), tmp_path / "pair.parquet")
        assert api.evaluate(tmp_path / "pair.parquet")["mAP"] == pytest.approx(pair["mAP"])


def test_evaluate_command_names_the_weakest_camera_pair(model, people, capsys):
    app(map(str, ["evaluate", model, "--data", people, "--by-camera"]))
    assert "The weakest is from" in capsys.readouterr().out
