"""Softmax and log-sum-exp from one exponential per value, which dominates their cost on the CPU."""

from typing import Any

import torch
from torch import Tensor


def compute_softmax_and_logsumexp(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return both over the last dimension of `logits` (row_count, vocabulary_size)."""
    if torch.compiler.is_compiling():
        log_sum = logits.logsumexp(dim=-1)
        return (logits - log_sum.unsqueeze(-1)).exp(), log_sum
    return _SoftmaxAndLogSumExp.apply(logits)


def select_columns(logits: Tensor, columns: Tensor) -> Tensor:
    """Return `logits[row, columns[row]]` for each row."""
    if torch.compiler.is_compiling():  # unlike that of a gather, this gradient fuses with the softmax's
        return (logits * (torch.arange(logits.size(1), device=logits.device) == columns.unsqueeze(1))).sum(-1)
    return logits.gather(1, columns.unsqueeze(1)).squeeze(1)


class _SoftmaxAndLogSumExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = logits.softmax(dim=-1)
        ctx.save_for_backward(probabilities)
        ctx.set_materialize_grads(False)
        return probabilities, logits.amax(dim=-1) - probabilities.amax(dim=-1).log()

    @staticmethod
    def backward(ctx: Any, softmax_gradient: Tensor | None, log_sum_gradient: Tensor | None) -> Tensor:
        (probabilities,) = ctx.saved_tensors
        factor: Any = 0 if log_sum_gradient is None else log_sum_gradient.unsqueeze(-1)
        if softmax_gradient is not None:
            factor = softmax_gradient + (
                factor - (softmax_gradient * probabilities).sum(dim=-1, keepdim=True)
            )
        return probabilities * factor
