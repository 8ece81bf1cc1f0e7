"""A file that changes only in whole steps, whenever its writer is killed.

HDF5 updates its indexes in place, in several writes, and a kill between them can lose the whole file. So
writes that would change finished bytes are held back. A commit appends them to the file as a journal, carries
them out, and cuts the journal off again. Whoever finds a complete journal at the end of a file replays it.

HDF5 also cannot recover from a write that fails, and may crash the process. So new bytes wait for the commit
as well, where a full disk is an ordinary `OSError`.
"""

import io
import os
import struct
import zlib
from typing import Any

_PATCH = struct.Struct("<QQ")  # offset and length, before each patch's bytes
_FOOTER = struct.Struct("<QI12s")  # the journal's length, its checksum and the mark
_MARK = b"orbmljournal"


class JournaledFile(io.RawIOBase):
    """A file object for h5py. `mode` is "r", "r+" or "w". What is not committed is lost on closing."""

    def __init__(self, path: str | os.PathLike[str], mode: str) -> None:
        super().__init__()
        self._file = io.FileIO(path, mode.replace("w", "w+"))
        self._position = 0
        self._size, self._patches = self._read_journal()
        self._finished = self._size
        self._additions: list[tuple[int, bytes]] = []
        if mode != "r" and self._patches:
            self._apply()

    def commit(self) -> None:
        journal = b"".join(_PATCH.pack(offset, len(data)) + data for offset, data in self._patches)
        self._file.truncate(self._size)
        for offset, data in self._additions:
            self._write_at(offset, data)
        self._write_at(self._size, journal + _FOOTER.pack(len(journal), zlib.crc32(journal), _MARK))
        self._apply()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        start = self._position
        self._file.seek(start)
        stored = self._file.readinto(view) or 0
        count = max(stored, min(len(view), self._size - start))
        view[stored:count] = bytes(count - stored)
        for offset, data in (*self._patches, *self._additions):
            low, high = max(offset, start), min(offset + len(data), start + count)
            if low < high:
                view[low - start : high - start] = data[low - offset : high - offset]
        self._position += count
        return count

    def write(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        held = max(min(self._finished - self._position, len(view)), 0)
        if held:
            self._patches.append((self._position, bytes(view[:held])))
        if held < len(view):
            self._additions.append((self._position + held, bytes(view[held:])))
        self._position += len(view)
        self._size = max(self._size, self._position)
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        """Only ever extends the file: HDF5 knows its own end and ignores what follows."""
        self._size = max(self._size, size or 0)
        return self._size

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()

    def _apply(self) -> None:
        # The superblock, which holds the file's length, goes first: readers without the journal need that.
        for offset, data in sorted(self._patches, key=lambda patch: patch[0] > 0):
            self._write_at(offset, data)
        self._file.truncate(self._size)
        self._finished = self._size
        self._patches, self._additions = [], []

    def _write_at(self, offset: int, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        self._file.seek(offset)
        while len(rest):
            rest = rest[self._file.write(rest) :]

    def _read_journal(self) -> tuple[int, list[tuple[int, bytes]]]:
        """The file's size without a complete journal, and that journal's patches."""
        size = self._file.seek(0, os.SEEK_END)
        self._file.seek(max(size - _FOOTER.size, 0))
        length, checksum, mark = _FOOTER.unpack(self._file.read(_FOOTER.size).ljust(_FOOTER.size))
        start = size - _FOOTER.size - length
        if mark != _MARK or start < 0:
            return size, []
        self._file.seek(start)
        journal = io.BytesIO(self._file.read(length))
        if zlib.crc32(journal.getbuffer()) != checksum:
            return size, []
        patches = []
        while header := journal.read(_PATCH.size):
            offset, count = _PATCH.unpack(header)
            patches.append((offset, journal.read(count)))
        return start, patches
