"""Atomic writes, inter-process locks, checksums and line-oriented files."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import IO, BinaryIO

logger = logging.getLogger(__name__)

BLOCK_BYTES = 2**20


@contextmanager
def write_atomically(path: Path, *, concurrent: bool = False) -> Iterator[BinaryIO]:
    """Yield the binary file `NAME.tmp` beside `path`, and rename it to `path` if the block succeeds.

    The temporary file is removed on failure. Its name is fixed, so a later write replaces the file that
    a killed process left.

    Args:
        path: The file to create or replace.
        concurrent: Use `NAME.PID.tmp`, because other processes may write `path` at the same time.
    """
    temporary_path = path.with_name(f"{path.name}.{os.getpid()}.tmp" if concurrent else f"{path.name}.tmp")
    try:
        with temporary_path.open("wb") as file:
            yield file
        _sync_and_rename(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def acquire_lock(lock_path: Path, resource: object) -> Iterator[None]:
    """Hold an exclusive lock on `lock_path`. The operating system releases it if the process is killed.

    Args:
        lock_path: The lock file. It and its parent directories are created if necessary.
        resource: What the lock protects, for the warning that is logged before waiting.
    """
    # Imported here because filelock loads asyncio and sqlite3, which most commands do not need.
    from filelock import FileLock, Timeout

    lock, timeout = FileLock(lock_path), 0
    while not lock.is_locked:
        lock_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=timeout)
        except Timeout:
            logger.warning("Waiting for another process that is writing %s", resource)
            timeout = -1
        except FileNotFoundError:
            continue  # The previous holder removed the parent directory.
    try:
        yield
    finally:
        lock.release()


def get_staging_directory(path: Path) -> Path:
    """Return the directory in which `stage_path` builds `path`. A killed process leaves it behind."""
    path = path.resolve()
    return path.with_name(f".{path.name}.partial")


@contextmanager
def stage_path(path: Path) -> Iterator[Path]:
    """Lock `path`, and yield an unused temporary path at which to build that file or directory.

    Call `commit_staged_path` inside the block to keep the result. The staging directory is removed on exit,
    including anything that a killed process left in it.
    """
    staging_directory = get_staging_directory(path)
    lock_path, work_directory = staging_directory / "lock", staging_directory / "work"
    with acquire_lock(lock_path, path):
        try:
            for stale_directory in filter(Path.is_dir, list(staging_directory.iterdir())):
                shutil.rmtree(stale_directory)
            work_directory.mkdir()
            yield work_directory / "output"
        finally:
            shutil.rmtree(work_directory, ignore_errors=True)
            # rmdir fails if the next process has already created its lock file.
            with suppress(OSError):
                lock_path.unlink()
                staging_directory.rmdir()


def commit_staged_path(temporary_path: Path, path: Path) -> None:
    """Atomically move the file or directory that `stage_path` yielded to `path`, following symlinks."""
    _sync_and_rename(temporary_path, path.resolve())


def _sync_and_rename(temporary_path: Path, path: Path) -> None:
    # Without fsync, a power failure could leave empty files under the final name.
    for file_path in filter(Path.is_file, [temporary_path, *temporary_path.rglob("*")]):
        with file_path.open("rb") as file:
            os.fsync(file.fileno())
    temporary_path.replace(path)


def iterate_blocks(stream: IO[bytes] | BufferedIOBase) -> Iterator[bytes]:
    """Yield the remaining contents of `stream` in blocks of at most `BLOCK_BYTES`."""
    return iter(partial(stream.read, BLOCK_BYTES), b"")


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of a file."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for block in iterate_blocks(file):
            digest.update(block)
    return digest.hexdigest()


def write_json(path: Path, contents: object, indent: int) -> None:
    """Write `contents` atomically as ASCII JSON with a final newline."""
    with write_atomically(path, concurrent=True) as file:
        file.write(f"{json.dumps(contents, indent=indent)}\n".encode())


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write `lines` as UTF-8, each followed by a line feed."""
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in lines)


def iterate_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a file that `write_lines` wrote, without their line feeds."""
    with path.open(encoding="utf-8") as file:
        yield from (line.removesuffix("\n") for line in file)


def read_lines(path: Path) -> list[str]:
    """Return the lines of a file that `write_lines` wrote, without their line feeds."""
    return list(iterate_lines(path))
