"""Errors that are shown to the user as a message instead of a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """An error in a config, a data set or a command. The message names the cause and the remedy."""


class CorruptFileError(UserError):
    """A file of a study is missing, truncated or invalid."""


class DivergenceError(Exception):
    """The loss or the embeddings became NaN or infinite."""


def suggest_closest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `valid_names` to the mistyped `name`, or "" if there are none."""
    matches = difflib.get_close_matches(name, list(valid_names), n=1, cutoff=0)
    return f"Did you mean {matches[0]}?" if matches else ""
