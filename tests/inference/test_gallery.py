"""Enrolling a gallery, and matching images against it."""

import json
import shutil

import pytest
from PIL import Image

from reidsearch import api
from reidsearch.cli import app
from reidsearch.errors import UserError
from reidsearch.inference.model import Model
from tests.helpers import train_tiny_model, write_smooth_image

NAMES = ("Zoë", "o'neil <b>", "007")


@pytest.fixture
def gallery(tmp_path):
    for index in range(6):
        write_smooth_image(tmp_path / "gallery" / NAMES[index % 3] / f"{index}.png", index)
    return tmp_path / "gallery"


@pytest.fixture
def embedded_counts(monkeypatch):
    """The number of images in each call of `Model.compute_outputs`."""
    counts, compute_outputs = [], Model.compute_outputs

    def count_images(model, paths):
        counts.append(len(paths))
        return compute_outputs(model, paths)

    monkeypatch.setattr(Model, "compute_outputs", count_images)
    return counts


def list_candidate_names(match):
    return [candidate["identity"] for candidate in match["candidates"]]


def test_match_command_names_only_the_enrolled_identity(model, gallery, tmp_path, capsys):
    write_smooth_image(tmp_path / "queries/a.png", 1, noise=2)
    write_smooth_image(tmp_path / "queries/nested/b.png", 99)
    options = ["--json", "--top", 2, "--threshold", 0.99, "--picture", tmp_path / "matches.png"]
    app(map(str, ["match", model, gallery, tmp_path / "queries", *options]))
    known, unknown = json.loads(capsys.readouterr().out)
    assert (known["identity"], unknown["identity"]) == (NAMES[1], None)
    assert known["image"].endswith("a.png")
    assert known["similarity"] == known["candidates"][0]["similarity"]
    assert len(unknown["candidates"]) == 2
    assert len(Image.open(tmp_path / "matches.png").getcolors(2**20)) > 1000


def test_match_command_prints_a_table_and_an_unverified_rate(model, gallery, capsys):
    app(map(str, ["match", model, gallery, gallery / NAMES[0] / "0.png"]))
    output = capsys.readouterr()
    assert output.out.splitlines()[1].split()[1:3] == ["Zoë", "1.000"]
    assert "not verified" in output.err


def test_unchanged_gallery_is_embedded_once(model, gallery, embedded_counts):
    api.enrol(model, gallery)
    api.enrol(model, gallery)
    assert embedded_counts == [6]


def test_updated_gallery_embeds_only_new_images(model, gallery, embedded_counts):
    api.enrol(model, gallery)
    write_smooth_image(gallery / "new/1.png", 50)
    (gallery / NAMES[0]).rename(gallery / "renamed")
    assert set(api.enrol(model, gallery).names) == {"new", "renamed", *NAMES[1:]}
    assert embedded_counts == [6, 1]


def test_overwritten_gallery_image_is_embedded_again(model, gallery, embedded_counts):
    api.enrol(model, gallery)
    image = write_smooth_image(gallery / "007/2.png", 51)
    assert api.match(model, gallery, image)[0]["similarity"] == pytest.approx(1, abs=1e-5)
    assert embedded_counts == [6, 1, 1]  # the last is the query


def test_corrupt_gallery_cache_is_rebuilt(model, gallery, embedded_counts, cache):
    api.enrol(model, gallery)
    for file in cache.glob("galleries/*.pt"):
        file.write_bytes(file.read_bytes()[:100])
    api.enrol(model, gallery)
    assert embedded_counts == [6, 6]


def test_directory_manifest_and_embeddings_give_the_same_match(model, gallery, tmp_path):
    rows = [f'"{file}";"{file.parent.name}"' for file in gallery.rglob("*.png")]
    (manifest := tmp_path / "gallery.csv").write_text("\r\n".join(["Image;Person ID", *rows]), encoding="utf-8-sig")
    api.embed(model, gallery, embeddings_file := tmp_path / "gallery.parquet")
    image = write_smooth_image(tmp_path / "query.png", 2, noise=30)
    expected, *matches = (api.match(model, source, image)[0] for source in (gallery, manifest, embeddings_file))
    for match in matches:
        assert match["identity"] == expected["identity"]
        assert match["threshold"] == pytest.approx(expected["threshold"], abs=1e-4)
        assert list_candidate_names(match) == list_candidate_names(expected)


def test_embeddings_of_another_model_are_rejected(model, gallery, tmp_path, people):
    api.embed(model, gallery, tmp_path / "gallery.parquet")
    train_tiny_model(people, tmp_path / "other", train__seed=1)
    with pytest.raises(UserError, match="another model's"):
        api.match(tmp_path / "other", tmp_path / "gallery.parquet", gallery / "007/2.png")


@pytest.mark.parametrize(
    ("files", "names"), [(["ann/1.png", "ann/2.png"], ["ann"]), (["ann.png", "bo.png"], ["ann", "bo"])]
)
def test_gallery_of_two_images_matches(model, tmp_path, files, names):
    images = [write_smooth_image(tmp_path / "gallery" / file, seed) for seed, file in enumerate(files)]
    assert api.enrol(model, tmp_path / "gallery").names == names
    assert api.match(model, tmp_path / "gallery", images[:1])[0]["identity"] == "ann"


@pytest.mark.parametrize(
    ("gallery_name", "query_name", "message"),
    [
        ("empty", "gallery/007/2.png", "no images"),
        ("gallery", "empty", "no images"),
        ("gallery", "missing", "does not exist"),
    ],
)
def test_empty_or_missing_input_is_reported(model, gallery, tmp_path, gallery_name, query_name, message):
    (tmp_path / "empty").mkdir()
    with pytest.raises(UserError, match=message):
        api.match(model, tmp_path / gallery_name, tmp_path / query_name)


def test_list_of_queries_may_be_relative_to_the_home_directory(model, gallery, monkeypatch):
    monkeypatch.setenv("HOME", str(gallery))
    assert api.match(model, gallery, ["~/007/2.png"])[0]["identity"] == "007"


def test_unreadable_gallery_image_is_reported(model, gallery):
    (gallery / "007/bad.jpg").write_text("no")
    with pytest.raises(UserError, match=r"bad\.jpg: not a readable image"):
        api.match(model, gallery, gallery / "007/2.png")


def test_pose_aware_model_matches_an_enrolled_image(people, gallery, tmp_path):
    train_tiny_model(people, tmp_path / "pose", "pose-cpu")
    shutil.copy(gallery / "007/2.png", tmp_path)
    assert api.match(tmp_path / "pose", gallery, tmp_path / "2.png")[0]["identity"] == "007"


def test_match_reports_interval_and_support_of_false_accept_rate(model, gallery):
    [match] = api.match(model, gallery, gallery / "007/2.png")
    low, high = match["false_accept_rate_interval"]
    assert low < match["false_accept_rate"] == 0.05 < high
    assert match["false_accept_rate_supported"] is False


def test_explicit_threshold_reports_no_false_accept_rate(model, gallery):
    [match] = api.match(model, gallery, gallery / "007/2.png", threshold=0.5)
    assert match["false_accept_rate"] is None
    assert match["false_accept_rate_interval"] is None
