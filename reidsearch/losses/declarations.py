"""The built-in losses and their config keys. This module must not import torch."""

from typing import Annotated, Literal

from pydantic import Field

from reidsearch.config.declaration import Declaration, LossSettings, create_weight_field
from reidsearch.config.section import Section, create_field

_Gamma = Annotated[float, Field(gt=0, title="γ", description="Scale of the logits")]
_Relaxation = Annotated[float, Field(ge=0, le=1, title="m", description="Relaxation margin")]


class IdentitySettings(LossSettings):
    smoothing: float = create_field(0.0, "Label smoothing", ge=0, lt=1)


class SoftmaxSettings(IdentitySettings):
    dropout: float = create_field(0.0, "Dropout before the classifier", ge=0, lt=1)


class NormSoftmaxSettings(IdentitySettings):
    scale: float = create_field(14.0, "Factor on the cosine logits", "s", gt=0)


class LmclSettings(NormSoftmaxSettings):
    margin: float = create_field(0.1, "Subtracted from the target cosine", "m", ge=0)


class ArcFaceSettings(NormSoftmaxSettings):
    margin: float = create_field(0.1, "Added to the target angle, in radians", "m", ge=0, le=1.57)


class GlobalCircleSettings(IdentitySettings):
    gamma: _Gamma = 30.0
    margin: _Relaxation = 0.5


class LocalCircleSettings(LossSettings):
    gamma: _Gamma = 20.0
    margin: _Relaxation = 0.25


class OhemSettings(Section):
    keep: float = create_field(0.8, "Fraction of the batch with the highest losses that is averaged", gt=0, le=1)


class RatioSettings(LossSettings):
    weight: float = create_weight_field("λ")
    epsilon: float = create_field(0.5, "Added to the distance between classes", "ε", ge=0)


class TripletSettings(LossSettings):
    margin: float = create_field(0.3, "Required gap between the hardest negative and positive distances", "m", ge=0)
    soft: bool = create_field(False, "Use softplus instead of the hinge")
    normalize: bool = create_field(False, "Measure distances between unit vectors")
    reduction: Literal["mean", "sum"] = create_field("mean", "Reduction of the per-anchor losses")


class VerificationSettings(LossSettings):
    layer: Literal["square", "product", "mean"] = create_field("product", "Comparison layer for a pair of embeddings")
    dropout: float = create_field(0.75, "Dropout before the pair classifier", ge=0, lt=1)


class FocalSettings(VerificationSettings):
    alpha: float = create_field(0.25, "Weight of positive pairs; negative pairs get 1 − α", "α", ge=0, le=1)
    gamma: float = create_field(2.0, "Focusing exponent that down-weights easy pairs", "γ", ge=0)


DECLARATIONS = (
    Declaration("softmax", "reidsearch.losses.softmax:Softmax", "identity", SoftmaxSettings),
    Declaration("normsoftmax", "reidsearch.losses.cosine:NormSoftmax", "identity", NormSoftmaxSettings),
    Declaration("lmcl", "reidsearch.losses.cosine:Lmcl", "identity", LmclSettings),
    Declaration("arcface", "reidsearch.losses.cosine:ArcFace", "identity", ArcFaceSettings),
    Declaration("circle", "reidsearch.losses.circle:GlobalCircle", "identity", GlobalCircleSettings),
    Declaration("ohem", "reidsearch.losses.ohem:Ohem", "miner", OhemSettings),
    Declaration("ratio", "reidsearch.losses.ratio:Ratio", "needs_identity", RatioSettings),
    Declaration("triplet", "reidsearch.losses.triplet:Triplet", "needs_pairs", TripletSettings),
    Declaration("weighted_triplet", "reidsearch.losses.weighted_triplet:WeightedTriplet", "needs_pairs", LossSettings),
    Declaration("local_circle", "reidsearch.losses.circle:LocalCircle", "needs_pairs", LocalCircleSettings),
    Declaration("verification", "reidsearch.losses.verification:Verification", "needs_pairs", VerificationSettings),
    Declaration("focal", "reidsearch.losses.verification:FocalVerification", "needs_pairs", FocalSettings),
)
