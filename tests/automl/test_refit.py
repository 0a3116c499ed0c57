"""The trials that `auto` can afford to refit."""

import pytest

from reidsearch.automl.refit import _list_affordable
from reidsearch.automl.time_estimates import ImageCounts
from reidsearch.records import Evaluation, Progress, Throughput, Trial


def make_trial(number, score, seconds_per_image):
    final = Evaluation(scores={"mAP": score}, cmc=[], queries=1, skipped=0, protocol="all", ap="plain")
    throughput = Throughput(seconds_per_step=1, seconds_per_image=seconds_per_image)
    progress = Progress(final=final, history=[(1, final.scores)], throughput=throughput)
    config = {"train.steps": 1, "train.identities": 2, "train.images": 2}
    return Trial(number=number, params={}, config=config, split="validation", state="complete", progress=progress)


@pytest.mark.parametrize(
    ("seconds", "test_speedup", "expected"), [(100, 1, [0, 1]), (75, 1, [0]), (75, 1.7, [0, 1]), (0.1, 1, [0])]
)
def test_slow_network_is_refitted_only_if_its_embedding_fits(seconds, test_speedup, expected):
    leaders = [make_trial(0, 50, 0.001), make_trial(1, 40, 0.07)]
    counts = ImageCounts(train=0, validation=0, test=1000, calibration=0, test_speedup=test_speedup)
    assert [trial.number for trial in _list_affordable(leaders, counts, seconds)] == expected
