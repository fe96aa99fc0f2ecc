"""Collate sentence pairs in a few tensor operations.

fairseq runs about 20 operations for each sentence, which limits the throughput of a fast training step.
"""

from collections.abc import Callable
from typing import Any

import torch
from fairseq.data import language_pair_dataset
from torch import Tensor

from fairseq_advreg.patches.registry import create_wrapper_patch


def _collate(
    original: Callable,
    samples: list[dict[str, Any]],
    pad_idx: int,
    eos_idx: int,
    left_pad_source: bool = True,
    left_pad_target: bool = False,
    input_feeding: bool = True,
    pad_to_length: dict[str, int] | None = None,
    pad_to_multiple: int = 1,
) -> dict[str, Any]:
    """Return the same batch as `original`, which handles all but plain pairs."""
    has_default_options = (
        input_feeding and pad_to_length is None and pad_to_multiple == 1 and eos_idx is not None
    )
    if not (has_default_options and samples and all(map(_is_standard_pair, samples))):
        options = left_pad_source, left_pad_target, input_feeding, pad_to_length, pad_to_multiple
        batch = original(samples, pad_idx, eos_idx, *options)
        if input_feeding and eos_idx is not None and samples and _is_standard_pair(samples[0]):
            batch["net_input"]["prev_output_tokens"] = _shift_target(batch["target"], pad_idx, eos_idx)
        return batch

    source = _pad([sample["source"] for sample in samples], pad_idx, left_pad_source)
    target = _pad([sample["target"] for sample in samples], pad_idx, left_pad_target)
    decoder_input = _shift_target(target, pad_idx, eos_idx)
    source_lengths, order = (source != pad_idx).sum(dim=1).sort(descending=True)
    return {
        "id": torch.tensor([sample["id"] for sample in samples], dtype=torch.long)[order],
        "nsentences": len(samples),
        "ntokens": int((target != pad_idx).sum()),
        "net_input": {
            "src_tokens": source[order],
            "src_lengths": source_lengths,
            "prev_output_tokens": decoder_input[order],
        },
        "target": target[order],
    }


def _is_standard_pair(sample: dict[str, Any]) -> bool:
    return sample.keys() == {"id", "source", "target"} and sample["target"] is not None


def _shift_target(target: Tensor, padding_index: int, eos_index: int) -> Tensor:
    """Return the decoder's input, with the padding of `target`.

    Under --num-batch-buckets the sentences arrive padded, and fairseq would shift </s> into that padding.
    """
    is_token = target != padding_index
    is_token = (is_token.cumsum(dim=1) > 0) & (
        is_token.flip(1).cumsum(dim=1).flip(1) > 0
    )  # a literal <pad> too
    is_first = is_token.cumsum(dim=1) == 1
    return target.roll(1, dims=1).masked_fill_(is_first, eos_index).masked_fill_(~is_token, padding_index)


def _pad(sentences: list[Tensor], padding_index: int, left_pad: bool) -> Tensor:
    lengths = torch.tensor([sentence.numel() for sentence in sentences]).unsqueeze(1)
    columns = torch.arange(int(lengths.max()))
    is_token = columns >= len(columns) - lengths if left_pad else columns < lengths
    return (
        sentences[0].new_full(is_token.shape, padding_index).masked_scatter_(is_token, torch.cat(sentences))
    )


PATCHES = (
    create_wrapper_patch(
        "Collate batches with vectorized operations", "all", (language_pair_dataset, "collate", _collate)
    ),
)
