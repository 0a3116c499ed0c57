import shutil

import numpy as np
import pytest

from tests.helpers import LR, write_space
from tests.search.studies import PLUGINS
from tests.simulation import simulate_search


@pytest.fixture
def private_study(tmp_path):
    """A simulated search in which every private name, directory and host contains "zqx"."""
    home = tmp_path / "zqx o'user, a=b"
    home.mkdir()
    (home / "photos").mkdir()
    shutil.copy(PLUGINS["faulty"].rpartition(":")[0], home / "loss.py")
    overrides = {"loss.terms": "normsoftmax+own", "data.path": "photos"}
    space_file = write_space(home, LR, overrides, plugins={"own": "loss.py:Faulty"})
    store = simulate_search(space_file, home / "study", lambda params: 1000 * params["train.lr"], 2)
    cause = f"KeyError: 'zqx-anna' in {home}/photos/zqx-anna/1.jpg"
    store.add_trial(
        params=store.trials[0].params, config=store.trials[0].config, state="failed", cause=cause, finished=1
    )
    metadata = store.directory.load_metadata()
    metadata.data[0].path, metadata.services["database"] = str(home / "photos"), "postgresql://***@zqx-host/studies"
    store.save_metadata(metadata)
    preview = {"vectors": np.eye(3), "identity": np.arange(3), "modality": np.zeros(3, int)}
    np.savez(
        store.directory.get_trial_path("trials", 0, ".npz"), **preview, new_array=np.frombuffer(b"zqx-anna", np.uint8)
    )
    for name in ("split.csv", "notes.txt", "best.yaml"):
        (store.directory.path / name).write_text("zqx-anna")
    return store.directory


@pytest.fixture
def find_leaks(tmp_path):
    """A function that lists the files in a directory whose bytes contain a private marker or the test's path."""

    def list_leaking_files(directory):
        files = [file for file in directory.rglob("*") if file.is_file()]
        assert files
        return [file.name for file in files if b"zqx" in file.read_bytes() or bytes(tmp_path) in file.read_bytes()]

    return list_leaking_files
