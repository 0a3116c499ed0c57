"""Submitting the current command line as a Ray job."""

import itertools
import os
import sys
from pathlib import Path

from reidsearch.config.launch import SERVICES, Launch
from reidsearch.errors import UserError
from reidsearch.utils.console import redact_credentials


def is_jobs_address(address: str | None) -> bool:
    """Return whether `address` is the HTTP address of a Ray Jobs server or of one of its jobs."""
    return str(address).startswith(("http://", "https://"))


def submit_command(launch: Launch, space: str | None, study_directory: Path | None) -> None:
    """Submit the command in `sys.argv` as a Ray job, and print how to follow it.

    Parameters
    ----------
    launch
        Its `address` is the Jobs server. Its service URLs are passed as environment variables, not as arguments,
        because they may contain credentials.
    space
        The space or sweep argument, if any. Its file is uploaded with the recipes and plugins that it refers to.
    study_directory
        An absolute path on the head node, like every other path argument.
    """
    if not study_directory or not study_directory.is_absolute():
        raise UserError(
            "A job's study directory (--out) must be an absolute path on the cluster's head node, "
            f"but is {study_directory or 'not given'}."
        )
    from reidsearch.execution.submission import submit_job

    arguments = _drop_options(sys.argv[1:], ["--address", *(f"--{name.replace('_', '-')}" for name in SERVICES)])
    variables = {f"REIDSEARCH_{name.upper()}": getattr(launch, name) for name in SERVICES}
    secrets = {name: url for name, option_value in variables.items() if (url := option_value or os.environ.get(name))}
    arguments, uploads = _collect_uploads(arguments, space)
    job_address = submit_job(str(launch.address), [*arguments, "--address", "auto"], secrets, uploads)
    print(
        redact_credentials(
            f"Submitted. This machine can disconnect. To follow the job:\n  reidsearch status {job_address} --follow"
        )
    )


def _drop_options(arguments: list[str], options: list[str]) -> list[str]:
    """Return `arguments` without `options` and their values, in either the `--name value` or `--name=value` form."""
    tokens, remaining_arguments = iter(arguments), []
    for token in tokens:
        option, equals_sign, _ = token.partition("=")
        if option.replace("_", "-") not in options:
            remaining_arguments.append(token)
        elif not equals_sign:
            next(tokens)
    return remaining_arguments


def _collect_uploads(arguments: list[str], space: str | None) -> tuple[list[str], dict[Path, Path]]:
    """Return `arguments` with local files renamed to their paths in the upload, and the files by those paths."""
    from reidsearch.config.recipes import parse_assignments
    from reidsearch.config.references import ReferencedFiles, find_plugin_references

    referenced, directories = ReferencedFiles(), [Path()]
    space_file = Path(space).expanduser() if space else None
    if space_file and space_file.is_file():
        referenced.add_yaml(space_file)
        directories.append(space_file.parent)
    plugins: list[tuple[int, str, Path]] = []
    for index, (previous, argument) in enumerate(itertools.pairwise(["", *arguments])):
        if previous == "--set" or argument.startswith("--set="):
            for reference in find_plugin_references(parse_assignments([argument.removeprefix("--set=")])):
                if file := next(filter(None, (referenced.add_plugin(reference, path) for path in directories)), None):
                    plugins.append((index, reference, file))
    renamed = list(arguments)
    for index, reference, file in plugins:
        uploaded_reference = f"{referenced.get_upload_path(file)}:{reference.rpartition(':')[2]}"
        renamed[index] = renamed[index].replace(reference, uploaded_reference)
    if space and space_file and space_file.is_file():
        renamed[arguments.index(space, 1)] = str(referenced.get_upload_path(space_file))
    return renamed, referenced.list_uploads()
