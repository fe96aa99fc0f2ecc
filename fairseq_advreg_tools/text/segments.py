"""Splitting of a line that is too long for a model, and detection of one with nothing to translate."""

import unicodedata

_SENTENCE_TERMINATORS = tuple(".!?…。！？।॥؟۔።។။")


def split_into_segments(tokens: list[str], max_length: int) -> list[list[str]]:
    """Split `tokens` after each sentence, and a longer sentence than `max_length` after a whole word."""
    segments, start = [], 0
    while start < len(tokens):
        ends = range(start + 1, min(start + max_length, len(tokens)) + 1)
        end = next((end for end in ends if _is_sentence_end(tokens, end)), None)
        end = end or next((end for end in reversed(ends) if not tokens[end - 1].endswith("@@")), ends[-1])
        segments.append(tokens[start:end])
        start = end
    return segments


def _is_sentence_end(tokens: list[str], end: int) -> bool:
    if end == len(tokens):
        return True
    # Closing quotes and further punctuation stay with their sentence.
    return tokens[end - 1].endswith(_SENTENCE_TERMINATORS) and any(map(str.isalpha, tokens[end]))


def is_blank(line: str) -> bool:
    """Return whether `line` has only whitespace, control and format characters."""
    return all(char.isspace() or unicodedata.category(char) in ("Cc", "Cf") for char in line)
