"""`fairseq-advreg translate`."""

import argparse
import codecs
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from fairseq_advreg_tools.cli.arguments import (
    add_encoding_argument,
    add_user_directory_argument,
    parse_positive_integer,
)
from fairseq_advreg_tools.cli.console import log_to_console
from fairseq_advreg_tools.errors import EncodingError

_BLOCK_BYTES = 2**17


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Configure the subcommand's parser."""
    parser.set_defaults(run=_run_translate)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="directory from `train` (DIR/model) or `export`")
    add("input", nargs="?", default="-", metavar="FILE", help="text to translate (default: standard input)")
    add(
        "--beam", type=parse_positive_integer, default=5, metavar="N", help="beam size (default: %(default)s)"
    )
    add("--no-split", action="store_true", help="translate each line whole, even if it has several sentences")
    add("--fp32", action="store_true", help="compute in fp32, as fairseq does, instead of the faster int8")
    add_encoding_argument(parser)
    add_user_directory_argument(parser)


def _run_translate(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from fairseq_advreg_tools.translation import Translator

    opened_file: Any = nullcontext(sys.stdin.buffer) if args.input == "-" else Path(args.input).open("rb")  # noqa: SIM115
    with log_to_console(sys.stderr), opened_file as file:
        translator = Translator(
            args.model,
            beam_size=args.beam,
            split_sentences=not args.no_split,
            quantize=not args.fp32,
            user_directory=args.user_dir,
        )
        status = os.fstat(file.fileno())
        # A bar would be interleaved with translations on a terminal. `None` hides it unless stderr is one.
        has_bar = stat.S_ISREG(status.st_mode) and not sys.stdout.isatty()
        with tqdm(total=status.st_size, unit="B", unit_scale=True, disable=None if has_bar else True) as bar:
            name = "standard input" if args.input == "-" else args.input
            for lines in _iterate_available_lines(file, args.encoding, name):
                sys.stdout.buffer.write(
                    "".join(f"{line}\n" for line in translator.translate_lines(lines)).encode()
                )
                sys.stdout.buffer.flush()
                if has_bar:
                    bar.update(file.tell() - bar.n)


def _iterate_available_lines(file: Any, encoding: str, name: str) -> Iterator[list[str]]:
    """Yield the complete lines of each read, so that a line from a terminal or pipe is answered at once."""
    from fairseq_advreg_tools.readers.text_file import decode_blocks

    remainder, first_block = "", file.read1(_BLOCK_BYTES)
    if encoding == "utf-8" and len(first_block) < len(codecs.BOM_UTF8) and first_block.endswith(b"\n"):
        first_block = codecs.BOM_UTF8 + first_block  # The decoder would wait for three bytes.
    blocks = chain([first_block], iter(partial(file.read1, _BLOCK_BYTES), b"") if first_block else ())
    try:
        for text in decode_blocks(blocks, encoding, name):
            *lines, remainder = (remainder + text).split("\n")
            yield lines
    except EncodingError as error:
        raise EncodingError(f"{error}, or name its encoding with --encoding") from error
    if remainder:
        yield [remainder]
