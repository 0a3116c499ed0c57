"""Writing and reading the files of a model directory."""

import json
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import safetensors.torch
import torch

from reidsearch.config.keys import get_effective_values, to_document
from reidsearch.config.plugins import get_source_file
from reidsearch.config.schema import Config
from reidsearch.config.yaml_files import dump_yaml
from reidsearch.data.contrast import CONTRAST_RULES
from reidsearch.migrations.formats import FORMAT
from reidsearch.records.model_files import METRICS_FILE, WEIGHTS_FILE
from reidsearch.training.directory_swap import sync_files
from reidsearch.utils.files import write_atomically, write_bytes, write_text


def save_model(directory: Path, weights: dict[str, torch.Tensor], config: Config) -> None:
    """Write the state dict `weights`, `config`, preprocessing.json and MLmodel into `directory`.

    Plugin source files are copied too, so that the directory is self-contained.
    """
    values = get_effective_values(config)
    for key, value in values.items():
        if (key == "model.backbone" or key.startswith("plugins.")) and (file := get_source_file(value)):
            with write_atomically(directory / "code" / f"{key}.py") as temporary_path:
                shutil.copyfile(file, temporary_path)
            values[key] = f"code/{key}.py:{value.rpartition(':')[2]}"
    write_text(directory / "config.yaml", dump_yaml(to_document(values)))
    height, width = config.input.size
    preprocessing = {"format": FORMAT, "height": height, "width": width, "resize": "bicubic, to exactly this size"}
    preprocessing |= {"pixels": "uint8 RGB, [batch, height, width, 3]; the model normalises them", "compare": "cosine"}
    preprocessing |= {"contrast": config.data.contrast, "over_8_bits": CONTRAST_RULES[config.data.contrast]}
    write_text(directory / "preprocessing.json", json.dumps(preprocessing, indent=1))
    flavor = {"loader_module": "reidsearch.deployment.pyfunc", "python_version": platform.python_version()}
    write_text(directory / "MLmodel", dump_yaml({"flavors": {"python_function": flavor}}))
    state = {name: tensor.cpu().contiguous() for name, tensor in weights.items()}
    write_bytes(directory / WEIGHTS_FILE, safetensors.torch.save(state))


def read_weights(directory: Path) -> dict[str, torch.Tensor] | None:
    """Return the state dict of the model in `directory`, or None if its file is missing or corrupt."""
    try:
        return safetensors.torch.load_file(directory / WEIGHTS_FILE)
    except (FileNotFoundError, safetensors.SafetensorError):
        return None


@contextmanager
def stage_model_files(directory: Path) -> Iterator[Path]:
    """Yield a staging directory whose files move into `directory` if the block succeeds.

    `directory` has no weights file, and may hold the user's files. The weights move last, and no reader loads a
    model without them, so that one rename publishes the complete model.
    """
    staging_directory = directory / ".staging"
    shutil.rmtree(staging_directory, ignore_errors=True)
    try:
        yield staging_directory
        sync_files(staging_directory)
        files = filter(Path.is_file, staging_directory.rglob("*"))
        for file in sorted(files, key=lambda path: (path.name == WEIGHTS_FILE, path.name == METRICS_FILE)):
            target = directory / file.relative_to(staging_directory)
            target.parent.mkdir(exist_ok=True)
            file.replace(target)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
