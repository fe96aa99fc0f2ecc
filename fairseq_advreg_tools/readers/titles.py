"""Detection of the titles that precede the sentences of a corpus, such as `Danish test set`."""

import re
from collections.abc import Sequence

import regex

from fairseq_advreg_tools.readers.corpus import RawPair
from fairseq_advreg_tools.text.languages import Language, find_language

_MAX_TITLE_ROWS, _MAX_TITLE_WORDS = 5, 12
_SAMPLE_SIZE, _MIN_SAMPLE_SIZE, _MIN_PUNCTUATED_FRACTION = 200, 5, 0.9
_WORD = re.compile(r"[^\W\d_]+")
_MARKUP = re.compile(r"#+ .*|[-=*_#~]{3,}|([-=*])\1+ .* \1{2,}")
_FINAL_PUNCTUATION = regex.compile(r"""(?r)[\p{Terminal_Punctuation}…"'”“’»«]""")
_CORPUS_TERM = re.compile(
    r"(test|train|training|dev|valid|validation|data)(set|data)|[ck]orpus|sentences|translations|tatoeba"
)
_COLUMN_TERM = re.compile(
    r"source|target|src|tgt|trg|text|sentence|translation|original|reference|column|language|side"
    r"|test|train|training|dev|development|valid|validation|data|set|split|parallel|version|v|txt"
)


def count_title_rows(rows: Sequence[RawPair], languages: tuple[Language, Language]) -> int:
    """Return the number of titles at the start of `rows`. The last row is never counted."""
    max_count = max(0, min(_MAX_TITLE_ROWS, len(rows) - 1))
    for index in range(max_count):
        if not _is_title(rows[index], rows[index + 1 : index + 1 + _SAMPLE_SIZE], languages):
            return index
    return max_count


def _is_title(row: RawPair, following_rows: Sequence[RawPair], languages: tuple[Language, Language]) -> bool:
    """Return whether `row` describes the files. A translated headline is a sentence, not a title."""
    if all(map(_MARKUP.fullmatch, row)):
        return True
    cells = [cell.removesuffix(":") for cell in row]
    words = [_WORD.findall(cell.lower()) for cell in cells]
    if any(map(_FINAL_PUNCTUATION.match, cells)) or not all(
        0 < len(side) <= _MAX_TITLE_WORDS for side in words
    ):
        return False
    # Each side names its own language only, so neither translates the other.
    named_languages = [
        {find_language(word) for word in side if len(word) > 3} & {*languages} for side in words
    ]
    if all(len(names) == 1 for names in named_languages) and named_languages[0] != named_languages[1]:
        return True

    def is_metadata(word: str) -> bool:
        return (
            bool(_CORPUS_TERM.fullmatch(word) or _COLUMN_TERM.fullmatch(word))
            or find_language(word) in languages
        )

    is_all_metadata = [all(map(is_metadata, side)) for side in words]
    if all(is_all_metadata) and max(map(len, words)) > 1:
        return True
    has_corpus_term = any(map(_CORPUS_TERM.fullmatch, words[0] + words[1]))
    return (has_corpus_term or any(is_all_metadata)) and _are_punctuated(following_rows)


def _are_punctuated(rows: Sequence[RawPair]) -> bool:
    punctuated_count = sum(any(map(_FINAL_PUNCTUATION.match, row)) for row in rows)
    return len(rows) >= _MIN_SAMPLE_SIZE and punctuated_count >= _MIN_PUNCTUATED_FRACTION * len(rows)
