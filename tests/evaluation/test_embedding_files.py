"""Embeddings files, from `embed` and from other tools."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from PIL import Image

from reidsearch import api
from tests.helpers import TINY, write_noise_image, write_regdb_tree

ONE_STEP_OVERRIDES = TINY | {"train.steps": 1}


def evaluate_small_file(root, vectors, **changes):
    """Score 4 queries and 8 gallery rows. `changes` replaces columns, and removes those that are None."""
    columns = {"split": ["query"] * 4 + ["gallery"] * 8, "identity": [0, 1, 2, 3] * 3, "camera": [5] * 8 + [6] * 4}
    columns = {name: values for name, values in (columns | changes).items() if values}
    pyarrow.parquet.write_table(pa.table(columns | {"embedding": list(vectors)}), root / "e.parquet")
    return api.evaluate(root / "e.parquet")


@pytest.mark.parametrize(
    "changes",
    [
        {"camera": ["5.0"] * 4 + ["5"] * 4 + ["6"] * 4},
        {"camera": None, "camid": [5.0] * 8 + [6.0] * 4},
        {"identity": ["0.0", "1.0", "2.0", "3.0"] + ["0", "1", "2", "3"] * 2},
        {"split": ["Query"] * 4 + ["test"] * 8},
        {"path": [""] * 12},
    ],
)
def test_labels_are_normalised_as_in_a_manifest(tmp_path, changes):
    vectors = np.random.default_rng(0).normal(size=(12, 6))
    assert evaluate_small_file(tmp_path, vectors, **changes) == evaluate_small_file(tmp_path, vectors)


def test_junk_rows_are_dropped_with_a_note(tmp_path, capsys):
    vectors = np.eye(4)[[0, 1, 2, 3] * 3]
    assert evaluate_small_file(tmp_path, vectors, identity=[0, 1, 2, 3, -1, -1, -1, -1, 0, 1, 2, 3])["mAP"] == 100
    assert "4 junk images" in capsys.readouterr().err


def test_list_valued_camera_column_is_refused(tmp_path):
    with pytest.raises(api.UserError, match="column camera must hold one"):
        evaluate_small_file(tmp_path, np.eye(12), camera=[[1]] * 12)


def test_nan_embedding_is_refused_with_its_row(tmp_path):
    vectors = np.eye(12)
    vectors[9, 2] = np.nan
    with pytest.raises(api.UserError, match="NaN or infinite values in row 10"):
        evaluate_small_file(tmp_path, vectors)


def write_embeddings_file(path, vectors, **columns):
    """Write 20 queries of 20 identities, then the gallery, with one camera for every 20 rows."""
    row_count = len(vectors)
    default_columns = {
        "split": ["query"] * 20 + ["gallery"] * (row_count - 20),
        "identity": np.arange(row_count) % 20,
        "camera": np.arange(row_count) // 20,
    }
    pyarrow.parquet.write_table(pa.table(default_columns | columns | {"embedding": list(vectors)}), path)
    return path


@pytest.mark.parametrize("vector", [np.random.default_rng(0).normal(size=577), np.zeros(8)])
def test_collapsed_embeddings_get_the_lowest_scores(tmp_path, vector):
    file = write_embeddings_file(tmp_path / "e.parquet", np.tile(vector, (120, 1)))
    assert api.evaluate(file)["rank10"] == 0
    assert api.evaluate(file, rerank=True)["mAP"] < 10


def test_identities_with_leading_zeros_stay_distinct(tmp_path):
    vectors = np.eye(2)[np.arange(40) % 2]
    result = api.evaluate(write_embeddings_file(tmp_path / "e.parquet", vectors, identity=["7", "007"] * 20))
    assert (result["identities"], result["mAP"]) == (2, 100)


def test_single_camera_selects_the_all_protocol(tmp_path):
    file = write_embeddings_file(tmp_path / "e.parquet", np.eye(40), camera=[1] * 40)
    assert api.evaluate(file)["protocol"] == "all"


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"split": ["query"] * 40}, "gallery"),
        ({"identity": np.arange(40)}, "No query has a true match"),
        ({"identity": [None] * 40}, "unlabelled"),
    ],
)
def test_file_with_nothing_to_score_is_refused(tmp_path, columns, message):
    with pytest.raises(api.UserError, match=message):
        api.evaluate(write_embeddings_file(tmp_path / "e.parquet", np.eye(40), **columns))


def write_identity_directories(root):
    for index in range(40):
        write_noise_image(root / str(index // 4) / f"{index}.png")
    return root


def write_sysu_tree(root):
    (root / "exp").mkdir(parents=True)
    for split, identities in {"train": "1,2,3,4", "val": "5,6", "test": "7,8,9"}.items():
        (root / "exp" / f"{split}_id.txt").write_text(identities)
    for person, camera, shot in np.ndindex(9, 6, 2):
        write_noise_image(root / f"cam{camera + 1}" / f"{person + 1:04}" / f"{shot}.png")
    return root


@pytest.mark.parametrize(
    ("write_data", "overrides"),
    [
        (write_identity_directories, {"data.seed": 3}),
        (write_regdb_tree, {"data.fold": 2, "data.variant": "thermal-to-visible"}),
        (write_sysu_tree, {"data.variant": "indoor-single"}),
    ],
)
def test_embed_and_evaluate_reproduce_the_score_of_train(tmp_path, write_data, overrides):
    data = write_data(tmp_path / "data")
    metrics = api.train("ratio-cpu", data=data, out=tmp_path / "model", set=ONE_STEP_OVERRIDES | overrides)
    api.embed(tmp_path / "model", data, tmp_path / "e.parquet")
    result = api.evaluate(tmp_path / "e.parquet")
    assert (result["protocol"], result["queries"]) == (metrics["protocol"], metrics["queries"])
    assert result["mAP"] == pytest.approx(metrics["mAP"], abs=0.05)


@pytest.fixture(scope="module")
def model(people, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    api.train("ratio-cpu", data=people, out=directory, set=ONE_STEP_OVERRIDES | {"data.contrast": "bit_depth"})
    return directory


@pytest.mark.parametrize("top_level_count", [2, 50])
def test_embed_includes_top_level_and_nested_images(model, tmp_path, top_level_count):
    for name in [
        *map(str, range(top_level_count)),
        *(f"{directory}/{index}" for directory in "ab" for index in range(3)),
    ]:
        write_noise_image(tmp_path / "images" / f"{name}.png")
    assert len(api.embed(model, tmp_path / "images", tmp_path / "e.parquet")) == top_level_count + 6


@pytest.mark.parametrize("input_name", ["a.png", "list.csv"])
def test_embed_accepts_a_single_image_or_a_symlinked_manifest(model, tmp_path, input_name):
    photo = write_noise_image(tmp_path / "data" / "a.png")
    (tmp_path / "3f9a").write_text("path\na.png\n")
    (tmp_path / "data" / "list.csv").symlink_to(tmp_path / "3f9a")
    table = api.embed(model, tmp_path / "data" / input_name, tmp_path / "e.parquet")
    assert table["path"].to_pylist() == [str(photo)]


def test_saved_model_preserves_its_contrast_mode(model, tmp_path):
    grey = np.random.default_rng(0).integers(100, 120, (32, 16), np.uint8)
    Image.fromarray(grey).save(tmp_path / "8.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "16.png")
    np.testing.assert_allclose(*api.load_model(model).embed([tmp_path / "8.png", tmp_path / "16.png"]), atol=1e-6)
    assert json.loads((model / "preprocessing.json").read_text())["contrast"] == "bit_depth"
