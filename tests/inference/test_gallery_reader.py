"""Reading identities from a gallery's directory names, file names and tables."""

import pytest

from reidsearch.config.schema import DataConfig
from reidsearch.data.labels import clean_labels
from reidsearch.errors import UserError
from reidsearch.inference.gallery_reader import read_gallery
from tests.helpers import write_noise_image


def read_identities(directory, files):
    for file in files:
        write_noise_image(directory / f"{file}.png")
    return set(read_gallery(directory, DataConfig()).table["identity"].to_pylist())


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["anna_1", "anna_2", "ivo"], {"anna", "ivo"}),
        (["photos/anna_1", "photos/anna_2", "photos/ivo"], {"anna", "ivo"}),
        (["Anna Lee", "Anna Lee (2)", "Ivo"], {"Anna Lee", "Ivo"}),
        (["anna", "anna_2"], {"anna"}),
        (["Val_1", "Val_2", "Ivo_1"], {"Val", "Ivo"}),
        (["Val", "Ivo"], {"Val", "Ivo"}),
        (["Val/1", "Val/2", "Ivo/1"], {"Val", "Ivo"}),
        (["s1/1", "s1/2"], {"s1"}),
        (["Val/1", "Val/2"], {"Val"}),
        (["cow_12", "cow_13"], {"cow_12", "cow_13"}),
        (["cow_12_4", "cow_12_7", "cow_13_1"], {"cow_12", "cow_13"}),
        (["0001_c1_5", "0001_c2_9"], {"0001"}),
    ],
)
def test_gallery_names_give_expected_identities(tmp_path, files, expected):
    assert read_identities(tmp_path, files) == expected


@pytest.mark.parametrize("files", [["cow_12", "cow_13", "horse_1"], ["cow_1", "cow_2"]])
def test_ambiguous_names_are_rejected_with_both_interpretations(tmp_path, files):
    with pytest.raises(UserError, match=rf"either cow\b.* or {files[0]}, {files[1]}"):
        read_identities(tmp_path, files)


def test_manifest_with_empty_camera_cell_is_read(tmp_path):
    write_noise_image(tmp_path / "a.png")
    write_noise_image(tmp_path / "b.png")
    (tmp_path / "gallery.csv").write_text("path,identity,camera\na.png,anna,1\nb.png,ivo,\n")
    dataset = clean_labels(read_gallery(tmp_path / "gallery.csv", DataConfig()))
    assert len(dataset.table) == 2
    assert not dataset.problems


def test_table_in_the_directory_overrides_file_names(tmp_path):
    (tmp_path / "metadata.csv").write_text("path,identity\ncow_12.png,anna\ncow_13.png,ivo\nhorse_1.png,ivo\n")
    assert read_identities(tmp_path, ["cow_12", "cow_13", "horse_1"]) == {"anna", "ivo"}
