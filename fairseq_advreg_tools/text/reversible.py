"""A tokenizer that is reversible by construction, for any script.

Detokenization follows a fixed rule for the space between two tokens. The tokenizer evaluates the same rule,
and attaches a marker wherever the sentence deviates from it. So the rule affects only how often markers
occur, and typical text looks as if Moses had tokenized it.
"""

from functools import lru_cache

import regex

from fairseq_advreg_tools.text.languages import Language

JOIN_MARKER, SPACE_MARKER = "￭", "␣"
TITLE_MARKER, UPPER_MARKER, VERBATIM_MARKER = "⇧", "⇪", "⇩"  # see `casing.ReversibleTruecaser`
_SPACING_MARKERS, _QUOTING_MARKER = JOIN_MARKER + SPACE_MARKER, "⎋"
_MARKERS = _SPACING_MARKERS + TITLE_MARKER + UPPER_MARKER + VERBATIM_MARKER + _QUOTING_MARKER
# A marker character in the input is written as the quoting marker and its index.
_QUOTE_MARKERS = str.maketrans({marker: f"{_QUOTING_MARKER}{index}" for index, marker in enumerate(_MARKERS)})
_QUOTED_MARKER = regex.compile(f"{_QUOTING_MARKER}([0-{len(_MARKERS) - 1}])")

_LETTERS = r"[\p{L}\p{M}\p{N}\u200c\u200d]+"
_WORD = rf"{_LETTERS}(?:(?:-|(?<=\d)[.,:](?=\d)){_LETTERS})*"
_SYMBOL = r"&#?[a-z0-9]+;|\.{2,}|[^ ]"  # Corpora from the web contain HTML entities.
# An apostrophe inside a word goes with the clitic: don 't, but l' homme.
_SUFFIX_CLITIC_LANGUAGES = {"eng", "deu", "nld", "dan", "nob", "swe", "tur", "aze"}
_TOKEN_WITH_SUFFIX_CLITICS = regex.compile(rf"( ?)((?:(?<=[\p{{L}}\p{{N}}])['’])?{_WORD}|{_SYMBOL})")
_TOKEN_WITH_PREFIX_CLITICS = regex.compile(rf"( ?)({_WORD}(?:['’](?=\p{{L}}))?|{_SYMBOL})")

_WIDE_PUNCTUATION = r"(?=\p{P})[\p{East_Asian_Width=W}\p{East_Asian_Width=F}]"
_JOINS_LEFT = regex.compile(rf"[\p{{Terminal_Punctuation}}\p{{Pe}}\p{{Pf}}%…/]|'.|&gt;|{_WIDE_PUNCTUATION}")
_JOINS_RIGHT = regex.compile(rf"(?:[\p{{Ps}}\p{{Pi}}¿¡$£/]|&lt;|.+['’]|{_WIDE_PUNCTUATION})$")
_SPACED_IN_FRENCH = frozenset("?!:;«»")
_TOKEN_CACHE_SIZE = 2**16


class ReversibleTokenizer:
    """`detokenize(tokenize(sentence))` is `sentence`, if its whitespace is normalized."""

    def __init__(self, language: Language) -> None:
        has_suffix_clitics = language.tatoeba_code in _SUFFIX_CLITIC_LANGUAGES
        self._token_pattern = _TOKEN_WITH_SUFFIX_CLITICS if has_suffix_clitics else _TOKEN_WITH_PREFIX_CLITICS
        self._spaced_tokens = _SPACED_IN_FRENCH if language.tatoeba_code == "fra" else frozenset()

    def tokenize(self, sentence: str) -> str:
        matches = self._token_pattern.findall(sentence)
        tokens = [token.translate(_QUOTE_MARKERS) for _, token in matches]
        for index, expects_space in enumerate(self._predict_spaces(tokens), 1):
            space, token = matches[index]
            if bool(space) != expects_space:
                marker = SPACE_MARKER if space else JOIN_MARKER
                # Marking the punctuation keeps one form of each word in the vocabulary.
                if token[0].isalnum():
                    tokens[index - 1] += marker
                else:
                    tokens[index] = marker + tokens[index]
        return " ".join(tokens)

    def detokenize(self, sentence: str) -> str:
        """Invert `tokenize`. A model may also produce markers that stand alone or contradict each other."""
        marked = [token for token in sentence.split() if token.strip(_SPACING_MARKERS)]
        tokens = [token.strip(_SPACING_MARKERS) for token in marked]
        parts = tokens[:1]
        for index, expects_space in enumerate(self._predict_spaces(tokens), 1):
            boundary = marked[index - 1][-1] + marked[index][0]
            has_space = SPACE_MARKER in boundary or (expects_space and JOIN_MARKER not in boundary)
            parts.append(" " + tokens[index] if has_space else tokens[index])
        text = strip_spacing_markers("".join(parts))
        return _QUOTED_MARKER.sub(lambda match: _MARKERS[int(match[1])], text)

    def _predict_spaces(self, tokens: list[str]) -> list[bool]:
        """Return, for each token after the first, whether the rule puts a space before it."""
        spaces, previous_joins_right, is_in_quotation = [], False, False
        for token in tokens:
            if token == '"':
                joins_left, joins_right = is_in_quotation, not is_in_quotation
                is_in_quotation = not is_in_quotation
            else:
                joins_left, joins_right = (
                    (False, False) if token in self._spaced_tokens else _get_joins(token)
                )
            spaces.append(not (previous_joins_right or joins_left))
            previous_joins_right = joins_right
        return spaces[1:]


@lru_cache(_TOKEN_CACHE_SIZE)
def _get_joins(token: str) -> tuple[bool, bool]:
    return bool(_JOINS_LEFT.match(token)), bool(_JOINS_RIGHT.match(token))


def strip_spacing_markers(text: str) -> str:
    return text.replace(JOIN_MARKER, "").replace(SPACE_MARKER, "")
