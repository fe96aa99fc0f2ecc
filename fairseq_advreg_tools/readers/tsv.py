"""Tab-separated files, either unquoted as Tatoeba writes them or quoted as a spreadsheet saves them.

`csv.reader` is not used because one file can mix both: a multiline quoted cell beside literal quotation
marks. With QUOTE_MINIMAL it would strip the literal marks, and with QUOTE_NONE it would split the cell.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from fairseq_advreg_tools.text.normalization import normalize_text

Row = list[str]

_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')
_QUOTED_CELL_CONTENT = re.compile(r'(?:[^"\t]|"")*')
_MULTILINE_CELL = re.compile(r'(?<![^\t\n])"(?:[^"\t\n]|"")*\n(?:[^"\t]|"")*"(?=\t|\r?$)', re.MULTILINE)
_CELL_WITH_TABS = re.compile(r'(?<![^\t])"(?:[^"\t]|"")*\t(?:[^"]|"")*"(?=\t|\r?$)')
_MAX_LINES_PER_RECORD = 100
# Detection stops once cells with literal quotation marks outnumber quoted cells by this much.
_UNQUOTED_CELL_THRESHOLD = 100
# Replaces a line break or tab inside a quoted cell. InputFile.read rejects files that contain it.
_SEPARATOR_PLACEHOLDER = "\0"


def read_rows(lines: Sequence[str], keeps_leading_columns: bool = False) -> Iterator[tuple[int, Row]]:
    """Yield each nonempty row with its 1-based line number. By default, empty outer columns are removed."""
    is_quoted = _detect_quoting(
        _split_record(record, is_quoted=True) for _, record in _iterate_records(lines)
    )

    def iterate_rows() -> Iterator[tuple[int, Row]]:
        for line_number, record in _iterate_records(lines):
            row = [_parse_cell(cell, is_quoted) for cell in _split_record(record, is_quoted)]
            while row and not row[-1]:
                row.pop()
            if row:
                yield line_number, row

    first_column = (
        0 if keeps_leading_columns else _count_empty_leading_columns(row for _, row in iterate_rows())
    )
    return ((line_number, row[first_column:]) for line_number, row in iterate_rows())


def read_single_column(lines: Sequence[str]) -> Iterator[str]:
    """Yield the normalized sentences of a file with one per line, including blank ones."""

    def iterate_cells() -> Iterator[str]:
        return (cell for _, cell in _iterate_records(line.replace("\t", " ").strip() for line in lines))

    # In unquoted text, a quotation that spans two lines is two sentences, so lines are not joined.
    if not _detect_quoting([cell] for cell in iterate_cells()):
        return map(normalize_text, lines)
    return (_parse_cell(cell, is_quoted=True) for cell in iterate_cells())


def _iterate_records(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield each record with its line number. A multiline cell's lines are joined by the placeholder."""
    line_number = 1
    for records in _group_lines_by_open_quote(lines):
        if len(records) > 1:
            text = "\n".join(records)
            text = _MULTILINE_CELL.sub(lambda cell: cell[0].replace("\n", _SEPARATOR_PLACEHOLDER), text)
            records = text.split("\n")
        for record in records:
            yield line_number, record
            line_number += 1 + record.count(_SEPARATOR_PLACEHOLDER)


def _group_lines_by_open_quote(lines: Iterable[str]) -> Iterator[list[str]]:
    """Yield groups of lines. A group ends at the first line that leaves no quoted cell open."""
    group: list[str] = []
    for line in lines:
        last_cell = line.rpartition("\t")[2]
        opens_quote = last_cell.startswith('"') and _QUOTED_CELL_CONTENT.fullmatch(last_cell, 1)
        is_quote_open = bool(opens_quote or (group and _QUOTED_CELL_CONTENT.fullmatch(line)))
        group.append(line)
        if not is_quote_open or len(group) == _MAX_LINES_PER_RECORD:
            yield group
            group = []
    yield group


def _split_record(record: str, is_quoted: bool) -> Row:
    if is_quoted and '"' in record:
        record = _CELL_WITH_TABS.sub(lambda cell: cell[0].replace("\t", _SEPARATOR_PLACEHOLDER), record)
    return record.split("\t")


def _detect_quoting(rows: Iterable[Row]) -> bool:
    """Return whether the quotation marks in `rows` are CSV quoting rather than part of the sentences."""
    row_count = quoted_count = literal_count = 0
    has_escaped_quotes, quotes_exactly_comma_cells = False, True
    for row in rows:
        cells = [cell for cell in map(str.strip, row) if cell and _SEPARATOR_PLACEHOLDER not in cell]
        row_count += bool(cells)
        for cell in cells:
            is_quoted = '"' in cell and bool(_QUOTED_CELL.fullmatch(normalize_text(cell)))
            quoted_count += is_quoted
            literal_count += '"' in cell and not is_quoted
            has_escaped_quotes |= is_quoted and '""' in cell
            quotes_exactly_comma_cells &= is_quoted == ("," in cell)
        if literal_count > quoted_count + _UNQUOTED_CELL_THRESHOLD:
            break
    if quoted_count <= 9 * literal_count:
        return False
    return has_escaped_quotes or (
        quoted_count > 1 and (quoted_count >= row_count or quotes_exactly_comma_cells)
    )


def _parse_cell(cell: str, is_quoted: bool) -> str:
    text = normalize_text(cell.replace(_SEPARATOR_PLACEHOLDER, " "))
    if (is_quoted or _SEPARATOR_PLACEHOLDER in cell) and _QUOTED_CELL.fullmatch(text):
        return normalize_text(text[1:-1].replace('""', '"'))
    return text


def _count_empty_leading_columns(rows: Iterable[Row]) -> int:
    first_nonempty_indices = set()
    for row in rows:
        if row[0]:
            return 0
        first_nonempty_indices.add(next(index for index, cell in enumerate(row) if cell))
    return min(first_nonempty_indices, default=0)
