"""The training loop: resuming, learning, divergence and deadlines."""

import math

import pytest
import torch

from reidsearch.errors import DivergenceError
from reidsearch.records import Throughput
from reidsearch.training.embedder import Embedder
from reidsearch.training.loop import TrainingLoop
from reidsearch.training.storage import CheckpointStorage
from reidsearch.training.workload import WorkloadFactory
from tests.helpers import make_tiny_config, run_to_completion


def create_loop(config, evaluation_count=1):
    return TrainingLoop(config, WorkloadFactory().prepare_workload(config, "validation"), evaluation_count)


@pytest.mark.parametrize("recipe", ["ratio", "bot", "jlsn", "pose", "tvtr"])
def test_resumed_run_equals_uninterrupted_run(recipe, people, tmp_path):
    config, storage = make_tiny_config(people, recipe, train__steps=40), CheckpointStorage(str(tmp_path))
    interrupted, resumed = create_loop(config, 2), create_loop(config, 2)
    while interrupted.progress.steps < 20:
        interrupted.advance_training()
    interrupted.save_checkpoint_if_due(storage, "checkpoint", interval_seconds=0)
    torch.manual_seed(123)
    assert resumed.load_checkpoint(storage, "checkpoint")
    assert resumed.trainer.steps == 20
    while not resumed.progress.final:
        resumed.advance_training()
    expected = run_to_completion(config)
    torch.testing.assert_close(
        resumed.trainer.learner.state_dict(), expected.trainer.learner.state_dict(), rtol=0, atol=0
    )
    assert resumed.progress.final == expected.progress.final
    assert resumed.progress.curves == expected.progress.curves


def compute_map(people, **overrides):
    return run_to_completion(make_tiny_config(people, train__lr=3e-3, **overrides)).progress.final.scores["mAP"]


def test_training_raises_map(people):
    assert compute_map(people, train__steps=300) > compute_map(people, train__steps=0) + 5


def test_seed_changes_map(people):
    assert compute_map(people, train__seed=0) != compute_map(people, train__seed=1)


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("bot", {"loss__terms": "circle+local_circle+ohem", "model__pooling": "gem", "rerank__enabled": True}),
        ("tvtr", {"loss__terms": "normsoftmax+ratio", "test__mirror": True}),
        ("tvtr", {"loss__terms": "arcface+pose_triplet+focal", "model__head": "bn_fc_bn"}),
        ("pose", {"loss__terms": "softmax+pose_triplet", "rerank__enabled": True, "test__mirror": True}),
    ],
)
def test_components_of_different_methods_train_together(people, recipe, overrides):
    progress = run_to_completion(make_tiny_config(people, recipe, **overrides)).progress
    expected_curves = {f"loss.{name}" for name in overrides["loss__terms"].split("+")} - {"loss.ohem"}
    assert expected_curves <= progress.curves.keys()
    assert 0 < progress.final.scores["mAP"] < 100


def test_non_finite_loss_raises_divergence_error(people):
    with pytest.raises(DivergenceError):
        run_to_completion(make_tiny_config(people, "bot", train__optimizer="sgd", train__lr=1e20))


AVERAGED = {"train__schedule": "averaged", "train__warmup_steps": 2, "model__whitening": 0.3}


def finish_run(run):
    while not run.progress.final:
        run.advance_training()
    return run.build_output()


def test_averaged_run_that_a_deadline_ends_equals_a_run_of_that_length(people):
    run, overrides = create_loop(make_tiny_config(people, **AVERAGED, train__steps=10_000)), {}
    while not run.progress.final:
        overrides |= run.meet_deadline(1e6 if run.progress.steps < 7 else 0)
        run.advance_training(0)
    assert 7 <= overrides["train.steps"] == run.progress.steps < 10_000
    expected = finish_run(create_loop(make_tiny_config(people, **AVERAGED, train__steps=run.progress.steps)))
    torch.testing.assert_close(run.build_output().weights, expected.weights, rtol=0, atol=0)
    assert run.progress.final == expected.progress.final


def test_deadline_ends_a_run_before_a_relabelling_that_does_not_fit(people):
    values = {"data__labels": "none", "pseudo_labels__interval": 20, "train__steps": 100}
    run = create_loop(make_tiny_config(people, **AVERAGED, **values))
    while not run.progress.throughput:
        run.advance_training(0)
    assert run.trainer.relabel_seconds > 0
    assert run.meet_deadline(1000) == {}
    run.trainer.relabel_seconds = 600
    assert run.meet_deadline(1000) == {"train.steps": run.progress.steps}


def test_one_slow_step_after_resuming_does_not_end_a_run(people):
    run = create_loop(make_tiny_config(people, **AVERAGED, train__steps=100))
    run.advance_training(0)
    run.progress.throughput = Throughput(seconds_per_step=0.1, seconds_per_image=0.001)
    run._chunk_seconds_per_step.append(500)
    assert run.meet_deadline(100) == {}
    run._chunk_seconds_per_step.extend([500, 500])
    assert run.meet_deadline(100) == {"train.steps": 1}


def test_throughput_is_estimated_before_the_first_evaluation(people):
    run = create_loop(make_tiny_config(people, **AVERAGED, train__steps=100))
    for _ in range(4):
        assert run.progress.throughput is None
        run.advance_training(0)
    assert not run.progress.history
    assert 0 < run.progress.throughput.seconds_per_image < run.progress.throughput.seconds_per_step


def test_scoring_threads_apply_only_to_the_scored_images(people, monkeypatch):
    run, thread_counts, embed = create_loop(make_tiny_config(people, runtime__threads=1)), [], Embedder.embed_images
    monkeypatch.setattr(
        Embedder, "embed_images", lambda *args: (thread_counts.append(torch.get_num_threads()), embed(*args))[1]
    )
    run.scoring_threads = 2
    finish_run(run)
    assert (thread_counts, torch.get_num_threads()) == ([2], 1)


def test_deadline_does_not_shorten_a_decaying_schedule(people):
    run = create_loop(make_tiny_config(people))
    while not run.progress.final:
        assert run.meet_deadline(0) == {}
        run.advance_training(0)
    assert run.progress.steps == 12


def test_finished_averaged_run_is_extended_to_the_weights_of_a_longer_run(people):
    short, extended, long = (create_loop(make_tiny_config(people, **AVERAGED, train__steps=n)) for n in (3, 14, 14))
    finish_run(short)
    extended.load_state_dict(short.state_dict())
    torch.testing.assert_close(finish_run(extended).weights, finish_run(long).weights, rtol=0, atol=0)


def test_averaged_weights_equal_the_weighted_mean_of_the_iterates(people):
    trainer, iterates = create_loop(make_tiny_config(people, **AVERAGED)).trainer, []
    for _ in range(6):
        trainer.train(1)
        iterates.append(trainer.network.neck.weight.detach().clone())
    weights = torch.tensor([math.comb(step + 4, 4) for step in range(6)], dtype=torch.float32)
    expected = (weights / weights.sum()) @ torch.stack(iterates)
    torch.testing.assert_close(trainer.average.build_network().neck.weight.detach(), expected)
