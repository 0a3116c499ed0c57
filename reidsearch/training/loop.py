"""The training loop of one network: short time slices, loss curves, evaluations and deadlines."""

import math
import time
from collections import deque
from typing import Any

import torch
from torch import Tensor, nn

from reidsearch.config.keys import FlatConfig
from reidsearch.config.schema import Config
from reidsearch.errors import DivergenceError
from reidsearch.evaluation.embeddings import Embeddings
from reidsearch.evaluation.evaluator import Evaluator
from reidsearch.evaluation.proxy import ProxyEvaluator
from reidsearch.models.network import Network
from reidsearch.models.weights import is_trained_model_weights
from reidsearch.records import Progress, Throughput
from reidsearch.training.batch_norm import copy_with_recalibrated_batch_norm
from reidsearch.training.devices import get_device_name, use_threads
from reidsearch.training.distributed import create_trainer
from reidsearch.training.embedder import Embedder
from reidsearch.training.resumable_run import TIME_SLICE_SECONDS, ResumableRun
from reidsearch.training.run_output import RunOutput, build_final_evaluation, create_evaluator
from reidsearch.training.whitening import count_whitening_images, fit_whitening
from reidsearch.training.workload import Workload

_BATCH_NORM_BATCH_COUNT = 6
_CURVE_POINT_COUNT = 40
_TIMED_CHUNK_COUNT, _MIN_TIMED_CHUNK_COUNT = 15, 3
"""The number of recent chunks from which the seconds per step are estimated, and from which a slowdown is trusted."""
_DEFAULT_EMBEDDING_COST = 0.5
"""The time to embed an image as a fraction of the time to train on it, until it has been measured."""
THREAD_EFFICIENCY = 0.85
"""The speed-up of embedding on more threads, as a fraction of the factor in their number."""


class TrainingLoop(ResumableRun):
    """The run of one network.

    Parameters
    ----------
    config
        The configuration to train.
    workload
        The prepared splits, initial weights and plugin sources.
    evaluation_count
        The number of evenly spaced evaluations. The last one follows the last step.
    device
        The training device; by default a GPU if one is usable.
    run_count
        The number of similar runs that the process expects, which decides whether to compile.
    """

    def __init__(
        self,
        config: Config,
        workload: Workload,
        evaluation_count: int = 1,
        device: torch.device | None = None,
        run_count: int = 1,
    ) -> None:
        self._last_timed_at = time.monotonic()
        super().__init__(config, workload)
        self.trainer = create_trainer(config, workload, device, run_count)
        self.progress.device = get_device_name(self.trainer.device)
        step_count = config.train.steps
        self.evaluation_steps = {
            math.ceil(step_count * number / evaluation_count) for number in range(1, evaluation_count + 1)
        }
        curve_interval = max(5, math.ceil(step_count / _CURVE_POINT_COUNT))
        self._curve_steps = sorted({*range(curve_interval, step_count, curve_interval), *self.evaluation_steps})
        self._chunk_size = 1
        """The steps in one call of `Trainer.train`, adapted to take half of a time slice."""
        self._chunk_seconds_per_step: deque[float] = deque(maxlen=_TIMED_CHUNK_COUNT)
        self.evaluator: Evaluator | ProxyEvaluator | None = None
        """It belongs to the latest evaluation."""
        self.network: Network | None = None
        """The final network: averaged, if the schedule is, and with its whitening."""
        self._whitening: tuple[int, dict[str, Tensor]] | None = None
        """The step and the state of a fitted whitening, which a run that resumes at that step reuses."""
        self.scoring_threads: int | None = None
        """The thread count for the scored images, if it is not that of training. It never affects the weights."""

    @property
    def total_steps(self) -> int:
        return self.config.train.steps

    @property
    def scored_embeddings(self) -> Embeddings:
        assert self.evaluator
        return self.evaluator.embeddings

    def advance_training(self, seconds: float = TIME_SLICE_SECONDS) -> None:
        trainer, progress = self.trainer, self.progress
        deadline = time.monotonic() + seconds
        while True:
            curve_step = next((step for step in self._curve_steps if step > trainer.steps), trainer.steps)
            step_count = 0 if self._is_evaluation_due() else min(self._chunk_size, curve_step - trainer.steps)
            self._train_chunk(step_count)
            progress.steps, progress.images = trainer.steps, trainer.steps * trainer.batch_size
            if step_count and trainer.steps == curve_step:
                for name, mean in trainer.pop_loss_means().items():
                    progress.curves.setdefault(name, []).append((curve_step, mean))
            if self._is_evaluation_due():
                self._evaluate_network()
                break
            if time.monotonic() > deadline:
                break
        self._record_elapsed_time()

    def meet_deadline(self, seconds: float) -> FlatConfig:
        """End training at the current step if another time slice and the final evaluation would exceed `seconds`.

        Only the averaged schedule can end early. Return the config values that reproduce the shortened run, if any.
        """
        throughput = self.progress.throughput
        if not (self.trainer.average and self._chunk_seconds_per_step and throughput) or self.progress.final:
            return {}
        step_seconds = self._estimate_step_seconds()
        if len(self._chunk_seconds_per_step) < _MIN_TIMED_CHUNK_COUNT:
            step_seconds = min(step_seconds, throughput.seconds_per_step)
        embedding_cost = throughput.seconds_per_image / throughput.seconds_per_step
        closing_seconds = self._count_closing_images() * embedding_cost * step_seconds
        slice_seconds = max(step_seconds, TIME_SLICE_SECONDS)
        labeller = self.trainer.labeller
        if labeller and (-self.trainer.steps % labeller.interval) * step_seconds < 2 * slice_seconds:
            slice_seconds += 2 * self.trainer.relabel_seconds  # new labels are of no use without steps on them
        return self._end_training() if closing_seconds + slice_seconds > seconds else {}

    def create_untrained_embedder(self) -> Embedder:
        return Embedder(self.trainer.network, self.config, pooled=not is_trained_model_weights(self.workload.weights))

    def build_output(self) -> RunOutput:
        assert self.network
        calibration = self._embed_calibration_images()
        return RunOutput(self.progress, self.network.state_dict(), self.scored_embeddings, calibration)

    def load_trained_weights(self, weights: dict[str, Tensor]) -> bool:
        self.trainer.network.load_state_dict(weights)
        self.trainer.average = None
        self.trainer.steps = self.progress.steps = self.config.train.steps
        return True

    def state_dict(self) -> dict[str, Any]:
        progress = self.progress
        if progress.final:  # a resumed run evaluates again, since the preview and the threshold need the embeddings
            progress = progress.model_copy(update={"final": None, "history": progress.history[:-1]})
        state = {"trainer": self.trainer.state_dict(), "progress": progress.model_dump_json()}
        return state | {"whitening": self._whitening}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.trainer.load_state_dict(state["trainer"])
        self.progress, self._whitening = Progress.from_stored(state["progress"]), state.get("whitening")

    def _end_training(self) -> FlatConfig:
        self._update_train_config(steps=self.trainer.steps)
        self.evaluation_steps = {self.trainer.steps}
        return {"train.steps": self.trainer.steps}

    def _update_train_config(self, **values: int) -> None:
        self.config = self.config.model_copy(update={"train": self.config.train.model_copy(update=values)})

    def _count_closing_images(self) -> float:
        """Return the number of images that are embedded after the last step, weighted by their relative cost."""
        trainer = self.trainer
        whitening_count = count_whitening_images(self.progress.images, len(trainer.workload.splits.train))
        scored_count = 0.0 if self._is_scored() else len(self.splits.scored) * (1 + self.config.test.mirror)
        if self.scoring_threads:
            scored_count *= torch.get_num_threads() / (THREAD_EFFICIENCY * self.scoring_threads)
        return scored_count + (whitening_count if trainer.network.whitening else 0)

    def _is_scored(self) -> bool:
        return False

    def _embed_calibration_images(self) -> Embeddings | None:
        assert self.embedder
        return self.embedder.embed_images(self.splits.calibration) if self.splits.calibration else None

    def _train_chunk(self, step_count: int) -> None:
        """Train and time `step_count` steps. An exception leaves the state marked as unfit for a checkpoint."""
        start_time, is_first_chunk = time.monotonic(), not self.trainer.steps
        relabel_seconds = self.trainer.relabel_seconds
        self.is_state_consistent = False
        self.trainer.train(step_count)
        self.is_state_consistent = True
        if self.trainer.relabel_seconds != relabel_seconds:  # a relabelling is no part of the time per step
            start_time += self.trainer.relabel_seconds
        if step_count and not is_first_chunk:  # the first one includes imprinting
            self._chunk_seconds_per_step.append((time.monotonic() - start_time + 1e-6) / step_count)
            self._chunk_size = max(1, int(TIME_SLICE_SECONDS / 2 / self._chunk_seconds_per_step[-1]))
            if not self.progress.throughput and len(self._chunk_seconds_per_step) >= _MIN_TIMED_CHUNK_COUNT:
                step_seconds = self._estimate_step_seconds()  # provisional, until an evaluation times the embedding
                image_seconds = _DEFAULT_EMBEDDING_COST * step_seconds / self.trainer.batch_size
                self.progress.throughput = Throughput(seconds_per_step=step_seconds, seconds_per_image=image_seconds)

    def _estimate_step_seconds(self) -> float:
        """Return the lower median of the recent timings, which ignores a compilation or a pause."""
        return sorted(self._chunk_seconds_per_step)[(len(self._chunk_seconds_per_step) - 1) // 2]

    def _record_elapsed_time(self) -> None:
        now = time.monotonic()
        self.progress.seconds += now - self._last_timed_at
        self._last_timed_at = now

    def _is_evaluation_due(self) -> bool:
        evaluated_steps = [step for step, _ in self.progress.history]
        return self.trainer.steps in self.evaluation_steps and self.trainer.steps not in evaluated_steps

    def _build_network(self, is_final: bool) -> Network:
        """Return the network to evaluate. It is the trainer's own only after the last step of a decaying schedule.

        The BatchNorm statistics of a CNN are recomputed for averaged weights. So are those of any network during
        training, where they lag so far that intermediate scores would be noise.
        """
        trainer = self.trainer
        network = trainer.average.build_network() if trainer.average else trainer.network
        has_batch_norm = any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())
        if is_final and not (trainer.average and trainer.steps and has_batch_norm):
            return network
        batches = trainer.loader.iter_batches(map(trainer.sampler.sample_batch, range(_BATCH_NORM_BATCH_COUNT)))
        images = (batch.images for batch in batches)
        return copy_with_recalibrated_batch_norm(network, images, trainer.learner.compute_dtype)

    def _finalize_network(self) -> None:
        """Set `network` and `embedder` after the last step."""
        trainer, network = self.trainer, self._build_network(is_final=True)
        if network.whitening and self._whitening and self._whitening[0] == trainer.steps:
            network.whitening.load_state_dict(self._whitening[1])
        elif network.whitening:
            fit_whitening(network, self.config, trainer.images)
            self._whitening = trainer.steps, network.whitening.state_dict()
        self.network, self.embedder = network, Embedder(network, self.config)

    def _embed_scored_images(self) -> Evaluator | ProxyEvaluator:
        """Embed the scored images with `embedder`, and record the throughput."""
        assert self.embedder
        start_time = time.monotonic()
        with use_threads(self.scoring_threads):
            embeddings = self.embedder.embed_images(self.splits.scored)
        if not embeddings.vectors.isfinite().all():
            raise DivergenceError(f"the embeddings were not finite at step {self.trainer.steps}")
        if self._chunk_seconds_per_step and not self.scoring_threads:
            view_count = len(embeddings) * (1 + self.config.test.mirror)
            self.progress.throughput = Throughput(
                seconds_per_step=self._estimate_step_seconds(),
                seconds_per_image=(time.monotonic() - start_time) / view_count,
            )
        return create_evaluator(embeddings, self.config, self.splits)

    def _evaluate_network(self) -> None:
        if self.trainer.steps >= self.config.train.steps:
            self._finish_run()
            return
        self.embedder = Embedder(self._build_network(is_final=False), self.config)
        self.evaluator = self._embed_scored_images()
        self.progress.history.append((self.trainer.steps, self.evaluator.build_evaluation(self.config.rerank).scores))

    def _finish_run(self) -> None:
        self._finalize_network()
        if not self._is_scored():
            self.evaluator = self._embed_scored_images()
        assert self.evaluator
        self.progress.final = build_final_evaluation(self.evaluator, self.config, self.splits)
        self.progress.final.before_refit = self._is_scored()
        self.progress.history.append((self.progress.steps, self.progress.final.scores))
