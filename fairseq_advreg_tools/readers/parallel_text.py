"""Two line-aligned files, such as `train.de` and `train.en` or an OPUS download."""

from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fairseq_advreg_tools.errors import DataError
from fairseq_advreg_tools.readers.alignment import AlignmentModel
from fairseq_advreg_tools.readers.corpus import Corpus, RawPair
from fairseq_advreg_tools.readers.disk_list import DiskBackedList
from fairseq_advreg_tools.readers.text_file import InputFile, list_input_files
from fairseq_advreg_tools.readers.titles import count_title_rows
from fairseq_advreg_tools.readers.tsv import read_single_column
from fairseq_advreg_tools.text.languages import get_language, get_language_pair, normalize_code

_GENERIC_HEADERS = {("source", "target"), ("src", "tgt"), ("src", "trg")}


def read_parallel_prefix(prefix: Path, language_codes: tuple[str, str], encoding: str = "utf-8") -> Corpus:
    """Read `PREFIX.SOURCE` and `PREFIX.TARGET`. `prefix` may also be the path of either file."""
    stem = prefix.name.removesuffix(".")
    if prefix.is_file() and has_language_extension(InputFile(prefix), language_codes):
        stem = InputFile(prefix).name.rpartition(".")[0]
    files = list_input_files(prefix.parent)
    candidates = [replace(file, encoding=encoding) for file in files if file.name.rpartition(".")[0] == stem]
    return read_parallel_candidates(candidates, language_codes, str(prefix.parent / stem))


def has_language_extension(file: InputFile, language_codes: tuple[str, ...]) -> bool:
    """Return whether the extension of `file` is any code of one of the languages."""
    _, dot, extension = file.name.rpartition(".")
    return bool(dot) and get_language(extension) in map(get_language, language_codes)


def read_parallel_candidates(
    candidates: list[InputFile], language_codes: tuple[str, str], display_prefix: str
) -> Corpus:
    """Read the two `candidates` that have the languages' extensions."""
    source_file, target_file = (_find_file(candidates, code, display_prefix) for code in language_codes)
    if source_file == target_file:
        raise DataError(
            f"{source_file.name} matches both languages: use the extensions {' and '.join(language_codes)}"
        )
    return read_aligned_files(source_file, target_file, language_codes)


def read_aligned_files(
    source_file: InputFile, target_file: InputFile, language_codes: tuple[str, str]
) -> Corpus:
    """Pair the lines of two files, and drop their titles and header."""
    corpus = read_parallel_files(source_file, target_file)
    pairs = corpus.pairs
    title_count = count_title_rows(pairs, get_language_pair(language_codes))
    headers = {row for row in pairs[: title_count + 1] if _is_header(row, language_codes, source_file.name)}
    if not (title_count or headers):
        return corpus
    # Concatenated files repeat their header.
    is_header = np.fromiter((pair in headers for pair in pairs), bool)
    indices = np.flatnonzero(~is_header[title_count:]) + title_count
    header_count = int(is_header.sum())
    return replace(
        corpus,
        pairs=pairs.select(indices),
        drop_counts=+Counter(header=header_count, title=len(pairs) - len(indices) - header_count),
        line_numbers=corpus.line_numbers
        and array("q", map(corpus.line_numbers.__getitem__, indices.tolist())),
    )


def read_parallel_files(source_file: InputFile, target_file: InputFile) -> Corpus:
    """Pair the lines of two files, skipping lines that are blank in both. Raise DataError if misaligned."""
    files = source_file.read(), target_file.read()
    sources, targets = sides = [DiskBackedList(read_single_column(file.lines)) for file in files]
    check_line_alignment([file.name for file in files], sides)
    line_numbers = array("q")

    def iterate_pairs() -> Iterator[RawPair]:
        for line_number, pair in enumerate(zip(sources, targets, strict=False), 1):
            if any(pair):
                line_numbers.append(line_number)
                yield pair

    return Corpus(
        pairs=DiskBackedList(iterate_pairs()),
        checksums={file.name: file.sha256 for file in files},
        layout="two aligned files",
        line_numbers=line_numbers,
    )


def check_line_alignment(file_names: Sequence[str], sides: Sequence[Sequence[str]]) -> None:
    """Raise DataError if the two `sides` differ in length, or if an extra blank line has shifted one."""
    lengths = [np.fromiter(map(len, side), np.int32) for side in sides]
    source_indices, target_indices = nonblank_indices = list(map(np.flatnonzero, lengths))
    # Trailing blank lines cannot shift a sentence, so their counts may differ.
    if len(sides[0]) != len(sides[1]) and not np.array_equal(source_indices[-1:], target_indices[-1:]):
        blank_counts = [
            len(side) - len(indices) for side, indices in zip(sides, nonblank_indices, strict=True)
        ]
        blank_note = (
            f", of which {blank_counts[0]} and {blank_counts[1]} are blank" if any(blank_counts) else ""
        )
        shift = AlignmentModel(zip(sides[0], sides[1], strict=False)).find_shift()
        shift_note = f", but the alignment breaks near line {shift.first_index + 1}" if shift else ""
        raise DataError(
            f"the files differ in length: {file_names[0]} has {len(sides[0])} lines and {file_names[1]} has "
            f"{len(sides[1])}{blank_note}; line N of one must translate line N of the other{shift_note}"
        )
    if len(source_indices) != len(target_indices):
        return

    # A blank line paired with a sentence is either a missing translation or an extra line that shifts the
    # rest. Translations have similar lengths, so compare pairing by line with pairing by nonblank line.
    is_ambiguous = (source_indices != target_indices) & (lengths[1][source_indices] > 0)
    source_lengths = lengths[0][source_indices[is_ambiguous]]
    error_by_line, error_by_sentence = (
        np.abs(source_lengths - lengths[1][indices[is_ambiguous]]).sum() for indices in nonblank_indices
    )
    if is_ambiguous.any() and error_by_sentence <= error_by_line:
        position = np.argmax(source_indices != target_indices)
        source_index, target_index = source_indices[position], target_indices[position]
        blank_file_name, other_file_name = file_names[::-1] if source_index < target_index else file_names
        raise DataError(
            f"{blank_file_name}, line {min(source_index, target_index) + 1}: blank, unlike in "
            f"{other_file_name}, and the following lines appear to be misaligned; delete the extra blank "
            "lines, or delete that line from both files"
        )


def _find_file(candidates: list[InputFile], language_code: str, display_prefix: str) -> InputFile:
    suffix = f".{normalize_code(language_code)}"
    exact_matches = [file for file in candidates if normalize_code(file.name).endswith(suffix)]
    matches = exact_matches or [file for file in candidates if has_language_extension(file, (language_code,))]
    if not matches:
        listing = f" (found {', '.join(file.name for file in candidates[:6])})" if candidates else ""
        raise DataError(f"no file {display_prefix}.{language_code} or .{language_code}.gz{listing}")
    if len(matches) > 1:
        names = " and ".join(file.member_name or file.path.name for file in matches[:2])
        raise DataError(f"{names} both match the language {language_code}: remove one of them")
    return matches[0]


def _is_header(row: RawPair, language_codes: tuple[str, str], source_file_name: str) -> bool:
    """Apply a stricter rule than `column_order.is_header`, because a test set must not lose a sentence."""
    header_languages, languages = get_language_pair(row), get_language_pair(language_codes)
    if header_languages != languages and header_languages[::-1] == languages:
        raise DataError(f"{source_file_name} begins with the header {row[0]!r}: the file names look swapped")
    titles = row[0].lower(), row[1].lower()
    return header_languages == languages or titles in _GENERIC_HEADERS or titles[::-1] in _GENERIC_HEADERS
