"""Running studies."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from reidsearch.api.matching import calibrate
from reidsearch.api.paths import StrPath, resolve_output_directory
from reidsearch.api.results import open_study, report, upload_existing_report
from reidsearch.automl.request import TimeBudget, load_request
from reidsearch.config.budget import SearchBudget
from reidsearch.config.durations import parse_duration
from reidsearch.config.keys import FlatConfig
from reidsearch.config.launch import DEFAULT_LAUNCH, Launch
from reidsearch.config.space import load_space
from reidsearch.config.sweep import MAX_SEEDS, load_sweep
from reidsearch.errors import UserError
from reidsearch.execution.forkserver import start_fork_server
from reidsearch.migrations.defaults import resolve_default_sampler
from reidsearch.migrations.formats import FORMAT
from reidsearch.search.warm_start import select_initial_points
from reidsearch.study.best_trial import rank_trials, select_best_trial
from reidsearch.study.directory import StudyDirectory
from reidsearch.utils.console import get_logger

logger = get_logger(__name__)


def _read_initial_format(directory: StudyDirectory, launch: Launch) -> int:
    """Return the format version that the study was created in, after repairing any corrupt file."""
    if not directory.exists and not directory.list_trial_numbers("trials"):
        return FORMAT
    return open_study(directory.path, launch.database).load_metadata().began_in_format


@contextmanager
def _start_driver(launch: Launch) -> Iterator[None]:
    """Import the driver's heavy libraries while the fork server imports the workers'."""
    with start_fork_server(launch.address):
        from reidsearch.inference.deferred_imports import import_timm_without_dynamo

        import_timm_without_dynamo()
        yield


def auto(
    data: StrPath,
    *,
    time: str = "20m",
    out: StrPath | None = None,
    max_latency: float | None = None,
    set: FlatConfig | None = None,
    launch: Launch = DEFAULT_LAUNCH,
) -> Path:
    """Select, tune and train a model within a time budget, and write a report. Repeating the call resumes it.

    Parameters
    ----------
    data
        A data set's directory or manifest, a directory of unlabelled crops, or videos with their track files.
    time
        The study's total time budget, such as "5m" or "2h". The minimum is "30s".
    out
        The study directory. Default: `runs/DATA-auto`.
    max_latency
        The maximum time to embed one image on a trial's cores or GPU, in milliseconds.
    set
        Config overrides by flat key, for every trial and the final training run.
    launch
        The cluster, resources and services to use.

    Returns
    -------
    Path
        The study directory, which contains `model/` and `report/`.
    """
    time_budget = TimeBudget.from_duration(time)
    directory = StudyDirectory(resolve_output_directory(out, Path(data).expanduser().absolute(), "-auto"))
    source, overrides = load_request(data, set, max_latency)
    _read_initial_format(directory, launch)  # Called only to repair corrupt files.
    with _start_driver(launch):
        from reidsearch.automl.command import run_auto

        run_auto(source, overrides, directory, time_budget, launch, recalibrate=calibrate)
    report(directory.path)
    upload_existing_report(directory, launch.tracking_uri)
    return directory.path


def search(
    space: StrPath,
    *,
    data: StrPath | None = None,
    out: StrPath | None = None,
    trials: int | None = None,
    time: str | None = None,
    start_from: StrPath | None = None,
    set: FlatConfig | None = None,
    launch: Launch = DEFAULT_LAUNCH,
    dry_run: bool = False,
) -> Path:
    """Run a hyperparameter search. Repeating the call resumes it, also with a larger budget or a changed space.

    Parameters
    ----------
    space
        A YAML file, or the name of a built-in search space.
    data
        A data set's directory or manifest. Default: the space's `data.path`, or else the generated demo data.
    out
        The study directory. Default: `runs/SPACE`.
    trials
        The study's total number of trials. If `trials` or `time` is given, the budget in the file is ignored.
    time
        The study's total time budget including start-up, such as "90m" or "2h".
    start_from
        The directory of an earlier search, whose best configurations are tried first.
    set
        Overrides by flat key, of the config or of the space's own keys, such as `sampler` or `search.train.lr`.
    launch
        The cluster, resources and services to use.
    dry_run
        Validate the space, data, resources and services and estimate the duration, without running trials.

    Returns
    -------
    Path
        The study directory.
    """
    directory = StudyDirectory(resolve_output_directory(out, space))
    search_space, space_file = load_space(space, set, data, _read_initial_format(directory, launch))
    stored_space = directory.load_metadata().space if directory.exists else None
    if stored_space and "sampler" not in space_file.model_fields_set:
        sampler = resolve_default_sampler(search_space.strategy.sampler, stored_space.strategy.sampler)
        strategy = search_space.strategy.model_copy(update={"sampler": sampler})
        search_space = search_space.model_copy(update={"strategy": strategy})
    budget = SearchBudget.from_limits(search_space, space_file, trials, time)
    initial_points = []
    if start_from:
        if StudyDirectory(start_from).path == directory.path:
            raise UserError(
                f"--from and --out are both {directory.path}. Give another --out, or omit --from to resume the study."
            )
        initial_points = select_initial_points(open_study(start_from), search_space, budget.trials)
    if budget.note:
        logger.info(budget.note)
    with _start_driver(launch):
        from reidsearch.search.search_command import run_search

        run_search(space, search_space, initial_points, directory, budget, launch, dry_run)
    if not dry_run:
        upload_existing_report(directory, launch.tracking_uri)
    return directory.path


def sweep(
    sweep: StrPath | None = None,
    *,
    around: StrPath | None = None,
    time: str | None = None,
    data: StrPath | Sequence[StrPath] = (),
    out: StrPath | None = None,
    seeds: int | None = None,
    cpu_size: bool = False,
    set: FlatConfig | None = None,
    launch: Launch = DEFAULT_LAUNCH,
    dry_run: bool = False,
) -> Path:
    """Run parameter curves and ablations on paired seeds. Repeating the call resumes them, also with more seeds.

    Parameters
    ----------
    sweep
        A YAML file, or the name of a built-in sweep. Give either this or `around`.
    around
        The directory of a search, which also receives the runs. Each searched key gets a curve through the winner,
        and each of the winner's changes is reverted to the recipe's value.
    time
        With `around`, the sweep's total time budget including start-up, such as "20m". Default: no limit.
    data
        One or more data sets' directories or manifests. Default: the sweep's data, or else the generated demo data.
        With `around`, the current path of the search's data set, if it has moved.
    out
        The study directory. Default: `runs/SWEEP-sweep`.
    seeds
        The number of runs per configuration, from 1 to 1,000. Default: the number in the file, or 2 with `around`.
    cpu_size
        Use the recipe's CPU-sized variant.
    set
        Config overrides by flat key.
    launch
        The cluster, resources and services to use.
    dry_run
        Validate the sweep, data, resources and services and estimate the duration, without running trials.

    Returns
    -------
    Path
        The study directory.
    """
    data_paths = [data] if isinstance(data, str | Path) else data
    if seeds is not None and not 1 <= seeds <= MAX_SEEDS:
        raise UserError(f"--seeds must be at least 1 and at most {MAX_SEEDS:,}, but is {seeds:,}.")
    if around is not None:
        options = {"a sweep file": sweep, "--out": out, "--cpu-size": cpu_size, "--set": set}
        options["a second --data"] = len(data_paths) > 1
        if conflicts := [name for name, value in options.items() if value]:
            raise UserError(
                f"--around cannot be combined with {conflicts[0]}: it uses the search's settings and directory."
            )
        return _sweep_around(around, time, seeds, data_paths[0] if data_paths else None, launch, dry_run)
    if sweep is None:
        raise UserError("Name a sweep, such as ratio-lambda or a YAML file, or a search with --around STUDY.")
    if time is not None:
        raise UserError("--time needs --around. A sweep file runs all its points: use --seeds to shorten it.")
    directory = StudyDirectory(resolve_output_directory(out, sweep, "-sweep"))
    loaded_sweep, sweep_file = load_sweep(sweep, set, data_paths, cpu_size, _read_initial_format(directory, launch))
    with _start_driver(launch):
        from reidsearch.search.sweep_command import run_sweep

        run_sweep(sweep, loaded_sweep, directory, seeds or sweep_file.seeds, launch, dry_run)
    if not dry_run:
        upload_existing_report(directory, launch.tracking_uri)
    return directory.path


def _sweep_around(
    study: StrPath, time: str | None, seeds: int | None, data: StrPath | None, launch: Launch, dry_run: bool
) -> Path:
    budget = SearchBudget(trials=None, seconds=None if time is None else parse_duration(time))
    if budget.seconds == 0:
        raise UserError(f"--time must be above 0, got {time}.")
    directory = open_study(study, launch.database)
    metadata = directory.load_metadata()
    if metadata.auto or metadata.sweep:
        raise UserError(f"--around needs the directory of a search, but {directory.path} holds a {metadata.kind}.")
    if not rank_trials(directory.load_trials(), metadata.metric):
        raise UserError(f"--around needs a winner, but no trial in {directory.path} has completed. Resume the search.")
    with _start_driver(launch):
        from reidsearch.search.local_sweep_command import run_local_sweep

        data_path = str(Path(data).expanduser().resolve()) if data else None
        run_local_sweep(directory, seeds, data_path, budget, launch, dry_run)
    if not dry_run:
        upload_existing_report(directory, launch.tracking_uri)
    return directory.path


def confirm(
    study: StrPath, *, top: int = 3, seeds: int = 3, data: StrPath | None = None, launch: Launch = DEFAULT_LAUNCH
) -> str:
    """Rerun the best trials and trial 0 on new seeds, then compare the winner with trial 0 on the test split.

    For a study of `auto`, the baseline is the config of its model, and each rerun costs as much as its final run.

    Parameters
    ----------
    study
        The directory of a search or of `auto`.
    top
        The number of best trials to rerun.
    seeds
        The number of runs per configuration, from 2 to 1,000.
    data
        The current path of the study's data set, if it has moved.
    launch
        The cluster, resources and services to use.

    Returns
    -------
    str
        The verdict: the paired difference from the baseline, with its 95% confidence interval.
    """
    if top < 1:
        raise UserError(f"--top must be at least 1, but is {top}.")
    if not 2 <= seeds <= MAX_SEEDS:
        raise UserError(f"--seeds must be from 2 to {MAX_SEEDS:,}, but is {seeds:,}: one seed gives no interval.")
    directory = open_study(study, launch.database)
    select_best_trial(directory.load_metadata(), directory.load_trials())  # Raises if there is nothing to confirm.
    with _start_driver(launch):
        from reidsearch.reporting.baseline_comparison import build_verdict
        from reidsearch.search.confirm_command import run_confirmation

        data_path = str(Path(data).resolve()) if data else None
        run_confirmation(directory, top, seeds, data_path, launch)
    upload_existing_report(directory, launch.tracking_uri)
    return build_verdict(directory.load_metadata(), directory.load_trials(), directory.load_trials("confirm")).text
