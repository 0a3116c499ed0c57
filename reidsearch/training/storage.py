"""Checksummed storage of checkpoints, weights and embeddings, in a directory or a bucket.

torch is imported on first use, because the storage probe of every node imports this module.
"""

import hashlib
import io
from contextlib import suppress
from typing import Any

import pyarrow.fs

from reidsearch.utils.console import warn_once

CORRUPT_PREFIX = "corrupt-"
"""The prefix of the name to which a file with a wrong checksum is moved."""
_CHECKSUM_BYTES = 32


class CheckpointStorage:
    """Named files under `location`, which is an absolute path or a URI such as s3://bucket/prefix.

    Writes are atomic. A file that fails its checksum is renamed and reported, and then counts as missing.
    """

    def __init__(self, location: str) -> None:
        self.is_local = "://" not in location
        self.filesystem, self.root = pyarrow.fs.LocalFileSystem(), location
        if not self.is_local:
            self.filesystem, self.root = pyarrow.fs.FileSystem.from_uri(location)

    def save(self, name: str, value: Any) -> None:
        """Serialise `value` with `torch.save` as the file `name`. Raise OSError, with its size, if the write fails."""
        import torch

        buffer = io.BytesIO()
        torch.save(value, buffer)
        self.write_bytes(name, buffer.getbuffer())

    def write_bytes(self, name: str, content: bytes | memoryview) -> None:
        """Write `content`, preceded by its checksum, as the file `name`. Raise OSError if the write fails."""
        path = f"{self.root}/{name}"
        write_path = f"{path}.partial" if self.is_local else path  # an upload is visible only when it is complete
        if self.is_local:
            self.filesystem.create_dir(self.root)
        try:
            with self.filesystem.open_output_stream(write_path) as file:
                file.write(hashlib.sha256(content).digest())
                file.write(content)
            if self.is_local:
                self.filesystem.move(write_path, path)
        except OSError as error:
            with suppress(OSError):
                self.remove(f"{name}.partial")
            raise OSError(error.errno, f"Cannot write {len(content) / 1e6:,.1f} MB to {path}: {error}") from None

    def load(self, name: str) -> Any:
        """Return the value saved as `name`, on the CPU, or None if the file is missing or corrupt.

        Only tensors and plain values are deserialised, so no code in the file is run.
        """
        import torch

        try:
            with self.filesystem.open_input_stream(f"{self.root}/{name}") as file:
                checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        except FileNotFoundError:
            return None
        if (digest := hashlib.sha256(content).digest()) != checksum:
            corrupt_name = f"{CORRUPT_PREFIX}{name}-{digest.hex()[:8]}"
            with suppress(FileNotFoundError):  # another worker that reads the same file has moved it
                self.filesystem.move(f"{self.root}/{name}", f"{self.root}/{corrupt_name}")
            self.report_corrupt_file(corrupt_name)
            return None
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)

    def report_corrupt_file(self, corrupt_name: str) -> None:
        """Warn once about the corrupt file that `load` renamed to `corrupt_name`."""
        name = corrupt_name.removeprefix(CORRUPT_PREFIX).rpartition("-")[0]
        warn_once(
            f"{self.root}/{name} is corrupt: its checksum does not match. It is kept as {corrupt_name}, "
            "and its run restarts from step 0."
        )

    def list_names(self) -> list[str]:
        """Return the names of the stored files, or an empty list if the location does not exist."""
        selector = pyarrow.fs.FileSelector(self.root, allow_not_found=True)
        return [info.base_name for info in self.filesystem.get_file_info(selector)]

    def remove(self, name: str) -> None:
        """Delete the file `name`, if it exists."""
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(f"{self.root}/{name}")
