"""The built-in augmentations and their config keys. This module must not import torch."""

from reidsearch.config.declaration import Declaration, create_chance_field
from reidsearch.config.section import Section


class EraseSettings(Section):
    chance: float = create_chance_field("random erasing")


DECLARATIONS = (
    Declaration("erase", "reidsearch.data.augmentations.erase:RandomErasing", "augmentation", EraseSettings),
)
