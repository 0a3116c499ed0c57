"""Loading batches from the image cache."""

import numpy as np
import torch

from reidsearch.data.loader import BatchLoader
from reidsearch.training.workload import WorkloadFactory
from tests.helpers import make_tiny_config


def test_streamed_batches_equal_resident_batches(people):
    images = WorkloadFactory().prepare_workload(make_tiny_config(people), "validation").splits.train
    batch_indices = np.arange(90)[::-1].reshape(9, 10).copy()
    resident, streamed = (
        list(BatchLoader(images, torch.device("cpu"), stream).iter_batches(batch_indices)) for stream in (False, True)
    )
    assert len(streamed) == 9
    torch.testing.assert_close(resident, streamed)
