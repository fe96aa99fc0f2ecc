"""XLSX workbooks. openpyxl parses them with defusedxml, which rejects entity declarations."""

import hashlib
import io
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from fairseq_advreg_tools.errors import AdvregError, ConfigurationError, DataError
from fairseq_advreg_tools.readers import columns
from fairseq_advreg_tools.readers.columns import NumberedRow
from fairseq_advreg_tools.readers.corpus import Corpus, ReadOptions
from fairseq_advreg_tools.readers.disk_list import DiskBackedList
from fairseq_advreg_tools.readers.text_file import MAX_LINE_CHARACTERS, MAX_LINES, InputFile, check_file_size
from fairseq_advreg_tools.text.normalization import normalize_text

_ERROR_CELL_TYPE = "e"  # such as #N/A


def read_spreadsheet(file: InputFile, options: ReadOptions) -> Corpus:
    """Read every visible sheet that has a header for the two languages, or else the only sheet."""
    contents = file.read_bytes()
    sheets = _read_sheets(file.name, contents)
    selections = {
        title: found for title, rows in sheets.items() if (found := columns.find_header(rows, options))
    }
    if not selections:
        if len(sheets) > 1:
            raise ConfigurationError(
                f"none of the sheets of {file.name} ({', '.join(sheets)}) has one "
                f"{' and one '.join(options.language_codes)} column: pass the titles as --source-column and "
                "--target-column, or save the sheet alone"
            )
        title, rows = next(iter(sheets.items()), ("", []))
        selections = {title: columns.select_columns(file.name, rows, options)}
    drop_counts = Counter(
        {
            f"in the sheet {title}, which lacks the header": len(rows)
            for title, rows in sheets.items()
            if title not in selections
        }
    )
    pairs = DiskBackedList(
        chain.from_iterable(
            columns.iterate_pairs(f"{file.name}, sheet {title}", sheets[title], selection, drop_counts)
            for title, selection in selections.items()
        )
    )
    layout = "; ".join(
        f"sheet {title}, {columns.describe_columns(sheets[title], selection)}"
        for title, selection in selections.items()
    )
    return Corpus(pairs, {file.name: hashlib.sha256(contents).hexdigest()}, layout, drop_counts)


def _read_sheets(name: str, contents: bytes) -> dict[str, Sequence[NumberedRow]]:
    """Return the rows of each visible, nonempty sheet by title."""
    from openpyxl import load_workbook

    try:
        # zipfile never returns more of a member than its declared size.
        with zipfile.ZipFile(io.BytesIO(contents)) as archive:
            check_file_size(f"{name}, unpacked,", sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # openpyxl warns about styles and extensions that it skips.
            workbook = load_workbook(io.BytesIO(contents), read_only=True, data_only=True)
            sheets = {
                sheet.title: DiskBackedList(_iterate_rows(name, sheet))
                for sheet in workbook.worksheets
                if sheet.sheet_state == "visible"
            }
    except AdvregError:
        raise
    except Exception as error:  # zipfile, the XML parsers and openpyxl share no narrower class.
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise DataError(f"cannot read {name} as an XLSX workbook without a password: {cause}") from error
    return {title: rows for title, rows in sheets.items() if rows}


def _iterate_rows(name: str, sheet: Any) -> Iterator[NumberedRow]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # Some programs declare a wrong range, to which openpyxl would crop the sheet.
    cell_count = 0
    for row_number, row in enumerate(sheet.iter_rows(), 1):
        cell_count += 1 + len(row)
        if cell_count > MAX_LINES:
            raise DataError(
                f"{name}: the sheet {sheet.title} is larger than the limit of {MAX_LINES:,} cells"
            )
        values = (
            "" if cell.value is None or cell.data_type == _ERROR_CELL_TYPE else cell.value for cell in row
        )
        cells = [normalize_text(unescape(str(value))) for value in values]
        if max(map(len, cells), default=0) > MAX_LINE_CHARACTERS:
            raise DataError(f"{name}, row {row_number}: a cell has over {MAX_LINE_CHARACTERS:,} characters")
        if any(cells):
            yield row_number, cells
