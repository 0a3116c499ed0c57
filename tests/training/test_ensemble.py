"""An ensemble is trained, saved, exported and fine-tuned like a single network."""

import numpy as np
import pytest
import torch

from reidsearch import api
from reidsearch.models.ensemble import build_model_network
from reidsearch.training.ensemble_run import create_run
from reidsearch.training.storage import CheckpointStorage
from reidsearch.training.workload import WorkloadFactory
from tests.helpers import make_tiny_config, train_tiny_model

SECOND = {"model.backbone": "test_vit", "model.pooling": "token", "train.steps": 5}
SHARED = {"input__size": [32, 32], "model__whitening": 0.3, "test__mirror": True}
ENSEMBLE = SHARED | {"ensemble__members": [SECOND | {"weight": 0.5}]}


@pytest.fixture(scope="module")
def ensemble(people, tmp_path_factory):
    """The directory and the metrics of an ensemble of a CNN and a ViT."""
    directory = tmp_path_factory.mktemp("ensemble") / "model"
    return directory, train_tiny_model(people, directory, **ENSEMBLE)


def compute_cosines(model_directory, people):
    vectors = api.load_model(model_directory).embed(sorted(people.parent.rglob("*.jpg"))[:6])
    return vectors @ vectors.T


def test_cosine_is_the_weighted_mean_of_the_separately_trained_members(ensemble, people, tmp_path):
    train_tiny_model(people, tmp_path / "first", **SHARED)
    train_tiny_model(people, tmp_path / "second", **SHARED | SECOND)
    first, second = (compute_cosines(tmp_path / name, people) for name in ("first", "second"))
    np.testing.assert_allclose(compute_cosines(ensemble[0], people), (2 * first + second) / 3, atol=1e-5)


def test_member_with_auto_precision_stays_in_fp32_beside_one_in_bf16(people):
    config = make_tiny_config(people, runtime__precision="native", ensemble__members=[{"runtime.precision": "auto"}])
    network = build_model_network(config, [None, None]).eval()
    images = torch.randint(256, (2, 32, 16, 3), dtype=torch.uint8)
    with torch.autocast("cpu", torch.bfloat16):
        embeddings = network(images).embedding.chunk(2, dim=1)
    expected = network(images).embedding.chunk(2, dim=1)
    assert list(map(torch.equal, embeddings, expected)) == [False, True]


def test_saved_model_has_the_reported_scores(ensemble, people):
    directory, metrics = ensemble
    summary = api.evaluate(directory, data=people)
    assert (summary["mAP"], summary["untrained"]["mAP"]) == pytest.approx((metrics["mAP"], metrics["untrained"]["mAP"]))


def test_fine_tuning_starts_from_every_member(ensemble, people, tmp_path):
    directory, metrics = ensemble
    overrides = {"model.weights": str(directory), "train.steps": 0, "train.identities": 4}
    assert api.train("ratio-cpu", data=people, out=tmp_path, set=overrides)["mAP"] == pytest.approx(metrics["mAP"])
    np.testing.assert_allclose(compute_cosines(tmp_path, people), compute_cosines(directory, people), atol=1e-6)


def test_run_resumes_within_its_second_member(people, tmp_path):
    config, storage = make_tiny_config(people, **ENSEMBLE), CheckpointStorage(str(tmp_path))
    uninterrupted, resumed = (create_run(config, WorkloadFactory().prepare_workload(config, "test")) for _ in range(2))
    while not uninterrupted.progress.final:
        uninterrupted.advance_training(0)
        if uninterrupted.progress.steps == 13:
            uninterrupted.save_emergency_checkpoint(storage, "checkpoint")
    assert resumed.load_checkpoint(storage, "checkpoint")
    while not resumed.progress.final:
        resumed.advance_training()
    torch.testing.assert_close(resumed.build_output().weights, uninterrupted.build_output().weights, rtol=0, atol=0)
    assert resumed.progress.final == uninterrupted.progress.final


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ({"input.size": [64, 64]}, "all members share"),
        ({"runtime.precision": "bf16"}, "must share runtime.precision"),
        ({"weight": 0}, "above 0"),
        ({"train.rate": 1}, "Unknown key"),
        ({"loss.terms": "softmax+pose_triplet", "model.head": "fc"}, "one embedding"),
    ],
)
def test_invalid_member_is_refused_before_training(people, tmp_path, member, message):
    with pytest.raises(api.UserError, match=message):
        train_tiny_model(people, tmp_path / "model", ensemble__members=[member])
    assert not (tmp_path / "model" / "run.json").exists()
