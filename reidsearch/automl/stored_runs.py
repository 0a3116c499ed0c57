"""The checkpoints and outputs that `auto` keeps of its finished runs, to extend them and to build models from them."""

from collections.abc import Iterable

from reidsearch.records import Trial
from reidsearch.study.directory import Stage
from reidsearch.training.run_output import RunOutput
from reidsearch.training.storage import CheckpointStorage

_PREFIXES = ("state-", "output-")


def get_state_name(stage: Stage, run: Trial) -> str:
    """Return the name in the checkpoint storage of the last checkpoint of `run` in `stage`."""
    return f"state-{stage}-{run.number}"


def get_output_name(stage: Stage, run: Trial) -> str:
    """Return the name in the checkpoint storage of the weights and embeddings of `run` in `stage`."""
    return f"output-{stage}-{run.number}"


def load_output(storage: CheckpointStorage, stage: Stage, run: Trial) -> RunOutput | None:
    """Return the output of `run` in `stage`, or None if `storage` has no valid one."""
    stored = storage.load(get_output_name(stage, run))
    return RunOutput.from_stored(stored) if stored else None


def remove_other_runs(storage: CheckpointStorage, stage: Stage, retained_runs: Iterable[Trial]) -> None:
    """Remove from `storage` the checkpoints and outputs of `stage`, except those of `retained_runs`."""
    retained_names = {get_name(stage, run) for run in retained_runs for get_name in (get_state_name, get_output_name)}
    prefixes = tuple(f"{prefix}{stage}-" for prefix in _PREFIXES)
    for name in storage.list_names():
        if name.startswith(prefixes) and name.partition(".")[0] not in retained_names:  # a suffix marks a partial file
            storage.remove(name)
