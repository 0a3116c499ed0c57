"""Cross-entropy over the training identities."""

from torch import Tensor, nn
from torch.nn import functional as F

from reidsearch.losses.base import MASKED_LOGIT, LossInputs, make_scalar_buffer


class IdentityLoss(nn.Module):
    """Base class of cross-entropy losses over the training identities. Subclasses implement `compute_logits`.

    The loss is −(1 − ε) · log p[target] − ε · mean(log p), for ε = `smoothing` and p = softmax(logits). It is returned
    per image, [batch], so that a miner can select among the images. It covers the classes in `class_mask`.
    """

    def __init__(self, smoothing: float) -> None:
        super().__init__()
        self.smoothing = make_scalar_buffer(smoothing)

    def compute_logits(self, inputs: LossInputs) -> Tensor:
        """Return the class logits, [batch, classes]."""
        raise NotImplementedError

    def forward(self, inputs: LossInputs) -> Tensor:
        logits, mask = self.compute_logits(inputs), inputs.class_mask
        if mask is None:
            log_probabilities = logits.log_softmax(1)
            mean_log_probability = log_probabilities.mean(1)
        else:
            log_probabilities = logits.masked_fill(~mask, MASKED_LOGIT).log_softmax(1)
            mean_log_probability = (log_probabilities * mask).sum(1) / mask.sum(1)
        target_log_probability = log_probabilities.gather(1, inputs.labels[:, None]).squeeze(1)
        return -(1 - self.smoothing) * target_log_probability - self.smoothing * mean_log_probability


class Softmax(IdentityLoss):
    """Cross-entropy over the logits embedding · class weight, with no bias and no normalisation. Returns [batch].

    `smoothing` is the label smoothing. `dropout` is the dropout probability on the embedding, in training only.
    """

    unnormalised = True
    """The logits depend on the norm of the class weights, which imprinting must take into account."""

    def __init__(self, smoothing: float, dropout: float) -> None:
        super().__init__(smoothing)
        self.dropout = dropout

    def compute_logits(self, inputs: LossInputs) -> Tensor:
        return F.dropout(inputs.embedding, self.dropout, self.training) @ inputs.class_weights.T
