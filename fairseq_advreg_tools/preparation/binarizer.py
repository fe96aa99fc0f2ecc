"""fairseq dictionaries and indexed datasets. This is the only data module that imports fairseq and torch."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from fairseq.data import Dictionary, indexed_dataset


def build_dictionary(token_counts: Counter[str], max_size: int | None = None) -> Dictionary:
    """Return a dictionary sorted by frequency. `max_size` includes the four special symbols."""
    dictionary = Dictionary()
    for token, count in token_counts.items():
        dictionary.add_symbol(token, count)
    dictionary.finalize(nwords=max_size or -1)
    return dictionary


def build_pretrained_dictionary(symbols: Iterable[str]) -> Dictionary:
    """Return a dictionary that keeps the order of `SourceTokenizer.symbols`."""
    dictionary = Dictionary()
    for symbol in symbols:
        dictionary.add_symbol(symbol)
    return dictionary


def load_dictionary(path: Path) -> Dictionary:
    """Read a `dict.LANG.txt` file."""
    return Dictionary.load(str(path))


def binarize_sentences(sentences: Iterable[str], dictionary: Dictionary, prefix: Path) -> dict[str, int]:
    """Write `PREFIX.bin` and `PREFIX.idx`. Return the counts of all `tokens` and of `unknown` tokens."""
    builder = indexed_dataset.make_builder(f"{prefix}.bin", impl="mmap", vocab_size=len(dictionary))
    # Dictionary.encode_line is slower, because it fills a tensor one token at a time.
    get_index, unknown_index, eos_index = dictionary.indices.get, dictionary.unk(), dictionary.eos()
    counts = {"tokens": 0, "unknown": 0}
    for sentence in sentences:
        indices = [get_index(token, unknown_index) for token in sentence.split()]
        counts["tokens"] += len(indices)
        counts["unknown"] += indices.count(unknown_index)
        builder.add_item(torch.from_numpy(np.array([*indices, eos_index])))
    builder.finalize(f"{prefix}.idx")
    return counts
