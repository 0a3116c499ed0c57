"""A model is scored on held-out photos, and then trained on all of them."""

import numpy as np
import pytest
import torch

from reidsearch import api
from reidsearch.data.image_cache import open_pixels
from reidsearch.data.leakage import read_history
from reidsearch.training import retry
from reidsearch.training.refit import RefitTrainingLoop
from reidsearch.training.storage import CheckpointStorage
from reidsearch.training.workload import WorkloadFactory
from tests.helpers import make_tiny_config, train_tiny_model, write_smooth_image

KNOWN = {"data__individuals": "known", "model__whitening": 0.1}
UNSEEN = {"data__hold_out_validation": True, "train__schedule": "averaged", "train__refit_steps": 4}
PHOTO_COUNT = 40


def write_photos(directory, seeds):
    for seed in seeds:
        write_smooth_image(directory / "ABCD"[seed % 4] / f"{seed}.png", seed)
    return directory


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), range(PHOTO_COUNT))


@pytest.fixture(scope="module")
def runs(photos, tmp_path_factory):
    """The directory and the metrics of a run with the default refit, and of one without."""
    root = tmp_path_factory.mktemp("runs")
    overrides = {"refitted": {}, "scored": {"train__refit_steps": 0}}
    return {
        name: (root / name, train_tiny_model(photos, root / name, **KNOWN, **overrides[name])) for name in overrides
    }


@pytest.fixture(scope="module")
def identity_photos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("identities")
    for seed in range(80):
        write_smooth_image(directory / f"animal {seed % 20}" / f"{seed}.png", seed)
    return directory


def count_trained_images(model_directory):
    return len(read_history(model_directory)[-1].images)


def read_weights_bytes(model_directory):
    return (model_directory / "model.safetensors").read_bytes()


def test_score_is_that_of_the_model_before_the_refit(runs):
    (refitted_directory, refitted), (scored_directory, scored) = runs.values()
    assert refitted["mAP"] == scored["mAP"]
    assert (refitted["refit_steps"], scored["refit_steps"]) == (3, 0)
    assert read_weights_bytes(refitted_directory) != read_weights_bytes(scored_directory)


def test_refitted_model_records_every_photo(runs):
    assert count_trained_images(runs["refitted"][0]) == PHOTO_COUNT > count_trained_images(runs["scored"][0])


def test_refitted_model_is_not_scored_on_its_training_photos(runs, photos):
    with pytest.raises(api.UserError, match="trained on"):
        api.evaluate(runs["refitted"][0], data=photos)


def test_damaged_metrics_are_not_measured_on_the_refitted_weights(photos, tmp_path):
    expected = train_tiny_model(photos, tmp_path / "model", **KNOWN)
    (tmp_path / "model" / "metrics.json").write_text("{")
    assert train_tiny_model(photos, tmp_path / "model", **KNOWN)["cmc"] == expected["cmc"]


def test_explicit_test_split_is_never_trained_on(tmp_path):
    write_photos(tmp_path / "data" / "train", range(24))
    write_photos(tmp_path / "data" / "test", range(24, 32))
    assert train_tiny_model(tmp_path / "data", tmp_path / "model", **KNOWN)["refit_steps"] == 0
    assert count_trained_images(tmp_path / "model") == 24


def test_progress_in_the_refit_resets_the_failure_count(photos, tmp_path, monkeypatch):
    advance_training = RefitTrainingLoop.advance_training

    def fail_after_one_step(run):
        run._chunk_size = 1
        advance_training(run, 0)
        if run.progress.refit_steps and not run.progress.final:
            raise OSError("transient")

    monkeypatch.setattr(retry, "INITIAL_DELAY_SECONDS", 0)
    monkeypatch.setattr(RefitTrainingLoop, "advance_training", fail_after_one_step)
    metrics = train_tiny_model(photos, tmp_path / "model", **KNOWN, train__refit_steps=6)
    assert metrics["refit_steps"] == 6 > retry.MAX_ATTEMPTS


@pytest.mark.parametrize("overrides", [KNOWN, UNSEEN])
def test_refit_resumes_from_a_checkpoint_to_the_same_weights(identity_photos, tmp_path, overrides):
    config, storage = (
        make_tiny_config(identity_photos, **overrides | {"train__refit_steps": 6}),
        CheckpointStorage(str(tmp_path)),
    )
    workload = WorkloadFactory().prepare_workload(config, "test")
    uninterrupted = RefitTrainingLoop(config, workload)
    while not uninterrupted.progress.final:
        uninterrupted._chunk_size = 1
        uninterrupted.advance_training(0)
        if uninterrupted.progress.refit_steps == 2:
            uninterrupted.save_emergency_checkpoint(storage, "checkpoint")
    resumed = RefitTrainingLoop(config, workload)
    assert resumed.load_checkpoint(storage, "checkpoint")
    assert resumed.progress.refit_steps == 2
    while not resumed.progress.final:
        resumed.advance_training()
    weights = (run.network.state_dict() for run in (resumed, uninterrupted))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert resumed.progress.history == uninterrupted.progress.history


def test_generated_test_and_validation_identities_are_scored_and_then_trained_on(identity_photos, tmp_path):
    metrics = train_tiny_model(identity_photos, tmp_path / "refitted", **UNSEEN)
    expected = train_tiny_model(identity_photos, tmp_path / "scored", **UNSEEN | {"train__refit_steps": 0})
    assert (metrics["cmc"], metrics["before_refit"]) == (expected["cmc"], True)
    assert (count_trained_images(tmp_path / "refitted"), count_trained_images(tmp_path / "scored")) == (80, 48)
    assert api.load_model(tmp_path / "refitted").calibration == api.load_model(tmp_path / "scored").calibration


def test_supplied_test_split_scores_the_refitted_model(people, tmp_path):
    metrics = train_tiny_model(people, tmp_path / "model", **UNSEEN)
    assert "before_refit" not in metrics
    assert count_trained_images(tmp_path / "model") == 24 * 6
    assert api.evaluate(tmp_path / "model", data=people)["mAP"] == pytest.approx(metrics["mAP"])


def test_refit_batches_pair_each_image_with_its_own_identity(identity_photos):
    workloads, config = WorkloadFactory(), make_tiny_config(identity_photos, **UNSEEN)
    splits = workloads.prepare_workload(config, "test").splits

    def get_labels(images):
        return dict(zip(map(bytes, open_pixels(images.entry)[images.rows]), images.identity.tolist(), strict=True))

    refit_labels = get_labels(splits.refit)
    assert get_labels(splits.train).items() <= refit_labels.items()
    test_pairs = {(label, refit_labels[image]) for image, label in get_labels(splits.scored).items()}
    assert len(test_pairs) == len({refit_label for _, refit_label in test_pairs}) == 4
    assert sorted(np.bincount(splits.refit.identity)) == [4] * 20
