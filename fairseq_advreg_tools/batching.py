"""The wrapper that keeps fairseq's last batch. The start-up hook and the plugin both apply it."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np


def keep_last_batch(
    original: Callable, indices: Iterable[int], *args: Any, **kwargs: Any
) -> list[np.ndarray]:
    """Wrap `batch_by_size`, which drops the last batch unless --required-batch-size-multiple divides it."""
    ordered = indices if isinstance(indices, np.ndarray) else np.fromiter(indices, dtype=np.int64)
    if len(ordered) == 0:
        return []  # the original would index the last element of an empty list
    batches = list(original(ordered, *args, **kwargs))
    # Batches are consecutive slices of the indices, so only the tail can be missing.
    dropped = ordered[sum(map(len, batches)) :]
    return [*batches, dropped] if len(dropped) else batches
