"""A manifest's identities, times and query flags. These tests read no pixels, so one empty file serves every row."""

import numpy as np
import pytest

from reidsearch.config.schema import DataConfig
from reidsearch.data.labels import clean_labels
from reidsearch.data.readers import read_data_source
from reidsearch.errors import UserError


def read_manifest(directory, header, rows):
    (directory / "a.jpg").touch()
    (directory / "list.csv").write_text("\n".join([f"path,{header}", *(f"a.jpg,{row}" for row in rows)]))
    return clean_labels(read_data_source(DataConfig(path=str(directory / "list.csv"))))


@pytest.mark.parametrize("label", ["new_whale", "Unknown", "", "#N/A", "NaN", "unidentified"])
def test_unlabelled_rows_are_counted_and_left_out(tmp_path, label):
    dataset = read_manifest(tmp_path, "identity,camera,split", ["anna,1,train", "Nan,2,train", *[f"{label},,"] * 7])
    assert dataset.table["identity"].to_pylist() == ["anna", "Nan"]
    assert not dataset.problems
    assert "7 unlabelled images are left out" in dataset.describe_data()


@pytest.mark.parametrize(("row_count", "is_reported"), [(70, True), (12, False)])
def test_oversized_identity_is_reported(tmp_path, row_count, is_reported):
    dataset = read_manifest(tmp_path, "identity", [*(f"w{row // 5}" for row in range(120)), *["misc"] * row_count])
    assert (f"identity misc has {row_count} of" in dataset.describe_data()) == is_reported


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("label", ["anna", "anna", "ivo"]),
        ("id,name", ["1,anna", "2,anna", "3,ivo"]),
        ("id,name", ["1,anna", "1,anna", "2,ivo"]),
        ("label,individual_id", ["lion,anna", "lion,anna", "lion,ivo"]),
    ],
)
def test_identity_column_is_selected_among_generic_titles(tmp_path, header, rows):
    assert read_manifest(tmp_path, header, rows).table["identity"].to_pylist() == ["anna", "anna", "ivo"]


def test_conflicting_generic_identity_columns_are_rejected(tmp_path):
    with pytest.raises(UserError, match="two columns for identity: label and name"):
        read_manifest(tmp_path, "label,name", ["lion,anna", "lion,anna", "lion,ivo"])


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("time", "1.5", "4.5"),
        ("time_ms", "1500", "4500"),
        ("timestamp", "1700000000000", "1700000003000"),
        ("timestamp", "2024-01-31T23:59:59Z", "2024-02-01T01:00:02+01:00"),
        ("timestamp", "20240131235959", "20240201000002"),
        ("DateTimeOriginal", "2024:01:31 23:59:59", "2024:02:01 00:00:02"),
        ("time", "1/31/2024 11:59:59 PM", "2/1/2024 12:00:02 AM"),
        ("time", "31-Jan-2024 23:59:59", "1 Feb 2024 00:00:02"),
        ("time_s", "45354.41674", "45357.41674"),
        ("date,time", "31.01.2024,23:59:59", "01.02.2024,00:00:02"),
        ("date,time", "2024-01-31 00:00:00,23:59:59", "2024-02-01 00:00:00,00:00:02"),
        ("date", "2024-01-31 00:00:00", "2024-01-31 00:00:03"),
        ("date", "2024-01-31 10:00:00", "2024-01-31 10:00:03"),
    ],
)
def test_time_column_is_converted_to_seconds(tmp_path, header, first, second):
    times = read_manifest(tmp_path, f"identity,{header}", [f"a,{first}", f"a,{second}"]).table["time"].to_pylist()
    assert np.diff(np.array(times, float)) == pytest.approx([3])


@pytest.mark.parametrize(
    ("title", "value"),
    [
        ("time", "morning"),
        ("timestamp", "2024-01-31"),
        ("date", "20240131"),
        ("date", "2024-01-31 00:00:00.000000000"),
        ("timestamp", "2024-01-31T00:00:00Z"),
        ("date", "1/31/2024 12:00:00 AM"),
    ],
)
def test_column_without_time_of_day_is_not_used(tmp_path, title, value):
    dataset = read_manifest(tmp_path, f"identity,{title}", [f"a,{value}"])
    assert dataset.table["time"].null_count == 1
    assert f"{title} is not used" in dataset.describe_data()


def test_missing_time_keeps_dates_of_other_rows(tmp_path):
    rows = ["a,2024-01-30,10:00:00", "a,2024-01-31,10:00:00", "a,2024-01-31,NA"]
    first, second, missing = read_manifest(tmp_path, "identity,date,time", rows).table["time"].to_pylist()
    assert float(second) - float(first) == 24 * 3600
    assert missing is None


def test_spreadsheet_serial_dates_are_rejected_as_ambiguous(tmp_path):
    with pytest.raises(UserError, match="seconds or a spreadsheet's days"):
        read_manifest(tmp_path, "identity,time", ["a,45354.41674"])


def test_invalid_time_is_reported_with_row(tmp_path):
    assert "row 4: time is 'soon'" in read_manifest(tmp_path, "identity,time", ["a,1", "a,", "a,soon"]).problems[0]


@pytest.mark.parametrize(
    ("flags", "expected_splits"),
    [
        (["True,False", "False,True"], ["query", "gallery"]),
        (["True,True", "True,True"], ["test", "test"]),
        (["1,1", "0,1", "0,0"], ["query", "gallery", "gallery"]),
    ],
)
def test_query_and_gallery_flags_divide_validation_rows(tmp_path, flags, expected_splits):
    rows = ["0,train,,", *(f"1,validation,{pair}" for pair in flags)]
    dataset = read_manifest(tmp_path, "label,split,is_query,is_gallery", rows)
    assert dataset.table["split"].to_pylist() == ["train", *expected_splits]
    assert not dataset.problems
