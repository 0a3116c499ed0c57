"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from reidsearch.config.launch import Launch

Assignments = Annotated[
    tuple[str, ...],
    Parameter(name="--set", help="A config override KEY=VALUE, such as train.lr=1e-3. May be repeated."),
]
DataPath = Annotated[
    Path | None, Parameter(help="A data set's directory or manifest. Default: the generated demo data.")
]
LaunchOptions = Annotated[Launch, Parameter(name="*", group="Cluster and services")]
DryRun = Annotated[bool, Parameter(help="Validate all inputs and estimate the duration, without running trials.")]
AsJson = Annotated[bool, Parameter(name="--json", help="Print the result as JSON.")]


def parse_overrides(assignments: tuple[str, ...]) -> dict[str, Any]:
    """Parse the KEY=VALUE strings of `--set` into a dict by flat key. The import is deferred to keep `--help` fast."""
    from reidsearch.config.recipes import parse_assignments

    return parse_assignments(assignments)
