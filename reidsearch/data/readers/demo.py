"""The synthetic demo data set, generated into the cache as images and a manifest."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np

from reidsearch.cache.entries import get_or_build_entry
from reidsearch.data.dataset import POSES, Dataset
from reidsearch.data.readers import manifest
from reidsearch.data.synthetic import Person, render_person

NAME = "demo people (generated)"
_CACHE_VERSION = 1
_CAMERA_COUNT = 6
_INFRARED_CAMERAS = (3, 6)


def get_demo_directory() -> Path:
    """Return the cache directory of the demo data set, and generate it on first use."""
    return get_or_build_entry(f"demo-people-{_CACHE_VERSION}", generate_dataset)


def read_dataset() -> Dataset:
    """Read the demo data set, and generate it on first use."""
    return replace(
        manifest.read_manifest(get_demo_directory() / "manifest.csv"), name=NAME, real_people=False, notes=()
    )


def generate_dataset(
    directory: Path,
    train_identities: int = 200,
    test_identities: int = 60,
    cameras_per_identity: int = 4,
    images_per_camera: int = 3,
) -> Path:
    """Render a deterministic synthetic data set, and return the path of its manifest.

    Parameters
    ----------
    directory
        Output directory, which gets one subdirectory per identity and `manifest.csv`.
    train_identities, test_identities
        Number of identities in each split.
    cameras_per_identity
        Number of cameras per identity, at most 6.
    images_per_camera
        Number of images per identity and camera. For a test identity, the first is a query.
    """
    rows = [("path", "identity", "camera", "split", "modality", "pose")]
    for identity_index in range(train_identities + test_identities):
        rng = np.random.default_rng(identity_index)
        person, identity = Person.create_random(rng), f"demo{identity_index:04}"
        (directory / identity).mkdir(parents=True)
        for camera in sorted(rng.choice(_CAMERA_COUNT, cameras_per_identity, replace=False) + 1):
            for shot in range(images_per_camera):
                pose, path = POSES[rng.integers(3)], f"{identity}/c{camera}_{shot}.jpg"
                is_infrared = camera in _INFRARED_CAMERAS
                render_person(person, pose, camera, is_infrared, rng).save(directory / path, quality=85)
                split = "train" if identity_index < train_identities else "gallery" if shot else "query"
                rows.append((path, identity, str(camera), split, "infrared" if is_infrared else "visible", pose))
    with (directory / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return directory / "manifest.csv"
