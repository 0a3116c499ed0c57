"""Checksummed checkpoint files."""

import pytest
import torch

from reidsearch.training.storage import CheckpointStorage

STATE = {"values": torch.arange(1000)}
CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[:500],
    "middle byte": lambda content: content[:3000] + b"\xff" + content[3001:],
    "last byte": lambda content: content[:-1] + b"x",
}


@pytest.fixture
def storage(tmp_path):
    storage = CheckpointStorage(str(tmp_path))
    storage.save("checkpoint", STATE)
    return storage


def test_saved_state_loads_unchanged(storage):
    torch.testing.assert_close(storage.load("checkpoint"), STATE)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_checkpoint_counts_as_missing_and_is_backed_up(storage, tmp_path, capsys, corruption):
    file = tmp_path / "checkpoint"
    file.write_bytes(corrupt_content := CORRUPTIONS[corruption](file.read_bytes()))
    assert storage.load("checkpoint") is None
    storage.save("checkpoint", {"step": 1})
    [backup] = tmp_path.glob("corrupt-checkpoint-*")
    assert backup.read_bytes() == corrupt_content
    assert backup.name in capsys.readouterr().err
