"""The interface through which `train` and the workers drive a run, and its checkpoint policy."""

import time
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

from torch import Tensor

from reidsearch.config.schema import Config, Rerank
from reidsearch.evaluation.embeddings import Embeddings
from reidsearch.records import Progress
from reidsearch.training.embedder import Embedder
from reidsearch.training.error_classification import classify_error
from reidsearch.training.retry import MAX_ATTEMPTS
from reidsearch.training.run_output import RunOutput, create_evaluator
from reidsearch.training.storage import CheckpointStorage
from reidsearch.training.untrained import get_untrained_scores
from reidsearch.training.workload import Workload

CHECKPOINT_SECONDS = 60.0
TIME_SLICE_SECONDS = 1.0


class ResumableRun(ABC):
    """A run of `config` on `workload`. The caller repeats `advance_training` until `progress.final` is set."""

    def __init__(self, config: Config, workload: Workload) -> None:
        self.config, self.workload, self.splits = config, workload, workload.splits
        self.progress = Progress()
        self.embedder: Embedder | None = None
        """The network of the latest evaluation."""
        self.is_state_consistent = True
        """False after a step that failed partway."""
        self._last_saved_at = time.monotonic()
        self._failed_save_count = 0

    @property
    @abstractmethod
    def total_steps(self) -> int:
        """The sum of `progress.steps` and `progress.refit_steps` at the end of the run."""

    @property
    @abstractmethod
    def scored_embeddings(self) -> Embeddings:
        """The embeddings of `splits.scored` on which the finished run was scored."""

    @abstractmethod
    def advance_training(self, seconds: float = TIME_SLICE_SECONDS) -> None:
        """Train for about `seconds`, or up to and including the next evaluation. The last one sets `progress.final`.

        Raises DivergenceError if the loss or the embeddings are not finite.
        """

    @abstractmethod
    def create_untrained_embedder(self) -> Embedder:
        """Return an embedder of the backbone's pooled features or, when fine-tuning, of the initial model.

        Call it before the first step.
        """

    @abstractmethod
    def build_output(self) -> RunOutput:
        """Return the products of the finished run."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Return the content of a checkpoint."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the run from the result of `state_dict`."""

    def load_trained_weights(self, weights: dict[str, Tensor]) -> bool:
        """Load the saved model's `weights`, if that leaves only its evaluation. Return whether it did."""
        return False

    def start(self, storage: CheckpointStorage, *names: str, score_untrained: bool = True) -> bool:
        """Score the untrained backbone if `score_untrained`, then load the first checkpoint of `names` in `storage`.

        Returns whether a checkpoint was loaded.
        """

        def compute_scores() -> dict[str, float]:
            embeddings = self.create_untrained_embedder().embed_images(self.splits.scored)
            return create_evaluator(embeddings, self.config, self.splits).build_evaluation(Rerank()).scores

        scores = get_untrained_scores(self.config, self.workload, compute_scores) if score_untrained else None
        is_resumed = any(self.load_checkpoint(storage, name) for name in names)
        self.progress.untrained = scores
        return is_resumed

    def load_checkpoint(self, storage: CheckpointStorage, name: str) -> bool:
        """Restore the run from the checkpoint `name` in `storage`. Return whether there was a valid one."""
        if state := storage.load(name):
            self.load_state_dict(state)
        return bool(state)

    def save_checkpoint_if_due(
        self, storage: CheckpointStorage, name: str, interval_seconds: float = CHECKPOINT_SECONDS
    ) -> None:
        """Save the checkpoint `name`, unless the run has finished or the last save is within `interval_seconds`.

        An OSError is raised only if the disk is full, or after `MAX_ATTEMPTS` consecutive failures.
        """
        if time.monotonic() - self._last_saved_at < interval_seconds or self.progress.final:
            return
        try:
            self._save_checkpoint(storage, name)
            self._failed_save_count = 0
        except OSError as error:
            self._failed_save_count += 1
            if self._failed_save_count >= MAX_ATTEMPTS or classify_error(error).kind == "disk":
                raise

    def save_emergency_checkpoint(self, storage: CheckpointStorage, name: str) -> None:
        """Try to save the checkpoint `name`, ignoring errors. Nothing is saved after a step that failed partway."""
        if self.is_state_consistent:
            with suppress(Exception):
                self._save_checkpoint(storage, name)

    def _save_checkpoint(self, storage: CheckpointStorage, name: str) -> None:
        storage.save(name, self.state_dict())
        self._last_saved_at = time.monotonic()
