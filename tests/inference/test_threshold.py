"""A model's pair threshold: its false-accept rate, and the identities that calibrate it."""

import shutil

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from reidsearch import api
from reidsearch.config.recipes import load_config
from reidsearch.config.schema import DataConfig
from reidsearch.data.prepared_splits import plan_splits
from reidsearch.evaluation.embeddings import Embeddings
from reidsearch.evaluation.threshold import add_test_rates, calibrate_threshold
from reidsearch.inference.enrolment import create_empty_labels
from reidsearch.training.workload import WorkloadFactory
from tests.data.burst_images import write_photos
from tests.helpers import train_tiny_model, write_noise_image


def make_clustered_embeddings(identity_count, images_per_identity, seed):
    generator = torch.Generator().manual_seed(seed)
    identity = torch.arange(identity_count * images_per_identity) // images_per_identity
    centers = torch.randn(identity_count, 32, generator=generator)
    vectors = centers[identity] + 0.6 * torch.randn(len(identity), 32, generator=generator)
    labels = create_empty_labels(len(identity)) | {"identity": identity, "content": torch.arange(len(identity))}
    return Embeddings(F.normalize(vectors), **labels)


@pytest.fixture(scope="module")
def calibration():
    return calibrate_threshold(make_clustered_embeddings(50, 8, 0))


@pytest.fixture
def model_copy(model, tmp_path):
    return shutil.copytree(model, tmp_path / "model")


def test_threshold_accepts_one_percent_of_other_identities_pairs(calibration):
    impostors = make_clustered_embeddings(600, 1, 1)
    accepted_count = (impostors.compute_similarity(impostors).triu(1) >= calibration.threshold).sum()
    assert accepted_count / (600 * 599 / 2) == pytest.approx(0.01, rel=0.25)


def test_threshold_accepts_most_genuine_pairs(calibration):
    assert calibration.true_accept_rate > 0.9


def test_false_accept_rate_on_a_large_test_split_is_one_percent(calibration):
    embeddings = make_clustered_embeddings(600, 2, 1)
    test_rates = add_test_rates(calibration, embeddings[::2], embeddings[1::2], "all").on_test
    assert test_rates.false_accept_rate == pytest.approx(0.01, rel=0.25)


def test_stored_test_false_accept_rate_equals_a_direct_count(people, model, tmp_path):
    """Four calibration identities cannot hold the rate near 1%, but the stored measurement must be exact."""
    calibration, table = api.load_model(model).calibration, api.embed(model, people, tmp_path / "embeddings.parquet")
    vectors, identity, split = (np.array(table[name].to_pylist()) for name in ("embedding", "identity", "split"))
    similarity = vectors[split == "query"] @ vectors[split == "gallery"].T
    is_impostor = identity[split == "query", None] != identity[split == "gallery"]
    expected_rate = (similarity[is_impostor] >= calibration.threshold).mean()
    assert expected_rate > 0
    assert calibration.on_test.false_accept_rate == pytest.approx(expected_rate)


def test_description_warns_only_of_too_few_identities(calibration):
    assert "too few" not in calibration.describe_threshold()
    small_calibration = calibrate_threshold(make_clustered_embeddings(6, 8, 0))
    assert "too few to support a rate below 20%" in small_calibration.describe_threshold()


def test_calibration_identities_are_held_out_from_training(people, model):
    dataset = WorkloadFactory().get_dataset(data := DataConfig(path=str(people)))
    splits, identity = plan_splits(dataset, data, "test"), dataset.select_rows("train")["identity"]
    held_out, trained = (set(identity.take(subset.rows).to_pylist()) for subset in (splits.calibration, splits.train))
    assert (len(held_out), len(trained)) == (4, 20)
    assert held_out.isdisjoint(trained)
    assert api.load_model(model).calibration.identities == 4


@pytest.mark.parametrize("recipe", ["ratio", "bot", "jlsn", "pose", "tvtr"])
def test_paper_recipes_train_on_every_identity(people, recipe):
    data = load_config(recipe, data=people).data
    splits = plan_splits(WorkloadFactory().get_dataset(data), data, "test")
    assert splits.class_count == 24
    assert splits.calibration is None


def test_validation_run_calibrates_on_its_validation_identities(people, tmp_path):
    train_tiny_model(people, tmp_path / "model", split="validation")
    assert api.load_model(tmp_path / "model").calibration.identities == 5


def test_calibrate_excludes_training_and_test_identities(people, model_copy):
    expected_threshold = api.load_model(model_copy).calibration.threshold
    assert api.calibrate(model_copy, people).threshold == pytest.approx(expected_threshold, abs=1e-3)


def test_calibrate_saves_a_threshold_from_new_identities(model_copy, tmp_path):
    for index in range(18):
        write_noise_image(tmp_path / "others" / f"visitor {index // 2}" / f"{index}.png")
    assert api.calibrate(model_copy, tmp_path / "others").identities == 9
    assert api.load_model(model_copy).calibration.identities == 9


def test_calibrate_counts_a_burst_as_one_image(model_copy, tmp_path):
    frames = write_photos(tmp_path / "frames", identity_count=6, photo_count=2, frame_count=4)
    assert sorted(api.calibrate(model_copy, frames).impostors) == [1, 2]  # quantiles by the images per identity
