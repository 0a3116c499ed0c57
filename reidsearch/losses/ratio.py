"""The circle-based ratio loss."""

from torch import Tensor, nn

from reidsearch.losses.base import LossInputs, build_target_mask, l2_normalize, make_scalar_buffer


class Ratio(nn.Module):
    """The mean, over the classes in the batch, of intra-class distance / (inter-class distance + `epsilon`).

    With the cosine distance d = 1 − cos, the intra-class distance of class c is the maximum of d(embedding, weight c)
    over its images. Its inter-class distance is the minimum of d(weight c, weight k) over all other classes k, in the
    batch or not. The denominator is at least 1e-6, so equal class weights give a finite loss at `epsilon=0`. Returns a
    scalar.
    """

    def __init__(self, epsilon: float) -> None:
        super().__init__()
        self.epsilon = make_scalar_buffer(epsilon)

    def forward(self, inputs: LossInputs) -> Tensor:
        weights = l2_normalize(inputs.class_weights)
        target_weights = weights[inputs.labels]
        target_distance = 1 - (l2_normalize(inputs.embedding) * target_weights).sum(1)
        same_class = inputs.labels[:, None] == inputs.labels
        intra_distance = target_distance.expand_as(same_class).masked_fill(~same_class, -1).amax(1)
        inter_distance = (1 - target_weights @ weights.T).masked_fill(build_target_mask(inputs), 3).amin(1)
        image_weights = 1 / same_class.sum(1)  # so that each class counts once
        return (
            image_weights * intra_distance / (inter_distance + self.epsilon).clamp(min=1e-6)
        ).sum() / image_weights.sum()
