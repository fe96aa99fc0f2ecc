"""Losses, summed over target tokens. Logits have shape (row_count, vocabulary_size).

`is_scored` has shape (row_count,), and is false at the rows that only pad a batch to a static shape.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from fairseq_advreg.ops.chunked_loss import sum_in_chunks
from fairseq_advreg.ops.fusion import fuse
from fairseq_advreg.ops.softmax import compute_softmax_and_logsumexp, select_columns

# From logits to a scalar.
Loss = Callable[[Tensor], Tensor]


def promote_to_fp32(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def compute_probabilities(logits: Tensor) -> Tensor:
    return logits.softmax(dim=-1, dtype=promote_to_fp32(logits.dtype))


# Both losses use log q = z - logsumexp(z) for the logits z, and never store log q.


@fuse
def _sum_cross_entropy(logits: Tensor, target: Tensor, is_scored: Tensor, smoothing: float) -> Tensor:
    z, vocabulary_size = logits.to(promote_to_fp32(logits.dtype)), logits.size(-1)
    _, log_sum = compute_softmax_and_logsumexp(z)
    loss = nll = log_sum - select_columns(z, target)
    if smoothing:
        other_token_mass, total_log_q = (
            smoothing / (vocabulary_size - 1),
            z.sum(-1) - vocabulary_size * log_sum,
        )
        loss = (1 - smoothing - other_token_mass) * nll - other_token_mass * total_log_q
    return torch.stack([(loss * is_scored).sum(), (nll.detach() * is_scored).sum()])


@fuse
def _sum_kl(q_logits: Tensor, p_logits: Tensor, is_scored: Tensor, is_symmetric: bool) -> Tensor:
    z_p, z_q = (logits.to(promote_to_fp32(logits.dtype)) for logits in (p_logits, q_logits))
    (p, p_log_sum), (q, q_log_sum) = compute_softmax_and_logsumexp(z_p), compute_softmax_and_logsumexp(z_q)
    if is_symmetric:
        return (((p - q) * (z_p - z_q)).sum(-1) * is_scored).sum()
    return (((p * (z_p - z_q)).sum(-1) - p_log_sum + q_log_sum) * is_scored).sum()


def compute_cross_entropy(
    logits: Tensor, target: Tensor, is_scored: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Return L and the detached NLL. As in fairseq, `smoothing` is spread over the non-target tokens."""
    loss, nll = sum_in_chunks(_sum_cross_entropy, logits, target, is_scored, smoothing)
    return loss, nll.detach()


def make_kl_loss(p_logits: Tensor, is_scored: Tensor, is_symmetric: bool = False) -> Loss:
    """Return KL(p, q), plus KL(q, p) if `is_symmetric`, as a function of the logits of q."""
    return lambda q_logits: sum_in_chunks(_sum_kl, q_logits, p_logits, is_scored, is_symmetric)


def sample_labels(logits: Tensor) -> Tensor:
    """Draw one token for each row from the softmax of `logits`."""
    cumulative = compute_probabilities(logits.detach()).cumsum(dim=-1)
    total = cumulative[:, -1:]
    return (
        torch.searchsorted(cumulative, torch.rand_like(total) * total)
        .squeeze(1)
        .clamp_max(logits.size(1) - 1)
    )
