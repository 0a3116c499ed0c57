import os

import pytest

from reidsearch.data.readers.demo import generate_dataset

os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    os.environ["REIDSEARCH_CACHE"] = str(directory := tmp_path_factory.mktemp("cache"))
    return directory


@pytest.fixture(scope="session", autouse=True)
def config_directory(tmp_path_factory):
    """Keep the tests' secret key out of the user's home."""
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))


@pytest.fixture(scope="session")
def people(tmp_path_factory):
    """The manifest of a small synthetic data set."""
    return generate_dataset(
        tmp_path_factory.mktemp("people"),
        train_identities=24,
        test_identities=8,
        cameras_per_identity=3,
        images_per_camera=2,
    )


@pytest.fixture(scope="session")
def other_people(tmp_path_factory):
    """The manifest of a larger synthetic data set, which has identities that `people` lacks."""
    return generate_dataset(
        tmp_path_factory.mktemp("other_people"),
        train_identities=34,
        test_identities=2,
        cameras_per_identity=2,
        images_per_camera=2,
    )
