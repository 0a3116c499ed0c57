"""The options with which a suggester has a worker save, continue or shorten a run."""

from typing import NamedTuple


class WorkerOptions(NamedTuple):
    """What a worker does in addition to training and scoring a trial."""

    score_untrained: bool = True
    """Whether to score the backbone before training."""
    output_name: str | None = None
    """The name in the checkpoint storage under which to save the finished run's `RunOutput`."""
    final_state_name: str | None = None
    """The name under which to save its last checkpoint, from which a longer run can continue."""
    initial_state_names: tuple[str, ...] = ()
    """The checkpoints to continue from, in order of preference, if the trial has none of its own."""
    deadline: float | None = None
    """The Unix time by which the run must finish. It takes fewer steps if necessary, and its config records that."""
    scoring_threads: int | None = None
    """The number of CPU threads for embedding the scored images, if other runs will have freed their cores by then."""
