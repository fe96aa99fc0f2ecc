"""Selection of the reader for a user's corpus, by file name."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path, PurePath

from fairseq_advreg_tools.errors import ConfigurationError, DataError, EncodingError
from fairseq_advreg_tools.readers import parallel_text
from fairseq_advreg_tools.readers.archive import find_files, is_archive
from fairseq_advreg_tools.readers.corpus import Corpus, ReadOptions
from fairseq_advreg_tools.readers.delimited import read_delimited
from fairseq_advreg_tools.readers.records import read_json_lines, read_tmx
from fairseq_advreg_tools.readers.spreadsheet import read_spreadsheet
from fairseq_advreg_tools.readers.tatoeba import is_corpus_file_name
from fairseq_advreg_tools.readers.text_file import InputFile, list_input_files

_READER_BY_SUFFIX: dict[str, Callable[[InputFile, ReadOptions], Corpus]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), read_delimited),
    **dict.fromkeys((".xlsx", ".xlsm"), read_spreadsheet),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json_lines),
    ".tmx": read_tmx,
}
_UNSUPPORTED_SUFFIXES = {".xls", ".xlsb", ".ods", ".numbers", ".doc", ".docx", ".pdf", ".parquet"}


def read_corpus(paths: Sequence[Path], options: ReadOptions) -> Corpus:
    """Read sentence pairs in any supported format.

    Args:
        paths: Two aligned files, or one path: a table, a translation memory, one of two aligned files or
            their prefix, or an archive or directory with one corpus.
    """
    try:
        return _read_path(paths[0], options) if len(paths) == 1 else _read_two_files(paths, options)
    except EncodingError as error:
        raise EncodingError(f"{error}, or name its encoding with --encoding") from error


def _read_two_files(paths: Sequence[Path], options: ReadOptions) -> Corpus:
    if len(paths) != 2 or paths[0].resolve() == paths[1].resolve():
        raise ConfigurationError("pass one table, or two different files: the sources and the targets")
    files, codes = [InputFile(path, encoding=options.encoding) for path in paths], options.language_codes
    for file in files:
        if _get_suffix(file) not in (".txt", ".csv") and _get_suffix(file) in _READER_BY_SUFFIX:
            raise ConfigurationError(f"{file.name} is a table: pass one table, or two files of sentences")
    if all(parallel_text.has_language_extension(file, codes) for file in files):
        return parallel_text.read_parallel_candidates(files, codes, "*")
    return parallel_text.read_aligned_files(files[0], files[1], codes)


def _read_path(path: Path, options: ReadOptions) -> Corpus:
    file, codes = InputFile(path, encoding=options.encoding), options.language_codes
    is_prefix = any(
        other.name.rpartition(".")[0] == path.name.removesuffix(".")
        for other in list_input_files(path.parent)
        if parallel_text.has_language_extension(other, codes)
    )
    if is_prefix or parallel_text.has_language_extension(file, codes):
        return parallel_text.read_parallel_prefix(path, codes, options.encoding)
    if not path.exists():
        if _get_suffix(file) in _READER_BY_SUFFIX or is_archive(path.name):
            raise DataError(f"no such file: {path}")
        return parallel_text.read_parallel_prefix(path, codes, options.encoding)  # names the missing file
    if path.is_dir() or is_archive(path.name):
        return _read_container(path, options)
    if _get_suffix(file) in _UNSUPPORTED_SUFFIXES:
        raise DataError(f"{file.name}: this format is not supported; save it as XLSX or CSV")
    return _READER_BY_SUFFIX.get(_get_suffix(file), read_delimited)(file, options)


def _read_container(path: Path, options: ReadOptions) -> Corpus:
    found_files = list_input_files(path) if path.is_dir() else find_files(path, is_corpus_file_name)
    files = [
        replace(file, encoding=options.encoding) for file in found_files if is_corpus_file_name(file.name)
    ]
    if any(parallel_text.has_language_extension(file, options.language_codes) for file in files):
        return parallel_text.read_parallel_candidates(files, options.language_codes, f"{path}/*")
    tables = [
        file
        for file in files
        if _get_suffix(file) in _READER_BY_SUFFIX and not file.name.lower().startswith("licen")
    ]
    if len(tables) != 1:
        listing = ", ".join(file.name for file in (tables or files)[:6]) or "nothing"
        raise DataError(f"{path} must contain one corpus, but contains {listing}: pass the file itself")
    return _READER_BY_SUFFIX[_get_suffix(tables[0])](tables[0], options)


def _get_suffix(file: InputFile) -> str:
    return PurePath(file.name).suffix.lower()
