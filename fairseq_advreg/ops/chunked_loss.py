"""Sum a loss over chunks of rows, so that its vocabulary-wide temporaries stay in the CPU's cache."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fairseq_advreg.ops.fusion import is_fusing
from fairseq_advreg.ops.memory import allocate_empty

CHUNK_SIZE = 2**19  # values


def sum_in_chunks(loss: Callable[..., Tensor], logits: Tensor, *arguments: Any) -> Tensor:
    """Return `loss(logits, *arguments)`, for a loss that is a sum over the rows of its tensor arguments.

    `loss` returns a scalar, or a vector in which only the first element has a gradient.
    """
    # An fp16 gradient would underflow here, before the loss scale is applied to it.
    if not logits.is_cpu or logits.dtype == torch.float16 or logits.numel() <= CHUNK_SIZE or is_fusing():
        return loss(logits, *arguments)
    return _ChunkedSum.apply(loss, logits, *arguments)


class _ChunkedSum(torch.autograd.Function):
    """Computes each chunk's gradient in the forward pass, while the chunk is in the cache."""

    @staticmethod
    def forward(ctx: Any, loss: Callable[..., Tensor], *arguments: Any) -> Tensor:
        gradients = {
            index: allocate_empty(arguments[index].shape, arguments[index].dtype)
            for index, needs_gradient in enumerate(ctx.needs_input_grad[1:])
            if needs_gradient
        }
        row_count, width = arguments[0].shape
        step, values = max(1, CHUNK_SIZE // width), []
        for start in range(0, row_count, step):
            rows = slice(start, start + step)
            chunks = [value.detach()[rows] if isinstance(value, Tensor) else value for value in arguments]
            leaves = [chunks[index].requires_grad_() for index in gradients]
            with torch.enable_grad():
                values.append(loss(*chunks))
                results = torch.autograd.grad(values[-1].sum(), leaves) if leaves else ()
            for gradient, result in zip(gradients.values(), results, strict=True):
                gradient[rows] = result
        ctx.save_for_backward(*(gradients.get(index) for index in range(len(arguments))))
        return torch.stack(values).sum(dim=0)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        scale = output_gradient.flatten()[0]
        return None, *(
            gradient
            if gradient is None or scale == 1
            else torch.mul(gradient, scale, out=allocate_empty(gradient.shape, gradient.dtype))
            for gradient in ctx.saved_tensors
        )
