"""Run a command, and print a Markdown table."""

import shlex
import subprocess
import sys

# Spawned ranks would not be timed.
QUICK_TRAINING = "--disable-validation --optimizer adam --lr 1e-4 --num-workers 0 --distributed-world-size 1"


def run_command(*command: object) -> str:
    """Return standard output and standard error together: builds of fairseq log to either."""
    arguments = [str(argument) for argument in command]
    result = subprocess.run(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        sys.exit(f"{shlex.join(arguments)} failed:\n{result.stdout[-2000:]}")
    return result.stdout


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*columns: str) -> None:
    print_row(*columns)
    print_row(*["---"] * len(columns))
