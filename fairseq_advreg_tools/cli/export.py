"""`fairseq-advreg export`."""

import argparse
import sys
from pathlib import Path

from fairseq_advreg_tools.cli.arguments import add_user_directory_argument
from fairseq_advreg_tools.cli.console import log_to_console
from fairseq_advreg_tools.errors import CheckpointError
from fairseq_advreg_tools.text.normalization import escape_unprintable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Configure the subcommand's parser."""
    parser.set_defaults(run=_run_export)
    add = parser.add_argument
    add("checkpoints", nargs="+", type=Path, metavar="CHECKPOINT", help="several checkpoints are averaged")
    add("--data", type=Path, required=True, metavar="DIR", help="their prepared dataset or data-bin")
    add(
        "--out",
        dest="output_directory",
        type=Path,
        required=True,
        metavar="MODEL",
        help="directory to create",
    )
    add_user_directory_argument(parser)
    add = parser.add_argument_group("preprocessing of a data-bin from fairseq-preprocess").add_argument
    add(
        "--tokenizer",
        choices=["moses", "moses-escaped", "none"],
        default="none",
        help="(default: %(default)s)",
    )
    add("--bpe-codes", type=Path, metavar="FILE", help="joint codes of subword-nmt or fastBPE")


def _run_export(args: argparse.Namespace) -> None:
    for path in args.checkpoints:
        if not path.is_file():
            raise CheckpointError(f"no such checkpoint: {path}")
    with log_to_console(sys.stdout):
        from fairseq_advreg_tools.translation.export import StockPreprocessing, export_model

        export_model(
            args.checkpoints,
            args.data,
            args.output_directory,
            preprocessing=StockPreprocessing(args.tokenizer, args.bpe_codes),
            user_directory=args.user_dir,
        )
    print(f"Wrote {escape_unprintable(str(args.output_directory))}")
