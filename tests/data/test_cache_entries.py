"""Cache entries: concurrent builders, the size limit and eviction."""

import subprocess
import sys
import time

import pytest

from reidsearch import api
from reidsearch.cache import eviction
from reidsearch.cache.entries import acquire_leases, get_or_build_entry
from tests.helpers import create_trainer, make_tiny_config, run_cli, wait_until, write_noise_image

BUILDER_SCRIPT = """
import sys, time
from reidsearch.cache.entries import get_or_build_entry
def write_entry(path):
    path.write_text("first")
    time.sleep(float(sys.argv[2]))
get_or_build_entry(sys.argv[1], write_entry)
"""


@pytest.fixture
def small_cache(tmp_path, monkeypatch):
    """A cache directory with room for three entries of `use_entry`."""
    monkeypatch.setenv("REIDSEARCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("REIDSEARCH_CACHE_LIMIT", "3.5 kB")
    return tmp_path / "cache"


def use_entry(name):
    """Get or build an entry of 1 kB and release its lease, as a separate command would."""
    get_or_build_entry(f"files/{name}", lambda file: file.write_bytes(bytes(1000)), 1000)
    eviction.recent_leases.clear()
    time.sleep(0.01)


def list_entry_names(cache):
    return sorted(entry.path.name for entry in eviction.list_entries(cache))


def start_builder(cache, name, build_seconds):
    """Start a process that builds the entry `name`, and return it once it has begun to write."""
    process = subprocess.Popen([sys.executable, "-c", BUILDER_SCRIPT, name, str(build_seconds)])
    wait_until(lambda: list(cache.glob(f"partial-*-{name}")))
    return process


def test_second_builder_waits_for_the_first(cache):
    with start_builder(cache, "waited", build_seconds=1):
        assert get_or_build_entry("waited", lambda path: path.write_text("second")).read_text() == "first"


def test_second_builder_replaces_a_killed_one(cache):
    with start_builder(cache, "killed", build_seconds=60) as process:
        process.kill()
        assert get_or_build_entry("killed", lambda path: path.write_text("second")).read_text() == "second"


def test_least_recently_used_entry_is_evicted(small_cache):
    for name in "abcad":
        use_entry(name)
    assert list_entry_names(small_cache) == ["a", "c", "d"]
    assert not (small_cache / "files/b").exists()


def test_leased_entry_is_not_evicted(small_cache):
    for name in "cad":
        use_entry(name)
    leases = acquire_leases(["files/c"])
    for name in "efg":
        use_entry(name)
    assert list_entry_names(small_cache) == ["c", "f", "g"]
    assert leases


def test_clear_skips_entries_in_use_and_unrelated_files(small_cache, people):
    trainer = create_trainer(make_tiny_config(people))
    unrelated_file = write_noise_image(small_cache / "images/unrelated.png")
    use_entry("a")
    assert "in use" in run_cli("cache", "clear").stdout
    assert api.cache()["kinds"].keys() == {"images"}
    assert unrelated_file.exists()
    del trainer
    assert api.cache(clear=True)["size"] == 0
    assert not list(small_cache.rglob("*.npy"))


def test_invalid_limit_is_refused_with_an_example(monkeypatch):
    monkeypatch.setenv("REIDSEARCH_CACHE_LIMIT", "lots")
    with pytest.raises(api.UserError, match="such as 20GB"):
        api.cache()
