"""Commands that run trials."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from reidsearch.cli.job_submission import is_jobs_address, submit_command
from reidsearch.cli.matching import print_threshold
from reidsearch.cli.options import Assignments, DataPath, DryRun, LaunchOptions, parse_overrides
from reidsearch.cli.output import quote_path
from reidsearch.cli.results import print_status
from reidsearch.config.launch import DEFAULT_LAUNCH


def run_auto(
    data: Path,
    /,
    *,
    time: str = "20m",
    out: Path | None = None,
    max_latency: float | None = None,
    set: Assignments = (),
    launch: LaunchOptions = DEFAULT_LAUNCH,
) -> None:
    """Select, tune and train a model within a time budget, and write a report. Repeat the command to resume.

    Parameters
    ----------
    data
        A directory with one subdirectory of images per identity, any other data set, or videos with their track files.
    time
        The study's total time budget, such as 5m or 2h. Default: 20m.
    out
        The study directory, which will contain the model. Default: runs/DATA-auto.
    max_latency
        The maximum time to embed one image on a trial's cores or GPU, in milliseconds.
    """
    from reidsearch import api

    if is_jobs_address(launch.address):
        submit_command(launch, None, out)
        return
    directory = api.auto(data, time=time, out=out, max_latency=max_latency, set=parse_overrides(set), launch=launch)
    print()
    print_status(directory)
    print_threshold(directory / "model")
    print(f"\nThe report is {quote_path(directory / 'report' / 'index.html')}. To identify images with the model:")
    print(f"  reidsearch match {quote_path(directory / 'model')} GALLERY IMAGES")


def run_search(
    space: str,
    /,
    *,
    data: DataPath = None,
    out: Path | None = None,
    trials: int | None = None,
    time: str | None = None,
    start_from: Annotated[Path | None, Parameter(name="--from")] = None,
    set: Assignments = (),
    dry_run: DryRun = False,
    launch: LaunchOptions = DEFAULT_LAUNCH,
) -> None:
    """Search hyperparameters on held-out identities. Repeat the command to resume, also with a changed space.

    Parameters
    ----------
    space
        A YAML file, or a built-in space such as quickstart.
    out
        The study directory. Default: runs/SPACE.
    trials
        The study's total number of trials. A larger number extends the study.
    time
        The study's total time budget including start-up, such as 90m or 2h.
    start_from
        The directory of an earlier search, whose best configurations are tried first.
    """
    from reidsearch import api

    if is_jobs_address(launch.address):
        submit_command(launch, space, out)
        return
    directory = api.search(
        space,
        data=data,
        out=out,
        trials=trials,
        time=time,
        start_from=start_from,
        set=parse_overrides(set),
        launch=launch,
        dry_run=dry_run,
    )
    if not dry_run:
        print_status(directory)
        _print_next_commands(directory, "report", "ui", "confirm", "sweep --around", "export")


def run_sweep(
    sweep: str | None = None,
    /,
    *,
    around: Path | None = None,
    time: str | None = None,
    data: Annotated[tuple[Path, ...], Parameter(help="A data set's directory or manifest. May be repeated.")] = (),
    out: Path | None = None,
    seeds: int | None = None,
    cpu_size: bool = False,
    set: Assignments = (),
    dry_run: DryRun = False,
    launch: LaunchOptions = DEFAULT_LAUNCH,
) -> None:
    """Run parameter curves and ablations on paired seeds. Repeat the command to resume.

    Parameters
    ----------
    sweep
        A YAML file, or a built-in sweep such as ratio-lambda. Omit it with --around.
    around
        The directory of a search. Runs a curve through its winner for each searched key, and reverts each change.
    time
        With --around, the sweep's total time budget, such as 20m. The most uncertain keys run first.
    out
        The study directory. Default: runs/SWEEP-sweep.
    seeds
        The number of runs per configuration. A larger number extends the sweep.
    cpu_size
        Use the recipe's CPU-sized variant.
    """
    from reidsearch import api

    if is_jobs_address(launch.address):
        submit_command(launch, sweep, around or out)
        return
    directory = api.sweep(
        sweep,
        around=around,
        time=time,
        data=data,
        out=out,
        seeds=seeds,
        cpu_size=cpu_size,
        set=parse_overrides(set),
        launch=launch,
        dry_run=dry_run,
    )
    if not dry_run:
        print_status(directory)
        _print_next_commands(directory, "report", "ui")


def run_confirmation(
    directory: Path,
    /,
    *,
    top: int = 3,
    seeds: int = 3,
    data: Path | None = None,
    launch: LaunchOptions = DEFAULT_LAUNCH,
) -> None:
    """Rerun the best trials and trial 0 on new seeds, then compare the winner with trial 0 on the test split.

    Parameters
    ----------
    directory
        A study directory. For `auto`, the baseline is its model, and each rerun costs as much as its final run.
    top
        The number of best trials to rerun. Default: 3.
    seeds
        The number of runs per configuration. Default: 3.
    data
        The current path of the study's data set, if it has moved.
    """
    from reidsearch import api

    if is_jobs_address(launch.address):
        submit_command(launch, None, directory)
        return
    api.confirm(directory, top=top, seeds=seeds, data=data, launch=launch)
    print_status(directory)
    _print_next_commands(directory.resolve(), "report", "export")


def _print_next_commands(directory: Path, *commands: str) -> None:
    print(f"\nThe results are in {quote_path(directory)}. Next:")
    for command in commands:
        options = " -o best.yaml" if command == "export" else ""
        print(f"  reidsearch {command} {quote_path(directory)}{options}")
