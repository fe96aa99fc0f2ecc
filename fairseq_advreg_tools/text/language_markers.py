"""Frequent words and scripts of languages, enough to tell which side of a corpus is in a given language."""

from collections.abc import Sequence

import regex

from fairseq_advreg_tools.text.languages import Language

_MIN_MATCH_COUNT, _MIN_MATCH_FRACTION, _MIN_MATCH_RATIO = 5, 0.1, 10
# By Tatoeba code. A word that a related language shares makes the result inconclusive, not wrong.
_WORDS_BY_CODE = {
    # Unlike "is", "to", "was" and "have", these are absent from related languages.
    "eng": "the you that this what with they she it's i'm don't",
    "ces": "jsem není jsou že ale jako byl který tady",
    "dan": "jeg ikke og det er hvad til af",
    "deu": "ich nicht und ist das sie ein eine wir zu",
    "fin": "että ei olen hän mitä ole oli minä tämä",
    "fra": "je vous est les pas une et il dans pour",
    "hun": "az hogy nem egy és vagyok volt",
    "ind": "yang tidak saya aku itu ini dengan adalah",
    "ita": "che non di è il sono per ho della",
    "nld": "ik niet het een dat zijn hij van",
    "nob": "jeg ikke og det er hva til av",
    "pol": "się nie jest że jestem czy tego",
    "por": "não eu você uma um é em ele do",
    "ron": "și şi să este nu în cu pe",
    "spa": "el los las y que es una por qué está",
    "swe": "jag inte och är det att vad",
    "swh": "na ya wa kwa ni katika kuwa",
    "tgl": "ang ng mga ako hindi ko siya",
    "tur": "bir bu ve için çok değil ben",
    "vie": "tôi không là của có và một",
}
_CODES_BY_SCRIPT = {
    "Arabic": "ara pes uig urd",
    "Armenian": "hye",
    "Bengali": "asm ben",
    "Cyrillic": "bel bul kir mkd rus tgk ukr",
    "Devanagari": "hin mar npi",
    "Ethiopic": "amh",
    "Georgian": "kat",
    "Greek": "ell",
    "Gujarati": "guj",
    "Gurmukhi": "pan",
    "Han": "cmn yue",
    "Hangul": "kor",
    "Hebrew": "heb yid",
    "Hiragana": "jpn",
    "Kannada": "kan",
    "Khmer": "khm",
    "Lao": "lao",
    "Malayalam": "mal",
    "Myanmar": "mya",
    "Sinhala": "sin",
    "Tamil": "tam",
    "Telugu": "tel",
    "Thai": "tha",
}
_PATTERN_BY_CODE = {
    code: rf"(?i)\b({'|'.join(words.split())})\b" for code, words in _WORDS_BY_CODE.items()
} | {code: rf"\p{{Script={script}}}" for script, codes in _CODES_BY_SCRIPT.items() for code in codes.split()}


def find_language_side(pairs: Sequence[tuple[str, str]], language: Language) -> int | None:
    """Return the side, 0 or 1, with ten times as many sentences in `language` as the other, or None."""
    if language.tatoeba_code not in _PATTERN_BY_CODE:
        return None
    pattern = regex.compile(_PATTERN_BY_CODE[language.tatoeba_code])
    counts = [sum(bool(pattern.search(pair[side])) for pair in pairs) for side in (0, 1)]
    if max(counts) < max(_MIN_MATCH_COUNT, _MIN_MATCH_FRACTION * len(pairs), _MIN_MATCH_RATIO * min(counts)):
        return None
    return counts.index(max(counts))
