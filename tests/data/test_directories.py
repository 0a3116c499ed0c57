"""Labels are inferred from directory trees, and ambiguous trees are rejected."""

import os

import pytest

from reidsearch import api
from reidsearch.config.schema import DataConfig
from reidsearch.data.validation import inspect_dataset, load_dataset
from reidsearch.errors import UserError
from tests.helpers import write_noise_image


def write_tree(root, pattern, identities=range(1, 7), cameras=(1, 2)):
    for identity in identities:
        for camera in cameras:
            for shot in (0, 1):
                write_noise_image(
                    root / pattern.format(p=identity, c=camera, s=shot, kind=["cat", "dog"][identity % 2])
                )
    return root


def load_directory(path):
    return load_dataset(DataConfig(path=str(path)))


def count_identities_and_cameras(table):
    return len(table["identity"].unique()), len(table["camera"].unique().drop_null())


def test_veri_layout_is_read_and_unused_files_reported(tmp_path):
    write_tree(tmp_path, "image_train/{p:04}_c{c:03}_0003060{s}_0.jpg")
    write_tree(tmp_path, "image_query/{p:04}_c{c:03}_0003060{s}_0.jpg", (7, 8), [1])
    write_tree(tmp_path, "image_test/{p:04}_c{c:03}_0003061{s}_0.jpg", (7, 8))
    (tmp_path / "train_label.xml").write_text("<a/>")
    dataset = load_directory(tmp_path)
    assert [count_identities_and_cameras(dataset.select_rows(split)) for split in ("train", "query", "gallery")] == [
        (6, 2),
        (2, 1),
        (2, 2),
    ]
    assert dataset.name == tmp_path.name
    assert "VeRi" in dataset.describe_data()
    assert "train_label.xml" in dataset.describe_data()


@pytest.mark.parametrize(
    ("pattern", "train", "test", "cameras"),
    [
        ("{}/{{p}}/{{c}}{{s}}.png", "training", "Testing", 0),
        ("images/{}/car_{{p:04}}_cam{{c}}_{{s}}.png", "train", "test", 2),
        ("{}/images/{{p:04}}_{{c}}{{s}}.png", "train_set", "test_set", 0),
        ("{}/{{p:04}}/{{p:04}}_c{{c}}s1_{{s}}.png", "train", "test", 2),
        ("{}/cam{{c}}/{{p}}/{{s}}.png", "train", "test", 2),
    ],
)
def test_split_directories_give_splits(tmp_path, pattern, train, test, cameras):
    write_tree(write_tree(tmp_path, pattern.format(train)), pattern.format(test), (7, 8, 9))
    dataset = load_directory(tmp_path)
    assert count_identities_and_cameras(dataset.select_rows("train")) == (6, cameras)
    assert count_identities_and_cameras(dataset.select_rows("query")) == (3, cameras)


@pytest.mark.parametrize(
    ("pattern", "cameras"),
    [
        ("{p:04}_c{c}_{s}.png", 2),
        ("person{p}_{c}{s}.png", 0),
        ("cam_{c}/{p:03}_{s}.png", 2),
        ("c{c}/{p}/{s}.png", 2),
        ("{p}/Camera {c}/{s}.png", 2),
        ("{p}/day{c}/{s}.png", 0),
        ("c{p}/{c}{s}.png", 0),
        ("all/of/them/{p}/IMG_{c}{s}.png", 0),
        ("{kind}/{p}/{p}_c{c}_{s}.png", 2),
    ],
)
def test_identity_level_is_inferred(tmp_path, pattern, cameras):
    assert count_identities_and_cameras(load_directory(write_tree(tmp_path, pattern)).table) == (6, cameras)


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("{kind}/name{p}/{c}{s}.png", "could be the identity"),
        ("{kind}/{p:04}_c{c}_{s}.png", "are several"),
        ("gate{c}/{p:04}_{s}.png", "are several"),
        ("gate{c}/{p:04}_c{c}.png", "are several"),
        ("{kind}/train/{p}/{c}{s}.png", "not the outermost"),
        ("train_v{c}/{p}/{s}.png", "seem to be splits"),
    ],
)
def test_ambiguous_tree_is_rejected(tmp_path, pattern, cause):
    with pytest.raises(UserError, match=cause):
        load_directory(write_tree(tmp_path, pattern))


def test_directory_named_val_is_identity_among_many(tmp_path):
    write_tree(write_tree(tmp_path, "{p}/{c}{s}.png"), "Val/{c}{s}.png", [7])
    assert count_identities_and_cameras(load_directory(tmp_path).table) == (7, 0)


def test_query_and_gallery_without_train_drop_junk_and_report_problem(tmp_path):
    write_tree(tmp_path, "query/{p:04}/{p:04}_c{c}s1_{s}.png", (15, 16))
    write_tree(tmp_path, "gallery/{p:04}/{p:04}_c{c}s1_{s}.png", (15, 16))
    write_tree(tmp_path, "gallery/-1/-1_c{c}s1_{s}.png", [1])
    dataset = inspect_dataset(DataConfig(path=str(tmp_path)))
    assert count_identities_and_cameras(dataset.table) == (2, 2)
    assert "4 junk images" in dataset.describe_data()
    assert dataset.problems == ("no image is in the train split",)


@pytest.mark.parametrize("name", ["MSMT17_V1", "mine"])
def test_only_msmt17_may_reuse_identity_numbers_in_test_split(tmp_path, name):
    root = tmp_path / "sets" / name
    for directory in ("bounding_box_train", "query", "bounding_box_test"):
        write_tree(root, directory + "/{p:04}_c{c}_000{s}.png", range(4))
    dataset = inspect_dataset(DataConfig(path=str(root)))
    has_leak = "identities in both train and test" in " ".join(dataset.problems)
    assert (count_identities_and_cameras(dataset.table)[0], has_leak) == ((4, True) if name == "mine" else (8, False))


def test_skipped_files_are_counted_and_named(tmp_path):
    write_tree(tmp_path, "{p}/{c}{s}.png")
    for identity in "12":
        (tmp_path / identity / "a.HEIC").write_text("x")
    (tmp_path / "gone").symlink_to(tmp_path / "nowhere")
    (tmp_path / "1" / "up").symlink_to(tmp_path)
    result = api.check_data(tmp_path)
    notes = "\n".join(result["notes"])
    assert "2 files of an unsupported type (.heic): 1/a.HEIC, 2/a.HEIC" in notes
    assert "broken symbolic links: gone" in notes
    assert "cyclic symbolic links: 1/up" in notes
    assert not result["problems"]


def test_non_utf8_file_name_is_rejected(tmp_path):
    write_noise_image(write_tree(tmp_path, "{p}/{c}{s}.png") / os.fsdecode(b"Zo\xeb") / "1.png")
    with pytest.raises(UserError, match=r"Zo\\xeb.*not UTF-8"):
        load_directory(tmp_path)
