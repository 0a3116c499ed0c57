"""The `calibrate` command: set a saved model's threshold on the user's labelled data."""

from pathlib import Path

import numpy as np
import torch

from reidsearch.data.dataset import TEST_SPLITS, encode_labels, mask_rows
from reidsearch.data.observations import select_representatives
from reidsearch.data.prepared_splits import sample_calibration_rows
from reidsearch.data.splits import MIN_CALIBRATION_IDENTITIES
from reidsearch.data.validation import prepare_for_split, raise_if_invalid
from reidsearch.errors import UserError
from reidsearch.evaluation.embeddings import create_embeddings
from reidsearch.evaluation.threshold import calibrate_threshold
from reidsearch.inference.model import Model
from reidsearch.inference.model_evaluation import read_labelled_dataset
from reidsearch.records.calibration import Calibration
from reidsearch.utils.console import get_logger

logger = get_logger(__name__)


def recalibrate_model(model: Model, path: Path) -> Calibration:
    """Calibrate the threshold of `model` on the data set at `path`, save it in the model directory, and return it.

    Identities that the model has trained on are excluded, and so is any test split. A burst counts as one image.
    Raises UserError if fewer than `MIN_CALIBRATION_IDENTITIES` identities remain.
    """
    data = model.data.model_copy(update={"path": str(path), "individuals": "unseen"})
    dataset = prepare_for_split(read_labelled_dataset(data), data)
    raise_if_invalid(dataset.name, dataset.problems)
    table = dataset.table
    is_test = mask_rows(table, "split", "test", *TEST_SPLITS)
    is_usable = ~(mask_rows(table, "identity", *dataset.seen) | is_test)
    identity = encode_labels(table["identity"])
    if (identity_count := len(np.unique(identity[is_usable]))) < MIN_CALIBRATION_IDENTITIES:
        raise UserError(
            f"Calibration needs at least {MIN_CALIBRATION_IDENTITIES} identities that the model has not trained on, "
            f"outside any test split, but {dataset.name} has {identity_count}. "
            "Use data with a few dozen other identities, in one directory each."
        )
    if not is_usable.all():
        logger.info(f"Excluding {(~is_usable).sum():,} images of training identities or of the test split.")
    if dataset.scores_bursts:
        is_usable = np.isin(np.arange(len(table)), select_representatives(table, np.flatnonzero(is_usable)))
    rows = sample_calibration_rows(identity, is_usable)
    outputs = model.compute_outputs(table["path"].take(rows).to_pylist())
    labels = {"identity": identity, "camera": encode_labels(table["camera"]), "content": encode_labels(table["digest"])}
    outputs |= {name: torch.from_numpy(codes[rows]).to(model.embedder.device) for name, codes in labels.items()}
    calibration = calibrate_threshold(create_embeddings(**outputs))
    assert calibration
    model.snapshot.save_calibration(calibration, path)
    return calibration
