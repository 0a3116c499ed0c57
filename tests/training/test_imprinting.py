"""Initialisation of class weights by imprinting."""

import numpy as np
import pytest

from reidsearch.data.sampling import PKBatchSampler
from reidsearch.training.imprinting import MAX_IMAGES, sample_imprinting_batches
from tests.helpers import create_trainer, make_tiny_config
from tests.search.studies import PLUGINS


@pytest.mark.parametrize("head", ["bn", "fc", "fc_bn", "bn_fc_bn"])
@pytest.mark.parametrize("terms", ["softmax", "normsoftmax", "lmcl", "arcface", "circle"])
def test_imprinting_lowers_the_initial_top1_error(people, terms, head):
    errors = []
    for imprint in (False, True):
        config = make_tiny_config(
            people, loss__terms=terms, model__head=head, train__imprint=imprint, train__steps=100, train__identities=16
        )
        trainer = create_trainer(config)
        trainer.train(3)
        errors.append(trainer.pop_loss_means()["top1_error"])
    assert errors[1] < errors[0] - 15


def test_long_softmax_run_starts_near_uniform_predictions(people):
    losses = []
    for steps in (100, 10_000):
        trainer = create_trainer(make_tiny_config(people, loss__terms="softmax", train__steps=steps))
        trainer.train(1)
        losses.append(trainer.pop_loss_means()["loss.total"])
    assert losses[1] == pytest.approx(np.log(trainer.sampler.class_count), abs=0.4)
    assert losses[1] > losses[0]


def test_plugin_loss_gets_imprinted_class_weights(people):
    trainer = create_trainer(make_tiny_config(people, loss__terms="faulty", plugins__faulty=PLUGINS["faulty"]))
    initial_weights = trainer.learner.objective.class_weights.clone()
    trainer.train(1)
    assert (trainer.learner.objective.class_weights.norm(dim=1) > 3 * initial_weights.norm(dim=1)).all()


@pytest.mark.parametrize(("class_count", "step_count"), [(700, 1000), (100_000, 10), (100_000, 10**6)])
def test_sample_is_bounded_and_covers_the_trained_identities(class_count, step_count):
    identity = np.arange(1_000_000) % class_count
    sampler = PKBatchSampler(identity, 16, 4, 0)
    rows = np.concatenate(sample_imprinting_batches(identity, sampler, step_count, 8))
    assert len(rows) == len(set(rows)) <= min(MAX_IMAGES, 64 * step_count, 8 * class_count)
    assert np.isin(identity[np.concatenate([sampler.sample_batch(step) for step in range(10)])], identity[rows]).all()
