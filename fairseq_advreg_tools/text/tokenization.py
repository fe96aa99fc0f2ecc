"""Select a tokenizer by name, and run Moses's. sacremoses is imported on first use because that is slow."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import groupby

from fairseq_advreg_tools.text.languages import Language
from fairseq_advreg_tools.text.reversible import ReversibleTokenizer

TextTransform = Callable[[str], str]

REVERSIBLE_TOKENIZER = "reversible"
_ESCAPING_TOKENIZER = "moses-escaped"
_PHRASE_CACHE_SIZE = 2**18
_FINAL_PERIOD = re.compile(r"(?<=[^ .])\.$")
# fairseq's special symbols and subword-nmt's markers.
_RESERVED_SYMBOL = re.compile(r"@{2,}|<(/?s|pad|unk|/w)>", re.IGNORECASE)
_GUILLEMET_QUOTATION = re.compile("([«»]) ?([^«»]*?) ([«»])")
# Moses would detokenize the apostrophes of geht's, don’t and Tom'u as quotation marks.
_APOSTROPHE = r"(?<=\w) ('|’|&apos;) "
_APOSTROPHE_BEFORE_CLITIC = re.compile(_APOSTROPHE + r"(?=(?:s|t|d|m|y|ll|re|ve)(?: |$))")
_APOSTROPHE_BEFORE_SUFFIX = re.compile(_APOSTROPHE + r"(?=[a-zçəğıöşü])")
_APOSTROPHE_SUFFIX_LANGUAGES = {"tur", "aze"}
# Inside a time of day, and before the closing mark of a quotation that opened in an earlier sentence.
_SPURIOUS_SPACE = re.compile(r'(?<=\d:) (?=\d\d\b)|(?<=[.?!]) (?="$)')


@cache
def make_tokenizer(name: str, language: Language) -> TextTransform:
    """Return the tokenizer `name`: `reversible`, `moses`, `moses-escaped`, or `none` for tokenized text."""
    if name == REVERSIBLE_TOKENIZER:
        return ReversibleTokenizer(language).tokenize
    if name == "none":
        return _split_reserved_symbols
    return CachingMosesTokenizer(language, perl_compatible=name == _ESCAPING_TOKENIZER).tokenize


def make_detokenizer(name: str, language: Language) -> TextTransform:
    """Return the inverse of `make_tokenizer(name, language)`."""
    if name == REVERSIBLE_TOKENIZER:
        return ReversibleTokenizer(language).detokenize
    if name == "none":
        return str
    from sacremoses import MosesDetokenizer

    moses = MosesDetokenizer(language.short_code)
    has_suffixes = language.tatoeba_code in _APOSTROPHE_SUFFIX_LANGUAGES
    inner_apostrophe = _APOSTROPHE_BEFORE_SUFFIX if has_suffixes else _APOSTROPHE_BEFORE_CLITIC

    def detokenize(sentence: str) -> str:
        tokens = inner_apostrophe.sub(r"\1", sentence).split()
        text = moses.detokenize(tokens, unescape=name == _ESCAPING_TOKENIZER)
        # Moses leaves spaces inside these quotation marks, which is correct only for French guillemets.
        text = _SPURIOUS_SPACE.sub("", text).replace(" ”", "”")
        return text if language.short_code == "fr" else _GUILLEMET_QUOTATION.sub(r"\1\2\3", text)

    return detokenize


class CachingMosesTokenizer:
    """sacremoses's tokenizer with a phrase cache that does not change its output.

    Args:
        language: Selects the nonbreaking prefixes and the apostrophe rules.
        perl_compatible: Match Moses's `tokenizer.perl`, including its XML escaping. If False, combining
            marks and zero-width joiners stay inside their word.
    """

    def __init__(self, language: Language, perl_compatible: bool) -> None:
        from sacremoses import MosesTokenizer

        self._moses, self._perl_compatible = MosesTokenizer(language.short_code), perl_compatible
        if not perl_compatible:
            # Moses treats many combining marks as punctuation, which splits Thai, Persian and Yoruba words.
            pattern, replacement = self._moses.PAD_NOT_ISALNUM
            patched_pattern = re.compile(f"{pattern.pattern}(?<![{_get_marks_and_joiners()}])")
            self._moses.PAD_NOT_ISALNUM = patched_pattern, replacement
        self._moses.islower = cache(self._moses.islower)
        self._is_alphabetic_cached = lru_cache(_PHRASE_CACHE_SIZE)(self._is_alphabetic)
        self._tokenize_phrase_cached = lru_cache(_PHRASE_CACHE_SIZE)(self._tokenize_phrase)

    def tokenize(self, sentence: str) -> str:
        """Tokenize `sentence`. Moses never changes an alphabetic word, so it sees only the other phrases."""
        groups = groupby(sentence.split(), self._is_alphabetic_cached)
        phrases = [(is_alphabetic, " ".join(words)) for is_alphabetic, words in groups]
        parts = []
        for index, (is_alphabetic, phrase) in enumerate(phrases):
            if not is_alphabetic:
                # Moses uses only the presence of an adjacent word, and the case of the next first letter.
                right_context = ""
                if index + 1 < len(phrases):
                    right_context = " a" if self._moses.islower(phrases[index + 1][1][0]) else " A"
                phrase = self._tokenize_phrase_cached("a " if index else "", phrase, right_context)
            parts.append(phrase)
        text = " ".join(parts)
        # tokenizer.perl splits off a sentence's final period even after an abbreviation.
        return _FINAL_PERIOD.sub(" .", text) if self._perl_compatible else text

    def tokenize_uncached(self, text: str) -> str:
        """Pass all of `text` to sacremoses."""
        return " ".join(
            self._moses.tokenize(text, escape=self._perl_compatible, aggressive_dash_splits=False)
        )

    def _tokenize_phrase(self, left_context: str, phrase: str, right_context: str) -> str:
        text = self.tokenize_uncached(left_context + phrase + right_context)
        return text.removeprefix(left_context).removesuffix(right_context)

    def _is_alphabetic(self, word: str) -> bool:
        return word.isalpha() and not self._moses.PAD_NOT_ISALNUM[0].search(word)


@cache
def _get_marks_and_joiners() -> str:
    characters = map(chr, range(0x20000))
    marks = (character for character in characters if unicodedata.category(character).startswith("M"))
    return "".join(marks) + "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"


def _split_reserved_symbols(sentence: str) -> str:
    """Split reserved symbols as Moses does: `<pad>` becomes `< pad >`."""
    spaced = _RESERVED_SYMBOL.sub(lambda match: re.sub(r"\W", r" \g<0> ", match[0]), sentence)
    return sentence if spaced == sentence else " ".join(spaced.split())
