"""Select CPU kernels by fixed rules, not by timing, so that runs are bitwise reproducible."""

import functools
from collections.abc import Mapping
from typing import Any

import torch


def _get_capabilities() -> Mapping[str, Any]:
    """Return an empty mapping on a torch without `get_capabilities`."""
    return torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}


@functools.cache
def should_use_onednn() -> bool:
    """Return True on AMD CPUs with AVX-512, which MKL does not use there."""
    return (
        "AMD" in str(_get_capabilities().get("cpu_name"))
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.backends.mkl.is_available()
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )


def emulates_bf16() -> bool:
    """Return whether this is known to be an x86 CPU without bf16 instructions."""
    cpu = _get_capabilities()
    return "avx512_bf16" in cpu and not (cpu["avx512_bf16"] or cpu.get("amx_bf16"))
