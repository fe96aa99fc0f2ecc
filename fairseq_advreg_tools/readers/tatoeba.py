"""Tatoeba corpora: manythings files, Sentence pairs exports, Tatoeba-Challenge files and OPUS downloads."""

import re
from collections import Counter
from collections.abc import Iterator
from enum import Enum
from itertools import compress
from pathlib import Path

from fairseq_advreg_tools.errors import ConfigurationError, DataError
from fairseq_advreg_tools.readers.archive import find_files, is_archive
from fairseq_advreg_tools.readers.column_order import detect_first_language, is_header
from fairseq_advreg_tools.readers.corpus import Corpus, RawPair
from fairseq_advreg_tools.readers.disk_list import DiskBackedList
from fairseq_advreg_tools.readers.parallel_text import (
    has_language_extension,
    read_parallel_candidates,
    read_parallel_prefix,
)
from fairseq_advreg_tools.readers.text_file import InputFile, TextFile, list_input_files
from fairseq_advreg_tools.readers.titles import count_title_rows
from fairseq_advreg_tools.readers.tsv import Row, read_rows
from fairseq_advreg_tools.text.languages import Language, find_language, get_language_pair

_ATTRIBUTION = re.compile(r"\bCC[- ]?(BY|0)\b|tatoeba\.org #", re.IGNORECASE)
_ATTRIBUTION_TITLE = re.compile(r"attribution|licen[cs]e|credits?|source", re.IGNORECASE)
_SENTENCE_ID = re.compile(r"\d[\d., ]*")
_LANGUAGE_LABEL = re.compile(r"[a-z]{2,3}(_[a-z]+)*", re.IGNORECASE)
# A title or a few corrupt rows are dropped. Exceeding both limits means that the layout is unsupported.
_MAX_MALFORMED_ROWS, _MAX_MALFORMED_FRACTION = 5, 0.01


class TableLayout(Enum):
    """The supported column layouts. The values are stored in the manifest."""

    MANYTHINGS = "manythings"
    EXPORT = "a Sentence pairs export"
    CHALLENGE = "Tatoeba-Challenge"


def read_tatoeba(path: Path, language_codes: tuple[str, str], first_column: str | None) -> Corpus:
    """Read a Tatoeba corpus in any supported format.

    Args:
        path: A table, one of two parallel files or their prefix, or an archive or directory with either.
        language_codes: The source and target languages.
        first_column: The language of a table's first sentence column. If None, it is detected.
    """
    if path.is_dir() or (path.exists() and is_archive(path.name)):
        files = list_input_files(path) if path.is_dir() else find_files(path, is_corpus_file_name)
        candidates = [file for file in files if is_corpus_file_name(file.name)]
        if any(has_language_extension(file, language_codes) for file in candidates):
            return read_parallel_candidates(candidates, language_codes, f"{path}/*")
        table_file = _select_table(candidates, language_codes, path)
    elif not path.exists() and not any(
        file.name.startswith(path.name) for file in list_input_files(path.parent)
    ):
        raise DataError(f"no such file: {path}")
    elif not path.exists() or has_language_extension(InputFile(path), language_codes):
        return read_parallel_prefix(path, language_codes)
    else:
        table_file = InputFile(path)
    return read_table(table_file.read(), get_language_pair(language_codes), first_column)


def read_table(file: TextFile, languages: tuple[Language, Language], first_column: str | None) -> Corpus:
    """Read a table in any `TableLayout`, and order each pair as `languages`."""
    layout, rows, drop_counts = _read_rows_in_majority_layout(file)
    checksums = {file.name: file.sha256}
    if layout is TableLayout.CHALLENGE:
        pairs = DiskBackedList(_iterate_labeled_pairs(rows, file.name, languages, drop_counts))
        return Corpus(pairs, checksums, layout.value, drop_counts, has_verified_order=True)

    is_manythings = layout is TableLayout.MANYTHINGS
    first_index, second_index = (0, 1) if is_manythings else (1, 3)
    pairs = DiskBackedList(
        (row[first_index], row[second_index] if second_index < len(row) else "") for row in rows
    )
    header = None
    if is_manythings:
        title_count = count_title_rows(pairs, languages)
        leading_rows = list(pairs[: title_count + 1])
        header = next(filter(is_header, leading_rows), None)
        skipped_count = title_count + is_header(leading_rows[-1])
        pairs = pairs[skipped_count:]
        drop_counts += Counter(header=int(bool(header)), title=skipped_count - bool(header))
    for side, index in enumerate((first_index, second_index)):
        if pairs and not any(pair[side] for pair in pairs):
            raise DataError(f"{file.name}: column {index + 1} is empty in all {len(pairs)} rows")
    first_language = detect_first_language(
        pairs,
        file_name=file.name,
        header=header,
        languages=languages,
        first_column=first_column,
        is_manythings=is_manythings,
    )
    if first_language != languages[0]:
        pairs = DiskBackedList((source, target) for target, source in pairs)
    return Corpus(
        pairs, checksums, f"{layout.value}, {first_language.name} first", drop_counts, has_verified_order=True
    )


def is_corpus_file_name(name: str) -> bool:
    """Return whether a file in a directory or archive may contain sentences."""
    # manythings adds _about.txt, and macOS adds a `._NAME` metadata file for each file.
    return not name.lower().startswith(("_", ".", "readme"))


def _select_table(candidates: list[InputFile], language_codes: tuple[str, str], container: Path) -> InputFile:
    tables = [file for file in candidates if file.name.endswith((".txt", ".tsv"))]
    languages = get_language_pair(language_codes)
    matches = [file for file in tables if find_language(Path(file.name).stem) in languages] or tables
    if len(matches) != 1:
        listing = ", ".join(file.name for file in candidates[:6]) or "nothing"
        raise DataError(
            f"{container} must contain one .txt or .tsv file, or files ending in .{language_codes[0]} and "
            f".{language_codes[1]}, but contains {listing}: pass the file itself"
        )
    return matches[0]


def _read_rows_in_majority_layout(file: TextFile) -> tuple[TableLayout, Iterator[Row], Counter[str]]:
    """Return the most frequent layout, the rows that have it, and the drop count of the other rows."""
    rows = DiskBackedList(read_rows(file.lines))
    row_layouts = [_detect_layout(row) for _, row in rows]
    # A few numbers are sentences, such as 12 and "twelve". A column of numbers contains ids.
    is_numbered = [len(row) == 2 and row[0].isdigit() and row[0] != row[1] for _, row in rows]
    if 2 * sum(is_numbered) > len(rows):
        row_layouts = [
            None if has_id else layout for layout, has_id in zip(row_layouts, is_numbered, strict=True)
        ]
    layout = next((candidate for candidate, _ in Counter(row_layouts).most_common() if candidate), None)
    is_valid = [layout is not None and row_layout is layout for row_layout in row_layouts]
    invalid_rows = rows.select(index for index in range(len(rows)) if not is_valid[index])
    # One cell and a tab is an untranslated sentence, which is no evidence against the layout.
    malformed_line_numbers = [
        line_number
        for line_number, row in invalid_rows
        if len(row) > 1 or "\t" not in file.lines[line_number - 1]
    ]
    max_malformed_count = max(_MAX_MALFORMED_ROWS, _MAX_MALFORMED_FRACTION * len(rows))
    if layout is None or len(malformed_line_numbers) > max_malformed_count:
        untranslated_count = sum(
            "\t" in file.lines[line_number - 1] and (len(row) == 1 or bool(_ATTRIBUTION.search(row[1])))
            for line_number, row in invalid_rows
        )
        if 2 * untranslated_count > len(rows):
            raise DataError(
                f"{file.name}: a sentence column is empty in {untranslated_count} of {len(rows)} rows"
            )
        location = f", line {malformed_line_numbers[0]}" if malformed_line_numbers else ""
        raise DataError(
            f"{file.name}{location}: {len(invalid_rows)} of {len(rows)} rows are not sentence pairs; "
            "expected tab-separated columns (text, text[, CC-BY attribution] or id, text, id, text or "
            "label, label, text, text), or two files whose extensions are the language codes"
        )
    drop_counts: Counter[str] = Counter()
    if invalid_rows:
        drop_counts[f"not a sentence pair (first at line {invalid_rows[0][0]})"] = len(invalid_rows)
    return layout, (row for _, row in compress(rows, is_valid)), drop_counts


def _detect_layout(row: Row) -> TableLayout | None:
    if len(row) in (3, 4) and _SENTENCE_ID.fullmatch(row[0]) and _SENTENCE_ID.fullmatch(row[2]):
        return TableLayout.EXPORT
    if len(row) == 4 and _LANGUAGE_LABEL.fullmatch(row[0]) and _LANGUAGE_LABEL.fullmatch(row[1]):
        return TableLayout.CHALLENGE
    if len(row) == 2 and not _ATTRIBUTION.search(row[1]):
        return TableLayout.MANYTHINGS
    if len(row) == 3 and (_ATTRIBUTION.search(row[2]) or _ATTRIBUTION_TITLE.fullmatch(row[2])):
        return TableLayout.MANYTHINGS
    return None


def _iterate_labeled_pairs(
    rows: Iterator[Row], file_name: str, languages: tuple[Language, Language], drop_counts: Counter[str]
) -> Iterator[RawPair]:
    has_matching_row = False
    for first_label, second_label, first_sentence, second_sentence in rows:
        row_languages = get_language_pair((first_label, second_label))
        if languages in (row_languages, row_languages[::-1]):
            has_matching_row = True
            pair = first_sentence, second_sentence
            yield pair if row_languages == languages else pair[::-1]
        else:
            drop_counts["labelled as another language"] += 1
    if not has_matching_row:
        raise ConfigurationError(
            f"{file_name} is labeled {first_label} and {second_label}, but the flags specify "
            f"{languages[0].name} and {languages[1].name}: correct --source-lang and --target-lang"
        )
