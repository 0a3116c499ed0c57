"""Search spaces: a recipe, the values to search, and how to search them."""

import itertools
import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from reidsearch.config.batch_size import ReferenceBatch, can_derive_identities
from reidsearch.config.keys import (
    FlatConfig,
    build_config,
    check_effective_keys,
    check_known_keys,
    drop_prefixes,
    fill_defaults,
    flatten_config,
    get_effective_values,
    get_key_fields,
    parse_model,
)
from reidsearch.config.recipes import (
    is_path_value,
    list_builtin_files,
    locate_file,
    read_recipe,
    resolve_layer,
    resolve_overrides,
    resolve_paths,
)
from reidsearch.config.schema import Config
from reidsearch.config.section import Section
from reidsearch.config.yaml_files import read_yaml
from reidsearch.errors import UserError
from reidsearch.migrations.defaults import get_default_constant_batch_size
from reidsearch.migrations.formats import FORMAT, get_implied_values

MAX_GRID_POINTS = 10_000
MAX_RANGE_STEPS = 1_000_000
UNSEARCHABLE_PREFIXES = ("data.", "test.ap", "train.seed", "plugins.", "runtime.threads", "runtime.workers")
"""Prefixes of the keys that must be equal in all trials for their scores to be comparable."""

ConfigValidator = Callable[[Config], None]
"""Raises UserError for a config whose error shows only when its network is built."""


class Range(Section):
    """A numeric search dimension from `low` to `high` inclusive: linear, logarithmic, or discrete with `step`."""

    low: float
    high: float
    log: bool = False
    step: float | None = Field(default=None, gt=0)
    integer: bool = False

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low ({self.low:g}) must be below high ({self.high:g}).")
        if self.log and (self.low <= 0 or self.step):
            raise ValueError(f"a log range needs low above 0 and no step, got {self}.")
        if self.integer and any(value % 1 for value in (self.low, self.high, self.step or 1)):
            raise ValueError(f"the key is an integer, so low, high and step must be integers, got {self}.")
        if self.step and (self.high - self.low) / self.step > MAX_RANGE_STEPS:
            raise ValueError(f"step {self.step:g} gives over {MAX_RANGE_STEPS:,} values. Increase or omit it.")
        return self

    def __str__(self) -> str:
        """Return the range in the YAML syntax of a space file."""
        parts = [f"low: {self.low:.12g}", f"high: {self.high:.12g}"]
        if self.log:
            parts.append("log: true")
        if self.step:
            parts.append(f"step: {self.step:.12g}")
        return f"{{{', '.join(parts)}}}"

    @property
    def count(self) -> float:
        """The number of values, which is infinite for a continuous range."""
        step = self.step or self.integer
        return math.floor((self.high - self.low) / step + 1e-9) + 1 if step else math.inf

    def cast_value(self, value: float) -> float:
        """Round `value` to an integer in an integer range, or to 12 decimals in a range with a step."""
        return round(value) if self.integer else round(value, 12) if self.step else value

    @property
    def last(self) -> float:
        """The largest value, which is below `high` if the step does not divide the range."""
        return self.cast_value(self.low + (self.count - 1) * self.step) if self.step else self.high

    def clamp_value(self, value: float) -> float:
        """Return the value of the range that is nearest to `value`."""
        if self.step:
            value = self.low + self.step * round((value - self.low) / self.step)
        return self.cast_value(min(max(value, self.low), self.last))

    def to_position(self, value: float) -> float:
        """Map `value` to a position from 0 to 1, on the range's linear or logarithmic scale."""
        scale = math.log if self.log else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))

    def from_position(self, position: Any) -> Any:
        """Map `position`, a number or an array, back to values. This is the inverse of `to_position`."""
        return (
            self.low * (self.high / self.low) ** position if self.log else self.low + (self.high - self.low) * position
        )

    @property
    def values(self) -> list[Any]:
        """Every value of a discrete range."""
        return [self.cast_value(self.low + index * (self.step or 1)) for index in range(int(self.count))]

    @property
    def samples(self) -> list[Any]:
        """The values at which the dimension is validated: its two bounds."""
        return [self.cast_value(self.low), self.cast_value(self.high)]

    def contains_value(self, value: Any) -> bool:
        """Return whether `value` is within the bounds, and on a step if the range has one."""
        is_within_bounds = value is not None and self.low <= value <= self.high
        return is_within_bounds and (
            not self.step or abs(math.remainder(value - self.low, self.step)) < 1e-9 * self.step
        )


class Choice(Section):
    """A categorical search dimension, with the same interface as `Range`."""

    values: list[Any] = Field(min_length=1)

    def __str__(self) -> str:
        return json.dumps(self.values)

    @property
    def count(self) -> float:
        return len(self.values)

    @property
    def samples(self) -> list[Any]:
        return self.values

    def contains_value(self, value: Any) -> bool:
        return value in self.values


class Strategy(Section):
    """How a space is searched: the sampler, the pruner and the objectives."""

    sampler: Literal["prior", "tpe", "gp", "cmaes", "qmc", "random", "grid"] = "prior"
    pruner: Literal["median", "asha", "hyperband", "none"] = "median"
    evaluations: PositiveInt = Field(default=4, le=1000, description="Number of evenly spaced validations per trial")
    prune_after: float = Field(default=0.25, gt=0, le=1, description="Fraction of the steps before pruning starts")
    latency: bool = Field(default=False, description="Minimise embedding latency as a second objective")
    metric: Literal["mAP", "mINP", "rank1", "proxy"] = "mAP"
    seed: int = Field(default=0, ge=0, lt=2**31, description="Random seed of the sampler")


class ExperimentFile(Section):
    """The keys that space files and sweep files have in common."""

    format: int = FORMAT
    recipe: str
    plugins: dict[str, str] = Field(default_factory=dict)
    set: FlatConfig | None = None
    constant_batch_size: bool | None = Field(
        default=None, description="Derive train.identities from a varied train.images; true if omitted"
    )

    def uses_constant_batch_size(self, began_in: int) -> bool:
        """Return whether P compensates for a varied K, in a study that began in the format version `began_in`."""
        if self.constant_batch_size is None:
            return get_default_constant_batch_size(min(began_in, self.format))
        return self.constant_batch_size

    def get_overrides(self, path: Path) -> FlatConfig:
        """Return the flat values of `set` and `plugins`, with paths resolved against the parent of `path`."""
        return resolve_layer(flatten_config(self.set or {}) | flatten_config(self.plugins, "plugins."), path.parent)


class SpaceFile(Strategy, ExperimentFile):
    """The content of a search space file."""

    search: FlatConfig = Field(min_length=1)
    trials: PositiveInt | None = None
    time: str | None = None


class SearchSpace(Section):
    """A search space with its recipe resolved. `base` holds the flat values of trial 0."""

    base: FlatConfig
    search: dict[str, Range | Choice]
    strategy: Strategy
    reference_batch: ReferenceBatch | None = None
    """Present if `train.images` is searched at a constant batch size."""

    def build_config(self, point: FlatConfig) -> Config:
        """Return the config of `point`, which holds values of searched keys. Raise UserError if it is invalid."""
        config = build_config(self.base | point)
        return self.reference_batch.apply_overrides(config) if self.reference_batch else config

    @property
    def paths(self) -> FlatConfig:
        """The current value of each fixed path key. Files may have moved since a trial was recorded."""
        return {key: value for key, value in self.base.items() if is_path_value(key, value) and key not in self.search}

    def relocate_paths(self, config: FlatConfig) -> FlatConfig:
        """Return the flat `config` of a recorded trial with the current paths."""
        return config | {key: path for key, path in self.paths.items() if key in config}

    def get_params(self, config: Config) -> FlatConfig:
        """Return the searched values that take effect in `config`, which excludes those of disabled components."""
        values = get_effective_values(config)
        return {key: values[key] for key in self.search if key in values}

    @property
    def size(self) -> float:
        """The number of grid points, which is infinite if a dimension is continuous."""
        return math.prod(dimension.count for dimension in self.search.values())

    def iter_grid(self) -> Iterator[FlatConfig]:
        """Yield every point of a discrete space."""
        for values in itertools.product(*(dimension.values for dimension in self.search.values())):
            yield dict(zip(self.search, values, strict=True))

    def build_boundary_configs(self, validate: ConfigValidator | None = None) -> list[Config]:
        """Return the config of trial 0, then the `find_effective_config` of each choice and each bound."""
        samples = [(key, value) for key, dimension in self.search.items() for value in dimension.samples]
        return [self.build_config({}), *(self.find_effective_config(key, value, validate) for key, value in samples)]

    def find_effective_config(self, key: str, value: Any, validate: ConfigValidator | None = None) -> Config:
        """Return a config of the space in which `key` has `value` and takes effect, and that `validate` accepts.

        At most one other key is varied to find it. Raise UserError if there is none.
        """
        other_points = [
            {name: sample} for name, dimension in self.search.items() for sample in dimension.samples if name != key
        ]
        errors = []
        for other_point in [{}, *other_points]:
            try:
                if key in get_effective_values(config := self.build_config(other_point | {key: value})):
                    if validate:
                        validate(config)
                    return config
            except UserError as error:
                if key in str(error) or not other_point:
                    errors.append(error)
        if not errors:
            check_effective_keys([key], self.build_config({key: value}))
        raise errors[0]


def load_space(
    name: str | Path, overrides: FlatConfig | None, data: str | Path | None, began_in: int = FORMAT
) -> tuple[SearchSpace, SpaceFile]:
    """Load and validate a search space, and return it with the parsed file. Raise UserError if it is invalid.

    Parameters
    ----------
    name
        A file, or the name of a built-in space.
    overrides
        Config values for every trial, or keys of the space file itself, such as `sampler` and `search.KEY`.
    data
        The data directory or manifest, which replaces `data.path`.
    began_in
        The format version in which a resumed study began, whose defaults it keeps.
    """
    path, overrides = locate_file(name, "spaces"), overrides or {}
    dimension_overrides = {
        key.removeprefix("search."): value for key, value in overrides.items() if key.startswith("search.")
    }
    override_values = resolve_overrides(drop_prefixes(overrides, "search."), data)
    strategy_overrides = {
        key: override_values.pop(key)
        for key in override_values.keys() & {*Strategy.model_fields, "constant_batch_size"}
    }
    file = parse_model(SpaceFile, read_yaml(path) | strategy_overrides)
    file.search.update(dimension_overrides)
    fixed_values = file.get_overrides(path) | override_values
    base = fill_defaults(
        get_implied_values(began_in, path)
        | get_implied_values(file.format, path)
        | read_recipe(file.recipe, path.parent)
        | fixed_values
    )
    check_known_keys([*fixed_values, *file.search], base)
    search = {key: _parse_dimension(key, value, base, path.parent) for key, value in file.search.items()}
    space = SearchSpace(
        base=base, search=search, strategy=Strategy(**file.model_dump(include=set(Strategy.model_fields)))
    )
    check_effective_keys(fixed_values, *space.build_boundary_configs())
    if can_derive_identities(search) and file.uses_constant_batch_size(began_in):
        space = space.model_copy(update={"reference_batch": ReferenceBatch.from_base(base, search)})
    for key, dimension in search.items():
        if isinstance(dimension, Choice):  # canonicalise the values, so that equivalent choices are merged
            canonical_values = [
                get_effective_values(space.find_effective_config(key, value))[key] for value in dimension.values
            ]
            space.search[key] = Choice(
                values=[value for index, value in enumerate(canonical_values) if value not in canonical_values[:index]]
            )
    if file.sampler == "grid" and space.size > MAX_GRID_POINTS:
        raise UserError(
            f"sampler: grid needs a list or a `step` for every key, and at most {MAX_GRID_POINTS:,} points. "
            f"This space has {space.size:,}."
        )
    if file.latency and file.sampler == "cmaes":
        raise UserError("sampler: cmaes supports one objective. With `latency: true`, use the tpe or gp sampler.")
    return space, file


def load_builtin_space(name: str, overrides: FlatConfig) -> SearchSpace:
    """Load the built-in space `name` with `overrides` in every trial. Keys they fix or disable are not searched."""
    space, _ = load_space(list_builtin_files("spaces")[name], None, None)
    base = fill_defaults(space.base | overrides)
    check_effective_keys(overrides, config := build_config(base))
    search = {
        key: dimension
        for key, dimension in space.search.items()
        if key in get_effective_values(config) and key not in overrides
    }
    return SearchSpace(base=base, search=search, strategy=space.strategy)


def _parse_dimension(key: str, definition: Any, base: FlatConfig, directory: Path) -> Range | Choice:
    if key.startswith(UNSEARCHABLE_PREFIXES):
        raise UserError(
            f"{key} cannot be searched: scores are comparable only if all trials share it. Put it under `set`."
        )
    if isinstance(definition, list):
        return parse_model(
            Choice, {"values": [resolve_paths({key: value}, directory)[key] for value in definition]}, f"{key}."
        )
    if not isinstance(definition, dict):
        raise UserError(
            f"search.{key}: expected a list of choices or a range such as {{low: 0.1, high: 2, log: true}}, "
            f"got {definition!r}."
        )
    field = get_key_fields(base)[key]
    is_integer = field.annotation in (int, int | None, PositiveInt | None)
    return parse_model(Range, {"integer": is_integer} | definition, f"{key}.")
