"""A run's data, weights and plugin sources as cache entries, which can be sent to workers."""

from dataclasses import dataclass
from pathlib import Path

import torch

from reidsearch.cache.entries import copy_to_cache, is_entry_intact, require_intact_entry
from reidsearch.config.ensemble import get_member_configs
from reidsearch.config.keys import get_effective_values
from reidsearch.config.plugins import get_source_file
from reidsearch.config.schema import Config, DataConfig
from reidsearch.data.dataset import Dataset
from reidsearch.data.prepared_splits import (
    PreparedSplits,
    Split,
    check_compatibility,
    compute_fingerprint,
    prepare_splits,
    prepare_timing_splits,
)
from reidsearch.data.readers import demo
from reidsearch.data.validation import load_dataset
from reidsearch.errors import UserError
from reidsearch.models.network import Network, build_network
from reidsearch.models.weights import is_trained_model_weights, resolve_weights_file
from reidsearch.training.devices import move_to_device, preserve_rng_and_threads
from reidsearch.training.error_classification import classify_error, get_error_location
from reidsearch.utils.files import compute_content_key

_DRY_RUN_BATCH_SIZE = 2


@dataclass(frozen=True)
class Workload:
    """Everything that a run needs besides its config."""

    splits: PreparedSplits
    weights: str | None
    """The cache entry of the initial weights; None for a random initialisation."""
    source_entries: dict[str, str]
    """The cache entry of each plugin's source file, by the plugin's reference in the config."""
    members: tuple["Workload", ...] = ()
    """The workloads of the further members of an ensemble."""

    @property
    def entries(self) -> set[str]:
        """All cache entries that the run reads."""
        return {
            *(images.entry for images in (self.splits.train, self.splits.scored, self.splits.refit) if images),
            *(entry for member in self.members for entry in member.entries),
            *self.source_entries.values(),
            *filter(None, [self.weights]),
        }

    @property
    def weights_file(self) -> Path | None:
        """The path of the initial weights in the local cache."""
        return require_intact_entry(self.weights) if self.weights else None

    def localize_config(self, config: Config) -> Config:
        """Return `config` with its plugin references pointing into the local cache."""

        def localize_reference(reference: str) -> str:
            entry = self.source_entries.get(reference)
            return f"{require_intact_entry(entry)}:{reference.rpartition(':')[2]}" if entry else reference

        return config.with_implementations(localize_reference)


class WorkloadFactory:
    """Prepare workloads, reading each data set and file once, and again only to rebuild a corrupt cache entry."""

    def __init__(self) -> None:
        self._datasets: dict[DataConfig, Dataset] = {}
        self._prepared_splits: dict[tuple[DataConfig, tuple[int, int], Split], PreparedSplits] = {}
        self._file_entries: dict[Path, str] = {}
        self._network_errors: dict[str, UserError | None] = {}

    def get_dataset(self, data: DataConfig) -> Dataset:
        """Return the validated data set that `data` describes, loading it on first use."""
        if data not in self._datasets:
            self._datasets[data] = load_dataset(data)
        return self._datasets[data]

    def prepare_workload(self, config: Config, split: Split) -> Workload:
        """Return the workload of a run of `config` that is scored on `split`, decoding its images into the cache.

        Raises UserError if the data does not support `config`.
        """
        key = config.data, config.input.size, split
        splits = self._prepared_splits.get(key)
        if splits is None:
            splits = self._prepared_splits[key] = prepare_splits(self._get_dataset_with_files(config.data), *key)
        elif not all(is_entry_intact(images.entry) for images in (splits.train, splits.scored, splits.refit) if images):
            prepare_splits(self._reload_dataset(config.data, split), *key)
        return self._build_workload(config, splits)

    def prepare_timing_workload(self, config: Config, split: Split) -> Workload:
        """Return a workload for measuring throughput: that of `prepare_workload`, with only a few distinct images."""
        splits = prepare_timing_splits(self.get_dataset(config.data), config.data, config.input.size, split)
        return self._build_workload(config, splits)

    def check_network(self, config: Config) -> None:
        """Raise UserError unless the network of `config` builds, trains and embeds. Each architecture is tried once."""
        if config.ensemble.members:
            for member in get_member_configs(config):
                self.check_network(member)
            return
        architecture = {
            key: value
            for key, value in get_effective_values(config).items()
            if key.startswith(("model.", "input.")) and not isinstance(value, float)
        }
        architecture_key = compute_content_key(architecture)
        if architecture_key not in self._network_errors:
            weights_file = resolve_weights_file(config.model)
            self._network_errors[architecture_key] = None
            try:
                with preserve_rng_and_threads():
                    _run_forward_and_backward(build_network(config, weights_file), config)
            except UserError as error:
                self._network_errors[architecture_key] = error
            except Exception as error:  # such as a bug in a plugin backbone or pooling
                del self._network_errors[architecture_key]
                cause = f"({get_error_location(error)}): {classify_error(error).cause}"
                raise UserError(f"The network cannot be built or trained {cause}") from None
        if network_error := self._network_errors[architecture_key]:
            raise network_error

    def _build_workload(self, config: Config, splits: PreparedSplits) -> Workload:
        check_compatibility(config, splits)
        weights_file = resolve_weights_file(config.model)
        if is_trained_model_weights(weights_file) and config.data.seen_by != config.model.weights:
            raise UserError(
                f"To fine-tune model.weights={config.model.weights}, data.seen_by must have the same value, so that "
                f"the model's training data is not scored, but it is {config.data.seen_by or 'unset'}. "
                "Pass model.weights with --set, which sets both."
            )
        references = [config.model.backbone, *(component.implementation for component in config.components)]
        source_entries = {
            reference: self._cache_file(file) for reference in references if (file := get_source_file(reference))
        }
        members = tuple(self._build_workload(member, splits) for member in get_member_configs(config)[1:])
        return Workload(splits, self._cache_file(weights_file) if weights_file else None, source_entries, members)

    def _get_dataset_with_files(self, data: DataConfig) -> Dataset:
        """Return the data set. The demo images are in the cache, so they are regenerated if they have been evicted."""
        if data.path is None and data in self._datasets:
            demo.get_demo_directory()
        return self.get_dataset(data)

    def _reload_dataset(self, data: DataConfig, split: Split) -> Dataset:
        """Read the data set again. Raise UserError if it has changed since it was first loaded."""
        dataset = load_dataset(data)
        if compute_fingerprint(dataset, split) != compute_fingerprint(self.get_dataset(data), split):
            raise _create_changed_source_error(dataset.name)
        return dataset

    def _cache_file(self, file: Path) -> str:
        """Return the cache entry of `file`, copying it on first use or if the entry is corrupt."""
        if file not in self._file_entries:
            self._file_entries[file] = copy_to_cache(file)
        elif not is_entry_intact(self._file_entries[file]) and copy_to_cache(file) != self._file_entries[file]:
            raise _create_changed_source_error(file)
        return self._file_entries[file]


def _create_changed_source_error(source: str | Path) -> UserError:
    return UserError(
        f"Cannot rebuild a corrupt cache entry: {source} has changed since this run began. Restore its content."
    )


def _run_forward_and_backward(network: Network, config: Config) -> None:
    """Backpropagate at the training size, and then embed at the test size, on a few random images."""
    move_to_device(network, config.runtime.model_copy(update={"precision": "fp32"}), torch.device("cpu"))
    sizes = config.input.crop or config.input.size, config.input.size
    train_images, test_images = (
        torch.randint(256, (_DRY_RUN_BATCH_SIZE, *size, 3), dtype=torch.uint8) for size in sizes
    )
    network.train()(train_images).features.sum().backward()
    with torch.no_grad():
        network.eval()(test_images)
