"""Small configs, images and commands for the tests."""

import itertools
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from reidsearch import api
from reidsearch.config.keys import build_config, get_effective_values, to_document
from reidsearch.config.recipes import read_recipe
from reidsearch.config.yaml_files import dump_yaml
from reidsearch.training.loop import TrainingLoop
from reidsearch.training.trainer import Trainer
from reidsearch.training.workload import WorkloadFactory

ROOT = Path(__file__).parents[1]
TINY = {
    "model.backbone": "test_resnet",
    "model.pretrained": False,
    "input.size": [32, 16],
    "train.steps": 12,
    "train.identities": 4,
    "train.images": 2,
    "runtime.threads": 1,
}
TINY_VIT = TINY | {"model.backbone": "test_vit", "input.size": [48, 32], "model.tokens": 2}
LR = {"train.lr": {"low": 1e-4, "high": 1e-2, "log": True}}
COMMAND = [sys.executable, "-m", "reidsearch"]

_seeds = itertools.count()


def make_tiny_config(data, recipe="ratio-cpu", **overrides):
    """Return a config that trains in a moment. `overrides` are flat keys, with __ for the dots."""
    tiny_values = TINY_VIT if recipe.startswith("tvtr") else TINY
    flat_overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    return build_config(
        read_recipe(recipe) | tiny_values | {"input.crop": None, "data.path": str(data)} | flat_overrides
    )


def train_tiny_model(data, out, recipe="ratio-cpu", split="test", **overrides):
    """Train a tiny model into `out`, and return its metrics."""
    config_file = write_yaml(
        out.with_suffix(".yaml"), **to_document(get_effective_values(make_tiny_config(data, recipe, **overrides)))
    )
    return api.train(config_file, out=out, split=split)


def write_smooth_image(path, seed, noise=0):
    """Write a low-frequency image. Images of one `seed` are near-duplicates, and those of different seeds are not."""
    path.parent.mkdir(parents=True, exist_ok=True)
    coarse = Image.fromarray(np.random.default_rng(seed).integers(40, 200, size=(8, 4, 3), dtype=np.uint8))
    pixels = np.asarray(coarse.resize((32, 64), Image.Resampling.BICUBIC))
    Image.fromarray(
        pixels + np.random.default_rng(next(_seeds)).integers(noise + 1, size=pixels.shape, dtype=np.uint8)
    ).save(path)
    return path


def create_trainer(config):
    return Trainer(config, WorkloadFactory().prepare_workload(config, "validation"))


def run_to_completion(config, split="validation", evaluations=1):
    run = TrainingLoop(config, WorkloadFactory().prepare_workload(config, split), evaluations)
    while not run.progress.final:
        run.advance_training()
    return run


def write_yaml(path, **content):
    path.write_text(dump_yaml(content), encoding="utf-8")
    return path


def write_space(directory, search=LR, set=None, recipe="ratio-cpu", **file_keys):
    """Write a space of tiny trials. It has no pruner unless `file_keys` names one, since their scores are noise."""
    file_keys.setdefault("pruner", "none")
    return write_yaml(directory / "space.yaml", recipe=recipe, set=TINY | (set or {}), search=search, **file_keys)


def write_noise_image(path, size=(8, 16)):
    """Write a random image of `size` (width, height) that differs from every other image of this test run."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(next(_seeds)).integers(256, size=(*size[::-1], 3), dtype=np.uint8)).save(path)
    return path


def write_regdb_tree(root):
    """Write a RegDB directory of twelve identities, with two folds."""
    (root / "idx").mkdir(parents=True)
    for modality in ("Visible", "Thermal"):
        files = [
            f"{modality}/{identity}/male_{pose}_{modality[0].lower()}_05528_{identity}.bmp"
            for identity in range(12)
            for pose in ("front", "back")
        ]
        for file in files:
            write_noise_image(root / file)
        for split, fold, split_files in (
            ("train", 1, files[:16]),
            ("test", 1, files[16:]),
            ("train", 2, files[4:]),
            ("test", 2, files[:4]),
        ):
            (root / "idx" / f"{split}_{modality.lower()}_{fold}.txt").write_text(
                "".join(f"{file} 0\r\n" for file in split_files)
            )
    return root


def run_cli(*arguments, ok=True, **options):
    """Run the command line in a subprocess. Assert that it prints no traceback, and succeeds if and only if `ok`."""
    result = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=400, **options)
    assert "Traceback" not in result.stderr, result.stderr
    assert (result.returncode == 0) == ok, result.stdout + result.stderr
    return result


def wait_until(condition, timeout_seconds=120):
    """Poll `condition` until it returns a true value, and return that."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"Timed out after {timeout_seconds} s")
        time.sleep(0.1)
    return result


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def get_mlflow_runs(study_directory, uri=None):
    """Return the MLflow client, the study's parent run, and its child runs in order of start time."""
    import reidsearch.tracking  # noqa: F401 (turns telemetry off)

    import mlflow  # isort: skip

    client = mlflow.MlflowClient(uri or f"sqlite:///{study_directory}/mlflow.db")
    runs = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    [parent] = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    return client, parent, sorted((run for run in runs if run is not parent), key=lambda run: run.info.start_time)
