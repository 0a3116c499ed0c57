"""The model that `train` saves: loading it, embedding with it, and exporting it."""

import json
import shutil

import numpy as np
import pyarrow.parquet
import pytest
import torch

from reidsearch import api
from reidsearch.data.file_scanner import find_images
from reidsearch.inference.onnx_export import export_onnx
from reidsearch.records import METRICS
from reidsearch.training.embedder import Embedder
from tests.helpers import TINY, create_trainer, make_tiny_config

BACKBONE_SOURCE = """
from torch import nn
def create_backbone():
    return nn.Sequential(nn.Conv2d(3, 7, 3, 2), nn.BatchNorm2d(7), nn.ReLU())
"""


@pytest.fixture(scope="module")
def model_directory(people, tmp_path_factory):
    api.train("quickstart", data=people, out=(directory := tmp_path_factory.mktemp("model")), set=TINY)
    return directory


@pytest.mark.parametrize("recipe", ["ratio-cpu", "pose-cpu"])
def test_moved_model_reproduces_its_stored_scores(recipe, people, tmp_path):
    metrics = api.train(recipe, data=people, out=tmp_path / "model", set=TINY | {"test.mirror": True})
    assert json.loads((tmp_path / "model" / "metrics.json").read_text())["mAP"] == metrics["mAP"]
    moved_directory = shutil.move(tmp_path / "model", tmp_path / "moved")
    api.embed(moved_directory, people, tmp_path / "embeddings.parquet")
    result = api.evaluate(tmp_path / "embeddings.parquet")
    assert [result[name] for name in METRICS] == pytest.approx([metrics[name] for name in METRICS], abs=0.05)


def test_unlabelled_images_get_unit_length_embeddings(people, model_directory, tmp_path):
    api.embed(model_directory, image_directory := people.parent / "demo0000", file := tmp_path / "embeddings.parquet")
    vectors = api.load_model(model_directory).embed(find_images(image_directory))
    np.testing.assert_allclose(pyarrow.parquet.read_table(file)["embedding"].to_pylist(), vectors)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), np.ones(6), atol=1e-5)


def test_finished_run_is_not_repeated(people, model_directory):
    expected = json.loads((model_directory / "metrics.json").read_text())  # its `seconds` would differ in a new run
    assert api.train("quickstart", data=people, out=model_directory, set=TINY).items() >= expected.items()


def test_finished_run_is_not_replaced_by_another_config(people, model_directory):
    with pytest.raises(api.UserError, match=r"train\.lr: was 0\.001, is now 0\.5"):
        api.train("quickstart", data=people, out=model_directory, set=TINY | {"train.lr": 0.5})


def test_plugin_backbone_is_saved_with_the_model(people, tmp_path):
    (source_file := tmp_path / "plugin.py").write_text(BACKBONE_SOURCE)
    overrides = {key: value for key, value in TINY.items() if key != "model.pretrained"}
    overrides["model.backbone"] = f"{source_file}:create_backbone"
    api.train("quickstart", data=people, out=tmp_path / "model", set=overrides)
    source_file.unlink()
    assert api.load_model(tmp_path / "model").embed(find_images(people.parent)[:1]).shape == (1, 7)


@pytest.mark.parametrize("recipe", ["ratio", "bot", "jlsn", "pose", "tvtr", "toy"])
def test_onnx_export_agrees_with_torch(recipe, people, tmp_path):
    import onnxruntime

    config = make_tiny_config(people, recipe, **({"model__backbone": "toy"} if recipe == "toy" else {}))
    trainer = create_trainer(config)
    trainer.train(3)
    embedder = Embedder(trainer.network.cpu(), config)
    export_onnx(embedder, tmp_path / "model.onnx")
    images = trainer.loader.mapped_pixels[:7]
    [output] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["embedding"], {"images": images.numpy()})
    expected = embedder.embed_batches([images])["embedding"]
    torch.testing.assert_close(torch.from_numpy(output), expected, atol=1e-3, rtol=0)


def test_training_and_loading_preserve_thread_count_and_rng_state(people, tmp_path):
    torch.set_num_threads(3)
    expected_state = torch.get_rng_state()
    api.train("quickstart", data=people, out=tmp_path, set=TINY)
    api.load_model(tmp_path)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    assert thread_count == 3
    assert torch.equal(torch.get_rng_state(), expected_state)


def test_embed_reports_invalid_paths(people, model_directory):
    model = api.load_model(model_directory)
    cases = [([people], "manifest.*not a readable"), (["missing.jpg"], "missing.jpg: no"), (people, "a list")]
    for paths, message in cases:
        with pytest.raises(api.UserError, match=message):
            model.embed(paths)


@pytest.mark.parametrize("is_home_relative", [False, True])
def test_embed_does_not_overwrite_its_input(people, model_directory, monkeypatch, is_home_relative):
    monkeypatch.setenv("HOME", str(people.parent))
    expected_content = people.read_bytes()
    with pytest.raises(api.UserError, match="would replace"):
        api.embed(model_directory, f"~/{people.name}" if is_home_relative else people, people)
    assert people.read_bytes() == expected_content
