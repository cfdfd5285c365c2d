"""Where a command's results go."""

import io
import os
import select
import sys
from typing import Any

import click

import daskelm
from daskelm._cli.options import given, together
from daskelm._errors import DataError

OUTPUTS = "daskelm.outputs"

guard_option = click.option("--no-formula-guard", is_flag=True, help="Put no apostrophe before text such as =SUM(1).")
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace the store if it exists.")
output_option = together(
    click.option(
        "-o", "--output", default="-", metavar="FILE", help="A .tsv or .csv, with or without .gz (standard output)."
    ),
    guard_option,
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


def check_outputs(**outputs: str | None) -> None:
    """Refuse before the work those that cannot be written. The keywords are the kinds of `daskelm.check_output`."""
    context = click.get_current_context()
    inputs = [*context.params.get("data", ()), *context.params.get("labels", ())]
    inputs += given(context.params, ["model_path", "gene_map", "genes", "profiles", "scheduler_file", "site"]).values()
    context.meta[OUTPUTS] = named = given(outputs, outputs)
    overwrite, places = context.params.get("overwrite", False), set()
    for kind, path in named.items():
        # A file may prove to be a part of DATA, which is a graver fault than its suffix, so that is judged later.
        waits = kind != "store" and path != "-" and context.params.get("data") and os.path.isfile(path)
        places.add(daskelm.check_output(path, None if waits else kind, inputs=inputs, overwrite=overwrite))
    if len(places) < len(named):
        flags = "--report, --save" if "save" in context.params else "--report"
        raise click.UsageError(f"{flags} and --output name the same file. Give each its own.")


def check_outputs_again() -> None:
    """Only once they are open is it known which files the inputs pull in, as a folder or a meta file does."""
    context = click.get_current_context()
    for kind, path in [*context.meta.get(OUTPUTS, {}).items(), ("table", "-")]:
        daskelm.check_output(path, kind, overwrite=context.params.get("overwrite", False))
