"""Pack the tokens of a padded batch end to end."""

from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_advreg.ops.cpu_features import should_use_onednn


class PackedTokens(NamedTuple):
    """One side of a batch, one token per row, in sentence order. Every field has shape (row_count,).

    Rows after the last token are padding. They hold valid indices, so only `is_token` identifies them.
    """

    tokens: Tensor
    grid_index: Tensor  # into the flattened padded batch; sorted
    sentence_index: Tensor  # sorted
    positions: Tensor  # from 0 in each sentence
    is_token: Tensor


def pack_tokens(
    tokens: Tensor, is_token: Tensor, width: int | Tensor, row_count: int | None = None
) -> PackedTokens:
    """Pack the tokens at which `is_token` is true.

    Args:
        tokens: A padded batch of `width` columns, flattened or not.
        row_count: At least the number of tokens. If given, no value is read by the host.
    """
    counts = is_token.flatten().cumsum(0)
    rows = torch.arange(int(counts[-1]) if row_count is None else row_count, device=tokens.device)
    grid_index = torch.searchsorted(counts, rows + 1).clamp_max(len(counts) - 1)
    is_token_row, sentence_index = rows < counts[-1], grid_index // width
    positions = (rows - torch.searchsorted(sentence_index, sentence_index)) * is_token_row
    return PackedTokens(tokens.flatten()[grid_index], grid_index, sentence_index, positions, is_token_row)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def round_up_to_bucket(value: int, buckets_per_octave: int, minimum_step: int) -> int:
    """Round `value` up to a geometric series of sizes. `buckets_per_octave` is a power of two."""
    return round_up(value, max(minimum_step, 2 ** (value.bit_length() - 1) // buckets_per_octave))


def count_cpu_rows(is_token: Tensor, multiple: int, uses_autocast: bool) -> int:
    """Count the tokens, rounded up to `multiple` where oneDNN would build a kernel for every matmul shape."""
    return round_up(int(is_token.sum()), multiple if should_use_onednn() or uses_autocast else 1)
