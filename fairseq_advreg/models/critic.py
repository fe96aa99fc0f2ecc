"""The residual convolutional critic of Sun et al. (2021), Figure 2, for sentences of any length.

Source and target are aligned by position. Every position of every sentence is a packed row, so the batch's
padding reaches neither a convolution, nor a normalization, nor the pooling.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fairseq_advreg.adversary.wasserstein import ConditionedCritic
from fairseq_advreg.ops.linear import FastLinear
from fairseq_advreg.ops.packing import PackedTokens

CHANNEL_COUNT, HIDDEN_SIZE, KERNEL_SIZE = 128, 256, 3
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {"elu": nn.ELU, "relu": nn.ReLU}
NORMS: dict[str, Callable[[], nn.Module]] = {
    "layer": lambda: nn.LayerNorm(CHANNEL_COUNT),
    "batch": lambda: nn.BatchNorm1d(CHANNEL_COUNT, track_running_stats=False),
    "none": nn.Identity,
}


@dataclass(frozen=True)
class CriticConfig:
    blocks: int = 2
    activation: str = "elu"
    norm: str = "layer"


class PackedSequenceIndex(NamedTuple):
    """The critic's rows for a batch. A sentence has as many rows as its longer side has tokens.

    In a static shape, surplus tokens and rows map to an index past the end, which is then discarded.
    """

    lengths: Tensor  # (sentence_count,); 0 for a sentence that only pads the shape
    sentence_of_row: Tensor  # (row_count,)
    neighbours: Tensor  # (row_count * KERNEL_SIZE,)
    source_rows: Tensor  # one for each row of the packed source
    target_rows: Tensor
    sentence_of_target: Tensor

    @classmethod
    def create(
        cls, source: PackedTokens, target: PackedTokens, is_sentence: Tensor, row_count: int | None
    ) -> "PackedSequenceIndex":
        """If `row_count` is given, no value is read by the host."""
        zeros = source.positions.new_zeros(len(is_sentence))
        side_lengths = (
            zeros.index_add(0, side.sentence_index, side.is_token.long()) for side in (source, target)
        )
        lengths = torch.maximum(*side_lengths) * is_sentence
        ends = lengths.cumsum(0)
        starts = ends - lengths
        rows = torch.arange(int(ends[-1]) if row_count is None else row_count, device=ends.device)
        sentence_of_row = torch.searchsorted(ends, rows, right=True)

        neighbours = rows.unsqueeze(1) + torch.arange(KERNEL_SIZE, device=rows.device) - KERNEL_SIZE // 2
        is_inside = torch.searchsorted(ends, neighbours, right=True) == sentence_of_row.unsqueeze(1)
        is_inside &= (neighbours >= 0) & (neighbours < ends[-1])
        source_rows, target_rows = (
            torch.where(
                side.is_token & is_sentence[side.sentence_index],
                starts[side.sentence_index] + side.positions,
                len(rows),
            )
            for side in (source, target)
        )
        neighbours = torch.where(is_inside, neighbours, len(rows)).flatten()
        return cls(lengths, sentence_of_row, neighbours, source_rows, target_rows, target.sentence_index)

    def scatter_tokens(self, tokens: Tensor, rows: Tensor) -> Tensor:
        return tokens.new_zeros(len(self.sentence_of_row) + 1, tokens.size(1)).index_copy(0, rows, tokens)[
            :-1
        ]

    def gather_windows(self, x: Tensor) -> Tensor:
        """Concatenate each row with its neighbours, with zeros past the ends of its sentence."""
        return nn.functional.pad(x, (0, 0, 0, 1)).index_select(0, self.neighbours).view(len(x), -1)

    def average_sentences(self, x: Tensor) -> Tensor:
        totals = x.new_zeros(len(self.lengths) + 1, x.size(1)).index_add(0, self.sentence_of_row, x)
        return totals[:-1] / self.lengths.clamp_min(1).unsqueeze(1)


def create_convolution() -> nn.Linear:
    """Return a linear layer to apply to `PackedSequenceIndex.gather_windows`."""
    return FastLinear(KERNEL_SIZE * CHANNEL_COUNT, CHANNEL_COUNT)


class ResidualBlock(nn.Module):
    def __init__(self, config: CriticConfig) -> None:
        super().__init__()
        self.features = nn.ModuleList(
            nn.Sequential(create_convolution(), ACTIVATIONS[config.activation](), NORMS[config.norm]())
            for _ in range(2)
        )

    def forward(self, x: Tensor, index: PackedSequenceIndex) -> Tensor:
        residual = x
        for feature in self.features:
            x = feature(index.gather_windows(x))
        return residual + x


class Critic(nn.Module):
    def __init__(
        self, source_vocabulary_size: int, target_vocabulary_size: int, config: CriticConfig
    ) -> None:
        super().__init__()
        activation = ACTIVATIONS[config.activation]
        self.config = config
        self.embed_source = nn.Embedding(source_vocabulary_size, CHANNEL_COUNT)
        self.embed_target = nn.Embedding(target_vocabulary_size, CHANNEL_COUNT)
        for table in (self.embed_source, self.embed_target):
            # With the default std of 1, uninformative tokens dominate the gradient norm that is penalized.
            nn.init.normal_(table.weight, std=0.02)
        self.source_convolution, self.target_convolution = create_convolution(), create_convolution()
        self.mixture = nn.Sequential(FastLinear(2 * CHANNEL_COUNT, CHANNEL_COUNT), activation())
        self.mixture_convolution = create_convolution()
        self.blocks = nn.ModuleList(ResidualBlock(config) for _ in range(config.blocks))
        self.head = nn.Sequential(
            FastLinear(CHANNEL_COUNT, HIDDEN_SIZE),
            activation(),
            FastLinear(HIDDEN_SIZE, HIDDEN_SIZE),
            activation(),
            nn.Linear(HIDDEN_SIZE, 1, bias=False),  # a bias would cancel in every loss
        )

    def condition(self, source: Tensor, index: PackedSequenceIndex) -> ConditionedCritic:
        """Return D(u, .) for the packed source tokens `source`."""
        u = self.source_convolution(
            index.gather_windows(index.scatter_tokens(self.embed_source(source), index.source_rows))
        )

        def score_embedded(target: Tensor) -> Tensor:
            v = self.target_convolution(index.gather_windows(index.scatter_tokens(target, index.target_rows)))
            x = self.mixture_convolution(index.gather_windows(self.mixture(torch.cat([u, v], dim=1))))
            for block in self.blocks:
                x = block(x, index)
            return self.head(index.average_sentences(x)).squeeze(1) * (index.lengths > 0)

        return ConditionedCritic(self.embed_target.weight, index.sentence_of_target, score_embedded)
