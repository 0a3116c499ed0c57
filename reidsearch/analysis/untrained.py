"""Whether the runs of one setting score below the untrained backbone."""

import statistics
from collections.abc import Iterable

from reidsearch.records import Trial


def is_below_untrained(runs: Iterable[Trial], metric: str, other_runs: list[Trial]) -> bool:
    """Return whether the mean `metric` of the complete `runs`, without re-ranking, is at most the untrained score.

    A run of an older format may lack that score. It then takes the one of `other_runs` with the same backbone.
    """
    margins = []
    for run in runs:
        backbone = run.config.get("model.backbone")
        sources = (other for other in [run, *other_runs] if other.config.get("model.backbone") == backbone)
        untrained = next(filter(None, (source.progress.untrained for source in sources)), None)
        if untrained and (final := run.progress.final):
            margins.append((final.without_rerank or final.scores)[metric] - untrained[metric])
    return bool(margins) and statistics.mean(margins) <= 0
