"""Keep one broken TLS connection from breaking all the others of its thread.

With OpenSSL 3.4 and later, CPython leaves a failed write's error in the thread's queue, and reports it again for every
healthy connection (https://github.com/python/cpython/issues/148594). Dask has one thread for all its connections, so a
worker that died would take the scheduler and the client with it.
"""

from __future__ import annotations

import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any


@cache
def isolate_tls_errors() -> None:
    if ssl.OPENSSL_VERSION_INFO >= (3, 4):
        for name in ("read", "send", "do_handshake"):
            setattr(ssl.SSLSocket, name, _clearing_errors(getattr(ssl.SSLSocket, name)))


def _clearing_errors(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return method(*arguments, **keywords)
        except OSError as error:
            if not isinstance(error, ssl.SSLError):
                # Python has no call that empties the queue, but this failure does.
                with suppress(ssl.SSLError):
                    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("no such cipher")
            raise

    return call
