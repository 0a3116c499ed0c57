"""Varying the images per identity (K) at a constant batch size, so that its values are compared at equal cost."""

from collections.abc import Collection
from typing import Self

from reidsearch.config.keys import FlatConfig, nest_config, parse_model
from reidsearch.config.schema import Config, TrainConfig
from reidsearch.config.section import Section

DEFAULT_IDENTITIES = 16
"""P when `train.identities` is null."""
DERIVED_KEYS = ("train.identities", "train.steps")
"""The keys that may follow a varied `train.images`."""

_MIN_IDENTITIES = 2
_KEYS = {"train.images", *DERIVED_KEYS}


def can_derive_identities(keys: Collection[str]) -> bool:
    """Return whether the varied `keys` include K but not P, which leaves P free to compensate."""
    return "train.images" in keys and "train.identities" not in keys


class ReferenceBatch(Section):
    """The recipe's P, K and steps, whose cost every other K must match."""

    identities: int
    images: int
    steps: int | None
    """None if `train.steps` is varied too, so that it must not be rescaled."""
    max_identities: int | None = None
    """The number of training identities. None until the data has been read."""

    @classmethod
    def from_base(cls, base: FlatConfig, varied_keys: Collection[str]) -> Self:
        """Read P, K and the step count from `base`, the flat config in which `varied_keys` are varied."""
        train = parse_model(
            TrainConfig, nest_config({key: base[key] for key in _KEYS & base.keys()}).get("train", {}), "train."
        )
        steps = None if "train.steps" in varied_keys else train.steps
        return cls(identities=train.identities or DEFAULT_IDENTITIES, images=train.images, steps=steps)

    def limit_identities(self, identity_count: int) -> Self:
        """Return a copy whose P never exceeds `identity_count`, the number of training identities."""
        return self.model_copy(update={"max_identities": identity_count})

    @property
    def size(self) -> int:
        """The number of images in a batch."""
        return min(self.identities, self.max_identities or self.identities) * self.images

    def compute_overrides(self, images: int) -> FlatConfig:
        """Return the `train.identities` and `train.steps` at which K = `images` sees as many images as the recipe.

        P is the batch size over K, rounded to the nearest integer between 2 and `max_identities`. If P × K then differs
        from the batch size, the step count is scaled by the inverse ratio.
        """
        identities = max(_MIN_IDENTITIES, round(self.size / images))
        identities = min(identities, self.max_identities or identities)
        if not self.steps:
            return {"train.identities": identities}
        steps = max(1, round(self.steps * self.size / (identities * images)))
        return {"train.identities": identities, "train.steps": steps}

    def apply_overrides(self, config: Config) -> Config:
        """Return `config` with the P and step count that match its `train.images`."""
        overrides = self.compute_overrides(config.train.images)
        train = config.train.model_copy(update={key.removeprefix("train."): value for key, value in overrides.items()})
        return config.model_copy(update={"train": train})

    def describe_shapes(self, image_counts: Collection[int]) -> str:
        """Return a message with P × K for each K in `image_counts`, and the step count where it is rescaled."""
        shapes = []
        for images in sorted(image_counts):
            overrides = self.compute_overrides(images)
            steps = overrides.get("train.steps", self.steps)
            suffix = "" if steps == self.steps else f" for {steps:,} steps"
            shapes.append(f"{overrides['train.identities']}×{images}{suffix}")
        return (
            f"train.images (K) is compared at the cost of a batch of {self.size} images, so train.identities (P) "
            f"varies with it. P×K: {', '.join(shapes)}."
        )
