"""The SQLite tracking store in a study directory."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import mlflow

from reidsearch.cache.entries import get_or_build_entry
from reidsearch.utils.files import to_sqlite_url
from reidsearch.utils.recovery import back_up_damaged_file


def open_local_store(study_path: Path) -> str:
    """Return the tracking URI of `mlflow.db` in the directory `study_path`.

    A missing or corrupt database is replaced by an empty one. Artifact locations are updated, because the directory may
    have been moved.
    """
    database = study_path / "mlflow.db"
    artifact_uri = (study_path / "mlartifacts").as_uri()
    if not _is_valid_database(database):
        empty_database = get_or_build_entry(  # copying an empty store is far faster than creating one
            f"mlflow-{mlflow.__version__}.db",
            lambda file: mlflow.MlflowClient(f"sqlite:///{file}").search_experiments(),
        )
        if database.exists():
            back_up_damaged_file(database, "It is rebuilt from the study's trials, without any edits made in MLflow.")
        for journal in study_path.glob("mlflow.db-*"):
            journal.unlink()
        shutil.copyfile(empty_database, database)  # in place, because MLflow keeps its connections to the file open
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        connection.execute("UPDATE experiments SET artifact_location = ?", [artifact_uri])
        connection.execute("UPDATE runs SET artifact_uri = ? || '/' || run_uuid || '/artifacts'", [artifact_uri])
    return to_sqlite_url(database)


def _is_valid_database(database: Path) -> bool:
    """Return whether `database` exists, has MLflow's schema, and passes SQLite's integrity check."""
    if not database.exists():
        return False
    try:
        with closing(sqlite3.connect(database, timeout=30)) as connection:
            connection.execute("SELECT 1 FROM experiments")
            return connection.execute("PRAGMA quick_check(1)").fetchone() == ("ok",)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname in ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR"):
            return False
        raise
