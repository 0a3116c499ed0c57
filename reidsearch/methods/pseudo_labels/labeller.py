"""Classes from clusters of images, or from linked tracks, with their centres as class weights."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from reidsearch.config.schema import LabelKind
from reidsearch.data.prepared_splits import ImageSubset, compute_index_within_group
from reidsearch.evaluation.clustering import (
    average_tracks,
    cluster_embeddings,
    find_concurrent_tracks,
    normalize_cameras,
)
from reidsearch.methods.pseudo_labels.colors import compute_color_vectors
from reidsearch.models.ensemble import concatenate_vectors

_MIN_CAMERA_CLASSES = 16


@dataclass(frozen=True)
class PseudoLabeller:
    """The trainer's `Labeller`. `labels` is the data's kind of labels. The other fields are `pseudo_labels` keys."""

    labels: LabelKind
    interval: int
    max_distance: float
    color_weight: float
    center_cameras: bool
    camera_softmax: bool
    k1: int
    k2: int
    min_size: int
    max_images: int
    track_k1: int
    track_k2: int
    track_images: int
    max_distance_in_camera: float

    def assign_labels(
        self, images: ImageSubset, embed: Callable[[np.ndarray], Tensor], min_image_count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, Tensor]:
        """Return the class of each of `images`, or −1, and the class centres, as `Labeller` specifies.

        If clustering gives fewer than two classes or `min_image_count` images, each track or image is its own class.
        """
        rows = self._sample_rows(images, min_image_count, rng)
        vectors, sample = embed(rows), images.select_images(rows)
        sampled_units, units = np.unique(sample.identity, return_inverse=True)  # tracks, or distinct images
        is_tracks = self.labels == "tracks"
        clusters = cluster_embeddings(
            self._build_features(vectors, sample),
            cameras=sample.camera if is_tracks else None,
            tracks=units,
            cannot_link=None
            if images.time is None
            else find_concurrent_tracks(images.identity, images.camera, images.time),
            k1=self.track_k1 if is_tracks else self.k1,
            k2=self.track_k2 if is_tracks else self.k2,
            max_distance=self.max_distance,
            max_distance_in_camera=self.max_distance_in_camera,
            min_size=1 if is_tracks else self.min_size,
        )
        if clusters.max() < 1 or (clusters >= 0).sum() < min_image_count:
            clusters = units
        class_by_unit = np.full(images.identity.max() + 1, -1)
        class_by_unit[sampled_units[units]] = clusters
        is_clustered = clusters >= 0
        return class_by_unit[images.identity], average_tracks(
            vectors[torch.from_numpy(is_clustered)], clusters[is_clustered]
        )

    def build_class_masks(self, images: ImageSubset) -> Tensor:
        """Return the classes that occur in each camera, as `Labeller` specifies.

        A class of other cameras may be the same individual, not yet linked. Separating the two would teach the network
        to recognise the camera. A camera with too few classes for a useful softmax gets all of them.
        """
        masks = np.zeros((images.camera.max() + 2, images.identity.max() + 1), bool)
        masks[images.camera, images.identity] = True
        masks[(masks.sum(1) < _MIN_CAMERA_CLASSES) | (not self.camera_softmax)] = True
        return torch.from_numpy(masks)

    def _build_features(self, vectors: Tensor, images: ImageSubset) -> Tensor:
        """Return the unit vectors to cluster, from the embeddings `vectors` and the colours of `images`."""
        parts, weights = [vectors], [1 - self.color_weight]
        if self.color_weight:
            parts.append(compute_color_vectors(images).to(vectors.device))
            weights.append(self.color_weight)
        if self.center_cameras:
            parts = [normalize_cameras(part, images.camera) for part in parts]
        return concatenate_vectors(parts, weights)

    def _sample_rows(self, images: ImageSubset, min_image_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the sorted indices of the images to embed: some of every track, or a bounded sample."""
        rows = rng.permutation(len(images))
        if self.labels == "tracks":
            return np.sort(rows[compute_index_within_group(images.identity[rows]) < self.track_images])
        return np.sort(rows[: max(self.max_images, min_image_count)])
