"""Tables and split lists beside the images are found and used. These tests read no pixels, so the files are empty."""

from collections import Counter

import pytest

from reidsearch.config.schema import DataConfig
from reidsearch.data.readers import read_data_source
from reidsearch.errors import UserError

NAMES = [f"{row}_24.jpg" for row in range(12)]
IDENTITIES = [f"cow{row % 3}" for row in range(12)]


def create_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def write_table(file, names=NAMES, identities=IDENTITIES, header="path,identity"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join([header, *map(",".join, zip(names, identities, strict=True))]))
    return file


def read_dataset(path, **options):
    dataset = read_data_source(DataConfig(path=str(path), **options))
    assert not dataset.problems
    return dataset


def read_column(path, name, **options):
    return read_dataset(path, **options).table[name].to_pylist()


@pytest.mark.parametrize("table", ["metadata.csv", "train.csv", "annotations/Herd 2024.CSV", "images/labels.txt"])
def test_table_beside_images_gives_identities(tmp_path, table):
    create_files(tmp_path / "images", NAMES)
    write_table(tmp_path / table)
    assert read_column(tmp_path, "identity") == IDENTITIES
    assert not any(read_column(tmp_path, "split"))


@pytest.mark.parametrize(("table", "identity_count"), [("metadata.csv", 3), ("out/split.csv", 12), ("split-2.csv", 12)])
def test_table_with_columns_of_saved_split_is_skipped_only_under_its_name(tmp_path, table, identity_count):
    create_files(tmp_path, NAMES)
    write_table(tmp_path / table, header="path,identity,camera,split,modality,pose")
    assert len(set(read_column(tmp_path, "identity"))) == identity_count


def test_split_version_1_ignores_table_beside_images(tmp_path):
    create_files(tmp_path, NAMES)
    write_table(tmp_path / "metadata.csv")
    assert len(set(read_column(tmp_path, "identity", split_version=1))) == 12


@pytest.mark.parametrize("table", ["{}.csv", "{}/metadata.csv"])
def test_table_for_each_split_gives_splits(tmp_path, table):
    for split in ("train", "test"):
        create_files(tmp_path / split, NAMES)
        write_table(tmp_path / table.format(split))
    rows = read_dataset(tmp_path).table.to_pylist()
    assert len(rows) == 24
    assert all(f"/{row['split']}/" in row["path"] for row in rows)


def test_table_takes_missing_splits_and_cameras_from_paths(tmp_path):
    create_files(tmp_path, names := [f"{'train' if row < 8 else 'test'}/{row}_c{row % 2}.jpg" for row in range(12)])
    write_table(tmp_path / "metadata.csv", names)
    assert read_column(tmp_path, "split") == ["train"] * 8 + ["test"] * 4
    assert read_column(tmp_path, "camera") == ["0", "1"] * 6


def test_several_tables_are_rejected_by_name(tmp_path):
    create_files(tmp_path, NAMES)
    write_table(tmp_path / "new.csv")
    write_table(tmp_path / "old.csv")
    with pytest.raises(UserError, match=r"several tables of identities: new\.csv, old\.csv"):
        read_dataset(tmp_path)


def test_unreadable_table_is_rejected_instead_of_skipped(tmp_path):
    create_files(tmp_path, NAMES)
    (tmp_path / "labels.csv").write_bytes("path,identity\n0_24.jpg,Zoë".encode("cp1252"))
    with pytest.raises(UserError, match="not UTF-8"):
        read_dataset(tmp_path)


def test_table_without_identity_column_is_rejected_where_names_give_no_pairs(tmp_path):
    create_files(tmp_path, NAMES)
    write_table(tmp_path / "metadata.csv", header="path,ear_tag")
    with pytest.raises(UserError, match="no column identity"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("header", "row_count"), [("path,identity", 2), ("image,identity,similarity", 12), ("image,pose", 12)]
)
def test_excerpt_or_unrelated_table_does_not_replace_directories(tmp_path, header, row_count):
    create_files(tmp_path, names := [f"{identity}/{row}.jpg" for row, identity in enumerate(IDENTITIES)])
    write_table(tmp_path / "other.csv", names[:row_count], ["front"] * row_count, header)
    assert Counter(read_column(tmp_path, "identity")) == Counter(IDENTITIES)


def test_generic_label_that_contradicts_directories_is_rejected(tmp_path):
    create_files(tmp_path, names := [f"{identity}/{row}.jpg" for row, identity in enumerate(IDENTITIES)])
    write_table(tmp_path / "labels.csv", names, ["calf", "adult"] * 6, "file,label")
    with pytest.raises(UserError, match=r"either the 2 values of label .* or the 3 directories"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("name_format", ["{}_24.jpg", "{}_24", "C:\\data\\train\\{}_24.jpg"])
def test_bare_or_foreign_paths_are_found_in_subdirectory(tmp_path, name_format):
    create_files(tmp_path / "train", NAMES)
    create_files(tmp_path / "test", NAMES[:3] if "\\" not in name_format else [])
    file = write_table(tmp_path / "list.csv", [name_format.format(row) for row in range(12)])
    assert read_column(file, "path") == [str(tmp_path / "train" / name) for name in NAMES]


@pytest.mark.parametrize(("directories", "message"), [("ab", "any of a/0_24.jpg, b/0_24.jpg"), ("", "none of its 12")])
def test_ambiguous_or_absent_images_give_one_error_line(tmp_path, directories, message):
    create_files(tmp_path, [f"{directory}/{name}" for directory in directories for name in NAMES])
    with pytest.raises(UserError, match=message) as error:
        read_dataset(write_table(tmp_path / "list.csv"))
    assert "\n" not in str(error.value)


def test_validation_directory_is_test_split_when_there_is_no_other(tmp_path):
    create_files(tmp_path, ["train/anna/1.jpg", "train/ivo/1.jpg", "val/mia/1.jpg"])
    assert read_column(tmp_path, "split") == ["train", "train", "test"]


def test_split_lists_override_directories_and_keep_row_order(tmp_path):
    create_files(tmp_path / "images/train", names := [f"car_{row // 2}_cam{row % 2}.jpg" for row in range(8)])
    create_files(tmp_path / "images/test", ["car_9_cam0.jpg"])
    for split, listed in {"train": names[:1:-1], "val": names[:2], "test": ["car_9_cam0.jpg"]}.items():
        (tmp_path / f"{split}.txt").write_text("\r\n".join(listed))
    assert read_column(tmp_path, "split") == ["test"] + ["validation"] * 2 + ["train"] * 6
    assert read_column(tmp_path, "path") == read_column(tmp_path, "path", split_version=1)


def test_labels_in_split_lists_replace_identities_from_file_names(tmp_path):
    create_files(tmp_path / "images", NAMES)
    lines = [f"images/{name} {identity}" for name, identity in zip(NAMES, IDENTITIES, strict=True)]
    (tmp_path / "test_list.txt").write_text("\n".join(lines[:4]))
    (tmp_path / "train_list.txt").write_text("\n".join(lines[4:]))
    assert read_column(tmp_path, "identity") == IDENTITIES


def test_val_is_an_identity_beside_one_other(tmp_path):
    create_files(tmp_path, ["Anna/1.jpg", "Val/1.jpg"])
    assert read_column(tmp_path, "identity") == ["Anna", "Val"]
