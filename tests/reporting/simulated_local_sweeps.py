"""Searches and `sweep --around` on them, with the real plan and suggester and a known function in place of training."""

import itertools

from reidsearch.analysis.local_sweep import LocalSweepResults
from reidsearch.config.keys import get_effective_values
from reidsearch.config.space import load_space
from reidsearch.records import Trial
from reidsearch.search.local_sweep_plan import LocalSweepSuggester, plan_local_sweep
from reidsearch.study.best_trial import rank_trials
from tests.helpers import write_space
from tests.simulation import make_progress

WEIGHT, EPSILON = "loss.ratio.weight", "loss.ratio.epsilon"
SEARCH = {"train.lr": {"low": 1e-4, "high": 1e-2, "log": True}, EPSILON: {"low": 0, "high": 1}}
WINNER = {"train.lr": 3e-3, EPSILON: 0.25}


def load_test_space(directory, search=SEARCH):
    return load_space(write_space(directory, search), None, None)[0]


def make_run(number, config, compute_score, params=None):
    """Return a finished run of the flat `config`, which has diverged if `compute_score` returns None."""
    run = Trial(number=number, params=params or {}, config=config, state="diverged", cause="simulated", finished=1)
    if (score := compute_score(config)) is not None:
        run.state, run.cause, run.progress = "complete", None, make_progress(score)
    return run


def make_trials(space, points, compute_score):
    """Return the recipe's trial, and one for each of `points`."""
    configs = [space.build_config(point) for point in [{}, *points]]
    return [
        make_run(number, get_effective_values(config), compute_score, space.get_params(config))
        for number, config in enumerate(configs)
    ]


def simulate_local_sweep(space, trials, compute_score, seeds=2, max_runs=None, runs=None):
    """Sweep around the best of `trials` for at most `max_runs` further `runs`. Return the results and all runs."""
    runs = list(runs or [])
    plan = plan_local_sweep(space, rank_trials(trials, "mAP")[0], trials[0], seeds, lambda config: None)
    suggester = LocalSweepSuggester(space, plan, trials, [], runs)
    plan.runs = suggester.total
    for request in itertools.islice(iter(suggester.ask, None), max_runs):
        runs.append(make_run(len(runs), request.values, compute_score, request.params))
    return LocalSweepResults(space, plan, trials, runs), runs
