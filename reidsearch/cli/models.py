"""Commands that train, evaluate or export one model."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from reidsearch.cli.job_submission import is_jobs_address, submit_command
from reidsearch.cli.matching import print_threshold
from reidsearch.cli.options import AsJson, Assignments, DataPath, parse_overrides
from reidsearch.cli.output import print_table, quote_path
from reidsearch.config.launch import DEFAULT_LAUNCH, Launch

OutputFile = Annotated[Path, Parameter(alias="-o", help="The file to write.")]
_CLUSTER_OPTION = Parameter(group="Workers and cluster")


def train_model(
    config: str,
    /,
    *,
    data: DataPath = None,
    out: Path | None = None,
    set: Assignments = (),
    split: Literal["test", "validation"] = "test",
    workers: Annotated[int | None, _CLUSTER_OPTION] = None,
    address: Annotated[str | None, _CLUSTER_OPTION] = None,
    cpus: Annotated[int | None, _CLUSTER_OPTION] = None,
    gpus: Annotated[float | None, _CLUSTER_OPTION] = None,
    storage: Annotated[str | None, _CLUSTER_OPTION] = None,
    checkpoint_every: Annotated[str, _CLUSTER_OPTION] = DEFAULT_LAUNCH.checkpoint_every,
    stall_after: Annotated[str, _CLUSTER_OPTION] = DEFAULT_LAUNCH.stall_after,
) -> None:
    """Train one model, and evaluate it on the test split. Repeat the command to resume.

    A fraction data.calibration of the training identities (5% by default) is held out to calibrate the threshold.

    Parameters
    ----------
    config
        A YAML file such as an exported one, or a built-in recipe such as ratio.
    out
        The model directory. Default: runs/CONFIG-model.
    split
        With validation, train and evaluate exactly as a trial does. Default: test.
    workers
        Number of processes that divide each batch. Default: runtime.workers, which is 1 unless the config is exported.
    address
        A running Ray cluster: HOST:PORT or auto to join it, or http://HOST:8265 to submit a job to it.
    cpus
        CPU cores for each worker. Default: 1 with several workers or an address, and otherwise all.
    gpus
        GPUs for each worker, 0 or 1. Default: 1 if there is a GPU.
    storage
        A shared directory or s3:// URI for the checkpoint. Default: the model directory.
    checkpoint_every
        Interval between checkpoints.
    stall_after
        Timeout after which workers that do not respond are replaced.
    """
    from reidsearch import api
    from reidsearch.records.model_files import describe_refit

    launch = Launch(
        workers=workers,
        address=address,
        cpus=1 if cpus is None else cpus,
        gpus=gpus,
        storage=storage,
        checkpoint_every=checkpoint_every,
        stall_after=stall_after,
    )
    if is_jobs_address(address):
        submit_command(launch, config, out)
        return
    overrides = ({"runtime.threads": cpus} if cpus else {}) | parse_overrides(set)
    metrics = api.train(config, data=data, out=out, set=overrides, split=split, launch=launch)
    print(f"{metrics['data']}, {split} split")
    _print_scores(metrics)
    if metrics.get("before_refit"):
        print(describe_refit(metrics["steps"], metrics["refit_steps"]))
    print_threshold(Path(metrics["folder"]))
    print(f"The model and metrics.json are in {quote_path(Path(metrics['folder']))}")


def embed_images(model: Path, images: Path, /, *, out: OutputFile) -> None:
    """Embed images into a Parquet file.

    Parameters
    ----------
    model
        A model directory that train or auto wrote.
    images
        An image file, a directory or a manifest. Of a data set with splits, the queries and gallery are embedded.
    """
    from reidsearch import api

    print(f"Wrote {len(api.embed(model, images, out)):,} embeddings to {quote_path(out)}")


def evaluate_embeddings(
    file: Path,
    /,
    *,
    data: Path | None = None,
    by_camera: bool = False,
    protocol: Literal["cross-camera", "all", "sysu"] | None = None,
    rerank: bool = False,
    k1: int | None = None,
    k2: int | None = None,
    weight: Annotated[float | None, Parameter(name="--lambda")] = None,
    ap: Literal["plain", "trapezoid"] = "plain",
    as_json: AsJson = False,
) -> None:
    """Compute the retrieval scores of an embeddings file, or of a model on a data set.

    Parameters
    ----------
    file
        A Parquet file with the columns split, identity, camera and embedding. With --data, a model directory.
    data
        The data set to evaluate the model on: its test split, or else the identities that it did not train on.
    by_camera
        Also evaluate each camera's queries against each camera's gallery.
    protocol
        Default: cross-camera if some query has a match from another camera, and otherwise all.
    rerank
        Apply k-reciprocal re-ranking. Any of --k1, --k2 and --lambda implies it.
    k1
        Size of the reciprocal neighbourhood. Default: 20.
    k2
        Neighbours averaged in query expansion. Default: 6.
    weight
        Weight of the original distance. Default: 0.3.
    ap
        The definition of average precision. Default: plain.
    """
    from reidsearch import api
    from reidsearch.config.keys import parse_model

    overrides = {name: value for name, value in {"k1": k1, "k2": k2, "lambda": weight}.items() if value is not None}
    reranking = parse_model(api.Rerank, overrides, "--") if overrides else rerank
    result = api.evaluate(file, data=data, protocol=protocol, rerank=reranking, ap=ap, by_camera=by_camera)
    if as_json:
        print(json.dumps(result, indent=1))
    else:
        _print_scores(result)
        if by_camera:
            _print_camera_pairs(result["camera_pairs"])


def export_onnx(
    model: Path,
    /,
    *,
    out: OutputFile,
    tracker: Annotated[
        Literal["boxmot", "ultralytics", "fastreid", "deepstream"] | None, Parameter(name="--for")
    ] = None,
) -> None:
    """Export a model to ONNX, and verify it in onnxruntime.

    Parameters
    ----------
    model
        A model directory that train or auto wrote.
    tracker
        Accept this tracker's input format, and print its settings. Default: uint8 pixels.
    """
    from reidsearch import api

    difference = api.export_onnx(model, out, tracker=tracker)
    print(f"Wrote {quote_path(out)}. In onnxruntime it differs from torch by at most {difference:.1g}.")
    if tracker:
        print(f"\n{api.tracker_config(model, out, tracker)}")


def _print_camera_pairs(pairs: list[dict[str, Any]]) -> None:
    if not pairs:
        return
    cells = {(pair["query_camera"], pair["gallery_camera"]): f"{pair['mAP']:.1f}" for pair in pairs}
    query_cameras, gallery_cameras = (
        sorted(set(cameras), key=lambda name: (len(name), name)) for cameras in zip(*cells, strict=True)
    )
    print("\nmAP of each row's queries in each column's gallery, without re-ranking:")
    rows = [[query, *(cells.get((query, gallery), "-") for gallery in gallery_cameras)] for query in query_cameras]
    print_table(["camera", *gallery_cameras], rows, numeric=gallery_cameras)
    worst_pair = min(pairs, key=lambda pair: pair["mAP"])
    print("The weakest is from {query_camera} to {gallery_camera}, on {queries:,} queries.".format(**worst_pair))


def _print_scores(result: dict[str, Any]) -> None:
    from reidsearch.records import PROXY, describe_score_context, format_untrained_warning, list_metrics

    if scores_without_rerank := result.get("without_rerank"):
        scores_by_label = {"re-ranked": result, "without re-ranking": scores_without_rerank}
    else:
        scores_by_label = {result.get("variant", ""): result}
    scores_by_label |= result.get("other_variants", {})
    metrics = list_metrics(result)
    rows = [[label, *(f"{scores[metric]:.2f}" for metric in metrics)] for label, scores in scores_by_label.items()]
    print_table(["", *metrics], rows, numeric=metrics)
    untrained_scores = result.get("untrained")
    context = describe_score_context("mAP", result, untrained_scores)
    print(context if PROXY in result else f"Protocol: {result['protocol']}, {result['ap']} AP. {context}")
    if warning := format_untrained_warning("mAP", result, untrained_scores):
        print(f"This model is {warning}. Increase train.steps, or search train.lr.")
