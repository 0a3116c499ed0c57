"""The pose-aware triplet loss, its network and their config keys. This module must not import torch."""

from collections.abc import Iterator
from typing import Literal

from reidsearch.config.declaration import Declaration
from reidsearch.config.schema import Config
from reidsearch.config.section import Section, create_field
from reidsearch.losses.declarations import TripletSettings


class PoseNetworkSettings(Section):
    branches: Literal["last_stage", "backbone"] = create_field(
        "last_stage", "Layers that each pose extractor duplicates"
    )
    branch_sharing: float = create_field(0.9, "Blending of the two pose extractors' outputs; 1 ties them", ge=0, le=1)


def _find_head_conflicts(config: Config) -> Iterator[str]:
    if "fc" not in config.model.head:
        yield (
            f"pose_triplet needs an FC transfer after each extractor, but model.head is {config.model.head}. "
            "Set model.head to fc or fc_bn."
        )


DECLARATIONS = (
    Declaration(
        "pose_triplet",
        "reidsearch.methods.pose.loss:PoseTriplet",
        "needs_pairs",
        TripletSettings,
        network="pose",
        needs_labels=("pose",),
    ),
    Declaration(
        "pose",
        "reidsearch.methods.pose.network:PoseNetwork",
        "network",
        PoseNetworkSettings,
        embeddings="reidsearch.methods.pose.ranking:PoseEmbeddings",
        find_conflicts=_find_head_conflicts,
    ),
)
