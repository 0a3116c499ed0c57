"""Loading of user code that is referenced as `module:object` or `file.py:object`."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from reidsearch.errors import UserError
from reidsearch.utils.files import compute_content_key


def is_plugin(name: str) -> bool:
    """Return whether `name` is a plugin reference, and not a built-in, timm or Hugging Face Hub name."""
    return ":" in name and not name.startswith(("hf-hub:", "hf_hub:"))


def get_source_file(reference: str) -> Path | None:
    """Return the file of a `file.py:object` reference, or None for any other `reference`."""
    source = reference.rpartition(":")[0]
    return Path(source) if source.endswith(".py") else None


def load_object(reference: str) -> Callable[..., Any]:
    """Import and return the object that `reference` names. Raise UserError if that fails."""
    source, _, name = reference.rpartition(":")
    file = get_source_file(reference)
    try:
        return getattr(_import_file(file) if file else importlib.import_module(source), name)
    except Exception as error:
        raise UserError(
            f"Cannot load {reference} ({type(error).__name__}: {error}). Expected file.py:Name or module:Name."
        ) from error


def _import_file(file: Path) -> object:
    """Import `file` under a module name derived from its content, so that an edited file is imported again."""
    name = f"reidsearch_plugin_{compute_content_key(file.read_bytes())}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
