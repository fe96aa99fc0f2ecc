"""Argument types and flags that several subcommands share."""

import argparse
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

INPUT_HELP = "a CSV, TSV, XLSX, TMX or JSON Lines file, two aligned files or their prefix, or an archive"


def make_integer_parser(minimum: int) -> Callable[[str], int]:
    """Return an argument type that accepts decimal integers >= `minimum`."""

    def parse_integer(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"{text!r} is not an integer of at least {minimum}")
        return int(text)

    return parse_integer


parse_positive_integer = make_integer_parser(1)
parse_nonnegative_integer = make_integer_parser(0)


def parse_positive_probability(text: str) -> float:
    """Accept a number in (0, 1]."""
    with suppress(ValueError):
        if 0 < float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0 and at most 1")


def parse_nonempty_string(text: str) -> str:
    """Reject the empty string, so that an unset shell variable does not silently select the default."""
    if not text:
        raise argparse.ArgumentTypeError("the value is empty")
    return text


def parse_language_code(text: str) -> str:
    """Return `pt_BR` for `pt-BR`: fairseq splits file names at periods and hyphens to find the languages."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a language code such as tr, tur or pt-BR")
    return text.replace("-", "_")


def parse_positive_number(text: str) -> float:
    """Accept a finite number above 0."""
    with suppress(ValueError):
        if 0 < float(text) < float("inf"):
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")


def parse_encoding(text: str) -> str:
    """Accept a label of the WHATWG Encoding Standard. Python's `latin-1` is `latin1` there."""
    import webencodings

    encoding = webencodings.lookup(text) or webencodings.lookup(text.replace("-", ""))
    if encoding is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not an encoding such as cp1252, shift_jis or gbk")
    return encoding.name


def add_encoding_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--encoding`."""
    parser.add_argument(
        "--encoding",
        type=parse_encoding,
        default="utf-8",
        metavar="NAME",
        help="encoding of text that has no byte order mark (default: %(default)s)",
    )


def add_input_format_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags of `readers.corpus.ReadOptions`, except the languages."""
    add_encoding_argument(parser)
    for side in ("source", "target"):
        parser.add_argument(
            f"--{side}-column",
            type=parse_nonempty_string,
            metavar="COLUMN",
            help=f"title or 1-based number of a table's {side} column (default: find it by language)",
        )


def add_held_out_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--valid` and `--test`."""
    default_help = "(default: a tenth of the pairs, at most 1000)"
    parser.add_argument("--valid", type=Path, metavar="INPUT", help=f"validation set {default_help}")
    parser.add_argument(
        "--test", type=Path, nargs="+", default=[], metavar="INPUT", help=f"test sets {default_help}"
    )


def add_skip_checks_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--skip-input-checks`."""
    parser.add_argument(
        "--skip-input-checks",
        action="store_true",
        help="accept input that appears to be misaligned, swapped, tokenized or split into subwords",
    )


def add_user_directory_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--user-dir`."""
    parser.add_argument(
        "--user-dir",
        type=Path,
        metavar="DIR",
        help="fairseq plugin that defines the model, if it is your own",
    )
