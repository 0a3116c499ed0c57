"""Finding bursts, and the splits and queries that follow from them."""

import numpy as np
import pytest

from reidsearch.config.schema import DataConfig
from reidsearch.data import bursts
from reidsearch.data.prepared_splits import plan_splits
from reidsearch.data.validation import inspect_dataset, load_dataset
from tests.data.burst_images import draw_photo, save_frame, write_photos


def load_splits(path, split="test", **settings):
    data = DataConfig(path=str(path), **settings)
    return plan_splits(load_dataset(data), data, split)


def count_bursts(path):
    return len(inspect_dataset(DataConfig(path=str(path))).table["burst"].unique())


def write_manifest(directory, header, rows):
    (directory / "manifest.csv").write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return directory


def write_tracks(directory, track_count, frame_count, frame_seconds):
    """Write ten identities whose frames are dissimilar, so that only `track` and `time` can connect them."""
    rows = []
    for identity, track, frame in np.ndindex(10, track_count, frame_count):
        path = save_frame(directory / f"{identity}-{track}-{frame}.png", draw_photo(identity, 100 * track + frame))
        rows.append((path, identity, track, 1000 * track + frame * frame_seconds))
    return write_manifest(directory, "path,identity,track,time", rows)


@pytest.mark.parametrize("split", ["validation", "test"])
def test_every_image_with_a_match_is_a_query(tmp_path, split):
    splits = load_splits(write_photos(tmp_path, 10, 5), split)
    assert splits.draws[0].query.tolist() == splits.draws[0].gallery.tolist() == list(range(10))


def test_queries_of_a_large_split_are_sampled(tmp_path, monkeypatch):
    monkeypatch.setattr("reidsearch.data.observations.MAX_QUERIES", 7)
    assert list(map(len, load_splits(write_photos(tmp_path, 10, 5)).draws[0])) == [7, 10]


def test_identity_with_one_burst_is_not_held_out(tmp_path):
    write_photos(tmp_path, 20, 1, 3)
    write_photos(tmp_path, 6, 3, 3)
    assert set(load_splits(tmp_path).names["identity"].to_pylist()) < {f"id{identity:02}" for identity in range(6)}


def test_each_of_several_tracks_is_one_observation(tmp_path):
    splits = load_splits(write_tracks(tmp_path, track_count=3, frame_count=4, frame_seconds=10))
    assert splits.comparison == {"merged_images": 18, "within_sequence": False}


@pytest.mark.parametrize("individuals", ["unseen", "known"])
def test_single_track_matches_only_frames_far_apart(tmp_path, individuals):
    splits = load_splits(
        write_tracks(tmp_path, track_count=1, frame_count=13, frame_seconds=1), individuals=individuals
    )
    seconds = np.array([int(name.rpartition("-")[2][:-4]) for name in splits.names["file"].to_pylist()])
    query, gallery = splits.draws[0]
    scored = splits.scored
    others = gallery if individuals == "unseen" else np.arange(len(scored))  # a known individual's training frames too
    is_match = scored.identity[query, None] == scored.identity[others]
    is_match &= scored.content[query, None] != scored.content[others]
    assert np.abs(seconds[query, None] - seconds[others])[is_match].min() > 3
    assert splits.comparison["within_sequence"]


def test_single_short_tracks_are_refused_with_the_cause(tmp_path):
    [problem] = inspect_dataset(DataConfig(path=str(write_tracks(tmp_path, 1, 4, frame_seconds=0.04)))).problems
    assert "in another of its bursts" in problem


def test_chain_of_similar_frames_does_not_merge_into_one_burst_per_identity(tmp_path):
    for identity, step in np.ndindex(6, 24):
        first, second = (draw_photo(identity, step // 6 + offset) for offset in (0, 1))
        save_frame(tmp_path / f"id{identity}/{step:02}.png", first + (second - first.astype(float)) * (step % 6) / 6)
    assert 6 * 3 <= count_bursts(tmp_path) <= 6 * 8


def test_shared_background_does_not_link_images(tmp_path):
    for identity, photo in np.ndindex(8, 4):
        save_frame(tmp_path / f"id{identity}/{photo}.png", 0.8 * draw_photo(99, 0) + 0.2 * draw_photo(identity, photo))
    assert count_bursts(tmp_path) == 32


def test_burst_is_found_across_comparison_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(bursts, "_WINDOW_SIZE", 4)
    assert count_bursts(write_photos(tmp_path, 4, 6, 3)) == 24


def test_frame_copied_to_another_camera_is_not_a_cross_camera_match(tmp_path):
    rows = []
    for identity, photo, camera in np.ndindex(6, 2, 2):
        path = save_frame(tmp_path / f"{identity}-{photo}-{camera}.png", draw_photo(identity, photo), 4 * camera)
        rows.append((path, identity, camera, "train" if identity < 4 else ("query", "gallery")[camera]))
    splits = load_splits(write_manifest(tmp_path, "path,identity,camera,split", rows))
    assert splits.protocol == "cross-camera"
    assert len(set(splits.scored.content)) == 4


def test_explicit_cross_camera_split_keeps_every_row(tmp_path):
    rows = []
    for identity, camera, frame in np.ndindex(6, 2, 3):
        path = save_frame(tmp_path / f"{identity}-{camera}-{frame}.png", draw_photo(identity, camera), frame)
        rows.append((path, identity, camera, "train" if identity < 4 else ("query", "gallery")[camera]))
    assert list(map(len, load_splits(write_manifest(tmp_path, "path,identity,camera,split", rows)).draws[0])) == [6, 6]


@pytest.mark.parametrize("seed", range(4))
def test_longest_burst_of_a_known_individual_stays_in_train(tmp_path, seed):
    write_photos(tmp_path, 3, 4)
    for frame in range(20):
        save_frame(tmp_path / f"long/0x{frame}.png", draw_photo(9, 0), frame)
    save_frame(tmp_path / "long/other.png", draw_photo(9, 1))
    dataset = load_dataset(DataConfig(path=str(tmp_path), individuals="known", seed=seed))
    assert dataset.select_rows("train")["identity"].to_pylist().count("long") == 20
    assert dataset.select_rows("query")["identity"].to_pylist().count("long") == 1
