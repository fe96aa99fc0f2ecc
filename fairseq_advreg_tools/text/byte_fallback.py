"""Write characters that the training text lacks as their UTF-8 bytes, so that none becomes `<unk>`."""

import re
from collections.abc import Iterable

# Private-use characters for the 16 hexadecimal digits. Whole bytes would add 512 entries to the dictionary.
FALLBACK_DIGITS = "".join(map(chr, range(0xF0000, 0xF0010)))
_TO_FALLBACK_DIGITS = str.maketrans("0123456789abcdef", FALLBACK_DIGITS)
_FROM_FALLBACK_DIGITS = str.maketrans(FALLBACK_DIGITS, "0123456789abcdef")
_FALLBACK_RUN = re.compile(f"[{FALLBACK_DIGITS}]+")


class ByteFallback:
    """Escapes every character that is not itself one of the dictionary's `symbols`."""

    def __init__(self, symbols: Iterable[str]) -> None:
        self._alphabet = {symbol for symbol in symbols if len(symbol) == 1}.difference(FALLBACK_DIGITS) | {
            " "
        }

    def escape(self, text: str) -> str:
        unknown_characters = set(text) - self._alphabet
        if not unknown_characters:
            return text
        return text.translate(
            {ord(c): c.encode().hex().translate(_TO_FALLBACK_DIGITS) for c in unknown_characters}
        )


def unescape_bytes(text: str) -> str:
    """Invert `ByteFallback.escape`. Digits that a model produced may not be UTF-8, and are then dropped."""

    def decode_run(match: re.Match[str]) -> str:
        digits = match[0].translate(_FROM_FALLBACK_DIGITS)
        return bytes.fromhex(digits[: len(digits) // 2 * 2]).decode(errors="ignore")

    return _FALLBACK_RUN.sub(decode_run, text)
