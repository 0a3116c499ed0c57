"""Conversion between the config of an ensemble and the configs of its members."""

from collections.abc import Sequence

from reidsearch.config.keys import FlatConfig, build_config, drop_prefixes, get_effective_values
from reidsearch.config.schema import Config
from reidsearch.errors import UserError

WEIGHT_KEY = "weight"
"""In an entry of `ensemble.members`: the weight of that member's similarity, where the first member's is 1."""
_SHARED_PREFIXES = ("data.", "input.size", "test.", "rerank.", "ensemble.")


def get_member_configs(config: Config) -> list[Config]:
    """Return the config of each network of `config`, starting with its own. Raise UserError for an invalid member."""
    if not config.ensemble.members:
        return [config]
    get_member_weights(config)  # validates them
    values = drop_prefixes(get_effective_values(config), "ensemble.")
    configs = [build_config(values)]
    for member in config.ensemble.members:
        overrides = drop_prefixes(member, WEIGHT_KEY)
        if shared_keys := [key for key in overrides if key.startswith(_SHARED_PREFIXES)]:
            raise UserError(f"ensemble.members cannot set {shared_keys[0]}, which all members share.")
        configs.append(build_config(values | overrides))
    precision = config.runtime.precision
    if any(member.runtime.precision not in (precision, precision.replace("native", "auto")) for member in configs):
        raise UserError(f"ensemble.members must share runtime.precision={precision}, or have auto beside native.")
    if any(member.network for member in configs):
        raise UserError("ensemble.members needs losses that rank by one embedding. Remove pose_triplet.")
    return configs


def get_member_weights(config: Config) -> list[float]:
    """Return the weight of each member's cosine similarity. Their sum is 1."""
    weights = [1, *(member.get(WEIGHT_KEY, 1) for member in config.ensemble.members)]
    if not all(isinstance(weight, int | float) and weight > 0 for weight in weights):
        raise UserError(f"Each {WEIGHT_KEY} in ensemble.members must be a number above 0, got {weights[1:]}.")
    return [weight / sum(weights) for weight in weights]


def join_members(members: Sequence[FlatConfig], weights: Sequence[float]) -> FlatConfig:
    """Return the flat config of the ensemble of the effective values `members`, with relative `weights`."""
    first, *others = members
    entries = [
        {WEIGHT_KEY: weight / weights[0]}
        | {key: value for key, value in member.items() if key not in first or value != first[key]}
        for member, weight in zip(others, weights[1:], strict=True)
    ]
    return first | ({"ensemble.members": entries} if entries else {})
