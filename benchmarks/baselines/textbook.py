"""The baseline stack: torchreid's loader and engine, with our network and loss, in a standard Ray Tune `Tuner`."""

import contextlib
import io
import itertools
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.baselines.ranking import compute_cython_map
from reidsearch.config.keys import build_config
from reidsearch.config.schema import Config
from reidsearch.config.space import Range, SearchSpace
from reidsearch.data.dataset import TRAINING_SPLITS
from reidsearch.data.prepared_splits import prepare_splits
from reidsearch.data.validation import load_dataset
from reidsearch.losses.base import LossInputs
from reidsearch.losses.weighted_sum import WeightedLossSum
from reidsearch.models.network import build_network
from reidsearch.models.weights import resolve_weights_file
from reidsearch.training.schedule import get_learning_rate

TEST_BATCH = 100
"""As in torchreid's README."""


def list_split_images(config: Config) -> list[list[tuple[str, int, int]]]:
    """Return our training, query and gallery images for validation, as torchreid's (path, identity, camera) lists."""
    dataset = load_dataset(config.data)
    splits = prepare_splits(dataset, config.data, config.input.size, "validation")
    paths = dataset.select_rows(*TRAINING_SPLITS)["path"].to_pylist()
    train, scored = (
        [
            (paths[row], int(identity), int(camera))
            for row, identity, camera in zip(subset.rows, subset.identity, subset.camera, strict=True)
        ]
        for subset in (splits.train, splits.scored)
    )
    return [train, *([scored[row] for row in rows] for rows in splits.draws[0])]


def make_engine(config: Config, split: list[list[tuple[str, int, int]]], transforms: list[str]) -> Any:
    """Create a torchreid engine that trains the network and loss of `config` on `split`."""
    import torchreid
    from torchreid.reid import metrics
    from torchreid.reid.data import ImageDataset, datasets

    class ListedDataset(ImageDataset):
        def __init__(self, root: str = "", **options: Any) -> None:
            super().__init__(*split, **options)

    class Model(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = build_network(config, resolve_weights_file(config.model))
            self.objective = WeightedLossSum(config.losses, self.network.dim, data.num_train_pids)

        def forward(self, images: torch.Tensor) -> torch.Tensor:
            return self.network.neck(self.network.backbone.body.forward_features(images).mean((2, 3)))

    class Engine(torchreid.engine.Engine):
        steps = 0

        def forward_backward(self, batch: dict[str, Any]) -> dict[str, float]:
            images, labels = self.parse_data_for_train(batch)
            embedding = self.model(images)
            objective = self.model.objective
            loss, _ = objective(LossInputs(embedding, embedding, objective.class_weights, labels, labels, labels, {}))
            self.optimizer.param_groups[0]["lr"] = get_learning_rate(config.train, self.steps)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            self.steps += 1
            return {"loss": loss.item()}

    # torchreid's wheel lacks its compiled evaluator, so substitute fast-reid's.
    metrics.evaluate_rank = lambda distances, *labels, **_: (
        np.zeros(20),
        compute_cython_map(distances, list(labels)) / 100,
    )
    getattr(datasets, "__image_datasets")["listed"] = ListedDataset
    height, width = config.input.size
    batch = config.train.identities * config.train.images
    options = {"train_sampler": "RandomIdentitySampler", "num_instances": config.train.images, "transforms": transforms}
    options |= {"batch_size_train": batch, "batch_size_test": TEST_BATCH}
    # With one core for each trial, loading in the main process is faster than sharing that core with workers.
    data = torchreid.data.ImageDataManager("", "listed", None, height, width, workers=0, use_gpu=False, **options)
    engine = Engine(data, use_gpu=False)
    engine.model = Model()
    engine.optimizer = torchreid.optim.build_optimizer(engine.model, "adam", config.train.lr, weight_decay=0)
    engine.register_model("model", engine.model, engine.optimizer)
    return engine


def cycle_batches(engine: Any) -> Any:
    return itertools.chain.from_iterable(itertools.repeat(engine.train_loader))


def _run_trial(params: dict[str, Any], base: dict[str, Any], split: list[Any], evaluations: int) -> None:
    from ray import tune

    torch.set_num_threads(1)
    config = build_config(base | {key.replace("-", "."): value for key, value in params.items()})
    with contextlib.redirect_stdout(io.StringIO()):
        engine = make_engine(config, split, ["random_flip"])
        batches, loaders = cycle_batches(engine), engine.test_loader["listed"]
        for _ in range(evaluations):
            engine.set_model_mode("train")
            for batch in itertools.islice(batches, config.train.steps // evaluations):
                engine.forward_backward(batch)
            engine.set_model_mode("eval")
            _, mean_ap = engine._evaluate("listed", loaders["query"], loaders["gallery"], "cosine")
            tune.report({"mAP": 100 * mean_ap, "steps": engine.steps, "at": time.time()})


def run_search(space: SearchSpace, trials: int, log: Path, reuse: bool, parallel: int) -> None:
    """Search `space` with Optuna and ASHA, starting from the recipe, and append each trial's end to `log`.

    Tune's files go in the directory of `log`. Ray is unmodified, except that it is isolated from the network.
    """
    import ray
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    import reidsearch.tracking  # noqa: F401 (turns telemetry off)
    from reidsearch.execution.cleanup import start_cleanup_process
    from reidsearch.execution.connection import isolate_ray, restore_home

    class TrialEndLogger(tune.Callback):
        def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
            end = {"number": trials.index(trial)} | {key: trial.last_result[key] for key in ("at", "steps", "mAP")}
            with log.open("a") as file:
                file.write(json.dumps(end) + "\n")

        def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
            sys.exit(str(trial.get_error()))

    def to_tune_domain(dimension: Any) -> Any:
        return (
            (tune.loguniform if dimension.log else tune.uniform)(dimension.low, dimension.high)
            if isinstance(dimension, Range)
            else tune.choice(dimension.values)
        )

    config, evaluations = space.build_config({}), space.strategy.evaluations
    initial_point = {key.replace(".", "-"): value for key, value in space.get_params(config).items()}
    options = {"num_samples": trials, "reuse_actors": reuse, "max_concurrent_trials": parallel}
    with (
        contextlib.chdir(directory := log.parent),
        isolate_ray() as home,
        start_cleanup_process(home) as notify_started,
        ray.init("local", include_dashboard=False, log_to_driver=False),
    ):
        notify_started()
        restore_home()
        tune.Tuner(
            tune.with_parameters(_run_trial, base=space.base, split=list_split_images(config), evaluations=evaluations),
            param_space={key.replace(".", "-"): to_tune_domain(dimension) for key, dimension in space.search.items()},
            tune_config=tune.TuneConfig(
                metric="mAP",
                mode="max",
                search_alg=OptunaSearch(points_to_evaluate=[initial_point], seed=space.strategy.seed),
                scheduler=ASHAScheduler(max_t=evaluations),
                **options,
            ),
            run_config=tune.RunConfig(
                storage_path=str(directory),
                verbose=0,
                callbacks=[
                    MLflowLoggerCallback(f"sqlite:///{directory}/mlflow.db", experiment_name="textbook"),
                    TrialEndLogger(),
                ],
            ),
        ).fit()
