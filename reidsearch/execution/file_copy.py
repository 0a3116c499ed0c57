"""Chunked copying of a file from the driver's node. That node imports this module, so it has no heavy imports."""

from collections import deque
from pathlib import Path
from typing import NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

CHUNK_BYTES = 32 * 2**20
_PREFETCH_CHUNKS = 2


class RemoteFile(NamedTuple):
    """A file of `size` bytes at `path` on the Ray node `node_id`."""

    node_id: str
    path: str
    size: int

    @classmethod
    def from_path(cls, file: Path) -> "RemoteFile":
        """Describe a `file` of the current node."""
        return cls(ray.get_runtime_context().get_node_id(), str(file), file.stat().st_size)

    def copy_to(self, target: Path) -> None:
        """Copy the file to the local path `target`. Raise OSError if the transfer fails."""
        affinity = NodeAffinitySchedulingStrategy(self.node_id, soft=False)
        reader = ray.remote(num_cpus=0, scheduling_strategy=affinity)(_read_chunk)
        pending_chunks: deque[ray.ObjectRef] = deque()
        try:
            with target.open("wb") as file:
                for offset in range(0, self.size, CHUNK_BYTES):
                    pending_chunks.append(reader.remote(self.path, offset, CHUNK_BYTES))
                    if len(pending_chunks) > _PREFETCH_CHUNKS:
                        file.write(ray.get(pending_chunks.popleft()))
                file.writelines(map(ray.get, pending_chunks))
        except ray.exceptions.RayError as error:  # OSError classifies it as an infrastructure error
            raise OSError(f"Cannot fetch {self.path}: {str(error).strip().splitlines()[-1]}") from None


def _read_chunk(path: str, offset: int, byte_count: int) -> bytes:
    with Path(path).open("rb") as file:
        file.seek(offset)
        return file.read(byte_count)
