import pytest

from tests.helpers import train_tiny_model


@pytest.fixture(scope="session")
def model(people, tmp_path_factory):
    """The directory of a tiny model with whitening and flip averaging."""
    directory = tmp_path_factory.mktemp("deployed") / "model"
    train_tiny_model(people, directory, model__whitening=0.3, test__mirror=True)
    return directory
