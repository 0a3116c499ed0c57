"""The refit: after its last step, a run continues on the images that were held out of it."""

import math
import time
from dataclasses import replace
from typing import Any

from torch import Tensor

from reidsearch.config.keys import FlatConfig
from reidsearch.config.schema import Config
from reidsearch.data.prepared_splits import PreparedSplits
from reidsearch.evaluation.embeddings import Embeddings
from reidsearch.training.distributed import create_trainer
from reidsearch.training.loop import TrainingLoop
from reidsearch.training.resumable_run import TIME_SLICE_SECONDS
from reidsearch.training.run_output import create_evaluator, restore_embeddings
from reidsearch.training.trainer import Trainer

_DEFAULT_STEP_FRACTION = 0.25
_PEAK_LEARNING_RATE_FACTOR = 0.5
_WARMUP_FRACTION = 0.1


def count_refit_steps(config: Config, splits: PreparedSplits) -> int:
    """Return the number of steps on `splits.refit`, which is 0 without it."""
    step_count = config.train.refit_steps
    if not splits.refit:
        return 0
    return math.ceil(_DEFAULT_STEP_FRACTION * config.train.steps) if step_count is None else step_count


class RefitTrainingLoop(TrainingLoop):
    """A training loop with a refit of at least one step.

    The images that the refit trains on are embedded before it: those for the threshold, and a generated test split.
    """

    _first_refit_step: int | None = None
    """The trainer's step count when the refit began."""
    _calibration_embeddings: Embeddings | None = None

    @property
    def total_steps(self) -> int:
        return self.config.train.steps + count_refit_steps(self.config, self.splits)

    def advance_training(self, seconds: float = TIME_SLICE_SECONDS) -> None:
        if self._first_refit_step is None:
            super().advance_training(seconds)
            return
        progress, step_count = self.progress, count_refit_steps(self.config, self.splits)
        deadline = time.monotonic() + seconds
        while progress.refit_steps < step_count:
            self._train_chunk(min(self._chunk_size, step_count - progress.refit_steps))
            progress.refit_steps = self.trainer.steps - self._first_refit_step
            if time.monotonic() > deadline:
                break
        if progress.refit_steps >= step_count:
            super()._finish_run()
        self._record_elapsed_time()

    def load_trained_weights(self, weights: dict[str, Tensor]) -> bool:
        return False

    def state_dict(self) -> dict[str, Any]:
        if self._first_refit_step is None:
            return super().state_dict()
        scored = self.evaluator.embeddings.to_tensors() if self.evaluator and self._is_scored() else None
        calibration = self._calibration_embeddings and self._calibration_embeddings.to_tensors()
        return super().state_dict() | {"refit": (self._first_refit_step, scored, calibration)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the run from the `state_dict` of this class or of `TrainingLoop`."""
        if "refit" in state:
            self.trainer = self._create_refit_trainer()
            self._first_refit_step, scored, calibration = state["refit"]
            device = self.trainer.device
            self.evaluator = scored and create_evaluator(restore_embeddings(scored, device), self.config, self.splits)
            self._calibration_embeddings = calibration and restore_embeddings(calibration, device)
        super().load_state_dict(state)

    def _end_training(self) -> FlatConfig:
        if not self.progress.refit_steps:
            return {}
        self._update_train_config(refit_steps=self.progress.refit_steps)
        return {"train.refit_steps": self.progress.refit_steps}

    def _is_scored(self) -> bool:
        return self.splits.refits_on_test

    def _embed_calibration_images(self) -> Embeddings | None:
        return self._calibration_embeddings

    def _finish_run(self) -> None:
        """Embed the held-out images with the network as it is, and start the refit."""
        self._finalize_network()
        self._calibration_embeddings = super()._embed_calibration_images()
        if self._is_scored():
            self.evaluator = self._embed_scored_images()
        trainer = self._create_refit_trainer()
        trainer.inherit_state(self.trainer)
        self.trainer, self._first_refit_step, self._whitening = trainer, trainer.steps, None
        self._chunk_seconds_per_step.clear()

    def _create_refit_trainer(self) -> Trainer:
        """Return a trainer on all images. The averaged schedule continues, and a linear one follows any other."""
        train, runtime = self.config.train, self.config.runtime
        if train.schedule != "averaged":
            schedule = {"schedule": "linear", "lr": train.lr * _PEAK_LEARNING_RATE_FACTOR, "warmup": _WARMUP_FRACTION}
            train = train.model_copy(update=schedule | {"steps": count_refit_steps(self.config, self.splits)})
        config = self.config.model_copy(update={"train": train})
        config = config.with_runtime(threads=runtime.refit_threads or runtime.threads, parallel_phase="all")
        assert self.splits.refit
        workload = replace(self.workload, splits=replace(self.splits, train=self.splits.refit))
        return create_trainer(config, workload, self.trainer.device)
