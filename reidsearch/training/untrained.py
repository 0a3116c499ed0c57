"""The cached baselines of every trained score: the untrained backbone's scores, and those of raw pixels."""

import json
from collections.abc import Callable

import numpy as np

from reidsearch.cache.entries import get_or_build_entry
from reidsearch.config.keys import drop_prefixes, get_effective_values
from reidsearch.config.schema import Config
from reidsearch.data.image_cache import open_pixels
from reidsearch.data.prepared_splits import PreparedSplits
from reidsearch.evaluation.evaluator import Evaluator
from reidsearch.evaluation.raw_pixels import score_raw_pixels
from reidsearch.training.workload import Workload
from reidsearch.utils.files import compute_content_key

_CACHE_VERSION = 2
"""Increment it when the same images and query-gallery splits are scored differently."""
_RELEVANT_PREFIXES = ("model.", "input.size", "test.", "runtime.precision", "ensemble.")
_IGNORED_PREFIXES = (
    "model.head",
    "model.width",
    "model.drop",
    "model.patch_dropout",
    "model.frozen_blocks",
    "model.whitening",
)
"""Config keys that affect only the head or training, and so not the backbone's pooled features."""


def get_untrained_scores(
    config: Config, workload: Workload, compute_scores: Callable[[], dict[str, float]]
) -> dict[str, float]:
    """Return the scores of `config`'s untrained backbone on `workload`, calling `compute_scores` on a cache miss."""
    settings = {
        key: value
        for key, value in drop_prefixes(get_effective_values(config), *_IGNORED_PREFIXES).items()
        if key.startswith(_RELEVANT_PREFIXES)
    }
    initialization = workload.weights or config.train.seed, sorted(workload.source_entries.values())
    return _load_or_compute_scores(workload.splits, [settings, initialization], compute_scores)


def load_raw_pixel_scores(splits: PreparedSplits, evaluator: Evaluator) -> dict[str, float]:
    """Return the scores of raw pixels on `splits`. `evaluator` holds any embeddings of `splits.scored`."""

    def compute_scores() -> dict[str, float]:
        pixels = open_pixels(splits.scored.entry)
        return score_raw_pixels((pixels[row] for row in splits.scored.rows), evaluator)

    return _load_or_compute_scores(splits, ["raw pixels", evaluator.ap], compute_scores)


def _load_or_compute_scores(
    splits: PreparedSplits, settings: object, compute_scores: Callable[[], dict[str, float]]
) -> dict[str, float]:
    scored = splits.scored
    query_and_gallery_rows = (rows for draw in splits.draws for rows in draw)
    labels = np.concatenate([scored.rows, scored.identity, scored.camera, scored.content, *query_and_gallery_rows])
    key = compute_content_key(
        [_CACHE_VERSION, settings, scored.entry, splits.protocol, compute_content_key(labels.tobytes())]
    )
    scores_file = get_or_build_entry(
        f"untrained/{key}.json", lambda file: file.write_text(json.dumps(compute_scores()))
    )
    return json.loads(scores_file.read_bytes())
