"""Reading, exporting and sharing a stored study."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from reidsearch.api.paths import StrPath
from reidsearch.errors import CorruptFileError, UserError
from reidsearch.study.best_trial import format_export, select_best_trial
from reidsearch.study.directory import Stage, StudyDirectory, build_trials_table
from reidsearch.utils.files import write_text

if TYPE_CHECKING:
    import pyarrow as pa


def open_study(path: StrPath, database: str | None = None) -> StudyDirectory:
    """Open a study directory, and rebuild any missing or corrupt file from the study's database.

    Parameters
    ----------
    path
        The study directory.
    database
        The database URL of a study that has no `study.db`. Default: the environment variable `REIDSEARCH_DATABASE`.

    Returns
    -------
    StudyDirectory
        The directory, whose `path` is absolute.
    """
    directory = StudyDirectory(path)
    try:
        directory.load_metadata()
        for stage in get_args(Stage):
            directory.load_trials(stage)
    except CorruptFileError as error:
        url = database or os.environ.get("REIDSEARCH_DATABASE")
        has_local_database = (directory.path / "study.db").is_file()
        if not url and not has_local_database:
            raise UserError(
                f"{error} If the study has a database server, REIDSEARCH_DATABASE=URL rebuilds it."
            ) from None
        from reidsearch.search.store import restore_study_files

        restore_study_files(directory, None if has_local_database else url)
    return directory


def load_study(study: StrPath) -> "pa.Table":
    """Load a study's finished trials as a table.

    Parameters
    ----------
    study
        The study directory.

    Returns
    -------
    pyarrow.Table
        One row per trial, with the columns of `trials.parquet`: `number`, `state`, `value` (in percent), `steps`,
        `seconds`, `split`, `latency_ms` and `params.KEY` for each searched key.
    """
    directory = open_study(study)
    return build_trials_table(directory.load_trials(), directory.load_metadata())


def export(study: StrPath, file: StrPath | None = None, *, max_latency: float | None = None) -> str:
    """Export the complete config of the confirmed winner, or else of `auto`'s model or the best trial.

    Parameters
    ----------
    study
        The study directory.
    file
        The YAML file to write. Default: none.
    max_latency
        Consider only trials that embed one image within this many milliseconds.

    Returns
    -------
    str
        The config as YAML. Its first line is a comment that says how the trial was selected.
    """
    directory = open_study(study)
    metadata = directory.load_metadata()
    text = format_export(metadata, *select_best_trial(metadata, directory.load_trials(), max_latency))
    if file:
        write_text(Path(file), text)
    return text


def report(*studies: StrPath, out: StrPath | None = None, people: bool = True) -> Path:
    """Write one HTML report on one or more studies, with each table and figure as a file beside it.

    The page is also uploaded to each study's MLflow run. For a tracking server it is anonymised.

    Parameters
    ----------
    studies
        The study directories.
    out
        The output directory. Default: `report/` in the first study's directory.
    people
        Include images from the data set, and the names of images and identities.

    Returns
    -------
    Path
        The report's `index.html`.
    """
    if not studies:
        raise UserError("No study was given. Name at least one study directory.")
    directories = [open_study(study) for study in studies]
    from reidsearch.reporting.page import PAGE_FILE, write_report
    from reidsearch.tracking.sync import upload_report

    output_directory = Path(out).resolve() if out else directories[0].path / "report"
    rendered_report = write_report(directories, output_directory, people)
    for directory in rendered_report.directories:
        upload_report(directory, rendered_report.render_standalone_page)
    return output_directory / PAGE_FILE


def upload_existing_report(directory: StudyDirectory, tracking_uri: str | None) -> None:
    """Upload an anonymised report if the study in `directory` has a report that its MLflow server lacks."""
    from reidsearch.tracking.sync import upload_missing_report

    def render_public_page() -> str:
        from reidsearch.reporting.page import Report

        return Report([directory], include_people=False).render_standalone_page(anonymize=True)

    upload_missing_report(directory, tracking_uri, render_public_page)


def share(study: StrPath, out: StrPath) -> Path:
    """Write an anonymised copy of a study, with a new report.

    The copy has no images, no names of images or identities, and no parent directories, hosts or error messages.

    Parameters
    ----------
    study
        The study directory.
    out
        The output directory, which must be new or empty.

    Returns
    -------
    Path
        The output directory.
    """
    source, target = open_study(study), StudyDirectory(out)
    if target.path.exists() and (target.path.is_file() or any(target.path.iterdir())):
        raise UserError(f"--out {target.path} is not empty, and its files may contain images. Give a new directory.")
    from reidsearch.reporting.page import write_report
    from reidsearch.search.store import create_database
    from reidsearch.study.sharing import PublicStudy

    public_study = PublicStudy(source)
    create_database(target, public_study.metadata, public_study.trials)
    public_study.write_files(target)
    write_report([target], target.path / "report", include_people=False)
    return target.path
