"""Two workers compute what one does. This process is rank 0, and one follower process serves all tests."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import distributed as dist

from reidsearch.config.components import list_builtin_components
from reidsearch.errors import UserError
from reidsearch.training import distributed, embedder, process_group
from reidsearch.training.storage import CheckpointStorage
from reidsearch.training.trainer import Trainer
from reidsearch.training.workload import WorkloadFactory
from tests.helpers import make_tiny_config

LOSSES = [declaration for declaration in list_builtin_components() if declaration.kind == "loss"]
RANDOMNESS = {"input__pad": 2, "input__erase": 0.5, "model__dropout": 0.2, "model__drop_path": 0.3}
FOLLOWER_PROGRAM = """
import sys, torch
from reidsearch.training import process_group
process_group.join_process_group(torch.distributed.FileStore(sys.argv[1], 2), 1, 2, torch.device("cpu"), "127.0.0.1")
process_group.serve_calls()
"""

workloads = WorkloadFactory()


@pytest.fixture(scope="module", autouse=True)
def follower(tmp_path_factory, cache):
    store_path = str(tmp_path_factory.mktemp("rendezvous") / "store")
    with (
        subprocess.Popen([sys.executable, "-c", FOLLOWER_PROGRAM, store_path]) as process,
        pytest.MonkeyPatch.context() as patch,
    ):
        try:
            patch.setenv("GLOO_SOCKET_IFNAME", "lo")
            process_group.join_process_group(dist.FileStore(store_path, 2), 0, 2, torch.device("cpu"), "127.0.0.1")
            yield
        finally:
            process.kill()
            process_group.leave_process_group()


def create_trainers(config):
    """Return a trainer of `config` on one worker, and one on two."""
    workload = workloads.prepare_workload(config, "validation")
    return Trainer(config, workload), distributed.create_trainer(config, workload)


def get_follower_state():
    process_group.run_on_followers(lambda: process_group.gather_values(distributed._replica.learner.state_dict()))
    return process_group.gather_values(None)[1]


def assert_same_first_step(config):
    """Assert that one step on two workers gives one worker's losses, gradients and BatchNorm statistics."""
    single, parallel = trainers = create_trainers(config)
    for trainer in trainers:
        trainer.train(1)
    assert parallel.pop_loss_means() == pytest.approx(single.pop_loss_means(), rel=1e-4, abs=1e-6)
    expected, actual = (
        {name: value.grad for name, value in trainer.learner.named_parameters() if value.grad is not None}
        for trainer in trainers
    )
    backbone_scale = max(gradient.abs().max().item() for name, gradient in expected.items() if "backbone" in name)
    assert backbone_scale > 0
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4 * backbone_scale)
    torch.testing.assert_close(*(dict(trainer.learner.named_buffers()) for trainer in trainers), rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(get_follower_state(), parallel.learner.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: loss.name)
def test_two_workers_give_the_gradients_of_one_for_each_loss(people, loss):
    terms = f"softmax+{loss.name}" if loss.role in ("miner", "needs_identity") else loss.name
    overrides = RANDOMNESS | {"loss__terms": terms, "loss__softmax__dropout": 0.3, "train__imprint": False}
    assert_same_first_step(make_tiny_config(people, "pose-cpu" if loss.network else "bot-cpu", **overrides))


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("bot-cpu", {"train__identities": 5, "train__images": 3, "train__optimizer": "sgd"}),
        ("tvtr-cpu", RANDOMNESS),
        ("tvtr-cpu", RANDOMNESS | {"model__tokens": None, "model__patch_dropout": 0.4, "model__frozen_blocks": 1}),
        ("pose-cpu", RANDOMNESS | {"model__branches": "backbone", "train__identities": 3}),
        ("bot-cpu", {"model__backbone": f"{Path(__file__).with_name('random_backbone.py')}:RandomBackbone"}),
    ],
    ids=["unequal shards", "token selection", "patch dropout", "two backbones", "plugin"],
)
def test_two_workers_give_the_gradients_of_one_for_each_network(people, recipe, overrides):
    assert_same_first_step(make_tiny_config(people, recipe, **overrides))


def test_rank_computes_only_its_identities(people):
    _, trainer = create_trainers(make_tiny_config(people, train__identities=5, train__imprint=False))
    batch_sizes = []
    trainer.network.backbone.register_forward_pre_hook(lambda module, inputs: batch_sizes.append(len(inputs[0])))
    trainer.train(1)
    assert batch_sizes == [2 * trainer.config.train.images]


def test_checkpoint_resumes_on_another_number_of_workers(people, tmp_path):
    config = make_tiny_config(people, "bot-cpu", train__optimizer="sgd", train__lr=1e-4, **RANDOMNESS)
    (uninterrupted, parallel), (single, other_parallel) = create_trainers(config), create_trainers(config)
    uninterrupted.train(6)
    storage = CheckpointStorage(str(tmp_path))
    for trainer in (parallel, single, other_parallel):
        if state := storage.load("checkpoint"):
            trainer.load_state_dict(state)
        trainer.train(2)
        storage.save("checkpoint", trainer.state_dict())
    torch.testing.assert_close(get_follower_state(), other_parallel.learner.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(
        other_parallel.state_dict()["learner"], uninterrupted.state_dict()["learner"], rtol=1e-3, atol=1e-4
    )
    assert other_parallel.pop_loss_means() == pytest.approx(uninterrupted.pop_loss_means(), rel=1e-3)


def test_change_on_rank_zero_between_steps_reaches_the_follower(people):
    _, trainer = create_trainers(make_tiny_config(people))
    trainer.train(1)
    with torch.no_grad():
        trainer.learner.objective.class_weights.neg_()
    trainer.train(1)
    torch.testing.assert_close(get_follower_state(), trainer.learner.state_dict(), rtol=0, atol=0)


def test_follower_receives_the_classes_of_each_relabelling(people):
    _, trainer = create_trainers(make_tiny_config(people, "bot-cpu", data__labels="none", pseudo_labels__interval=2))
    trainer.train(3)
    torch.testing.assert_close(get_follower_state(), trainer.learner.state_dict(), rtol=0, atol=0)
    assert trainer.learner.objective.class_weights.grad.any()


def test_two_workers_give_the_embeddings_of_one(people, monkeypatch):
    config = make_tiny_config(people, "pose-cpu")
    _, trainer = create_trainers(config)
    images, model = trainer.workload.splits.scored, embedder.Embedder(trainer.network, config)
    model.batch_size = 7
    actual = model.embed_images(images).to_tensors()
    monkeypatch.setattr(process_group, "has_followers", lambda: False)
    torch.testing.assert_close(actual, model.embed_images(images).to_tensors(), rtol=0, atol=0)


def test_more_workers_than_identities_are_rejected(people):
    config = make_tiny_config(people)
    with pytest.raises(UserError, match="--workers is 5, but a batch has only 4 identities"):
        distributed.check_worker_count(5, config, workloads.prepare_workload(config, "validation").splits)
