"""Run directories: their names, their `run.json` and their hypothesis files."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

from fairseq_advreg_tools.errors import DataError
from fairseq_advreg_tools.evaluation.generate_output import read_hypotheses
from fairseq_advreg_tools.fileio import write_json
from fairseq_advreg_tools.readers.text_file import read_normalized_lines
from fairseq_advreg_tools.validation import read_json_object, validate_json

RUN_CONFIG_FILE_NAME = "run.json"
# Systems with these names are listed first, so one of them is the default baseline.
_BASELINE_NAMES = ("baseline", "plain", "transformer", "rnnsearch", "lstm")
_HYPOTHESIS_FILE_NAME = re.compile(r"(\w+)\.hyp|generate-(\w+)\.txt")
_SEED_DIRECTORY_NAME = re.compile(r"seed[-_]?(\d+)")

_OptionalPath = Annotated[str | None, BeforeValidator(lambda value: value or None)]


class RunConfig(BaseModel):
    """The contents of `run.json`. `row` is the system name, and paths are relative to the run directory."""

    model_config = ConfigDict(strict=True, frozen=True)

    row: str
    seed: int
    data: str
    checkpoint: _OptionalPath = None
    generate_flags: list[Annotated[str, BeforeValidator(str)]] = []
    replace_unk: bool = False
    lexicon: _OptionalPath = None


@dataclass(frozen=True, kw_only=True)
class Run:
    """One trained model: a system with one seed."""

    directory: Path
    system_name: str
    seed: int | None
    data_directory: Path
    checkpoint_path: Path | None = None
    generate_flags: list[str] = field(default_factory=list)
    replace_unk: bool = False
    lexicon_path: Path | None = None


def parse_run_name(run_directory: Path) -> tuple[str, int | None]:
    """Return the system name and seed of `NAME/seedN`, `NAME/seed-N` or `NAME/seed_N`, following symlinks.

    For any other directory, return its own name and None.
    """
    run_directory = run_directory.resolve()
    if match := _SEED_DIRECTORY_NAME.fullmatch(run_directory.name):
        return run_directory.parent.name, int(match[1])
    return run_directory.name, None


def read_run_config(run_directory: Path) -> RunConfig:
    """Read `run.json`. Raise DataError if it is invalid, and FileNotFoundError if it is absent."""
    path = run_directory / RUN_CONFIG_FILE_NAME
    return validate_json(RunConfig, read_json_object(path), path)


def write_run_config(
    run_directory: Path,
    *,
    seed: int,
    data_directory: Path,
    checkpoint_name: str,
    generate_flags: Sequence[str],
    replace_unk: bool,
    system_name: str | None = None,
) -> None:
    """Write `run.json` atomically. The default `system_name` is the one that `parse_run_name` returns."""
    config = RunConfig(
        row=system_name or parse_run_name(run_directory)[0],
        seed=seed,
        data=os.path.relpath(data_directory.resolve(), run_directory.resolve()),
        checkpoint=checkpoint_name,
        generate_flags=list(generate_flags),
        replace_unk=replace_unk,
    )
    write_json(run_directory / RUN_CONFIG_FILE_NAME, config.model_dump(exclude_unset=True), indent=2)


def find_runs(directories: Sequence[Path], default_data_directory: Path | None) -> list[Run]:
    """Return the distinct runs at or below `directories`.

    Args:
        directories: Each must contain at least one run.
        default_data_directory: The prepared dataset of runs without `run.json`. If None, they are skipped.
    """
    runs: dict[Path, Run] = {}
    for directory in directories:
        if not directory.is_dir():
            raise DataError(f"{directory} is neither a directory nor a .json file of scores")
        found_runs = list(_walk_runs(directory, default_data_directory, visited=set()))
        if not found_runs:
            expected_file = (
                "SPLIT.hyp or generate-SPLIT.txt"
                if default_data_directory
                else f"{RUN_CONFIG_FILE_NAME}; without one, pass --data"
            )
            raise DataError(f"no directory at or below {directory} has a {expected_file}")
        found_runs.sort(key=lambda run: (*_BASELINE_NAMES, run.system_name).index(run.system_name))
        for run in found_runs:
            runs.setdefault(run.directory.resolve(), run)
    return list(runs.values())


def find_hypothesis_files(run_directory: Path) -> dict[str, Path]:
    """Return the hypothesis file of each split. `SPLIT.hyp`, which may be post-processed, has priority."""
    # In a directory with run.json, generate-SPLIT.txt without SPLIT.hyp means that decoding is incomplete.
    pattern = "*.hyp" if (run_directory / RUN_CONFIG_FILE_NAME).is_file() else "*"
    paths = sorted(run_directory.glob(pattern), key=lambda path: path.suffix == ".hyp")
    path_by_split = {
        match[1] or match[2]: path for path in paths if (match := _HYPOTHESIS_FILE_NAME.fullmatch(path.name))
    }
    return dict(sorted(path_by_split.items()))


def read_hypothesis_file(path: Path, expected_count: int) -> list[str]:
    """Read a `.hyp` file or fairseq's output. Raise DataError unless it has `expected_count` sentences."""
    try:
        lines = read_hypothesis_lines(path) if path.suffix == ".hyp" else read_hypotheses(path)
    except DataError as error:
        raise DataError(f"{path.parent}: {error}") from error
    if len(lines) != expected_count:
        blank_note = f" ({lines.count('')} blank)" if "" in lines else ""
        hint = (
            "decode the complete split, with --user-dir so that fairseq drops no sentence"
            if len(lines) < expected_count
            else "the file must have exactly one line per sentence of this split"
        )
        raise DataError(
            f"{path} has {len(lines)} translations{blank_note} for {expected_count} references: {hint}"
        )
    return lines


def read_hypothesis_lines(path: Path) -> list[str]:
    """Return the normalized lines of a file with one translation per line."""
    # An untrained model may generate only empty hypotheses. That is a score of zero, not a corrupt file.
    if (data := path.read_bytes()).isspace():
        return [""] * data.count(b"\n")
    return read_normalized_lines(path)


def _walk_runs(directory: Path, default_data_directory: Path | None, visited: set[Path]) -> Iterator[Run]:
    if (real_path := directory.resolve()) in visited:
        return
    visited.add(real_path)
    if (directory / RUN_CONFIG_FILE_NAME).is_file():
        yield _load_run(directory)
    elif default_data_directory and find_hypothesis_files(directory):
        name, seed = parse_run_name(directory)
        yield Run(
            directory=directory, system_name=name, seed=seed, data_directory=default_data_directory.resolve()
        )
    else:
        for child in sorted(directory.iterdir()):
            if child.is_dir() and not child.name.startswith("."):
                yield from _walk_runs(child, default_data_directory, visited)


def _load_run(directory: Path) -> Run:
    config = read_run_config(directory)
    return Run(
        directory=directory,
        system_name=config.row.strip(),
        seed=config.seed,
        data_directory=(directory / config.data).resolve(),
        checkpoint_path=directory / config.checkpoint if config.checkpoint else None,
        generate_flags=config.generate_flags,
        replace_unk=config.replace_unk,
        lexicon_path=directory / config.lexicon if config.lexicon else None,
    )
