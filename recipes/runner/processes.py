"""Run the subprocesses of a recipe."""

import os
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from fairseq_advreg_tools.fileio import write_atomically
from fairseq_advreg_tools.processes import describe_failure, get_child_options
from recipes.runner.errors import RecipeError
from recipes.runner.flags import Command


def run_command(command: Sequence[str], **options: Any) -> subprocess.CompletedProcess[bytes]:
    """Call `subprocess.run` with `options`. On Linux, the child is killed if this process dies."""
    sys.stdout.flush()
    return subprocess.run(command, **options, **get_child_options())


def run_with_log(
    command: Command, log_path: Path, environment: Mapping[str, str], stdout: IO[bytes] | None = None
) -> None:
    """Run `command` and append its output to `log_path`. On failure, raise RecipeError with the last line.

    Args:
        environment: Added to this process's environment.
        stdout: Receives the standard output instead of the log.
    """
    with log_path.open("ab") as log:
        status = run_command(
            command, stdout=stdout or log, stderr=log, env=os.environ | environment
        ).returncode
    if status:
        raise RecipeError(describe_failure(command[0], status, log_path))


@dataclass(frozen=True)
class CommandStep:
    """A command that reports its own errors. `output_path`, if set, receives its output atomically."""

    command: Command
    output_path: Path | None = None

    def validate(self) -> None:
        """Do nothing: the command's inputs are the outputs of earlier steps."""

    def format_commands(self) -> list[str]:
        """Return the command as a line of shell."""
        redirection = f" >{shlex.quote(str(self.output_path))}" if self.output_path else ""
        return [shlex.join(self.command) + redirection]

    def execute(self) -> None:
        """Run the command. Raise CalledProcessError if it fails."""
        if self.output_path is None:
            run_command(self.command, check=True)
        else:
            with write_atomically(self.output_path, concurrent=True) as file:
                run_command(self.command, stdout=file, check=True)
