"""Patches to reading and writing checkpoint files."""

import argparse
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from fairseq import checkpoint_utils
from fairseq.file_io import PathManager

from fairseq_advreg.errors import CheckpointWriteError
from fairseq_advreg.patches.registry import Patch, create_wrapper_patch
from fairseq_advreg_tools.fileio import write_atomically


def _allow_checkpoint_types() -> None:
    """Add the plain data types that fairseq stores to the allow-list of torch's safe loader."""
    # --eval-bleu leaves numpy arrays and scalars in the saved meters. `__reduce__` returns numpy's private
    # constructors, whose module changed between versions 1 and 2.
    constructors: list[Any] = [np.zeros(1).__reduce__()[0], np.float64().__reduce__()[0]]
    aliases = [
        (constructor, f"numpy.{core}.multiarray.{constructor.__name__}")
        for constructor in constructors
        for core in ("core", "_core")
    ]
    number_types = [type(np.dtype(name)) for name in ("int32", "int64", "float32", "float64")]
    torch.serialization.add_safe_globals([argparse.Namespace, np.ndarray, np.dtype, *number_types, *aliases])


def _save(original: Callable, state: Any, filename: str, async_write: bool = False) -> None:
    """Save atomically. fairseq retries a failed save at the end of the same file."""
    if not PathManager.supports_rename(filename):
        return original(state, filename, async_write)
    with _open_checkpoint(Path(filename)) as file:
        return torch.save(state, file)


def _copy(original: Callable, src_path: str, dst_path: str, overwrite: bool = False) -> bool:
    """Copy atomically. fairseq copies each checkpoint over checkpoint_last.pt in place."""
    if not (overwrite and all(PathManager.supports_rename(path) for path in (src_path, dst_path))):
        return original(src_path, dst_path, overwrite)
    with Path(src_path).open("rb") as source, _open_checkpoint(Path(dst_path)) as file:
        shutil.copyfileobj(source, file)
    return True


@contextmanager
def _open_checkpoint(path: Path) -> Iterator[BinaryIO]:
    try:
        with write_atomically(path) as file:
            yield file
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else error.__context__  # torch's writer fails on closing
        if not isinstance(cause, OSError):
            raise
        message = f"cannot write {path}: {cause.strerror}; the earlier checkpoints are intact"
        raise CheckpointWriteError(message) from error


PATCHES = (
    Patch(
        "Let torch's safe loader open fairseq's checkpoints", "all, on torch 2.6+", _allow_checkpoint_types
    ),
    create_wrapper_patch(
        "Write each checkpoint file atomically",
        "all",
        (checkpoint_utils, "torch_persistent_save", _save),
        (PathManager, "copy", _copy),
    ),
)
