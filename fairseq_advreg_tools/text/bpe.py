"""Byte-pair encoding in subword-nmt's format, learned by `tokenizers` and applied by subword-nmt.

subword-nmt's own learner breaks ties differently, so it would not reproduce existing prepared datasets.
"""

import io
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from subword_nmt.apply_bpe import BPE

from fairseq_advreg_tools.errors import DataError

# Learning and applying merges take time quadratic in the word length.
MAX_WORD_CHARACTERS = 1000
_UNMERGEABLE_CHARACTER = "\0"  # No input contains it.
_WORD_CACHE_SIZE = 2**20
_MAX_DEFAULT_MERGES = 16_000
_CONTINUATION_MARKER, _END_OF_WORD_MARKER = "@@", "</w>"
_CODES_HEADER = "#version: 0.2"
_FIRST_PLACEHOLDER_CODE_POINT = 0x10000  # No later code point is whitespace.
_WORDS_PER_TRAINING_LINE = 1000


def compute_default_merge_count(token_count: int) -> int:
    """Return a count that grows with sqrt(`token_count`): 1,500 for 25,000 tokens, 9,200 for 6 million."""
    return min(_MAX_DEFAULT_MERGES, int(round(1000 + 3.33 * math.sqrt(token_count), -2)))


def learn_bpe_codes(word_counts: Counter[str], merge_count: int | None) -> list[str]:
    """Return the lines of a codes file: a header, then at most `merge_count` merges (None for the default).

    Raises:
        DataError: No pair of symbols occurs twice.
    """
    # Imported here so that fairseq commands, which only apply codes, do not load the native library.
    from tokenizers import Tokenizer, models, pre_tokenizers
    from tokenizers.trainers import BpeTrainer

    merge_count = merge_count or compute_default_merge_count(word_counts.total())
    # With `end_of_word_suffix`, the trainer breaks ties nondeterministically. Each symbol, including each
    # word-final one, is therefore passed to it as a single placeholder character.
    symbols = sorted({symbol for word in word_counts for symbol in _split_into_symbols(word)})
    placeholders = {
        symbol: chr(_FIRST_PLACEHOLDER_CODE_POINT + index) for index, symbol in enumerate(symbols)
    }

    def iterate_training_lines() -> Iterator[str]:
        for word, count in word_counts.items():
            encoded_word = "".join(placeholders[symbol] for symbol in _split_into_symbols(word)) + " "
            for start in range(0, count if len(word) > 1 else 0, _WORDS_PER_TRAINING_LINE):
                yield encoded_word * min(_WORDS_PER_TRAINING_LINE, count - start)

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    # The trainer preallocates vocab_size entries. There cannot be more merges than characters.
    vocabulary_size = len(symbols) + min(merge_count, sum(map(len, word_counts)))
    trainer = BpeTrainer(vocab_size=vocabulary_size, min_frequency=2, show_progress=False)
    tokenizer.train_from_iterator(iterate_training_lines(), trainer)
    merges = json.loads(tokenizer.to_str())["model"]["merges"][:merge_count]
    if not merges:
        raise DataError("no character pair occurs twice in train, so BPE learns no merges: use --words")
    symbol_by_code_point = {ord(placeholder): symbol for symbol, placeholder in placeholders.items()}
    return [_CODES_HEADER, *(" ".join(merge).translate(symbol_by_code_point) for merge in merges)]


def _split_into_symbols(word: str) -> list[str]:
    return [*word[:-1], word[-1] + _END_OF_WORD_MARKER]


def join_subwords(text: str) -> str:
    """Remove the continuation markers, including a final one: a hypothesis may end inside a word."""
    return re.sub(f"{_CONTINUATION_MARKER}( |$)", "", text)


class BpeSegmenter:
    """Applies the merges in the lines of a codes file."""

    def __init__(self, code_lines: tuple[str, ...]) -> None:
        self._merged_symbols = [merge.replace(" ", "") for merge in code_lines[1:]]
        bpe = BPE(io.StringIO("\n".join(code_lines)))

        def segment_word(word: str) -> str:
            bpe.cache.clear()  # It stores one string per subword, which takes several times the memory.
            # The appended character makes a chunk end in a continuation subword, not in a word-final one.
            *chunks, last_chunk = (
                word[start : start + MAX_WORD_CHARACTERS]
                for start in range(0, len(word), MAX_WORD_CHARACTERS)
            )
            prefix = "".join(bpe.segment(chunk + _UNMERGEABLE_CHARACTER)[:-1] for chunk in chunks)
            return prefix + bpe.segment(last_chunk)

        self._segment_word = lru_cache(_WORD_CACHE_SIZE)(segment_word)

    def segment(self, sentence: str) -> str:
        """Return the subwords of a tokenized sentence, separated by spaces."""
        return " ".join(map(self._segment_word, sentence.split()))

    def count_subwords(self, word_counts: Counter[str]) -> Counter[str]:
        """Count the subwords of `word_counts`. Intermediate ones count 0: an unseen word may need them."""
        characters = set("".join(word_counts))
        final_characters = (character + _END_OF_WORD_MARKER for character in characters)
        symbols = [*characters, *final_characters, *self._merged_symbols]
        subword_counts = Counter(dict.fromkeys(map(_convert_to_subword, symbols), 0))
        for word, count in word_counts.items():
            for subword in self.segment(word).split():
                subword_counts[subword] += count
        return subword_counts


def _convert_to_subword(symbol: str) -> str:
    if symbol.endswith(_END_OF_WORD_MARKER):
        return symbol.removesuffix(_END_OF_WORD_MARKER)
    return symbol + _CONTINUATION_MARKER


@lru_cache(maxsize=1)
def get_bpe_segmenter(*code_lines: str) -> BpeSegmenter:
    """Return a cached segmenter, so that both languages and the dictionary segment each word only once."""
    return BpeSegmenter(code_lines)
