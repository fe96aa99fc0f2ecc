"""What the objective needs from a batch, whichever step runs it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypedDict

import torch
from torch import Tensor

from fairseq_advreg.adversary.losses import promote_to_fp32
from fairseq_advreg.adversary.perturbation import EmbeddingOutput, TensorsBySide
from fairseq_advreg.ops.packing import PackedTokens, pack_tokens


class Sample(TypedDict):
    """A batch from fairseq's `LanguagePairDataset`."""

    id: Tensor
    ntokens: int
    net_input: dict[str, Tensor]
    target: Tensor


class EmbeddingPerturbation:
    """Records the embedding lookups of `sides` in one forward pass, and perturbs them.

    Args:
        r: Added to the lookups. A side may be missing.
        track_gradient: Make `self.r` hold a leaf for every side, which receives the gradient.
        cutoff_masks: True at the tokens whose lookup is zeroed before `r` is added.
    """

    def __init__(
        self,
        sides: tuple[str, ...],
        r: TensorsBySide,
        track_gradient: bool = False,
        cutoff_masks: TensorsBySide | None = None,
    ) -> None:
        self.sides, self.track_gradient, self.cutoff_masks = sides, track_gradient, cutoff_masks or {}
        self.r = {side: values.detach().requires_grad_(track_gradient) for side, values in r.items()}
        self.lookups: dict[str, EmbeddingOutput] = {}

    def apply(self, side: str, vectors: Tensor, lookup: EmbeddingOutput) -> Tensor:
        """Return the perturbed `vectors`. `lookup` holds them detached, and `side` is one of `self.sides`."""
        self.lookups[side] = lookup
        if side in self.cutoff_masks:
            vectors = vectors.masked_fill(self.cutoff_masks[side].unsqueeze(-1), 0)
        if self.track_gradient and side not in self.r:
            self.r[side] = torch.zeros_like(vectors, dtype=promote_to_fp32(vectors.dtype), requires_grad=True)
        return (vectors + self.r[side]).to(vectors.dtype) if side in self.r else vectors

    def get_gradients(self) -> TensorsBySide:
        return {side: torch.zeros_like(r) if r.grad is None else r.grad for side, r in self.r.items()}


@dataclass(frozen=True, kw_only=True)
class Batch:
    sentence_ids: Tensor  # (sentence_count,); -1 for the sentences that pad a static shape
    target: PackedTokens  # the tokens that the losses count
    pack_source: Callable[[], PackedTokens]
    compute_logits: Callable[[EmbeddingPerturbation], Tensor]  # one row for each row of `target`
    # For a static shape: the rows of each side, which suffice for the longer side of every sentence.
    row_count: int | None


@dataclass(frozen=True)
class TokenSelector:
    """Selects the tokens of padded batches. `width` and `row_count` are those of `pack_tokens`."""

    padding_index: int
    ignore_prefix_size: int

    def pack_input(self, tokens: Tensor, width: int | Tensor, row_count: int | None) -> PackedTokens:
        return pack_tokens(tokens, tokens != self.padding_index, width, row_count)

    def pack_target(self, tokens: Tensor, width: int | Tensor, row_count: int | None) -> PackedTokens:
        columns = torch.arange(tokens.numel(), device=tokens.device).view(tokens.shape) % width
        is_scored = (tokens != self.padding_index) & (columns >= self.ignore_prefix_size)
        return pack_tokens(tokens, is_scored, width, row_count)
