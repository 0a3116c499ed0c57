"""Labels and columns of manifests, and the splits and protocols that follow from them."""

import pyarrow as pa
import pyarrow.parquet
import pytest

from reidsearch import api
from reidsearch.config.schema import DataConfig
from reidsearch.data.prepared_splits import compute_fingerprint, plan_splits
from reidsearch.data.validation import load_dataset
from reidsearch.errors import UserError
from tests.helpers import write_noise_image

HEADER = "path,identity,camera,split"


def make_rows(root):
    splits = ["train"] * 24 + ["query", "query", "gallery", "gallery"] * 2
    return [
        [str(write_noise_image(root / f"{index}.png")), str(index // 4), str(index % 2 + 1), split]
        for index, split in enumerate(splits)
    ]


def write_manifest(root, rows, header=HEADER):
    (root / "list.csv").write_text("\n".join([header, *map(",".join, rows)]))
    return root / "list.csv"


def load_manifest(*arguments):
    return load_dataset(DataConfig(path=str(write_manifest(*arguments))))


@pytest.mark.parametrize("spelling", ["{}.0", "0{}", "c0{}", "Cam {}", "{}.00E+00", "ｃ{}"])
def test_camera_spellings_are_merged(tmp_path, spelling):
    rows = make_rows(tmp_path)
    expected = compute_fingerprint(load_manifest(tmp_path, rows), "test")
    for row in rows[24:26]:
        row[2] = spelling.format(row[2])
    assert compute_fingerprint(load_manifest(tmp_path, rows), "test") == expected


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (1, "0.0", "identities in both train and test"),
        (2, "n/a", "row 33: camera is 'n/a', a missing value"),
        (2, "", "row 33: camera is empty"),
        (1, "1.23457E+11", "rounded"),
        (3, "gallery,x", "row 33 has 5 cells"),
    ],
)
def test_invalid_label_is_rejected(tmp_path, column, value, message):
    rows = make_rows(tmp_path)
    rows[-1][column] = value
    with pytest.raises(UserError, match=message):
        load_manifest(tmp_path, rows)


@pytest.mark.parametrize("header", ["path,pid,camid,subset,age", "file,identity,Camera ID,role,age"])
def test_column_synonyms_are_read_and_unused_columns_reported(tmp_path, header):
    rows = make_rows(tmp_path)
    dataset = load_manifest(tmp_path, [[*row, "30"] for row in rows], header)
    assert compute_fingerprint(dataset, "test") == compute_fingerprint(load_manifest(tmp_path, rows), "test")
    assert "not used: age" in dataset.describe_data()


def test_list_typed_identity_column_is_rejected(tmp_path):
    pyarrow.parquet.write_table(pa.table({"path": ["a.png"], "identity": [[1, 2]]}), tmp_path / "list.parquet")
    with pytest.raises(UserError, match="column identity must hold one"):
        api.check_data(tmp_path / "list.parquet")


def test_test_and_validation_protocols_are_inferred_separately(tmp_path):
    rows = make_rows(tmp_path)
    for row in rows[:24]:
        row[2] = "1"
    dataset = load_manifest(tmp_path, rows)
    assert [plan_splits(dataset, DataConfig(), split).protocol for split in ("test", "validation")] == [
        "cross-camera",
        "all",
    ]


@pytest.mark.parametrize(("single_count", "paired_count"), [(70, 30), (40, 6), (10, 8)])
def test_generated_splits_have_positive_pairs_on_both_sides(tmp_path, single_count, paired_count):
    identities = [*range(single_count), *list(range(single_count, single_count + paired_count)) * 2]
    rows = [
        [str(write_noise_image(tmp_path / f"{index}.png")), str(identity)] for index, identity in enumerate(identities)
    ]
    dataset = load_manifest(tmp_path, rows, "path,identity")
    for split in ("test", "validation"):
        splits = plan_splits(dataset, DataConfig(), split)
        assert len(splits.train) - splits.class_count >= 2
        assert len(splits.draws[0].query) >= 2


def test_generated_split_holds_out_cross_camera_identities(tmp_path):
    rows = [
        [str(write_noise_image(tmp_path / f"{index}.png")), str(index // 2), str(index % 2 if index < 8 else 0)]
        for index in range(80)
    ]
    file = write_manifest(tmp_path, rows, "path,identity,camera")
    assert {load_dataset(DataConfig(path=str(file), seed=seed)).protocol for seed in range(6)} == {"cross-camera"}


def test_data_check_notes_data_that_only_search_rejects(tmp_path):
    rows = make_rows(tmp_path)
    result = api.check_data(write_manifest(tmp_path, rows[16:]))
    assert not result["problems"]
    assert "a search would refuse" in result["notes"][-1]
    assert result["test"] == {"identities": 2, "queries": 4}


@pytest.mark.parametrize(
    ("selection", "overrides", "message"),
    [
        (slice(20, None), {}, "needs two identities"),
        (slice(24), {}, "no images left for test"),
        (slice(None), {"data.variant": "indoor"}, "has no indoor"),
    ],
)
def test_data_check_reports_problem_that_would_stop_training(tmp_path, selection, overrides, message):
    file = write_manifest(tmp_path, make_rows(tmp_path)[selection])
    assert message in api.check_data(file, set=overrides)["problems"][0]
