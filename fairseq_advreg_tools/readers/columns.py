"""Selection of the source and target columns of a table, whatever its file format."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from fairseq_advreg_tools.errors import ConfigurationError, DataError
from fairseq_advreg_tools.readers.column_order import is_header
from fairseq_advreg_tools.readers.corpus import RawPair, ReadOptions, sample_rows
from fairseq_advreg_tools.readers.disk_list import DiskBackedList
from fairseq_advreg_tools.readers.tsv import Row
from fairseq_advreg_tools.text.language_markers import find_language_side
from fairseq_advreg_tools.text.language_names import ID_TITLES, score_title
from fairseq_advreg_tools.text.languages import get_language_pair, normalize_code

NumberedRow = tuple[int, Row]  # The 1-based line or row number, and the normalized cells.

MAX_ROWS_BEFORE_HEADER = 20
_SAMPLE_SIZE, _MAX_LISTED_COLUMNS = 200, 12
_SIDES = ("source", "target")
_LANGUAGE_SUFFIX = re.compile(r"[ _]?lang(uage)?([ _]?code)?$")
_GENERIC_TITLES = [
    re.compile(rf"({names})([ _]?(text|sentence|segment))?") for names in ("source|src", "target|tgt|trg")
]


@dataclass(frozen=True)
class ColumnSelection:
    """The 0-based source and target `indices`, and the index of the header row, or None if there is none."""

    indices: tuple[int, int]
    header_index: int | None


def find_header(rows: Sequence[NumberedRow], options: ReadOptions) -> ColumnSelection | None:
    """Return the columns that one of the first rows names unambiguously, or None."""
    sample = [cells for _, cells in islice(rows, MAX_ROWS_BEFORE_HEADER + _SAMPLE_SIZE)]
    if _get_column_numbers(options):
        return None
    for index, titles in enumerate(sample[:MAX_ROWS_BEFORE_HEADER]):
        following_rows = sample[index + 1 :]
        source, target = (_match_titles(titles, following_rows, side, options) for side in (0, 1))
        if not (source or target or any(options.columns)):
            source, target = (_match_generic_titles(titles, following_rows, side, options) for side in (0, 1))
        if len(source) == len(target) == 1 and source != target:
            return ColumnSelection((source[0], target[0]), index)
    return None


def select_columns(
    name: str, rows: Sequence[NumberedRow], options: ReadOptions, has_header: bool = False
) -> ColumnSelection:
    """Return the columns by flag, by header or by their sentences' language.

    Pass `has_header` if the file format guarantees that the first row is one.

    Raises:
        ConfigurationError: They are ambiguous. The message lists the columns of the table `name`.
    """
    if selection := find_header(rows, options):
        return selection
    sample = [cells for _, cells in islice(rows, _SAMPLE_SIZE)]
    if not sample:
        raise DataError(f"{name} has no rows")
    # A title has fewer cells than the header or the first pair.
    first_index = next((index for index, cells in enumerate(sample) if sum(map(bool, cells)) > 1), 0)
    first_index = 0 if has_header else first_index
    first_row = sample[first_index]
    if indices := _get_column_numbers(options) or _detect_columns(rows, sample, options):
        titles = _get_pair(first_row, indices)
        codes = options.language_codes
        has_header = (
            has_header
            or is_header(titles)
            or any(score_title(t, code, codes) for t in titles for code in codes)
        )
        # A header that `find_header` did not accept may name other languages.
        if indices[0] != indices[1] and (not has_header or all(options.columns)):
            return ColumnSelection(indices, first_index if has_header else None)
    columns = [f"{number} {cell[:30]!r}" for number, cell in enumerate(first_row, 1) if cell]
    raise ConfigurationError(
        f"cannot identify one {' and one '.join(options.language_codes)} column in {name}; its columns are "
        f"{', '.join(columns[:_MAX_LISTED_COLUMNS])}: pass --source-column and --target-column, "
        "each with a title or each with a number"
    )


def iterate_pairs(
    name: str, rows: Sequence[NumberedRow], selection: ColumnSelection, drop_counts: Counter[str]
) -> Iterator[RawPair]:
    """Yield the selected cells of each row after the header. Raise DataError if a column is empty."""
    header, start = None, 0
    if selection.header_index is not None:
        header, start = _get_pair(rows[selection.header_index][1], selection.indices), selection.header_index
        drop_counts["title"] += start
    has_text = [False, False]
    for _, cells in islice(rows, start, None):
        pair = _get_pair(cells, selection.indices)
        if pair == header:  # Concatenated files repeat their header.
            drop_counts["header"] += 1
            continue
        has_text = [has_text[0] or bool(pair[0]), has_text[1] or bool(pair[1])]
        yield pair
    for side, index in enumerate(selection.indices):
        if not has_text[side]:
            raise DataError(f"{name}: column {index + 1}, the {_SIDES[side]}, has no sentences")


def describe_columns(rows: Sequence[NumberedRow], selection: ColumnSelection) -> str:
    """Describe `selection` for the manifest, as in `columns Danish and English`."""
    if selection.header_index is None:
        return "columns {} and {}".format(*(index + 1 for index in selection.indices))
    return "columns {} and {}".format(*_get_pair(rows[selection.header_index][1], selection.indices))


def convert_records(records: Iterable[tuple[int, dict[str, str]]]) -> Sequence[NumberedRow]:
    """Return a header row with every key of the numbered `records`, followed by their values."""
    stored = DiskBackedList(records)
    titles = list(dict.fromkeys(key for _, record in stored for key in record))

    def iterate_rows() -> Iterator[NumberedRow]:
        yield 0, titles
        yield from ((number, [record.get(title, "") for title in titles]) for number, record in stored)

    return DiskBackedList(iterate_rows())


def _get_pair(cells: Row, indices: Sequence[int]) -> RawPair:
    source, target = (cells[index] if index < len(cells) else "" for index in indices)
    return source, target


def _get_column_numbers(options: ReadOptions) -> tuple[int, int] | None:
    indices = [int(column) - 1 for column in options.columns if column and column.isdecimal()]
    return (indices[0], indices[1]) if len(indices) == 2 and min(indices) >= 0 else None


def _match_titles(titles: Row, following_rows: list[Row], side: int, options: ReadOptions) -> list[int]:
    """Return the indices of the `titles` that best match `side`."""
    codes = options.language_codes

    def score(index: int) -> float:
        title = normalize_code(titles[index])
        if column := options.columns[side]:
            return title == normalize_code(column)
        if title in ID_TITLES and not _is_text_column(following_rows, index):
            return 0
        value = score_title(titles[index], codes[side], codes)
        # Any other title for the language is better evidence than "id" or "no".
        return value / 4 if title in ID_TITLES else value

    scores = {index: score(index) for index, title in enumerate(titles) if title}
    best_score = max(scores.values(), default=0)
    return [index for index, value in scores.items() if value and value == best_score]


def _match_generic_titles(
    titles: Row, following_rows: list[Row], side: int, options: ReadOptions
) -> list[int]:
    """Return the indices of titles such as `source`, unless a `source_lang` column has another language."""
    codes, pattern = options.language_codes, _GENERIC_TITLES[side]
    for index, title in enumerate(map(normalize_code, titles)):
        name, has_suffix = _LANGUAGE_SUFFIX.subn("", title)
        if has_suffix and pattern.fullmatch(name):
            labels = {row[index] for row in following_rows if index < len(row) and row[index]} - {
                titles[index]
            }
            if not all(score_title(label, codes[side], codes) for label in labels):
                return []
    return [index for index, title in enumerate(titles) if pattern.fullmatch(normalize_code(title))]


def _is_text_column(rows: list[Row], index: int) -> bool:
    """Return whether most nonempty cells contain a letter and are not an identifier such as `a17`."""
    cells = [row[index] for row in rows if index < len(row) and row[index]]
    text_count = sum(
        any(map(str.isalpha, cell)) and (" " in cell or not any(map(str.isdigit, cell))) for cell in cells
    )
    return 2 * text_count > len(cells)


def _detect_columns(
    rows: Sequence[NumberedRow], sample: list[Row], options: ReadOptions
) -> tuple[int, int] | None:
    """Order the only two text columns by the frequent words or the script of their languages."""
    indices = [index for index in range(max(map(len, sample))) if _is_text_column(sample, index)]
    if any(options.columns) or len(indices) != 2:
        return None
    pairs = [_get_pair(cells, indices) for _, cells in sample_rows(rows)]
    source_sides = {
        detected_side ^ side
        for side, language in enumerate(get_language_pair(options.language_codes))
        if (detected_side := find_language_side(pairs, language)) is not None
    }
    if len(source_sides) != 1:
        return None
    return (indices[1], indices[0]) if source_sides.pop() else (indices[0], indices[1])
