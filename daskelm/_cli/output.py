"""Where a command's results go."""

from __future__ import annotations

import io
import logging
import os
import select
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import click

from daskelm._cli.options import Options, together
from daskelm._errors import DataError

if TYPE_CHECKING:
    import pandas as pd

STANDARD_OUTPUT = "/dev/stdout"
UNCHECKED_NAMES = "daskelm.unchecked_names"

output_option = together(
    click.option(
        "-o", "--output", default="-", metavar="FILE", help="A .tsv or .csv, with or without .gz (standard output)."
    ),
    click.option("--no-formula-guard", is_flag=True, help="Put no apostrophe before text such as =SUM(1)."),
)


class _WholeWrites(io.FileIO):
    """Python's unbuffered stream drops the rest of a short write, and its buffered one may fail only at the exit."""

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self.fileno(), rest) :]
            except BlockingIOError:
                select.select([], [self], [])
            except BrokenPipeError:
                raise  # the reader has had enough, and click ends without a message
            except OSError as error:
                raise DataError(
                    f"Cannot write standard output: {error.strerror}. Send it to a place that is writable and has room."
                ) from None
        return len(data)


def make_writes_whole() -> None:
    """From now on, each write to standard output is whole or an error."""
    stream = sys.__stdout__
    if stream is None:
        # It is closed. Writing to what is open only for reading fails in the same way.
        sys.stdout = io.TextIOWrapper(_WholeWrites(os.open(os.devnull, os.O_RDONLY), "w"), write_through=True)
    elif sys.stdout is stream:
        file = _WholeWrites(stream.fileno(), "w", closefd=False)
        sys.stdout = io.TextIOWrapper(file, stream.encoding, stream.errors, write_through=True)


@contextmanager
def table_output(options: Options, inputs: list[str | None]) -> Iterator[Callable[[pd.DataFrame], None]]:
    """A function that appends rows. A file is replaced only once the block ends without an error."""
    from daskelm._data.table_writer import table_writer
    from daskelm._files import note_input, replacing, require_unread, resolve

    output = options["output"]
    if output != "-":
        check_file(output, "table", inputs)
    else:
        for source in filter(None, inputs):
            note_input(resolve(source))
        require_unread(STANDARD_OUTPUT)
    with (
        nullcontext(sys.stdout.buffer) if output == "-" else replacing(output) as file,
        table_writer(file, resolve(output), guard=not options["no_formula_guard"]) as write,
    ):
        yield write


def check_file(output: str, kind: str, inputs: list[str | None]) -> None:
    """Refuse before the work a table, a model or a report that cannot be written under this name."""
    from daskelm._data.output_names import require_true_suffix
    from daskelm._files import check_output

    check_output(output, inputs)
    context = click.get_current_context()
    if context.params.get("data") and os.path.isfile(output):
        # It may prove to be a part of DATA, which is the graver fault, so this waits until that is open.
        context.meta.setdefault(UNCHECKED_NAMES, []).append((output, kind))
    else:
        require_true_suffix(output, kind)


def check_report(output: str, inputs: list[str | None]) -> None:
    from daskelm._report.findings import require_matplotlib

    require_matplotlib()
    check_file(output, "report", inputs)


class _Notices(logging.Handler):
    def __init__(self, messages: list[str]) -> None:
        super().__init__(logging.WARNING)
        self.messages = messages

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


@contextmanager
def noting(messages: list[str]) -> Iterator[None]:
    """Also append to a list the warnings that go to standard error meanwhile."""
    logger, handler = logging.getLogger("daskelm"), _Notices(messages)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
