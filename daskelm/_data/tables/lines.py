"""From a file, packed or not and in any usual encoding, to its numbered lines."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from daskelm._data.limits import LONGEST_LINE, require_plausible_packing
from daskelm._errors import DataError, Unreadable, listing
from daskelm._files import damage_as, open_binary

Lines = Iterator[tuple[int, str]]

UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ\x00": lzma.open}
ZIP = b"PK\x03\x04"
OR_ENCODING = " Or give its encoding (--encoding)."
# zipfile raises the last two for passwords, unknown methods and bad offsets.
DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError, ValueError)


def _as_western(error: Any) -> tuple[str, int]:
    """Bytes that are not UTF-8 are taken for Windows-1252, of which Latin-1's letters are a part."""
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("daskelm-western", _as_western)


class _Metered(io.RawIOBase):
    def __init__(self, stream: Any, packed_size: int, location: str) -> None:
        self._stream, self._packed_size, self._location, self._n_read = stream, packed_size, location, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with reporting_damage(self._location):
            n_bytes = self._stream.readinto(buffer)
        self._n_read += n_bytes
        require_plausible_packing(self._n_read, self._packed_size, self._location)
        return n_bytes


def reporting_damage(location: str) -> Any:
    return damage_as(DAMAGE, f"{location} is cut short or damaged", "Download or copy it again.")


@contextmanager
def unpacked(location: str) -> Iterator[io.BufferedReader]:
    with ExitStack() as stack:
        stream = stack.enter_context(open_binary(location))
        if not stream.seekable():
            raise DataError(f"{location} is a pipe, which cannot be read twice. Save it to a file first.")
        magic, size = stream.read(8), stream.seek(0, io.SEEK_END)
        stream.seek(0)
        with reporting_damage(location):
            if magic.startswith(ZIP):
                archive = stack.enter_context(zipfile.ZipFile(stream))
                # Folders and hidden files do not count.
                names = [name for name in archive.namelist() if name.rpartition("/")[2][:1] not in ("", ".")]
                if len(names) != 1:
                    raise DataError(
                        f"{location} holds {len(names)} files ({listing(names)}). Unpack it, and give one or their "
                        "folder."
                    )
                stream = stack.enter_context(archive.open(names[0]))
            for start, unpack in UNPACKERS.items():
                if magic.startswith(start):
                    stream = stack.enter_context(unpack(stream))
        yield io.BufferedReader(_Metered(stream, size, location), 2**16)


@contextmanager
def open_text(location: str, encoding: str | None = None, newline: str | None = None) -> Iterator[IO[str]]:
    with unpacked(location) as stream:
        name = encoding or json.detect_encoding(stream.peek(4))
        errors = "daskelm-western" if encoding is None and name.startswith("utf-8") else "strict"
        try:
            yield io.TextIOWrapper(stream, name, errors, newline)
        except UnicodeError as error:
            raise Unreadable(f"{location} is not text in {name} ({error}). Save it as UTF-8.", OR_ENCODING) from None


@contextmanager
def open_lines(location: str, encoding: str | None = None, newline: str | None = None) -> Iterator[Lines]:
    """Yield numbered lines without their endings. Unless ``newline`` is given, any of LF, CRLF and CR ends one."""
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
            raise Unreadable(
                f"{location}, line {number}: binary data, not text. It is damaged or no format of ours; save it as "
                "text in UTF-8.",
                OR_ENCODING,
            )
        yield number, line
