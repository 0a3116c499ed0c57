"""The local files that a space or sweep refers to, which are all that a submitted job uploads."""

import ast
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reidsearch.config.plugins import get_source_file, is_plugin
from reidsearch.config.yaml_files import read_yaml
from reidsearch.errors import UserError


class ReferencedFiles:
    """Collects files by following `recipe`, plugin references, and plugins' imports of sibling modules.

    Only relative references are followed. An absolute path refers to the cluster's head node.
    """

    def __init__(self) -> None:
        self._files: set[Path] = set()
        self._modules: set[Path] = set()

    def add_yaml(self, file: Path) -> None:
        """Add a space, sweep or recipe, and everything that it refers to."""
        if (file := _normalize_path(file)) in self._files:
            return
        self._files.add(file)
        content = read_yaml(file)
        recipe = Path(str(content.get("recipe", "")))
        if not recipe.is_absolute() and (file.parent / recipe).is_file():  # otherwise it is a built-in recipe
            self.add_yaml(file.parent / recipe)
        for reference in find_plugin_references(content):
            if not self.add_plugin(reference, file.parent) and (plugin_file := _get_relative_file(reference)):
                raise UserError(f"{file} refers to {reference}, but {file.parent / plugin_file} does not exist.")

    def add_plugin(self, reference: str, directory: Path) -> Path | None:
        """Add the code of `file.py:Name` or `module:Name` from `directory`. Return its file, if that is a file.py."""
        if not get_source_file(reference):
            self._add_module(reference.rpartition(":")[0], directory)
        elif (relative_file := _get_relative_file(reference)) and (directory / relative_file).is_file():
            self._files.add(file := _normalize_path(directory / relative_file))
            self._add_imports(file)
            return file
        return None

    def get_upload_path(self, file: Path) -> Path:
        """Return the path of an added file in the upload. It is final only once all files are added."""
        return _normalize_path(file).relative_to(os.path.commonpath([path.parent for path in self._files]))

    def list_uploads(self) -> dict[Path, Path]:
        """Return each local file by its path in the upload. Modules are at the top, which is on the job's sys.path."""
        modules = {Path(module.name): module for module in self._modules}
        return modules | {self.get_upload_path(file): file for file in self._files}

    def _add_module(self, name: str, directory: Path) -> None:
        if name.isidentifier() and (file := directory / f"{name}.py").is_file() and file not in self._modules:
            self._modules.add(file)
            self._add_imports(file)

    def _add_imports(self, file: Path) -> None:
        try:
            tree = ast.parse(file.read_bytes(), file)
        except SyntaxError as error:
            raise UserError(f"{file} is not valid Python: {error}") from None
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._add_module(alias.name, file.parent)
            elif isinstance(node, ast.ImportFrom) and node.module:
                self._add_module(node.module, file.parent)


def find_plugin_references(value: Any) -> Iterator[str]:
    """Yield each string of the form `file.py:Name` or `module:Name` among the nested values of a YAML document."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from find_plugin_references(item)
    elif isinstance(value, str) and is_plugin(value):
        yield value


def _get_relative_file(reference: str) -> Path | None:
    file = get_source_file(reference)
    return file if file and not file.expanduser().is_absolute() else None


def _normalize_path(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (a symbolic link keeps its name)
