"""Loading a model directory, and embedding image files with it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import safetensors.torch
import torch

from reidsearch.config.schema import DataConfig
from reidsearch.data.dataset import CATEGORIES, Dataset, mask_rows, with_column
from reidsearch.data.images import decode_image, map_chunks
from reidsearch.data.inference_inputs import list_images_to_embed, resolve_input_path
from reidsearch.data.validation import raise_if_invalid
from reidsearch.errors import UserError
from reidsearch.evaluation.embedding_files import to_vector_column
from reidsearch.inference.model_snapshot import read_snapshot
from reidsearch.models.ensemble import build_model_network
from reidsearch.records.calibration import Calibration
from reidsearch.training import devices
from reidsearch.training.embedder import Embedder
from reidsearch.utils.console import get_logger
from reidsearch.utils.files import compute_content_key, write_atomically

logger = get_logger(__name__)

MODEL_KEY_METADATA = b"reidsearch.model"
"""The Parquet metadata entry that holds the `key` of the model that wrote an embeddings file."""


class Model:
    """A trained model, loaded from a directory that `train` or `auto` wrote.

    Attributes
    ----------
    embedder
        The torch module. It maps uint8 RGB images, [batch, height, width, 3], to a tuple that starts with their
        L2-normalised embeddings, [batch, dim].
    dim
        The length of an embedding.
    """

    @devices.preserve_rng_and_threads()
    def __init__(self, directory: str | Path, device: str | None = None) -> None:
        """Load `directory` onto the torch `device`, by default a GPU if one is usable. Raise UserError if invalid."""
        self.directory = directory = Path(directory).expanduser().absolute()
        self.snapshot, weights = read_snapshot(directory)
        self.config = self.snapshot.config
        network = build_model_network(self.config)
        self.key = compute_content_key([compute_content_key(weights), self.config.input.size, self.config.test.mirror])
        """Equal for models whose embeddings can be compared."""
        try:
            network.load_state_dict(safetensors.torch.load(weights))
        except (RuntimeError, safetensors.SafetensorError) as error:
            raise UserError(
                f"The weights in {directory} are corrupt, or do not match its config.yaml: {str(error)[:300]}"
            ) from None
        torch_device = torch.device(device) if device else devices.get_default_device()
        devices.configure_runtime(self.config.runtime, torch_device)
        devices.move_to_device(network, self.config.runtime, torch_device)
        self.dim = network.dim
        self.embedder = Embedder(network, self.config)

    @property
    def calibration(self) -> Calibration | None:
        """The cosine threshold for a pair of images of one identity; None if no identity was held out to set it."""
        return self.snapshot.read_calibration()

    @property
    def data(self) -> DataConfig:
        """The data settings with which the model reads other data, under the current split version for any format."""
        return self.config.data.model_copy(
            update={"seen_by": str(self.directory), "split_version": DataConfig().split_version}
        )

    def embed(self, paths: Sequence[str | Path]) -> np.ndarray:
        """Return the L2-normalised float32 embeddings, [images, dim], of the list of image files `paths`.

        Raises UserError if `paths` is empty or a single path, or if an image is unreadable.
        """
        if isinstance(paths, str | Path):
            raise UserError(
                f"paths must be a list of image files, but is {paths}. For a directory or manifest, use api.embed."
            )
        return self.compute_outputs(list(map(str, paths)))["vectors"].cpu().numpy()

    def embed_to_file(self, images: str | Path, file: Path) -> pa.Table:
        """Embed `images` into the Parquet `file`, and return its table.

        `images` is an image file, a directory or a manifest. If it has queries and a gallery, only those are embedded.
        """
        if file.resolve() == Path(images).expanduser().resolve():
            raise UserError(f"The embeddings would replace the input {images}. Choose another output file with -o.")
        dataset = list_images_to_embed(resolve_input_path(images), self.data)
        if dataset.seen and (trained_on := mask_rows(dataset.table, dataset.grouping_column, *dataset.seen)).any():
            note = f"{trained_on.sum():,} rows are marked as trained_on. `evaluate` uses none of them as a query."
            marked_table = dataset.table.append_column("trained_on", pa.array(trained_on))
            dataset = replace(dataset, table=marked_table).with_messages([note])
        table = self.embed_dataset(dataset).replace_schema_metadata({MODEL_KEY_METADATA: self.key})
        with write_atomically(file, table.nbytes) as temporary_path, temporary_path.open("wb") as stream:
            pyarrow.parquet.write_table(table, stream, use_dictionary=False)
        return table

    def embed_dataset(self, dataset: Dataset) -> pa.Table:
        """Return the table of `dataset` with a column for each model output. Predictions fill only missing labels."""
        raise_if_invalid(dataset.name, dataset.problems)
        for note in dataset.notes:
            logger.info(note)
        table = dataset.table.drop_columns({"origin", "track", "time"} & set(dataset.table.column_names))
        outputs = self.compute_outputs(table["path"].to_pylist())
        outputs = {"embedding": outputs.pop("vectors")} | outputs
        for name, output in outputs.items():
            if name in CATEGORIES:
                predictions = (CATEGORIES[name][index] for index in output.tolist())
                labels = [
                    label or prediction for label, prediction in zip(table[name].to_pylist(), predictions, strict=True)
                ]
                table = with_column(table, name, labels)
            else:
                table = table.append_column(name, to_vector_column(output))
        return table

    def compute_outputs(self, paths: list[str]) -> dict[str, torch.Tensor]:
        """Return the outputs for the image files `paths`, by their field names in `Embeddings`."""
        if not paths:
            raise UserError("There are no images to embed.")
        size, contrast = self.config.input.size, self.config.data.contrast
        chunks = map_chunks(
            lambda chunk: np.stack([decode_image(path, size, contrast) for path in chunk]),
            paths,
            "Embedding",
            allow_processes=False,
        )
        outputs = self.embedder.embed_batches(
            batch for chunk in chunks for batch in torch.from_numpy(chunk).split(self.embedder.batch_size)
        )
        return {"vectors": outputs.pop("embedding")} | outputs
