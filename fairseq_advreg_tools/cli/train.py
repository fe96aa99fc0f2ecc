"""`fairseq-advreg train`."""

import argparse
import shlex
import sys
from pathlib import Path

from fairseq_advreg_tools.cli import arguments
from fairseq_advreg_tools.cli.console import PROGRAM_NAME, log_to_console
from fairseq_advreg_tools.text.normalization import escape_unprintable

_DEFAULT_ENCODER = "FacebookAI/xlm-roberta-base"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Configure the subcommand's parser. `main` sets `fairseq_flags`."""
    parser.set_defaults(run=_run_train)
    parser.epilog = (
        "Flags after -- go to fairseq-train. Rerun the same command to continue after an interruption."
    )
    add = parser.add_argument
    add("input", nargs="+", type=Path, metavar="INPUT", help=f"{arguments.INPUT_HELP}; or a prepared dataset")
    for side in ("source", "target"):
        add(
            f"--{side}-lang",
            type=arguments.parse_language_code,
            required=True,
            metavar="LANG",
            help=f"{side} language code, such as da, dan or pt-BR",
        )
    add(
        "--out",
        dest="output_directory",
        type=Path,
        required=True,
        metavar="DIR",
        help="the result is DIR/model",
    )
    add(
        "--max-minutes",
        type=arguments.parse_positive_number,
        metavar="N",
        help="fit the schedule so that the whole command takes about N minutes at most",
    )
    add(
        "--pretrained-encoder",
        nargs="?",
        const=_DEFAULT_ENCODER,
        type=arguments.parse_nonempty_string,
        metavar="NAME_OR_DIR",
        help="encode the source with a frozen BERT, ALBERT or XLM-R model (default: none; alone: %(const)s)",
    )
    add("--unlabeled", type=Path, metavar="FILE", help="source sentences without translations, one per line")
    add("--dry-run", action="store_true", help="only print the fairseq-train command")
    arguments.add_held_out_arguments(parser)
    arguments.add_input_format_arguments(parser)
    add("--tokenizer", choices=["reversible", "none"], help="use none for text that is already tokenized")
    arguments.add_skip_checks_argument(parser)


def _run_train(args: argparse.Namespace) -> None:
    from fairseq_advreg_tools.readers.corpus import ReadOptions
    from fairseq_advreg_tools.training.data import InputConfig
    from fairseq_advreg_tools.training.workflow import TrainConfig, Workflow

    language_codes, columns = (args.source_lang, args.target_lang), (args.source_column, args.target_column)
    input_config = InputConfig(
        paths=args.input,
        valid_path=args.valid,
        test_paths=args.test,
        read_options=ReadOptions(language_codes, args.encoding, columns),
        tokenizer=args.tokenizer,
        pretrained_encoder=args.pretrained_encoder,
        skip_input_checks=args.skip_input_checks,
    )
    workflow = Workflow(
        TrainConfig(
            input=input_config,
            output_directory=args.output_directory,
            max_minutes=args.max_minutes,
            unlabeled_path=args.unlabeled,
            fairseq_flags=args.fairseq_flags,
        )
    )
    with log_to_console(sys.stderr):
        if args.dry_run:
            workflow.print_command()
            return
        workflow.run()
    command = shlex.join([PROGRAM_NAME, "translate", str(workflow.model_directory)])
    print(escape_unprintable(f"The plots are in {workflow.report_directory}. To translate, run: {command}"))
