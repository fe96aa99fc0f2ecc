"""Text files, optionally gzipped, on disk or inside an archive, read within size limits."""

import gzip
import hashlib
import io
import lzma
import tarfile
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from fairseq_advreg_tools.errors import DataError, EncodingError
from fairseq_advreg_tools.fileio import iterate_blocks
from fairseq_advreg_tools.readers.disk_list import DiskBackedList
from fairseq_advreg_tools.text.normalization import normalize_text

MAX_FILE_BYTES = 2**30
MAX_LINES = 50_000_000
# A line of this length fits in BLOCK_BYTES, so the first block reveals the file's line terminator.
MAX_LINE_CHARACTERS = 100_000

_DECOMPRESSION_ERRORS: tuple[type[Exception], ...] = (
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,  # zipfile raises it for an encrypted member or an unsupported compression method.
)
with suppress(ImportError):  # Requires Python 3.14 or later, built with libzstd.
    from compression.zstd import ZstdError

    _DECOMPRESSION_ERRORS += (ZstdError,)


@dataclass(frozen=True)
class TextFile:
    """A file's unnormalized lines, its base name without `.gz`, and the SHA-256 of its decompressed bytes."""

    name: str
    sha256: str
    lines: Sequence[str]


@dataclass(frozen=True)
class InputFile:
    """The file at `path`, or the member of the archive at `path` whose bytes `read_member` returns."""

    path: Path
    member_name: str | None = None
    read_member: Callable[[], bytes] | None = field(default=None, repr=False)
    encoding: str = "utf-8"  # A byte order mark overrides it.

    def __str__(self) -> str:
        return f"{self.path}/{self.member_name}" if self.member_name else str(self.path)

    @property
    def name(self) -> str:
        """The base name without `.gz`."""
        return PurePosixPath(str(self)).name.removesuffix(".gz")

    def read(self) -> TextFile:
        """Decompress and decode the file. Raise DataError if it is empty, corrupt or over a limit."""
        # A fast first pass checks the limits before any decoding. A pipe can be read only once.
        if self.path.is_file():
            deque(self._iterate_blocks(), maxlen=0)
        digest = hashlib.sha256()

        def update_digest(block: bytes) -> bytes:
            digest.update(block)
            return block

        blocks = decode_blocks(map(update_digest, self._iterate_blocks()), self.encoding, self.name)
        lines = DiskBackedList(_check_lines(_split_lines(blocks), self.name))
        if not any(map(normalize_text, lines)):
            raise DataError(f"{self.name} is empty")
        return TextFile(self.name, digest.hexdigest(), lines)

    def read_bytes(self) -> bytes:
        """Return the decompressed contents, within the size limit."""
        return b"".join(self._iterate_blocks())

    def _iterate_blocks(self) -> Iterator[bytes]:
        byte_count = line_feed_count = carriage_return_count = 0
        with (
            report_decompression_errors(str(self)),
            io.BytesIO(self.read_member()) if self.read_member else self.path.open("rb") as file,
        ):
            for block in iterate_blocks(gzip.GzipFile(fileobj=file) if str(self).endswith(".gz") else file):
                byte_count += len(block)
                line_feed_count += block.count(b"\n")
                carriage_return_count += 0 if line_feed_count else block.count(b"\r")
                check_file_size(self.name, byte_count)
                if (line_feed_count or carriage_return_count) > MAX_LINES:
                    raise DataError(f"{self.name} is longer than the limit of {MAX_LINES:,} lines")
                yield block


def read_normalized_lines(path: Path) -> list[str]:
    """Return the normalized lines of a file that a user may have edited."""
    return [normalize_text(line) for line in InputFile(path).read().lines]


def list_input_files(directory: Path) -> list[InputFile]:
    """Return the files directly inside `directory`, sorted by name."""
    return [InputFile(path) for path in sorted(directory.glob("*")) if not path.is_dir()]


def check_file_size(name: str, byte_count: int) -> None:
    """Raise DataError if `byte_count` exceeds `MAX_FILE_BYTES`."""
    if byte_count > MAX_FILE_BYTES:
        raise DataError(f"{name} is larger than the limit of {MAX_FILE_BYTES:,} bytes")


@contextmanager
def report_decompression_errors(archive_name: str) -> Iterator[None]:
    """Convert the exceptions of the compression modules to DataError."""
    try:
        yield
    except _DECOMPRESSION_ERRORS as error:
        raise DataError(f"cannot unpack {archive_name}: {error}") from error


def decode_blocks(blocks: Iterable[bytes], encoding: str, file_name: str) -> Iterator[str]:
    """Decode as the byte order mark specifies, or else as `encoding`. Raise EncodingError with the line."""
    import webencodings

    line_number = 1
    try:
        for text in webencodings.iter_decode(blocks, encoding, errors="strict")[0]:
            line_number += text.count("\n")
            yield text
    except UnicodeDecodeError as error:
        line_number += error.object.count(b"\n", 0, error.start)
        name = encoding if error.encoding == "charmap" else error.encoding
        raise EncodingError(
            f"{file_name}, line {line_number}: not {name.upper()} text; save the file as UTF-8"
        ) from error


def _split_lines(blocks: Iterable[str]) -> Iterator[str]:
    """Split on LF, or on CR if the first block has no LF.

    splitlines() and universal newlines would also split on a lone CR inside a sentence, and so misalign
    the two sides of a corpus.
    """
    terminator = remainder = ""
    for block in blocks:
        terminator = terminator or ("\n" if "\n" in block else "\r")
        *lines, remainder = (remainder + block).split(terminator)
        yield from lines
        if len(remainder) > MAX_LINE_CHARACTERS:
            break  # _check_lines rejects this line, so there is no need to find its end.
    if remainder:
        yield remainder


def _check_lines(lines: Iterable[str], file_name: str) -> Iterator[str]:
    for line_number, line in enumerate(lines, 1):
        if "\0" in line:
            raise EncodingError(
                f"{file_name} contains NUL bytes, as archives and UTF-16 without a byte order mark do; "
                "pass UTF-8 text"
            )
        if len(line) > MAX_LINE_CHARACTERS:
            raise DataError(
                f"{file_name}, line {line_number}: over {MAX_LINE_CHARACTERS:,} characters; "
                "expected one sentence per line"
            )
        yield line
