"""Greedy selection of an ensemble from the candidates' leading trials, on their saved validation embeddings."""

import math

from reidsearch.automl import stored_runs
from reidsearch.config.keys import build_config
from reidsearch.config.schema import Config
from reidsearch.evaluation.embeddings import Embeddings
from reidsearch.records import Trial
from reidsearch.search.session import Session
from reidsearch.study.automl_record import MAX_LATENCY_KEY, AutoRecord, Selection
from reidsearch.training.run_output import create_evaluator, merge_embeddings

_WEIGHTS = (1.0, 0.5)
"""The weights at which a further member is tried, where the best trial's is 1."""


def sum_latencies(auto: AutoRecord, members: list[Trial]) -> float:
    """Return the milliseconds in which the networks of `members` embed an image. It is 0 without a latency limit."""
    return sum(auto.get_candidate(trial.config).latency or 0 for trial in members)


class ModelSelector:
    """Select among the trials of the `auto` study of `session`."""

    def __init__(self, session: Session, auto: AutoRecord) -> None:
        self.session, self.auto = session, auto
        self._embeddings: dict[int, Embeddings | None] = {}

    def select_model(self, leaders: list[Trial]) -> Selection | None:
        """Return the best of `leaders`, with each other one that raises the validation score within the latency limit.

        Trials whose output is missing are ignored, and the result is None if that leaves none.
        """
        self._embeddings = {trial.number: self._load_embeddings(trial) for trial in leaders}
        usable = [trial for trial in leaders if self._embeddings[trial.number]]
        if not usable:
            return None
        best, *others = sorted(usable, key=lambda trial: -trial.get_score(trial.metric))
        assert self.session.metadata.space
        config = build_config(self.session.metadata.space.relocate_paths(best.config))
        weights, score = {best.number: 1.0}, best.get_score(best.metric)
        for other in others:
            members = [trial for trial in usable if trial.number in (*weights, other.number)]
            is_fast_enough = sum_latencies(self.auto, members) <= self.auto.overrides.get(MAX_LATENCY_KEY, math.inf)
            if is_fast_enough and other.config["input.size"] == best.config["input.size"] and not config.network:
                options = [weights | {other.number: weight} for weight in _WEIGHTS]
                scored_options = [(self._score_ensemble(option, config), option) for option in options]
                score, weights = max([(score, weights), *scored_options], key=lambda pair: pair[0])
        usable.sort(key=lambda trial: trial.config["runtime.precision"] != "native")  # the first sets the precision
        numbers = [trial.number for trial in usable if trial.number in weights]
        return Selection(trials=numbers, weights=[weights[number] for number in numbers], score=score)

    def _load_embeddings(self, trial: Trial) -> Embeddings | None:
        if trial.number in self._embeddings:
            return self._embeddings[trial.number]
        output = stored_runs.load_output(self.session.storage, "trials", trial)
        return output.scored if output else None

    def _score_ensemble(self, weights: dict[int, float], config: Config) -> float:
        parts = [part for number in weights if (part := self._embeddings[number])]
        embeddings = merge_embeddings(parts, [weight / sum(weights.values()) for weight in weights.values()])
        splits = self.session.workloads.prepare_workload(config, "validation").splits
        scores = create_evaluator(embeddings, config, splits).build_evaluation(config.rerank).scores
        return scores[self.session.metadata.metric]
