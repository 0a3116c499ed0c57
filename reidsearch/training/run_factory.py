"""Where `train` creates its run and keeps its checkpoint."""

from pathlib import Path

import torch

from reidsearch.config.launch import DEFAULT_LAUNCH, Launch
from reidsearch.config.schema import Config
from reidsearch.data.prepared_splits import Split
from reidsearch.errors import UserError
from reidsearch.training.devices import get_gpu_error
from reidsearch.training.ensemble_run import create_run
from reidsearch.training.resumable_run import ResumableRun
from reidsearch.training.storage import CheckpointStorage
from reidsearch.training.workload import WorkloadFactory
from reidsearch.utils.files import compute_content_key


class RunFactory:
    """Create runs in this process, with the storage and device of `launch`. A subclass creates them on workers."""

    def __init__(self, launch: Launch = DEFAULT_LAUNCH) -> None:
        self.launch = launch

    def open_storage(self, workloads: WorkloadFactory, directory: Path, run_record: object) -> CheckpointStorage:
        """Return the checkpoint storage of the run that `run_record` describes. Raise UserError if it is unusable."""
        location = self._get_storage_location(directory, run_record)
        try:
            storage = CheckpointStorage(location)
            if self.launch.storage:
                storage.save("probe", True)
                storage.remove("probe")
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot write checkpoints to {location}: {error}") from None
        return storage

    def create_run(self, config: Config, workloads: WorkloadFactory, split: Split) -> ResumableRun:
        """Return a new run of `config` that is scored on `split`."""
        if self.launch.gpus and (gpu_error := get_gpu_error()):
            raise UserError(f"--gpus {self.launch.gpus:g} needs a GPU that torch can use: {gpu_error}. Use --gpus 0.")
        device = torch.device("cpu") if self.launch.gpus == 0 else None
        return create_run(config, workloads.prepare_workload(config, split), device=device)

    def _get_storage_location(self, directory: Path, run_record: object) -> str:
        """Return the model `directory`, or a location under `launch.storage` that is specific to it and its run."""
        return self.launch.join_storage(f"train-{compute_content_key([str(directory), run_record])}") or str(directory)
