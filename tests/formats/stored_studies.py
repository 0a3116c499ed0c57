"""Study directories rebuilt from the text files that an earlier format stored."""

import json
import shutil
import sqlite3
from contextlib import closing

from reidsearch.config.schema import DataConfig
from reidsearch.data.prepared_splits import compute_fingerprint
from reidsearch.data.validation import load_dataset
from reidsearch.study.directory import StudyDirectory


def restore_study(source, dump, target, people=None, split="validation"):
    """Copy the study `source` to `target`, and create its database from the SQL `dump`.

    `people` replaces its data path and fingerprint, which depends on the Pillow version that drew the images.
    """
    directory = StudyDirectory(shutil.copytree(source, target))
    texts = {file: file.read_text() for file in [*target.rglob("*.json"), dump]}
    if people:
        study = json.loads(texts[target / "study.json"])
        dataset = load_dataset(DataConfig(path=str(people), split_version=1))
        replacements = {
            study["data"][0]["path"]: str(people),
            study["data"][0]["fingerprint"]: compute_fingerprint(dataset, split),
        }
        if study.get("confirmation"):
            replacements[study["confirmation"]["fingerprint"]] = compute_fingerprint(dataset, "test")
        for old, new in replacements.items():
            texts = {file: text.replace(old, new) for file, text in texts.items()}
    with closing(sqlite3.connect(target / "study.db")) as database:
        database.executescript(texts.pop(dump))
    for file, text in texts.items():
        file.write_text(text)
    return directory
