"""`data crop` filters the boxes of MOT sequences and writes a data set."""

import numpy as np
import pytest
from PIL import Image

from reidsearch import api
from reidsearch.errors import UserError
from tests.data.mot_sequences import count_crops, generate_frames, write_sequence
from tests.helpers import run_cli


@pytest.mark.parametrize("video", [False, True])
def test_crop_drops_tiny_occluded_and_duplicate_boxes(tmp_path, video):
    result = api.crop_data(write_sequence(tmp_path / "door", video=video), out=tmp_path / "out")
    assert count_crops(tmp_path / "out") == {"door_1": 6, "door_2": 1, "door_5": 6}
    assert result["dropped"] == {"tiny": 6, "hidden": 6, "near-identical": 5}
    crop = Image.open(tmp_path / "out/door_1/000003.jpg")
    expected = list(generate_frames(0))[2].crop((8, 8, 32, 56))
    assert np.abs(np.asarray(crop, int) - expected).mean() < 10


def test_crop_uses_ground_truth_flags_and_visibility(tmp_path):
    directory = write_sequence(
        tmp_path / "a", format_trailing_columns=lambda track: f"{int(track != 2)},1,{0.2 if track == 5 else 1}"
    )
    api.crop_data(directory, out=tmp_path / "out")
    assert count_crops(tmp_path / "out").keys() == {"a_1", "a_4"}


def test_crop_keeps_equal_track_ids_of_different_sequences_separate(tmp_path):
    directories = [write_sequence(tmp_path / f"day{seed}" / "door", seed) for seed in range(3)]
    for directory in directories:
        (directory / "seqinfo.ini").write_text("[Sequence]\nframeRate=1\n")
    assert "9 identities" in run_cli("data", "crop", *directories, "--out", tmp_path / "out").stdout
    assert not api.check_data(tmp_path / "out")["problems"]


def test_crop_rejects_non_empty_output_directory(tmp_path):
    api.crop_data(write_sequence(tmp_path / "a"), out=tmp_path / "out")
    with pytest.raises(UserError, match="not empty"):
        api.crop_data(tmp_path / "a", out=tmp_path / "out")


def test_crop_rejects_duplicate_sequences(tmp_path):
    with pytest.raises(UserError, match="are one sequence"):
        api.crop_data(write_sequence(tmp_path / "a"), write_sequence(tmp_path / "copy"), out=tmp_path / "out")


def test_spreadsheet_track_file_gives_same_crops(tmp_path):
    directory = write_sequence(tmp_path / "a", video=True)
    rows = (directory / "gt/gt.txt").read_text().replace(",", ";").replace(".", ",").splitlines()
    (directory / "clip.csv").write_text("\r\n".join(["Frame;ID;x;y;w;h", *rows[::-1], ";;;"]), encoding="utf-8-sig")
    api.crop_data(directory / "clip.mp4", out=tmp_path / "out")
    assert count_crops(tmp_path / "out") == {"clip_1": 6, "clip_2": 1, "clip_5": 6}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,-1,8,8,24,48,1", "Run a tracker"),
        ("1,1,8,8,24,48\n2,1,8,x", "line 2"),
        ("1,1,8,8,24,48\n9,1,8,8,24,48", "frame 9"),
        ("1,1,8,8,4,4", "1 tiny"),
    ],
)
def test_invalid_track_file_raises_and_leaves_no_output(tmp_path, text, message):
    (write_sequence(tmp_path / "a") / "gt/gt.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        api.crop_data(tmp_path / "a", out=tmp_path / "out")
    assert [entry.name for entry in tmp_path.iterdir()] == ["a"]
