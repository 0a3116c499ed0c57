"""Block-wise compilation of a plain ViT, and the eager fallback when compilation fails."""

from functools import partial

import pytest
import torch
import torch._inductor.config
from torch._dynamo.testing import CompileCounterWithBackend

from reidsearch.training import compilation
from tests.helpers import create_trainer, make_tiny_config, run_to_completion


@pytest.fixture
def compile_counter(monkeypatch):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("eager")
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counter))
    yield counter
    torch.compiler.reset()


def make_vit_config(people, **overrides):
    return make_tiny_config(people, "tvtr", model__tokens=None, **overrides)


def test_one_graph_serves_all_blocks_drop_rates_and_losses(people, compile_counter):
    for drop_path, terms in ((0.1, "softmax"), (0.3, "circle+triplet")):
        run_to_completion(
            make_vit_config(
                people, runtime__compile=True, model__drop_path=drop_path, loss__terms=terms, train__steps=2
            )
        )
    assert compile_counter.frame_count == 1


def test_compiled_blocks_give_the_eager_losses(people, compile_counter):
    compiled, eager = (
        create_trainer(make_vit_config(people, runtime__compile=enabled, model__drop_path=0))
        for enabled in (True, False)
    )
    for trainer in (compiled, eager):
        trainer.train(3)
    assert compile_counter.frame_count > 0
    assert compiled.pop_loss_means() == pytest.approx(eager.pop_loss_means(), rel=1e-4)


def test_compiled_blocks_keep_their_drop_path_probabilities(people, compile_counter):
    trainer = create_trainer(make_vit_config(people, runtime__compile=True, model__drop_path=0.4))
    first_output, *_, last_output = (
        block.drop_path1(torch.ones(20_000, 1, 1, device=trainer.device))
        for block in compilation.find_repeated_blocks(trainer.network.train())
    )
    assert (first_output == 1).all()
    assert (last_output == 0).float().mean().item() == pytest.approx(0.4, abs=0.02)
    assert last_output.mean().item() == pytest.approx(1, abs=0.03)


def test_failed_block_compilation_falls_back_to_the_eager_score(people, compile_counter, capsys):
    compile_counter.backend = "no such backend"
    fallback, eager = (
        run_to_completion(make_vit_config(people, runtime__compile=enabled, model__drop_path=0))
        for enabled in (True, False)
    )
    assert "Training without torch.compile" in capsys.readouterr().err
    assert fallback.progress.final.scores == eager.progress.final.scores


def test_missing_c_compiler_falls_back_to_the_eager_score(people, capsys):
    overrides = {"model__backbone": "toy", "train__steps": 3}
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}):
        fallback = run_to_completion(make_tiny_config(people, runtime__compile=True, **overrides))
    torch._dynamo.reset()
    eager = run_to_completion(make_tiny_config(people, **overrides))
    assert "Training without torch.compile" in capsys.readouterr().err
    assert fallback.progress.final.scores == eager.progress.final.scores
