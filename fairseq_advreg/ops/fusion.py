"""Compile the elementwise operations and reductions between matmuls into fused kernels.

Matmuls stay outside the compiled functions. All layers therefore share a few small compilations, and autograd
still skips the weight gradients of a backward pass that needs only input gradients.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# A function has a variant for each combination of dtypes, widths and inputs that require a gradient.
RECOMPILE_LIMIT = 64

_backend: ContextVar[Any] = ContextVar("backend", default=None)


@contextmanager
def enable_fusion(backend: Any) -> Iterator[None]:
    """Compile the functions decorated with `fuse` with the `torch.compile` backend `backend`."""
    from torch._dynamo import config as dynamo_config  # importing dynamo takes seconds
    from torch._functorch import config as autograd_config

    token = _backend.set(backend)
    try:
        # Donated buffers would forbid a second backward pass through the clean pass's graph.
        with (
            dynamo_config.patch(cache_size_limit=RECOMPILE_LIMIT),
            autograd_config.patch(donated_buffer=False),
        ):
            yield
    finally:
        _backend.reset(token)


def is_fusing() -> bool:
    return _backend.get() is not None


def fuse(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Run `function` compiled under `enable_fusion`, and eagerly otherwise."""

    @functools.cache
    def compile_function(backend: Any) -> Callable[Parameters, Result]:
        return torch.compile(function, backend=backend, fullgraph=True)

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return (compile_function(_backend.get()) if is_fusing() else function)(*args, **kwargs)

    return call


@functools.cache
def get_constant(value: float, device: torch.device) -> Tensor:
    """Return `value` as a scalar tensor, so that kernels are not specialized on it."""
    return torch.full((), value, device=device)
