"""The type that every reader returns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from fairseq_advreg_tools.readers.disk_list import DiskBackedList, Item

RawPair = tuple[str, str]

_MAX_SAMPLE_SIZE = 2000


@dataclass(frozen=True)
class Corpus:
    """Sentence pairs as read from their files. The manifest stores the checksums, layout and drop counts.

    Attributes:
        pairs: Normalized source and target sentences.
        checksums: The SHA-256 of each input file, by name.
        layout: A description of the detected format.
        drop_counts: The number of rows that the reader skipped, by reason.
        line_numbers: The 1-based line number of each pair, or None if the reader does not record them.
        has_verified_order: Whether the reader has established that the source is in the source language.
    """

    pairs: DiskBackedList[RawPair]
    checksums: dict[str, str]
    layout: str
    drop_counts: Counter[str] = field(default_factory=Counter)
    line_numbers: Sequence[int] | None = None
    has_verified_order: bool = False


@dataclass(frozen=True)
class ReadOptions:
    """How to find the sentence pairs in a user's files.

    Attributes:
        language_codes: The source and target languages.
        encoding: That of text files without a byte order mark.
        columns: The title or 1-based number of a table's source and target columns, or None to find one.
    """

    language_codes: tuple[str, str]
    encoding: str = "utf-8"
    columns: tuple[str | None, str | None] = (None, None)


def sample_rows(rows: Sequence[Item]) -> Sequence[Item]:
    """Return at most 2,000 evenly spaced rows."""
    return rows[:: 1 + len(rows) // _MAX_SAMPLE_SIZE]
