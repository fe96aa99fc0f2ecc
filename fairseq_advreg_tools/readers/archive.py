"""Search for files in directories and in nested zip and tar archives.

`shutil.unpack_archive` is not used because it enforces no size limits. Members are copied to an anonymous
file and links are ignored, so a member's name is never used as a path.
"""

import os
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from fairseq_advreg_tools.errors import DataError
from fairseq_advreg_tools.fileio import iterate_blocks
from fairseq_advreg_tools.readers.disk_list import DiskBackedList, TemporaryBuffer
from fairseq_advreg_tools.readers.text_file import InputFile, check_file_size, report_decompression_errors

MAX_DEPTH = 4
MAX_UNPACKED_BYTES = 2**32
MAX_MEMBERS = 100_000
_MAX_HEADER_BYTES = 2**20
_ARCHIVE_SUFFIXES = (".zip", ".tgz", ".tar", ".tar.gz", ".tar.bz2", ".tar.xz")


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], Any]


def is_archive(file_name: str) -> bool:
    """Return whether `file_name` has the suffix of a zip or tar archive."""
    return file_name.lower().endswith(_ARCHIVE_SUFFIXES)


def find_files(path: Path, name_filter: Callable[[str], bool]) -> list[InputFile]:
    """Return the files in the directory or archive at `path`, recursively.

    Args:
        path: A directory or an archive.
        name_filter: Selects by base name both the files to return and the nested archives to open.
    """
    walker, files = _ArchiveWalker(name_filter), []
    for file_path in walker.walk_directory(path) if path.is_dir() else [path]:
        if file_path == path or is_archive(file_path.name):
            files += walker.extract_archive(file_path)
        else:
            files.append(InputFile(file_path))
    return files


def is_valid_archive(path: Path) -> bool:
    """Return whether the archive contains at least one file and passes its own CRC checks."""
    walker = _ArchiveWalker(lambda name: True)
    try:
        with path.open("rb") as stream:
            return sum(1 for _ in walker.read_members(stream, [str(path)])) > 0
    except (OSError, DataError):
        return False


class _ArchiveWalker:
    """One search. The size and member limits apply to all of its archives together."""

    def __init__(self, name_filter: Callable[[str], bool]) -> None:
        # Hidden files are skipped because macOS adds a `._NAME` metadata file for each file.
        self._name_filter = lambda name: not name.startswith(".") and name_filter(name)
        self._byte_count = self._member_count = 0

    def walk_directory(self, directory: Path) -> list[Path]:
        paths = []
        for parent, directory_names, file_names in os.walk(directory):
            directory_names[:] = [name for name in directory_names if not name.startswith(".")]
            paths += [Path(parent, name) for name in file_names if self._name_filter(name)]
        return sorted(paths)

    def extract_archive(self, path: Path) -> list[InputFile]:
        member_names = []

        def iterate_contents() -> Iterator[bytes]:
            with path.open("rb") as stream:
                for member_name, data in self.read_members(stream, [str(path)]):
                    member_names.append(member_name)
                    yield data

        contents = DiskBackedList(iterate_contents(), serialize=bytes, deserialize=bytes)
        read_member: Callable[[int], bytes] = contents.__getitem__
        return [InputFile(path, name, partial(read_member, index)) for index, name in enumerate(member_names)]

    def read_members(self, stream: IO[bytes], archive_stack: list[str]) -> Iterator[tuple[str, bytes]]:
        """Yield the name and bytes of each selected file, descending into nested archives.

        Args:
            stream: The archive to read.
            archive_stack: The path of the outermost archive, then the nested archives down to `stream`.
        """
        if len(archive_stack) > MAX_DEPTH:
            raise DataError(f"{archive_stack[0]} nests archives more than {MAX_DEPTH} deep")
        with report_decompression_errors("/".join(archive_stack)):
            for member in _iterate_members(stream):
                self._count_member(member, archive_stack[0])
                base_name = PurePosixPath(member.name).name
                if not self._name_filter(base_name):
                    continue
                check_file_size(base_name, member.size)
                with member.open() as file:
                    if is_archive(base_name):
                        nested_archive = TemporaryBuffer()
                        nested_archive.write_blocks(iterate_blocks(file))
                        yield from self.read_members(nested_archive, [*archive_stack, member.name])
                    else:
                        # Without a bound, zipfile would fully inflate a member that understates its size.
                        yield "/".join([*archive_stack[1:], member.name]), file.read(member.size + 1)

    def _count_member(self, member: _Member, archive_name: str) -> None:
        self._byte_count += member.size
        self._member_count += 1
        if self._byte_count > MAX_UNPACKED_BYTES or self._member_count > MAX_MEMBERS:
            raise DataError(
                f"{archive_name} unpacks to more than {MAX_UNPACKED_BYTES:,} bytes or {MAX_MEMBERS:,} files: "
                "pass only your language pair's archive or directory"
            )


class _SizeLimitedTarInfo(tarfile.TarInfo):
    def _proc_member(self, tar: tarfile.TarFile) -> tarfile.TarInfo:
        """Reject a huge long-name or pax header, which this tarfile hook would read into memory."""
        if not self.isfile() and self.size > _MAX_HEADER_BYTES:
            raise tarfile.TarError(f"a header is larger than the limit of {_MAX_HEADER_BYTES:,} bytes")
        return super()._proc_member(tar)  # type: ignore[misc]


def _iterate_members(stream: IO[bytes]) -> Iterator[_Member]:
    is_zip = stream.read(2) == b"PK"
    stream.seek(0)
    if is_zip:
        with zipfile.ZipFile(stream) as zip_file:
            for zip_info in zip_file.infolist():
                if not zip_info.is_dir():
                    yield _Member(zip_info.filename, zip_info.file_size, partial(zip_file.open, zip_info))
        return
    try:
        tar_file = tarfile.open(fileobj=stream, tarinfo=_SizeLimitedTarInfo)  # noqa: SIM115
    except tarfile.ReadError as error:
        raise tarfile.ReadError("not a zip or tar archive") from error
    with tar_file:
        for tar_info in tar_file:
            # With a hidden name, directories and links count toward the limits but are never opened.
            name = tar_info.name if tar_info.isfile() else ".link"
            yield _Member(name, tar_info.size, partial(tar_file.extractfile, tar_info))
        # gzip verifies its CRC at the end of the stream, which tarfile does not reach.
        tar_file.fileobj.read(2**20)
