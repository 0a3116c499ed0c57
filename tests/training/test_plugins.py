"""Pooling and augmentation plugins."""

import pytest
import torch

from reidsearch import api
from reidsearch.config.space import load_space
from reidsearch.data.file_scanner import find_images
from tests.helpers import LR, TINY, create_trainer, make_tiny_config, write_space
from tests.simulation import simulate_search

SOURCE = """
from __future__ import annotations
from typing import Annotated
import torch
from pydantic import Field

class Stripes(torch.nn.Module):
    role = "pooling"
    def __init__(self, count: Annotated[int, Field(ge=1)] = 2):
        super().__init__()
        self.count = count
    def forward(self, tokens):
        return torch.nn.functional.adaptive_avg_pool1d(tokens.float().mT, self.count).flatten(1)

class Fill(torch.nn.Module):
    role = "augmentation"
    def __init__(self, level: int = 7):
        super().__init__()
        self.level = level
    def forward(self, images, random):
        return torch.full_like(images, self.level)

class Broken(Stripes):
    def forward(self, tokens):
        return tokens.mena(1)

class NonNumeric(torch.nn.Module):
    def __init__(self, layer: torch.nn.Module = None):
        super().__init__()
"""


@pytest.fixture
def plugins(tmp_path):
    (tmp_path / "plugin.py").write_text(SOURCE)
    return {"stripes": f"{tmp_path}/plugin.py:Stripes", "fill": f"{tmp_path}/plugin.py:Fill"}


def test_plugins_train_and_are_saved_with_the_model(plugins, people, tmp_path):
    overrides = {"plugins": plugins, "model.pooling": "stripes", "model.stripes_count": 3, "input.fill": 0.2}
    api.train("quickstart", data=people, out=tmp_path / "model", set=TINY | overrides)
    (tmp_path / "plugin.py").unlink()
    assert api.load_model(tmp_path / "model").embed(find_images(people.parent)[:1]).shape == (1, 3 * 96)


@pytest.mark.parametrize(
    ("name", "message"), [("Broken", r"plugin.py, line \d+.*mena"), ("NonNumeric", "must be numbers")]
)
def test_invalid_plugin_is_reported(plugins, people, tmp_path, name, message):
    overrides = {"plugins.custom": f"{tmp_path}/plugin.py:{name}", "model.pooling": "custom"}
    with pytest.raises(api.UserError, match=message):
        api.train("quickstart", data=people, out=tmp_path / "model", set=TINY | overrides)


def test_augmentation_applies_with_its_probability(plugins, people):
    augment = create_trainer(
        make_tiny_config(people, plugins__fill=plugins["fill"], input__fill=0.25, input__fill_level=9)
    ).learner.augment
    torch.manual_seed(0)
    result = augment(
        torch.full((800, 32, 16, 3), 200, dtype=torch.uint8), torch.rand(augment.random_value_count, 800, 1)
    )
    is_filled = (result == 9).flatten(1).all(1)
    assert 160 < is_filled.sum() < 240
    assert (result[~is_filled] == 200).all()


def test_enabling_a_plugin_in_a_stored_study_is_rejected(plugins, tmp_path):
    simulate_search(write_space(tmp_path), tmp_path / "study", lambda params: 50, 2)
    with pytest.raises(api.UserError, match=r"input\.fill: was 0\.0, is now 0\.5"):
        simulate_search(
            write_space(tmp_path, set={"input.fill": 0.5}, plugins=plugins), tmp_path / "study", lambda _: 50, 3
        )


def test_plugin_arguments_are_searched_only_when_the_plugin_is_enabled(plugins, tmp_path):
    simulate_search(write_space(tmp_path), tmp_path / "study", lambda params: 50, 2)
    search = LR | {"model.pooling": ["avg", "stripes"], "model.stripes_count": {"low": 1, "high": 4}}
    search |= {"input.fill": [0.0, 0.5], "input.fill_level": [1, 2]}
    trials = simulate_search(
        write_space(tmp_path, search, plugins=plugins), tmp_path / "study", lambda params: 50, 12
    ).trials
    assert [trial.params["input.fill"] for trial in trials[:2]] == [0, 0]
    for params in (trial.params for trial in trials):
        assert ("model.stripes_count" in params) == (params["model.pooling"] == "stripes")
        assert ("input.fill_level" in params) == (params["input.fill"] > 0)
    assert any(len(trial.params) == 5 for trial in trials)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.stripes_count": 3}, "needs model.pooling: stripes"),
        ({"model.pooling": "stripes", "model.stripes_count": 0}, "model.stripes_count: Input should be greater"),
        ({"input.fill_level": 3}, "needs input.fill above 0"),
    ],
)
def test_invalid_plugin_argument_is_rejected(plugins, tmp_path, overrides, message):
    with pytest.raises(api.UserError, match=message):
        load_space(write_space(tmp_path, plugins=plugins), overrides, None)
