import os
from types import SimpleNamespace

import pytest

from reidsearch.execution.overrides import override_attributes, override_environment


def test_attributes_are_restored_after_an_exception():
    target = SimpleNamespace(value=1)
    with pytest.raises(KeyError, match="2"), override_attributes(target, value=2):
        raise KeyError(target.value)
    assert target.value == 1


def test_unknown_attribute_is_rejected_and_others_are_restored():
    target = SimpleNamespace(value=1)
    with pytest.raises(AttributeError, match="unknown"), override_attributes(target, value=2, unknown=3):
        pass
    assert vars(target) == {"value": 1}


def test_environment_is_restored_including_changes_made_in_the_block(monkeypatch):
    monkeypatch.setenv("TEST_REPLACED", "old")
    monkeypatch.setenv("TEST_DELETED", "old")
    expected = dict(os.environ)
    with override_environment({"TEST_REPLACED": "new"}):
        assert os.environ["TEST_REPLACED"] == "new"
        os.environ["TEST_ADDED"] = os.environ.pop("TEST_DELETED")
    assert os.environ == expected
