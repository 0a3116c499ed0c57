"""The training step."""

import re

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode

from reidsearch.training.trainer import Learner
from tests.helpers import create_trainer, make_tiny_config

RECIPES = ["ratio", "bot", "jlsn", "pose", "tvtr"]
SEARCHED_LOSS_KEYS = [
    "loss__ratio__weight",
    "loss__ratio__epsilon",
    "loss__ohem__keep",
    "loss__arcface__margin",
    "loss__triplet__margin",
    "loss__focal__gamma",
    "loss__circle__gamma",
    "loss__local_circle__margin",
    "loss__pose_triplet__margin",
    "loss__lmcl__scale",
]


@pytest.mark.parametrize(
    ("recipe", "terms"),
    [("bot", "arcface+ohem+ratio+triplet+focal"), ("tvtr", "circle+local_circle"), ("pose", "lmcl+pose_triplet")],
)
def test_one_compiled_graph_serves_all_searched_values(people, recipe, terms):
    counter, loss_means = CompileCounterWithBackend("eager"), []
    compiled_forward = torch.compile(Learner.forward, backend=counter, fullgraph=True, dynamic=False)
    torch.compiler.reset()
    for value in (0.3, 0.7, 0.3):
        overrides = dict.fromkeys(SEARCHED_LOSS_KEYS, value)
        trainer = create_trainer(
            make_tiny_config(people, recipe, loss__terms=terms, train__lr=value / 100, **overrides)
        )
        trainer.compute_loss = compiled_forward
        trainer.train(2)
        loss_means.append(trainer.pop_loss_means())
    assert counter.frame_count == 1
    assert loss_means[0] == loss_means[2] != loss_means[1]


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.append(str(function))
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("recipe", RECIPES)
def test_step_uses_only_operators_that_a_cuda_graph_can_capture(recipe, people):
    trainer = create_trainer(make_tiny_config(people, recipe))
    trainer.train(1)
    [batch] = trainer.loader.iter_batches([trainer.sampler.sample_batch(1)])
    with OperatorRecorder() as recorder:
        trainer._run_step(batch)
    synchronizing_pattern = re.compile("local_scalar|nonzero|unique|masked_select|lift_fresh")
    assert list(filter(synchronizing_pattern.search, recorder.names)) == []
    assert any(re.search(r"_fused_\w+\.tensor_lr", name) for name in recorder.names)


@pytest.mark.parametrize("branches", ["last_stage", "backbone"])
def test_pose_loss_with_tied_branches_equals_triplet_loss(people, branches):
    triplet = create_trainer(make_tiny_config(people, "pose-cpu", loss__terms="triplet"))
    tied = create_trainer(make_tiny_config(people, "pose-cpu", model__branches=branches, model__branch_sharing=1))
    embeddings = []
    for trainer in (triplet, tied):
        trainer.train(5)
        embeddings.append(trainer.network.train()(trainer.loader.mapped_pixels[:16]).embedding[:16])
    torch.testing.assert_close(*embeddings, atol=0.02, rtol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("recipe", RECIPES)
def test_cuda_graph_gives_the_eager_loss(recipe, people):
    graphed, eager = (
        create_trainer(make_tiny_config(people, recipe, runtime__precision="fp32", train__lr=1e-4)) for _ in range(2)
    )
    eager.graph = None
    for trainer in (graphed, eager):
        trainer.train(8)
    assert graphed.pop_loss_means()["loss.total"] == pytest.approx(eager.pop_loss_means()["loss.total"], rel=0.02)
