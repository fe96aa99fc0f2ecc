"""Recognition of a column title that names a language, with CLDR's names and code aliases."""

import re
from contextlib import suppress
from functools import cache, lru_cache

from babel import Locale, UnknownLocaleError
from babel.core import get_global

from fairseq_advreg_tools.text.languages import get_language, normalize_code

_WORD = re.compile(r"[^\s_\-.:,()\[\]]+")
_GENERIC_WORDS = {"text", "sentence", "sentences", "translation", "translations", "source", "target"}
# These titles are also language codes: Indonesian and Norwegian.
ID_TITLES = frozenset({"id", "no"})


@lru_cache(maxsize=4096)
def score_title(title: str, language_code: str, language_codes: tuple[str, str]) -> float:
    """Return how exactly `title` names `language_code`: from 2 for the code itself to 0 for not at all.

    A name may be in English or in either of `language_codes`. Another variant, as `Portuguese (Portugal)` is
    of `pt-BR`, scores 0.
    """
    code = normalize_code(language_code)
    if normalize_code(title) == code:
        return 2
    variants = _parse_variants(_extract_words(title), code, language_codes)
    if variants is None:
        return 0
    expected_variants = set(code.split("_")[1:])
    if variants and expected_variants:
        return 1.5 if variants <= expected_variants or variants >= expected_variants else 0
    return 1


def _parse_variants(words: str, code: str, language_codes: tuple[str, str]) -> set[str] | None:
    """Return the scripts and regions in a title for the language `code`, or None if it is no such title."""
    variant_by_label, variant_by_name = _list_labels(code, language_codes), _list_variants(language_codes)
    for label in sorted(variant_by_label, key=len, reverse=True):
        if not f"{words} ".startswith(f"{label} "):
            continue
        suffix = words[len(label) :].strip()
        if not suffix or suffix in variant_by_label:  # as in "Danish (da)"
            return {variant_by_label[label], variant_by_label.get(suffix, "")} - {""}
        names = (
            [suffix]
            if suffix in variant_by_name
            else [word for word in suffix.split() if word not in variant_by_label]
        )
        if all(name in variant_by_name for name in names):
            return {variant_by_name[name] for name in names}
    return None


def _extract_words(text: str) -> str:
    return " ".join(word for word in _WORD.findall(text.casefold()) if word not in _GENERIC_WORDS)


@cache
def _list_labels(code: str, language_codes: tuple[str, str]) -> dict[str, str]:
    """Map each code and name of a language to its variant: "br" for Brazilian Portuguese, and usually ""."""
    language, cldr_code = get_language(code), _get_cldr_code(code)
    aliases = (alias for alias, target in get_global("language_aliases").items() if target == cldr_code)
    variant_by_label = dict.fromkeys((language.name, cldr_code, *language.codes, *aliases), "")
    for locale in _load_locales(language_codes):
        for key, name in locale.languages.items():
            base_code, _, variant = key.partition("_")
            if base_code in (cldr_code, *language.codes):
                variant_by_label.setdefault(name, variant.casefold())
    return {words: variant for label, variant in variant_by_label.items() if (words := _extract_words(label))}


@cache
def _list_variants(language_codes: tuple[str, str]) -> dict[str, str]:
    """Map the codes and names of all scripts and regions to their codes."""
    return {
        _extract_words(label): key.casefold()
        for locale in _load_locales(language_codes)
        for key, name in (*locale.scripts.items(), *locale.territories.items())
        for label in (key, name)
    } | {"uk": "gb"}


def _load_locales(language_codes: tuple[str, str]) -> list[Locale]:
    locales = []
    for code in ("en", *map(_get_cldr_code, language_codes)):
        with suppress(UnknownLocaleError, ValueError):
            locales.append(Locale(code))
    return locales


def _get_cldr_code(code: str) -> str:
    short_code = get_language(code).short_code
    return str(get_global("language_aliases").get(short_code, short_code))
