"""The fast paths for large data sets: the index cache, worker processes and chunked serialisation."""

import json
import os
import time

import pyarrow as pa
import pytest

from reidsearch import api
from reidsearch.config.schema import DataConfig
from reidsearch.data import image_cache, images, index_cache, validation
from reidsearch.data.dataset import serialize_column
from tests.helpers import write_noise_image


@pytest.fixture(params=["data", "list.csv"])
def cached_index(request, tmp_path, monkeypatch):
    """The config of a directory or a manifest, its image files, and the data set that is now in the index cache."""
    monkeypatch.setattr(index_cache, "_MIN_CACHED_IMAGES", 0)
    files = [write_noise_image(tmp_path / "data" / str(index // 3) / f"{index}.bmp") for index in range(30)]
    (tmp_path / "list.csv").write_text("\n".join(["path,identity", *(f"{file},{file.parent.name}" for file in files)]))
    data = DataConfig(path=str(tmp_path / request.param))
    return data, files, validation.inspect_dataset(data)


def test_unchanged_dataset_is_read_from_the_index_cache(cached_index, monkeypatch):
    data, _, dataset = cached_index
    monkeypatch.setattr(validation, "_build_dataset", None)
    assert validation.inspect_dataset(data) == dataset


def test_index_cache_detects_new_content_with_the_same_size_and_mtime(cached_index):
    data, files, dataset = cached_index
    original_stat = files[0].stat()
    time.sleep(0.01)
    os.utime(write_noise_image(files[0]), ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert validation.inspect_dataset(data).table["digest"] != dataset.table["digest"]


def test_index_cache_detects_a_corrupted_image(cached_index):
    data, files, _ = cached_index
    files[1].write_text("damaged")
    assert "not a readable image" in validation.inspect_dataset(data).problems[0]


@pytest.fixture
def image_table(tmp_path):
    """The paths of nine images, and their digests as threads compute them."""
    paths = pa.chunked_array([[str(write_noise_image(tmp_path / f"{index}.png")) for index in range(9)]])
    return pa.table({"path": paths, "digest": image_cache.compute_digests(paths)})


def use_worker_processes(monkeypatch):
    monkeypatch.setattr(images, "_MIN_PATHS_FOR_PROCESSES", 0)
    monkeypatch.setattr(images, "_CHUNK_SIZE", 1)


def test_worker_processes_compute_the_same_digests_as_threads(image_table, monkeypatch):
    use_worker_processes(monkeypatch)
    assert image_cache.compute_digests(image_table["path"]).to_pylist() == image_table["digest"].to_pylist()


def test_worker_process_error_names_the_unreadable_file(image_table, tmp_path, monkeypatch):
    use_worker_processes(monkeypatch)
    (tmp_path / "4.png").write_text("damaged")
    with pytest.raises(api.UserError, match=r"4\.png: not a readable image"):
        image_cache.decode_to_cache(image_table, (8, 8))


def test_chunked_column_serialisation_equals_json_dumps():
    """Stored fingerprints are hashes of these bytes."""
    values = ['é"', None, *map(str, range(70_000))]
    assert serialize_column(pa.chunked_array([values])) == json.dumps(values).encode()
