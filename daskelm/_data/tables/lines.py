"""From a file, packed or not and in any usual encoding, to its numbered lines."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from daskelm._data.limits import LONGEST_LINE, require_plausible_packing
from daskelm._errors import DataError, listing
from daskelm._files import open_binary

Lines = Iterator[tuple[int, str]]

UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ\x00": lzma.open}
ZIP = b"PK\x03\x04"
# zipfile raises the last two for passwords, unknown methods and bad offsets.
DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError, ValueError)


def _as_western(error: Any) -> tuple[str, int]:
    """Bytes that are not UTF-8 are taken for Windows-1252, of which Latin-1's letters are a part."""
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("daskelm-western", _as_western)


class _Metered(io.RawIOBase):
    def __init__(self, stream: IO[bytes], packed_size: int, location: str) -> None:
        self._stream, self._packed_size, self._location, self._n_read = stream, packed_size, location, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with reporting_damage(self._location):
            piece = self._stream.read(len(buffer))
        self._n_read += len(piece)
        require_plausible_packing(self._n_read, self._packed_size, self._location)
        buffer[: len(piece)] = piece
        return len(piece)


@contextmanager
def reporting_damage(location: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except DAMAGE as error:
        raise DataError(f"{location} is cut short or damaged ({error}). Download or copy it again.") from None


@contextmanager
def unpacked(location: str) -> Iterator[io.BufferedReader]:
    with ExitStack() as stack:
        stream = stack.enter_context(open_binary(location))
        if not stream.seekable():
            raise DataError(f"{location} is a pipe, which cannot be read twice. Save it to a file first.")
        size = stream.seek(0, io.SEEK_END)
        stream.seek(0)
        magic = stream.read(8)
        stream.seek(0)
        with reporting_damage(location):
            if magic.startswith(ZIP):
                stream = stack.enter_context(_only_member(stack.enter_context(zipfile.ZipFile(stream)), size, location))
            for start, unpack in UNPACKERS.items():
                if magic.startswith(start):
                    stream = stack.enter_context(unpack(stream))
        yield io.BufferedReader(_Metered(stream, size, location), 2**16)


def _only_member(archive: zipfile.ZipFile, size: int, location: str) -> IO[bytes]:
    members = [
        member
        for member in archive.infolist()
        if not member.filename.endswith("/") and not member.filename.rpartition("/")[2].startswith(".")
    ]
    if len(members) != 1:
        names = listing(member.filename for member in members)
        raise DataError(f"{location} holds {len(members)} files ({names}). Unpack it, and give one or their folder.")
    require_plausible_packing(members[0].file_size, size, location)
    return archive.open(members[0])


def encoding_of(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    for name, high_bytes in (("utf-16-le", start[1:400:2]), ("utf-16-be", start[:400:2])):
        if high_bytes.count(0) > 0.8 * len(high_bytes):
            return name
    return "utf-8-sig"


@contextmanager
def open_text(location: str, encoding: str | None = None, newline: str | None = None) -> Iterator[IO[str]]:
    with unpacked(location) as stream:
        name = encoding or encoding_of(stream.peek(400))
        errors = "daskelm-western" if encoding is None and name == "utf-8-sig" else "strict"
        try:
            yield io.TextIOWrapper(stream, name, errors, newline)
        except UnicodeError as error:
            raise DataError(f"{location} is not text in {name} ({error}). Give its encoding (--encoding).") from None


@contextmanager
def open_lines(location: str, encoding: str | None = None, newline: str | None = None) -> Iterator[Lines]:
    """Each line without its ending. Unless ``newline`` says otherwise, any of LF, CRLF and CR ends one."""
    with open_text(location, encoding, newline) as text:
        yield numbered(text, location)


def numbered(text: IO[str], location: str) -> Lines:
    for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE + 1), ""), 1):
        if len(line) > LONGEST_LINE:
            raise DataError(
                f"{location}, line {number}: longer than the limit of {LONGEST_LINE:,} characters. "
                "Export so wide a matrix as h5ad or mtx."
            )
        # Files that were joined keep their byte-order marks, and DOS ended its files with Ctrl-Z.
        line = line.rstrip("\r\n\x1a").lstrip("\ufeff")
        if "\0" in line:
            raise DataError(f"{location}, line {number}: binary data, not text. It is damaged, or no format of ours.")
        yield number, line
