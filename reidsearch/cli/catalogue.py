"""Commands that list and copy the built-in files, and describe the config keys."""

import json
import shutil
from pathlib import Path
from typing import Annotated, Literal, get_args

from cyclopts import Parameter

from reidsearch.cli.options import Assignments, parse_overrides
from reidsearch.cli.output import print_table, quote_path
from reidsearch.errors import UserError


def list_files() -> None:
    """List the built-in recipes, spaces and sweeps."""
    from reidsearch.config.recipes import FileKind, list_builtin_files

    for kind, command in zip(get_args(FileKind), ("train", "search", "sweep"), strict=True):
        print(f"{kind}, for `reidsearch {command} NAME`")
        for name, file in list_builtin_files(kind).items():
            print(f"  {name:<20} {file.read_text(encoding='utf-8').splitlines()[0].removeprefix('# ')}")


def copy_file(
    kind: Literal["recipe", "space", "sweep"],
    name: str,
    /,
    *,
    out: Annotated[Path | None, Parameter(alias="-o")] = None,
) -> None:
    """Copy a built-in recipe, space or sweep for editing.

    Parameters
    ----------
    kind
        The kind of file.
    name
        Its name, as `reidsearch list` shows it.
    out
        The file to write. Default: NAME.yaml.
    """
    from reidsearch.config.recipes import locate_file

    source = locate_file(name, f"{kind}s")  # type: ignore[arg-type]
    target = out or Path(f"{name}.yaml")
    if target.exists():
        raise UserError(f"{target} already exists. Choose another file with -o.")
    shutil.copyfile(source, target)
    print(f"Wrote {quote_path(target)}")


def list_keys(recipe: str, /, *, set: Assignments = ()) -> None:
    """List a recipe's searchable keys, with their symbols, values and ranges.

    Parameters
    ----------
    recipe
        A YAML file, or a built-in recipe.
    """
    from reidsearch.config.catalogue import KeyDescription, list_searchable_keys
    from reidsearch.config.recipes import load_config

    keys = list_searchable_keys(load_config(recipe, parse_overrides(set)))
    rows = [
        [key.key, key.symbol, json.dumps(key.value).strip('"'), key.allowed_values, key.description] for key in keys
    ]
    print_table(KeyDescription._fields, rows, no_wrap=["key"])


def print_schema(kind: Literal["config", "space", "sweep"] = "space", /) -> None:
    """Print a JSON Schema, for completion in editors.

    Parameters
    ----------
    kind
        The kind of file. Default: space.
    """
    from reidsearch.config.catalogue import build_json_schema

    print(json.dumps(build_json_schema(kind), indent=1))
