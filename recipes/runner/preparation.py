"""Run `fairseq-advreg prepare` for a table, with smaller held-out sets if the corpus has too few pairs."""

import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE

from fairseq_advreg_tools.dataset import PreparedDataset
from fairseq_advreg_tools.errors import TOO_FEW_PAIRS_EXIT_STATUS
from fairseq_advreg_tools.fileio import acquire_lock
from recipes.runner.errors import RecipeError
from recipes.runner.flags import Command
from recipes.runner.processes import run_command


@dataclass(frozen=True, kw_only=True)
class Preparation:
    """The preparation of one `schema.Dataset`. `prepare` also verifies an `output_directory` that exists."""

    output_directory: Path
    arguments: Sequence[str]
    fallback_arguments: Sequence[str] = ()
    fallback_message: str = ""
    input_error: str = ""

    def validate(self) -> None:
        """Raise RecipeError if the corpus lacks the input files."""
        if self.input_error:
            raise RecipeError(self.input_error)

    def format_commands(self) -> list[str]:
        """Return the command that would run first."""
        return [
            shlex.join(self._get_command(self.fallback_arguments if self._used_fallback else self.arguments))
        ]

    def execute(self) -> None:
        """Prepare or verify the dataset. Raise CalledProcessError if `prepare` fails."""
        with acquire_lock(self.output_directory.parent / ".lock", self.output_directory.parent):
            if not self.fallback_arguments:
                run_command(self._get_command(self.arguments), check=True)
            elif self._used_fallback or not self._try_full_size():
                # Written first, so that a kill cannot leave a dataset that the full-size arguments reject.
                self._marker_path.write_text(f"{self.fallback_message}\n", encoding="utf-8")
                run_command(self._get_command(self.fallback_arguments), check=True)
                print(self.fallback_message)

    @property
    def _marker_path(self) -> Path:
        return Path(f"{self.output_directory}.halved")

    @property
    def _is_prepared(self) -> bool:
        return PreparedDataset(self.output_directory).manifest_path.is_file()

    @property
    def _used_fallback(self) -> bool:
        return bool(self.fallback_arguments) and self._marker_path.is_file() and self._is_prepared

    def _get_command(self, arguments: Sequence[str]) -> Command:
        return ["fairseq-advreg", "prepare", *arguments, "--out", str(self.output_directory)]

    def _try_full_size(self) -> bool:
        """Run `prepare` with `arguments`. Return False, and hide its error, if there are too few pairs."""
        self._marker_path.unlink(missing_ok=True)
        result = run_command(self._get_command(self.arguments), stderr=PIPE)
        if result.returncode == TOO_FEW_PAIRS_EXIT_STATUS and not self._is_prepared:
            return False
        sys.stderr.write(os.fsdecode(result.stderr))
        result.check_returncode()
        return True
