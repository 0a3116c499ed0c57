"""Track files are read by their header, or by the values of their untitled columns."""

import errno
from pathlib import Path

import numpy as np
import pyarrow.csv
import pytest
from PIL import Image

from reidsearch import api
from reidsearch.config.schema import DataConfig
from reidsearch.data.mot.boxes import read_track_file
from reidsearch.data.readers import read_data_source
from reidsearch.errors import UserError
from tests.data.mot_sequences import count_crops, write_sequence
from tests.helpers import run_cli

FRAME_SIZE = (128, 80)
TRACKS = {1: (8, 8, 24, 48), 2: (90, 20, 30, 50)}
EXPECTED_CORNERS = [[8, 8, 32, 56], [90, 20, 120, 70]] * 3


def write_tracks(file, header, line_format, **values_by_track):
    """`line_format` has fields for the frame `f`, the track `t`, its box, and the keys of `values_by_track`."""
    lines = [header] if header else []
    for frame in (1, 2, 3):
        for index, (track, (x, y, w, h)) in enumerate(TRACKS.items()):
            fields = {"x": x, "y": y, "w": w, "h": h, "r": x + w, "b": y + h, "cx": x + w / 2, "cy": y + h / 2}
            fields |= {"nx": fields["cx"] / 128, "ny": fields["cy"] / 80, "nw": w / 128, "nh": h / 80}
            fields |= {name: values[index] for name, values in values_by_track.items()}
            lines.append(line_format.format(f=frame, t=track, **fields))
    file.write_text("\n".join(lines))
    return file


def read_with_trailing_columns(directory, *tails):
    file = write_tracks(directory / "gt.txt", "", "{f},{t},{x},{y},{w},{h},{tail}", tail=tails)
    return read_track_file(file, FRAME_SIZE)


@pytest.mark.parametrize(
    ("header", "line_format"),
    [
        ("frame, track_id, x_min, y_min, x_max, y_max", "{f},{t},{x},{y},{r},{b}"),
        ("frame,id,x_center,y_center,width,height", "{f},{t},{cx},{cy},{w},{h}"),
        ("frame,id,cx,cy,w,h", "{f},{t},{nx},{ny},{nw},{nh}"),
        ("frame,track,class,x1,y1,x2,y2,conf", "{f},{t},0,{x},{y},{r},{b},0.9"),
        ("frame,track,x0,y0,x1,y1", "{f},{t},{x},{y},{r},{b}"),
        ("x_min,y_min,x_max,y_max,class_id,tracker_id,class_name,frame_index", "{x},{y},{r},{b},0,{t},person,{f}"),
        ("label;Track ID;Frame;bb_left;bb_top;bb_width;bb_height", "car;{t}.0;{f};{x},0;{y},0;{w};{h}"),
        ("# frame id left top width height", "{f}  {t} {x} {y} {w} {h}"),
        ("frame,id,xyxy", '{f},{t},"[{x}, {y}, {r}, {b}]"'),
        ("frame,id,bbox", '{f},{t},"({x}, {y}, {r}, {b})"'),
        ("0,1,2,3,4,5", "{f},{t},{x},{y},{w},{h}"),
        ("Tracks of the door camera", "{f},{t},{x},{y},{w},{h}"),
        ("", "{f}.0e+00 {t} {x} {y} {w} {h}"),
    ],
)
def test_track_file_gives_same_boxes_in_every_format(tmp_path, header, line_format):
    boxes = read_track_file(write_tracks(tmp_path / "gt.txt", header, line_format), FRAME_SIZE).boxes
    assert np.allclose(boxes.corners, EXPECTED_CORNERS)
    assert not boxes.ignored.any()
    assert boxes.frame.tolist() == [0, 0, 1, 1, 2, 2]
    assert boxes.track.tolist() == ["1", "2"] * 3


@pytest.mark.parametrize(
    ("header", "line_format", "message"),
    [
        ("a,b,c,d,e,f", "{f},{t},{x},{y},{r},{b}", "no column frame or track_id or box"),
        ("frame,id,xmin,ymin,xmax,lower", "{f},{t},{x},{y},{r},{b}", "none for its bottom"),
        ("frame,id,x1,y1,x2,y2", "{f},{t},{x},{y},{w},{h}", "negative sizes"),
        ("frame,id,x,y,w,h", '{f},{t},"1,{x:03}",{y},{w},{h}\n9,9,1,1,1,1', "thousands separators"),
        ("", "{f};{t};1.{x:03};{y};{w};{h}\n9;9;1;1;1;1", "thousands separators"),
        ("", "{f},{t},{x},{y},{r},{b}", "fit the frame as right and bottom"),
        ("", "{f},{t},{x},{y},{w},{h},{kind}", "could be a class or a flag"),
    ],
)
def test_ambiguous_track_file_is_rejected_with_cause(tmp_path, header, line_format, message):
    with pytest.raises(UserError, match=message):
        read_track_file(write_tracks(tmp_path / "gt.txt", header, line_format, kind=(0, 1)), FRAME_SIZE)


@pytest.mark.parametrize("tails", [("0.9,0,0", "0.8,0,1"), ("1,0,0", "1,0,1"), ("1,1,1", "1,1,1")])
def test_detection_index_or_constant_is_not_visibility(tmp_path, tails):
    boxes, notes = read_with_trailing_columns(tmp_path, *tails)
    assert np.isnan(boxes.visibility).all()
    assert "8: class; 9: not used" in notes[1]


@pytest.mark.parametrize(
    ("tails", "expected_classes"),
    [(("0", "0"), ["0", "0"]), (("0", "2"), ["0", "2"]), (("0,0.9", "1,0.7"), ["0", "1"])],
)
def test_class_zero_in_column_seven_is_not_ignored(tmp_path, tails, expected_classes):
    boxes = read_with_trailing_columns(tmp_path, *tails).boxes
    assert not boxes.ignored.any()
    assert boxes.class_name[:2].tolist() == expected_classes


def test_one_missing_visibility_keeps_the_others(tmp_path):
    visibility = read_with_trailing_columns(tmp_path, "1,1,0.25", "1,1,").boxes.visibility
    assert visibility[0] == 0.25
    assert np.isnan(visibility[1])


def test_world_coordinates_are_not_class_or_visibility(tmp_path):
    boxes = read_with_trailing_columns(tmp_path, "1,4,0.5,0", "0,7,0.25,0").boxes
    assert boxes.ignored[:2].tolist() == [False, True]
    assert set(boxes.class_name) == {""}
    assert np.isnan(boxes.visibility).all()


def write_two_class_sequence(directory, line_format="{f},{t},{kind},{x},{y},{w},{h}"):
    write_tracks(write_sequence(directory) / "gt/gt.txt", "frame,id,class,x,y,w,h", line_format, kind=("person", "car"))
    return directory


def test_crop_command_counts_classes_and_keeps_requested_one(tmp_path):
    output = run_cli(
        "data", "crop", write_two_class_sequence(tmp_path / "a"), "--out", tmp_path / "out", "--class", "Car"
    )
    assert "Class person: 1 tracks, 3 boxes" in output.stdout
    assert "id as track_id" in output.stdout
    assert count_crops(tmp_path / "out") == {"a_2": 3}


def test_unknown_class_is_rejected_with_available_classes(tmp_path):
    with pytest.raises(UserError, match="the classes are car, person"):
        api.crop_data(write_two_class_sequence(tmp_path / "a"), out=tmp_path / "out", class_name="bus")


def test_tracks_numbered_per_class_stay_separate(tmp_path):
    api.crop_data(write_two_class_sequence(tmp_path / "a", "{f},1,{kind},{x},{y},{w},{h}"), out=tmp_path / "out")
    assert count_crops(tmp_path / "out") == {"a_person_1": 3, "a_car_1": 3}


def test_track_name_cannot_leave_output_directory(tmp_path):
    directory = write_two_class_sequence(tmp_path / "a", "{f},/../../{t},{kind},{x},{y},{w},{h}")
    api.crop_data(directory, out=tmp_path / "out")
    paths = read_data_source(DataConfig(path=str(tmp_path / "out"))).table["path"].to_pylist()
    assert {Path(path).parents[1] for path in paths} == {tmp_path / "out"}


@pytest.mark.parametrize(("video", "frame_rate"), [(False, 10), (True, 5)])
def test_crop_manifest_has_tracks_and_sequence_times(tmp_path, video, frame_rate):
    (write_sequence(tmp_path / "a", video=video) / "seqinfo.ini").write_text("[Sequence]\nframeRate=10\n")
    api.crop_data(tmp_path / "a", out=tmp_path / "out")
    rows = [row for row in pyarrow.csv.read_csv(tmp_path / "out/manifest.csv").to_pylist() if row["track"] == "a_1"]
    assert [row["time"] for row in rows] == pytest.approx([frame / frame_rate for frame in range(6)])


def test_full_disk_error_names_output_directory_and_leaves_nothing(tmp_path, monkeypatch):
    def raise_disk_full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    directory = write_sequence(tmp_path / "a")
    monkeypatch.setattr(Image.Image, "save", raise_disk_full)
    with pytest.raises(OSError, match=f"No space left for {tmp_path / 'out'}"):
        api.crop_data(directory, out=tmp_path / "out")
    assert list(tmp_path.iterdir()) == [directory]
