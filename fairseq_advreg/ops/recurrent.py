"""Matmuls with one operand that is constant over the steps of a recurrent loop.

autograd would compute and accumulate that operand's full gradient at each step. Here the steps only save
their inputs and output gradients, and one large matmul follows the loop.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fairseq_advreg.ops.fusion import is_fusing
from fairseq_advreg.ops.linear import autocast_once, compute_weight_gradient, linear
from fairseq_advreg.ops.packing import count_cpu_rows

# Each step's input and output gradient. Keyed by step, so that a second backward pass replaces the first.
SavedStepTensors = dict[int, tuple[Tensor, Tensor]]


def make_recurrent_linear(weight: Tensor, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
    """Return `F.linear` as a function of x, or a `bmm` if x and `weight` have a batch dimension."""
    # On a GPU, the Python overhead of the custom functions is acceptable only in a captured step.
    is_deferred = weight.is_cpu or is_fusing()
    weight = autocast_once(weight) if is_deferred else weight
    if not (is_deferred and weight.requires_grad and torch.is_grad_enabled()):
        return lambda x: _multiply(x, weight, bias)
    saved_steps: SavedStepTensors = {}
    shared = _DeferredWeightGradient.apply(weight, saved_steps)
    return lambda x: _RecurrentStep.apply(x.to(shared.dtype), shared, bias, saved_steps)


def apply_to_tokens(step: Callable[[Tensor], Tensor], x: Tensor, is_token: Tensor) -> Tensor:
    """Return `step(x)`, for a caller that discards the rows of padding. On the CPU they are skipped."""
    if not x.is_cpu or is_fusing() or is_token.all():
        return step(x)
    row_count = count_cpu_rows(is_token, multiple=8, uses_autocast=torch.is_autocast_enabled("cpu"))
    rows = is_token.argsort(descending=True, stable=True)[:row_count]
    output = step(x.index_select(0, rows))
    return output.new_zeros(len(x), output.size(1)).index_copy_(0, rows, output)


def _multiply(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return linear(x, weight, bias) if weight.dim() == 2 else x @ weight.mT


class _RecurrentStep(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, saved_steps: SavedStepTensors
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.saved_steps = saved_steps
        return _multiply(x, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_x, _, needs_bias, _ = ctx.needs_input_grad
        ctx.saved_steps[id(ctx)] = x.detach(), grad
        return (
            _multiply(grad, weight.mT) if needs_x else None,
            None,
            grad.sum(dim=0) if needs_bias else None,
            None,
        )


class _DeferredWeightGradient(torch.autograd.Function):
    """Every step depends on its output, so its backward runs after all of theirs."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, saved_steps: SavedStepTensors) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.saved_steps = saved_steps
        return weight.detach()

    @staticmethod
    def backward(ctx: Any, _gradient: None) -> tuple[Tensor, None]:
        x, grad = (torch.cat(parts, dim=-2) for parts in zip(*ctx.saved_steps.values(), strict=True))
        ctx.saved_steps.clear()
        return compute_weight_gradient(grad, x) if x.dim() == 2 else (x.mT @ grad).mT, None
