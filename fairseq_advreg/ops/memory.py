"""Allocate large CPU tensors on huge pages."""

import math

import numpy as np
import torch
from torch import Tensor

CACHE_LINE_BYTES = 64
MIN_HUGE_PAGE_BYTES = 2**22  # numpy's threshold


def allocate_empty(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Return `torch.empty`. On Linux numpy requests huge pages, whereas torch faults every 4 kB."""
    size = math.prod(shape) * dtype.itemsize
    block = np.empty(size + CACHE_LINE_BYTES, np.uint8)
    start = -block.ctypes.data % CACHE_LINE_BYTES
    # Not a view, so that callers may modify it in place after an autograd function has returned it.
    storage = torch.from_numpy(block[start : start + size]).untyped_storage()
    return torch.empty(0, dtype=dtype).set_(storage).resize_(shape)
