"""Detection of the header and of the first column's language in a table without language labels."""

import re
from collections.abc import Sequence

from fairseq_advreg_tools.errors import ConfigurationError, DataError
from fairseq_advreg_tools.readers.corpus import RawPair, sample_rows
from fairseq_advreg_tools.text.language_markers import find_language_side
from fairseq_advreg_tools.text.languages import ENGLISH, Language, find_language, get_language

_ColumnLanguages = tuple[Language | None, Language | None]

_EXPORT_FILE_NAME = re.compile(r"sentence pairs in ([^-]+)-([^-.(\d]+)", re.IGNORECASE)
_MANYTHINGS_FILE_NAME = re.compile(r"([a-z]{3})(-eng)?( ?\(\d+\))?\.\w+")
_GENERIC_COLUMN_TITLE = re.compile(
    r"(source|target|src|tgt|trg|text|sentence|translation|original|front|back|col(umn)?)"
    r"([ _]\w+|\d+|text|sentence)?",
    re.IGNORECASE,
)
_COLUMN_TITLE_SUFFIX = re.compile(r"[ _](text|sentence|translation)s?$", re.IGNORECASE)
_ONE_OR_TWO_WORDS = re.compile(r"\w+( \w+)?")


def is_header(row: RawPair) -> bool:
    """Return whether both cells of `row` are column titles."""
    # Next to "English", the other title may be an endonym such as Deutsch or Bahasa Indonesia.
    if ENGLISH.name in map(str.title, row) and all(map(_ONE_OR_TWO_WORDS.fullmatch, row)):
        return True
    is_title = (_parse_column_title(cell) or _GENERIC_COLUMN_TITLE.fullmatch(cell) for cell in row)
    return row[0] != row[1] and all(is_title)


def detect_first_language(
    rows: Sequence[RawPair],
    *,
    file_name: str,
    header: RawPair | None,
    languages: tuple[Language, Language],
    first_column: str | None,
    is_manythings: bool,
) -> Language:
    """Return the one of `languages` that the first cell of each row is in.

    `first_column`, the value of `--first-column`, takes precedence. Otherwise the language that the header,
    file name or layout declares must not contradict the language detected in `rows`.

    Raises:
        ConfigurationError: `first_column`, the header or the file name specifies a third language.
        DataError: The evidence is contradictory or absent.
    """
    if first_column:
        if get_language(first_column) not in languages:
            raise ConfigurationError(
                f"--first-column {first_column} is neither --source-lang nor --target-lang"
            )
        return get_language(first_column)

    column_languages = _parse_column_languages(file_name, header, is_manythings)
    declared = _get_declared_first_language(file_name, column_languages, languages)
    if declared is None and is_manythings and ENGLISH in languages:
        declared = ENGLISH
    detected = _detect_from_sentences(rows, languages)
    if declared and detected and declared != detected:
        raise DataError(
            f"{file_name} should have {declared.name} first, but its columns appear to be swapped: "
            f"if they are, pass --first-column {detected.tatoeba_code}"
        )
    first_language = declared or detected
    if first_language is None:
        choices = " or ".join(f"--first-column {language.tatoeba_code}" for language in languages)
        raise DataError(f"cannot detect the language of the first column of {file_name}: pass {choices}")
    return first_language


def _parse_column_title(cell: str) -> Language | None:
    return find_language(_COLUMN_TITLE_SUFFIX.sub("", cell))


def _parse_column_languages(file_name: str, header: RawPair | None, is_manythings: bool) -> _ColumnLanguages:
    if header and any(map(_parse_column_title, header)):
        return _parse_column_title(header[0]), _parse_column_title(header[1])
    if match := _EXPORT_FILE_NAME.search(file_name.replace("_", " ")):
        return find_language(match[1].strip()), find_language(match[2].strip())
    # Only the manythings layout has a fixed order. An export renamed to kor.tsv may have either.
    match = _MANYTHINGS_FILE_NAME.fullmatch(file_name)
    if is_manythings and match and (language := find_language(match[1])) not in (None, ENGLISH):
        return ENGLISH, language
    return None, None


def _get_declared_first_language(
    file_name: str, column_languages: _ColumnLanguages, languages: tuple[Language, Language]
) -> Language | None:
    for language in column_languages:
        if language and language not in languages:
            raise ConfigurationError(
                f"the name or header of {file_name} specifies {language.name}, but the flags specify "
                f"{languages[0].name} and {languages[1].name}: correct --source-lang and --target-lang, "
                "or override the name with --first-column"
            )
    first, second = column_languages
    return first or (_get_other_language(second, languages) if second else None)


def _detect_from_sentences(rows: Sequence[RawPair], languages: tuple[Language, Language]) -> Language | None:
    """Return the first column's language if one column has ten times as many English rows, else None."""
    if ENGLISH not in languages:
        return None
    side = find_language_side(sample_rows(rows), ENGLISH)
    if side is None:
        return None
    return ENGLISH if side == 0 else _get_other_language(ENGLISH, languages)


def _get_other_language(language: Language, languages: tuple[Language, Language]) -> Language:
    return languages[1] if language == languages[0] else languages[0]
