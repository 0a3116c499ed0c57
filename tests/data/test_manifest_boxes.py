"""A manifest's boxes are cropped wherever its images are read."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from PIL import Image

from reidsearch.config.schema import DataConfig
from reidsearch.data import images
from reidsearch.data.file_scanner import compute_file_stamp
from reidsearch.data.readers import read_data_source
from reidsearch.data.validation import validate_images

BOXES = {"red": (50, 100, 48, 96), "blue": (200, 40, 100, 50)}
COLORS = [(255, 0, 0), (0, 0, 255)]


@pytest.fixture
def photo(tmp_path):
    image = Image.new("RGB", (320, 200), "white")
    for color, (x, y, w, h) in BOXES.items():
        image.paste(color, (x, y, x + w, y + h))
    image.save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def read_manifest(directory, header, box_format, **options):
    lines = [f"path,identity,{header}"]
    for color, (x, y, w, h) in BOXES.items():
        fields = {"x": x, "y": y, "w": w, "h": h, "r": x + w, "b": y + h, "cx": x + w / 2, "cy": y + h / 2}
        fields |= {"nx": x / 320, "ny": y / 200, "nw": w / 320, "nh": h / 200}
        lines.append(f"photo.png,{color},{box_format.format(**fields)}")
    (directory / "list.csv").write_text("\n".join(lines))
    return read_data_source(DataConfig(path=str(directory / "list.csv"), **options))


def assert_crops_match_boxes(dataset):
    paths = dataset.table["path"].to_pylist()
    assert [images.read_image_size(path) for path in paths] == [(h, w) for *_, w, h in BOXES.values()]
    assert all((images.decode_image(path, (16, 8)) == color).all() for path, color in zip(paths, COLORS, strict=True))


@pytest.mark.parametrize(
    ("header", "box_format"),
    [
        ("bbox", '"[{x}, {y}, {w}, {h}]"'),
        ("bbox", "[{x}. {y}. {r}. {b}.]"),
        ("bbox", "{nx} {ny} {nw} {nh}"),
        ("bbox_cxcywh", '"({cx}, {cy}, {w}, {h})"'),
        ("x,y,w,h", "{x},{y},{w},{h}"),
        ("x_1,x_2,y_1,y_2", "{x},{r},{y},{b}"),
        ("width,height,xmin,ymin,xmax,ymax", "320,200,{x},{y},{r},{b}"),
        ("width,height,bbox_x,bbox_y,bbox_width,bbox_height", "320,200,{x},{y},{w},{h}"),
        ("width,height,bbox", "320,200,{x} {y} {w} {h}"),
    ],
)
def test_box_is_cropped_in_every_format(photo, header, box_format):
    assert_crops_match_boxes(read_manifest(photo.parent, header, box_format))


def test_parquet_list_column_is_cropped(photo):
    table = pa.table({"path": [photo.name] * 2, "identity": list(BOXES), "bbox": list(BOXES.values())})
    pyarrow.parquet.write_table(table, photo.parent / "list.parquet")
    assert_crops_match_boxes(read_data_source(DataConfig(path=str(photo.parent / "list.parquet"))))


def test_box_refers_to_upright_jpeg_at_any_draft_scale(photo):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(photo).resize((2560, 1600)).rotate(90, expand=True).save(photo.with_suffix(".jpg"), exif=exif)
    pixels = images.decode_image(f"{photo.with_suffix('.jpg')}#xywh=420,820,340,720", (16, 8))
    assert np.abs(pixels.astype(int) - COLORS[0]).max() < 30


def test_boxes_of_one_photo_have_distinct_digests(photo):
    dataset = validate_images(read_manifest(photo.parent, "bbox", "{x} {y} {w} {h}"), "stretch")
    assert len(dataset.table["digest"].unique().drop_null()) == 2


def test_region_stamp_changes_with_its_file(photo):
    stamp = compute_file_stamp([f"{photo}#xywh=1,2,3,4"])
    photo.write_bytes(b"")
    assert compute_file_stamp([f"{photo}#xywh=1,2,3,4"]) != stamp


@pytest.mark.parametrize(
    ("box", "message"),
    [("1 2 3", "must be four numbers"), ("5 5 0 9", "positive width"), ("900 5 20 20", "no pixel inside the 320×200")],
)
def test_invalid_box_is_reported_with_row(photo, box, message):
    dataset = read_manifest(photo.parent, "bbox", box)
    problem = (dataset.problems or validate_images(dataset, "stretch").problems)[0]
    assert "row 2" in problem
    assert message in problem


@pytest.mark.parametrize(("box", "note"), [("", "2 rows have no box"), ("700 300 320 200", "already has its box's")])
def test_empty_box_or_already_cropped_image_uses_whole_image(photo, box, note):
    dataset = read_manifest(photo.parent, "bbox", box)
    assert set(dataset.table["path"].to_pylist()) == {str(photo)}
    assert note in dataset.describe_data()


def test_split_version_1_ignores_boxes(photo):
    dataset = read_manifest(photo.parent, "bbox", "{x} {y} {w} {h}", split_version=1)
    assert set(dataset.table["path"].to_pylist()) == {str(photo)}
