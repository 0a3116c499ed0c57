"""A model's trained_on.json: the data that it trained on, with names and paths hashed under the user's secret key."""

import json
from pathlib import Path
from typing import Self

import pyarrow as pa
from pydantic import TypeAdapter

from reidsearch.config.schema import DataConfig
from reidsearch.data.labels import normalize_identity
from reidsearch.errors import UserError
from reidsearch.migrations.models import upgrade_training_set
from reidsearch.records.base import Record
from reidsearch.utils.files import compute_content_key, write_bytes
from reidsearch.utils.secret import hash_with_secret

HISTORY_FILE = "trained_on.json"


class TrainingSet(Record):
    """The hashed data path, identity names and images of one training run."""

    path: str
    identities: list[str]
    images: list[str]
    """Digests of the image files. They are not keyed, so that they protect a model on any machine."""
    key_id: str
    """Identifies the secret key with which `path` and `identities` are hashed."""

    @classmethod
    def from_table(cls, training_table: pa.Table, data: DataConfig) -> Self:
        """Record the `identity` and `digest` columns of `training_table`, and the path of `data`."""
        names, digests = (training_table[column].unique().drop_null().to_pylist() for column in ("identity", "digest"))
        identities = sorted(map(hash_identity, names))  # sorted, since the table's order is that of the names
        return cls(path=hash_data_path(data), identities=identities, images=sorted(digests), key_id=_get_key_id())

    @property
    def has_foreign_key(self) -> bool:
        """Whether another user's key hashed the names, which then cannot be compared here."""
        return self.key_id != _get_key_id()


_HISTORY_ADAPTER = TypeAdapter(list[TrainingSet])
"""The history of a fine-tuned model also has the training sets of its ancestors, oldest first."""


def hash_identity(identity: str) -> str:
    """Return the keyed hash of the name `identity`, after normalising and case-folding it."""
    return hash_with_secret(compute_content_key(normalize_identity(identity).casefold()))


def hash_data_path(data: DataConfig) -> str:
    """Return the keyed hash of `data.path`."""
    return hash_with_secret(compute_content_key(data.path))


def read_history_file(file: Path) -> list[TrainingSet]:
    """Read the trained_on.json at `file`, upgrading its entries in memory. Raise `UserError` if it is corrupt."""
    try:
        entries = json.loads(file.read_bytes())
        return [TrainingSet.validate_stored(upgrade_training_set(entry, _get_key_id()), file) for entry in entries]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UserError(f"{file} is damaged. Delete it, so that the model's training data is read instead.") from None


def write_history_file(file: Path, history: list[TrainingSet]) -> None:
    """Write `history` to `file` as JSON."""
    write_bytes(file, _HISTORY_ADAPTER.dump_json(history))


def _get_key_id() -> str:
    return hash_with_secret("key id")
