"""An immutable list in a temporary file, so that a corpus need not fit in memory.

`shelve` and `sqlite3` do not fit: filters need cheap views of one list, and a kill must leave no file.
"""

import copy
import marshal
import tempfile
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar, overload

from fairseq_advreg_tools.errors import DataError

Item = TypeVar("Item")

_MAX_BYTES_IN_MEMORY = 2**23


class TemporaryBuffer(tempfile.SpooledTemporaryFile[bytes]):
    """A binary buffer that moves from memory to an anonymous file when it exceeds 8 MiB."""

    def __init__(self) -> None:
        super().__init__(_MAX_BYTES_IN_MEMORY)

    def __del__(self) -> None:
        # close() retries a failed write, which write_blocks has already reported.
        with suppress(OSError):
            self.close()

    def seekable(self) -> bool:
        """Return True. zipfile calls this method, and Python 3.10's base class lacks it."""
        return True

    def write_blocks(self, blocks: Iterable[bytes]) -> Sequence[int]:
        """Write `blocks`, rewind, and return offsets: block N spans `offsets[N]` to `offsets[N + 1]`."""
        offsets = array("q", [0])
        for block in blocks:
            offsets.append(offsets[-1] + _call_reporting_write_errors(self.write, block))
        _call_reporting_write_errors(self.seek, 0)
        return offsets


def _call_reporting_write_errors(method: Callable[[Any], int], argument: object) -> int:
    try:
        return method(argument)
    except OSError as error:
        raise DataError(
            f"cannot write to {tempfile.gettempdir()} ({error.strerror}): free some space there, "
            "or set TMPDIR to another directory"
        ) from error


class DiskBackedList(Sequence[Item]):
    """An immutable list. Items that `marshal` does not support need `serialize` and `deserialize`."""

    def __init__(
        self,
        items: Iterable[Item],
        serialize: Callable[[Any], bytes] = marshal.dumps,
        deserialize: Callable[[bytes], Item] = marshal.loads,
    ) -> None:
        self._buffer, self._deserialize = TemporaryBuffer(), deserialize
        self._offsets = self._buffer.write_blocks(map(serialize, items))
        self._block_indices: Sequence[int] = range(len(self._offsets) - 1)

    def select(self, indices: Iterable[int]) -> "DiskBackedList[Item]":
        """Return a view of the items at `indices`, in that order, without copying them."""
        view = copy.copy(self)
        view._block_indices = array("q", map(self._block_indices.__getitem__, indices))
        return view

    def __len__(self) -> int:
        return len(self._block_indices)

    def __iter__(self) -> Iterator[Item]:
        return map(self._read_item, self._block_indices)

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> "DiskBackedList[Item]": ...
    def __getitem__(self, index: int | slice) -> "Item | DiskBackedList[Item]":
        if isinstance(index, slice):
            return self.select(range(len(self))[index])
        return self._read_item(self._block_indices[index])

    def _read_item(self, block_index: int) -> Item:
        start = self._offsets[block_index]
        self._buffer.seek(start)
        return self._deserialize(self._buffer.read(self._offsets[block_index + 1] - start))
