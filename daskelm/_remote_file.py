"""A remote file that fetches little more than is read from it.

fsspec's caches fetch a fixed amount at each seek: too much for HDF5's scattered index, or too little for its values.
"""

from __future__ import annotations

import gc
import io
import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

PAGE = 2**15
MOST_AHEAD = 2**24 // PAGE
MOST_KEPT = 2**26 // PAGE


@contextmanager
def _uncollected() -> Iterator[None]:
    """h5py holds its lock while it reads. Were fsspec's thread to collect an h5py object, it would wait for ever."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Pages:
    """The pages of a file that were read last. The longer a run of reads, the further it fetches ahead."""

    def __init__(self, fs: Any, path: str) -> None:
        self._fs, self._path = fs, path
        self._file = fs.open(path, "rb", cache_type="none")
        self.size: int = self._file.size or self._download()
        self._kept: OrderedDict[int, bytes] = OrderedDict()
        self._run = range(0)
        self._lock = threading.Lock()

    def page(self, number: int, n_wanted: int) -> bytes:
        """Return one page. It is the first of ``n_wanted`` in a row that are about to be read."""
        with self._lock:
            if number not in self._kept:
                self._fetch(number, n_wanted)
            self._kept.move_to_end(number)
            return self._kept[number]

    @_uncollected()
    def _fetch(self, first: int, n_wanted: int) -> None:
        start = self._run.start if self._run.start <= first <= self._run.stop + 1 else first
        last = first + min(max(n_wanted, (first - start) // 4), MOST_AHEAD)
        last = next((number for number in range(first, last) if number in self._kept), last)
        fetched = self._read(first * PAGE, (last - first) * PAGE)
        self._kept.update((first + at, fetched[at * PAGE : (at + 1) * PAGE]) for at in range(last - first))
        while len(self._kept) > MOST_KEPT:
            self._kept.popitem(last=False)
        self._run = range(start, last)

    def _read(self, offset: int, length: int) -> bytes:
        length = min(length, self.size - offset)
        try:
            self._file.seek(offset)
            return self._file.read(length)
        except ValueError:  # fsspec's word for a web server that sends only whole files
            self._download()
            self._file.seek(offset)
            return self._file.read(length)

    def _download(self) -> int:
        copy = tempfile.NamedTemporaryFile()  # noqa: SIM115
        weakref.finalize(self, copy.close)
        self._fs.get_file(self._path, copy.name)
        self._file = copy
        return copy.seek(0, io.SEEK_END)


class RemoteFile(io.RawIOBase):
    """It fetches within ``reporting``, since a format's reader would take a failed fetch for damage to the file."""

    def __init__(self, pages: Pages, reporting: Callable[[], AbstractContextManager[None]]) -> None:
        self._pages, self._reporting, self._at = pages, reporting, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        at = offset + (0, self._at, self._pages.size)[whence]
        if at < 0:
            raise OSError("it is cut short")
        self._at = at
        return at

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self._at
        stop = min(start + len(view), self._pages.size)
        while self._at < stop:
            number, skip = divmod(self._at, PAGE)
            with self._reporting():
                piece = self._pages.page(number, (stop - 1) // PAGE + 1 - number)[skip : skip + stop - self._at]
            if not piece:
                raise OSError("less of it arrived than its size")
            view[self._at - start : self._at - start + len(piece)] = piece
            self._at += len(piece)
        return self._at - start
