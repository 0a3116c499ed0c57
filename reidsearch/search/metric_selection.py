"""The metric that a search can maximise on its data."""

from reidsearch.config.space import SearchSpace
from reidsearch.data.dataset import Dataset
from reidsearch.errors import UserError
from reidsearch.records import PROXY


def fit_metric_to_data(space: SearchSpace, dataset: Dataset) -> SearchSpace:
    """Return `space`, with the proxy score in place of mAP if `dataset` has no identities to validate on.

    Raise UserError if `dataset` cannot give the space's metric, or if a searched key cannot change the proxy score.
    """
    metric, is_label_free = space.strategy.metric, dataset.labels != "identities"
    if metric not in ("mAP", PROXY) if is_label_free else metric == PROXY:
        raise UserError(
            f"metric is {metric}, which validation cannot measure with data.labels={dataset.labels}. "
            "Remove it from the space."
        )
    if not is_label_free:
        return space
    if keys := [key for key in space.search if key.startswith(("rerank.", "train.imprint"))]:
        raise UserError(f"{keys[0]} would have no effect on the proxy score of data.labels={dataset.labels}.")
    return space.model_copy(update={"strategy": space.strategy.model_copy(update={"metric": PROXY})})
