"""Dropout from bulk random bits. torch's CPU dropout draws its mask one value at a time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

LEVEL_COUNT = 2**16
MIN_VALUE_COUNT = 8192  # below this, seeding a generator costs more than it saves


def dropout(x: Tensor, rate: float | Tensor) -> Tensor:
    """`F.dropout` in training mode, seeded from torch's generator. A tensor `rate` is for compiled code."""
    if isinstance(rate, Tensor):
        return torch.where(torch.rand(x.shape, device=x.device) >= rate, x / (1 - rate), 0)
    if not rate:
        return x
    if not x.is_cpu or x.numel() < MIN_VALUE_COUNT or rate >= 1 - 1 / LEVEL_COUNT:
        return torch.nn.functional.dropout(x, rate)
    bits = np.random.SFC64(int(torch.randint(2**62, ())))
    # Stochastic rounding of the threshold keeps the rate exact with 16 bits per value.
    threshold = int(rate * LEVEL_COUNT + np.random.Generator(bits).random())
    draws = bits.random_raw(-(-x.numel() // 4)).view(np.uint16)[: x.numel()]
    keep = torch.from_numpy((draws >= threshold).view(np.uint8)).view(x.shape)
    return _MaskedScale.apply(x, keep, 1 / (1 - rate))


class _MaskedScale(torch.autograd.Function):
    """Compute x * keep * scale, saving one byte per value for the backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, keep: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(keep)
        ctx.scale = scale
        return keep.to(x.dtype).mul_(x).mul_(scale)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _MaskedScale.apply(grad, *ctx.saved_tensors, ctx.scale), None, None
