"""Multi-head attention over packed tokens, within each sentence."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from fairseq_advreg.ops.dropout import dropout
from fairseq_advreg.ops.fusion import get_constant
from fairseq_advreg.ops.packing import PackedTokens

# Up to this length, matmuls are faster than torch's fused CPU kernel, which stores no attention weights.
MAX_MATMUL_LENGTH = 128


class KeyRanges(NamedTuple):
    """The attention mask as half-open row ranges, which are empty at padding. Its shapes are static."""

    keys_of_query: Tensor  # (query_count, 2)
    queries_of_key: Tensor  # (key_count, 2)
    head_count: int

    @classmethod
    def create(
        cls, queries: PackedTokens, keys: PackedTokens, head_count: int, is_causal: bool
    ) -> "KeyRanges":
        keys_of_query, queries_of_key = _find_ranges(queries, keys), _find_ranges(keys, queries)
        if is_causal:
            rows = torch.arange(len(keys_of_query), device=keys_of_query.device)
            keys_of_query[:, 1], queries_of_key[:, 0] = rows + 1, rows
        return cls(
            keys_of_query * queries.is_token[:, None], queries_of_key * keys.is_token[:, None], head_count
        )

    def attend(self, query: Tensor, key: Tensor, value: Tensor, rate: float) -> Tensor:
        """Inputs and output have shape (row_count, head_count * head_dim). `rate` is the dropout rate."""
        if query.is_cuda:
            from fairseq_advreg.ops.triton_attention import RangeAttention  # CPU builds have no Triton

            rate_tensor = get_constant(rate, query.device) if rate else None
            return RangeAttention.apply(query, key, value, *self, rate_tensor)
        # The definition of the Triton kernel. It is quadratic in the row count.
        columns, (start, end) = torch.arange(len(key), device=key.device), self.keys_of_query.split(1, dim=1)
        q, k, v = (x.unflatten(1, (self.head_count, -1)).transpose(0, 1) for x in (query, key, value))
        context = nn.functional.scaled_dot_product_attention(
            q, k, v, (columns >= start) & (columns < end), rate
        )
        return context.transpose(0, 1).flatten(1)


def _find_ranges(rows: PackedTokens, other: PackedTokens) -> Tensor:
    """Return, for each row, the range of the rows of `other` in the same sentence."""
    sentence_index = other.sentence_index.masked_fill(~other.is_token, 2**30)
    bounds = torch.stack([rows.sentence_index, rows.sentence_index + 1], dim=1)
    return torch.searchsorted(sentence_index, bounds, out_int32=True)


class _Grid:
    """Moves one side's heads between packed rows and a padded (batch, heads, time) grid."""

    def __init__(self, side: PackedTokens, batch_size: int, head_count: int) -> None:
        lengths = torch.bincount(side.sentence_index[side.is_token], minlength=batch_size).view(-1, 1, 1)
        time, heads = torch.arange(int(lengths.max())), torch.arange(head_count)
        self.is_token = time < lengths  # (batch, 1, time)
        self.rows = (lengths.cumsum(0) - lengths + time) * self.is_token * head_count + heads[:, None]
        self.grid_indices = (side.sentence_index[:, None] * head_count + heads) * len(time) + side.positions[
            :, None
        ]

    def unpack(self, x: Tensor) -> Tensor:
        heads = x.reshape(self.grid_indices.numel(), -1)
        return heads.index_select(0, self.rows.flatten()).view(*self.rows.shape, -1)

    def pack(self, x: Tensor) -> Tensor:
        return x.flatten(0, 2).index_select(0, self.grid_indices.flatten()).view(len(self.grid_indices), -1)


class SentenceGrid(NamedTuple):
    """The attention mask on a padded grid, for the CPU. Its shapes depend on the batch."""

    queries: _Grid
    keys: _Grid
    bias: Tensor  # broadcasts to (batch, heads, query_length, key_length)

    @classmethod
    def create(
        cls, queries: PackedTokens, keys: PackedTokens, head_count: int, is_causal: bool
    ) -> "SentenceGrid":
        batch_size = int(max(queries.sentence_index[-1], keys.sentence_index[-1])) + 1
        query_grid = _Grid(queries, batch_size, head_count)
        key_grid = query_grid if keys is queries else _Grid(keys, batch_size, head_count)
        is_visible = key_grid.is_token.unsqueeze(2)
        if is_causal:
            is_visible = is_visible.expand(-1, 1, is_visible.size(3), -1).tril()
        # The bias is finite, so that an empty sentence gives no NaN.
        return cls(query_grid, key_grid, torch.where(is_visible, 0.0, -1e30))

    def attend(self, query: Tensor, key: Tensor, value: Tensor, rate: float) -> Tensor:
        """See `KeyRanges.attend`."""
        q, k, v = self.queries.unpack(query), self.keys.unpack(key), self.keys.unpack(value)
        if max(q.size(2), k.size(2)) > MAX_MATMUL_LENGTH:
            return self.queries.pack(
                nn.functional.scaled_dot_product_attention(q, k, v, self.bias == 0, rate)
            )
        weights = torch.add(self.bias, q @ k.mT, alpha=q.size(3) ** -0.5).softmax(dim=-1)
        return self.queries.pack(dropout(weights.to(v.dtype), rate) @ v)


AttentionMask = KeyRanges | SentenceGrid
