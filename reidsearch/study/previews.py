"""Reading of a trial's preview: the arrays from which a report plots its embeddings and rankings."""

import zipfile
from pathlib import Path

import numpy as np

from reidsearch.utils.console import get_logger

logger = get_logger(__name__)


Preview = dict[str, np.ndarray]


def read_preview(file: Path) -> Preview | None:
    """Return the arrays of the .npz `file` by name, or None if it is missing or damaged."""
    try:
        with np.load(file) as arrays:
            return dict(arrays)
    except FileNotFoundError:
        return None
    except (zipfile.BadZipFile, ValueError, EOFError):
        logger.warning(f"{file} is damaged, so the report omits that trial's images. Its scores are not affected.")
        return None
