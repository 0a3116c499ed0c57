"""Sweeps: curves over one key and tables of variants, with all other values fixed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from reidsearch.config.batch_size import ReferenceBatch, can_derive_identities
from reidsearch.config.keys import (
    FlatConfig,
    build_config,
    check_effective_keys,
    flatten_config,
    get_effective_values,
    parse_model,
)
from reidsearch.config.recipes import list_builtin_files, locate_file, read_recipe, resolve_overrides, resolve_paths
from reidsearch.config.section import Section
from reidsearch.config.space import ExperimentFile
from reidsearch.config.yaml_files import read_yaml
from reidsearch.errors import UserError, suggest_closest_name
from reidsearch.migrations.defaults import get_default_sweep_split
from reidsearch.migrations.formats import FORMAT, get_implied_values

VARIANTS_GROUP = "variants"
MAX_SEEDS = 1000
NonEmptyList = Annotated[list[Any], Field(min_length=1)]
PublishedScores = dict[str, dict[str, float]]
"""Published scores, by data set name and then by metric."""

_NO_CALIBRATION = {"data.calibration": 0.0}
"""A sweep saves no model, so it holds out no identities for calibration."""


class Variant(Section):
    """A row of a sweep's table, as it is written in the file."""

    set: FlatConfig = Field(default_factory=dict)
    best_of: dict[str, NonEmptyList] = Field(
        default_factory=dict, max_length=1, description="Values of one key, of which the best on validation is used"
    )


class SweepFile(ExperimentFile):
    """The content of a sweep file."""

    seeds: PositiveInt = Field(3, le=MAX_SEEDS)
    folds: bool = Field(False, description="Repeat n also uses RegDB's split n")
    split: Literal["validation", "test"] | None = Field(None, description="Split to score; validation if omitted")
    curves: dict[str, NonEmptyList] = Field(default_factory=dict)
    variants: dict[str, Variant | None] = Field(default_factory=dict)
    published: dict[str, PublishedScores] = Field(
        default_factory=dict, description="Published scores, by variant name or by key=value"
    )

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not self.curves and not self.variants:
            raise ValueError("a sweep needs `curves` or `variants`.")
        return self


class Option(Section):
    """One config of a condition: `params` are the values that it varies, and `config` its effective flat values."""

    params: FlatConfig
    config: FlatConfig
    reference_batch: ReferenceBatch | None = None
    """Present if `params` sets `train.images` at a constant batch size."""


class Condition(Section):
    """A curve point or table row on one data set. If it has several options, the best on validation is used."""

    group: str
    label: Any
    data: str | None
    options: list[Option]
    published: PublishedScores


class Sweep(Section):
    """A sweep with its recipe resolved."""

    conditions: list[Condition]
    split: Literal["validation", "test"]
    folds: bool

    def get_repeat_config(self, option: Option, number: int) -> FlatConfig:
        """Return the flat config of repeat `number` of `option`. All conditions share its seed, so they are paired."""
        config = option.config | {"train.seed": option.config["train.seed"] + number}
        return config | {"data.fold": number + 1} if self.folds else config


def load_sweep(
    name: str | Path, overrides: FlatConfig | None, data: Sequence[str | Path], cpu_size: bool, began_in: int = FORMAT
) -> tuple[Sweep, SweepFile]:
    """Load and validate a sweep, and return it with the parsed file. Raise UserError if it is invalid.

    Parameters
    ----------
    name
        A file, or the name of a built-in sweep.
    overrides
        Config values for every run.
    data
        The data sets, on each of which every condition runs. If empty, the recipe's data is used.
    cpu_size
        Whether to replace a built-in recipe with its `-cpu` version.
    began_in
        The format version in which a resumed study began, whose defaults it keeps.
    """
    path = locate_file(name, "sweeps")
    file = parse_model(SweepFile, read_yaml(path))
    recipe = file.recipe
    defaults = get_implied_values(began_in, path) | get_implied_values(file.format, path)
    split = file.split or get_default_sweep_split(min(began_in, file.format))
    if cpu_size and f"{recipe}-cpu" in list_builtin_files("recipes"):
        recipe += "-cpu"
    elif cpu_size and not recipe.endswith(("-cpu", "toy", "quickstart")):
        raise UserError(f"--cpu-size supports only the built-in recipes. Scale {recipe} down with --set.")
    fixed_values = file.get_overrides(path) | resolve_overrides(overrides, None)
    rows = [
        (key, value, f"{key}={value}", Variant(set={key: value})) for key in file.curves for value in file.curves[key]
    ]
    rows += [(VARIANTS_GROUP, label, label, variant or Variant()) for label, variant in file.variants.items()]
    if unknown_labels := file.published.keys() - (labels := [row[2] for row in rows]):
        hint = suggest_closest_name(min(unknown_labels), labels)
        raise UserError(f"published: {min(unknown_labels)} is neither a variant nor a curve point. {hint}")
    conditions, configs = [], []
    for data_path in [*data] or [""]:
        base = (
            defaults
            | read_recipe(recipe, path.parent)
            | _NO_CALIBRATION
            | fixed_values
            | resolve_overrides(None, data_path)
        )
        for group, label, published_label, variant in rows:
            variant_values = resolve_paths(flatten_config(variant.set), path.parent)
            options = []
            for option_values in [{key: value} for key, values in variant.best_of.items() for value in values] or [{}]:
                params, reference = variant_values | option_values, None
                configs.append(config := build_config(base | params))
                check_effective_keys(params, config)
                if can_derive_identities(params) and file.uses_constant_batch_size(began_in):
                    reference = ReferenceBatch.from_base(base, params)
                    config = reference.apply_overrides(config)
                options.append(Option(params=params, config=get_effective_values(config), reference_batch=reference))
            scores = file.published.get(published_label, {})
            conditions.append(
                Condition(group=group, label=label, data=config.data.path, options=options, published=scores)
            )
    check_effective_keys(fixed_values, *configs)
    return Sweep(conditions=conditions, split=split, folds=file.folds), file
