"""The benchmarks' readers, on generated trees with the real naming."""

import gzip
import random
import struct

import numpy as np
import pytest

from reidsearch.config.schema import DataConfig
from reidsearch.data.prepared_splits import prepare_splits
from reidsearch.data.validation import load_dataset
from reidsearch.errors import UserError
from tests.helpers import make_tiny_config, run_to_completion, write_noise_image, write_regdb_tree

FILE_NAME_PATTERNS = {
    "Market-1501": "{:04}_c{}s1_000151_01.jpg",
    "DukeMTMC-reID": "{:04}_c{}_f0046985.jpg",
    "CUHK03-NP labeled": "{:04}_c{}_1.png",
}


def write_market_tree(root, pattern):
    for directory, identities, cameras in (
        ("bounding_box_train", range(1, 7), "12"),
        ("query", (7, 8), "1"),
        ("bounding_box_test", (7, 8), "12"),
    ):
        for identity in identities:
            for camera in cameras:
                write_noise_image(root / directory / pattern.format(identity, camera))


def load_directory(path, **options):
    return load_dataset(DataConfig(path=str(path), **options))


def count_split_images(dataset):
    return [len(dataset.select_rows(split)) for split in ("train", "query", "gallery")]


@pytest.mark.parametrize("name", FILE_NAME_PATTERNS)
def test_market_layout_is_detected_from_its_directory_or_ancestors(tmp_path, name):
    write_market_tree(root := tmp_path / "set" / name.rpartition(" ")[2], FILE_NAME_PATTERNS[name])
    for path in (root, root.parent, tmp_path):
        dataset = load_directory(path)
        assert dataset.name == name
        assert dataset.protocol == "cross-camera"
        assert count_split_images(dataset) == [12, 2, 4]
    assert any(f"train has 12 images, and the published {name} has" in note for note in dataset.notes)


def test_market_junk_is_dropped_and_distractors_kept(tmp_path):
    write_market_tree(tmp_path, FILE_NAME_PATTERNS["Market-1501"])
    for name in ("-1_c1s1_000401_03.jpg", "0000_c1s1_000151_01.jpg", "0007_c3s1_000151_01.jpg.jpg"):
        write_noise_image(tmp_path / "bounding_box_test" / name)
    (tmp_path / "query" / "Thumbs.db").write_text("x")
    assert count_split_images(load_directory(tmp_path)) == [12, 2, 6]


def test_cuhk03_requires_variant_when_both_are_present(tmp_path):
    for variant in ("labeled", "detected"):
        write_market_tree(tmp_path / variant, FILE_NAME_PATTERNS["CUHK03-NP labeled"])
    with pytest.raises(UserError, match="detected, labeled"):
        load_directory(tmp_path)
    assert load_directory(tmp_path, variant="detected").name == "CUHK03-NP detected"


@pytest.mark.parametrize("directories", [("train", "test"), ("mask_train_v2", "mask_test_v2")])
def test_msmt17_is_read_in_both_versions(tmp_path, directories):
    for name, directory, camera in (("train", 0, 1), ("val", 0, 2), ("query", 1, 1), ("gallery", 1, 15)):
        files = [f"{identity:04}/{identity:04}_000_{camera:02}_0303morning_0015_0.jpg" for identity in range(3)]
        (tmp_path / f"list_{name}.txt").write_text("".join(f"{file} {label}\n" for label, file in enumerate(files)))
        for file in files:
            write_noise_image(tmp_path / directories[directory] / file)
    dataset = load_directory(tmp_path)
    assert dataset.name == "MSMT17"
    assert count_split_images(dataset) == [6, 3, 3]
    assert dataset.select_rows("gallery")["camera"].unique().to_pylist() == ["15"]


@pytest.fixture(scope="module")
def sysu_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("sysu")
    (root / "exp").mkdir()
    for name, identities in {"train": "1,2,3,4", "val": "5,6", "test": "10,7,9"}.items():
        (root / "exp" / f"{name}_id.txt").write_text(identities + "\n")
    for identity in (1, 2, 3, 4, 5, 6, 7, 9, 10):
        for camera in set(range(1, 7)) - ({4} if identity == 9 else set()):
            for shot in range(12 if (identity, camera) == (7, 1) else 3):
                write_noise_image(root / f"cam{camera}" / f"{identity:04}" / f"{shot + 1:04}.jpg")
    return root


def test_sysu_test_galleries_match_agw_sampling(sysu_directory):
    dataset = load_directory(sysu_directory)
    test = prepare_splits(dataset, DataConfig(variant="indoor-multi"), (16, 8), "test")
    paths = np.array(dataset.select_rows("query", "gallery")["path"])
    for seed, draw in enumerate(test.variants["all-single"]):
        rng = random.Random(seed)
        directories = [
            sysu_directory / f"cam{camera}" / f"{identity:04}" for identity in (7, 9, 10) for camera in (1, 2, 4, 5)
        ]
        assert list(paths[draw.gallery]) == [
            str(rng.choice(sorted(directory.iterdir()))) for directory in directories if directory.exists()
        ]
    assert len(test.draws) == 10
    assert len(test.draws[0].query) == 18
    assert len(test.draws[0].gallery) == 25
    assert test.class_count == 6


def test_sysu_validation_uses_listed_identities_and_infrared_queries(sysu_directory):
    validation = prepare_splits(load_directory(sysu_directory), DataConfig(), (16, 8), "validation")
    assert validation.class_count == 4
    assert set(validation.scored.camera[validation.draws[0].query]) == {3, 6}


def test_sysu_training_scores_every_variant(sysu_directory):
    final = run_to_completion(make_tiny_config(sysu_directory, train__steps=1), "test").progress.final
    assert final.protocol == "sysu"
    assert final.variant == "all-single"
    assert len(final.other_variants) == 3


def test_regdb_has_folds_poses_and_both_retrieval_directions(tmp_path):
    write_regdb_tree(tmp_path)
    dataset = load_directory(tmp_path)
    assert count_split_images(dataset) == [32, 8, 8]
    assert count_split_images(load_directory(tmp_path, fold=2)) == [40, 4, 4]
    assert set(dataset.table["pose"].to_pylist()) == {"front", "back"}
    splits = prepare_splits(dataset, DataConfig(), (16, 8), "validation")
    modalities = {name: set(splits.scored.modality[draws[0].query]) for name, draws in splits.variants.items()}
    assert splits.protocol == "all"
    assert modalities == {"visible-to-thermal": {0}, "thermal-to-visible": {1}}


def test_mnist_trains_toy_network(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(300, 28, 28), dtype=np.uint8)
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(
        gzip.compress(struct.pack(">4I", 2051, 300, 28, 28) + images.tobytes())
    )
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, 300) + bytes(range(10)) * 30)
    run = run_to_completion(
        make_tiny_config(tmp_path, "toy", model__backbone="toy", input__size=[28, 28], train__steps=2), "test"
    )
    assert run.splits.class_count == 10
    assert run.evaluator.embeddings.vectors.shape == (60, 2)
