"""Complete learning curves of real trials, and searches replayed over them. The tests also use them.

    python -m benchmarks.recorded STUDY NAME

records a search that had no pruning as curves/NAME.json.
"""

import json
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from reidsearch.config.keys import FlatConfig
from reidsearch.config.space import SearchSpace
from reidsearch.records import METRICS, Evaluation, Progress, Trial
from reidsearch.search.pruning import should_prune
from reidsearch.study.directory import StudyDirectory

CURVES = Path(__file__).with_name("curves")


@dataclass(frozen=True)
class RecordedCurves:
    space: SearchSpace
    params: list[FlatConfig]
    curves: list[list[float]]
    """Validation mAP at each evaluation. The first curve is the recipe's."""

    @classmethod
    def load(cls, name: str) -> Self:
        stored = json.loads((CURVES / f"{name}.json").read_bytes())
        space = SearchSpace.model_validate({"base": stored["fixed"], "search": stored["search"], "strategy": {}})
        return cls(space, *([trial[key] for trial in stored["trials"]] for key in ("params", "mAP")))

    def replay_search(self, rows: Iterable[int], prune: Callable[..., bool] = should_prune) -> list[Trial]:
        """Replay a sequential search whose trials follow the curves at `rows`."""
        trials: list[Trial] = []
        for row in rows:
            replay_trial(
                trials,
                self.space,
                self.params[row],
                self.curves[row],
                lambda trial: prune(self.space.strategy, trial, trials),
            )
        return trials


def replay_trial(
    trials: list[Trial], space: SearchSpace, params: FlatConfig, curve: list[float], prune: Callable[[Trial], bool]
) -> Trial:
    """Append a trial to `trials` that follows `curve` until it ends or is pruned. A step counts as one second."""
    trials.append(
        trial := Trial(number=len(trials), params=params, config=space.base | params, finished=len(trials) + 1)
    )
    for number, score in enumerate(curve, 1):
        steps, scores = trial.config["train.steps"] * number // len(curve), dict.fromkeys(METRICS, score)
        trial.progress = Progress(steps=steps, seconds=steps, history=[*trial.progress.history, (steps, scores)])
        if number < len(curve) and prune(trial):
            trial.state = "pruned"
            return trial
    trial.progress.final = Evaluation(scores=scores, cmc=[score] * 20, queries=1, skipped=0, protocol="all", ap="plain")
    trial.state = "complete"
    return trial


def record_curves(directory: StudyDirectory, name: str) -> None:
    """Write the completed trials of the study in `directory` to curves/`name`.json."""
    metadata = directory.load_metadata()
    assert metadata.space
    fixed = {key: value for key, value in metadata.space.base.items() if key in directory.load_trials()[0].config}
    search = {key: dimension.model_dump(exclude_defaults=True) for key, dimension in metadata.space.search.items()}
    header = {"data": metadata.data[0].name, "fixed": fixed | {"data.path": None}, "search": search}
    rows = [
        json.dumps({"params": trial.params, "mAP": [round(scores["mAP"], 3) for _, scores in trial.progress.history]})
        for trial in directory.load_trials()
        if trial.state == "complete"
    ]
    (CURVES / f"{name}.json").write_text(json.dumps(header)[:-1] + ', "trials": [\n' + ",\n".join(rows) + "\n]}\n")


if __name__ == "__main__":
    record_curves(StudyDirectory(sys.argv[1]), sys.argv[2])
