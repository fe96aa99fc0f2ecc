"""Tokenized sentence pairs, which the filters and the splitter operate on."""

import hashlib
import marshal
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from fairseq_advreg_tools.dataset import PrepareConfig
from fairseq_advreg_tools.readers.corpus import RawPair
from fairseq_advreg_tools.readers.disk_list import DiskBackedList
from fairseq_advreg_tools.text.casing import lowercase
from fairseq_advreg_tools.text.languages import Language
from fairseq_advreg_tools.text.normalization import straighten_quotes
from fairseq_advreg_tools.text.reversible import strip_spacing_markers
from fairseq_advreg_tools.text.tokenization import REVERSIBLE_TOKENIZER, make_tokenizer

_SENTENCE_CACHE_SIZE = 2**14


class Sentence(NamedTuple):
    """One side of a pair. The field order is also the sort order, which determines the splits."""

    raw: str
    tokenized: str
    key: str  # Tokenized, case-folded and with straight quotes. Sentences with equal keys are duplicates.


Pair = tuple[Sentence, Sentence]
PairList = DiskBackedList[Pair]
Splits = dict[str, PairList]


def tokenize_pairs(pairs: Iterable[RawPair], config: PrepareConfig) -> Iterator[Pair]:
    """Tokenize both sides of `pairs` lazily."""
    make_source, make_target = (
        _get_sentence_factory(config.tokenizer, language) for language in config.languages
    )
    return ((make_source(source), make_target(target)) for source, target in pairs)


def store_pairs(pairs: Iterable[Pair]) -> PairList:
    """Collect `pairs` in a disk-backed list."""

    def deserialize(data: bytes) -> Pair:
        fields = marshal.loads(data)
        return Sentence._make(fields[:3]), Sentence._make(fields[3:])

    return DiskBackedList(pairs, lambda pair: marshal.dumps(pair[0] + pair[1]), deserialize)


def hash_key(key: str) -> bytes:
    """Return a 15-byte digest, which takes less memory in a set or dict than `key` does."""
    return hashlib.blake2b(key.encode(), digest_size=15).digest()


def _get_sentence_factory(tokenizer_name: str, language: Language) -> Callable[[str], Sentence]:
    tokenize = make_tokenizer(tokenizer_name, language)

    @lru_cache(_SENTENCE_CACHE_SIZE)  # Tatoeba repeats a sentence for each of its translations.
    def make_sentence(raw: str) -> Sentence:
        tokenized = tokenize(raw)
        straightened = straighten_quotes(raw)
        key = lowercase(tokenized if straightened == raw else tokenize(straightened), language).casefold()
        return Sentence(
            raw, tokenized, strip_spacing_markers(key) if tokenizer_name == REVERSIBLE_TOKENIZER else key
        )

    return make_sentence
