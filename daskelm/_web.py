"""fsspec's file system for web servers, made to outlast a busy server and to tell a refusal from an absent file."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Awaitable, Callable
from functools import wraps
from http import HTTPStatus
from http.client import responses
from typing import Any

import aiohttp
from fsspec.asyn import sync, sync_wrapper
from fsspec.implementations.http import HTTPFile, HTTPFileSystem

# aiohttp's default is 300 s for a whole download, however well it is going.
TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=120)
# Seconds between tries. A server's Retry-After lengthens them, up to a limit.
PAUSES = (0.5, 1, 2, 4, 8)
LONGEST_PAUSE = 60
BUSY = (408, 429, 500, 502, 503, 504)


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
    """The methods with an underscore are those that fsspec asks an asynchronous file system to define."""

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
