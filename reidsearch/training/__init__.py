"""The training step and the loop around it: evaluation, checkpoints and the saved model."""
