"""Commands that publish a study's results."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from reidsearch.cli.output import quote_path
from reidsearch.cli.process import interrupt_on_hangup
from reidsearch.errors import UserError


def serve_mlflow_ui(study: Path, /, *, port: int = 5000) -> None:
    """Serve the study's runs in the MLflow UI, on the loopback interface, until Ctrl-C or the terminal closes.

    Parameters
    ----------
    study
        A study directory.
    port
        The TCP port. Default: 5000.
    """
    from reidsearch import api
    from reidsearch.tracking.sync import sync_local_store

    if not 1 <= port <= 65535:
        raise UserError(f"--port must be from 1 to 65535, but is {port}.")
    directory = api.open_study(study)
    from reidsearch.tracking.server import serve_ui

    pages = sync_local_store(directory)
    interrupt_on_hangup()
    with serve_ui(directory.path, port) as (address, server_thread), suppress(KeyboardInterrupt):
        for title, page in pages.items():
            print(f"{title}: {address}{page}")
        print("MLflow is running. Ctrl-C stops it.", flush=True)
        server_thread.join()


def write_report(*studies: Path, out: Path | None = None, no_people: bool = False) -> None:
    """Write one HTML report on one or more studies, with its tables and figures as files.

    Parameters
    ----------
    studies
        Study directories.
    out
        The output directory. Default: report/ in the first study's directory.
    no_people
        Omit all images from the data set, and the names of images and identities.
    """
    from reidsearch import api

    print(f"The report is {quote_path(api.report(*studies, out=out, people=not no_people))}")


def share_study(study: Path, /, *, out: Annotated[Path, Parameter(alias="-o")]) -> None:
    """Write an anonymised copy of a study and its report, without images, identity names or private paths.

    Parameters
    ----------
    study
        A study directory.
    out
        The directory to create.
    """
    from reidsearch import api

    print(f"Wrote an anonymised copy of the study and its report to {quote_path(api.share(study, out))}")


def export_config(
    study: Path, /, *, out: Annotated[Path | None, Parameter(alias="-o")] = None, max_latency: float | None = None
) -> None:
    """Export the best trial, or auto's model, as a complete config for `train`. A confirmed winner has priority.

    Parameters
    ----------
    study
        The directory of a search or of auto.
    out
        The file to write. Default: standard output.
    max_latency
        Consider only trials that embed one image within this many milliseconds.
    """
    from reidsearch import api

    text = api.export(study, out, max_latency=max_latency)
    print(f"{text.splitlines()[0][2:]}\nTo train it: reidsearch train {quote_path(out)}" if out else text.rstrip())
