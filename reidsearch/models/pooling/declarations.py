"""The built-in poolings and their config keys. This module must not import torch."""

from reidsearch.config.declaration import Declaration
from reidsearch.config.section import Section, create_field


class GemSettings(Section):
    power: float = create_field(3.0, "Initial value of GeM's learned power", "p", ge=1)


DECLARATIONS = (
    Declaration("avg", "reidsearch.models.pooling.average:AveragePooling", "pooling"),
    Declaration("gem", "reidsearch.models.pooling.gem:GeneralisedMeanPooling", "pooling", GemSettings),
    Declaration("joined", "reidsearch.models.pooling.class_token:JoinedPooling", "pooling"),
    Declaration("token", "reidsearch.models.pooling.class_token:ClassTokenPooling", "pooling"),
)
