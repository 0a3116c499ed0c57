"""Softmax over scaled cosines, plain or with a margin on the target."""

import torch
from torch import Tensor

from reidsearch.losses.base import LossInputs, build_target_mask, compute_class_cosines, make_scalar_buffer
from reidsearch.losses.softmax import IdentityLoss


class NormSoftmax(IdentityLoss):
    """Cross-entropy over the logits `scale` · cos θ, with label `smoothing`. Returns [batch].

    θ is the angle between an embedding and a class weight.
    """

    def __init__(self, smoothing: float, scale: float) -> None:
        super().__init__(smoothing)
        self.scale = make_scalar_buffer(scale)

    def compute_logits(self, inputs: LossInputs) -> Tensor:
        return self.scale * compute_class_cosines(inputs)


class Lmcl(NormSoftmax):
    """Large-margin cosine loss (CosFace): `NormSoftmax` with the target logit s · (cos θ − m). Returns [batch].

    Parameters
    ----------
    smoothing
        Label smoothing, in [0, 1).
    scale
        s, the factor on every cosine.
    margin
        m. At 0, the loss equals `NormSoftmax`.
    """

    def __init__(self, smoothing: float, scale: float, margin: float) -> None:
        super().__init__(smoothing, scale)
        self.margin = make_scalar_buffer(margin)

    def apply_margin(self, cosine: Tensor) -> Tensor:
        """Return the target `cosine`, [batch, 1], with the margin applied."""
        return cosine - self.margin

    def compute_logits(self, inputs: LossInputs) -> Tensor:
        cosines = compute_class_cosines(inputs)
        target_cosine = cosines.gather(1, inputs.labels[:, None])
        return self.scale * torch.where(build_target_mask(inputs), self.apply_margin(target_cosine), cosines)


class ArcFace(Lmcl):
    """Additive angular margin loss: `NormSoftmax` with the target logit s · cos(θ + m). Returns [batch].

    The arguments are those of `Lmcl`, with `margin` in radians. Beyond θ + m = π, where cos(θ + m) would increase
    again, the target logit is s · (cos θ − m · sin m).
    """

    def apply_margin(self, cosine: Tensor) -> Tensor:
        sine = (1 - cosine.square()).clamp(min=1e-7).sqrt()
        shifted_cosine = cosine * self.margin.cos() - sine * self.margin.sin()
        return torch.where(cosine >= -self.margin.cos(), shifted_cosine, cosine - self.margin * self.margin.sin())
