"""Replaces the files of an earlier report in `--out`, and no others.

An index file stores the checksums of the files that `report` wrote. A file with any other contents is the
user's.
"""

import re
from pathlib import Path

from fairseq_advreg_tools.errors import ConfigurationError, DataError
from fairseq_advreg_tools.fileio import compute_sha256, write_json
from fairseq_advreg_tools.report.schema import read_scores
from fairseq_advreg_tools.validation import read_json_object, validate_json

INDEX_FILE_NAME = ".report-files.json"
_SCORES_FILE_NAME = "scores.json"
_EXAMPLE_FILE_NAMES = ("examples.md", "examples.tex")
_PLOT_LINK = re.compile(r"^!\[([\w-]+)\]\(\1\.png\)$", re.MULTILINE)

# File name to checksums. An interrupted update leaves two for a file: the old one and the new one.
_Index = dict[str, list[str]]


def install_report_files(staging_directory: Path, directory: Path) -> None:
    """Move the files of `staging_directory` to `directory`, and remove the rest of the earlier report.

    Raises:
        ConfigurationError: A file that `report` did not write would be overwritten. Nothing has changed.
    """
    checksums = {path.name: compute_sha256(path) for path in sorted(staging_directory.iterdir())}
    index = _read_index(directory)
    existing_checksums = {
        path.name: compute_sha256(path) if path.is_file() else ""
        for path in directory.iterdir()
        if path.name in checksums or path.name in index
    }
    owned_checksums = {
        name: checksum
        for name, checksum in existing_checksums.items()
        if checksum == checksums.get(name) or checksum in index.get(name, ())
    }
    if conflicts := sorted(checksums.keys() & existing_checksums.keys() - owned_checksums.keys()):
        raise ConfigurationError(
            f"--out {directory} has {', '.join(conflicts)}, which `report` did not write or which changed "
            "since: move those files, or choose another --out"
        )
    new_index = {name: [checksum] for name, checksum in checksums.items()}
    # A report that is redrawn from its own scores.json has no sentences, but its examples remain valid.
    if owned_checksums.get(_SCORES_FILE_NAME) == checksums[_SCORES_FILE_NAME]:
        example_names = filter(owned_checksums.__contains__, _EXAMPLE_FILE_NAMES)
        new_index = {name: [owned_checksums[name]] for name in example_names} | new_index

    old_index = {name: [checksum, *new_index.get(name, ())] for name, checksum in owned_checksums.items()}
    write_json(directory / INDEX_FILE_NAME, new_index | old_index, indent=1)
    for name in owned_checksums.keys() - new_index.keys():
        (directory / name).unlink()
    for name in checksums:
        (staging_directory / name).replace(directory / name)
    write_json(directory / INDEX_FILE_NAME, new_index, indent=1)


def _read_index(directory: Path) -> _Index:
    path = directory / INDEX_FILE_NAME
    if path.is_file():
        return validate_json(_Index, read_json_object(path), path)
    paths = (directory / name for name in _list_unindexed_report_files(directory))
    return {path.name: [compute_sha256(path)] for path in paths if path.is_file()}


def _list_unindexed_report_files(directory: Path) -> list[str]:
    """Return the files of a report without an index, as its `scores.json` and `scores.md` imply them."""
    try:
        comparisons = read_scores(directory / _SCORES_FILE_NAME)
    except (DataError, OSError):
        return []
    page = _read_text(directory / "scores.md")
    if not page.startswith("## ") or comparisons[0].signatures.get("BLEU", "").partition("|")[0] not in page:
        return [_SCORES_FILE_NAME]
    names = [_SCORES_FILE_NAME, "scores.md", "scores.tex", "scores.csv", "runs.csv"]
    names += [f"{name}.{extension}" for name in _PLOT_LINK.findall(page) for extension in ("png", "pdf")]
    return names + [
        name for name in _EXAMPLE_FILE_NAMES if ": examples from each" in _read_text(directory / name)
    ]


def _read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
