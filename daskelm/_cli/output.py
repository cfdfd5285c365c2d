"""Where a command's table goes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

import click

from daskelm._cli.help import together
from daskelm._cli.options import Options

if TYPE_CHECKING:
    import pandas as pd

output_option = together(
    click.option("-o", "--output", default="-", metavar="FILE", help="A .tsv or .csv (standard output)."),
    click.option("--no-formula-guard", is_flag=True, help="Put no apostrophe before text such as =SUM(1)."),
)


@contextmanager
def table_output(options: Options, inputs: list[str | None]) -> Iterator[Callable[[pd.DataFrame], None]]:
    """A function that appends rows. A file is replaced only once the block ends without an error."""
    from daskelm._data.table_writer import table_writer
    from daskelm._files import check_output, replacing

    output = options["output"]
    if output != "-":
        check_output(output, inputs)
    with (
        nullcontext(sys.stdout.buffer) if output == "-" else replacing(output) as file,
        table_writer(file, output, guard=not options["no_formula_guard"]) as write,
    ):
        yield write
