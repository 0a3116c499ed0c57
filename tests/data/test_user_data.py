"""Users' manifests and image directories, from reading to training."""

import csv
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from PIL import Image

from reidsearch import api
from reidsearch.config.schema import DataConfig
from reidsearch.data import images
from reidsearch.data.file_scanner import find_images
from reidsearch.data.image_cache import open_pixels
from reidsearch.data.prepared_splits import prepare_splits
from reidsearch.data.validation import load_dataset
from reidsearch.errors import UserError
from reidsearch.training.workload import WorkloadFactory
from tests.helpers import make_tiny_config, run_to_completion, write_noise_image

IDENTITIES = ["7", "007", "122", "alice", "张伟"]


def write_identity_directories(root, identities, image_count=4):
    return [
        (str(write_noise_image(root / identity / f"{shot}.png").relative_to(root)), identity)
        for identity in identities
        for shot in range(image_count)
    ]


def write_manifest(root, rows, header=("path", "identity", "camera", "split")):
    with (root / "list.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header[: len(rows[0])], *rows])
    return root / "list.csv"


def make_split_rows(root):
    roles = {"c": ["query", "gallery"] * 2, "d": ["query", "gallery"] * 2}
    rows = write_identity_directories(root, "abcd")
    return [
        [path, identity, str(index % 2), roles.get(identity, ["train"] * 4)[index % 4]]
        for index, (path, identity) in enumerate(rows)
    ]


def load_rows(path):
    return load_dataset(DataConfig(path=str(path))).table.drop_columns("origin").to_pylist()


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",alice", ",alice\xa0", 1),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace("path,identity", " Path , IDENTITY "),
        lambda text: text.replace("\n", "\n\n,\n \n", 3) + ",\n\n",
        lambda text: text.replace("/", "\\"),
        lambda text: "sep=;\n" + text.replace(",", ";"),
        lambda text: "Our people, March\n\n" + text,
        lambda text: text.replace("path,identity", "Image Path,person_id"),
        lambda text: text.replace(",122\n", ",122.0\n", 2),
        lambda text: text.replace("\n", ",,\n"),
        lambda text: "\n".join([text.splitlines()[0], *text.splitlines()[:0:-1]]),
    ],
)
def test_spreadsheet_manifest_gives_same_rows_as_clean_one(tmp_path, transform):
    clean_file = write_manifest(tmp_path, write_identity_directories(tmp_path, IDENTITIES))
    (tmp_path / "saved.csv").write_bytes(transform(clean_file.read_text(encoding="utf-8")).encode())
    assert load_rows(tmp_path / "saved.csv") == load_rows(clean_file)
    assert {row["identity"] for row in load_rows(clean_file)} == set(IDENTITIES)


def test_directories_and_parquet_give_same_rows_as_csv(tmp_path):
    rows = write_identity_directories(tmp_path, IDENTITIES)
    pyarrow.parquet.write_table(
        pa.table(list(zip(*rows, strict=True)), names=["path", "identity"]), tmp_path / "list.parquet"
    )
    for system_file in ("Thumbs.db", ".DS_Store", "7/._0.png", "__MACOSX/7/0.png"):
        (tmp_path / system_file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / system_file).write_text("metadata")
    assert load_rows(tmp_path) == load_rows(tmp_path / "list.parquet") == load_rows(write_manifest(tmp_path, rows))


def test_non_utf8_manifest_is_rejected(tmp_path):
    (tmp_path / "list.csv").write_bytes("path,identity\na.png,Zoë\n".encode("cp1252"))
    with pytest.raises(UserError, match="not UTF-8"):
        load_rows(tmp_path / "list.csv")


def test_saved_split_of_data_without_cameras_reproduces_training(tmp_path):
    write_identity_directories(tmp_path / "data", "abcdefghij", 5)
    result = api.check_data(tmp_path / "data", out=tmp_path / "out")
    assert result["protocol"] == "all"
    assert any("`all` protocol" in note for note in result["notes"])
    assert [result["splits"][split]["identities"] for split in ("train", "query", "gallery")] == [8, 2, 2]
    generated, saved = (
        run_to_completion(make_tiny_config(path, train__identities=None))
        for path in (tmp_path / "data", result["split_file"])
    )
    assert generated.splits.class_count == 6
    assert generated.progress.final == saved.progress.final
    assert Image.open(result["contact_sheet"]).width > 500


def test_single_camera_selects_all_protocol(tmp_path):
    assert (
        api.check_data(
            write_manifest(tmp_path, [(*row, "1") for row in write_identity_directories(tmp_path, IDENTITIES)])
        )["protocol"]
        == "all"
    )


def test_query_without_match_is_reported_and_skipped(tmp_path):
    rows = make_split_rows(tmp_path)
    rows[8][1] = "unmatched"
    assert "1 of 4 queries have no true match" in " ".join(api.check_data(write_manifest(tmp_path, rows))["notes"])
    assert (
        run_to_completion(make_tiny_config(tmp_path / "list.csv", train__identities=2), "test").progress.final.skipped
        == 1
    )


def test_data_without_any_matched_query_is_rejected(tmp_path):
    rows = make_split_rows(tmp_path)
    for row in rows:
        row[1] = "unmatched" if row[3] == "query" else row[1]
    with pytest.raises(UserError, match="no query's identity has a gallery image"):
        load_rows(write_manifest(tmp_path, rows))


def test_data_check_reports_all_problems_together(tmp_path):
    rows = make_split_rows(tmp_path)
    (tmp_path / rows[0][0]).unlink()
    (tmp_path / rows[1][0]).write_bytes((tmp_path / rows[1][0]).read_bytes()[:200])
    shutil.copy(tmp_path / rows[2][0], tmp_path / rows[9][0])
    rows[3][3], rows[4][0], rows[15][1] = "trian", "", "b"
    problems = "\n".join(api.check_data(write_manifest(tmp_path, rows))["problems"]).replace(f"{tmp_path}/", "")
    for expected in (
        "row 2: a/0.png: no such file",
        "row 3: a/1.png: not a readable image",
        "row 5: split is 'trian'",
        "row 6: path is empty",
        "identities in both train and test",
        "row 4: a/2.png and list.csv, row 11: c/1.png",
    ):
        assert expected in problems


def test_batch_identities_are_capped_at_training_identities(tmp_path, capsys):
    rows = [(*row, "1", "train") for row in write_identity_directories(tmp_path, map(str, range(17)), 2)]
    config = make_tiny_config(write_manifest(tmp_path, rows), train__identities=16, train__steps=1)
    WorkloadFactory().prepare_workload(config, "validation")
    assert run_to_completion(config).trainer.sampler.identities_per_batch == 13
    assert capsys.readouterr().err.count("has 13 identities to train on") == 1


def test_images_of_every_mode_and_orientation_are_decoded(tmp_path):
    upright = Image.new("RGB", (20, 40), (200, 200, 200))
    upright.paste((40, 40, 40), (0, 20, 20, 40))
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90, expand=True).save(tmp_path / "rotated.JPG", exif=exif, quality=95)
    upright.convert("L").save(tmp_path / "grey.png")
    upright.quantize().save(tmp_path / "palette.png")
    upright.convert("RGBA").resize((333, 500)).save(tmp_path / "alpha.png")
    upright.convert("CMYK").save(tmp_path / "cmyk.jpg", quality=95)
    Image.fromarray(np.asarray(upright.convert("L"), np.uint16) * 257).save(tmp_path / "deep.png")
    assert len(paths := find_images(tmp_path)) == 6
    for path in paths:
        pixels = images.decode_image(path, (32, 16), "bit_depth").astype(int)
        assert np.abs(pixels[:10] - 200).max() < 6, path
        assert np.abs(pixels[-10:] - 40).max() < 6, path


def test_image_over_pixel_limit_is_rejected(tmp_path):
    Image.new("1", (12000, 11000)).save(tmp_path / "huge.png")
    assert "over the limit" in images.check_image(str(tmp_path / "huge.png")).error


def test_replaced_image_invalidates_cache(tmp_path):
    file = write_manifest(tmp_path, make_split_rows(tmp_path))

    def read_first_image():
        return open_pixels(
            prepare_splits(load_dataset(DataConfig(path=str(file))), DataConfig(), (16, 8), "test").train.entry
        )[0]

    assert read_first_image().std() > 10
    Image.new("RGB", (8, 16), (9, 9, 9)).save(tmp_path / "a" / "0.png")
    assert (read_first_image() == 9).all()


def test_pose_recipe_without_poses_raises_with_remedy(tmp_path):
    write_identity_directories(tmp_path / "data", "abcdefghij")
    with pytest.raises(UserError, match=r"data\.poses=FILE"):
        run_to_completion(make_tiny_config(tmp_path / "data", "pose-cpu"))


def test_poses_from_side_file_are_used_and_missing_ones_predicted(tmp_path):
    write_identity_directories(tmp_path / "data", "abcdefghij")
    (tmp_path / "poses.csv").write_text(
        "image,pose\n" + "".join(f"{identity}/0.png,Front\n{identity}/1.png,left\n" for identity in "abcdefghij")
    )
    run = run_to_completion(make_tiny_config(tmp_path / "data", "pose-cpu", data__poses=str(tmp_path / "poses.csv")))
    labelled_poses, embedded_poses = run.splits.scored.pose, run.evaluator.embeddings.pose.numpy()
    assert set(labelled_poses) == {-1, 0, 1}
    assert (embedded_poses >= 0).all()
    assert (embedded_poses == labelled_poses)[labelled_poses >= 0].all()
