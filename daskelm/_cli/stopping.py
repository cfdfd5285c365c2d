"""How a command ends on Ctrl-C or SIGTERM, whenever it comes: after cleaning up, and with one word."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

# Seconds after which a second Ctrl-C no longer waits for the cleaning up.
IMPATIENCE = 5
_IS_POSIX = os.name == "posix"


class _Stop:
    number = 0
    since = 0.0

    def on_signal(self, number: int, frame: FrameType | None) -> None:
        if not self.number:
            self.number, self.since = number, time.monotonic()
            # Whatever fails from here on fails because of the stop.
            sys.unraisablehook = _ignore
            if _IS_POSIX:
                # A library or a finaliser may swallow an interrupt, so it is raised until it is being handled.
                signal.signal(signal.SIGALRM, self.interrupt)
                signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
        elif number == signal.SIGINT and time.monotonic() > self.since + IMPATIENCE:
            os._exit(self.announce())
        self.interrupt(number, frame)

    def interrupt(self, _: int, frame: FrameType | None) -> None:
        if _IS_POSIX and _is_loading_extension(frame):
            return
        import logging
        import threading

        logging.disable()
        threading.excepthook = _ignore
        is_held = _IS_POSIX and signal.SIGINT in signal.pthread_sigmask(signal.SIG_BLOCK, [])
        if not is_held and not _is_cleaning_up():
            raise KeyboardInterrupt

    def announce(self) -> int:
        with suppress(OSError):
            os.write(2, b"Stopped.\n")
        return 128 + self.number


_STOP = _Stop()


@contextmanager
def stoppable() -> Iterator[None]:
    """For the rest of the process's life: afterwards there is nothing to clean up, and a signal simply ends it."""
    # A shell starts its background jobs with Ctrl-C ignored.
    numbers = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]
    try:
        for number in numbers:
            signal.signal(number, _STOP.on_signal)
        yield
    except (Exception, KeyboardInterrupt):
        if not _STOP.number:
            raise
        raise SystemExit(_STOP.announce()) from None
    finally:
        if _IS_POSIX:
            signal.setitimer(signal.ITIMER_REAL, 0)
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _is_loading_extension(frame: FrameType | None) -> bool:
    """An extension module that is interrupted as it loads may print the error itself, or crash."""
    while frame and not frame.f_code.co_qualname.startswith("ExtensionFileLoader."):
        frame = frame.f_back
    return frame is not None


def _is_cleaning_up() -> bool:
    error = sys.exception()
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def _ignore(_: object) -> None:
    pass
