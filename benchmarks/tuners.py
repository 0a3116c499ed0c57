"""Tuners that search a surrogate from the same initial point, and the compute that each needs to match TPE + ASHA."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import optuna
from optuna.trial import TrialState

from benchmarks.recorded import replay_trial
from reidsearch.config.keys import FlatConfig
from reidsearch.config.space import Choice, Range, SearchSpace
from reidsearch.records import Trial
from reidsearch.search.pruning import should_prune
from reidsearch.search.samplers.distributions import to_distribution
from reidsearch.search.samplers.optuna_adapter import create_sampler_study, get_intermediate_values, to_optuna_result

BUDGET = 20
"""In full trainings, each with its four validations."""
VALIDATION_COST = 0.05
"""The cost of one validation, as a fraction of a full training's steps."""
REPORTED_BUDGETS = (5, 10, 20)
BUDGET_GRID = np.arange(1, BUDGET + 0.1, 0.25)
INITIAL_QUANTILES = {"good": 0.9, "poor": 0.25}
"""The fraction of random points that each kind of initial point beats."""
_POOL_SIZE = 1000


@dataclass(frozen=True)
class Problem:
    space: SearchSpace
    """Its `base` has the initial point."""
    curve: Callable[[FlatConfig], list[float]]
    seed: int
    budget: float = BUDGET

    @property
    def initial_point(self) -> FlatConfig:
        return {key: self.space.base[key] for key in self.space.search}

    def has_budget(self, trials: list[Trial]) -> bool:
        return sum(map(compute_cost, trials)) < self.budget - 1e-9


Tuner = Callable[[Problem], list[Trial]]


def iter_initial_points(
    search: dict[str, Range | Choice],
    predict_final_scores: Callable[[list[FlatConfig]], np.ndarray],
    seed_count: int,
    pool_seed: int,
) -> Iterator[tuple[str, int, FlatConfig]]:
    """Yield (kind, seed, point) for each kind and seed. The points of one kind are distinct and adjacent in rank."""

    def to_value(dimension: Range | Choice, position: float) -> object:
        if isinstance(dimension, Choice):
            return dimension.values[int(position * dimension.count)]
        return dimension.clamp_value(dimension.from_position(position))

    positions = np.random.default_rng(pool_seed).random((_POOL_SIZE, len(search))).tolist()
    pool = [dict(zip(search, map(to_value, search.values(), row), strict=True)) for row in positions]
    order = predict_final_scores(pool).argsort()
    for kind, quantile in INITIAL_QUANTILES.items():
        for seed in range(seed_count):
            yield kind, seed, pool[order[round(quantile * _POOL_SIZE) + seed - seed_count // 2]]


def compute_cost(trial: Trial) -> float:
    """Return the cost of `trial`, in full trainings."""
    steps = trial.progress.steps / trial.config["train.steps"]
    return (steps + VALIDATION_COST * len(trial.progress.history)) / (1 + 4 * VALIDATION_COST)


def run_our_tuner(problem: Problem, **strategy: object) -> list[Trial]:
    """Run reidsearch's sampler and pruner. The searched keys need not be config keys."""
    settings = problem.space.strategy.model_copy(update=strategy | {"seed": problem.seed})
    space, trials = problem.space.model_copy(update={"strategy": settings}), []
    study = create_sampler_study(space, [])
    distributions = {key: to_distribution(dimension) for key, dimension in space.search.items()}
    study.enqueue_trial(problem.initial_point)
    while problem.has_budget(trials):
        optuna_trial = study.ask(distributions)
        trial = replay_trial(
            trials,
            space,
            optuna_trial.params,
            problem.curve(optuna_trial.params),
            lambda trial: should_prune(settings, trial, trials),
        )
        for step, score in get_intermediate_values(settings, trial).items():
            optuna_trial.report(score, step)
        study.tell(optuna_trial, **to_optuna_result(settings, trial))
    return trials


def _replay_with_asha(
    problem: Problem, study: optuna.Study, optuna_trial: optuna.Trial, params: FlatConfig, trials: list[Trial]
) -> Trial:
    def should_stop(trial: Trial) -> bool:
        optuna_trial.report(trial.progress.history[-1][1]["mAP"], len(trial.progress.history))
        return optuna_trial.should_prune() and trial.number > 0

    if (trial := replay_trial(trials, problem.space, params, problem.curve(params), should_stop)).state == "pruned":
        study.tell(optuna_trial, state=TrialState.PRUNED)
    else:
        study.tell(optuna_trial, trial.get_score("mAP"))
    return trial


def _create_asha_study(seed: int) -> optuna.Study:
    """Create a TPE study with ASHA as Tune configures it: a quarter of the trials pass the first validation."""
    sampler, pruner = optuna.samplers.TPESampler(seed=seed), optuna.pruners.SuccessiveHalvingPruner(1, 4)
    return optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)


def run_textbook_tuner(problem: Problem) -> list[Trial]:
    """Run Optuna's TPE with ASHA."""
    study, trials = _create_asha_study(problem.seed), []
    study.enqueue_trial(problem.initial_point)
    while problem.has_budget(trials):
        optuna_trial = study.ask({key: to_distribution(dimension) for key, dimension in problem.space.search.items()})
        _replay_with_asha(problem, study, optuna_trial, optuna_trial.params, trials)
    return trials


def run_flaml_tuner(problem: Problem, searcher: str) -> list[Trial]:
    """Run the FLAML `searcher` with ASHA. It receives the last score of a pruned trial."""
    from flaml import tune
    from flaml.tune.searcher import blendsearch

    domains = {}
    for key, dimension in problem.space.search.items():
        if isinstance(dimension, Choice):
            domains[key] = tune.choice(dimension.values)
        elif dimension.integer:
            domains[key] = (tune.lograndint if dimension.log else tune.randint)(
                int(dimension.low), int(dimension.high) + 1
            )
        else:
            domains[key] = (tune.loguniform if dimension.log else tune.uniform)(dimension.low, dimension.high)
    options = {"points_to_evaluate": [problem.initial_point], "seed": problem.seed, "cost_attr": None}
    search = getattr(blendsearch, searcher)(metric="score", mode="max", space=domains, **options)
    study, trials = _create_asha_study(problem.seed), []
    while problem.has_budget(trials):
        name = str(len(trials))
        params = next(filter(None, (search.suggest(name) for _ in range(1000))))
        trial = _replay_with_asha(problem, study, study.ask(), params, trials)
        result = {"score": trial.get_score("mAP"), "config": params} | {
            f"config/{key}": value for key, value in params.items()
        }
        search.on_trial_complete(name, result)
    return trials


TEXTBOOK = "TPE + ASHA"
TUNERS: dict[str, Tuner] = {
    TEXTBOOK: run_textbook_tuner,
    "default": run_our_tuner,
    "tpe, default pruning": partial(run_our_tuner, sampler="tpe"),
}
FLAML_TUNERS: dict[str, Tuner] = {
    "FLAML CFO + ASHA": partial(run_flaml_tuner, searcher="CFO"),
    "FLAML BlendSearch + ASHA": partial(run_flaml_tuner, searcher="BlendSearch"),
}


def compute_gains(trials: list[Trial]) -> np.ndarray:
    """Return the best completed score minus the initial point's, at each budget of `BUDGET_GRID`."""
    best = np.maximum.accumulate([trial.get_score("mAP") if trial.state == "complete" else -np.inf for trial in trials])
    finished_counts = np.searchsorted(np.cumsum([compute_cost(trial) for trial in trials]), BUDGET_GRID + 1e-9)
    return best[finished_counts - 1] - best[0]


def find_budget_to_match(curves: np.ndarray, textbook_curves: np.ndarray) -> float:
    """Return the smallest budget at which the mean of `curves` reaches the final mean of `textbook_curves`."""
    return BUDGET_GRID[curves.mean(0) >= textbook_curves[:, -1].mean() - 1e-9].min(initial=np.inf)


def compare_tuners(groups: list[list[Problem]], tuners: dict[str, Tuner]) -> None:
    """Print a row for each tuner. A group is a task with its seeds, or one search. Intervals resample groups."""
    gains_by_tuner = {
        name: np.array([np.mean([compute_gains(tuner(problem)) for problem in group], 0) for group in groups])
        for name, tuner in tuners.items()
    }
    textbook_gains = gains_by_tuner[TEXTBOOK]
    resamples = np.random.default_rng(0).integers(len(groups), size=(1000, len(groups)))
    print(f"  {'':<26}gain after {REPORTED_BUDGETS}   trainings to reach {TEXTBOOK} (95%)   median group")
    for name, curves in gains_by_tuner.items():
        resampled = [find_budget_to_match(curves[rows], textbook_gains[rows]) for rows in resamples]
        low, high = np.quantile(resampled, [0.025, 0.975], method="nearest")
        group_budgets = np.array(
            [find_budget_to_match(curves[[row]], textbook_gains[[row]]) for row in range(len(groups))]
        )
        print(
            f"  {name:<26}",
            *(f"{gain:6.2f}" for gain in curves.mean(0)[np.isin(BUDGET_GRID, REPORTED_BUDGETS)]),
            f"{find_budget_to_match(curves, textbook_gains):10} ({low} to {high}) {np.median(group_budgets):10}",
            f"  within half: {np.sum(group_budgets <= BUDGET / 2)},",
            f"within all: {np.sum(group_budgets <= BUDGET)} of {len(group_budgets)}",
            flush=True,
        )
