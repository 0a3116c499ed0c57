"""The products of a finished run, its final scores and threshold, and their merging for an ensemble."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from reidsearch.config.ensemble import get_member_weights
from reidsearch.config.schema import Config
from reidsearch.data.prepared_splits import PreparedSplits, sample_calibration_rows
from reidsearch.evaluation.embeddings import Embeddings, create_embeddings
from reidsearch.evaluation.evaluator import Evaluator
from reidsearch.evaluation.proxy import ProxyEvaluator
from reidsearch.evaluation.threshold import add_test_rates, calibrate_threshold
from reidsearch.models.ensemble import concatenate_vectors, join_state_dicts
from reidsearch.records import Evaluation, Progress
from reidsearch.records.calibration import Calibration
from reidsearch.training.untrained import load_raw_pixel_scores


class RunOutput(NamedTuple):
    """A finished run's progress, the state dict of its model, and embeddings of the images that it did not train on."""

    progress: Progress
    weights: dict[str, Tensor]
    scored: Embeddings
    calibration: Embeddings | None

    def to_stored(self) -> dict[str, Any]:
        """Return the tensors and plain values that `CheckpointStorage` saves."""
        return {
            "progress": self.progress.model_dump_json(),
            "weights": self.weights,
            "scored": self.scored.to_tensors(),
            "calibration": self.calibration and self.calibration.to_tensors(),
        }

    @classmethod
    def from_stored(cls, stored: dict[str, Any], device: torch.device | None = None) -> Self:
        """Invert `to_stored`, with the embeddings on `device`, by default the CPU."""
        scored, calibration = (
            stored[name] and restore_embeddings(stored[name], device) for name in ("scored", "calibration")
        )
        return cls(Progress.from_stored(stored["progress"]), stored["weights"], scored, calibration)


def restore_embeddings(tensors: dict[str, Tensor], device: torch.device | None) -> Embeddings:
    """Return the embeddings on `device` from the stored result of `Embeddings.to_tensors`."""
    return create_embeddings(**{name: tensor.to(device) for name, tensor in tensors.items()})


def create_evaluator(embeddings: Embeddings, config: Config, splits: PreparedSplits) -> Evaluator | ProxyEvaluator:
    """Return the evaluator of the `embeddings` of `splits.scored`, with the definition of AP in `config`."""
    if splits.is_proxy:
        return ProxyEvaluator(embeddings)
    return Evaluator(embeddings, splits.draws, splits.protocol, config.test.ap)


def build_final_evaluation(evaluator: Evaluator | ProxyEvaluator, config: Config, splits: PreparedSplits) -> Evaluation:
    """Score every protocol variant of `splits`, with the raw-pixel baseline.

    `evaluator` holds the embeddings of `splits.scored`. `config` gives the re-ranking and the definition of AP.
    """
    main_variant, *other_variants = splits.variants
    evaluation = evaluator.build_evaluation(config.rerank).model_copy(update=splits.comparison)
    evaluation.fine_tuned = bool(config.data.seen_by and config.model.weights)
    evaluation.labels = splits.labels
    if isinstance(evaluator, ProxyEvaluator):
        return evaluation
    evaluation.raw_pixels = load_raw_pixel_scores(splits, evaluator)
    evaluation.variant = main_variant
    evaluation.known_individuals = config.data.individuals == "known"
    for variant in other_variants:
        variant_evaluator = Evaluator(evaluator.embeddings, splits.variants[variant], splits.protocol, config.test.ap)
        evaluation.other_variants[variant] = variant_evaluator.build_evaluation(config.rerank).scores
    return evaluation


def calibrate_output(output: RunOutput, splits: PreparedSplits) -> Calibration | None:
    """Return the threshold of `output`, or None if fewer than two identities of `splits` were held out to calibrate it.

    The test split only measures the threshold's accept rates.
    """
    embeddings = output.scored
    if splits.is_proxy:
        return calibrate_threshold(output.calibration) if output.calibration else None
    if splits.split == "validation" and splits.unseen:
        scored_rows = np.concatenate([np.concatenate(draw) for draw in splits.draws])
        is_scored = np.isin(np.arange(len(embeddings)), scored_rows)
        return calibrate_threshold(embeddings[sample_calibration_rows(splits.scored.identity, is_scored)])
    if not (calibration := output.calibration and calibrate_threshold(output.calibration)):
        return None
    query_rows, gallery_rows = splits.draws[0]
    return add_test_rates(calibration, embeddings[query_rows], embeddings[gallery_rows], splits.protocol)


def merge_embeddings(parts: Sequence[Embeddings], weights: Sequence[float]) -> Embeddings:
    """Return an ensemble's embeddings from the `parts` of its members, whose `weights` sum to 1."""
    return replace(parts[0], vectors=concatenate_vectors([part.vectors for part in parts], weights))


def merge_progress(parts: Sequence[Progress]) -> Progress:
    """Return the first of `parts` without its scores, and with the step counts and seconds of all of them."""
    totals = {
        name: sum(getattr(part, name) for part in parts) for name in ("steps", "refit_steps", "images", "seconds")
    }
    return parts[0].model_copy(update=totals | {"history": [], "final": None})


def merge_outputs(outputs: Sequence[RunOutput], config: Config, splits: PreparedSplits) -> RunOutput:
    """Return the output of the model of `config`, scored on `splits`, from the `outputs` of its members."""
    first, weights = outputs[0], get_member_weights(config)
    if len(outputs) == 1:
        return first
    scored = merge_embeddings([output.scored for output in outputs], weights)
    calibration_parts = [output.calibration for output in outputs if output.calibration]
    progress = merge_progress([output.progress for output in outputs])
    progress.final = build_final_evaluation(create_evaluator(scored, config, splits), config, splits)
    progress.final.before_refit = bool(first.progress.final and first.progress.final.before_refit)
    progress.history = [(progress.steps, progress.final.scores)]
    calibration = merge_embeddings(calibration_parts, weights) if calibration_parts else None
    return RunOutput(progress, join_state_dicts([output.weights for output in outputs]), scored, calibration)
