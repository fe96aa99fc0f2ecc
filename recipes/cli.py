"""The command lines of the recipe scripts. recipes/lib.sh calls `main` with SUBCOMMAND SCRIPT ARGUMENT..."""

import argparse
import os
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from fairseq_advreg_tools.errors import AdvregError
from fairseq_advreg_tools.processes import get_flag_value
from recipes.experiments import TABLES
from recipes.runner import bidirectional
from recipes.runner.back_translation import BackTranslation
from recipes.runner.errors import RecipeError
from recipes.runner.model_run import ModelRun
from recipes.runner.planning import Step, plan_table, select_row_names
from recipes.runner.schema import DEFAULT_SPLITS, Table, TableOptions
from recipes.runner.scripts import read_description

ERROR_EXIT_STATUS = 2
SIGNAL_EXIT_OFFSET = 128  # a shell reports signal N as the exit status 128 + N


def main(argv: Sequence[str]) -> None:
    """Run a recipe script's subcommand, and exit with a message instead of a traceback on invalid input."""
    subcommand, script, *arguments = argv
    run_subcommand = {"model": _run_model, "table": _run_table, "back-translate": _run_back_translation}
    try:
        run_subcommand[subcommand](Path(script), arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has exited. Python flushes stdout once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(SIGNAL_EXIT_OFFSET + signal.SIGPIPE)
    except (RecipeError, AdvregError, OSError) as error:
        print(f"{Path(script).name}: {error}", file=sys.stderr)
        sys.exit(ERROR_EXIT_STATUS)
    except subprocess.CalledProcessError as error:  # the command has printed its own message
        sys.exit(error.returncode if error.returncode > 0 else SIGNAL_EXIT_OFFSET - error.returncode)
    except KeyboardInterrupt:
        sys.exit(SIGNAL_EXIT_OFFSET + signal.SIGINT)


def _run_steps(steps: Sequence[Step], is_dry_run: bool, start_message: str = "") -> None:
    # A missing file or a changed setting in the last step is reported before the first one trains.
    for step in steps:
        step.validate()
    if start_message and not is_dry_run:
        print(start_message)
    for step in steps:
        if is_dry_run:
            print(*step.format_commands(), sep="\n")
        else:
            step.execute()


class _RecipeParser(argparse.ArgumentParser):
    """Defines the options of every script, and raises RecipeError instead of printing the usage."""

    def __init__(self, script: Path, operands: str) -> None:
        super().__init__(
            prog=script.name,
            usage=f"%(prog)s [OPTIONS] {operands}",
            description=read_description(script),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self._value_options: set[str] = set()
        self.add_option(
            "--size", "SIZE", "full, small (two CPU cores; the default) or tiny (a smoke test)", "small"
        )
        self.add_option("--generate-flags", "FLAGS", "more flags for decoding, as one argument")
        self.add_argument("--dry-run", action="store_true", help="print the commands instead of running them")

    def add_option(
        self, flag: str, metavar: str, help_text: str, default: str = "", action: str = "store"
    ) -> None:
        """Add an option that takes one string."""
        self._value_options.add(flag)
        self.add_argument(
            flag,
            metavar=metavar,
            help=help_text,
            action=action,
            default=[] if action == "append" else default,
        )

    def parse_options(self, arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
        """Parse the leading options. Return them, and the arguments from the first operand or `--` on."""
        options, remaining = [], list(arguments)
        while remaining and remaining[0].startswith("-") and remaining[0] != "--":
            option = remaining.pop(0)
            if option in self._value_options:
                if not (remaining and remaining[0]):
                    self.error(f"{option} needs a value")
                # argparse accepts a value that starts with a hyphen, as flags for fairseq do, only after `=`.
                option += f"={remaining.pop(0)}"
            options.append(option)
        args, unknown_options = self.parse_known_args(options)
        if unknown_options:
            self.reject_option(unknown_options[0])
        if args.size not in ("full", "small", "tiny"):
            self.error(f"--size must be full, small or tiny, not {args.size}")
        return args, remaining

    def reject_option(self, option: str) -> NoReturn:
        """Raise RecipeError for an argument that is not one of the script's options."""
        self.error(f"unknown option {option}; see --help for the options and the position of fairseq's flags")

    def error(self, message: str) -> NoReturn:
        raise RecipeError(message)


def _run_model(script: Path, arguments: Sequence[str]) -> None:
    parser, splits = _RecipeParser(script, "DATA RUN [fairseq-train flags]"), " ".join(DEFAULT_SPLITS)
    parser.add_option("--splits", "NAMES", f"the splits to decode, or none (default: '{splits}')", splits)
    parser.add_option(
        "--replace-unk", "LANG", "replace unknown words with the aligned words of the source LANG"
    )
    parser.add_option(
        bidirectional.OPTION,
        "N",
        "first train N updates on the pairs in both directions; needs a joint dictionary and a model with "
        "--share-all-embeddings",
        "0",
    )
    args, operands = parser.parse_options(arguments)
    if len(operands) < 2 or any(not operand or operand.startswith("-") for operand in operands[:2]):
        parser.error("expected the directories DATA and RUN after the options; see --help")
    if not args.bidirectional_updates.isdecimal():
        parser.error(
            f"{bidirectional.OPTION} must be a non-negative integer, not {args.bidirectional_updates}"
        )
    data_directory, run_directory, *train_flags = operands
    run = ModelRun(
        script=script,
        size=args.size,
        data_directory=Path(data_directory),
        run_directory=Path(run_directory),
        train_flags=train_flags,
        generate_flags=args.generate_flags.split(),
        splits=[] if args.splits == "none" else args.splits.split(),
        replace_unk_lang=args.replace_unk,
        bidirectional_update_count=int(args.bidirectional_updates),
    )
    _run_steps([run], args.dry_run)


def _run_back_translation(script: Path, arguments: Sequence[str]) -> None:
    operand_names = "DATA CHECKPOINT TEXT OUT FROM TO"
    parser = _RecipeParser(script, operand_names)
    args, operands = parser.parse_options(arguments)
    if len(operands) != len(operand_names.split()):
        parser.error(f"expected {operand_names} after the options; see --help")
    data_directory, checkpoint_path, text_path, output_directory, source_lang, target_lang = operands
    back_translation = BackTranslation(
        script=script,
        size=args.size,
        data_directory=Path(data_directory),
        checkpoint_path=Path(checkpoint_path),
        text_path=Path(text_path),
        output_directory=Path(output_directory),
        source_lang=source_lang,
        target_lang=target_lang,
        generate_flags=args.generate_flags.split(),
    )
    _run_steps([back_translation], args.dry_run)


def _run_table(script: Path, arguments: Sequence[str]) -> None:
    table = TABLES[arguments[0]]
    args, options = _parse_table_options(script, table, arguments[1:])
    if args.list:
        print(*select_row_names(table.list_experiments(options), options.row_patterns), sep="\n")
    else:
        start_message = f"Running at --size {options.size} in {options.output_directory}"
        _run_steps(plan_table(table, options), args.dry_run, start_message)


def _parse_table_options(
    script: Path, table: Table, arguments: Sequence[str]
) -> tuple[argparse.Namespace, TableOptions]:
    parser, output_prefix = (
        _RecipeParser(script, "[-- fairseq-train flags]"),
        f"runs/{Path(table.name).parent}",
    )
    parser.add_option("--corpus", "PATH", "a local copy of the corpus (default: download it)")
    parser.add_option(
        "--out", "DIR", f"the directory for data, runs and reports (default: {output_prefix}-SIZE)"
    )
    parser.add_option("--seeds", "NUMBERS", "training seeds, such as '1 2 3' (default: 1)", "1")
    parser.add_option(
        "--row", "PATTERN", "run only these rows and their parents; repeatable", action="append"
    )
    parser.add_argument("--list", action="store_true", help="print the names of the rows")
    paper_help = "use each method's published settings" if table.has_paper_settings else argparse.SUPPRESS
    parser.add_argument("--paper", action="store_true", help=paper_help)
    parser.add_option("--prepare-flags", "FLAGS", "more flags for fairseq-advreg prepare, as one argument")
    for flag, help_text in table.extra_options.items():
        parser.add_option(flag, "VALUE", help_text)

    args, remaining = parser.parse_options(arguments)
    if remaining and remaining[0] != "--":
        parser.reject_option(remaining[0])
    train_flags, seeds = remaining[1:], args.seeds.replace(",", " ").split()
    if not seeds or not all(re.fullmatch("0|[1-9][0-9]*", seed) for seed in seeds):
        parser.error(f"--seeds must be non-negative integers, such as '1 2 3', not {args.seeds}")
    if args.corpus and not Path(args.corpus).exists():
        parser.error(f"--corpus {args.corpus}: no such file or directory")
    if get_flag_value(train_flags, "--seed"):
        parser.error("set the seed with --seeds, before the --")
    if args.paper and not table.has_paper_settings:
        parser.error("this table has no --paper: each of its rows fixes its own settings")
    extra_values = {
        flag: vars(args)[flag.removeprefix("--").replace("-", "_")] for flag in table.extra_options
    }
    return args, TableOptions(
        size=args.size,
        output_directory=Path(args.out or f"{output_prefix}-{args.size}"),
        corpus=Path(args.corpus) if args.corpus else None,
        seeds=list(dict.fromkeys(map(int, seeds))),
        row_patterns=args.row,
        uses_paper_settings=args.paper,
        prepare_flags=args.prepare_flags.split(),
        train_flags=train_flags,
        generate_flags=args.generate_flags.split(),
        extra_options={flag: value for flag, value in extra_values.items() if value},
    )
