import pytest

from benchmarks import time_to_target
from benchmarks.baselines.searches import TrialEnd


def make_timing(seconds, timeout):
    return {"seconds": seconds, "cap": timeout, "trial_0": 10.0}


def test_only_a_full_length_trial_reaches_the_target():
    ends = [
        TrialEnd(5, 1, 25, time_to_target.TARGET_MAP + 1),
        TrialEnd(9, 0, 100, time_to_target.TARGET_MAP - 1),
        TrialEnd(20, 2, 100, time_to_target.TARGET_MAP),
    ]
    assert time_to_target.find_time_to_target(ends, 100) == 20
    assert time_to_target.find_time_to_target(ends[:2], 100) is None


@pytest.mark.parametrize(
    ("times", "median"),
    [
        ([(90, 30)], "3.00x"),
        ([(None, 30)], "at least 4.00x"),
        ([(90, None)], "at most 1.50x"),
        ([(None, None)], "unknown"),
        ([(60, 30), (90, 30), (None, 30)], "3.00x"),
        ([(60, 30), (90, 30), (None, None)], "between 2.00x and 3.00x"),
    ],
)
def test_timed_out_search_gives_a_bound_on_the_speedup(times, median):
    assert (
        time_to_target.summarize_speedups(
            [(make_timing(theirs, 120), make_timing(ours, 60)) for theirs, ours in times]
        )["median"]
        == median
    )
