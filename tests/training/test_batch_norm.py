"""Recalibration of BatchNorm statistics."""

import pytest
import torch
from torch import nn

from reidsearch.models.network import build_network
from reidsearch.training.batch_norm import copy_with_recalibrated_batch_norm
from tests.helpers import make_tiny_config, run_to_completion


def test_statistics_are_the_mean_over_batches_without_dropout():
    network = nn.Sequential(nn.Dropout(0.5), nn.BatchNorm1d(3))
    batches = 5 + torch.randn(4, 16, 3, generator=torch.Generator().manual_seed(0))
    _, norm = copy_with_recalibrated_batch_norm(network, batches, torch.float32)
    torch.testing.assert_close(norm.running_mean, batches.mean(1).mean(0))
    torch.testing.assert_close(norm.running_var, batches.var(1).mean(0))


@pytest.mark.parametrize("overrides", [{"model__drop_path": 0.5}, {"model__patch_dropout": 0.5}])
def test_recalibration_draws_no_random_numbers(people, overrides):
    config = make_tiny_config(people, model__backbone="test_vit", input__size=[48, 32], **overrides)
    network, expected_state = build_network(config, None).train(), torch.get_rng_state()
    recalibrated = copy_with_recalibrated_batch_norm(
        network, [torch.zeros(4, 48, 32, 3, dtype=torch.uint8)], torch.float32
    )
    assert any(getattr(layer, "num_batches_tracked", 0) == 1 for layer in recalibrated.modules())
    assert torch.equal(torch.get_rng_state(), expected_state)


def test_intermediate_evaluations_do_not_change_the_final_weights(people):
    config = make_tiny_config(people)
    weights = (run_to_completion(config, "validation", count).trainer.network.state_dict() for count in (1, 3))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
