"""Evaluation of a saved model on the user's labelled data."""

import copy
from dataclasses import replace
from pathlib import Path

import numpy as np

from reidsearch.config.ensemble import get_member_configs
from reidsearch.config.keys import FlatConfig
from reidsearch.config.schema import DataConfig
from reidsearch.data.dataset import TEST_SPLITS, Dataset
from reidsearch.data.images import decode_image, map_chunks
from reidsearch.data.inference_inputs import select_scored_images
from reidsearch.data.labels import clean_labels, drop_junk
from reidsearch.data.leakage import check_unseen
from reidsearch.data.readers import read_data_source
from reidsearch.data.validation import find_leaks, raise_if_invalid
from reidsearch.errors import UserError
from reidsearch.evaluation.embedding_files import create_evaluator
from reidsearch.evaluation.evaluator import Evaluator
from reidsearch.evaluation.raw_pixels import score_raw_pixels
from reidsearch.inference.model import Model
from reidsearch.models.ensemble import build_model_network
from reidsearch.models.weights import is_trained_model_weights, resolve_weights_file
from reidsearch.records import Evaluation
from reidsearch.training import devices
from reidsearch.training.embedder import Embedder
from reidsearch.utils.console import get_logger

logger = get_logger(__name__)


def read_labelled_dataset(data: DataConfig) -> Dataset:
    """Read the data set that `data` describes, without unlabelled or junk images. Raise UserError if it is invalid."""
    dataset = drop_junk(clean_labels(read_data_source(data)))
    raise_if_invalid(dataset.name, dataset.problems)
    return dataset


def load_scored_images(model: Model, path: Path) -> Dataset:
    """Return the queries and gallery of the data set at `path`. Raise UserError if `model` has trained on them."""
    data = model.data.model_copy(update={"path": str(path)})
    dataset = select_scored_images(read_labelled_dataset(data), data)
    if not dataset.select_rows("query"):
        raise UserError(f"{dataset.name} has no test split, and no identities that the model has not trained on.")
    check_unseen(dataset, dataset.select_rows(*TEST_SPLITS), "test")
    return dataset.with_messages(problems=find_leaks(dataset))


def summarize_with_baselines(
    evaluation: Evaluation, evaluator: Evaluator, model: Model, dataset: Dataset
) -> FlatConfig:
    """Return the summary of `evaluation` with the scores of raw pixels and of the untrained backbone, as `train` does.

    `evaluator` holds the embeddings that `model` gave for the rows of `dataset`.
    """
    config = model.config

    def decode_images(paths: list[str]) -> list[np.ndarray]:
        return [decode_image(path, config.input.size, config.data.contrast) for path in paths]

    chunks = map_chunks(decode_images, dataset.table["path"], "Scoring raw pixels", allow_processes=False)
    extra_fields = {
        "raw_pixels": score_raw_pixels((image for chunk in chunks for image in chunk), evaluator),
        "fine_tuned": bool(config.data.seen_by and config.model.weights),
        "known_individuals": dataset.known_individuals,
    }
    summary = evaluation.model_copy(update=extra_fields).to_summary()
    try:
        untrained_model = _build_untrained_model(model)
    except UserError as error:
        logger.warning(f"Skipping the untrained baseline, since its initial weights are unavailable: {error}")
        return summary | {"untrained": None}
    table = untrained_model.embed_dataset(replace(dataset, notes=()))
    device = evaluator.embeddings.vectors.device
    baseline, _ = create_evaluator(
        Path(dataset.name), table, evaluator.protocol, evaluator.ap, device, print_notes=False
    )
    return summary | {"untrained": baseline.compute_scores().to_metrics()}


@devices.preserve_rng_and_threads()
def _build_untrained_model(model: Model) -> Model:
    """Return a copy of `model` that embeds as its network did before the first training step."""
    config = model.config
    weights = [resolve_weights_file(member.model) for member in get_member_configs(config)]
    network = build_model_network(config, weights)
    devices.move_to_device(network, config.runtime, model.embedder.device)
    untrained_model = copy.copy(model)
    untrained_model.embedder = Embedder(network, config, pooled=not is_trained_model_weights(weights[0]))
    return untrained_model
