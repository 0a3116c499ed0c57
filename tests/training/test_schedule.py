"""Learning-rate schedules."""

import pytest

from reidsearch.config.schema import TrainConfig
from reidsearch.training.schedule import get_learning_rate


def test_step_schedule_warms_up_and_decays_at_milestones():
    train = TrainConfig(steps=150, lr=1e-3, schedule="step", warmup=20 / 150, milestones=(0.6, 0.866))
    learning_rates = [get_learning_rate(train, step) for step in (0, 20, 85, 90, 130)]
    assert learning_rates == pytest.approx([1e-5, 1e-3, 1e-3, 1e-4, 1e-5])


@pytest.mark.parametrize("schedule", ["cosine", "linear"])
def test_schedule_peaks_after_warmup_and_halves_midway(schedule):
    train = TrainConfig(steps=150, lr=1e-3, schedule=schedule, warmup=20 / 150)
    assert [get_learning_rate(train, step) for step in (20, 85)] == pytest.approx([1e-3, 5e-4])


def test_one_cycle_schedule_peaks_at_30_percent_and_ends_at_zero():
    train = TrainConfig(steps=100, schedule="onecycle")
    assert [get_learning_rate(train, step) for step in (0, 30, 100)] == pytest.approx([4e-5, 1e-3, 0])
