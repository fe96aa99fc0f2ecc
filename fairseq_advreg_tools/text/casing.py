"""Lowercasing, truecasing and recasing of tokenized sentences.

sacremoses's truecaser is not used because it matches words by `str.lower()`, which pairs neither Turkish
İ with i nor I with ı.
"""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import chain

from fairseq_advreg_tools.text.languages import Language
from fairseq_advreg_tools.text.reversible import (
    TITLE_MARKER,
    UPPER_MARKER,
    VERBATIM_MARKER,
    strip_spacing_markers,
)

_TOKEN_CACHE_SIZE = 2**18
_OPENING_QUOTES = ("«", "“")
_DOTLESS_I_LANGUAGES = {"tur", "aze", "crh", "gag"}
_SENTENCE_TERMINATORS = frozenset(".?!")
_OPENING_PUNCTUATION = {*"([\"'“‘„«»¿¡-–—", "&apos;", "&quot;", "&#91;"}


def lowercase(text: str, language: Language) -> str:
    """Return `text` in lowercase NFC, following the rules of `language` for I and İ."""
    if language.tatoeba_code in _DOTLESS_I_LANGUAGES:
        text = text.replace("I", "ı")
    # str.lower() maps İ to i plus a combining dot. Turkish names also occur in other languages' text.
    return unicodedata.normalize("NFC", text.replace("İ", "i").lower())


def capitalize(text: str, language: Language) -> str:
    """Capitalize the first word of each sentence in tokenized `text`."""

    tokens = text.split()
    for index in _find_sentence_initial_indices(tokens, _SENTENCE_TERMINATORS):
        tokens[index] = _capitalize_token(tokens[index], language)
    return " ".join(tokens)


def _capitalize_token(token: str, language: Language) -> str:
    is_dotted_i = token[0] == "i" and language.tatoeba_code in _DOTLESS_I_LANGUAGES
    return ("İ" if is_dotted_i else token[0].title()) + token[1:]


def is_mostly_capitalized(sentences: Iterable[str]) -> bool:
    """Return whether more `sentences` start with an uppercase letter than with a lowercase one."""
    return sum(sentence[0].isupper() - sentence[0].islower() for sentence in sentences) > 0


def learn_truecasing_model(sentences: Iterable[str], language: Language) -> Iterator[str]:
    """Yield the lines of a truecasing model in Moses's format, such as `may (7/9) May (2)`."""
    token_counts = Counter(chain.from_iterable(map(_get_non_initial_tokens, sentences)))
    form_counts_by_word: defaultdict[str, Counter[str]] = defaultdict(Counter)
    # most_common() breaks ties by insertion order, and the reverse sort inserts lowercase forms first.
    for token, count in sorted(token_counts.items(), reverse=True):
        if token.lower() != token.upper():
            form_counts_by_word[lowercase(token, language)][token] = count
    for _, form_counts in sorted(form_counts_by_word.items()):
        (best_form, best_count), *other_forms = form_counts.most_common()
        best_entry = f"{best_form} ({best_count}/{form_counts.total()})"
        yield " ".join([best_entry, *(f"{form} ({count})" for form, count in other_forms)])


class Truecaser:
    """Applies a truecasing model as Moses does."""

    def __init__(self, model_lines: Iterable[str], language: Language) -> None:
        entries = [line.split()[::2] for line in model_lines]
        best_forms = {lowercase(forms[0], language): forms[0] for forms in entries}

        def get_best_form(token: str) -> str:
            return best_forms.get(lowercase(token, language), token)

        self._known_forms = {form for forms in entries for form in forms}
        self._get_best_form = lru_cache(_TOKEN_CACHE_SIZE)(get_best_form)

    def truecase(self, sentence: str) -> str:
        """Replace sentence-initial tokens and unseen forms by their most frequent form."""
        tokens = sentence.split()
        truecased = [token if token in self._known_forms else self._get_best_form(token) for token in tokens]
        for index in _find_sentence_initial_indices(tokens):
            truecased[index] = self._get_best_form(tokens[index])
        return " ".join(truecased)

    def recase(self, sentence: str) -> str:
        """Replace every token of a lowercased sentence by its most frequent form."""
        return " ".join(map(self._get_best_form, sentence.split()))


class ReversibleTruecaser(Truecaser):
    """Lowercases every token, and puts a marker token before one whose case the model would not restore.

    The model predicts a word's most frequent form, capitalized at the start of a sentence. `recase` makes the
    same predictions, so it inverts `truecase` exactly.
    """

    def __init__(self, model_lines: Iterable[str], language: Language) -> None:
        super().__init__(model_lines, language)
        self._language = language
        self._encode_cached = lru_cache(_TOKEN_CACHE_SIZE)(self._encode_token)
        self._capitalizes = any(form != form.lower() for form in self._known_forms)
        self._transforms: dict[str, Callable[[str], str]] = {
            TITLE_MARKER: partial(_capitalize_token, language=language),
            UPPER_MARKER: str.upper,
            VERBATIM_MARKER: str,
        }

    def truecase(self, sentence: str) -> str:
        parts, is_initial = [], True
        for token in sentence.split():
            part, is_initial = self._encode_cached(token, is_initial)
            parts.append(part)
        return " ".join(parts)

    def _encode_token(self, token: str, is_initial: bool) -> tuple[str, bool]:
        """Return the token with its marker, if any, and whether the next word starts a sentence."""
        part = lowered = lowercase(token, self._language)
        if self._predict_form(lowered, is_initial) != token:
            marker = next(
                (marker for marker, apply in self._transforms.items() if apply(lowered) == token), ""
            )
            part = f"{marker} {lowered}" if marker else f"{VERBATIM_MARKER} {token}"
        return part, _precedes_initial_word(token, is_initial)

    def recase(self, sentence: str) -> str:
        tokens, is_initial, marker = [], True, ""
        for token in sentence.split():
            if token in self._transforms:
                marker = token
                continue
            tokens.append(
                self._transforms[marker](token) if marker else self._predict_form(token, is_initial)
            )
            is_initial, marker = _precedes_initial_word(tokens[-1], is_initial), ""
        # A model can also generate a marker as a subword, where it has no meaning.
        return " ".join(tokens).translate(dict.fromkeys(map(ord, self._transforms)))

    def _predict_form(self, lowered: str, is_initial: bool) -> str:
        form = self._get_best_form(lowered)
        is_capitalized = is_initial and self._capitalizes and form == lowered
        return self._transforms[TITLE_MARKER](form) if is_capitalized else form


def _precedes_initial_word(token: str, is_initial: bool) -> bool:
    """Return whether a word after `token` starts a sentence. `is_initial` is that for `token` itself."""
    if any(map(str.isalnum, token)):
        return False
    return (
        is_initial
        or strip_spacing_markers(token) in _SENTENCE_TERMINATORS
        or strip_spacing_markers(token) in _OPENING_QUOTES
    )


def _find_sentence_initial_indices(
    tokens: list[str], terminators: frozenset[str] = _SENTENCE_TERMINATORS | {":"}
) -> list[int]:
    """Return the indices of each sentence's opening punctuation and first word."""
    sentence_starts = [0]
    if not terminators.isdisjoint(tokens[:-1]):
        sentence_starts += [index for index, token in enumerate(tokens, 1) if token in terminators]
    indices = []
    for start in sentence_starts:
        for index in range(start, len(tokens)):
            indices.append(index)
            if tokens[index] not in _OPENING_PUNCTUATION:
                break
    return indices


def _get_non_initial_tokens(sentence: str) -> list[str]:
    tokens = sentence.split()
    for index in reversed(_find_sentence_initial_indices(tokens)):
        del tokens[index]
    return tokens
