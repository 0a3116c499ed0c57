"""The run of any config: of one network, or of an ensemble, whose members are trained one after another."""

from collections.abc import Callable
from typing import Any

import torch

from reidsearch.config.ensemble import get_member_configs
from reidsearch.config.schema import Config
from reidsearch.evaluation.embeddings import Embeddings
from reidsearch.models.ensemble import build_model_network
from reidsearch.models.weights import is_trained_model_weights
from reidsearch.training import devices
from reidsearch.training.embedder import Embedder
from reidsearch.training.loop import TrainingLoop
from reidsearch.training.refit import RefitTrainingLoop, count_refit_steps
from reidsearch.training.resumable_run import TIME_SLICE_SECONDS, ResumableRun
from reidsearch.training.run_output import RunOutput, merge_outputs, merge_progress
from reidsearch.training.workload import Workload


def create_run(
    config: Config,
    workload: Workload,
    evaluation_count: int = 1,
    device: torch.device | None = None,
    run_count: int = 1,
    saves_model: bool = True,
) -> ResumableRun:
    """Return the run of `config`, with the parameters of `TrainingLoop`. An ensemble is evaluated only at its end.

    Unless the caller `saves_model`, a refit that would not change the scores is omitted.
    """

    def create_loop(member_config: Config, member_workload: Workload, count: int = 1) -> TrainingLoop:
        splits = member_workload.splits
        has_refit = count_refit_steps(member_config, splits) and (saves_model or not splits.refits_on_test)
        loop_class = RefitTrainingLoop if has_refit else TrainingLoop
        return loop_class(member_config, member_workload, count, device, run_count)

    if config.ensemble.members:
        return EnsembleRun(config, workload, create_loop)
    return create_loop(config, workload, evaluation_count)


def create_embedder(output: RunOutput, config: Config, workload: Workload, device: torch.device) -> Embedder:
    """Return the embedder on `device` of the model of `config` whose weights are in `output`."""
    network = build_model_network(workload.localize_config(config))
    network.load_state_dict(output.weights)
    devices.move_to_device(network, config.runtime, device)
    return Embedder(network, config)


class EnsembleRun(ResumableRun):
    """The run of an ensemble. `create_loop` returns the loop of a member's config and workload."""

    def __init__(
        self, config: Config, workload: Workload, create_loop: Callable[[Config, Workload], TrainingLoop]
    ) -> None:
        super().__init__(config, workload)
        self._members = list(zip(get_member_configs(config), (workload, *workload.members), strict=True))
        self._create_loop = create_loop
        self._outputs: list[RunOutput] = []
        self._merged_output: RunOutput | None = None
        self._loop = create_loop(*self._members[0])
        self.progress.device = self._loop.progress.device

    @property
    def total_steps(self) -> int:
        return sum(config.train.steps + count_refit_steps(config, self.splits) for config, _ in self._members)

    @property
    def scored_embeddings(self) -> Embeddings:
        return self.build_output().scored

    def advance_training(self, seconds: float = TIME_SLICE_SECONDS) -> None:
        untrained_scores, self.is_state_consistent = self.progress.untrained, False
        self._loop.advance_training(seconds)
        if self._loop.progress.final and len(self._outputs) + 1 < len(self._members):
            self._outputs.append(self._loop.build_output())
            self._loop = self._create_loop(*self._members[len(self._outputs)])
        self.is_state_consistent = True
        if self._loop.progress.final:
            device = self._loop.trainer.device
            output = merge_outputs([*self._outputs, self._loop.build_output()], self.config, self.splits)
            self._merged_output, self.progress = output, output.progress
            self.embedder = create_embedder(output, self.config, self.workload, device)
        else:
            self._update_progress()
        self.progress.untrained = untrained_scores

    def create_untrained_embedder(self) -> Embedder:
        weights = [workload.weights_file for _, workload in self._members]
        network = build_model_network(self.workload.localize_config(self.config), weights)
        devices.move_to_device(network, self.config.runtime, self._loop.trainer.device)
        return Embedder(network, self.config, pooled=not is_trained_model_weights(self.workload.weights))

    def build_output(self) -> RunOutput:
        assert self._merged_output
        return self._merged_output

    def state_dict(self) -> dict[str, Any]:
        return {"outputs": [output.to_stored() for output in self._outputs], "loop": self._loop.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        device = self._loop.trainer.device
        self._outputs = [RunOutput.from_stored(stored, device) for stored in state["outputs"]]
        self._loop = self._create_loop(*self._members[len(self._outputs)])
        self._loop.load_state_dict(state["loop"])
        self._update_progress()

    def _update_progress(self) -> None:
        self.progress = merge_progress([*(output.progress for output in self._outputs), self._loop.progress])
