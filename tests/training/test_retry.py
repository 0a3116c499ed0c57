"""The retry policy for infrastructure errors."""

from reidsearch.training.retry import MAX_ATTEMPTS, RetryCounter


def test_counter_is_exhausted_after_max_attempts_at_the_same_step():
    counter, exhausted = RetryCounter(), []
    for _ in range(MAX_ATTEMPTS):
        counter.record_progress(10)
        counter.record_failure()
        exhausted.append(counter.is_exhausted)
    assert exhausted == [False] * (MAX_ATTEMPTS - 1) + [True]


def test_progress_resets_the_failure_count():
    counter = RetryCounter(failure_count=2, max_step=10)
    counter.record_progress(11)
    assert counter == RetryCounter(failure_count=0, max_step=11)


def test_delay_grows_exponentially():
    assert [RetryCounter(failure_count).delay_seconds for failure_count in (1, 2, 3)] == [1, 4, 16]
