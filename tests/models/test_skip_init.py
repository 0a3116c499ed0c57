"""`SkipInitMode` skips the random initialisation of parameters, and nothing else."""

import pytest
import timm
import torch
from torch import nn

from reidsearch.models.skip_init import SkipInitMode

BACKBONES = ["test_vit", "test_resnet", "test_efficientnet", "test_convnext"]
RANDOM_INITIALIZERS = [nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_, nn.init.kaiming_normal_]


@pytest.mark.parametrize("initialize", RANDOM_INITIALIZERS)
def test_parameter_keeps_its_values(initialize):
    parameter = nn.Parameter(torch.full((4, 4), 7.0))
    with SkipInitMode():
        initialize(parameter)
    assert torch.equal(parameter, torch.full((4, 4), 7.0))


@pytest.mark.parametrize("initialize", RANDOM_INITIALIZERS)
def test_plain_tensor_is_still_initialized(initialize):
    torch.manual_seed(0)
    expected = initialize(torch.zeros(4, 4))
    torch.manual_seed(0)
    with SkipInitMode():
        actual = initialize(torch.zeros(4, 4))
    assert torch.equal(actual, expected)


@pytest.mark.parametrize("name", BACKBONES)
def test_building_a_backbone_draws_no_random_numbers(name):
    rng_state = torch.get_rng_state()
    with SkipInitMode():
        timm.create_model(name)
    assert torch.equal(torch.get_rng_state(), rng_state)


@pytest.mark.parametrize("name", BACKBONES)
def test_loaded_backbone_equals_a_normally_built_one(name):
    reference = timm.create_model(name).eval()
    with SkipInitMode():
        model = timm.create_model(name).eval()
    model.load_state_dict(reference.state_dict())
    images = torch.rand(2, *reference.pretrained_cfg["input_size"])
    assert torch.equal(model(images), reference(images))
