"""`fairseq-advreg prepare`: its arguments, and the corpus source of each subcommand."""

import argparse
import os
import sys
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_advreg_tools.cli.arguments import (
    INPUT_HELP,
    add_held_out_arguments,
    add_input_format_arguments,
    add_skip_checks_argument,
    make_integer_parser,
    parse_language_code,
    parse_nonempty_string,
    parse_positive_integer,
)
from fairseq_advreg_tools.cli.console import log_to_console
from fairseq_advreg_tools.preparation.defaults import (
    IWSLT_DEFAULTS_BY_SETUP,
    TEXT_DEFAULTS,
    Defaults,
)
from fairseq_advreg_tools.text.normalization import escape_unprintable

if TYPE_CHECKING:
    from fairseq_advreg_tools.preparation.sources.base import CorpusSource

_MIRROR_VARIABLE = "FAIRSEQ_ADVREG_TATOEBA_MIRROR"
_DEFAULT_MERGES_HELP = "1000 to 16000, by corpus size"
_MIN_DICTIONARY_SIZE = 5  # fairseq's four special symbols and one token.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Configure the subcommand's parser."""
    parser.set_defaults(run=_run_prepare, skip_input_checks=False)
    add_parser = parser.add_subparsers(dest="corpus", required=True).add_parser
    _add_tatoeba_arguments(add_parser("tatoeba", help="split and prepare a Tatoeba corpus"))
    _add_iwslt_arguments(add_parser("iwslt", help="prepare an IWSLT release of TED talks"))
    _add_text_arguments(add_parser("text", help="prepare your own table or parallel files"))
    _add_mix_arguments(add_parser("mix", help="combine prepared datasets that have one target language"))


def _run_prepare(args: argparse.Namespace) -> None:
    from fairseq_advreg_tools.dataset import PrepareConfig, PreparedDataset
    from fairseq_advreg_tools.preparation.builder import build_dataset
    from fairseq_advreg_tools.preparation.summary import format_summary

    with log_to_console(sys.stdout):
        source = _make_source(args)
        config = source.make_config(_get_specified_fields(args, PrepareConfig))
        manifest = build_dataset(
            source, config, args.output_directory, skip_input_checks=args.skip_input_checks
        )
    if manifest is None:
        print(f"{args.output_directory} is already prepared from these sentences with these settings")
        return
    print(*map(escape_unprintable, format_summary(manifest)), sep="\n")
    binary_directory = PreparedDataset(args.output_directory).binary_directory
    print(f"Wrote {args.output_directory}; pass {binary_directory} to fairseq-train")


def _make_source(args: argparse.Namespace) -> "CorpusSource":
    from fairseq_advreg_tools.dataset import PreparedDataset
    from fairseq_advreg_tools.preparation.sources import iwslt, mix, tatoeba, text
    from fairseq_advreg_tools.preparation.splitting import SplitConfig

    if args.corpus == "iwslt":
        return iwslt.IWSLT_SOURCE_BY_SETUP[args.setup](args.input, args.train_size)
    if args.corpus == "mix":
        return mix.MixSource(list(map(PreparedDataset, args.directories)))
    apart_from = list(map(PreparedDataset, args.apart_from))
    if args.corpus == "tatoeba":
        return tatoeba.TatoebaSource(
            args.input,
            SplitConfig(**_get_specified_fields(args, SplitConfig)),
            first_column=args.first_column,
            mirror_url=args.mirror,
            apart_from=apart_from,
        )
    return text.TextSource(
        args.train,
        args.valid,
        args.test,
        encoding=args.encoding,
        columns=(args.source_column, args.target_column),
        train_size=args.train_size,
        keep_overlap=args.keep_overlap,
        reference_dataset=PreparedDataset(args.like) if args.like else None,
        apart_from=apart_from,
    )


def _get_specified_fields(args: argparse.Namespace, config_class: type) -> dict[str, Any]:
    values = {field.name: getattr(args, field.name, None) for field in fields(config_class)}
    return {name: value for name, value in values.items() if value is not None}


def _add_tatoeba_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", nargs="?", type=Path, metavar="INPUT", help="file, archive or prefix (default: download)")
    _add_config_arguments(parser, {"tatoeba": TEXT_DEFAULTS}, default_target_lang="eng")
    add(
        "--train-size", type=parse_positive_integer, metavar="N", help="pair count (default: all that remain)"
    )
    for flag in ("--valid-size", "--test-size"):
        add(
            flag, type=parse_positive_integer, metavar="N", help="pair count (default: a tenth, at most 1000)"
        )
    add("--seed", type=int, default=1, metavar="N", help="random seed of the split (default: %(default)s)")
    _add_apart_from_argument(parser)
    add_skip_checks_argument(parser)
    add(
        "--first-column",
        type=parse_language_code,
        metavar="LANG",
        help="language of each row's first sentence (default: detect it)",
    )
    add(
        "--mirror",
        type=parse_nonempty_string,
        default=os.environ.get(_MIRROR_VARIABLE) or None,
        metavar="URL",
        help=f"download URL/LANG-eng.zip (default: ${_MIRROR_VARIABLE}, or manythings.org)",
    )


def _add_iwslt_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", nargs="?", type=Path, metavar="INPUT", help="archive or directory (default: download)")
    add(
        "--setup",
        choices=list(IWSLT_DEFAULTS_BY_SETUP),
        default="sato",
        help="setup of Sato et al. or of fairseq's IWSLT14 benchmark (default: %(default)s)",
    )
    _add_config_arguments(parser, IWSLT_DEFAULTS_BY_SETUP)
    _add_sample_size_argument(parser)


def _add_text_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--train", type=Path, required=True, nargs="+", metavar="INPUT", help=INPUT_HELP)
    add_held_out_arguments(parser)
    add_input_format_arguments(parser)
    _add_config_arguments(parser, {"text": TEXT_DEFAULTS})
    _add_sample_size_argument(parser)
    _add_apart_from_argument(parser)
    add_skip_checks_argument(parser)
    add(
        "--like",
        type=Path,
        metavar="DIR",
        help="reuse this prepared dataset's settings, BPE codes and dictionaries",
    )
    add(
        "--keep-overlap",
        action="store_true",
        help="keep duplicates and sentences that are in two splits, as standard benchmarks do",
    )


def _add_mix_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directories", nargs="+", type=Path, metavar="DIR", help="datasets written by `prepare`"
    )
    _add_output_argument(parser)
    _add_segmentation_arguments(parser, f"(default: {_DEFAULT_MERGES_HELP})")


def _add_output_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", dest="output_directory", type=Path, required=True, metavar="DIR", help="directory to create"
    )


def _add_sample_size_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--train-size",
        type=parse_positive_integer,
        metavar="N",
        help="keep a fixed random sample of at most N pairs (default: all)",
    )


def _add_apart_from_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--apart-from",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="exclude this prepared dataset's valid and test sentences from training; may be repeated",
    )


def _add_config_arguments(
    parser: argparse.ArgumentParser,
    defaults_by_setup: dict[str, Defaults],
    default_target_lang: str | None = None,
) -> None:
    def format_default(field_name: str) -> str:
        suffix = " for {}" if len(defaults_by_setup) > 1 else ""
        values = (
            f"{defaults.get(field_name, _DEFAULT_MERGES_HELP)}{suffix.format(setup)}"
            for setup, defaults in defaults_by_setup.items()
        )
        return f"(default: {', '.join(values)})"

    add = parser.add_argument
    add(
        "--source-lang",
        type=parse_language_code,
        required=True,
        metavar="LANG",
        help="source language code, such as tr or tur",
    )
    add(
        "--target-lang",
        type=parse_language_code,
        required=default_target_lang is None,
        default=default_target_lang,
        metavar="LANG",
        help="target language code" + (" (default: %(default)s)" if default_target_lang else ""),
    )
    _add_output_argument(parser)
    add(
        "--tokenizer",
        choices=["reversible", "moses", "moses-escaped", "none"],
        help=f"use none for text that is already tokenized {format_default('tokenizer')}",
    )
    add(
        "--case",
        choices=["lower", "true", "keep"],
        help=f"lowercase, truecase or keep the casing {format_default('case')}",
    )
    add(
        "--max-length",
        type=parse_positive_integer,
        metavar="N",
        help="drop pairs with more than N tokens on a side, except from predefined valid and test sets "
        + format_default("max_length"),
    )
    _add_segmentation_arguments(parser, format_default("bpe_merges"))


def _add_segmentation_arguments(parser: argparse.ArgumentParser, default_merges_help: str) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--bpe-merges",
        type=parse_positive_integer,
        metavar="N",
        help=f"number of joint BPE merges {default_merges_help}",
    )
    group.add_argument(
        "--words",
        action="store_true",
        default=None,
        help="use word-level tokens, with one dictionary per side",
    )
    for side in ("source", "target"):
        parser.add_argument(
            f"--{side}-vocab",
            type=make_integer_parser(_MIN_DICTIONARY_SIZE),
            metavar="N",
            help=f"{side} dictionary size, with --words (default: all words)",
        )
    parser.add_argument(
        "--source-tokenizer",
        type=parse_nonempty_string,
        metavar="NAME_OR_DIR",
        help="segment the source with this pretrained model's tokenizer, for --lac-pretrained-encoder",
    )
