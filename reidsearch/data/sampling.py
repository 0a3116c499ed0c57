"""P×K batch sampling, as a pure function of the seed and the step."""

import numpy as np


class PKBatchSampler:
    """Sample batches of P identities with K images each.

    Each round shuffles the identities and partitions them into batches. An identity's K images are distinct if it has
    at least K.

    Parameters
    ----------
    identity
        Identity codes from 0, [images].
    identities_per_batch
        P.
    images_per_identity
        K.
    seed
        Together with the step, it determines the batch.
    modality
        Modality codes, 0 or 1, [images]. If given, an identity that has both gets half of its K images from each.
    by_images
        Whether each batch draws its identities with probability proportional to their image counts instead.
    """

    def __init__(
        self,
        identity: np.ndarray,
        identities_per_batch: int,
        images_per_identity: int,
        seed: int,
        modality: np.ndarray | None = None,
        by_images: bool = False,
    ) -> None:
        self.identities_per_batch = identities_per_batch
        self.seed = seed
        self.class_count = int(identity.max()) + 1
        self._identity_probabilities = np.bincount(identity) / len(identity) if by_images else None
        # A group is the images of one identity in one modality.
        self._group = identity * 2 + (0 if modality is None else modality)  # [images]
        self._group_sizes = np.bincount(self._group, minlength=2 * self.class_count)
        self._group_starts = self._group_sizes.cumsum() - self._group_sizes
        has_modality = self._group_sizes.reshape(-1, 2) > 0  # [classes, 2]
        has_both = has_modality.all(1, keepdims=True)
        # Each of an identity's K slots takes the image at one index of one shuffled group. Both are [classes, K].
        slots = np.arange(images_per_identity)
        is_second_half = slots >= images_per_identity // 2
        slot_modality = np.where(has_both, is_second_half, has_modality[:, 1:])
        self._slot_group = 2 * np.arange(self.class_count)[:, None] + slot_modality
        self._slot_index = slots - (has_both & is_second_half) * (images_per_identity // 2)
        self._cached_round = -1, np.empty(0, np.int64)

    def sample_batch(self, step: int) -> np.ndarray:
        """Return the image indices of the batch at `step`, [P × K], grouped by identity."""
        round_index, batch_index = divmod(step, self.class_count // self.identities_per_batch)
        if self._cached_round[0] != round_index:
            self._cached_round = round_index, self._sample_round(round_index)
        return self._cached_round[1][batch_index]

    def _sample_round(self, round_index: int) -> np.ndarray:
        """Return the image indices of all batches of a round, [batches, P × K]."""
        rng = np.random.default_rng([self.seed, round_index])
        order = np.argsort(self._group + rng.random(len(self._group)))  # sorted by group, shuffled within each
        batch_count = self.class_count // self.identities_per_batch
        if self._identity_probabilities is None:
            sampled_identities = rng.permutation(self.class_count)[: batch_count * self.identities_per_batch]
            indices = self._slot_index[sampled_identities]
        else:
            sampled_identities = np.concatenate(
                [
                    rng.choice(
                        self.class_count, self.identities_per_batch, replace=False, p=self._identity_probabilities
                    )
                    for _ in range(batch_count)
                ]
            )
            # An identity can recur within the round, so a random offset gives it other images.
            indices = self._slot_index[sampled_identities] + rng.integers(2**30, size=(len(sampled_identities), 1))
        group = self._slot_group[sampled_identities]
        return order[self._group_starts[group] + indices % self._group_sizes[group]].reshape(batch_count, -1)
