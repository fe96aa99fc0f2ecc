"""settings.txt: the record of a run's data and training flags, against which a rerun is checked.

Existing run directories use this format, so the argument order and the POSIX `cksum` values are fixed.
"""

import difflib
import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from fairseq_advreg_tools.fileio import write_atomically
from fairseq_advreg_tools.processes import get_flag_value
from recipes.runner.errors import RecipeError
from recipes.runner.flags import UNLABELED_FLAG, remove_flag

SETTINGS_FILE_NAME = "settings.txt"


def compute_cksum(path: Path) -> str:
    """Return the POSIX CRC and the byte count of a file, as `cksum` prints them."""
    with path.open("rb") as file:
        return subprocess.check_output(["cksum"], stdin=file, text=True).strip()


def format_settings(manifest_path: Path, flags: Sequence[str]) -> str:
    """Return one line per flag. Files are identified by checksum, so the output directory may be moved."""
    settings = f"data {compute_cksum(manifest_path)}"
    for argument in remove_flag(flags, UNLABELED_FLAG):
        if argument.endswith(".pt"):
            path = Path(argument)
            if match := re.fullmatch("(--.*?)=(.*)", argument):
                settings, path = f"{settings}\n{match[1]}", Path(match[2])
            settings += f" checkpoint {_compute_optional_cksum(path)}"
        else:
            settings += f"\n{argument}" if argument.startswith("--") else f" {argument}"
    if unlabeled_path := get_flag_value(flags, UNLABELED_FLAG):
        settings += f"\n{UNLABELED_FLAG} text {_compute_optional_cksum(Path(unlabeled_path))}"
    return settings


def write_settings(directory: Path, settings: str) -> None:
    """Write `settings` to the settings file in `directory`."""
    with write_atomically(directory / SETTINGS_FILE_NAME) as file:
        file.write(os.fsencode(f"{settings}\n"))


def read_settings(directory: Path) -> str | None:
    """Return the settings recorded in `directory`, or None if it has no settings file."""
    path = directory / SETTINGS_FILE_NAME
    return os.fsdecode(path.read_bytes()).removesuffix("\n") if path.is_file() else None


def check_settings(run_directory: Path, settings: str, *, ignore_seed: bool = False) -> None:
    """Raise RecipeError, naming the differences, unless `run_directory` was trained with `settings`.

    Args:
        ignore_seed: Ignore --seed and the checksums of parent checkpoints, which differ between seeds.
    """
    recorded_settings = read_settings(run_directory)
    if recorded_settings is None:
        raise RecipeError(
            f"{run_directory} contains a run without {SETTINGS_FILE_NAME}, which no recipe wrote; "
            "choose another directory"
        )
    old_lines, new_lines = recorded_settings.split("\n"), settings.split("\n")
    if ignore_seed:
        old_lines, new_lines = _remove_seed(old_lines), _remove_seed(new_lines)
    changes = []
    matcher = difflib.SequenceMatcher(a=old_lines, b=new_lines)
    for operation, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if operation != "equal":
            changes += [f"had {line}" for line in old_lines[old_start:old_end]]
            changes += [f"now {line}" for line in new_lines[new_start:new_end]]
    if changes:
        raise RecipeError(
            f"{run_directory} was trained with other settings ({', '.join(changes)}); "
            "choose another directory"
        )


def _compute_optional_cksum(path: Path) -> str:
    return compute_cksum(path) if path.is_file() else ""


def _remove_seed(lines: list[str]) -> list[str]:
    return [re.sub(" checkpoint [0-9 ]*$", "", line) for line in lines if not re.match("--seed[ =]", line)]
