"""`api.group` on files, with a tiny model."""

import csv
import shutil

import pyarrow as pa
import pytest
from PIL import Image

from reidsearch import api
from reidsearch.data.csv_text import write_csv
from reidsearch.data.readers.manifest import read_manifest
from reidsearch.errors import UserError


def read_rows(file):
    with file.open(encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


@pytest.fixture
def crops(people, tmp_path):
    """A flat directory with two copies of each of six images: 0a.jpg, 0b.jpg and so on."""
    (directory := tmp_path / "crops").mkdir()
    for index in range(6):
        for copy in "ab":
            shutil.copy(min((people.parent / f"demo{index:04}").iterdir()), directory / f"{index}{copy}.jpg")
    return directory


def group_manifest(model, crops, header, rows):
    """Group `rows`, after the copies of images 2 to 5, and return the identities by path."""
    padding = [[f"{index}{copy}.jpg", *[None] * (len(header) - 1)] for index in range(2, 6) for copy in "ab"]
    write_csv(crops / "manifest.csv", pa.table(list(map(list, zip(*padding, *rows, strict=True))), header))
    api.group(model, crops, crops / "groups.csv")
    return {row["path"]: row["identity"] for row in read_rows(crops / "groups.csv")}


def test_flat_directory_gives_readable_manifest_and_sheets(model, crops, tmp_path):
    result = api.group(model, crops, tmp_path / "groups.csv")
    identities = {row["path"]: row["identity"] for row in read_rows(tmp_path / "groups.csv")}
    assert all(identities[f"crops/{index}a.jpg"] == identities[f"crops/{index}b.jpg"] for index in range(6))
    assert result["identity_count"] == len(set(identities.values()) - {""}) > 1
    assert (result["image_count"], result["track_count"]) == (12, 0)
    assert sorted(read_manifest(tmp_path / "groups.csv").table["path"].to_pylist()) == sorted(map(str, crops.iterdir()))
    assert result["sheets"][0] == str(tmp_path / "groups-sheets/identities-001.png")
    with Image.open(result["sheets"][0]) as sheet:
        assert sheet.height > 128 * result["identity_count"]


@pytest.mark.parametrize(
    ("second_track", "is_joined"),
    [
        (["door", 5.0, 5.0, 6.0], True),
        (["door", 2.0, 2.0, 6.0], False),
        (["door", 5.0, 3.0, 6.0], False),  # only dropped boxes share a frame
        (["yard", 2.0, 2.0, 6.0], True),
    ],
)
def test_identical_tracks_are_joined_unless_they_share_a_frame(model, crops, second_track, is_joined):
    header = ["path", "track", "camera", "time", "track_start", "track_end"]
    for copy in "cd":
        shutil.copy(crops / "0a.jpg", crops / f"0{copy}.jpg")
    rows = [[f"0{copy}.jpg", "1", "door", 2.0, 1.0, 3.0] for copy in "ac"]
    rows += [[f"0{copy}.jpg", "2", *second_track] for copy in "bd"]
    identities = group_manifest(model, crops, header, rows)
    assert (identities["0a.jpg"] == identities["0b.jpg"] != "") == is_joined
    assert identities["0a.jpg"] == identities["0c.jpg"]


def test_track_span_that_is_no_number_is_an_error(model, crops):
    with pytest.raises(UserError, match=r"row 10: track_end must be a number of seconds, but is '12:00:03'"):
        group_manifest(model, crops, ["path", "track", "track_end"], [["0a.jpg", "1", "12:00:03"]])


def test_boxes_of_one_photo_are_not_joined(model, crops):
    paths = ["0a.jpg#xywh=0,0,20,40", "0a.jpg#xywh=0,0,20,41"]
    identities = group_manifest(model, crops, ["path"], [[path] for path in paths])
    assert identities[paths[0]] != identities[paths[1]] or not identities[paths[0]]


def test_existing_manifest_is_not_overwritten(model, crops, tmp_path):
    (file := tmp_path / "groups.csv").write_text("corrected")
    with pytest.raises(api.UserError, match="may have your corrections"):
        api.group(model, crops, file)
    assert file.read_text() == "corrected"


def test_invalid_inputs_raise_user_errors_and_write_nothing(model, crops, tmp_path):
    with pytest.raises(api.UserError, match=r"must end in \.csv"):
        api.group(model, crops, tmp_path / "groups.xlsx")
    with pytest.raises(api.UserError, match="at least 2 images"):
        api.group(model, crops / "0a.jpg", tmp_path / "groups.csv")
    (crops / "0a.jpg").write_bytes(b"truncated")
    with pytest.raises(api.UserError, match=r"0a\.jpg: not a readable image"):
        api.group(model, crops, tmp_path / "groups.csv")
    assert list(tmp_path.iterdir()) == [crops]
