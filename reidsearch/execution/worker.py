"""The Tune trainable. Its process is reused across trials, and so are its imports, images and compiled models."""

import gc
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ray
import torch
from ray import tune

from reidsearch.config.keys import FlatConfig
from reidsearch.config.schema import Config
from reidsearch.evaluation.evaluator import Evaluator
from reidsearch.evaluation.proxy import ProxyEvaluator
from reidsearch.execution.connection import restore_home
from reidsearch.execution.devices import get_trial_device, hide_unassigned_gpus
from reidsearch.execution.staging import fetch_workload
from reidsearch.records import Progress
from reidsearch.training.devices import configure_runtime
from reidsearch.training.embedder import Embedder
from reidsearch.training.ensemble_run import create_run
from reidsearch.training.error_classification import TrialError, classify_error
from reidsearch.training.loop import TrainingLoop
from reidsearch.training.preview import build_preview
from reidsearch.training.resumable_run import ResumableRun
from reidsearch.training.run_output import build_final_evaluation, create_evaluator, restore_embeddings
from reidsearch.training.storage import CheckpointStorage
from reidsearch.training.worker_options import WorkerOptions


@dataclass(frozen=True)
class TrialSpec:
    """Everything that a worker needs to run one trial. The names are those of files in the checkpoint storage."""

    config: Config
    workload_ref: ray.ObjectRef
    storage_location: str
    checkpoint_name: str
    checkpoint_interval_seconds: float
    embeddings_name: str | None
    """The embeddings that this trial shares with the trials that differ from it only in re-ranking."""
    report_interval_seconds: float
    evaluation_count: int
    expected_run_count: int
    """The number of trials that one worker is expected to run, over which compilation is amortised."""
    preview_untrained: bool
    """Whether the preview also shows the retrievals of the untrained backbone."""
    measure_latency: bool
    options: WorkerOptions


@dataclass
class TrialUpdate:
    """A worker's report. The trial's attempt has ended if `error` is set or `progress.final` is."""

    progress: Progress | None
    error: TrialError | None = None
    preview: bytes | None = None
    overrides: FlatConfig = field(default_factory=dict)
    """The step counts of a run that a deadline has shortened."""


class _SharedEmbeddings(NamedTuple):
    """The embeddings saved under `name`, as an evaluator, and the progress of the trial that computed them."""

    name: str
    evaluator: Evaluator | ProxyEvaluator
    progress: Progress


class TrialWorker(tune.Trainable):
    """Run the trial whose `TrialSpec` reference is `config["spec"]`, reporting one `TrialUpdate` per `step`."""

    def setup(self, config: dict[str, Any]) -> None:
        restore_home()
        hide_unassigned_gpus()
        self.shared_embeddings: _SharedEmbeddings | None = None
        self.reset_config(config)
        gc.freeze()  # so that collecting a finished trial does not traverse every imported module

    def reset_config(self, config: dict[str, Any]) -> bool:
        """Switch to another trial. The work starts in `step`, since Tune would hang on an exception here."""
        self.spec_ref = config["spec"]
        self.run: ResumableRun | None = None
        self.overrides: FlatConfig = {}
        self.untrained_embedder: Embedder | None = None
        gc.collect()
        return True

    def step(self) -> dict[str, Any]:
        """Train for one report interval, and return the progress or the error under the key `update`."""
        try:
            return {"update": self._advance_trial()}
        except torch.AcceleratorError:  # CUDA stays broken in this process, so the trial resumes in a new one
            raise
        except Exception as error:  # the process is intact, so it reports the error and is reused
            trial_error = classify_error(error)
            run, self.run = self.run, None
            if run and not trial_error.is_config_error:
                run.save_emergency_checkpoint(self.storage, self.spec.checkpoint_name)
            if type(run) is TrainingLoop:
                run.progress.steps = run.trainer.steps
            return {"update": TrialUpdate(run.progress if run else None, trial_error)}

    def cleanup(self) -> None:
        """Save a checkpoint of an unfinished trial before the worker stops."""
        if self.run and not self.run.progress.final:
            self.run.save_emergency_checkpoint(self.storage, self.spec.checkpoint_name)

    def _advance_trial(self) -> TrialUpdate:
        if not self.run:
            self.spec: TrialSpec = ray.get(self.spec_ref)
            self.workload = fetch_workload(self.spec.workload_ref)
            self.storage = CheckpointStorage(self.spec.storage_location)
            if progress := self._score_shared_embeddings():
                return TrialUpdate(progress)
            self.run = self._start_run()
        run, spec = self.run, self.spec
        # Saving before training keeps the checkpoint from being ahead of what the controller has received.
        run.save_checkpoint_if_due(self.storage, spec.checkpoint_name, spec.checkpoint_interval_seconds)
        if spec.options.deadline and isinstance(run, TrainingLoop):
            self.overrides |= run.meet_deadline(spec.options.deadline - time.time())
        run.advance_training(spec.report_interval_seconds)
        return self._finish_run(run) if run.progress.final else TrialUpdate(run.progress)

    def _start_run(self) -> ResumableRun:
        """Build the trial's run, resuming from a checkpoint if there is one."""
        spec, options = self.spec, self.spec.options
        run = create_run(
            spec.config,
            self.workload,
            spec.evaluation_count,
            get_trial_device(),
            spec.expected_run_count,
            saves_model=bool(options.output_name),
        )
        if isinstance(run, TrainingLoop):
            run.scoring_threads = options.scoring_threads
        if spec.preview_untrained:
            self.untrained_embedder = run.create_untrained_embedder()
        names = spec.checkpoint_name, *options.initial_state_names
        run.start(self.storage, *names, score_untrained=options.score_untrained)
        return run

    def _finish_run(self, run: ResumableRun) -> TrialUpdate:
        """Save what the spec asks for, and return the last update of the finished `run`."""
        spec, options, embeddings = self.spec, self.spec.options, run.scored_embeddings
        assert run.embedder
        if spec.measure_latency:
            run.progress.latency = run.embedder.measure_latency()
        if spec.embeddings_name:
            self.storage.save(spec.embeddings_name, (embeddings.to_tensors(), run.progress.model_dump_json()))
        if options.final_state_name:
            self.storage.save(options.final_state_name, run.state_dict())
        if options.output_name:
            self.storage.save(options.output_name, run.build_output().to_stored())
        update = TrialUpdate(run.progress, overrides=self.overrides)
        with suppress(Exception):  # the scores are valid without a preview
            update.preview = build_preview(run.splits, run.embedder, embeddings, self.untrained_embedder)
        return update

    def _score_shared_embeddings(self) -> Progress | None:
        """Score another trial's embeddings with this trial's re-ranking. Return None if none are saved."""
        start_time = time.monotonic()
        name, config, splits = self.spec.embeddings_name, self.spec.config, self.workload.splits
        if not name:
            return None
        if not self.shared_embeddings or self.shared_embeddings.name != name:
            if not (saved := self.storage.load(name)):
                return None
            tensors, progress_json = saved
            evaluator = create_evaluator(restore_embeddings(tensors, get_trial_device()), config, splits)
            self.shared_embeddings = _SharedEmbeddings(name, evaluator, Progress.from_stored(progress_json))
        configure_runtime(config.runtime, get_trial_device())
        _, evaluator, source_progress = self.shared_embeddings
        final = build_final_evaluation(evaluator, config, splits)
        return Progress(
            seconds=time.monotonic() - start_time,
            history=[(source_progress.steps, final.scores)],
            final=final,
            **source_progress.model_dump(include={"latency", "device", "untrained"}),
        )
