"""trained_on.json hides names, and still stops a model from being scored on what it trained on."""

import json
import shutil
import stat

import pytest

from reidsearch import api
from reidsearch.data.training_history import HISTORY_FILE, hash_identity, read_history_file
from reidsearch.utils.files import compute_content_key
from reidsearch.utils.secret import get_key_file, hash_with_secret
from tests.helpers import train_tiny_model, write_noise_image

NAMES = ["ann", "bo", "cy", "di"]


def write_identities(directory, names):
    for name in names:
        for index in range(3):
            write_noise_image(directory / name / f"{index}.png")


@pytest.fixture
def model(tmp_path):
    """A model trained on NAMES. The test split of `later/` has new photos of ann."""
    write_identities(tmp_path / "data/train", NAMES)
    write_identities(tmp_path / "data/test", ["ed", "flo"])
    write_identities(tmp_path / "later/train", ["gus", "hal"])
    write_identities(tmp_path / "later/test", ["ann", "ivo"])
    train_tiny_model(tmp_path / "data", tmp_path / "model", train__steps=1)
    return tmp_path / "model"


@pytest.fixture
def switch_user(tmp_path, monkeypatch):
    return lambda: monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "other-user"))


def test_guessed_names_match_nothing_without_key(model, switch_user):
    stored = (model / HISTORY_FILE).read_text()
    assert hash_identity("ann") in stored
    switch_user()
    assert not [name for name in NAMES if hash_identity(name) in stored or compute_content_key(name) in stored]


def test_format_2_history_still_refuses_trained_name(model, tmp_path):
    entry = {
        "path": compute_content_key(str(tmp_path / "data")),
        "identities": [compute_content_key("ann")],
        "images": [],
    }
    (model / HISTORY_FILE).write_text(json.dumps([entry]))
    assert read_history_file(model / HISTORY_FILE)[0].identities == [hash_identity("ann")]
    with pytest.raises(api.UserError, match=r"trained on 1 identities.*ann"):
        api.evaluate(model, data=tmp_path / "later")


def test_other_user_recovers_trained_names_from_training_data(model, switch_user, tmp_path):
    switch_user()
    with pytest.raises(api.UserError, match=r"trained on 1 identities.*ann"):
        api.evaluate(model, data=tmp_path / "later")


def test_other_user_without_training_data_is_protected_by_images_and_warned(model, switch_user, tmp_path, capsys):
    switch_user()
    shutil.move(tmp_path / "data/train/bo", tmp_path / "later/test/renamed")
    shutil.rmtree(tmp_path / "data")
    with pytest.raises(api.UserError, match=r"trained on 1 identities.*renamed"):
        api.evaluate(model, data=tmp_path / "later")
    assert "hashed with another key" in capsys.readouterr().err


def test_key_file_is_readable_by_owner_only(switch_user):
    switch_user()
    hash_with_secret("ann")
    assert stat.S_IMODE(get_key_file().stat().st_mode) == 0o600


def test_hashing_works_when_key_cannot_be_stored(switch_user, tmp_path):
    switch_user()
    (tmp_path / "other-user").write_text("a file, so no directory can be created here")
    assert hash_with_secret("ann") == hash_with_secret("ann") != hash_with_secret("bo")
