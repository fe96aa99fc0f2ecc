"""Error messages, log output and exit statuses of the command."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn, TextIO

from fairseq_advreg_tools.text.normalization import escape_unprintable

PROGRAM_NAME = "fairseq-advreg"
USAGE_EXIT_STATUS = 2
INTERRUPT_EXIT_STATUS = 130  # 128 + SIGINT
BROKEN_PIPE_EXIT_STATUS = 141  # 128 + SIGPIPE


def exit_with_error(message: str, status: int = 1) -> NoReturn:
    """Print `message` to stderr as one line, and exit with `status`."""
    print(f"{PROGRAM_NAME}: error:", *map(escape_unprintable, message.splitlines()), file=sys.stderr)
    sys.exit(status)


@contextmanager
def exit_on_broken_pipe() -> Iterator[None]:
    """Exit without a message if the reader of stdout, such as `head`, closes the pipe."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes stdout again at exit, which would raise a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(BROKEN_PIPE_EXIT_STATUS)


class _EscapingFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return escape_unprintable(record.message)


@contextmanager
def log_to_console(progress_stream: TextIO) -> Iterator[None]:
    """Write this package's INFO records to `progress_stream`, and all warnings to stderr.

    Importing fairseq calls `logging.basicConfig(level=DEBUG)`, which has no effect once the root logger
    has a handler.
    """
    package_logger = logging.getLogger("fairseq_advreg_tools")
    progress_handler, warning_handler = logging.StreamHandler(progress_stream), logging.StreamHandler()
    progress_handler.addFilter(lambda record: record.levelno < logging.WARNING)
    warning_handler.setLevel(logging.WARNING)
    for handler in (progress_handler, warning_handler):
        handler.setFormatter(_EscapingFormatter())
    original_level = package_logger.level
    package_logger.setLevel(logging.INFO)
    package_logger.addHandler(progress_handler)
    logging.root.addHandler(warning_handler)
    try:
        yield
    finally:
        logging.root.removeHandler(warning_handler)
        package_logger.removeHandler(progress_handler)
        package_logger.setLevel(original_level)
