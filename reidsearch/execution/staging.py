"""Sending workloads to workers, and checking that all of them can access the checkpoint storage.

A node that lacks a cache entry copies it from the driver's disk, and memory-maps it.
"""

import uuid

import ray

from reidsearch.cache.entries import acquire_leases, get_or_build_entry
from reidsearch.cache.eviction import CacheLease
from reidsearch.config.schema import Config
from reidsearch.data.prepared_splits import Split
from reidsearch.errors import UserError
from reidsearch.execution.file_copy import RemoteFile
from reidsearch.execution.node_checks import check_nodes
from reidsearch.execution.node_probe import describe_version_mismatch, get_package_version
from reidsearch.training.storage import CheckpointStorage
from reidsearch.training.workload import Workload, WorkloadFactory
from reidsearch.utils.files import get_cache_directory


class WorkloadStager:
    """Put each distinct workload in Ray's object store once, and keep its cache entries from being evicted.

    Parameters
    ----------
    workloads
        The factory that prepares the workloads on the driver.
    location
        The directory or URI for checkpoints, opened as `storage`.
    is_remote
        Whether workers may be on other machines. Otherwise they share this machine's cache.

    Raises
    ------
    UserError
        If the driver cannot write to `location`, or a node cannot access it or has another version of reidsearch.
    """

    def __init__(self, workloads: WorkloadFactory, location: str, is_remote: bool) -> None:
        self.workloads, self.location, self.is_remote = workloads, location, is_remote
        self._leases: dict[object, list[CacheLease]] = {}
        self._driver_version = get_package_version() if is_remote else None
        self._workload_refs: dict[tuple[object, ...], ray.ObjectRef] = {}
        try:
            self.storage = CheckpointStorage(location)
            self.storage.write_bytes(marker := f"probe-{uuid.uuid4().hex}", b"")
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot write checkpoints to {location}: {error}") from None
        try:
            if is_remote:
                self._check_nodes(marker)
        finally:
            self.storage.remove(marker)

    def stage_workload(
        self, config: Config, split: Split, for_timing: bool = False, holder: str | None = None
    ) -> ray.ObjectRef:
        """Prepare the workload of `config` on `split`, and return a reference for `fetch_workload`.

        With `for_timing`, the workload has only a small subset of the images. Its cache entries stay leased until
        `release_leases(holder)`, or for the stager's lifetime if `holder` is None.
        """
        prepare = self.workloads.prepare_timing_workload if for_timing else self.workloads.prepare_workload
        workload = prepare(config, split)
        key = config.data, split, *sorted(workload.entries), *workload.source_entries
        self._leases[holder or key] = acquire_leases(workload.entries)
        if key not in self._workload_refs:
            sources = {
                entry: RemoteFile.from_path(get_cache_directory() / entry)
                for entry in workload.entries
                if self.is_remote
            }
            self._workload_refs[key] = ray.put((workload, sources, self._driver_version))
        return self._workload_refs[key]

    def release_leases(self, holder: str) -> None:
        """Allow the eviction of the cache entries that were leased for `holder`."""
        self._leases.pop(holder, None)

    def _check_nodes(self, marker: str) -> None:
        check_nodes(self.location, marker, uses_s3(self.location))


def uses_s3(location: str) -> bool:
    """Return whether `location` is an S3 URI."""
    return location.startswith("s3://")


def fetch_workload(workload_ref: ray.ObjectRef) -> Workload:
    """Return the workload behind `workload_ref`, after copying the cache entries that this node lacks.

    Raise OSError, an infrastructure error, on a node that joined after `check_nodes` with another reidsearch version.
    """
    workload, sources, driver_version = ray.get(workload_ref)
    if driver_version and (mismatch := describe_version_mismatch(driver_version)):
        raise OSError(f"Node {ray.util.get_node_ip_address()} {mismatch}")
    for entry, source in sources.items():
        get_or_build_entry(entry, source.copy_to, source.size)
    return workload
