"""The interface through which the controller obtains trials, and its simplest implementation: a fixed list."""

from typing import Any, NamedTuple

from reidsearch.config.keys import FlatConfig, build_config, drop_prefixes, get_effective_values
from reidsearch.config.schema import Config
from reidsearch.data.prepared_splits import Split
from reidsearch.records import Trial, compute_run_key
from reidsearch.training.worker_options import WorkerOptions


class TrialRequest(NamedTuple):
    """A trial to run. Create one with `from_config` or `from_values`, which keep `config` and `values` consistent."""

    params: FlatConfig
    """The values that distinguish the trial from the others in its study."""
    config: Config
    split: Split
    values: FlatConfig
    """The flat form of `config`, which is stored as `Trial.config`."""

    @classmethod
    def from_config(cls, params: FlatConfig, config: Config, split: Split) -> "TrialRequest":
        """Request a run of `config` that is scored on `split`, and stored with the config's effective values."""
        return cls(params, config, split, get_effective_values(config))

    @classmethod
    def from_values(cls, params: FlatConfig, values: FlatConfig, split: Split) -> "TrialRequest":
        """Request a run of the flat `values`, which are stored unchanged. Raise UserError if they are invalid."""
        return cls(params, build_config(values), split, values)

    @property
    def key(self) -> str:
        """The run key, equal to `Trial.key` of the resulting trial."""
        return compute_run_key(self.values, self.split)

    def with_default_threads(self, thread_count: int) -> "TrialRequest":
        """Return this request with `runtime.threads` set to `thread_count`, unless it is already set."""
        threads = self.config.runtime.threads or thread_count
        return self._replace(
            config=self.config.with_runtime(threads=threads),
            values=self.values | {"runtime.threads": threads},
        )

    def to_trial_fields(self) -> dict[str, Any]:
        """Return the fields of the `Trial` that records this request."""
        return {"params": self.params, "config": self.values, "split": self.split}


class TrialSuggester:
    """The base class of strategies that choose trials, with an ask-and-tell interface."""

    total: float
    """The number of trials in the study once the suggester is exhausted. It may be infinite."""
    shares_training: bool
    """Whether some trials differ only in re-ranking, and so can share embeddings."""

    def ask(self) -> TrialRequest | None:
        """Return the next trial, or None if there is none for now. The caller records it before asking again."""
        raise NotImplementedError

    def should_prune(self, trial: Trial) -> bool:
        """Return whether to stop `trial` early. It is called once for each intermediate score."""
        return False

    def find_stop_cause(self, trial: Trial) -> str | None:
        """Return why the running `trial` should be pruned whatever its score, or None. It is called for each update."""
        return None

    def get_worker_options(self, trial: Trial) -> WorkerOptions:
        """Return the additional work for the worker that runs `trial`."""
        return WorkerOptions()

    def tell(self, trial: Trial) -> None:
        """Take note that `trial` has finished."""


class ListSuggester(TrialSuggester):
    """Suggest each distinct one of `requests` once, skipping those that `trials` records in any state but failed."""

    def __init__(self, trials: list[Trial], requests: list[TrialRequest]) -> None:
        recorded_keys = {trial.key for trial in trials if trial.state != "failed"}
        requests_by_key: dict[str, TrialRequest] = {}
        training_requests: dict[str, TrialRequest] = {}
        for request in requests:
            requests_by_key.setdefault(request.key, request)
            training_requests.setdefault(compute_training_key(request.values, request.split), request)

        def is_rerank_only(request: TrialRequest) -> bool:
            return training_requests[compute_training_key(request.values, request.split)] is not request

        pending_requests = [request for key, request in requests_by_key.items() if key not in recorded_keys]
        # Requests that only re-rank come last, so that no worker waits for another's embeddings.
        self.requests = sorted(pending_requests, key=is_rerank_only)
        self.total = len(trials) + len(self.requests)
        self.shares_training = len(training_requests) < len(requests_by_key)

    def ask(self) -> TrialRequest | None:
        return self.requests.pop(0) if self.requests else None


def compute_training_key(values: FlatConfig, split: str) -> str:
    """Return a key that is equal for runs on `split` whose flat `values` differ only in re-ranking."""
    return compute_run_key(drop_prefixes(values, "rerank."), split)
