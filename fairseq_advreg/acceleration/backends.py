"""Process-wide settings of torch's backends and of the memory allocator."""

import ctypes
import platform

import torch

# The parameters of glibc's mallopt, from malloc.h.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def disable_cudnn_attention() -> None:
    """cuDNN builds a plan for each new shape, and batches of sentences have hundreds of shapes."""
    torch.backends.cuda.enable_cudnn_sdp(False)


def retain_freed_memory() -> None:
    """Stop glibc from returning memory to the system, which the next pass would fault in page by page."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(M_MMAP_MAX, 0)
