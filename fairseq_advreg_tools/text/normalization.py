"""Unicode normalization of input text, and escaping of output text."""

import re
import unicodedata

# Control characters other than whitespace, and the byte order marks that `cat` leaves inside a file.
_INVISIBLE_CHARACTER = re.compile("[\x01-\x08\x0e-\x1b\x7f\ufeff]")
# Control characters, line separators, bidirectional overrides, and the surrogates of a non-UTF-8 file name.
_UNPRINTABLE_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def normalize_text(text: str) -> str:
    """Return `text` in NFC with single spaces, free of any character that could be read as a line break."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE_CHARACTER.sub("", text)).split())


def straighten_quotes(text: str) -> str:
    """Replace curly single and double quotation marks by their ASCII forms."""
    return text.replace("‘", "'").replace("’", "'").replace("“", '"').replace("”", '"')


def escape_unprintable(text: str) -> str:
    """Backslash-escape the characters that could control a terminal or break a line."""
    return _UNPRINTABLE_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)
