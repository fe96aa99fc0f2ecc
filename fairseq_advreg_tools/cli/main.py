"""The entry point of `fairseq-advreg`.

Each subcommand imports its implementation only when it runs, so that `path` and `--help` start quickly.
"""

import argparse
import io
import sys
from collections.abc import Sequence
from typing import NoReturn

from fairseq_advreg_tools.cli import doctor, export, prepare, replace_unk, report, train, translate
from fairseq_advreg_tools.cli.console import (
    INTERRUPT_EXIT_STATUS,
    PROGRAM_NAME,
    USAGE_EXIT_STATUS,
    exit_on_broken_pipe,
    exit_with_error,
)
from fairseq_advreg_tools.errors import AdvregError
from fairseq_advreg_tools.plugin_path import find_plugin_directory


class _OneLineErrorParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        exit_with_error(f"{message} (see `{self.prog} --help`)", USAGE_EXIT_STATUS)


def main(argv: Sequence[str] | None = None) -> None:
    """Run a subcommand. Invalid input exits with a one-line message instead of a traceback."""
    arguments, fairseq_flags = list(sys.argv[1:] if argv is None else argv), []
    if arguments[:1] == ["train"] and "--" in arguments:
        index = arguments.index("--")
        arguments, fairseq_flags = arguments[:index], arguments[index + 1 :]
    args = build_parser().parse_args(arguments)
    args.fairseq_flags = fairseq_flags
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Sentences may be outside the locale's encoding.
    try:
        with exit_on_broken_pipe():
            args.run(args)
    except AdvregError as error:
        exit_with_error(str(error), error.exit_status)
    except OSError as error:
        exit_with_error(str(error))
    except KeyboardInterrupt:
        sys.exit(INTERRUPT_EXIT_STATUS)


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all subcommands. Each sets `run` to its handler."""
    parser = _OneLineErrorParser(
        prog=PROGRAM_NAME, description="Train, run and evaluate translation models with fairseq."
    )
    add_parser = parser.add_subparsers(dest="command", required=True).add_parser
    train.add_arguments(add_parser("train", help="train a translator on a file of sentence pairs"))
    translate.add_arguments(add_parser("translate", help="translate text with a model directory"))
    export.add_arguments(add_parser("export", help="convert checkpoints to a model directory"))
    add_parser("path", help="print the directory to pass as --user-dir").set_defaults(run=_print_plugin_path)
    doctor.add_arguments(add_parser("doctor", help="show the versions, the devices and the fairseq patches"))
    prepare.add_arguments(add_parser("prepare", help="convert a corpus to a dataset for fairseq-train"))
    replace_unk.add_arguments(
        add_parser("replace-unk", help="replace <unk> by the most attended source word")
    )
    report.add_arguments(add_parser("report", help="compute scores, significance tests and plots for runs"))
    return parser


def _print_plugin_path(args: argparse.Namespace) -> None:
    print(find_plugin_directory())
