"""`fairseq-advreg replace-unk`."""

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Configure the subcommand's parser."""
    parser.set_defaults(run=_run_replace_unk)
    add = parser.add_argument
    add(
        "output",
        type=Path,
        metavar="OUTPUT",
        help="output of fairseq-generate or -interactive --print-alignment",
    )
    add("--source", type=Path, required=True, metavar="FILE", help="decoded text, such as DIR/text/test.LANG")
    add(
        "--lexicon",
        type=Path,
        metavar="FILE",
        help="file with a source word and its translation on each line",
    )


def _run_replace_unk(args: argparse.Namespace) -> None:
    from fairseq_advreg_tools.evaluation.replace_unk import replace_unknown_words

    lines = replace_unknown_words(args.output, args.source, args.lexicon)
    sys.stdout.buffer.writelines(f"{line}\n".encode() for line in lines)
