"""Defaults that have changed. A study or file keeps those of the format that it was created in."""

from typing import Literal, TypeVar

SamplerT = TypeVar("SamplerT", bound=str)


def get_default_sweep_split(version: int) -> Literal["validation", "test"]:
    """Return the split that a sweep of format `version` is scored on if its file names none."""
    return "test" if version == 1 else "validation"


def get_default_constant_batch_size(version: int) -> bool:
    """Return the default of `constant_batch_size` in format `version`.

    Before format 3, a space or sweep that varied `train.images` kept `train.identities`, so the batch size varied.
    """
    return version >= 3


def resolve_default_sampler(default_sampler: SamplerT, stored_sampler: SamplerT) -> SamplerT:
    """Return the sampler with which a study of `stored_sampler` resumes if its space file names none.

    TPE was the default in earlier releases, so a TPE study keeps it. Any other study gets `default_sampler`.
    """
    return stored_sampler if stored_sampler == "tpe" else default_sampler
