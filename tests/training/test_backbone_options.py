"""Frozen blocks, layer-wise learning-rate decay, patch dropout, and a transformer's CPU layers."""

import copy

import pytest
import torch

from reidsearch.errors import UserError
from reidsearch.models.cpu.transformer import replace_transformer_layers
from reidsearch.models.network import build_network
from tests.helpers import create_trainer, make_tiny_config

VIT = {"model__backbone": "test_vit", "input__size": [48, 32]}


@pytest.mark.parametrize(("overrides", "last_frozen_prefix"), [(VIT, "blocks.1."), ({}, "layer2.")])
def test_only_blocks_after_the_frozen_ones_are_updated(people, overrides, last_frozen_prefix):
    trainer = create_trainer(make_tiny_config(people, model__frozen_blocks=2, **overrides))
    body = trainer.network.backbone.body
    initial_parameters = dict(copy.deepcopy(body).named_parameters())
    trainer.train(3)
    is_updated = [not torch.equal(initial_parameters[name], value) for name, value in body.named_parameters()]
    frozen_count = 1 + max(i for i, name in enumerate(initial_parameters) if name.startswith(last_frozen_prefix))
    assert not any(is_updated[:frozen_count])
    assert any(is_updated[frozen_count : frozen_count + 7])


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [("ratio-cpu", VIT), ("tvtr", {}), ("pose", {}), ("pose", {"model__branches": "backbone"})],
)
def test_layer_decay_lowers_the_learning_rate_of_early_layers(people, recipe, overrides):
    trainer = create_trainer(
        make_tiny_config(people, recipe, train__layer_decay=0.5, train__backbone_lr=0.1, **overrides)
    )
    scales = {parameter: group["lr_scale"] for group in trainer.optimizer.param_groups for parameter in group["params"]}
    assert scales.keys() == set(trainer.learner.parameters())
    backbone_scales = [scales[parameter] for parameter in trainer.network.backbone.parameters()]
    assert backbone_scales[-1] == 0.1
    assert backbone_scales[0] == min(backbone_scales) <= 0.1 / 16


def test_patches_are_dropped_in_training_only(people):
    backbone = build_network(make_tiny_config(people, model__patch_dropout=0.5, **VIT), None).backbone
    images = torch.zeros(2, 48, 32, 3, dtype=torch.uint8)
    assert backbone.train()(images).shape[1] == 1 + 3
    assert backbone.eval()(images).shape[1] == 1 + 6


@pytest.mark.parametrize(
    ("overrides", "message"), [({"model__patch_dropout": 0.5}, "plain ViT"), ({"model__frozen_blocks": 4}, "Leave one")]
)
def test_unsupported_backbone_option_is_rejected(people, overrides, message):
    with pytest.raises(UserError, match=message):
        build_network(make_tiny_config(people, **overrides), None)


@pytest.mark.parametrize("tokens", [None, 2])
def test_cpu_transformer_layers_keep_outputs_and_gradients(people, tokens):
    original = build_network(make_tiny_config(people, model__tokens=tokens, **VIT), None).backbone
    replace_transformer_layers(optimized := copy.deepcopy(original), torch.bfloat16)
    images = torch.randint(256, (16, 48, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    results = []
    for backbone in (original, optimized):
        (output := backbone(images))[..., 0].sum().backward()
        results.append([output, *(parameter.grad for parameter in backbone.parameters())])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)
