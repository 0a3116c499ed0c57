import csv
import dataclasses
import random

import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_rand_score

from reidsearch.config.recipes import load_config
from reidsearch.data.prepared_splits import ImageSubset
from reidsearch.errors import UserError
from reidsearch.evaluation.clustering import cluster_embeddings, find_concurrent_tracks
from reidsearch.records import PROXY
from reidsearch.training.model_directory import read_weights
from tests.helpers import create_trainer, make_tiny_config, run_to_completion, train_tiny_model

SHORT_RUN = {"train__steps": 6, "pseudo_labels__interval": 4}


def rewrite_training_identities(manifest, output_file, rewrite):
    with manifest.open() as file:
        rows = list(csv.DictReader(file))
    training_rows = [row for row in rows if row["split"] == "train"]
    for row, identity in zip(training_rows, rewrite(training_rows), strict=True):
        row["identity"] = identity
    with output_file.open("w") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | {"path": manifest.parent / row["path"]} for row in rows)
    return output_file


def permute_identities(rows):
    return random.Random(0).sample([row["identity"] for row in rows], len(rows))


def rename_within_cameras(rows):
    names = sorted({row["identity"] for row in rows})
    return [f"{row['camera']}-{names.index(row['identity']):03}" for row in rows]


def assert_equal_tensors(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_permuted_or_missing_training_identities_change_nothing_without_labels(people, tmp_path):
    permuted = rewrite_training_identities(people, tmp_path / "permuted.csv", permute_identities)
    blank = rewrite_training_identities(people, tmp_path / "blank.csv", lambda rows: [""] * len(rows))
    expected = train_tiny_model(people, tmp_path / "original", data__labels="none", **SHORT_RUN)
    for manifest in (permuted, blank):
        metrics = train_tiny_model(manifest, tmp_path / manifest.stem, data__labels="none", **SHORT_RUN)
        assert (metrics["mAP"], metrics["labels"]) == (expected["mAP"], "none")
        assert_equal_tensors(read_weights(tmp_path / manifest.stem), read_weights(tmp_path / "original"))
    scores = [
        run_to_completion(make_tiny_config(data, data__labels="none", **SHORT_RUN)).progress.final.scores
        for data in (people, permuted)
    ]
    assert scores[0] == scores[1]
    assert list(scores[0]) == [PROXY]


def test_tracks_use_no_identity_across_cameras(people, tmp_path):
    renamed = rewrite_training_identities(people, tmp_path / "renamed.csv", rename_within_cameras)
    runs = [run_to_completion(make_tiny_config(data, data__labels="tracks", **SHORT_RUN)) for data in (people, renamed)]
    assert_equal_tensors(*(run.trainer.network.state_dict() for run in runs))


@pytest.mark.parametrize(("labels", "optimizer"), [("none", "adam"), ("tracks", "sgd")])
@pytest.mark.parametrize("checkpoint_step", [4, 5])
def test_extended_run_resumes_exactly(people, labels, optimizer, checkpoint_step):
    def create_trainer_of_length(step_count):
        values = {"train__schedule": "averaged", "train__optimizer": optimizer, "train__steps": step_count}
        return create_trainer(make_tiny_config(people, data__labels=labels, **SHORT_RUN | values))

    uninterrupted, interrupted = create_trainer_of_length(10), create_trainer_of_length(checkpoint_step)
    uninterrupted.train(10)
    interrupted.train(checkpoint_step)
    resumed = create_trainer_of_length(10)
    resumed.load_state_dict(interrupted.state_dict())
    resumed.train(10 - checkpoint_step)
    assert_equal_tensors(resumed.learner.state_dict(), uninterrupted.learner.state_dict())


def test_batch_keeps_its_size_with_fewer_clusters_than_identities(people):
    trainer = create_trainer(make_tiny_config(people, data__labels="none", train__identities=32, **SHORT_RUN))
    trainer.train(1)
    assert len(trainer.learner.objective.class_weights) < 32
    assert len(trainer.sampler.sample_batch(0)) == trainer.batch_size


def test_refit_relabels_the_added_images(people, tmp_path):
    values = SHORT_RUN | {"data__hold_out_validation": True, "train__refit_steps": 2, "train__schedule": "averaged"}
    metrics = train_tiny_model(people, tmp_path / "model", data__labels="none", **values)
    assert metrics["refit_steps"] == 2
    assert not (tmp_path / "model" / "threshold.json").exists()


def assign_labels(people, labels, vectors, identity, time=None):
    missing = np.full(len(identity), -1)
    rows = np.arange(len(identity))
    images = ImageSubset("", rows, identity, missing, missing, missing, rows, time)
    config = make_tiny_config(people, data__labels=labels, pseudo_labels__color_weight=0)
    labeller = config.labeller.create_instance(labels=labels)
    return labeller.assign_labels(images, lambda indices: vectors[indices], 4, np.random.default_rng(0))


def test_tracks_are_linked_unless_they_share_a_frame(people):
    individual = np.repeat(np.arange(10), 6)
    noise = 0.01 * torch.randn(60, 16, generator=torch.Generator().manual_seed(0))
    vectors = torch.nn.functional.normalize(torch.eye(16)[individual] + noise)
    time = np.arange(60.0)
    time[1] = time[0]
    classes, centres = assign_labels(people, "tracks", vectors, np.arange(60), time)
    assert classes[0] != classes[1]
    assert (classes[6:].reshape(9, 6) == classes[6::6, None]).all()
    assert len(centres) == 11
    assert (centres[classes] * vectors).sum(1).min() > 0.99


def test_similar_tracks_are_linked_across_cameras_but_not_within_one():
    noise = 0.2 * torch.randn(60, 16, generator=torch.Generator().manual_seed(0))
    vectors, cameras = torch.nn.functional.normalize(torch.eye(16)[np.arange(60) // 6] + noise), np.arange(60) % 3

    def count_images_per_camera_and_cluster(limit):
        labels = cluster_embeddings(vectors, cameras=cameras, k1=6, k2=2, max_distance_in_camera=limit, min_size=1)
        assert np.bincount(labels).max() >= 3
        return np.bincount(3 * labels + cameras).max()

    assert count_images_per_camera_and_cluster(1) >= 2
    assert count_images_per_camera_and_cluster(0) == 1


def test_colors_separate_identities_that_the_embeddings_do_not(people):
    def compute_agreement(color_weight):
        config = make_tiny_config(people, data__labels="none", pseudo_labels__color_weight=color_weight)
        labeller = dataclasses.replace(config.labeller.create_instance(labels="none"), k1=6, k2=2)
        unlabelled = dataclasses.replace(images, identity=np.arange(len(images)))
        classes, _ = labeller.assign_labels(unlabelled, lambda indices: noise[indices], 4, np.random.default_rng(0))
        return adjusted_rand_score(images.identity, classes)

    images = create_trainer(make_tiny_config(people)).images
    noise = torch.nn.functional.normalize(torch.randn(len(images), 256, generator=torch.Generator().manual_seed(0)))
    assert compute_agreement(0) < 0.05
    assert compute_agreement(0.4) > 0.15


def test_tracks_are_not_linked_if_no_more_similar_than_concurrent_ones():
    vectors = torch.nn.functional.normalize(torch.randn(24, 64, generator=torch.Generator().manual_seed(0)))
    vectors[23] = vectors[0]
    cameras = np.repeat(np.arange(3), 8)
    options = {"cannot_link": find_concurrent_tracks(np.arange(24), cameras, np.zeros(24)), "min_size": 1}
    labels = cluster_embeddings(vectors, k1=6, k2=2, **options)
    assert labels[0] == labels[23]
    assert labels.max() + 1 >= 21


@pytest.mark.parametrize(("camera_softmax", "expected"), [(True, [20, 18, 40, 40]), (False, [40] * 4)])
def test_image_is_classified_among_the_classes_of_its_camera_if_there_are_enough(people, camera_softmax, expected):
    classes, cameras = np.array([*range(40), 0]), np.repeat([0, 1, 2, 1], [20, 17, 3, 1])
    config = make_tiny_config(people, data__labels="tracks", pseudo_labels__camera_softmax=camera_softmax)
    images = ImageSubset("", classes, classes, cameras, classes, classes, classes)
    masks = config.labeller.create_instance(labels="tracks").build_class_masks(images)
    assert masks.sum(1).tolist() == expected
    assert masks[cameras, classes].all()


def test_one_cluster_falls_back_to_a_class_for_each_image(people):
    classes, centres = assign_labels(people, "none", torch.eye(4)[[0] * 5], np.arange(5))
    assert classes.tolist() == list(range(5))
    assert len(centres) == 5


@pytest.mark.parametrize(
    ("overrides", "requirement"),
    [
        ({"pseudo_labels.interval": 5}, "data.labels: tracks or none"),
        ({"pseudo_labels.k1": 5, "data.labels": "tracks"}, "data.labels: none"),
    ],
)
def test_key_without_effect_is_refused(overrides, requirement):
    with pytest.raises(UserError, match=requirement):
        load_config("ratio-cpu", overrides)
