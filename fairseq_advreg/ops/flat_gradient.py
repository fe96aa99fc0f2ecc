"""The gradients of several parameters in one buffer at a fixed address."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, distributed


class FlatGradient:
    """`views` are slices of `buffer` with the shapes of `parameters`, which share one dtype and device."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.parameters = list(parameters)
        self.buffer = self.parameters[0].new_zeros(sum(parameter.numel() for parameter in self.parameters))
        self.views = split_like(self.buffer, self.parameters)

    def attach(self) -> None:
        """Make the views the parameters' `.grad`. After `zero_grad`, this clears the buffer."""
        if self.parameters[0].grad is not self.views[0]:
            self.buffer.zero_()
            for parameter, view in zip(self.parameters, self.views, strict=True):
                parameter.grad = view

    def add(self, gradients: Sequence[Tensor | None]) -> None:
        """Add one optional gradient per parameter, in a few kernels."""
        indices = [index for index, gradient in enumerate(gradients) if gradient is not None]
        if indices:
            addends: list[Any] = [gradients[index] for index in indices]
            torch._foreach_add_([self.views[index] for index in indices], addends)

    def average_over_ranks(self, process_group: Any) -> None:
        self.attach()  # a rank that ran out of memory has no gradient
        # Dividing first keeps an fp16 sum in range.
        distributed.all_reduce(
            self.buffer.div_(distributed.get_world_size(process_group)), group=process_group
        )


def split_like(buffer: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Return consecutive views of the one-dimensional `buffer` with the shapes of `tensors`."""
    parts = buffer.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


def compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    """Return |actual - expected| / |expected|. It is 0 if both are zero, and NaN if `expected` overflowed."""
    dtype = torch.promote_types(expected.dtype, torch.float32)
    error, norm = (torch.linalg.vector_norm(x, dtype=dtype) for x in (actual - expected, expected))
    return (error / norm.clamp_min(torch.finfo(dtype).tiny)).item()
