"""Hyperparameter search for person re-identification. The Python API is `reidsearch.api`."""

import os

from reidsearch.utils.threads import disable_spin_waiting

# Arrow's default allocator retains freed memory, which doubles the footprint of a large data set.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
disable_spin_waiting()
