import pytest

from reidsearch import api
from reidsearch.config.schema import DataConfig
from reidsearch.data.mot.footage import prepare_footage
from reidsearch.data.prepared_splits import plan_splits
from reidsearch.data.validation import load_dataset
from reidsearch.errors import UserError
from reidsearch.records import PROXY
from tests.data.mot_sequences import write_sequence
from tests.helpers import train_tiny_model, write_smooth_image


def write_crops(directory, format_name, count=60):
    for index in range(count):
        write_smooth_image(directory / format_name(index), index)
    return directory


def write_manifest(directory, header, format_cells):
    write_crops(directory, "{}.png".format)
    lines = [f"path,{header}", *(f"{index}.png,{format_cells(index)}" for index in range(60))]
    (directory / "manifest.csv").write_text("\n".join(lines))
    return directory


def load(path, **settings):
    return load_dataset(DataConfig(path=str(path), **settings))


def test_flat_directory_trains_without_labels_and_reports_only_the_proxy(tmp_path):
    crops = write_crops(tmp_path / "crops", "crop_{}.png".format)
    assert not api.check_data(crops)["problems"]
    metrics = train_tiny_model(crops, tmp_path / "model", train__steps=2)
    assert (metrics["labels"], PROXY in metrics, list(metrics["untrained"])) == ("none", True, [PROXY])
    assert "mAP" not in (tmp_path / "model" / "metrics.json").read_text()
    assert len(api.embed(tmp_path / "model", crops, tmp_path / "crops.parquet")) == 60
    original, saved = load(crops), load(tmp_path / "model" / "split.csv")
    assert (saved.labels, saved.has_test_labels) == ("none", False)
    assert saved.select_rows("query")["digest"] == original.select_rows("query")["digest"]


def test_file_names_do_not_affect_unlabelled_data(tmp_path):
    first = load(write_crops(tmp_path / "first", lambda index: f"{index % 7}/{index}.png"), labels="none")
    second = load(write_crops(tmp_path / "second", lambda index: f"{100 - index}.png"))
    assert first.table.select(["identity", "split"]) == second.table.select(["identity", "split"])


def test_unlabelled_crops_keep_their_cameras_and_a_labelled_test_split(tmp_path):
    write_crops(tmp_path / "train", lambda index: f"cam{index % 2}_{index}.png")
    for index in range(8):
        write_smooth_image(tmp_path / "test" / f"{index // 2}_c{index % 2}.png", 100 + index)
    dataset = load(tmp_path)
    assert (dataset.labels, dataset.protocol, dataset.table["camera"].null_count) == ("none", "cross-camera", 0)
    assert [plan_splits(dataset, DataConfig(), split).is_proxy for split in ("validation", "test")] == [True, False]
    assert not [note for note in dataset.notes if "several individuals" in note]


@pytest.mark.parametrize(
    ("header", "format_cells", "expected"),
    [
        ("camera", lambda index: index % 2, "none"),
        ("camera,track", lambda index: f"{index % 2},{index // 4}", "tracks"),
        ("camera,track,identity", lambda index: f"{index // 30},{index // 3},{index // 3}", "tracks"),
        ("camera,track,identity", lambda index: f"{index // 30},{index // 3},{index // 3 % 10}", "identities"),
    ],
)
def test_default_labels_are_those_that_the_manifest_has(tmp_path, header, format_cells, expected):
    assert load(write_manifest(tmp_path, header, format_cells)).labels == expected


def test_equal_track_numbers_of_two_cameras_are_two_tracks(tmp_path):
    write_manifest(tmp_path, "camera,identity", lambda index: f"{index % 2},{index // 4}")
    assert len(load(tmp_path, labels="tracks").table["identity"].unique()) == 30


def test_misnamed_identity_column_is_not_read_as_no_labels(tmp_path):
    with pytest.raises(UserError, match="no column identity"):
        load(write_manifest(tmp_path, "creature", lambda index: index // 4))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"labels": "identities"}, "No known layout"),
        ({"labels": "tracks"}, "No known layout"),
        ({"individuals": "known"}, "No known layout"),
    ],
)
def test_labels_that_the_data_lacks_are_refused(tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        load(write_crops(tmp_path, "{}.png".format, 10), **settings)


def test_known_individuals_need_identities(people):
    with pytest.raises(UserError, match="needs identities"):
        load(people, labels="none", individuals="known")


def test_footage_is_cropped_once_into_tracks(tmp_path):
    for seed in range(3):
        write_sequence(tmp_path / "videos" / f"door{seed}", seed, video=not seed)
    with pytest.raises(UserError, match="data crop"):
        load(tmp_path / "videos" / "door1")
    crops = prepare_footage(tmp_path / "videos", tmp_path / "crops")
    assert prepare_footage(tmp_path / "videos", crops) == prepare_footage(crops, tmp_path / "unused") == crops
    dataset = load(crops)
    assert (dataset.labels, len(dataset.table["camera"].unique())) == ("tracks", 3)


def test_too_few_unlabelled_images_are_refused(tmp_path):
    with pytest.raises(UserError, match="too small"):
        plan_splits(load(write_crops(tmp_path, "{}.png".format, 10)), DataConfig(), "test")
