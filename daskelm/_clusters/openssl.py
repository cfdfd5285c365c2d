"""Keep one broken TLS connection from breaking all the others of its thread.

With OpenSSL 3.4 and later, CPython leaves a failed write's error in the thread's queue, and reports it again for every
healthy connection (https://github.com/python/cpython/issues/148594). Dask has one thread for all its connections, so a
worker that died would take the scheduler and the client with it. The cure patches ``ssl`` for the whole process, so it
is only for the processes of daskelm's own commands and of the clusters that they start.
"""

import pkgutil
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any

from distributed import Client, WorkerPlugin


@cache
def isolate_tls_errors() -> None:
    if ssl.OPENSSL_VERSION_INFO >= (3, 4):
        for name in ("read", "send", "do_handshake"):
            setattr(ssl.SSLSocket, name, _clearing_errors(getattr(ssl.SSLSocket, name)))


def isolate_cluster(client: Client) -> None:
    """Apply the cure to a scheduler in this process, and to every worker that it has or will have."""
    name = f"{__name__}:{isolate_tls_errors.__name__}"

    # A local class travels by value, so a worker without daskelm lives to be named in an error.
    class IsolateTlsErrors(WorkerPlugin):
        def setup(self, worker: Any) -> None:
            with suppress(ImportError):
                pkgutil.resolve_name(name)()

    isolate_tls_errors()
    client.register_plugin(IsolateTlsErrors())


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
