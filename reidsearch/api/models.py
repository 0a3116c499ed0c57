"""Training, loading and evaluating one model."""

import importlib.util
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from reidsearch.api.paths import StrPath, resolve_output_directory
from reidsearch.api.results import open_study
from reidsearch.config.keys import FlatConfig
from reidsearch.config.launch import DEFAULT_LAUNCH, Launch
from reidsearch.config.recipes import load_config
from reidsearch.config.schema import Protocol, Rerank, RuntimeConfig
from reidsearch.errors import UserError
from reidsearch.execution.forkserver import start_fork_server
from reidsearch.migrations.formats import FORMAT
from reidsearch.records import read_run_record
from reidsearch.study.automl_record import MODEL_DIRECTORY
from reidsearch.study.directory import StudyDirectory

if TYPE_CHECKING:
    import pyarrow as pa

    from reidsearch.inference.model import Model
    from reidsearch.training.run_factory import RunFactory


def train(
    config: StrPath,
    *,
    data: StrPath | None = None,
    out: StrPath | None = None,
    set: FlatConfig | None = None,
    split: Literal["test", "validation"] = "test",
    launch: Launch = DEFAULT_LAUNCH,
) -> FlatConfig:
    """Train, evaluate and save one model. Repeating the call resumes it, or returns the finished run's metrics.

    Parameters
    ----------
    config
        A YAML file, such as one from `export`, or the name of a built-in recipe.
    data
        A data set's directory or manifest. Default: the config's `data.path`, or else the generated demo data.
    out
        The model directory. Default: `runs/CONFIG-model`.
    set
        Config overrides by flat key.
    split
        With "test", train on the training and validation identities, except the fraction `data.calibration` that is
        held out to calibrate the threshold, and evaluate on the test split. With "validation", train and evaluate
        exactly as a trial does.
    launch
        The workers, cluster and checkpoint storage to use. With one worker and no `address`, the run is in this
        process and needs no Ray. `parallel`, `tracking_uri` and `database` apply only to studies.

    Returns
    -------
    dict
        The contents of `metrics.json`, with scores in percent, and the model directory as `folder`.
    """
    model_directory = resolve_output_directory(out, config, "-model")
    previous_run = read_run_record(model_directory)
    loaded_config = load_config(config, set, data, previous_run["format"] if previous_run else FORMAT)
    if loaded_config.model.weights and Path(loaded_config.model.weights).resolve() == model_directory:
        raise UserError(f"--out {model_directory} is model.weights, the model that is fine-tuned. Give another --out.")
    if study_options := [name for name in ("parallel", "tracking_uri", "database") if getattr(launch, name)]:
        raise UserError(f"launch.{study_options[0]} applies only to studies, and would have no effect on train.")
    launch = replace(launch, workers=launch.workers or loaded_config.runtime.workers)
    threads = loaded_config.runtime.threads or (launch.cpus if launch.cpus > 1 else None)
    loaded_config = loaded_config.with_runtime(workers=launch.workers, threads=threads)
    with _open_run_factory(launch) as run_factory:
        from reidsearch.training.train_command import train_model

        metrics = train_model(loaded_config, model_directory, split, run_factory)
    if model_directory.name == MODEL_DIRECTORY and (study_directory := StudyDirectory(model_directory.parent)).exists:
        from reidsearch.tracking.sync import upload_artifacts

        upload_artifacts(study_directory, open_study(study_directory.path).load_metadata(), [])
    return metrics | {"folder": str(model_directory)}


@contextmanager
def _open_run_factory(launch: Launch) -> Iterator["RunFactory"]:
    """Yield a factory of runs in this process or, for several workers or a cluster, on Ray."""
    if launch.workers == 1 and not launch.address:
        from reidsearch.training.run_factory import RunFactory

        yield RunFactory(launch)
        return
    if not importlib.util.find_spec("ray"):
        raise UserError("Several workers or an --address need Ray. Install it, or use --workers 1 and no --address.")
    if launch.address:  # a Ray job receives --storage in this variable
        launch = replace(launch, storage=launch.storage or os.environ.get("REIDSEARCH_STORAGE"))
    with start_fork_server(launch.address), ExitStack() as stack:
        from reidsearch.execution.remote_run import RemoteRunFactory

        yield RemoteRunFactory(launch, stack)


def load_model(folder: StrPath, device: str | None = None) -> "Model":
    """Load a model that `train` or `auto` saved.

    Parameters
    ----------
    folder
        The model directory.
    device
        A torch device, such as "cpu" or "cuda:0". Default: a usable GPU, or else the CPU.

    Returns
    -------
    Model
        The model, ready for inference.
    """
    from reidsearch.inference.deferred_imports import import_timm_without_dynamo

    import_timm_without_dynamo()
    from reidsearch.inference.model import Model

    return Model(folder, device)


def embed(model: StrPath, images: StrPath, file: StrPath) -> "pa.Table":
    """Embed images into a Parquet file that `evaluate` and `match` can read.

    Parameters
    ----------
    model
        A model directory.
    images
        An image file, a directory or a manifest. Of a data set with splits, the queries and gallery are embedded.
    file
        The Parquet file to write.

    Returns
    -------
    pyarrow.Table
        The rows that were written: each image's `path`, its labels and its unit-length `embedding`.
    """
    return load_model(model).embed_to_file(images, Path(file))


def evaluate(
    file: StrPath,
    *,
    data: StrPath | None = None,
    protocol: Protocol | None = None,
    rerank: Rerank | bool = False,
    ap: Literal["plain", "trapezoid"] = "plain",
    by_camera: bool = False,
) -> FlatConfig:
    """Compute the retrieval scores of an embeddings file, or of a model on a data set.

    Parameters
    ----------
    file
        A Parquet file with the columns `split`, `identity`, `camera` and `embedding`. With `data`, a model directory.
    data
        The data set to evaluate the model on: its test split, or else the identities that the model did not train on.
    protocol
        "cross-camera", "all" or "sysu". Default: inferred from the data.
    rerank
        True for k-reciprocal re-ranking with its defaults, or its settings, such as `Rerank(k1=20, k2=6)`.
    ap
        The definition of average precision. "trapezoid" is that of Market-1501's original evaluation code.
    by_camera
        Also evaluate each camera's queries against each camera's gallery.

    Returns
    -------
    dict
        `mAP`, `mINP`, `rank1`, `rank5` and `rank10` in percent, with the `protocol` and the baselines' scores.
        `rerank` adds `without_rerank`, and `by_camera` adds `camera_pairs`.
    """
    path = Path(file)
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a file that `reidsearch embed` wrote, or a model and --data.")
    is_model_directory = (path / "model.safetensors").is_file()
    if is_model_directory and not data:
        raise UserError(f"{path} is a model directory, so --data must name the data set to evaluate it on.")
    if data and not is_model_directory:
        raise UserError(f"--data needs a model directory, but {path} is not one. Give an embeddings file alone.")
    from reidsearch.data.tabular_io import read_parquet
    from reidsearch.evaluation.embedding_files import create_evaluator
    from reidsearch.training.devices import configure_runtime, get_default_device

    if data:
        model = load_model(path)
        from reidsearch.data.inference_inputs import resolve_input_path
        from reidsearch.inference.model_evaluation import load_scored_images, summarize_with_baselines

        path = resolve_input_path(data)
        dataset = load_scored_images(model, path)
        table = model.embed_dataset(dataset)
    else:
        table = read_parquet(path)
    rerank_settings = (rerank if isinstance(rerank, Rerank) else Rerank()).model_copy(update={"enabled": bool(rerank)})
    device = get_default_device()
    configure_runtime(RuntimeConfig(), device)
    evaluator, cameras = create_evaluator(path, table, protocol, ap, device, print_notes=not data)
    evaluation = evaluator.build_evaluation(rerank_settings)
    result = summarize_with_baselines(evaluation, evaluator, model, dataset) if data else evaluation.to_summary()
    if by_camera:
        from reidsearch.evaluation.cameras import score_camera_pairs

        result["camera_pairs"] = score_camera_pairs(evaluator, cameras)
    return result
