"""`fairseq-advreg report`."""

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_advreg_tools.cli.arguments import parse_nonnegative_integer, parse_positive_probability
from fairseq_advreg_tools.cli.console import USAGE_EXIT_STATUS, exit_with_error, log_to_console
from fairseq_advreg_tools.errors import ConfigurationError
from fairseq_advreg_tools.text.normalization import escape_unprintable

if TYPE_CHECKING:
    from fairseq_advreg_tools.report.runs import Run

_DEFAULT_EXAMPLE_COUNT = 5
_DEFAULT_NOISE_RATE, _DEFAULT_NOISE_SEED = 0.1, 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Configure the subcommand's parser."""
    parser.set_defaults(run=_run_report)
    add = parser.add_argument
    add(
        "runs",
        nargs="+",
        type=Path,
        metavar="RUN",
        help="run directory, directory to search for runs, or scores.json; with --reference, a file",
    )
    add("--reference", type=Path, metavar="FILE", help="score files of translations against this file")
    add(
        "--out",
        dest="output_directory",
        type=Path,
        metavar="DIR",
        help="also write Markdown, CSV, LaTeX and plots to DIR",
    )
    add(
        "--baseline",
        action="append",
        default=[],
        metavar="ROW",
        help="system to compare with; repeat it for test sets with different systems (default: the first)",
    )
    add(
        "--split",
        action="append",
        default=[],
        metavar="NAME",
        help="split to score, such as valid or test1; may be repeated (default: every test set)",
    )
    add(
        "--data",
        type=Path,
        metavar="DIR",
        help="prepared dataset or data-bin of the runs that have no run.json",
    )
    add(
        "--examples",
        type=parse_nonnegative_integer,
        metavar="N",
        help=f"show N example translations (default: {_DEFAULT_EXAMPLE_COUNT}, in --out only)",
    )
    add("--robustness", action="store_true", help="also decode sources with typos, dropped and swapped words")
    add(
        "--noise-rate",
        type=parse_positive_probability,
        metavar="P",
        help=f"probability of corrupting each word (default: {_DEFAULT_NOISE_RATE})",
    )
    add(
        "--noise-seed",
        type=parse_nonnegative_integer,
        metavar="N",
        help=f"random seed of the noise (default: {_DEFAULT_NOISE_SEED})",
    )


def _run_report(args: argparse.Namespace) -> None:
    output_directory = args.output_directory
    if not args.robustness and (args.noise_rate, args.noise_seed) != (None, None):
        exit_with_error("--noise-rate and --noise-seed need --robustness", USAGE_EXIT_STATUS)
    if output_directory and output_directory.is_file():
        exit_with_error(f"--out {output_directory} is a file: pass a directory", USAGE_EXIT_STATUS)
    if args.reference and (args.data or args.split or args.robustness or args.examples):
        exit_with_error("--reference takes no --data, --split, --robustness or --examples", USAGE_EXIT_STATUS)
    paths = [] if args.reference else args.runs
    scores_paths = [path for path in paths if path.suffix == ".json" and path.is_file()]
    run_directories = [path for path in paths if path not in scores_paths]
    if (
        scores_paths
        and not run_directories
        and (args.data or args.split or args.baseline or args.robustness or args.examples)
    ):
        raise ConfigurationError(
            f"{scores_paths[0]} contains computed scores: every flag except --out needs the run directories"
        )

    from fairseq_advreg_tools.report import comparison, export, formats, grouping, runs, schema, tables
    from fairseq_advreg_tools.report.noise import NoiseConfig
    from fairseq_advreg_tools.report.plain_files import compare_files

    noise_seed = _DEFAULT_NOISE_SEED if args.noise_seed is None else args.noise_seed
    noise = NoiseConfig(args.noise_rate or _DEFAULT_NOISE_RATE, noise_seed) if args.robustness else None
    example_count = _DEFAULT_EXAMPLE_COUNT if args.examples is None else args.examples

    with log_to_console(sys.stderr), tempfile.TemporaryDirectory() as temporary_directory:
        comparisons = [saved for path in dict.fromkeys(scores_paths) for saved in schema.read_scores(path)]
        if args.reference:
            comparisons.append(compare_files(args.reference, args.runs, args.baseline))
        groups = []
        if run_directories:
            found_runs = runs.find_runs(run_directories, args.data)
            found_runs = _resolve_datasets(found_runs, Path(temporary_directory), args.robustness)
            groups = grouping.group_runs(found_runs, args.split, args.baseline)
        if output_directory:
            output_directory.mkdir(parents=True, exist_ok=True)
        comparisons += comparison.compare_systems(groups, noise)
        example_tables = [
            tables.make_example_table(group, example_count) for group in groups if example_count
        ]
        printed_tables = tables.make_score_tables(comparisons) + (example_tables if args.examples else [])
        try:
            print(*map(formats.render_text, printed_tables), sep="\n\n\n", flush=True)
        finally:
            # The files are written even if a reader such as `head` has closed the pipe.
            if output_directory:
                export.write_report(comparisons, example_tables, output_directory)
    if output_directory:
        print(f"\nWrote {escape_unprintable(str(output_directory / 'scores.md'))} and the files beside it")


def _resolve_datasets(runs: list["Run"], temporary_directory: Path, needs_raw_text: bool) -> list["Run"]:
    """Point each run at a prepared dataset. That of a stock data-bin is written to `temporary_directory`."""
    from fairseq_advreg_tools.dataset import find_prepared_directory

    datasets = {}
    for index, directory in enumerate(dict.fromkeys(run.data_directory for run in runs)):
        datasets[directory] = find_prepared_directory(directory) or directory
        if not find_prepared_directory(directory) and any(directory.glob("dict.*.txt")):
            if needs_raw_text:
                raise ConfigurationError(f"--robustness needs raw text, which the data-bin {directory} lacks")
            from fairseq_advreg_tools.preparation.stock_data import extract_references

            datasets[directory] = temporary_directory / str(index) / directory.name
            extract_references(directory, datasets[directory])
    return [replace(run, data_directory=datasets[run.data_directory]) for run in runs]
