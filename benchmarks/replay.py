"""Pruners, samplers and the findings of the report, replayed with many seeds over real learning curves.

    python -m benchmarks.replay [--parts pruning samplers reports] [--seeds 25]

Pruners run on the recorded curves, in random orders. Samplers need arbitrary points, so they run on a surrogate.
"""

import argparse
import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import stats

from benchmarks.recorded import CURVES, RecordedCurves
from benchmarks.surrogate import Surrogate
from benchmarks.tuners import INITIAL_QUANTILES, TUNERS, Problem, Tuner, compare_tuners, run_our_tuner
from reidsearch.analysis.parameter_importance import estimate_effects
from reidsearch.analysis.rungs import Rung
from reidsearch.config.keys import fill_defaults
from reidsearch.config.space import Range, SearchSpace, Strategy
from reidsearch.records import Trial
from reidsearch.search.pruning import is_below_median, should_prune
from reidsearch.study.best_trial import rank_trials

TRIALS = 16


def should_prune_by_median(strategy: Strategy, trial: Trial, trials: list[Trial]) -> bool:
    """Apply the median rule from the third trial on, without the default pruner's safeguards."""
    return trial.number > 1 and is_below_median(trial, Rung(strategy, trials, len(trial.progress.history)))


def measure_pruning_costs(recorded: RecordedCurves, seed_count: int, prune: Callable[..., bool]) -> list[float]:
    """Return the fraction of searches that prune their best trial, the mean mAP loss, and the fraction of steps run."""
    results = []
    for seed in range(seed_count):
        rows = np.random.default_rng(seed).permutation(len(recorded.curves))[:TRIALS]
        trials = recorded.replay_search(rows, prune)
        map_loss = max(recorded.curves[row][-1] for row in rows) - rank_trials(trials, "mAP")[0].get_score("mAP")
        step_fraction = sum(trial.progress.steps for trial in trials) / sum(
            trial.config["train.steps"] for trial in trials
        )
        results.append([map_loss > 0, map_loss, step_fraction])
    return np.mean(results, 0).tolist()


def _add_inert_parameter(space: SearchSpace) -> SearchSpace:
    return space.model_copy(
        update={
            "search": space.search | {"inert": Range(low=0, high=1)},
            "base": fill_defaults(space.base) | {"inert": 0.5},
        }
    )


def replay_with_inert_parameter(
    recorded: RecordedCurves, seed_count: int, prune: Callable[..., bool]
) -> Iterator[tuple[SearchSpace, list[Trial]]]:
    """Yield the space and the 12 trials of one replayed search per seed, with an added inert parameter."""
    space = _add_inert_parameter(recorded.space)
    for seed in range(seed_count):
        generator = np.random.default_rng(seed)
        extended = replace(
            recorded, space=space, params=[params | {"inert": generator.random()} for params in recorded.params]
        )
        yield space, extended.replay_search([0, *1 + generator.permutation(len(recorded.curves) - 1)[:11]], prune)


def count_findings(
    recorded: RecordedCurves, seed_count: int, prune: Callable[..., bool] = should_prune
) -> Counter[tuple[str, str]]:
    """Count each (key, finding) in the reports of replayed searches."""
    searches = replay_with_inert_parameter(recorded, seed_count, prune)
    return Counter((effect.key, effect.finding) for search in searches for effect in estimate_effects(*search))


def count_sampled_findings(
    surrogate: Surrogate, seed_count: int, tuner: Tuner, trial_count: int
) -> Counter[tuple[str, str]]:
    """Count each (key, finding) over searches on `surrogate`, where `tuner` also samples the inert parameter."""
    space, counts = _add_inert_parameter(surrogate.space), Counter()
    for seed in range(seed_count):
        problem = Problem(space, partial(surrogate.predict_curve, seed=seed), seed, budget=trial_count)
        trials = tuner(problem)[:trial_count]
        counts.update((effect.key, effect.finding) for effect in estimate_effects(space, trials))
    return counts


def _drop_inconclusive(counts: Counter[tuple[str, str]]) -> dict[tuple[str, str], int]:
    return {key: count for key, count in sorted(counts.items()) if "evidence" not in key[1]}


def report_pruning(recorded: RecordedCurves, seed_count: int) -> None:
    curves = np.array(recorded.curves)
    correlations = [round(float(stats.spearmanr(early, curves[:, -1]).statistic), 2) for early in curves.T[:-1]]
    print(f"  {len(curves)} curves, whose early scores correlate with the final ones at {correlations}")
    for label, prune in (("unchecked median", should_prune_by_median), ("default", should_prune)):
        false_prune_rate, map_loss, step_fraction = measure_pruning_costs(recorded, 4 * seed_count, prune)
        print(
            f"  {label:<17} prunes the best in {false_prune_rate:4.0%}, loses {map_loss:.2f} mAP, "
            f"spends {step_fraction:.0%}"
        )
    print(f"  of {4 * seed_count} reports:", _drop_inconclusive(count_findings(recorded, 4 * seed_count)))


def report_samplers(recorded: RecordedCurves, seed_count: int) -> None:
    problems = list(Surrogate(recorded).iter_problems(seed_count))
    for initial_kind in INITIAL_QUANTILES:
        print(f" Validation mAP on the surrogate, from a {initial_kind} start:")
        compare_tuners([[problem] for kind, problem in problems if kind == initial_kind], TUNERS)


def report_findings(recorded: RecordedCurves, seed_count: int) -> None:
    surrogate = Surrogate(recorded)
    for trial_count, sampler in itertools.product((12, 20), ("prior", "tpe")):
        counts = count_sampled_findings(surrogate, seed_count, partial(run_our_tuner, sampler=sampler), trial_count)
        print(
            f"  of {seed_count} reports on {trial_count} trials by {sampler}:", _drop_inconclusive(counts), flush=True
        )


def main() -> None:
    parts = {"pruning": report_pruning, "samplers": report_samplers, "reports": report_findings}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seeds", type=int, default=25)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in sorted(file.stem for file in CURVES.glob("*.json")):
        print(name)
        for part in options.parts:
            parts[part](RecordedCurves.load(name), options.seeds)


if __name__ == "__main__":
    main()
