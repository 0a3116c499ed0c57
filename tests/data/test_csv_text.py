"""Labels are escaped in the CSV files that are written, and are read back unchanged."""

import csv
from pathlib import Path

import pytest

from reidsearch import api
from reidsearch.config.schema import DataConfig
from reidsearch.data.csv_text import escape_cell, unescape_cell
from reidsearch.data.readers import read_data_source
from reidsearch.data.validation import load_dataset
from tests.data.mot_sequences import write_sequence
from tests.helpers import write_noise_image

NAMES = ["=1+1", "+a", "-b", "@c", "'=d", "\x1b[31mred", "\x9b2J", "x;=1+1", "O'Neil", "'t Hooft"]


def assert_cells_are_escaped(file):
    with Path(file).open(encoding="utf-8", newline="") as stream:
        cells = [cell for row in csv.reader(stream) for cell in row]
    assert all(cell.isprintable() for cell in cells)
    assert not any(cell.startswith(tuple("=+-@")) for cell in cells)


@pytest.mark.parametrize("text", ["-1", "anna", "'t Hooft", "images\\u0001\\a.jpg", "<U+0041>"])
def test_harmless_text_is_unchanged(text):
    assert escape_cell(text) == unescape_cell(text) == text


def test_saved_split_is_escaped_and_restores_every_column(tmp_path):
    rows = [("path", "identity", "track", "time", "bbox")]
    for number, name in enumerate(NAMES):
        for shot in range(3):
            rows.append(
                (write_noise_image(tmp_path / name / f"{shot}.png"), name, shot, 100 * shot + number, "1 2 6 12")
            )
    with (tmp_path / "list.csv").open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([rows[0], *((row[0], escape_cell(row[1]), *row[2:]) for row in rows[1:])])
    split_file = api.check_data(tmp_path / "list.csv", out=tmp_path / "out")["split_file"]
    assert_cells_are_escaped(split_file)
    original, restored = (
        load_dataset(DataConfig(path=str(path)))
        .table.select(["path", "identity", "track", "time", "digest"])
        .sort_by("path")
        for path in (tmp_path / "list.csv", split_file)
    )
    assert restored == original
    assert set(restored["identity"].to_pylist()) == set(NAMES)


def test_crop_manifest_is_escaped_and_restores_identities(tmp_path):
    api.crop_data(write_sequence(tmp_path / "=1+1"), out=tmp_path / "out")
    assert_cells_are_escaped(tmp_path / "out/manifest.csv")
    row = read_data_source(DataConfig(path=str(tmp_path / "out"))).table.to_pylist()[0]
    assert row["identity"] == "=1+1_1"
    assert Path(row["path"]).is_file()
