"""Reading over a network: files that fetch little more than is read, and web servers that are busy or refuse."""

import asyncio
import gc
import io
import random
import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache, wraps
from http import HTTPStatus
from http.client import responses
from typing import Any

import aiohttp
from fsspec.asyn import sync, sync_wrapper
from fsspec.implementations.http import HTTPFile, HTTPFileSystem
from fsspec.spec import AbstractBufferedFile

# aiohttp's default is 300 s for a whole download, however well it is going.
TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=120)
# Seconds between tries. A server's Retry-After lengthens them, up to a limit.
PAUSES = (0.5, 1, 2, 4, 8)
LONGEST_PAUSE = 60
BUSY = (408, 429, 500, 502, 503, 504)
PAGE = 2**15
MOST_AHEAD = 2**24 // PAGE
MOST_KEPT = 2**26 // PAGE


class Refusal(PermissionError):
    """An answer that asking again would not change. Its ``errno`` is the HTTP status."""


async def open_session(**settings: Any) -> aiohttp.ClientSession:
    """The ``client_kwargs`` in fsspec's configuration arrive as settings, and prevail."""
    return aiohttp.ClientSession(**{"trust_env": True, "timeout": TIMEOUT, **settings})


def _patient(request: Callable[..., Awaitable[Any]]) -> Any:
    """Whole requests are tried again, since aiohttp's middlewares do not see a body that breaks off."""

    @wraps(request)
    async def patient(*arguments: Any, **options: Any) -> Any:
        for pause in (*PAUSES, None):
            try:
                return await request(*arguments, **options)
            except (aiohttp.ClientError, TimeoutError) as error:
                failure, asked = _failure(error), (getattr(error, "headers", None) or {}).get("Retry-After", "")
            if pause is None or not isinstance(failure, ConnectionError):
                break
            # Workers that were turned away together should not all come back together.
            spread = random.SystemRandom().uniform(1, 1.25)
            await asyncio.sleep(spread * max(pause, min(int(asked), LONGEST_PAUSE) if asked.isdecimal() else 0))
        # It is raised out here to lose its context: aiohttp's errors cannot be pickled, so no worker could send it.
        raise failure

    return patient


def _failure(error: Exception) -> OSError:
    """A ConnectionError is one that may pass."""
    if isinstance(error, aiohttp.TooManyRedirects):
        return OSError("the server redirects it without end")
    if isinstance(error, aiohttp.ClientResponseError):
        answer = f"answered {error.status} {responses.get(error.status, '')}".strip()
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return (ConnectionError if error.status in BUSY else OSError)(f"the proxy {answer}")
        kind = ConnectionError if error.status in BUSY else FileNotFoundError if error.status == 404 else Refusal
        return kind(error.status, f"the server {answer} for {error.request_info.url.raw_path}")
    if isinstance(error, aiohttp.ClientSSLError | ValueError):
        return OSError(f"{type(error).__name__}: {error}")
    return ConnectionError(f"the connection failed ({str(error) or 'it timed out'})")


class _WebFile(HTTPFile):
    _fetch_range = sync_wrapper(_patient(HTTPFile.async_fetch_range))


class WebFileSystem(HTTPFileSystem):
    """fsspec's file system for web servers, made to outlast a busy server and to tell a refusal from an absent file.

    The methods with an underscore are those that fsspec asks an asynchronous file system to define.
    """

    _get_file = _patient(HTTPFileSystem._get_file)
    _ls = _patient(HTTPFileSystem._ls)
    ls = sync_wrapper(_ls)

    def _open(self, path: str, mode: str = "rb", **options: Any) -> HTTPFile:
        session, cache = sync(self.loop, self.set_session), options.get("cache_type", self.cache_type)
        return _WebFile(
            self, path, session, mode=mode, cache_type=cache, size=self.size(path), loop=self.loop, **self.kwargs
        )

    @_patient
    async def _info(self, url: str, **options: Any) -> Any:
        try:
            return await super()._info(url, **options)
        except FileNotFoundError as error:  # fsspec's word for any failure
            raise error.__cause__ or error from None

    @_patient
    async def _cat_file(self, url: str, start: int | None = None, end: int | None = None, **options: Any) -> bytes:
        if start == end:
            return await super()._cat_file(url, start, end, **options)
        options = self.kwargs | options
        wanted = {"Range": await self._process_limits(url, start, end), "Accept-Encoding": "identity"}
        options["headers"] = {**options.get("headers", {}), **wanted}
        async with (await self.set_session()).get(self.encode_url(url), **options) as response:
            response.raise_for_status()
            body = await response.read()
        # A server may ignore the range, and fsspec would pass the whole file off as the part.
        return body if response.status == HTTPStatus.PARTIAL_CONTENT else body[start:end]

    @_patient
    async def _ask_for(self, url: str) -> None:
        async with (await self.set_session()).get(self.encode_url(url), **self.kwargs) as response:
            response.raise_for_status()

    async def _refusal(self, url: str) -> int | None:
        """The status with which the server declines to send a file."""
        try:
            await self._ask_for(url)
        except (Refusal, FileNotFoundError) as error:
            return error.errno
        return None

    refusal = sync_wrapper(_refusal)

    async def _exists(self, path: str, **_: Any) -> bool:
        """False only for the answer that the server gives to a made-up name. fsspec says False for any failure."""
        try:
            await self._ask_for(path)
        except FileNotFoundError:
            return False
        except Refusal as error:
            folder, _slash, name = path.rpartition("/")
            # Its ends are kept, since servers refuse hidden files and some suffixes.
            if await self._refusal(f"{folder}/{name[:1]}-absent-{name[1:]}") != error.errno:
                raise
            return False
        return True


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
    """The pages of a file that were read last. The longer a run of reads, the further it fetches ahead.

    fsspec's caches fetch a fixed amount at each seek: too much for HDF5's scattered index, or too few of its values.
    """

    def __init__(self, fs: Any, path: str) -> None:
        self.fs, self.path = fs, path
        self._file = fs.open(path, "rb", cache_type="none")
        self.size: int = self._file.size or self._download()
        self._kept: OrderedDict[int, bytes] = OrderedDict()
        self._run = range(0)
        self._lock = threading.Lock()

    def read(self, start: int, stop: int) -> bytes:
        numbers, pages = range(start // PAGE, (stop - 1) // PAGE + 1), []
        with self._lock:
            for number in numbers:
                if number not in self._kept:
                    self._fetch(number, numbers.stop - number)
                self._kept.move_to_end(number)
                pages.append(self._kept[number])
        if len(part := b"".join(pages)[start % PAGE : start % PAGE + stop - start]) < stop - start:
            raise OSError("less of it arrived than its size")
        return part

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
        self.fs.get_file(self.path, copy.name)
        self._file = copy
        return copy.seek(0, io.SEEK_END)


@lru_cache(maxsize=2)
def shared_pages(fs: Any, path: str, shared_as: str) -> Pages:
    return Pages(fs, path)


class RemoteFile(AbstractBufferedFile):
    """It fetches within ``reporting``, since a format's reader would take a failed fetch for damage to the file."""

    def __init__(self, pages: Pages, reporting: Callable[[], AbstractContextManager[None]]) -> None:
        super().__init__(pages.fs, pages.path, cache_type="none", size=pages.size)
        self._pages, self._reporting = pages, reporting

    def _fetch_range(self, start: int, end: int) -> bytes:
        with self._reporting():
            return self._pages.read(start, min(end, self.size))
