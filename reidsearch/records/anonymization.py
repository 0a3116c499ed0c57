"""Removing directories and error details from records that leave the machine."""

import re
from typing import Any, TypeVar

from pydantic import BaseModel

from reidsearch.records import Trial
from reidsearch.utils.secret import hash_with_secret

RecordT = TypeVar("RecordT", bound=BaseModel)

_DIRECTORY = re.compile(r"""^/(.*/)?|(?<=[\s'"=:,(\[])/\S.*/""", re.DOTALL)
"""From the start of an absolute path to the text's last slash, since a directory name may contain any character."""
_PUBLIC_CAUSE = re.compile(
    r"the \w+ (was|were) not finite (by|at) step \d+|it left the space before it ended|out of memory"
    r"|\w+(Error|Exception)(?=:|$)"
)


def anonymize_paths(value: Any) -> Any:
    """Return JSON-like `value` with the directory of each absolute path replaced by a keyed hash.

    /home/ann/market becomes private-1f0c9a2e/market. Equal paths stay equal and distinct paths stay distinct, so
    records that refer to each other by path still do.
    """
    if isinstance(value, str):
        return _DIRECTORY.sub(lambda match: f"private-{hash_with_secret(match[0])[:8]}/", value)
    if isinstance(value, dict):
        return {key: anonymize_paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [anonymize_paths(item) for item in value]
    return value


def anonymize_record(record: RecordT) -> RecordT:
    """Return a copy of `record` with `anonymize_paths` applied to every field."""
    return record.model_validate(anonymize_paths(record.model_dump()))


def anonymize_trial(trial: Trial) -> Trial:
    """Return an anonymized copy of `trial`, with only the type of its `cause`, which may name a file or identity."""
    public_trial = anonymize_record(trial)
    if trial.cause and trial.state != "pruned":
        public_trial.cause = match[0] if (match := _PUBLIC_CAUSE.match(trial.cause)) else "an error"
    return public_trial
