import errno
import os
import shutil

import pytest

from reidsearch.cache import entries
from reidsearch.data.image_cache import open_pixels
from reidsearch.errors import UserError
from reidsearch.training.workload import WorkloadFactory
from reidsearch.utils import files
from tests.helpers import make_tiny_config, write_noise_image


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REIDSEARCH_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize("damage", [os.unlink, lambda file: os.truncate(file, 3)])
def test_prepare_workload_rebuilds_damaged_entries(people, tmp_path, damage):
    (tmp_path / "weights.pth").write_bytes(b"weights")
    config, workloads = make_tiny_config(people, model__weights=str(tmp_path / "weights.pth")), WorkloadFactory()
    workload = workloads.prepare_workload(config, "test")
    contents = {file: file.read_bytes() for file in (files.get_cache_directory() / entry for entry in workload.entries)}
    for file in contents:
        damage(file)
    for read_entry in (lambda: open_pixels(workload.splits.train.entry), lambda: workload.weights_file):
        with pytest.raises(OSError, match="missing or truncated"):
            read_entry()
    assert workloads.prepare_workload(config, "test").splits is workload.splits
    assert len(contents) == 3
    assert {file: file.read_bytes() for file in contents} == contents


def test_changed_images_are_not_rebuilt_under_old_entry_name(tmp_path):
    images = [write_noise_image(tmp_path / "data" / str(n // 2) / f"{n}.png") for n in range(12)]
    config, workloads = make_tiny_config(tmp_path / "data"), WorkloadFactory()
    workloads.prepare_workload(config, "test")
    shutil.rmtree(files.get_cache_directory())
    write_noise_image(images[0])
    with pytest.raises(UserError, match="has changed"):
        workloads.prepare_workload(config, "test")


def test_directory_entry_with_truncated_file_is_rebuilt():
    def build_entry(directory):
        (directory / "inner").mkdir(parents=True)
        (directory / "inner" / "file").write_text("complete")

    os.truncate(entries.get_or_build_entry("directory", build_entry) / "inner" / "file", 1)
    assert (entries.get_or_build_entry("directory", build_entry) / "inner" / "file").read_text() == "complete"


def test_entry_larger_than_free_space_is_rejected_before_building():
    with pytest.raises(OSError, match=r"huge: it needs 1,000,000\.0 GB.*REIDSEARCH_CACHE") as caught:
        entries.get_or_build_entry("huge", pytest.fail, 10**15)
    assert caught.value.errno == errno.ENOSPC


def test_atomic_write_on_full_disk_names_file_and_keeps_old_content(tmp_path):
    files.write_text(file := tmp_path / "scores.json", "old")
    with (
        pytest.raises(OSError, match=r"scores\.json: it needs more than 2\.0 kB") as caught,
        files.write_atomically(file) as partial_path,
    ):
        partial_path.write_bytes(bytes(2000))
        raise OSError(errno.ENOSPC, "No space left on device")
    assert caught.value.errno == errno.ENOSPC
    assert file.read_text() == "old"
    assert list(tmp_path.iterdir()) == [file]
