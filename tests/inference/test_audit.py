"""Wrong labels and duplicate identities: on generated embeddings, and through the commands."""

import json

import numpy as np
import pytest
from PIL import Image

from reidsearch import api
from reidsearch.errors import UserError
from reidsearch.evaluation.label_audit import audit_labels
from tests.helpers import run_cli, write_smooth_image
from tests.inference.synthetic import inject_label_errors, make_embeddings

IDENTITY = np.arange(40).repeat(12)


def test_clean_labels_have_no_findings():
    audit = audit_labels(make_embeddings(IDENTITY))
    assert (len(audit.errors.row), len(audit.duplicates.row), audit.checked_count) == (0, 0, 480)
    assert audit.is_reliable


def test_every_wrong_label_is_detected_with_its_true_identity():
    labels, rows = inject_label_errors(IDENTITY, 20)
    errors = audit_labels(make_embeddings(IDENTITY, labels)).errors
    assert sorted(errors.row) == sorted(rows)
    assert (labels[errors.other_row] == IDENTITY[errors.row]).all()
    assert (np.diff(errors.other_similarity - errors.genuine_similarity) <= 0).all()


def test_frames_of_a_mislabelled_burst_do_not_confirm_each_other():
    rows = np.arange(len(IDENTITY))
    embeddings = make_embeddings(IDENTITY, np.where(rows < 5, 7, IDENTITY))
    assert sorted(audit_labels(embeddings, bursts=np.where(rows < 5, 0, rows)).errors.row) == [0, 1, 2, 3, 4]


def test_identity_under_two_names_is_one_duplicate_and_no_wrong_label():
    labels = np.where(np.arange(len(IDENTITY)) < 5, 40, IDENTITY)
    audit = audit_labels(make_embeddings(IDENTITY, labels))
    assert sorted([*labels[audit.duplicates.row], *labels[audit.duplicates.other_row]]) == [0, 40]
    assert not len(audit.errors.row)


def test_sampled_audit_also_checks_wrong_labels_outside_the_sample():
    labels, rows = inject_label_errors(IDENTITY, 10)
    audit = audit_labels(make_embeddings(IDENTITY, labels), max_sample_size=120)
    assert audit.checked_count <= 240
    assert len(np.intersect1d(audit.errors.row, rows)) >= 8


def test_uninformative_embeddings_are_not_reliable():
    assert not audit_labels(make_embeddings(IDENTITY, noise=10)).is_reliable


@pytest.fixture
def mislabelled_gallery(tmp_path):
    """cow0/wrong.png shows cow1, and `twin` is cow2."""
    for name, seed in [*((f"cow{index}", index) for index in range(10)), ("twin", 2)]:
        for index in range(4):
            write_smooth_image(tmp_path / "gallery" / name / f"{index}.png", seed, noise=3)
    write_smooth_image(tmp_path / "gallery/cow0/wrong.png", 1, noise=3)
    return tmp_path / "gallery"


def test_audit_command_lists_and_draws_findings(model, mislabelled_gallery, tmp_path):
    result = json.loads(
        run_cli("data", "audit", model, mislabelled_gallery, "--json", "--out", tmp_path / "out").stdout
    )
    [suspect], [duplicate] = result["suspects"], result["duplicates"]
    assert (suspect["image"], suspect["other_identity"]) == (str(mislabelled_gallery / "cow0/wrong.png"), "cow1")
    assert sorted(duplicate["identities"]) == ["cow2", "twin"]
    assert [len(Image.open(picture).getcolors(2**20)) > 1000 for picture in result["pictures"]] == [True, True]


def test_match_names_suspect_gallery_images(model, mislabelled_gallery, capsys):
    api.match(model, mislabelled_gallery, mislabelled_gallery / "cow3/0.png")
    assert "cow0/wrong.png: labelled cow0, resembles cow1" in capsys.readouterr().err


def test_audit_covers_every_split(model, mislabelled_gallery):
    rows = [
        f"{file},{file.parent.name},{'train' if file.parent.name < 'cow5' else 'gallery'}"
        for file in mislabelled_gallery.rglob("*.png")
    ]
    (manifest := mislabelled_gallery.with_suffix(".csv")).write_text("\n".join(["path,identity,split", *rows]))
    assert api.audit_data(model, manifest)["image_count"] == 45


def test_audit_of_one_image_for_each_identity_is_rejected(model, tmp_path):
    write_smooth_image(tmp_path / "anna.png", 0)
    write_smooth_image(tmp_path / "ivo.png", 1)
    with pytest.raises(UserError, match="at least two images"):
        api.audit_data(model, tmp_path)
