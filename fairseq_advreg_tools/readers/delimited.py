"""CSV and TSV files, with any usual separator."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from fairseq_advreg_tools.errors import AdvregError, DataError
from fairseq_advreg_tools.readers import columns, tsv
from fairseq_advreg_tools.readers.columns import NumberedRow
from fairseq_advreg_tools.readers.corpus import Corpus, ReadOptions
from fairseq_advreg_tools.readers.disk_list import DiskBackedList
from fairseq_advreg_tools.readers.tatoeba import read_table
from fairseq_advreg_tools.readers.text_file import InputFile
from fairseq_advreg_tools.text.languages import get_language_pair
from fairseq_advreg_tools.text.normalization import normalize_text

# In order of precedence: sentences contain commas more often than they contain the others.
_SEPARATOR_NAMES = {"\t": "tab", "|": "pipe", ";": "semicolon", ",": "comma"}
_SAMPLE_LINE_COUNT, _MIN_SPLIT_FRACTION = 200, 0.8


def read_delimited(input_file: InputFile, options: ReadOptions) -> Corpus:
    """Read a table with a header, with two text columns, or in one of Tatoeba's layouts."""
    file = input_file.read()
    separator = _detect_separator(file.name, file.lines, options)
    rows = DiskBackedList(_iterate_rows(file.name, file.lines, separator))
    if separator == "\t" and not any(options.columns) and not columns.find_header(rows, options):
        # On failure, `select_columns` tries other evidence, and its error names this command's flags.
        with suppress(AdvregError):
            return read_table(file, get_language_pair(options.language_codes), None)
    selection = columns.select_columns(file.name, rows, options)
    if separator != "\t":  # Sentences rarely contain a tab, so an extra cell after one is an untitled note.
        _check_cell_counts(file.name, rows, selection.header_index, separator)
    drop_counts: Counter[str] = Counter()
    pairs = DiskBackedList(columns.iterate_pairs(file.name, rows, selection, drop_counts))
    layout = f"{_SEPARATOR_NAMES[separator]}-separated, {columns.describe_columns(rows, selection)}"
    return Corpus(pairs, {file.name: file.sha256}, layout, drop_counts)


def _detect_separator(name: str, lines: Sequence[str], options: ReadOptions) -> str:
    """Return the separator that yields a header, or else the first one that splits most lines."""
    sample = list(islice(filter(str.strip, lines), _SAMPLE_LINE_COUNT))
    rows_by_separator = {
        separator: list(_iterate_rows(name, sample, separator, strict=False))
        for separator in _SEPARATOR_NAMES
    }
    for separator, rows in rows_by_separator.items():
        if columns.find_header(rows, options):
            return separator
    for separator, rows in rows_by_separator.items():
        if rows and sum(len(cells) > 1 for _, cells in rows) >= _MIN_SPLIT_FRACTION * len(rows):
            return separator
    raise DataError(
        f"{name} has no two columns separated by tabs, commas, semicolons or pipes; "
        "if it has one language, also pass the file of the other"
    )


def _iterate_rows(
    name: str, lines: Sequence[str], separator: str, strict: bool = True
) -> Iterable[NumberedRow]:
    return (
        tsv.read_rows(lines, keeps_leading_columns=True)
        if separator == "\t"
        else _iterate_csv_rows(name, lines, separator, strict)
    )


def _iterate_csv_rows(name: str, lines: Sequence[str], separator: str, strict: bool) -> Iterator[NumberedRow]:
    # A space after a closing quotation mark is an error for a strict reader.
    cleaned_lines = (line.replace("\r", " ").rstrip() + "\n" for line in lines)
    reader = csv.reader(cleaned_lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line_number = 1
    try:
        for row in reader:
            cells = list(map(normalize_text, row))
            if strict and reader.line_num > line_number:
                _check_multiline_record(lines[line_number - 1 : reader.line_num], separator, len(cells))
            if any(cells):
                yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{name}, line {line_number}: {error}; enclose a cell that contains a quotation mark in "
            "quotation marks, and double that mark"
        ) from error


def _check_multiline_record(lines: Sequence[str], separator: str, cell_count: int) -> None:
    """Raise csv.Error if each line is a complete row, which two unrelated quotation marks have joined."""
    pattern = re.compile(rf"{re.escape(separator)}\S")
    if all(len(pattern.findall(line)) >= max(1, cell_count - 1) for line in lines if line.strip()):
        raise csv.Error(f"a quotation mark joins {len(lines)} rows")


def _check_cell_counts(
    name: str, rows: Sequence[NumberedRow], header_index: int | None, separator: str
) -> None:
    """Reject a row with an extra cell: an unquoted separator would move text into the wrong column."""
    ((usual_count, _),) = Counter(len(cells) for _, cells in rows).most_common(1)
    expected_count = usual_count if header_index is None else len(rows[header_index][1])
    for line_number, cells in islice(rows, header_index, None):
        # Some programs end every row but the header with a separator.
        if any(cells[expected_count:]) or len(cells) > max(usual_count, expected_count):
            raise DataError(
                f"{name}, line {line_number}: {len(cells)} cells, expected {expected_count}; enclose a cell "
                f"that contains a {_SEPARATOR_NAMES[separator]} in quotation marks, "
                "or give each column a title"
            )
