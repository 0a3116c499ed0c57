"""Splits and scores under data.individuals=known."""

import pytest
from PIL import ExifTags, Image

from reidsearch import api
from reidsearch.config.schema import DataConfig
from reidsearch.data.splits import select_validation_rows
from reidsearch.data.validation import inspect_dataset
from reidsearch.errors import UserError
from tests.helpers import train_tiny_model, write_smooth_image

KNOWN_INDIVIDUALS = {"data.individuals": "known"}


def write_herd(root, burst_evidence="frames"):
    """Write five animals, each in six bursts of three photos. A file's name starts with the index of its burst."""
    manifest_rows = ["path,identity,track"]
    for photo in range(90):
        burst, animal = photo // 3, "ABCDE"[photo // 18]
        directory = root / animal / (f"burst{burst}" if burst_evidence == "directories" else "")
        seed = burst if burst_evidence == "frames" else photo
        file = write_smooth_image(directory / f"{burst}x{photo}.png", seed, noise=20)
        manifest_rows.append(f"{file},{animal},{burst % 6}")
        if burst_evidence == "times":
            exif = Image.Exif()
            exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: f"2020:01:01 10:{burst:02}:0{photo % 3}"}
            Image.open(file).copy().save(file, exif=exif)
    if burst_evidence == "tracks":
        (root / "manifest.csv").write_text("\n".join(manifest_rows))
    return root


def get_file_names(table):
    return {path.rpartition("/")[2] for path in table["path"].to_pylist()}


def get_burst_indices(table):
    return {name.partition("x")[0] for name in get_file_names(table)}


def inspect_known_individuals(path):
    return inspect_dataset(DataConfig(path=str(path), individuals="known"))


@pytest.fixture
def explicit_split(tmp_path):
    """The herd in train/, and one new photo of each animal in test/."""
    write_herd(tmp_path / "train")
    for seed, animal in enumerate("ABCDE", 100):
        write_smooth_image(tmp_path / "test" / animal / "new.png", seed)
    return tmp_path


@pytest.fixture(scope="module")
def trained_herd(tmp_path_factory):
    """The herd's directory, the directory of a model trained on it, and the model's metrics."""
    directory = tmp_path_factory.mktemp("herd")
    data, model = write_herd(directory / "data"), directory / "model"
    return data, model, train_tiny_model(data, model, data__individuals="known", train__refit_steps=0)


@pytest.mark.parametrize("burst_evidence", ["frames", "tracks", "directories", "times"])
def test_generated_splits_have_every_individual_and_disjoint_bursts(tmp_path, burst_evidence):
    dataset = inspect_known_individuals(write_herd(tmp_path, burst_evidence))
    pool = dataset.select_rows("train")
    is_validation = select_validation_rows(dataset, 0.2, 0)
    tables = [pool.filter(~is_validation), pool.filter(is_validation), dataset.select_rows("query")]
    assert not dataset.problems
    assert sum(len(get_burst_indices(table)) for table in tables) == 30
    assert [len(table["identity"].unique()) for table in tables] == [5, 5, 5]
    assert get_burst_indices(dataset.select_rows("gallery")) == get_burst_indices(pool)


def test_explicit_splits_share_identities_only_for_known_individuals(explicit_split):
    assert "data.individuals=known" in api.check_data(explicit_split)["problems"][0]
    assert api.check_data(explicit_split, set=KNOWN_INDIVIDUALS)["test"] == {"identities": 5, "queries": 5}


def test_test_image_in_a_training_burst_is_left_out_with_a_note(explicit_split):
    write_smooth_image(explicit_split / "test/A/again.png", 0, noise=20)
    dataset = inspect_known_individuals(explicit_split)
    assert not dataset.problems
    assert "again.png" not in get_file_names(dataset.table)
    assert get_file_names(dataset.select_rows("query")) == {"new.png"}
    [note] = [note for note in dataset.notes if note.startswith("1 of the 6 test images")]
    assert "again.png" in note


def test_burst_stays_in_the_first_of_train_and_validation_that_has_it(explicit_split):
    write_smooth_image(explicit_split / "validation/A/in-train.png", 0, noise=20)
    write_smooth_image(explicit_split / "validation/A/first.png", 200)
    write_smooth_image(explicit_split / "test/A/second.png", 200, noise=20)
    dataset = inspect_known_individuals(explicit_split)
    assert not dataset.problems
    assert "in-train.png" in get_file_names(dataset.select_rows("train"))
    assert get_file_names(dataset.select_rows("validation")) == {"first.png"}
    assert "second.png" not in get_file_names(dataset.table)


def test_divided_burst_is_refused_if_no_query_would_remain(tmp_path):
    write_herd(tmp_path / "train")
    write_smooth_image(tmp_path / "test/A/again.png", 0, noise=20)
    problems = inspect_known_individuals(tmp_path).problems
    assert "1 bursts" in problems[0]
    assert "again.png" in problems[0]


def test_divided_burst_is_refused_under_split_version_1(explicit_split):
    write_smooth_image(explicit_split / "test/A/again.png", 0, noise=20)
    [problem] = api.check_data(explicit_split, set=KNOWN_INDIVIDUALS | {"data.split_version": 1})["problems"]
    assert "near-identical" in problem
    assert "again.png" in problem


def test_data_with_few_identities_suggests_known_individuals(tmp_path):
    assert any("data.individuals=known" in note for note in api.check_data(write_herd(tmp_path))["notes"])


def test_individuals_with_one_burst_each_are_refused(tmp_path):
    for photo in range(12):
        write_smooth_image(tmp_path / "ABC"[photo % 3] / f"{photo}.png", photo % 3, noise=20)
    assert "all one burst" in api.check_data(tmp_path, set=KNOWN_INDIVIDUALS)["problems"][0]


def test_train_scores_every_individual(trained_herd):
    _, _, metrics = trained_herd
    assert metrics["identities"] == 5
    assert metrics["known_individuals"]


def test_validation_run_scores_every_individual(trained_herd, tmp_path):
    data, _, _ = trained_herd
    assert train_tiny_model(data, tmp_path / "trial", split="validation", data__individuals="known")["identities"] == 5


def test_evaluate_reproduces_the_score_of_train(trained_herd, tmp_path):
    data, model, metrics = trained_herd
    api.embed(model, data, tmp_path / "embeddings.parquet")
    assert api.evaluate(tmp_path / "embeddings.parquet")["mAP"] == pytest.approx(metrics["mAP"], abs=0.01)
    assert api.evaluate(model, data=data)["mAP"] == pytest.approx(metrics["mAP"], abs=0.01)


def test_saved_split_has_the_queries_of_train(trained_herd, tmp_path):
    _, model, metrics = trained_herd
    new_metrics = train_tiny_model(model / "split.csv", tmp_path / "model", data__individuals="known")
    assert new_metrics["queries"] == metrics["queries"]


def test_fine_tuning_without_new_photos_is_refused(trained_herd, tmp_path):
    data, model, _ = trained_herd
    overrides = KNOWN_INDIVIDUALS | {"model.weights": model}
    with pytest.raises(UserError, match="Add new photos"):
        api.train("ratio-cpu", data=data, out=tmp_path / "model", set=overrides, split="validation")
