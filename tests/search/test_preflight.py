"""Unusable data is rejected before Ray starts."""

from unittest.mock import patch

import pytest

from reidsearch import api
from tests.helpers import TINY, write_smooth_image, write_space, write_yaml


@pytest.fixture(autouse=True)
def forbidden_ray():
    with (
        patch("reidsearch.api.studies.start_fork_server"),
        patch("reidsearch.search.session.connect_ray", side_effect=AssertionError("Ray was started")),
    ):
        yield


def write_photos(root, identities_by_split):
    """Write three photos of each identity, in one directory per split."""
    for split, identities in identities_by_split.items():
        for identity in identities:
            for index in range(3):
                write_smooth_image(root / split / identity / f"{index}.png", 3 * ord(identity) + index)
    return root


@pytest.fixture
def two_identity_data(tmp_path):
    return write_photos(tmp_path / "data", {"train": "AB", "test": "CD"})


def test_auto_refuses_data_with_too_few_identities_for_validation(two_identity_data, tmp_path):
    with pytest.raises(api.UserError, match="needs two identities"):
        api.auto(two_identity_data, out=tmp_path / "study")
    assert not (tmp_path / "study").exists()


def test_auto_refuses_a_loss_whose_labels_the_data_lacks(tmp_path):
    data = write_photos(tmp_path / "data", {"train": "ABCDEFGHIJ", "test": "KL"})
    with pytest.raises(api.UserError, match="needs pose labels"):
        api.auto(data, out=tmp_path / "study", set={"loss.terms": "normsoftmax+pose_triplet", "model.head": "fc"})


def test_search_refuses_data_with_too_few_identities_for_validation(two_identity_data, tmp_path):
    with pytest.raises(api.UserError, match="needs two identities"):
        api.search(write_space(tmp_path), data=two_identity_data, out=tmp_path / "study", trials=1)


def test_sweep_on_the_test_split_refuses_data_that_cannot_choose_its_options(two_identity_data, tmp_path):
    variants = {"tuned": {"best_of": {"train.lr": [1e-3, 1e-2]}}}
    sweep = write_yaml(tmp_path / "sweep.yaml", recipe="ratio-cpu", set=TINY, split="test", variants=variants)
    with pytest.raises(api.UserError, match="needs two identities"):
        api.sweep(sweep, data=two_identity_data, out=tmp_path / "study")
