"""Perturbations of embedding lookups: their norm, token cutoff, and the start of the power iteration.

Shapes are (batch, time, ...) in the general step and (row_count, ...) in the packed step.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_advreg.adversary.losses import promote_to_fp32

# A tensor for each perturbed side, "enc" or "dec".
TensorsBySide = dict[str, Tensor]

NOISE_ROW_COUNT = 512


@dataclass(frozen=True, kw_only=True)
class EmbeddingOutput:
    """What one side's embedding table returned for a batch."""

    vectors: Tensor  # (..., dim), detached
    is_token: Tensor  # (...), false at padding
    sentence_index: Tensor  # (...), below sentence_count
    positions: Tensor  # (...), from 0 in each sentence
    sentence_count: int

    @classmethod
    def from_padded(cls, vectors: Tensor, is_token: Tensor) -> "EmbeddingOutput":
        return cls(
            vectors=vectors,
            is_token=is_token,
            sentence_index=torch.arange(len(vectors), device=vectors.device)[:, None].expand_as(is_token),
            positions=is_token.cumsum(dim=1) - 1,
            sentence_count=len(vectors),
        )

    def mask_padding(self, values: Tensor) -> Tensor:
        return torch.where(self.is_token.unsqueeze(-1), values.to(promote_to_fp32(values.dtype)), 0)

    def compute_sentence_norm(self, values: Tensor) -> Tensor:
        """Return the L2 norm of `values` (..., dim) over each token's sentence, with shape (..., 1)."""
        # In float64, the squares of a loss-scaled gradient neither underflow nor overflow.
        squares = torch.linalg.vector_norm(values, dim=-1, dtype=torch.float64).square() * self.is_token
        totals = squares.new_zeros(self.sentence_count)
        totals.index_add_(0, self.sentence_index.flatten(), squares.flatten())
        return totals.sqrt().to(promote_to_fp32(values.dtype))[self.sentence_index].unsqueeze(-1)


@dataclass(frozen=True)
class PerturbationNorm:
    """The L2 norm of a perturbation, for each sentence and side.

    It is `epsilon` itself, or, if `relative`, `epsilon` times the norm of that sentence's embeddings.
    """

    epsilon: float
    relative: bool

    def scale_direction(self, direction: TensorsBySide, lookups: dict[str, EmbeddingOutput]) -> TensorsBySide:
        """Return the perturbation of this norm along `direction` (Sato et al., Eq. 8 and 13).

        A zero direction gives zero. An fp16 overflow gives NaN, which the loss scaler detects.
        """
        r = {}
        for side, lookup in lookups.items():
            d = lookup.mask_padding(direction[side])
            unit = d / lookup.compute_sentence_norm(d).clamp_min(torch.finfo(d.dtype).tiny)
            reference_norm = lookup.compute_sentence_norm(lookup.vectors) if self.relative else 1
            r[side] = unit * (self.epsilon * reference_norm)
        return r


def create_noise_tables(dims: dict[str, int], seed: int, like: Tensor) -> TensorsBySide:
    """Return a (NOISE_ROW_COUNT, dim) table of Gaussian noise for each side, on the device of `like`."""
    generator, dtype = torch.Generator(like.device).manual_seed(seed), promote_to_fp32(like.dtype)
    return {
        side: torch.randn(NOISE_ROW_COUNT, dim, generator=generator, device=like.device, dtype=dtype)
        for side, dim in dims.items()
    }


def select_noise(
    tables: TensorsBySide, lookups: dict[str, EmbeddingOutput], sentence_ids: Tensor
) -> TensorsBySide:
    """Return noise that depends on `tables` and the sentence, not on padding or the rest of the batch.

    Each sentence reads consecutive rows of its side's table, from a row that its id selects.
    """
    first_rows = 37 * sentence_ids + 1  # any odd stride reaches every row
    return {
        side: tables[side][(first_rows[lookup.sentence_index] + lookup.positions) % NOISE_ROW_COUNT]
        for side, lookup in lookups.items()
    }


def draw_cutoff_masks(lookups: dict[str, EmbeddingOutput], rate: float) -> TensorsBySide:
    """Return masks that are true with probability `rate`, for the embeddings to zero (Gao et al., 2022).

    The last source token and the first decoder input, both normally EOS, are never selected.
    """
    masks = {}
    for side, lookup in lookups.items():
        exempt_position: Tensor | int = 0
        if side == "enc":
            lengths = lookup.positions.new_zeros(lookup.sentence_count)
            lengths.index_add_(0, lookup.sentence_index.flatten(), lookup.is_token.flatten().long())
            exempt_position = lengths[lookup.sentence_index] - 1
        draws = torch.rand(lookup.is_token.shape, device=lookup.is_token.device)
        masks[side] = (draws < rate) & lookup.is_token & (lookup.positions != exempt_position)
    return masks
