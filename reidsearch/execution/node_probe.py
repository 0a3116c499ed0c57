"""The checks that run on a node. This module is pickled by value, so it runs whichever reidsearch the node has."""

import hashlib
import importlib.metadata
import importlib.util
import uuid
from pathlib import Path


def get_package_version() -> tuple[str, str] | None:
    """Return the version number of the installed reidsearch and a digest of its source, or None if there is none."""
    spec = importlib.util.find_spec("reidsearch")
    if not (spec and spec.origin):
        return None
    digest = hashlib.sha256()
    for file in sorted(Path(spec.origin).parent.rglob("*.py")):
        digest.update(file.read_bytes())
    distribution = next(iter(importlib.metadata.distributions(name="reidsearch")), None)
    return distribution.version if distribution else "of unknown version", digest.hexdigest()[:8]


def describe_version_mismatch(driver_version: tuple[str, str]) -> str | None:
    """Return how this node's reidsearch differs from `driver_version`, or None if it does not.

    Only the digests are compared, since checkouts of different commits can have the same version number.
    """
    version = get_package_version()
    if version and version[1] == driver_version[1]:
        return None
    template = "reidsearch {} (source {})"
    return (
        f"has {template.format(*version) if version else 'no reidsearch'}, but the driver has "
        f"{template.format(*driver_version)}. Install the same version on every node."
    )


def probe_node(driver_version: tuple[str, str], location: str, marker: str, storage_remedy: str) -> str | None:
    """Return why this node cannot run trials, or None if it can.

    It must have `driver_version`, see the driver's file `marker` in the storage at `location`, and write there.
    """
    if mismatch := describe_version_mismatch(driver_version):
        return mismatch
    from reidsearch.training.storage import CheckpointStorage

    try:
        storage = CheckpointStorage(location)
        if marker not in storage.list_names():
            raise FileNotFoundError("a file that the driver wrote is missing")
        storage.write_bytes(name := f"probe-{uuid.uuid4().hex}", b"")
        storage.remove(name)
    except OSError as error:
        return f"cannot access {location}, so it could not resume a trial: {error}. {storage_remedy}"
    return None
